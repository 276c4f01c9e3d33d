"""The queue of everything we mean to write: most urgent first, once per key, many at a time."""

import asyncio
import contextlib
import enum
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

import structlog

from kwota.kube.errors import ApiError, Conflict, NotFound, Unavailable, UnknownFate
from kwota.kube.throttle import TokenBucket, backoff

Request = Callable[[], Awaitable[object]]

log = structlog.get_logger()


class Priority(enum.IntEnum):
    URGENT = 0
    """Admissions and evictions, and starting and stopping jobs."""
    NORMAL = 1
    """Other changes that someone waits for."""
    STATUS = 2
    """Queue statuses. From here on, writes yield to those above."""
    REASON = 3
    EVENT = 4


_BACKGROUND = (Priority.STATUS, Priority.REASON, Priority.EVENT)
_WIDTH = 16
_BACKGROUND_WIDTH = 4
_LULL = 0.05  # this long after the last pressing write, the background runs freely
_TRICKLE = 0.1  # until then it gets one write in this time
# The API server converts each Workload write to v1beta1 for its cache, one at a time and through our webhook.
# Reasons written any faster leave that cache behind, and its catching up then competes with admissions.
_REASONS_A_SECOND = 100
_FAIR_SHARE = 8  # every so many turns go to the less urgent lane


class _Waiting(NamedTuple):
    priority: Priority
    request: Request


class Writer:
    """A request should be built when it is called, from the newest state.

    Requests of one key never overlap. One that raises is called again, with back-off.
    """

    def __init__(self, bucket: TokenBucket) -> None:
        self._bucket = bucket
        self._lanes: list[OrderedDict[Hashable, None]] = [OrderedDict() for _ in Priority]
        self._waiting: dict[Hashable, _Waiting] = {}
        self._running: dict[Hashable, Priority] = {}
        self._failures: dict[Hashable, int] = {}
        self._resting: dict[Hashable, asyncio.TimerHandle] = {}
        self._news = asyncio.Event()
        self._finishing = False
        self._last_lane: OrderedDict[Hashable, None] | None = None
        self._turn = 0
        self._background_turn = 0
        self._pressed_at = self._trickled_at = self._reasons_paid_until = -math.inf

    def submit(self, key: Hashable, priority: Priority, request: Request) -> None:
        """Replaces the request waiting under `key`, which keeps its place in line or moves up."""
        if earlier := self._waiting.get(key):
            if priority < earlier.priority:
                self._lanes[earlier.priority].pop(key, None)
            priority = min(priority, earlier.priority)
        self._waiting[key] = _Waiting(priority, request)
        self._line_up(key)

    def cancel(self, key: Hashable) -> None:
        if entry := self._waiting.pop(key, None):
            self._lanes[entry.priority].pop(key, None)
            self._failures.pop(key, None)

    def backlog(self, priority: Priority) -> int:
        return len(self._lanes[priority])

    @property
    def idle(self) -> bool:
        return not self._running and not any(self._lanes)

    async def finish(self) -> None:
        """Start nothing more, and wait for what is under way."""
        self._finishing = True
        while self._running:
            await asyncio.sleep(0.01)

    async def send_last_events(self, seconds: float) -> None:
        """After `finish`, for at most so long. A successor would write all else again, but cannot know of these."""
        self._last_lane = self._lanes[Priority.EVENT]
        self._news.set()
        deadline = time.monotonic() + seconds
        while (self._last_lane or self._running) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._news.clear()
                delay = self._bucket.delay()
                if not delay and (lane := self._next_lane()):
                    key, _ = lane.popitem(last=False)
                    entry = self._waiting.pop(key)
                    self._running[key] = entry.priority
                    tasks.create_task(self._perform(key, entry))
                    if self._bucket.interval:
                        await asyncio.sleep(0)  # let it take its token
                    continue
                with contextlib.ExitStack() as stack:
                    if any(self._lanes):
                        stack.callback(loop.call_later(delay or _LULL, self._news.set).cancel)
                    await self._news.wait()

    def _next_lane(self) -> OrderedDict[Hashable, None] | None:
        if len(self._running) >= _WIDTH:
            return None
        if self._finishing:
            return self._last_lane
        now = time.monotonic()
        urgent, normal = self._lanes[Priority.URGENT], self._lanes[Priority.NORMAL]
        in_background = sum(priority >= Priority.STATUS for priority in self._running.values())
        pressed = urgent or normal or len(self._running) > in_background or now - self._pressed_at < _LULL
        if in_background < _BACKGROUND_WIDTH and (not pressed or self._may_trickle(now)):
            paused = Priority.REASON if self._reasons_paid_until > now + 1 else None
            if ready := [priority for priority in _BACKGROUND if self._lanes[priority] and priority is not paused]:
                self._trickled_at = now
                self._background_turn += 1
                chosen = ready[self._background_turn % len(ready)]
                if chosen is Priority.REASON:
                    self._reasons_paid_until = max(now, self._reasons_paid_until) + 1 / _REASONS_A_SECOND
                return self._lanes[chosen]
        self._turn += 1
        return (normal or urgent) if self._turn % _FAIR_SHARE == 0 else (urgent or normal)

    def _may_trickle(self, now: float) -> bool:
        """Under a tight rate limit, too, the background gets only a small share."""
        return now - self._trickled_at >= max(_TRICKLE, _FAIR_SHARE * self._bucket.interval)

    async def _perform(self, key: Hashable, entry: _Waiting) -> None:
        try:
            await entry.request()
            self._failures.pop(key, None)
        except (Conflict, NotFound) as error:
            log.debug("write overtaken", key=key, error=str(error))
            self._retry(key, entry)
        except ApiError as error:
            log.warning("write failed", key=key, error=str(error))
            if isinstance(error, Unavailable | UnknownFate):  # spare a server in trouble the whole backlog
                self._pressed_at = time.monotonic() + 1
            self._retry(key, entry)
        except Exception:  # one bad object must not stop the others
            log.exception("write failed", key=key)
            self._retry(key, entry)
        finally:
            del self._running[key]
            if entry.priority < Priority.STATUS:
                self._pressed_at = max(self._pressed_at, time.monotonic())
            self._line_up(key)
            self._news.set()

    def _retry(self, key: Hashable, entry: _Waiting) -> None:
        self._failures[key] = failures = self._failures.get(key, 0) + 1
        newer = self._waiting.get(key, entry)
        self._waiting[key] = _Waiting(min(entry.priority, newer.priority), newer.request)
        self._resting[key] = asyncio.get_running_loop().call_later(backoff(failures, longest=10), self._wake, key)

    def _wake(self, key: Hashable) -> None:
        del self._resting[key]
        self._line_up(key)

    def _line_up(self, key: Hashable) -> None:
        if key in self._waiting and key not in self._running and key not in self._resting:
            self._lanes[self._waiting[key].priority][key] = None
            self._news.set()
