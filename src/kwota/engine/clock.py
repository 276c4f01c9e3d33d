"""The time that the driver brought, and the timers set against it."""

import heapq
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from kwota.engine.records import Record

_JITTER = 0.0001
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


def after(moment: datetime, length: timedelta) -> datetime:
    """Another controller may have stored any time at all."""
    return moment + length if length < _END_OF_TIME - moment else _END_OF_TIME


class Clock:
    def __init__(self, seed: int, whole_seconds: bool) -> None:
        self.seed, self.whole_seconds = seed, whole_seconds
        self.now = datetime.min.replace(tzinfo=UTC)
        self._timers: list[tuple[datetime, int, Record]] = []

    def move_to(self, now: datetime) -> None:
        self.now = self._stamp(now)

    def about(self, seconds: int, salt: str) -> datetime:
        """So long from now, plus a jitter that depends only on the seed and the salt."""
        luck = zlib.crc32(f"{self.seed} {salt}".encode()) / 2**32
        return self._stamp(self.now + timedelta(seconds=seconds * (1 + _JITTER * luck)))

    def set_timer(self, record: Record, due: datetime | None) -> None:
        if due is not None and due != record.due:
            heapq.heappush(self._timers, (due, record.arrival, record))
        record.due = due

    def next_timer(self) -> datetime | None:
        while self._timers and self._timers[0][0] != self._timers[0][2].due:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def due(self) -> Iterator[Record]:
        while (moment := self.next_timer()) and moment <= self.now:
            record = heapq.heappop(self._timers)[2]
            record.due = None
            yield record

    def not_before(self, moment: datetime) -> datetime:
        """The first time that this clock can show once the moment has come."""
        moment = min(moment, _END_OF_TIME)
        stamped = self._stamp(moment)
        return stamped if stamped == moment else stamped + timedelta(seconds=1)

    def _stamp(self, moment: datetime) -> datetime:
        return moment.replace(microsecond=0) if self.whole_seconds else moment
