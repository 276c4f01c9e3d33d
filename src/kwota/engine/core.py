"""The engine as its drivers see it: events in, decisions out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from operator import itemgetter

from kwota.api.config import Configuration
from kwota.api.queue_policy import QueuePolicyStatus
from kwota.api.queues import CohortStatus, QueueStatus
from kwota.api.spending import QueueSpending, QueueSpendingSpec
from kwota.api.workload import Workload
from kwota.engine.cache import statuses
from kwota.engine.cache.edits import Edits
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.diagnosis.inspector import Inspector as Inspector
from kwota.engine.diagnosis.reasons import Reasons
from kwota.engine.ledger import Ledger
from kwota.engine.messages import (
    Decision,
    Deleted,
    Event,
    Failed,
    Observed,
    PodChanged,
    RefreshReasons,
    ReportsAwaited,
    Saved,
    Stale,
    Warn,
)
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policies import POLICIES
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager, pending_by_blocker, pending_counts, pending_infos, place_in_line
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.scheduling.migrations import Migrations
from kwota.engine.scheduling.scheduler import QuotaScheduler
from kwota.engine.views import Place
from kwota.engine.work import Work
from kwota.engine.workload.claimants import Claimants
from kwota.engine.workload.failed_nodes import FailedNodes
from kwota.engine.workload.outbox import Outbox
from kwota.engine.workload.second_pass import SecondPass
from kwota.engine.workload.tracker import WorkloadTracker

_ABOUT_AN_OBJECT = (Observed, Deleted)
_ABOUT_ALL_WORKLOADS = (RefreshReasons, ReportsAwaited)


class Engine:
    """Decides which Workloads get quota and which lose it. It has no clock and no I/O, and only `step` changes it."""

    def __init__(self, config: Configuration, seed: int = 0, whole_seconds: bool = False, terse: bool = False) -> None:
        """`whole_seconds` rounds every time that it records down, as Kubernetes does.

        A `terse` engine says why a Workload stands in line only in a step with a `RefreshReasons`.
        """
        self.config = config
        self._clock = clock = Clock(seed, whole_seconds)
        self._agenda = agenda = Agenda()
        self._policies = policies = PolicySet(
            each(config, clock, agenda) for each in POLICIES if each.is_enabled(config)
        )
        self._nodes = nodes = NodeCache(config, agenda)
        self._cache = cache = Cache(config, nodes)
        self._edits = Edits(clock, agenda, policies, cache, nodes)
        self._ledger = ledger = Ledger(config, clock, agenda, policies, nodes)
        queues = QueueManager(cache, agenda, policies)
        self._outbox = Outbox(config)
        self._tracker = tracker = WorkloadTracker(clock, agenda, policies, cache, nodes, ledger, queues, self._outbox)
        policies.show(tracker.infos)
        self._failed_nodes = FailedNodes(clock, cache, nodes, ledger, tracker)
        self._claimants = Claimants(policies, cache, nodes, ledger, tracker) if config.counts_devices else None
        self._second_pass = SecondPass(clock, agenda, cache, nodes, ledger, tracker)
        self._admitter = admitter = Admitter(config, clock, agenda, policies, ledger, queues, tracker)
        self._scheduler = QuotaScheduler(config, agenda, policies, admitter)
        migrates = config.enabled("ConcurrentAdmission")
        self._migrations = Migrations(agenda, policies, cache, nodes, ledger, tracker) if migrates else None
        self._reasons = Reasons(agenda, policies, cache, ledger, tracker, terse)
        self.inspector = Inspector(clock, policies, cache, ledger, tracker)
        self._is_first_step = True
        self._work: Work | None = None  # what is left of a paused step
        self._decisions: list[Decision] = []
        self._next_events: list[Event] = []  # that came during the pause
        self._superseded: set[str] = set()  # the Workloads of which they bring a newer version

    def step(
        self, now: datetime, events: Iterable[Event] = (), budget: Callable[[], bool] | None = None
    ) -> list[Decision]:
        """Takes in all the events, and only then decides. The first step must bring everything that is stored.

        `budget` is asked between small units of work. At its first no, the step pauses: call again while `is_paused`.
        Events that come meanwhile make the next step, so the result does not depend on where it paused.
        """
        if self._work is None:
            self._work = self._run(now, list(events))
        else:
            self._put_off(events)
        while self._work is not None:
            for _ in self._work:
                if budget and not budget():
                    return self._hand_over()
            self._work = None
            if self._next_events:
                self._decisions = self._hand_over()
                self._work = self._run(now, self._next_events)
                self._next_events, self._superseded = [], set()
        return self._hand_over()

    @property
    def is_paused(self) -> bool:
        """Queries then show a step that is half done."""
        return self._work is not None

    @property
    def wake_at(self) -> datetime | None:
        """When to call `step` again if nothing happens before."""
        return self._clock.wake_at

    @property
    def has_deadline(self) -> bool:
        """Whether a simulation with nothing else to come must go on to `wake_at`."""
        return self._clock.has_deadline

    @property
    def scans(self) -> int:
        """How often it has looked for Workloads to admit in some queue. Most steps have no cause to."""
        return self._scheduler.scans

    def status_of(self, kind: str, key: str) -> QueueStatus | CohortStatus | QueuePolicyStatus | None:
        if kind == "ClusterQueue" and (queue := self._cache.queues.get(key)) and queue.obj:
            return statuses.queue_status(queue, self.config)
        if kind == "LocalQueue" and (local_queue := self._cache.local_queues.get(key)) and local_queue.obj:
            return self._policies.local_status(local_queue, statuses.local_status(local_queue))
        if kind == "Cohort" and (cohort := self._cache.cohorts.get(key)):
            return statuses.cohort_status(cohort, self.config)
        if kind == "QueuePolicy" and (queue := self._cache.queues.get(key)) and queue.policy_obj:
            return self._policies.policy_status(queue, QueuePolicyStatus(conditions=queue.policy_conditions))
        return None

    def spending_of(self, cluster_queue: str, now: datetime) -> QueueSpendingSpec | None:
        """What to store, if it has ever had a budget. Every event up to `now` must have been stepped through."""
        return self._policies.spending(cluster_queue, now)

    def in_use(self, kind: str, key: str) -> bool:
        """Whether the object must keep its finalizer."""
        return self._cache.in_use(kind, key)

    def pending(self, cluster_queue: str) -> Iterator[Workload]:
        """In the order in which they would be tried."""
        return (workload for _, workload in sorted(self.places_in_line(cluster_queue), key=itemgetter(0)))

    def places_in_line(self, cluster_queue: str) -> Iterator[tuple[Place, Workload]]:
        """Those that are pending now, unsorted. The caller may take steps while it reads them."""
        queue = self._cache.queues.get(cluster_queue)
        return ((place_in_line(info), info.workload) for info in (pending_infos(queue) if queue else ()))

    def pending_counts(self, kind: str, key: str) -> tuple[int, int]:
        """How many are yet to be tried, and how many were tried and wait for a change."""
        holder = self._cache.queues.get(key) if kind == "ClusterQueue" else self._cache.local_queues.get(key)
        nominees = (nomination for nomination, _ in self._ledger.nominations.values())
        return pending_counts(holder, nominees) if holder else (0, 0)

    def pending_by_blocker(self, cluster_queue: str) -> Mapping[str, int]:
        """How many wait for each blocker's code, as their conditions last said. No name means those with no queue."""
        if not cluster_queue:
            return pending_by_blocker(each for each in self._cache.local_queues.values() if each.queue is None)
        queue = self._cache.queues.get(cluster_queue)
        return pending_by_blocker(queue.local_queues.values()) if queue else {}

    def _put_off(self, events: Iterable[Event]) -> None:
        for event in events:
            self._next_events.append(event)
            if isinstance(event, _ABOUT_AN_OBJECT) and isinstance(event.obj, Workload):
                self._superseded.add(event.obj.key)

    def _hand_over(self) -> list[Decision]:
        """What was decided on an older version of a Workload is about to be decided afresh."""
        decisions, self._decisions = self._decisions, []
        if not self._superseded:
            return decisions
        return [
            each
            for each in decisions
            if isinstance(each, Stale | Failed | Warn) or each.workload.key not in self._superseded
        ]

    def _run(self, now: datetime, events: list[Event]) -> Work:
        agenda = self._agenda
        self._clock.move_to(now)
        yield from self._take_in(events)
        while self._clock.fire_next_timer():
            yield
        if agenda.to_configure:
            yield from self._take_in([])
        if self._claimants:
            yield from self._claimants.charge_for_swaps()
        if self._nodes.suspects:
            yield from self._failed_nodes.repair()
        if self._migrations:
            yield from self._migrations.follow()
        while True:
            yield from self._schedule()
            if self._migrations:
                yield from self._migrations.begin()
            if agenda.to_explain or agenda.to_check_sizes:
                yield from self._reasons.write()
            if not agenda.calls_for_cycles:  # it does if a Workload that could not be explained has left its line
                break
        self._reasons.end_step()
        if self._outbox.has_decisions:
            for decision in self._outbox.take_decisions():
                self._decisions.append(decision)
                yield
        if self._second_pass.is_awaited:
            self._decisions += self._second_pass.take_reminders()
        if agenda.warnings:
            self._decisions += agenda.warnings
            agenda.warnings.clear()
        for stale in agenda.take_stale():
            self._decisions.append(stale)
            yield

    def _take_in(self, events: list[Event]) -> Work:
        """The administrator's objects come first, whatever their place among the events."""
        others = []
        for event in events:
            if isinstance(event, Observed) and isinstance(event.obj, QueueSpending):
                for tell in self._policies.observe_spending:
                    tell(event.obj)
            elif isinstance(event, _ABOUT_AN_OBJECT) and not isinstance(event.obj, Workload):
                self._edits.observe(event.obj, present=isinstance(event, Observed))
            else:
                others.append(event)
            yield
        concerned: dict[WorkloadInfo, None] = {}
        if self._edits.is_edited:
            yield from self._edits.settle(concerned)
        if self._is_first_step:
            yield from self._recover(others)
        if self._claimants:
            yield from self._claimants.recount(concerned)
        for info in concerned:  # all leave first, so that no equivalence class outlives the terms it was made under
            self._tracker.withdraw(info)
            yield
        for event in others:
            if isinstance(event, RefreshReasons):
                yield from self._reasons.refresh(event.count)
                continue
            if isinstance(event, ReportsAwaited):
                yield from self._tracker.await_reports(event.awaited)
                continue
            try:
                self._apply(event)
            except Exception as error:
                if (culprit := self._tracker.infos.get(_workload_key(event))) is None:
                    raise
                self._tracker.set_aside_as_unhandled(culprit, error)
            yield
        for info in concerned:
            self._tracker.look_again(info)
            yield

    def _recover(self, events: list[Event]) -> Work:
        """One that was deleted while the events were being gathered has still held its quota."""
        self._is_first_step = False
        stored: dict[str, Workload] = {}
        for event in events:
            if isinstance(event, Observed) and isinstance(event.obj, Workload) and event.obj.status.admission:
                stored[event.obj.key] = event.obj
            yield
        for tell in self._policies.recover:
            yield from tell(stored)

    def _apply(self, event: Event) -> None:
        if isinstance(event, Saved):
            self._tracker.saved(event.workload)
        elif isinstance(event, _ABOUT_AN_OBJECT):
            assert isinstance(event.obj, Workload)
            if self._claimants:
                self._claimants.observe(event.obj, present=isinstance(event, Observed))
            for tell in self._policies.on_observed:
                tell(event.obj, isinstance(event, Observed))
            (self._tracker.observe if isinstance(event, Observed) else self._tracker.delete)(event.obj)
        elif isinstance(event, PodChanged):
            self._nodes.move_pod(event.before, event.after)
        elif not isinstance(event, _ABOUT_ALL_WORKLOADS):
            self._tracker.report(event)

    def _schedule(self) -> Work:
        agenda = self._agenda
        for tell in self._policies.before_scheduling:
            tell()
        while True:
            if agenda.to_update:
                for info in agenda.take_reconsidered():
                    self._tracker.look_again(info)
                    yield
            if self._second_pass.is_awaited:  # first, or those in line would take the nodes that came for others
                yield from self._second_pass.run()
            self._admitter.wake_unblocked_queues()
            if agenda.calls_for_cycles:
                yield from self._scheduler.run()
            for tell in self._policies.after_scheduling:
                tell()
            if not (agenda.to_update or agenda.to_place or agenda.calls_for_cycles):
                return


def _workload_key(event: Event) -> str:
    if isinstance(event, _ABOUT_AN_OBJECT):
        return event.obj.key
    if isinstance(event, Saved):
        return event.workload.key
    return "" if isinstance(event, PodChanged | RefreshReasons | ReportsAwaited) else event.workload
