"""The engine as its drivers see it: events in, decisions out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain

from kwota.api.config import Configuration
from kwota.api.queues import CohortStatus, QueueStatus
from kwota.api.workload import Workload
from kwota.engine import reasons, statuses
from kwota.engine.admission import Admitter
from kwota.engine.agenda import Agenda
from kwota.engine.books import Books
from kwota.engine.clock import Clock
from kwota.engine.lanes import line_up
from kwota.engine.messages import Decision, Deleted, Event, Observed, PodChanged, Review, Save, Saved
from kwota.engine.queues import check_names, flavor_names
from kwota.engine.records import Record
from kwota.engine.reports import apply_report
from kwota.engine.setup import Setup
from kwota.engine.topology.repairs import Repairs
from kwota.engine.topology.shapes import Shape
from kwota.engine.workloads import Workloads


class Engine:
    def __init__(self, config: Configuration, seed: int = 0, whole_seconds: bool = False, terse: bool = False) -> None:
        """`whole_seconds` rounds every time that it records down, as Kubernetes does.

        A `terse` engine says why a Workload stands in line only in a step with a `Review`.
        """
        self.config = config
        self._terse = self._silent = terse
        self.clock = Clock(seed, whole_seconds)
        self.agenda = Agenda()
        self.setup = Setup(config, self.agenda, self.clock)
        self.books = Books(config, self.agenda, self.clock, self.setup.sites)
        self.workloads = Workloads(self.setup, self.books)
        self.admitter = Admitter(self.workloads)
        self._to_review: list[Record] = []
        self._next_sample: datetime | None = None

    def step(self, now: datetime, events: Iterable[Event] = ()) -> list[Decision]:
        """Takes in all the events, and only then decides. The first step must bring everything that is stored."""
        self.clock.move_to(now)
        self._silent = self._terse
        about_workloads = []
        for event in events:
            if isinstance(event, Observed | Deleted) and not isinstance(event.obj, Workload):
                self.setup.observe(event.obj, isinstance(event, Observed))
            else:
                about_workloads.append(event)
        concerned = self.setup.settle()
        for record in concerned:  # all leave first, so that no lane outlives the terms it was made under
            self.workloads.withdraw(record)
        for event in about_workloads:
            self._apply(event)
        for record in concerned:
            if self.workloads.records.get(record.key) is record:
                self.workloads.update(record)
        for record in self.clock.due():
            self.workloads.update(record)
        if self.setup.sites.suspects:
            Repairs(self.workloads).run()
        self.admitter.run()
        self._sample_usage()
        return self._decisions()

    @property
    def wake_at(self) -> datetime | None:
        """When to call `step` again if nothing happens before."""
        moments = [moment for moment in (self.clock.next_timer(), self._next_sample) if moment]
        return self.clock.not_before(min(moments)) if moments else None

    def status_of(self, kind: str, key: str) -> QueueStatus | CohortStatus | None:
        if kind == "ClusterQueue" and (queue := self.setup.queues.get(key)):
            queue.stale = False
            return statuses.queue_status(queue, self.config, self.clock.now)
        if kind == "LocalQueue" and (local := self.setup.locals.get(key)):
            local.stale = False
            return statuses.local_status(local, self.clock.now)
        if kind == "Cohort" and (cohort := self.setup.cohorts.get(key)):
            cohort.stale = False
            return statuses.cohort_status(cohort, self.config)
        return None

    def in_use(self, kind: str, key: str) -> bool:
        queues = self.setup.queues
        match kind:
            case "ClusterQueue":
                return key in queues and bool(queues[key].holders)
            case "ResourceFlavor":
                return any(key in flavor_names(queue) for queue in queues.values())
            case "AdmissionCheck":
                return any(key in check_names(queue) for queue in queues.values())
            case "Topology":
                return any(flavor.spec.topology_name == key for flavor in self.setup.flavors.values())
        return False

    def pending(self, cluster_queue: str) -> Iterator[Workload]:
        """In the order of their turns, with those that have stepped aside in the places they would return to."""
        queue = self.setup.queues.get(cluster_queue)
        open_queues = [local for local in queue.locals.values() if statuses.pending_in(local)] if queue else []
        records = [record for local in open_queues for record in local.members.values() if record.counted]
        return (record.workload for record in sorted(records, key=lambda r: (r.booking is None, line_up(r))))

    def pending_counts(self, kind: str, key: str) -> tuple[int, int]:
        """How many still await their turn, and how many have had it and wait for a change."""
        holder = self.setup.queues.get(key) if kind == "ClusterQueue" else self.setup.locals.get(key)
        return statuses.pending_counts(holder) if holder else (0, 0)

    def _apply(self, event: Event) -> None:
        workloads = self.workloads
        if isinstance(event, Saved):
            if record := self._record_of(event.workload):
                workloads.saved(record, event.workload)
        elif isinstance(event, Observed | Deleted):
            assert isinstance(event.obj, Workload)
            if isinstance(event, Observed):
                workloads.observe(event.obj)
            elif record := self._record_of(event.obj):
                workloads.delete(record)
        elif isinstance(event, PodChanged):
            self.setup.sites.move(event.before, event.after)
        elif isinstance(event, Review):
            self._review(event.count)
        elif record := workloads.records.get(event.workload):
            draft = workloads.draft(record)
            apply_report(draft, event, self.config)
            if draft.status is not record.workload.status:
                workloads.update(record, draft)

    def _record_of(self, workload: Workload) -> Record | None:
        record = self.workloads.records.get(workload.key)
        return record if record and record.workload.metadata.uid == workload.metadata.uid else None

    def _review(self, count: int) -> None:
        self._silent = False
        if not self._to_review:
            lanes = [lane for queue in self.setup.queues.values() for lane in queue.lanes.values()]
            self._to_review = [record for lane in lanes for record in lane]
        for _ in range(min(count, len(self._to_review))):
            self.agenda.unexplained[self._to_review.pop()] = None

    def _sample_usage(self) -> None:
        """Past usage is brought up to date at intervals, for as long as anything runs."""
        rules, now = self.config.admission_fair_sharing, self.clock.now
        if rules is None or (self._next_sample and now < self._next_sample):
            return
        for local in self.setup.locals.values() if self._next_sample else ():
            if local.history:
                local.catch_up(now)
                self.agenda.outdate(local)
                if local.queue and local.queue.by_usage and local.queue.strict:  # it may have another head now
                    self.agenda.freed[local.queue] = None
        self.admitter.run()
        busy = any(queue.admitted.count for queue in self.setup.queues.values())
        self._next_sample = now + rules.usage_sampling_interval if busy else None

    def _decisions(self) -> list[Decision]:
        agenda = self.agenda
        unexplained = [record for record in agenda.unexplained if not (self._silent and record.lane)]
        for record in _by_pod_shape(unexplained) if self.setup.sites.layouts else unexplained:
            reasons.explain(record, self.workloads)
        decisions = [*agenda.decisions, *agenda.endings.values()]
        saves = [
            Save(record.workload, record.urgent) for record in agenda.changed if record.workload is not record.told
        ]
        for record in agenda.changed:
            record.told = record.workload
        agenda.unexplained, agenda.changed, agenda.endings, agenda.decisions = {}, {}, {}, []
        return [*saves, *decisions]


def _by_pod_shape(records: Iterable[Record]) -> Iterator[Record]:
    """So that the nodes are surveyed once for each shape, however many shapes there are."""
    alike: dict[object, list[Record]] = {}
    for record in records:
        alike.setdefault(tuple(Shape.of(s.requests, s.constraints) for s in record.demand), []).append(record)
    return chain.from_iterable(alike.values())
