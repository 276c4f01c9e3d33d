"""Shows the scheduler only those Workloads of an equivalence class that their limits let start.

A sieve for each account feeds the next wider one, and the last feeds the class:

    user in a LocalQueue -> LocalQueue -> ClusterQueue -> class

So a change to one account touches only its own sieves. A sieve also keeps back whatever is no smaller than something
before it that has passed, since that could not start first. Opening or closing one therefore moves a few Workloads,
however many wait in it.
"""

from collections.abc import Callable
from typing import Protocol

from kwota.engine.model.index import Index, Size, covers
from kwota.engine.model.infos import WorkloadInfo

SizeTest = Callable[[Size], bool]

_COMPARED = 16  # so that a search stays linear. To let more pass is always safe.


class Outlet(Protocol):
    """Where a sieve puts what passes."""

    def add(self, entry: WorkloadInfo, /) -> None: ...

    def remove(self, entry: WorkloadInfo, /) -> None: ...


class Sieve:
    """The Workloads of one account in one class. It compares only the first `places` of their sizes."""

    __slots__ = ("_fits", "_is_tight", "_passed", "_waiting", "outlet", "places")

    def __init__(self, fits: SizeTest, outlet: Outlet, places: int) -> None:
        self._fits, self.outlet, self.places = fits, outlet, places
        self._waiting: Index[WorkloadInfo] = Index()  # with those that have passed
        self._passed: dict[WorkloadInfo, None] = {}
        self._is_tight = False  # whether any may be kept back for lack of room

    def add(self, info: WorkloadInfo, /) -> None:
        self._waiting.add(info)
        size, order, stands_for = info.min_size[: self.places], info.order, []
        for each in self._passed:
            if each.order > order:
                if covers(each.min_size, size):
                    stands_for.append(each)
            elif covers(size, each.min_size):
                return
        if not self._fits(info.min_size):
            self._is_tight = True
            return
        self._pass(info)
        for each in stands_for:
            self._keep_back(each)

    def remove(self, info: WorkloadInfo, /) -> None:
        self._waiting.remove(info)
        if info in self._passed:
            self.let_pass(in_place_of=info)
            self._keep_back(info)

    def narrow(self) -> bool:
        """Its account has less room than before. Returns whether that keeps any back."""
        too_large = [each for each in self._passed if not self._fits(each.min_size)]
        for each in too_large:  # those that they stood for are no smaller
            self._keep_back(each)
            self._is_tight = True
        return bool(too_large)

    def widen(self) -> bool:
        """Its account has more room than before. Returns whether that lets any pass."""
        was_tight, self._is_tight = self._is_tight, False
        return was_tight and self.let_pass()

    def let_pass(self, in_place_of: WorkloadInfo | None = None) -> bool:
        """All that fit and have nothing smaller before them, or that one stood for. Returns whether any is new."""
        before, since = len(self._passed), in_place_of.order if in_place_of else ()
        smallest = [each.min_size[: self.places] for each in self._passed if each.order < since][:_COMPARED]

        def may_pass(size: Size) -> bool:
            for other in smallest:
                if covers(size, other):
                    return False
            if self._fits(size):
                return True
            self._is_tight = True
            return False

        while info := self._waiting.first(since, may_pass):
            if info not in self._passed:
                self._pass(info)
            size, since = info.min_size[: self.places], (*info.order, 0)
            if in_place_of and covers(in_place_of.min_size, size):  # it stands for all the rest of them
                break
            smallest = [size, *[other for other in smallest if not covers(other, size)]][:_COMPARED]
        return len(self._passed) > before

    def _pass(self, info: WorkloadInfo) -> None:
        self._passed[info] = None
        self.outlet.add(info)

    def _keep_back(self, info: WorkloadInfo) -> None:
        del self._passed[info]
        self.outlet.remove(info)
