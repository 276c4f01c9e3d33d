"""Opens and closes quota reservations, and keeps all that follows from them in step."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from operator import attrgetter

from kwota.api import stored_messages
from kwota.api.config import Configuration
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import (
    ClusterQueueInfo,
    CohortInfo,
    LocalQueueInfo,
    QuotaReservation,
    Tally,
    WorkloadInfo,
)
from kwota.engine.policy import PolicySet
from kwota.engine.quota.capacity import NodeUsage, covering, occupy
from kwota.engine.quota.measures import HELD, NOW, PLANNED
from kwota.engine.quota.overlap import NOTHING, plus
from kwota.engine.quota.tree import Usage, larger_of
from kwota.engine.views import Stage

_RANK = attrgetter("rank")
# A nominee's pods are only planned, and those of an evicted job only held.
_ON_NODES = {Stage.NOMINATED: PLANNED, Stage.ASSUMED: NOW, Stage.RESERVED: NOW, Stage.RELEASING: HELD}


class Ledger:
    """The record of all quota reservations. It alone changes usage, and it wakes whoever a change may help."""

    def __init__(
        self, config: Configuration, clock: Clock, agenda: Agenda, policies: PolicySet, nodes: NodeCache
    ) -> None:
        self._clock, self._agenda, self._policies, self._nodes = clock, agenda, policies, nodes
        self._fair_sharing = config.fair_sharing is not None
        self._blocks_admission = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)
        self.nominations: dict[str, tuple[QuotaReservation, Assignment]] = {}  # by the preemptor's UID, oldest first
        self.releasing_for: dict[str, Tally] = {}  # what its victims still hold, likewise
        self._last_confirmed: datetime | None = None
        self.assumed: dict[QuotaReservation, Assignment] = {}
        self.unready: set[WorkloadInfo] = set()  # hold quota without ready pods, where that blocks admission

    def assume(self, info: WorkloadInfo, assignment: Assignment) -> None:
        """Give it quota for the rest of the step. `confirm` makes that last."""
        reservation = self._open_for(info, assignment, Stage.ASSUMED)
        self._add_holder(reservation)
        self.assumed[reservation] = assignment
        for tell in self._policies.on_assumed:
            tell(reservation, 1)
        self.set_ready(info, False)
        queue = reservation.queue
        if queue.tree.has_yielded or queue.tree.looks_ahead or _may_expose_victims(queue):
            self._agenda.wake_reclaimers(queue)

    def nominate(self, info: WorkloadInfo, assignment: Assignment) -> None:
        """Promise it the quota that its victims will free."""
        reservation = self._open_for(info, assignment, Stage.NOMINATED)
        self.nominations[info.uid] = reservation, assignment
        reservation.queue.nominations[info.key] = reservation
        for tell in self._policies.on_nominated:
            tell(reservation, 1)
        self._hold_for_nominee(info.uid)
        if reservation.queue.tree.looks_ahead:
            self._agenda.wake_reclaimers(reservation.queue)

    def restore(self, reservation: QuotaReservation, stored: Workload, derived_from: object) -> None:
        """Enter what a stored Workload holds. It may take room that a nominee counts on, or be a new victim."""
        reservation.derived_from, reservation.is_stored = derived_from, True
        if reservation.stage is Stage.RELEASING:
            reservation.preemptor_uid = stored_messages.preemptor_uid(reservation.info.workload)
        reserved = stored.condition(QUOTA_RESERVED)
        since = reserved.last_transition_time if reserved else self._clock.now
        if since >= self._clock.now:
            self._last_confirmed = self._clock.now
        self._open(reservation, since)
        self._add_holder(reservation)
        self._note_preemptor(reservation)
        self._agenda.wake(reservation.queue)

    def confirm(self, reservation: QuotaReservation, derived_from: object) -> None:
        """An assumed reservation has lasted to the end of its step."""
        _unlist(reservation)
        reservation.stage, reservation.derived_from = Stage.RESERVED, derived_from
        reservation.rank = (reservation.priority, True, *reservation.rank[2:])
        _list(reservation)
        del self.assumed[reservation]
        if self._fair_sharing and (self.nominations or self._last_confirmed == self._clock.now):
            # It ranked as the newest of all, and now may not. By share, the order of candidates decides what is found.
            self._agenda.wake_reclaimers(reservation.queue)
        if not self.assumed:
            self._last_confirmed = self._clock.now

    def begin_release(self, reservation: QuotaReservation, preemptor_uid: str) -> None:
        """Its quota stays held, so nobody is woken yet."""
        self._count_planned(reservation, -1)
        if reservation.node_usage:
            occupy(reservation.node_usage, PLANNED, -1)
        reservation.stage, reservation.preemptor_uid = Stage.RELEASING, preemptor_uid
        self._agenda.expect_held_quota(reservation.queue)
        self._note_preemptor(reservation)

    def release(self, reservation: QuotaReservation) -> None:
        """Free all that it holds or was promised."""
        self._close(reservation)
        if reservation.stage is Stage.RELEASING:
            self._agenda.wake_for_held_quota(reservation.queue)
        else:
            self._agenda.wake(reservation.queue)

    def postpone(self, assumed: QuotaReservation, assignment: Assignment) -> None:
        """It keeps its room as a nominee, so nobody has anything to wake for."""
        self._close(assumed)
        self.nominate(assumed.info, assignment)

    def _close(self, reservation: QuotaReservation) -> None:
        info, queue = reservation.info, reservation.queue
        info.reservation = None
        self.unready.discard(info)
        _hold(reservation, {})
        if reservation.node_usage:
            occupy(reservation.node_usage, _ON_NODES[reservation.stage], -1)
            self._nodes.remove_user(reservation)
        if reservation.stage is not Stage.RELEASING:
            self._count_planned(reservation, -1)
        if reservation.stage is Stage.NOMINATED:
            del self.nominations[info.uid], queue.nominations[info.key]
            for tell in self._policies.on_nominated:
                tell(reservation, -1)
        else:
            self._remove_holder(reservation)

    def widen(self, reservation: QuotaReservation, usage: Usage, node_usage: NodeUsage) -> None:
        """Let a running Workload hold both this and what it had, until the store says which is its own."""
        self.share(reservation, None)  # its next update shares again
        self._resize(reservation, larger_of(reservation.held, usage))
        _hold(reservation, reservation.usage)
        occupy(reservation.node_usage, NOW, -1)
        reservation.node_usage = covering(reservation.node_usage, node_usage)
        occupy(reservation.node_usage, NOW)
        self._nodes.add_user(reservation)
        self._agenda.wake_reclaimers(reservation.queue)

    def keep_room(self, releasing: QuotaReservation, usage: Usage, node_usage: NodeUsage) -> None:
        """Until it is released, it also holds the room in which it is to start next."""
        _hold(releasing, larger_of(releasing.held, usage))
        occupy(releasing.node_usage, HELD, -1)
        releasing.node_usage = covering(releasing.node_usage, node_usage)
        occupy(releasing.node_usage, HELD)
        self._nodes.add_user(releasing)
        self._agenda.expect_held_quota(releasing.queue)

    def anticipate(self, reservation: QuotaReservation, usage: Usage) -> None:
        """An unsaved status says this. What it adds is held at once; what it frees is not preempted for meanwhile."""
        usage = plus(usage, reservation.shared.usage, -1)
        if reservation.stage is Stage.RELEASING:
            _hold(reservation, larger_of(reservation.held, usage))
            reservation.derived_from = None
        elif usage != reservation.usage and larger_of(reservation.usage, usage) == reservation.usage:
            self._resize(reservation, usage)

    def _resize(self, reservation: QuotaReservation, usage: Usage) -> None:
        self._recount(reservation, usage)
        reservation.derived_from = None

    def _recount(self, reservation: QuotaReservation, usage: Usage) -> None:
        victims = self.releasing_for.get(reservation.preemptor_uid)
        for sign, counted in ((-1, reservation.usage), (1, usage)):
            reservation.usage = counted
            if reservation.stage is not Stage.RELEASING:
                self._count_planned(reservation, sign)
            elif victims:
                victims.add(counted, sign)
            self._count_reserved(reservation, sign)
            self._tell_reserved(reservation, sign)
        self._hold_for_nominee(reservation.preemptor_uid)

    def share(self, reservation: QuotaReservation, payer: QuotaReservation | None) -> None:
        """Charge it only for what it holds beyond the `payer`, another slice of its job. With None, for everything."""
        whole, before = reservation.whole, reservation.shared
        shared = whole.in_common_with(payer.whole) if payer else NOTHING
        if shared == before:
            return
        usage, node_usage = whole.plus(shared, -1)
        _hold(reservation, plus(plus(reservation.held, before.usage), shared.usage, -1))
        for sign, on_nodes in ((-1, reservation.node_usage), (1, node_usage)):
            occupy(on_nodes, _ON_NODES[reservation.stage], sign)
        reservation.shared, reservation.node_usage = shared, node_usage
        self._recount(reservation, usage)
        self._agenda.wake(reservation.queue)

    def note_stored(self, reservation: QuotaReservation) -> None:
        reservation.is_stored = True

    def count_for(self, reservation: QuotaReservation, local_queue: LocalQueueInfo | None) -> None:
        """A LocalQueue counts only what is held in the ClusterQueue that it leads to now."""
        if local_queue and not (local_queue.queue is reservation.queue and reservation.queue.obj):
            local_queue = None
        if reservation.local_queue is not local_queue:
            self._count_reserved(reservation, -1)
            reservation.local_queue = local_queue
            self._count_reserved(reservation, 1)

    def set_admitted(self, reservation: QuotaReservation, admitted: bool) -> None:
        if admitted != reservation.admitted:
            self._count_admitted(reservation, 1 if admitted else -1)
            reservation.admitted = admitted
            if reservation.queue.tree.looks_ahead:  # the time at which it ends is now known, or no longer
                self._agenda.wake(reservation.queue)

    def set_protection(self, reservation: QuotaReservation, until: datetime | None) -> None:
        """Protection that has ended is none."""
        if until and until <= self._clock.now:
            until = None
        if until != reservation.protected_until:
            reservation.protected_until = until
            self._agenda.wake(reservation.queue)

    def set_ready(self, info: WorkloadInfo, ready: bool) -> None:
        if ready:
            self.unready.discard(info)
        elif self._blocks_admission:
            self.unready.add(info)

    @contextmanager
    def nominees_holding_nothing(self, nominations: Iterable[QuotaReservation]) -> Iterator[None]:
        """So that one of them can start, even if another has counted on the same free quota."""
        uids = []
        for reservation in nominations:
            _hold(reservation, {})
            uids.append(reservation.info.uid)
        try:
            yield
        finally:
            for uid in uids:
                self._hold_for_nominee(uid)

    def _open_for(self, info: WorkloadInfo, assignment: Assignment, stage: Stage) -> QuotaReservation:
        reservation = QuotaReservation(info, assignment.eq_class.queue, assignment.usage, stage, assignment.node_usage)
        self._open(reservation, self._clock.now)
        return reservation

    def _open(self, reservation: QuotaReservation, since: datetime) -> None:
        reservation.info.reservation = reservation
        seen = reservation.stage in (Stage.RESERVED, Stage.RELEASING)
        reservation.rank = (reservation.priority, seen, -since.timestamp(), -reservation.info.arrival)
        if reservation.node_usage:
            occupy(reservation.node_usage, _ON_NODES[reservation.stage])
            self._nodes.add_user(reservation)
        if reservation.stage is not Stage.RELEASING:
            self._count_planned(reservation, 1)

    def _add_holder(self, reservation: QuotaReservation) -> None:
        _hold(reservation, reservation.usage)
        self._count_reserved(reservation, 1)
        reservation.queue.holders[reservation.info.key] = reservation.info
        self._tell_reserved(reservation, 1)

    def _tell_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        for tell in self._policies.on_reserved:
            tell(reservation, sign)

    def _remove_holder(self, reservation: QuotaReservation) -> None:
        self._count_reserved(reservation, -1)
        del reservation.queue.holders[reservation.info.key]
        self._tell_reserved(reservation, -1)
        self.assumed.pop(reservation, None)
        if not reservation.is_stored:
            for tell in self._policies.on_assumed:
                tell(reservation, -1)
        if victims := self.releasing_for.get(uid := reservation.preemptor_uid):
            victims.add(reservation.usage, -1)
            if not victims.count:
                del self.releasing_for[uid]
            self._hold_for_nominee(uid)

    def _note_preemptor(self, victim: QuotaReservation) -> None:
        if uid := victim.preemptor_uid:
            self.releasing_for.setdefault(uid, Tally()).add(victim.usage, 1)
            self._hold_for_nominee(uid)

    def _hold_for_nominee(self, uid: str) -> None:
        """A nominee holds whatever its victims do not hold for it any more, or never did."""
        if uid not in self.nominations:
            return
        nomination, _ = self.nominations[uid]
        covered = victims.amounts if (victims := self.releasing_for.get(uid)) else {}
        _hold(nomination, {a: max(0, amount - covered.get(a.key, 0)) for a, amount in nomination.usage.items()})

    def _count_planned(self, reservation: QuotaReservation, sign: int) -> None:
        count_as_planned(reservation, sign)
        reservation.queue.tree.revision += 1
        for tell in self._policies.on_planned:
            tell(reservation, sign)
        if self._fair_sharing:  # statuses show shares, which follow planned usage
            for node in reservation.queue.lineage():
                assert isinstance(node, ClusterQueueInfo | CohortInfo)
                self._agenda.outdate(node.stale)

    def _count_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        queue, local_queue = reservation.queue, reservation.local_queue
        queue.reserved.add(reservation.usage, sign)
        if local_queue:
            local_queue.reserved.add(reservation.usage, sign)
        self._outdate(queue, local_queue)
        if reservation.admitted:
            self._count_admitted(reservation, sign)

    def _count_admitted(self, reservation: QuotaReservation, sign: int) -> None:
        for tell in self._policies.on_admitted:
            tell(reservation, sign)
        queue, local_queue = reservation.queue, reservation.local_queue
        queue.admitted.add(reservation.usage, sign)
        if local_queue:
            local_queue.admitted.add(reservation.usage, sign)
        self._outdate(queue, local_queue)

    def _outdate(self, queue: ClusterQueueInfo, local_queue: LocalQueueInfo | None) -> None:
        self._agenda.outdate(queue.stale)
        if local_queue:
            self._agenda.outdate(local_queue.stale)


def imagine(info: WorkloadInfo, queue: ClusterQueueInfo, usage: Usage) -> QuotaReservation:
    """A reservation for `count_as_planned` to enter in a what-if, as the newest of all."""
    reservation = QuotaReservation(info, queue, usage, Stage.ASSUMED, {})
    reservation.rank = (reservation.priority, False, -math.inf, -info.arrival)
    return reservation


def count_as_planned(reservation: QuotaReservation, sign: int) -> None:
    """Enter it in planned usage and among its queue's candidates, or take it out. Others call it in a what-if."""
    for account, amount in reservation.usage.items():
        account.add(PLANNED, sign * amount)
        if total := account.by_priority.pop(reservation.priority, 0) + sign * amount:
            account.by_priority[reservation.priority] = total
    reservation.queue.least_planned = None
    if sign > 0:
        _list(reservation)
    else:
        _unlist(reservation)


def _list(reservation: QuotaReservation) -> None:
    insort(reservation.queue.planned, reservation, key=_RANK)


def _unlist(reservation: QuotaReservation) -> None:
    planned = reservation.queue.planned
    del planned[bisect_left(planned, reservation.rank, key=_RANK)]


def _hold(reservation: QuotaReservation, usage: Usage) -> None:
    for account, amount in reservation.held.items():
        account.add(HELD, -amount)
    for account, amount in usage.items():
        account.add(HELD, amount)
    reservation.held = usage


def _may_expose_victims(queue: ClusterQueueInfo) -> bool:
    """An admission can make a borrower of its queue, or make short one more resource that others borrow."""
    if not queue.tree.reclaimers:
        return False
    return len(queue.root.accounts) > 1 or any(node.borrows for node in queue.lineage())
