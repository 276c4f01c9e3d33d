"""Keeps the ledger in line with the status of each Workload that holds quota."""

from contextlib import suppress
from datetime import datetime, timedelta

from kwota.api.slices import running_since
from kwota.api.status import (
    Phase,
    after,
    awaits_placement,
    holds_quota,
    phase_of,
)
from kwota.api.stored_messages import preemptor_uid
from kwota.api.workload import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED, PODS_READY, Workload
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager
from kwota.engine.quota.capacity import covering
from kwota.engine.quota.tree import larger_of
from kwota.engine.views import Stage
from kwota.engine.workload.admissions import node_usage_of, usage_inputs, usage_of
from kwota.engine.workload.charges import InvalidPodSpec, demand_of, live_counts
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.slices import Slices

_RETURN_AWAITED = timedelta(minutes=5)


class Reservations:
    """The part of the `WorkloadTracker` that deals with a Workload's quota reservation."""

    def __init__(
        self,
        clock: Clock,
        agenda: Agenda,
        policies: PolicySet,
        cache: Cache,
        nodes: NodeCache,
        ledger: Ledger,
        queues: QueueManager,
        slices: Slices,
    ) -> None:
        self._config, self._clock, self._agenda, self._policies = cache.config, clock, agenda, policies
        self._cache, self._nodes, self._ledger, self._queues, self._slices = cache, nodes, ledger, queues, slices

    def restore(self, info: WorkloadInfo, stored: Workload, releasing: bool) -> None:
        """Reserve what a stored Workload holds, which is the only way that a reservation ever shrinks."""
        admission = stored.status.admission
        assert admission
        self.release(info)
        self._queues.join(info, self._cache.local_queue_of(stored))
        info.priority, info.nominated = stored.spec.priority or 0, False
        queue = self._cache.queue(admission.cluster_queue)
        usage = usage_of(queue, stored, admission, live_counts(stored, self._config))
        node_usage = node_usage_of(stored, self._cache, self._nodes)
        newest = info.workload
        if newest is not stored and newest.status.admission:  # its growth, or a node's replacement, may be unsaved
            live = live_counts(newest, self._config)
            usage = larger_of(usage, usage_of(queue, newest, newest.status.admission, live))
            node_usage = covering(node_usage, node_usage_of(newest, self._cache, self._nodes))
        reservation = QuotaReservation(info, queue, usage, Stage.RELEASING if releasing else Stage.RESERVED, node_usage)
        self._ledger.restore(reservation, stored, usage_inputs(stored))

    def follow(self, reservation: QuotaReservation, draft: Draft, workload: Workload) -> datetime | None:
        """Bring the ledger in line with the status. Returns when time alone will change that."""
        info, ledger, admitted = reservation.info, self._ledger, draft.holds(ADMITTED)
        if reservation.stage is Stage.RESERVED and (is_releasing(draft) or not holds_quota(workload)):
            ledger.begin_release(reservation, preemptor_uid(workload))
        admission = draft.status.admission
        if admission and (draft.urgent or info.urgent) and reservation.derived_from != usage_inputs(workload):
            live = live_counts(workload, self._config)
            ledger.anticipate(reservation, usage_of(reservation.queue, workload, admission, live))
        protected_until = None
        if admitted and reservation.queue.tree.protects and reservation.stage is Stage.RESERVED:
            since = running_since(workload) or self._clock.now
            protected_until = self._policies.protected_until(info, reservation.queue, since)
        if protected_until or reservation.protected_until:
            ledger.set_protection(reservation, protected_until)
        if reservation.node_usage:
            self._nodes.suspect(reservation)
        if not admitted and awaits_placement(workload):
            self._agenda.to_place[info] = None
        ledger.count_for(reservation, info.local_queue)
        ledger.set_admitted(reservation, admitted)
        ledger.set_ready(info, draft.holds(PODS_READY) or draft.status.cluster_name is not None)
        if reservation.preemptor_uid:
            return self._expect_back(reservation, workload)
        return reservation.protected_until

    def release_if_held(self, reservation: QuotaReservation, draft: Draft) -> None:
        """A hold with no `until` does not count: under a limit, this very reservation may be its cause."""
        info, workload = reservation.info, draft.result()
        if phase_of(workload) is Phase.QUOTA_RESERVED:
            with suppress(InvalidPodSpec):
                info.demand = demand_of(workload, self._cache)
            if self._slices and self._slices.blocker(info, reservation.queue) is None:
                info.demand = self._slices.with_inheritance(info, info.demand)  # as when it was given the quota
            if (blocker := self._policies.hold(info, reservation.queue)) and blocker.until:
                draft.release(draft.reason_of(blocker), blocker.message)

    def release(self, info: WorkloadInfo) -> None:
        if reservation := info.reservation:
            if self._slices:  # policies must get back no more than it was given
                self._slices.follow(info)
            self._ledger.release(reservation)
            if info.returns_to:
                self._queues.expect_back(info, None)
            if not reservation.preemptor_uid:  # an outside change
                reservation.queue.tree.preemptions.clear()

    def _expect_back(self, victim: QuotaReservation, workload: Workload) -> datetime | None:
        """Returns until when, since its pods may never stop."""
        info, queue, evicted = victim.info, victim.queue, workload.condition(EVICTED)
        until = after(evicted.last_transition_time, _RETURN_AWAITED) if evicted else self._clock.now
        could_preempt = queue.preempts and not queue.inactive and workload.spec.active and not workload.holds(FINISHED)
        if could_preempt and not workload.metadata.deletion_timestamp and until > self._clock.now:
            with suppress(InvalidPodSpec):
                info.demand = demand_of(workload, self._cache)
                self._queues.expect_back(info, queue)
                return until
        self._queues.expect_back(info, None)
        return None


def is_releasing(workload: Workload | Draft) -> bool:
    return workload.holds(EVICTED) or workload.holds(DEACTIVATION_TARGET)


def matches(reservation: QuotaReservation | None, workload: Workload) -> bool:
    if reservation is None or (reservation.stage is Stage.RELEASING) != is_releasing(workload):
        return False
    return reservation.derived_from == usage_inputs(workload)
