"""An ordered set that finds its first small enough entry without visiting the larger ones before it.

It is a B-tree in which each page knows the least and the most of each resource that anything below it asks for.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter, ge
from typing import Any, Generic, Protocol, TypeVar

Order = tuple[Any, ...]  # () comes before every order, and (*order, 0) right after that one
Size = tuple[int, ...]  # one is no larger than another if that is so in every place

_PAGE_SIZE = 32
_MIN_SIZE, _MAX_SIZE = attrgetter("min_size"), attrgetter("max_size")


class Indexed(Protocol):
    """What an index holds."""

    order: Order
    min_size: Size


E = TypeVar("E", bound=Indexed)


class _Page:
    """A removal leaves its two sizes too wide apart, until a search finds nothing in it."""

    __slots__ = ("items", "leaf", "max_size", "min_size", "orders")

    def __init__(self, leaf: bool, orders: list[Order], items: list[Any]) -> None:
        self.leaf, self.orders, self.items = leaf, orders, items
        self.min_size: Size = ()
        self.max_size: Size = ()
        self.find_min_size()
        self.find_max_size()

    def find_min_size(self) -> None:
        self.min_size = tuple(map(min, zip(*map(_MIN_SIZE, self.items), strict=True)))

    def find_max_size(self) -> None:
        self.max_size = tuple(map(max, zip(*map(_MIN_SIZE if self.leaf else _MAX_SIZE, self.items), strict=True)))

    def below(self, order: Order) -> int:
        return bisect_right(self.orders, order, 1) - 1

    def add(self, entry: Indexed) -> _Page | None:
        """Returns its upper half if it had to split."""
        size, order = entry.min_size, entry.order
        if not self.items:
            self.min_size = self.max_size = size
        elif not covers(size, self.min_size) or not covers(self.max_size, size):
            self.min_size, self.max_size = tuple(map(min, self.min_size, size)), tuple(map(max, self.max_size, size))
        is_last = not self.orders or order > self.orders[-1]  # as most newcomers are
        if self.leaf:
            position = len(self.orders) if is_last else bisect_left(self.orders, order)
            self.orders.insert(position, order)
            self.items.insert(position, entry)
        else:
            position = len(self.orders) - 1 if is_last else self.below(order)
            if position == 0 and order < self.orders[0]:
                self.orders[0] = order
            if upper := self.items[position].add(entry):
                self.orders.insert(position + 1, upper.orders[0])
                self.items.insert(position + 1, upper)
        if len(self.items) <= _PAGE_SIZE:
            return None
        half = len(self.items) // 2
        upper = _Page(self.leaf, self.orders[half:], self.items[half:])
        del self.orders[half:], self.items[half:]
        return upper

    def remove(self, entry: Indexed) -> None:
        position = self.below(entry.order)
        if not self.leaf:
            self.items[position].remove(entry)
        if self.leaf or not self.items[position].items:
            del self.orders[position], self.items[position]

    def first(self, since: Order, wanted: Callable[[Size], bool]) -> Any:
        for item in self.items[bisect_left(self.orders, since) if self.leaf else self.below(since) :]:
            if wanted(item.min_size) and (found := item if self.leaf else item.first(since, wanted)):
                return found
        self.find_min_size()
        return None

    def first_beyond(self, since: Order, small: Callable[[Size], bool]) -> Any:
        for item in self.items[bisect_left(self.orders, since) if self.leaf else self.below(since) :]:
            if self.leaf:
                if not small(item.min_size):
                    return item
            elif not small(item.max_size) and (found := item.first_beyond(since, small)):
                return found
        self.find_max_size()
        return None

    def __iter__(self) -> Iterator[Any]:
        for item in self.items:
            yield from (item,) if self.leaf else item


def covers(larger: Sequence[int], smaller: Sequence[int]) -> bool:
    """In all the places that both have."""
    return all(map(ge, larger, smaller))


def _anything(_: Size) -> bool:
    return True


class Index(Generic[E]):
    """Entries in order. An order must be unique, and neither it nor the size may change while it is in the index."""

    def __init__(self) -> None:
        self._root = _Page(True, [], [])
        self.count = 0

    @property
    def smallest(self) -> Size:
        """No entry is smaller than this in any place."""
        return self._root.min_size

    def add(self, entry: E) -> None:
        self.count += 1
        if upper := self._root.add(entry):
            self._root = _Page(False, [self._root.orders[0], upper.orders[0]], [self._root, upper])

    def remove(self, entry: E) -> None:
        self.count -= 1
        self._root.remove(entry)
        while not self._root.leaf and len(self._root.items) == 1:
            self._root = self._root.items[0]

    def head(self) -> E | None:
        page: Any = self._root
        while not page.leaf:
            page = page.items[0]
        return page.items[0] if page.items else None

    def first(self, since: Order = (), wanted: Callable[[Size], bool] = _anything) -> E | None:
        """`wanted` must hold for every size that is nowhere larger than one it holds for."""
        if wanted is _anything and not since:
            return self.head()
        return self._root.first(since, wanted) if self.count and wanted(self._root.min_size) else None

    def first_beyond(self, since: Order, small: Callable[[Size], bool]) -> E | None:
        """The first that is not `small`, which must likewise hold for all smaller sizes."""
        return self._root.first_beyond(since, small) if self.count and not small(self._root.max_size) else None

    def __iter__(self) -> Iterator[E]:
        return iter(self._root)
