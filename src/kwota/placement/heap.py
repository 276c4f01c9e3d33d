"""A priority queue from which any item can be taken out."""

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Heap(Generic[T]):
    """Lowest rank first, and equal ranks in the order of arrival."""

    __slots__ = ("_live", "_rows", "_tickets")

    def __init__(self) -> None:
        self._rows: list[tuple[Any, int, T]] = []
        self._live: dict[T, int] = {}
        self._tickets = count()

    def __len__(self) -> int:
        return len(self._live)

    def push(self, item: T, rank: Any) -> None:
        ticket = self._live[item] = next(self._tickets)
        heapq.heappush(self._rows, (rank, ticket, item))

    def discard(self, item: T) -> None:
        if self._live.pop(item, None) is not None and len(self._rows) > 2 * len(self._live) + 8:
            self._rows = [row for row in self._rows if self._live.get(row[2]) == row[1]]
            heapq.heapify(self._rows)

    def peek(self) -> tuple[Any, T]:
        """The lowest rank and its item."""
        rows = self._rows
        while self._live.get(rows[0][2]) != rows[0][1]:
            heapq.heappop(rows)
        return rows[0][0], rows[0][2]
