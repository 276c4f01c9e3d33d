"""Backfill: a Workload that must wait is promised a start, and others may pass it only if they do not delay that.

The promise goes to the head of a queue that has `kwota/backfill`, and to a preemptor whose victims are still protected.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from weakref import WeakKeyDictionary

from kwota.api.annotations import backfill
from kwota.api.config import Configuration
from kwota.api.status import run_deadline, time_left
from kwota.engine.blockers import Promise, WouldDelayReservation
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import (
    ClusterQueueInfo,
    CohortTree,
    Effect,
    EquivalenceClass,
    QuotaReservation,
    WorkloadInfo,
)
from kwota.engine.policy import Policy, PolicySet, Veto
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import at_any_length, line_up
from kwota.engine.queue.scan import QueueScan, within
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Stage

_UNKNOWN = datetime.max.replace(tzinfo=UTC)  # when a job without a limit ends


class Backfill(Policy):
    """Plans before each cycle from the objects alone, so that its reservations survive a restart."""

    def start(self) -> None:
        self._reservations: WeakKeyDictionary[CohortTree, list[BackfillReservation]] = WeakKeyDictionary()

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        return Effect.LETS_PASS | Effect.LOOKS_AHEAD if backfill(queue.annotations) else Effect.NONE

    def before_cycle(self, tree: CohortTree, policies: PolicySet) -> None:
        before = self._reservations.pop(tree, [])  # so that each is worked out as if it were the only one
        self._reservations[tree] = _Planner(tree, self.config, policies, self.clock.now).plan()
        for reservation in (*before, *self._reservations[tree]):
            self.agenda.to_explain[reservation.info] = None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        tree = assignment.eq_class.queue.tree
        if tree.looks_ahead:
            for reservation in self._reservations.get(tree, ()):
                if reservation.is_delayed_by(info, assignment):
                    return Veto(WouldDelayReservation(reservation.promise), avoid=reservation.assignment.node_usage)
        return None

    def promise_to(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Promise | None:
        return next((each.promise for each in self._reservations.get(queue.tree, ()) if each.info is info), None)


@dataclass(slots=True)
class BackfillReservation:
    """A start time promised to a Workload in line. It holds no quota."""

    info: WorkloadInfo
    assignment: Assignment  # one way of starting then
    made: datetime
    start: datetime
    gone: list[QuotaReservation]  # by then

    @property
    def promise(self) -> Promise:
        victims = tuple([victim.info.key for victim in self.assignment.victims])
        return Promise(self.info.workload, None if self.start == _UNKNOWN else self.start, victims)

    def is_delayed_by(self, info: WorkloadInfo, theirs: Assignment) -> bool:
        if not self._binds(info, theirs):
            return False
        if not theirs.victims:
            end = _end_if_admitted(info, theirs.eq_class.queue, self.made)
            if end != _UNKNOWN and end <= self.start:
                return False
        with WhatIf() as what_if:
            what_if.remove_all(each for each in {*self.gone, *theirs.victims} if _is_planned(each))
            return self._loses_quota_to(theirs) or self._loses_nodes_to(theirs)

    def _binds(self, info: WorkloadInfo, theirs: Assignment) -> bool:
        """Another queue's own quota is always its own. Between borrowers, the senior one's time comes first."""
        if self.info.eq_class is None:  # it has left the line since
            return False
        if theirs.eq_class.queue is self.assignment.eq_class.queue:
            return line_up(info) > line_up(self.info)
        if not theirs.borrowing_level:
            return False
        return not self.assignment.borrowing_level or info.order > self.info.order

    def _loses_quota_to(self, theirs: Assignment) -> bool:
        ours = self.assignment.usage
        had_room = has_room(ours, PLANNED)
        with WhatIf() as what_if:
            what_if.add_usage(theirs.usage)
            if has_room(ours, PLANNED):
                return False
        return had_room or not {account.key for account in ours}.isdisjoint(account.key for account in theirs.usage)

    def _loses_nodes_to(self, theirs: Assignment) -> bool:
        pods = self.assignment.placement_request
        if pods is None or self.assignment.node_usage.keys().isdisjoint(theirs.node_usage):
            return False
        with WhatIf() as what_if:
            what_if.occupy(theirs.node_usage)
            return not pods.fits(PLANNED)


class _Planner:
    """Works out the reservations of one cohort tree."""

    def __init__(self, tree: CohortTree, config: Configuration, policies: PolicySet, now: datetime) -> None:
        self._tree, self._config, self._policies, self._now = tree, config, policies, now

    def plan(self) -> list[BackfillReservation]:
        earliest: dict[WorkloadInfo, BackfillReservation] = {}
        for queue in self._tree.queues:
            if queue.classes:
                for reservation in filter(None, (self._for_the_head(queue), self._for_a_preemptor(queue))):
                    if reservation.info not in earliest or reservation.start < earliest[reservation.info].start:
                        earliest[reservation.info] = reservation
        return list(earliest.values())

    def _for_the_head(self, queue: ClusterQueueInfo) -> BackfillReservation | None:
        """The first that could ever fit starts as soon as enough jobs have reached their limits."""
        if not backfill(queue.annotations):
            return None
        firsts = [each.first((), within(each, lambda account: account.max_capacity)) for each in queue.classes.values()]
        head = min(filter(None, firsts), key=line_up, default=None)
        if head is None or head.eq_class is None:
            return None
        assigner = FlavorAssigner(head, head.eq_class, self._config, self._policies)
        if (assignment := assigner.assign()).possible:
            return BackfillReservation(head, assignment, self._now, self._now, [])
        gone: list[QuotaReservation] = []
        with WhatIf() as what_if:
            for end, leaving in self._departures():
                what_if.remove_all(leaving)
                gone += leaving
                amounts_fit = within(head.eq_class, lambda account: max(0, account.free(PLANNED)))(head.min_size)
                if amounts_fit and (assignment := assigner.assign()).possible:
                    return BackfillReservation(head, assignment, self._now, end, gone)
        return None

    def _departures(self) -> Iterator[tuple[datetime, list[QuotaReservation]]]:
        """Jobs with no limit leave last and one by one, oldest first, so that no newcomer is ever waited for."""
        ends = {reservation: self._end(reservation) for queue in self._tree.queues for reservation in queue.planned}
        for end, group in groupby(sorted(ends, key=ends.__getitem__), key=ends.__getitem__):
            if end != _UNKNOWN:
                yield end, list(group)
            else:
                for reservation in sorted(group, key=lambda each: each.seniority, reverse=True):
                    yield end, [reservation]

    def _end(self, reservation: QuotaReservation) -> datetime:
        if reservation.stage is Stage.RESERVED:
            return run_deadline(reservation.info.workload) or _UNKNOWN
        return _end_if_admitted(reservation.info, reservation.queue, self._now)

    def _for_a_preemptor(self, queue: ClusterQueueInfo) -> BackfillReservation | None:
        """The first that only protection keeps from preempting starts as soon as enough of it has ended."""
        if not (queue.preempts and self._tree.protects):
            return None
        planned = (reservation for each in self._tree.queues for reservation in each.planned)
        ends = sorted({reservation.protected_until for reservation in planned if reservation.protected_until})
        scan = QueueScan(queue, dict.fromkeys(queue.classes.values(), ()), self._config.fair_sharing is not None)
        while ends and (info := scan.first_with_a_chance()) and (eq_class := info.eq_class):
            if self._assign_at(info, eq_class, self._now).possible:
                scan.move_past(info, failed=None)
            elif not self._assign_at(info, eq_class, ends[-1]).possible:
                scan.move_past(info, failed=at_any_length(info.min_size))
            else:
                return self._at_the_first_of(ends, info, eq_class)
        return None

    def _at_the_first_of(
        self, ends: list[datetime], info: WorkloadInfo, eq_class: EquivalenceClass
    ) -> BackfillReservation:
        """It is known to be possible at the last."""
        first = bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: self._assign_at(info, eq_class, end).possible)
        assignment = self._assign_at(info, eq_class, ends[first])
        return BackfillReservation(info, assignment, self._now, ends[first], list(assignment.victims))

    def _assign_at(self, info: WorkloadInfo, eq_class: EquivalenceClass, moment: datetime) -> Assignment:
        return FlavorAssigner(info, eq_class, self._config, self._policies, VictimFinder(self._config, moment)).assign()


def _is_planned(reservation: QuotaReservation) -> bool:
    return reservation.info.reservation is reservation and reservation.stage is not Stage.RELEASING


def _end_if_admitted(info: WorkloadInfo, queue: ClusterQueueInfo, now: datetime) -> datetime:
    """The limit counts from the start, which admission checks can put off for any time."""
    left = time_left(info.workload)
    if left is None or queue.spec.admission_checks_strategy.admission_checks:
        return _UNKNOWN
    return now + timedelta(seconds=left)
