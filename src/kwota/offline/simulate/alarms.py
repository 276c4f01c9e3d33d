"""The virtual clock."""

import heapq
import itertools
from collections.abc import Callable
from datetime import datetime, timedelta


class Alarms:
    """Calls to make at virtual times."""

    def __init__(self, start: datetime) -> None:
        self.start = self.now = start
        self.seconds = 0.0  # since the start
        self._heap: list[tuple[datetime, int]] = []
        self._calls: dict[int, Callable[[], None]] = {}
        self._serials = itertools.count()

    @property
    def next_at(self) -> datetime | None:
        while self._heap and self._heap[0][1] not in self._calls:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def set(self, delay: timedelta, call: Callable[[], None]) -> int:
        serial = next(self._serials)
        self._calls[serial] = call
        heapq.heappush(self._heap, (self.now + delay, serial))
        return serial

    def cancel(self, serial: int) -> None:
        self._calls.pop(serial, None)

    def advance(self, now: datetime) -> None:
        self.now, self.seconds = now, (now - self.start).total_seconds()
        while self._heap and self._heap[0][0] <= now:
            if call := self._calls.pop(heapq.heappop(self._heap)[1], None):
                call()
