"""The time that the driver brought, and the timers set against it."""

import heapq
import itertools
import zlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from kwota.api.status import END_OF_TIME

_JITTER = 0.0001
_FEW = 32


class Timer:
    """A call that the engine makes in its first step at or after `due`, before it schedules."""

    __slots__ = ("action", "background", "due")

    def __init__(self, due: datetime, action: Callable[[], None], background: bool) -> None:
        self.due, self.background = due, background
        self.action: Callable[[], None] | None = action  # None once it has fired or been cancelled


class Clock:
    """The engine's only source of time, for Workloads and policies alike."""

    def __init__(self, seed: int, whole_seconds: bool) -> None:
        self._seed, self._whole_seconds = seed, whole_seconds
        self.now = datetime.min.replace(tzinfo=UTC)
        self._timers: list[tuple[datetime, int, int, Timer]] = []
        self._serials = itertools.count()
        self._deadlines = 0
        self._cancelled = 0  # but still among the timers

    def move_to(self, now: datetime) -> None:
        self.now = now.replace(microsecond=0) if self._whole_seconds else now

    def about(self, seconds: int, salt: str) -> datetime:
        """So long from now, plus a jitter that depends only on the seed and the salt."""
        luck = zlib.crc32(f"{self._seed} {salt}".encode()) / 2**32
        return self._stamp(self.now + timedelta(seconds=seconds * (1 + _JITTER * luck)))

    def ahead(self, moment: datetime) -> datetime:
        """The moment, or a second from now if it has passed. A timer that set itself again for now would never end."""
        return moment if moment > self.now else self.now + timedelta(seconds=1)

    def set_timer(self, due: datetime, action: Callable[[], None], *, rank: int = 0, background: bool = False) -> Timer:
        """Of timers that are due together, the lowest `rank` fires first.

        A `background` timer starts and ends no job by itself, so a simulation does not go on for its sake.
        """
        timer = Timer(due, action, background)
        heapq.heappush(self._timers, (min(due, END_OF_TIME), rank, next(self._serials), timer))
        self._deadlines += not background
        return timer

    def cancel(self, timer: Timer) -> None:
        if timer.action is None:
            return
        timer.action = None
        self._deadlines -= not timer.background
        self._cancelled += 1
        if self._cancelled > len(self._timers) // 2 > _FEW:  # or they would stay until they were due
            self._timers, self._cancelled = [each for each in self._timers if each[3].action is not None], 0
            heapq.heapify(self._timers)
        while self._timers and self._timers[0][3].action is None:
            heapq.heappop(self._timers)
            self._cancelled -= 1

    def fire_next_timer(self) -> bool:
        """False if none is due."""
        if not self._timers or self._timers[0][0] > self.now:
            return False
        timer = self._timers[0][3]
        action = timer.action
        assert action is not None
        self.cancel(timer)
        action()
        return True

    @property
    def has_deadline(self) -> bool:
        return self._deadlines > 0

    @property
    def wake_at(self) -> datetime | None:
        """The first time that this clock can show once the next timer is due."""
        if not self._timers:
            return None
        due = self._timers[0][0]
        if self._whole_seconds and due.microsecond:
            return due.replace(microsecond=0) + timedelta(seconds=1)
        return due

    def _stamp(self, moment: datetime) -> datetime:
        return moment.replace(microsecond=0) if self._whole_seconds else moment
