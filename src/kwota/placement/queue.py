"""The scheduling queue: who is tried next, and what wakes those who wait.

Nothing here walks over waiting entries. Those that wait are filed under the topics that could help them, and alike ones
share a file: news wakes only the first of them, and each that finds a place wakes the next.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from kwota.placement.changes import ClusterChange
from kwota.placement.heap import Heap

FIRST_BACKOFF = timedelta(seconds=1)
MAX_BACKOFF = timedelta(seconds=10)
SWEEP_AFTER = timedelta(minutes=5)

T = TypeVar("T")


class SubQueue(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"


class Rank(NamedTuple):
    """Lowest goes first."""

    ordinary: bool
    minus_priority: int
    created: datetime


class Wait(NamedTuple):
    """Who holds an entry, and what ends that: news on one of `topics` for which `hint` is true, or the time `until`.

    Entries with equal `likeness` are refused or accepted alike, and share all of this but `own_topics`, on which any
    news wakes the one entry. An entry's own change ends any wait.
    """

    plugins: frozenset[str]
    topics: frozenset[str] = frozenset()
    hint: Callable[[ClusterChange], bool] | None = None
    likeness: Hashable | None = None
    until: datetime | None = None
    own_topics: frozenset[str] = frozenset()


@dataclass(slots=True, eq=False)
class QueueEntry(Generic[T]):
    """One pod or one gang. Its `rank` and `pods` may change only while it is in no pool."""

    subject: T
    rank: Rank
    queued_at: datetime
    pods: int = 1
    attempts: int = 0
    errors: int = 0  # in a row
    ready_at: datetime | None = None
    pool: SubQueue | None = None
    wait: Wait | None = None
    counted: tuple[SubQueue, int] | None = None  # so that staying in a pool does not count as entering it
    file: "File[T] | None" = None
    scouts_for: "File[T] | None" = None


@dataclass(slots=True, eq=False)
class File(Generic[T]):
    key: Hashable
    wait: Wait
    entries: Heap[QueueEntry[T]] = field(default_factory=Heap)
    woken_by: str | None = None  # the event, while a scout is out


class PodQueue(Generic[T]):
    """`gate` is PreEnqueue: it is asked before an entry may become active."""

    def __init__(self, gate: Callable[[T, datetime], Wait | None], sweep: bool = True) -> None:
        self.pending: Counter[SubQueue] = Counter()
        self.incoming: Counter[tuple[SubQueue, str]] = Counter()
        self.held_by_plugin: Counter[str] = Counter()
        self._gate, self._sweep = gate, sweep
        self._active: Heap[QueueEntry[T]] = Heap()
        self._refused: Heap[QueueEntry[T]] = (
            Heap()
        )  # backing off after a refusal, so free to go when nothing else waits
        self._timers: Heap[QueueEntry[T]] = Heap()
        self._files: dict[Hashable, File[T]] = {}
        self._by_topic: dict[str, dict[File[T], None]] = {}
        self._by_own_topic: dict[str, dict[QueueEntry[T], None]] = {}
        self._sweeps: Heap[File[T]] = Heap()

    @property
    def ready(self) -> bool:
        return bool(self._active or self._refused)

    @property
    def next_timer(self) -> datetime | None:
        return min((heap.peek()[0] for heap in (self._timers, self._sweeps) if heap), default=None)

    def enqueue(self, entry: QueueEntry[T], now: datetime, event: str) -> None:
        self._take_out(entry)
        if wait := self._gate(entry.subject, now):
            self._hold(entry, SubQueue.GATED, wait, now, event)
        elif entry.ready_at is not None and entry.ready_at > now:
            self._enter(entry, SubQueue.BACKOFF, event)
            self._timers.push(entry, entry.ready_at)
            if not entry.errors:
                self._refused.push(entry, entry.rank)
        else:
            self._enter(entry, SubQueue.ACTIVE, event)
            self._active.push(entry, entry.rank)

    def pop(self) -> QueueEntry[T]:
        """Backoff never lets a lower priority go first: with no preemption, it would keep the room for good."""
        heap = self._active or self._refused
        if self._refused and self._refused.peek()[0][:2] < heap.peek()[0][:2]:
            heap = self._refused
        entry = heap.peek()[1]
        self._take_out(entry)
        if heap is self._refused:
            self.incoming[SubQueue.ACTIVE, "PopFromBackoffQ"] += entry.pods
        entry.attempts += 1
        entry.counted = None
        return entry

    def refuse(self, entry: QueueEntry[T], wait: Wait, now: datetime) -> None:
        entry.errors, entry.ready_at = 0, now + _backoff(entry.attempts)
        self._hold(entry, SubQueue.UNSCHEDULABLE, wait, now, "ScheduleAttemptFailure")

    def note_error(self, entry: QueueEntry[T], now: datetime) -> None:
        """Once enqueued again it is retried after its backoff, whatever has or has not happened meanwhile."""
        entry.errors += 1
        entry.ready_at = now + _backoff(entry.errors)

    def remove(self, entry: QueueEntry[T], now: datetime) -> None:
        """It has been placed, or is gone."""
        self._take_out(entry)
        self._recall(entry, now)

    def notify(self, change: ClusterChange, now: datetime) -> None:
        for entry in list(self._by_own_topic.get(change.topic, ())):
            self.enqueue(entry, now, change.event)
        for file in list(self._by_topic.get(change.topic, ())):
            if file.entries and not file.woken_by and (file.wait.hint is None or file.wait.hint(change)):
                self._wake(file, now, change.event)

    def fire_timers(self, now: datetime) -> None:
        while self._timers and self._timers.peek()[0] <= now:
            self.enqueue(self._timers.peek()[1], now, "BackoffComplete")
        while self._sweeps and self._sweeps.peek()[0] <= now:
            file = self._sweeps.peek()[1]
            self._sweeps.discard(file)
            self._wake(file, now, "UnschedulableTimeout")

    def _wake(self, file: File[T], now: datetime, event: str) -> None:
        while file.entries and not file.woken_by:
            scout = file.entries.peek()[1]
            self.enqueue(scout, now, event)
            if scout.pool is not SubQueue.GATED:
                scout.scouts_for, file.woken_by = file, event

    def _recall(self, scout: QueueEntry[T], now: datetime) -> None:
        """Unless the scout has come back to its file, the others there have their chance still to take."""
        file, scout.scouts_for = scout.scouts_for, None
        if file is not None:
            event, file.woken_by = file.woken_by, None
            if event and file.entries and scout.file is not file:
                self._wake(file, now, event)

    def _hold(self, entry: QueueEntry[T], pool: SubQueue, wait: Wait, now: datetime, event: str) -> None:
        self._enter(entry, pool, event)
        entry.wait = wait
        for plugin in wait.plugins:
            self.held_by_plugin[plugin] += entry.pods
        if wait.until is not None:
            self._timers.push(entry, wait.until)
        for topic in wait.own_topics:
            self._by_own_topic.setdefault(topic, {})[entry] = None
        if wait.own_topics or pool is SubQueue.UNSCHEDULABLE:
            key = entry if wait.likeness is None else wait.likeness
            file = self._files.get(key) or File(key, wait)
            self._unfile(file)
            self._files[key], file.wait, entry.file = file, wait, file
            file.entries.push(entry, entry.rank)
            for topic in wait.topics:
                self._by_topic.setdefault(topic, {})[file] = None
            if self._sweep:
                self._sweeps.push(file, now + SWEEP_AFTER)
        self._recall(entry, now)

    def _enter(self, entry: QueueEntry[T], pool: SubQueue, event: str) -> None:
        stayed = entry.counted[1] if entry.counted and entry.counted[0] is pool else 0
        entry.pool, entry.counted = pool, (pool, entry.pods)
        self.pending[pool] += entry.pods
        if entry.pods > stayed:
            self.incoming[SubQueue.UNSCHEDULABLE if pool is SubQueue.GATED else pool, event] += entry.pods - stayed

    def _take_out(self, entry: QueueEntry[T]) -> None:
        if entry.pool is None:
            return
        self.pending[entry.pool] -= entry.pods
        if entry.wait:
            for plugin in entry.wait.plugins:
                self.held_by_plugin[plugin] -= entry.pods
            _unindex(self._by_own_topic, entry.wait.own_topics, entry)
        for heap in (self._active, self._refused, self._timers):
            heap.discard(entry)
        if file := entry.file:
            file.entries.discard(entry)
            if not file.entries:
                self._unfile(file)
        entry.pool = entry.file = entry.wait = None

    def _unfile(self, file: File[T]) -> None:
        if self._files.pop(file.key, None):
            self._sweeps.discard(file)
            _unindex(self._by_topic, file.wait.topics, file)


def _unindex(index: dict[str, dict[T, None]], topics: frozenset[str], item: T) -> None:
    for topic in topics:
        del index[topic][item]
        if not index[topic]:
            del index[topic]


def _backoff(failures: int) -> timedelta:
    return min(FIRST_BACKOFF * (1 << min(max(failures - 1, 0), 8)), MAX_BACKOFF)
