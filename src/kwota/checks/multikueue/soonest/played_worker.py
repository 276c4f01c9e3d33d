"""An engine that plays one worker: jobs use all of their time limits, checks pass and pods stop at once."""

import heapq
from collections.abc import Callable, Generator, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from kwota.api.config import RetentionPolicies
from kwota.api.reports import JobStopped
from kwota.api.status import Phase, after, holds_quota, phase_of, run_deadline, time_left
from kwota.api.workload import Workload
from kwota.checks.multikueue.soonest.contents import WorkerExtract
from kwota.checks.multikueue.soonest.ranking import Prospect, StartEstimate
from kwota.engine.blockers import MISTAKES, STOPS
from kwota.engine.core import Engine
from kwota.engine.messages import Deactivate, Decision, Deleted, Event, Observed, Save, Saved

Pausing = Generator[None, None, None]


class PlayedWorker:
    """Its generators yield whenever `has_time` says no. It goes by quota alone, since the manager reads no nodes."""

    def __init__(self, extract: WorkerExtract, now: datetime, has_time: Callable[[], bool]) -> None:
        config = replace(
            extract.config,
            wait_for_pods_ready=None,
            object_retention_policies=RetentionPolicies(),
            feature_gates=extract.config.feature_gates | {"TopologyAwareScheduling": False},
        )
        self._engine, self._extract, self._has_time = Engine(config, terse=True), extract, has_time
        self._stored: dict[str, Workload] = {}
        self._ends: dict[str, datetime | None] = {}  # of all that hold quota
        self._coming_ends: list[tuple[datetime, str]] = []
        self._started: list[str] = []
        self.now = now

    @property
    def is_whole(self) -> bool:
        """Otherwise it can tell only whether a job starts now."""
        return not self._extract.left_out

    def load(self, just_sent: Iterable[Workload]) -> Pausing:
        yield from self.add([*self._extract.workloads, *just_sent], map(Observed, self._extract.settings))

    def add(self, workloads: Iterable[Workload], first: Iterable[Event] = ()) -> Pausing:
        events = list(first)
        for workload in workloads:
            events += [Observed(workload), *self._store(workload)]
            if not self._has_time():
                yield
        yield from self._settle(events)

    def remove(self, keys: Iterable[str]) -> Pausing:
        yield from self._settle([event for key in keys for event in self._drop(key)])

    def clear(self) -> Pausing:
        """What an engine keeps of a Workload is a reference cycle until that is deleted."""
        yield from self.remove(list(self._stored))

    def take_started(self) -> list[str]:
        """The keys of those that have got quota since the last call."""
        started, self._started = self._started, []
        return started

    def attempt(self, offer: Workload) -> Generator[None, None, StartEstimate]:
        """What would come of it now. Nothing is saved, so the engine takes all of its decisions back."""
        decisions = yield from self._step([Observed(offer)])
        others = [each.workload for each in decisions if isinstance(each, Save) and each.workload.key != offer.key]
        estimate = self._estimate(offer.key, sum(phase_of(each) is Phase.STOPPING for each in others))
        yield from self._settle([Deleted(offer), *(Observed(self._stored[each.key]) for each in others)])
        return estimate

    def _estimate(self, key: str, victims: int) -> StartEstimate:
        inspector = self._engine.inspector
        view = inspector.workload(key)
        if view.stage:
            return StartEstimate(Prospect.STARTS, self.now, victims)
        if view.in_line:
            is_shut_out = any(gap.is_permanent for gap in inspector.quota_gaps(key))
        else:
            is_shut_out = view.set_aside_for is None or view.set_aside_for.code in (*MISTAKES, *STOPS)
        waiting = len(self._stored) - len(self._ends) + self._extract.left_out
        return StartEstimate(Prospect.SHUT_OUT if is_shut_out else Prospect.WAITS, waiting=waiting)

    def next_instant(self) -> datetime | None:
        """When `take_started` may next have something to tell."""
        if self._started:
            return self.now
        coming = self._coming_ends
        while coming and self._ends.get(coming[0][1]) != coming[0][0]:
            heapq.heappop(coming)
        if not coming and not self._engine.has_deadline:
            return None
        return max(self.now, min(filter(None, (coming[0][0] if coming else None, self._engine.wake_at))))

    def advance(self, moment: datetime) -> Pausing:
        self.now, ended = moment, []
        while self._coming_ends and self._coming_ends[0][0] <= moment:
            end, key = heapq.heappop(self._coming_ends)
            if self._ends.get(key) == end:
                ended.append(key)
        yield from self.remove(ended)

    def _step(self, events: list[Event]) -> Generator[None, None, list[Decision]]:
        decisions = self._engine.step(self.now, events, self._has_time)
        while self._engine.is_paused:
            yield
            decisions += self._engine.step(self.now, (), self._has_time)
        if not self._has_time():
            yield
        return decisions

    def _settle(self, events: list[Event]) -> Pausing:
        while True:
            decisions, events = (yield from self._step(events)), []
            for decision in decisions:
                if isinstance(decision, Save) and decision.workload.key in self._stored:
                    events += [Saved(decision.workload), *self._store(decision.workload)]
                elif isinstance(decision, Deactivate):
                    events += self._drop(decision.workload.key)
            if not events:
                return

    def _store(self, workload: Workload) -> list[Event]:
        """Returns what its job would report."""
        key = workload.key
        self._stored[key] = workload
        if not holds_quota(workload) or phase_of(workload) is Phase.STOPPING:
            self._ends.pop(key, None)
            return [JobStopped(key)] if holds_quota(workload) else []
        if key not in self._ends:
            left = time_left(workload)
            end = None if left is None else run_deadline(workload) or after(self.now, timedelta(seconds=left))
            self._ends[key] = end
            self._started.append(key)
            if end:
                heapq.heappush(self._coming_ends, (end, key))
        return []

    def _drop(self, key: str) -> list[Event]:
        self._ends.pop(key, None)
        return [Deleted(workload)] if (workload := self._stored.pop(key, None)) else []
