"""Shows the scheduler only those Workloads of an equivalence class that their limits let start.

A sieve for each account feeds the next wider one, and the last feeds the class:

    user in a LocalQueue -> LocalQueue -> ClusterQueue -> class

So a change to one account touches only its own sieves. A sieve also keeps back whatever is no smaller than something
before it that has passed, since that could not start first. Opening or closing one therefore moves a few Workloads,
however many wait in it.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

from kwota.engine.model.index import Index, Order, Size, covers
from kwota.engine.model.infos import WorkloadInfo

SizeTest = Callable[[Size], bool]

_COMPARED = 16  # so that a search stays linear. To let more pass is always safe.


class Outlet(Protocol):
    """Where a sieve puts what passes."""

    def add(self, entry: WorkloadInfo, /) -> None: ...

    def remove(self, entry: WorkloadInfo, /) -> None: ...


class Sieve:
    """The Workloads of one account in one class. It compares only the first `places` of their sizes."""

    __slots__ = ("_has_room_for", "_is_tight", "_passed", "_waiting", "outlet", "places")

    def __init__(self, fits: SizeTest, outlet: Outlet, places: int) -> None:
        self._has_room_for, self.outlet, self.places = fits, outlet, places
        self._is_tight = False  # whether any may be kept back for lack of room
        self._waiting: Index[WorkloadInfo] = Index()  # with those that have passed
        self._passed: dict[WorkloadInfo, None] = {}

    def add(self, info: WorkloadInfo, /) -> None:
        self._waiting.add(info)
        size, order = info.min_size[: self.places], info.order
        if not self._fits(info.min_size) or any(
            each.order < order and covers(size, each.min_size) for each in self._passed
        ):
            return
        self._pass(info)
        self._keep_back([each for each in self._passed if each.order > order and covers(each.min_size, size)])

    def remove(self, info: WorkloadInfo, /) -> None:
        self._waiting.remove(info)
        if info in self._passed:
            self.let_pass(info.order)
            self._keep_back([info])

    def narrow(self) -> bool:
        """Its account has less room than before. Returns whether that keeps any back."""
        too_large = [each for each in self._passed if not self._fits(each.min_size)]
        self._keep_back(too_large)  # those that they stood for are no smaller
        return bool(too_large)

    def widen(self) -> bool:
        """Its account has more room than before. Returns whether that lets any pass."""
        was_tight, self._is_tight = self._is_tight, False
        return was_tight and self.let_pass()

    def let_pass(self, since: Order = ()) -> bool:
        """From this place in line on, all that fit and have nothing smaller before them. Returns whether any is new."""
        before = len(self._passed)
        smallest = [each.min_size[: self.places] for each in self._passed if each.order < since][:_COMPARED]

        def may_pass(size: Size) -> bool:
            for other in smallest:
                if covers(size, other):
                    return False
            return self._fits(size)

        while info := self._waiting.first(since, may_pass):
            if info not in self._passed:
                self._pass(info)
            size, since = info.min_size[: self.places], (*info.order, 0)
            smallest = [size, *[other for other in smallest if not covers(other, size)]][:_COMPARED]
        return len(self._passed) > before

    def _fits(self, size: Size) -> bool:
        if self._has_room_for(size):
            return True
        self._is_tight = True
        return False

    def _pass(self, info: WorkloadInfo) -> None:
        self._passed[info] = None
        self.outlet.add(info)

    def _keep_back(self, infos: Iterable[WorkloadInfo]) -> None:
        for info in infos:
            del self._passed[info]
            self.outlet.remove(info)
