"""The engine as its drivers see it: events in, decisions out."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from kwota.api.config import Configuration
from kwota.api.queues import CohortStatus, QueueStatus
from kwota.api.workload import Workload
from kwota.engine.cache import statuses
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.diagnosis.inspector import Inspector as Inspector
from kwota.engine.diagnosis.reasons import Reasons
from kwota.engine.ledger import Ledger
from kwota.engine.messages import Decision, Deleted, Event, Observed, PodChanged, RefreshReasons, Saved
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock
from kwota.engine.policies import POLICIES
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager, pending_by_blocker, pending_counts, pending_in_order
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.scheduling.scheduler import QuotaScheduler
from kwota.engine.workload.failed_nodes import FailedNodes
from kwota.engine.workload.tracker import WorkloadTracker

_ABOUT_AN_OBJECT = (Observed, Deleted)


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
        self._nodes = nodes = NodeCache(agenda)
        self._cache = cache = Cache(config, clock, agenda, policies, nodes)
        self._ledger = ledger = Ledger(config, clock, agenda, policies, nodes)
        queues = QueueManager(cache, agenda, policies)
        self._tracker = tracker = WorkloadTracker(clock, agenda, policies, cache, nodes, ledger, queues)
        self._failed_nodes = FailedNodes(cache, nodes, ledger, tracker)
        admitter = Admitter(config, clock, agenda, policies, ledger, queues, tracker)
        self._scheduler = QuotaScheduler(config, agenda, policies, admitter)
        self._reasons = Reasons(agenda, policies, cache, ledger, tracker, terse)
        self.inspector = Inspector(clock, policies, cache, ledger, tracker)

    def step(self, now: datetime, events: Iterable[Event] = ()) -> list[Decision]:
        """Takes in all the events, and only then decides. The first step must bring everything that is stored."""
        self._clock.move_to(now)
        self._take_in(events)
        self._clock.fire_timers()
        if self._nodes.suspects:
            self._failed_nodes.repair()
        self._schedule()
        self._reasons.write()
        while self._agenda.calls_for_cycles:  # a Workload that could not be explained has left its line
            self._schedule()
            self._reasons.write()
        return [*self._tracker.take_decisions(), *self._agenda.take_stale()]

    @property
    def wake_at(self) -> datetime | None:
        """When to call `step` again if nothing happens before."""
        return self._clock.wake_at

    @property
    def has_deadline(self) -> bool:
        """Whether a simulation with nothing else to come must go on to `wake_at`."""
        return self._clock.has_deadline

    def status_of(self, kind: str, key: str) -> QueueStatus | CohortStatus | None:
        if kind == "ClusterQueue" and (queue := self._cache.queues.get(key)) and queue.obj:
            return statuses.queue_status(queue, self.config)
        if kind == "LocalQueue" and (local_queue := self._cache.local_queues.get(key)) and local_queue.obj:
            return self._policies.local_status(local_queue, statuses.local_status(local_queue))
        if kind == "Cohort" and (cohort := self._cache.cohorts.get(key)):
            return statuses.cohort_status(cohort, self.config)
        return None

    def in_use(self, kind: str, key: str) -> bool:
        """Whether the object must keep its finalizer."""
        return self._cache.in_use(kind, key)

    def pending(self, cluster_queue: str) -> Iterator[Workload]:
        """In the order in which they would be tried."""
        queue = self._cache.queues.get(cluster_queue)
        return (info.workload for info in (pending_in_order(queue) if queue else ()))

    def pending_counts(self, kind: str, key: str) -> tuple[int, int]:
        """How many are yet to be tried, and how many were tried and wait for a change."""
        holder = self._cache.queues.get(key) if kind == "ClusterQueue" else self._cache.local_queues.get(key)
        return pending_counts(holder) if holder else (0, 0)

    def pending_by_blocker(self, cluster_queue: str) -> Mapping[str, int]:
        """How many wait for each blocker's code, as their conditions last said."""
        queue = self._cache.queues.get(cluster_queue)
        return pending_by_blocker(queue) if queue else {}

    def _take_in(self, events: Iterable[Event]) -> None:
        """The administrator's objects come first, whatever their place among the events."""
        others = []
        for event in events:
            if isinstance(event, _ABOUT_AN_OBJECT) and not isinstance(event.obj, Workload):
                self._cache.observe(event.obj, present=isinstance(event, Observed))
            else:
                others.append(event)
        concerned = self._cache.settle()
        for info in concerned:  # all leave first, so that no equivalence class outlives the terms it was made under
            self._tracker.withdraw(info)
        for event in others:
            try:
                self._apply(event)
            except Exception as error:
                if (culprit := self._tracker.infos.get(_workload_key(event))) is None:
                    raise
                self._tracker.set_aside_as_unhandled(culprit, error)
        if concerned:
            self._tracker.update_all(concerned)

    def _apply(self, event: Event) -> None:
        if isinstance(event, Saved):
            self._tracker.saved(event.workload)
        elif isinstance(event, _ABOUT_AN_OBJECT):
            assert isinstance(event.obj, Workload)
            (self._tracker.observe if isinstance(event, Observed) else self._tracker.delete)(event.obj)
        elif isinstance(event, PodChanged):
            self._nodes.move_pod(event.before, event.after)
        elif isinstance(event, RefreshReasons):
            self._reasons.refresh(event.count)
        else:
            self._tracker.report(event)

    def _schedule(self) -> None:
        agenda = self._agenda
        while True:
            if agenda.to_update:
                self._tracker.update_all(agenda.take_reconsidered())
            self._scheduler.run()
            woken = False
            for tell in self._policies.after_scheduling:
                tell()
                woken = agenda.calls_for_cycles
            if not (woken or agenda.to_update):
                return


def _workload_key(event: Event) -> str:
    if isinstance(event, _ABOUT_AN_OBJECT):
        return event.obj.key
    if isinstance(event, Saved):
        return event.workload.key
    return "" if isinstance(event, PodChanged | RefreshReasons) else event.workload
