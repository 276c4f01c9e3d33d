"""Keeps each Workload where its status says it belongs: in a lane, in the books, or set aside with a reason."""

from __future__ import annotations

from datetime import datetime
from itertools import count

from kwota.api import keys
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    WAITING_FOR_REPLACEMENT_PODS,
    Workload,
)
from kwota.engine.assignments import admission_of, basis_of, usage_of
from kwota.engine.books import Books
from kwota.engine.conditions import Draft, holds_quota, is_preempting, preemptor_of, queued_since
from kwota.engine.demand import Unfit, live_counts
from kwota.engine.flavors import Choice
from kwota.engine.lanes import lane_for
from kwota.engine.lifecycle import Lifecycle, closed
from kwota.engine.messages import Deactivate, Expire
from kwota.engine.queues import Local, Queue
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.reservations import time_left
from kwota.engine.setup import Setup
from kwota.engine.topology.cells import covering
from kwota.engine.topology.footprints import footprint_of


class Workloads:
    def __init__(self, setup: Setup, books: Books) -> None:
        self.setup, self.books = setup, books
        self.config, self.agenda, self.clock = setup.config, setup.agenda, setup.clock
        self.records: dict[str, Record] = {}
        self._arrivals = count()

    def observe(self, workload: Workload) -> None:
        record = self.records.get(workload.key)
        if record and record.workload.metadata.uid != workload.metadata.uid:
            self.delete(record)
            record = None
        if record is None:
            record = self.records[workload.key] = Record(workload, next(self._arrivals))
            record.entitled = is_preempting(workload)
        queue = record.local.queue if record.local else None
        if queue and queue.tree.preemptions and workload.spec != record.workload.spec:  # an outside change
            queue.tree.preemptions.clear()
            self.agenda.freed[queue] = None
        self.withdraw(record)
        record.workload = record.told = workload
        record.urgent, record.demand = False, ()
        booking, leaving = record.booking, _is_leaving(workload)
        if not holds_quota(workload):
            self._free(record)
        elif not booking or (booking.stage is Stage.LEAVING) != leaving or booking.basis != basis_of(workload):
            self._rebook(record, workload, leaving)
        self.update(record)

    def saved(self, record: Record, stored: Workload) -> None:
        booking = record.booking
        if stored is record.workload:
            record.urgent = False
        if booking is None or booking.stage is Stage.CLAIMED:
            return
        if holds_quota(stored):
            record.entitled = False
            if booking.basis != basis_of(stored):
                self._rebook(record, stored, booking.stage is Stage.LEAVING)
                self.update(record)
            elif stored.holds(DEACTIVATION_TARGET):
                self.update(record)
        elif not holds_quota(record.workload):
            self._free(record)
            self.update(record)

    def delete(self, record: Record) -> None:
        self.withdraw(record)
        self._free(record)
        self._join(record, None)
        self.clock.set_timer(record, None)
        self.agenda.changed.pop(record, None)
        self.agenda.endings.pop(record, None)
        del self.records[record.key]

    def draft(self, record: Record) -> Draft:
        return Draft(record.workload, self.clock.now)

    def commit(self, record: Record, draft: Draft) -> None:
        if draft.status is record.workload.status:
            return
        if PODS_READY not in draft.conditions and not draft.status.admission and not draft.holds(FINISHED):
            self._expect_pods(draft)
        record.workload = draft.result()
        record.urgent |= draft.urgent
        self.agenda.changed[record] = None

    def update(self, record: Record, draft: Draft | None = None) -> None:
        """The one way in which a change to a Workload, its queues or the time takes effect."""
        draft = draft or self.draft(record)
        self.withdraw(record)
        workload = draft.result()
        local = self._local_of(workload)
        reserved = holds_quota(workload)
        queue = record.booking.queue if reserved and record.booking else local.queue
        life = Lifecycle(draft, local, queue, self.config, self.clock)
        life.advance(reserved)
        self.clock.set_timer(record, life.due)
        finished = draft.holds(FINISHED)
        self._join(record, None if finished and not record.booking else local)
        self.setup.forget_if_unnamed(local)
        record.priority = workload.spec.priority or 0
        record.order = (-record.priority, queued_since(draft.result(), self.config) or self.clock.now, record.arrival)
        if record.booking:
            self._follow(record.booking, draft, life.protected_until)
        elif not finished:
            self._enqueue(record, local, draft)
        if not (record.lane or record.booking):
            record.entitled = False
        if life.expired:
            self.agenda.endings[record] = Expire(workload, job=not finished)
        elif workload.spec.active and not finished and not record.urgent and workload.holds(DEACTIVATION_TARGET):
            self.agenda.endings[record] = Deactivate(workload)
        else:
            self.agenda.endings.pop(record, None)
        self.commit(record, draft)

    def admit(self, booking: Booking, choice: Choice) -> None:
        record = booking.record
        draft = self.draft(record)
        draft.reserve(admission_of(record, choice))
        self._expect_pods(draft)
        booking.basis = basis_of(draft.result())
        self.books.confirm(booking)
        self.update(record, draft)

    def preempt(self, victim: Booking, reason: str, message: str) -> None:
        draft = self.draft(victim.record)
        draft.evict("Preempted", message)
        draft.set(PREEMPTED, True, reason, message)
        self.update(victim.record, draft)

    def withdraw(self, record: Record) -> None:
        """Take it out of line, with whatever it has been promised."""
        self._count(record, False)
        if record.lane:
            if record.lane.queue.strict or record.lane.queue.tree.plans:
                self.agenda.freed[record.lane.queue] = None
            self.leave_lane(record)
        elif (claim := record.booking) and claim.stage is Stage.CLAIMED:
            self.books.close(claim)
            self.agenda.freed[claim.queue] = None

    def leave_lane(self, record: Record) -> None:
        if lane := record.lane:
            lane.remove(record)
            record.lane = None
            if not lane.size:
                del lane.queue.lanes[lane.key]

    def _expect_pods(self, draft: Draft) -> None:
        if self.config.wait_for_pods_ready and draft.workload.metadata.owner_references:
            draft.set_readiness("WaitForStart")  # its job would say so next, at the cost of another write

    def _local_of(self, workload: Workload) -> Local:
        return self.setup.local(f"{workload.metadata.namespace}/{workload.spec.queue_name}")

    def _join(self, record: Record, local: Local | None) -> None:
        if record.local is not local:
            if record.local:
                del record.local.members[record.key]
                self.setup.forget_if_unnamed(record.local)
            if local:
                local.members[record.key] = record
            record.local = local

    def _count(self, record: Record, pending: bool) -> None:
        if record.counted != pending and (local := record.local):
            record.counted = pending
            local.pending += 1 if pending else -1
            self.agenda.outdate(local)
            if local.queue:
                self.agenda.outdate(local.queue)

    def _enqueue(self, record: Record, local: Local, draft: Draft) -> None:
        if excuse := self._excuse(draft):
            if excuse[1]:
                draft.explain(*excuse)
            return
        self._count(record, True)
        queue = local.queue
        if problem := closed(local, queue):
            draft.explain("Inadmissible", problem)
        elif queue is None or queue.problem:
            draft.explain("Inadmissible", f"ClusterQueue {queue and queue.name} is inactive")
        elif any(check.state in ("Retry", "Rejected") for check in draft.status.admission_checks):
            draft.explain("Pending", "The workload has failed admission checks")
        elif (requeued := draft.conditions.get(REQUEUED)) and not requeued.holds:
            pass  # it backs off, and its conditions already say why
        elif draft.status.requeue_state and draft.status.requeue_state.requeue_at:
            pass
        elif not self.setup.selects(queue, local.namespace):
            draft.explain("Pending", "workload namespace doesn't match ClusterQueue selector")
        else:
            self._line_up(record, local, queue, draft)

    def _excuse(self, draft: Draft) -> tuple[str, str] | None:
        """Why it does not even count as pending. An empty message leaves its condition as it is."""
        workload, given = draft.workload, draft.conditions.get(QUOTA_RESERVED)
        if not workload.spec.active:
            return "Pending", draft.conditions[EVICTED].message
        if draft.holds(DEACTIVATION_TARGET) or draft.holds(WAITING_FOR_REPLACEMENT_PODS):
            return "Pending", ""
        if workload.metadata.deletion_timestamp or (given and given.reason == "OnHold"):
            return "Pending", ""
        if (gates := workload.metadata.annotations.get(keys.ADMISSION_GATED_BY)) and self.config.enabled(
            "AdmissionGatedBy"
        ):
            return "AdmissionGated", f"Admission is gated by: {gates}"
        return None

    def _line_up(self, record: Record, local: Local, queue: Queue, draft: Draft) -> None:
        try:
            record.demand = self.setup.demand_of(draft.result())
        except Unfit as problem:
            draft.explain("Pending", str(problem))
            return
        lane = record.lane = lane_for(queue, local, record.demand, self.setup.flavors, self.config)
        record.least = lane.least(record.demand, time_left(draft.result()))
        lane.add(record)
        queue.lanes[lane.key] = lane
        self.agenda.arrived(record, lane)
        if record.entitled:
            self.agenda.entitled[record] = None

    def _follow(self, booking: Booking, draft: Draft, protected_until: datetime | None) -> None:
        if booking.queue.tree.plans and (booking.protected_until, booking.admitted) != (
            protected_until,
            draft.holds(ADMITTED),
        ):
            self.agenda.freed[booking.queue] = None
        booking.protected_until = protected_until
        if booking.stage is Stage.RESERVED and (_is_leaving(draft) or not holds_quota(draft.result())):
            self.books.let_go(booking, preemptor_of(draft.result()))
        if booking.footprint:
            self.setup.sites.suspects.setdefault(booking, set())
        local = booking.record.local
        self.books.attribute(booking, local if local and local.queue is booking.queue and booking.queue.obj else None)
        self.books.set_admitted(booking, draft.holds(ADMITTED))
        self.books.note_readiness(booking.record, draft.holds(PODS_READY))

    def _free(self, record: Record) -> None:
        if booking := record.booking:
            self.books.close(booking)
            self.agenda.freed[booking.queue] = None
            if not booking.preemptor:
                booking.queue.tree.preemptions.clear()

    def _rebook(self, record: Record, stored: Workload, leaving: bool) -> None:
        """Book what a stored Workload holds, which is the only way that a booking ever shrinks."""
        if (admission := stored.status.admission) is None:
            return
        self._free(record)
        self._join(record, self._local_of(stored))
        record.priority, record.entitled = stored.spec.priority or 0, False
        queue = self.setup.queue(admission.cluster_queue)
        usage = usage_of(queue, stored, admission, live_counts(stored, self.config))
        booking = Booking(record, queue, usage, Stage.LEAVING if leaving else Stage.RESERVED)
        booking.basis = basis_of(stored)
        booking.footprint = footprint_of(stored, self.setup)
        if booking.footprint and record.workload.status.admission != admission:  # a node's replacement is unsaved
            booking.footprint = covering(booking.footprint, footprint_of(record.workload, self.setup))
        booking.preemptor = preemptor_of(record.workload) if leaving else ""
        reserved = stored.condition(QUOTA_RESERVED)
        self.books.open(booking, reserved.last_transition_time if reserved else self.clock.now)
        self.agenda.freed[queue] = None


def _is_leaving(workload: Workload | Draft) -> bool:
    return workload.holds(EVICTED) or workload.holds(DEACTIVATION_TARGET)
