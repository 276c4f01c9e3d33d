"""Backfill: a Workload that must wait is promised a start, and others may pass it only if they do not delay that.

The promise goes to the head of a queue that has `kwota/backfill`, and to a preemptor whose victims are still protected.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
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
from kwota.engine.queue.loans import Loans
from kwota.engine.queue.scan import QueueScan, fits_planned, within
from kwota.engine.quota.capacity import NodeUsage, add_pods, has_space
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import Usage, has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Stage
from kwota.engine.work import Work

_UNKNOWN = datetime.max.replace(tzinfo=UTC)  # when a job without a limit ends
_LOOKED_PAST = 16  # Workloads that can start now, in the search for a preemptor behind them


class Backfill(Policy):
    """Plans from the objects alone, so that its reservations survive a restart."""

    def start(self) -> None:
        self._plans: WeakKeyDictionary[CohortTree, _Plan] = WeakKeyDictionary()

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        return Effect.LETS_PASS | Effect.LOOKS_AHEAD if backfill(queue.annotations) else Effect.NONE

    def before_scan(self, queue: ClusterQueueInfo) -> None:
        if queue.tree.looks_ahead and (plan := self._plans.get(queue.tree)):
            plan.revision = -1  # the time or the line has changed

    def before_cycle(self, tree: CohortTree, policies: PolicySet) -> Work:
        before = self._plans.pop(tree, _Plan())  # so that each is worked out as if it were the only one
        standing = before.standing if before.revision == tree.revision else {}
        planner, plan = _Planner(tree, self.config, policies, self.clock.now, standing), _Plan(tree.revision)
        for queue in tree.queues:
            if queue.classes:
                plan.add(planner.for_the_head(queue), planner.for_a_preemptor(queue))
                yield
        self._plans[tree] = plan
        for info in (*before.earliest, *plan.earliest):
            self.agenda.to_explain[info] = None

    def on_assumed(self, reservation: QuotaReservation, sign: int) -> None:
        """Any other change to usage leaves the plan's revision behind, and so has all of it made afresh."""
        tree = reservation.queue.tree
        if sign > 0 and tree.looks_ahead and (plan := self._plans.get(tree)) and plan.revision == tree.revision - 1:
            plan.revision = tree.revision
            end = _end_if_admitted(reservation.info, reservation.queue, self.clock.now)
            plan.standing = {key: each for key, each in plan.standing.items() if each.survives(reservation, end)}

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        tree = assignment.eq_class.queue.tree
        if tree.looks_ahead and (plan := self._plans.get(tree)):
            for reservation in plan.earliest.values():
                if reservation.is_delayed_by(info, assignment, usage_only_grew=plan.revision == tree.revision):
                    return Veto(WouldDelayReservation(reservation.promise), avoid=reservation.assignment.node_usage)
        return None

    def promise_to(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Promise | None:
        plan = self._plans.get(queue.tree)
        return plan.earliest[info].promise if plan and info in plan.earliest else None


class _Plan:
    """The reservations of one cohort tree, as of one revision of its usage."""

    def __init__(self, revision: int = -1) -> None:
        self.revision = revision
        self.earliest: dict[WorkloadInfo, BackfillReservation] = {}
        self.standing: _Standing = {}  # those that no admission has put off since

    def add(self, *reservations: "BackfillReservation | None") -> None:
        for reservation in filter(None, reservations):
            if reservation.gone:
                self.standing[reservation.info, bool(reservation.assignment.victims)] = reservation
            other = self.earliest.get(reservation.info)
            if other is None or reservation.start < other.start:
                self.earliest[reservation.info] = reservation


class _Departures:
    """Quota reservations that will have gone, and their sum, for a what-if to remove in one go."""

    def __init__(self, reservations: Iterable[QuotaReservation] = ()) -> None:
        self.members: dict[QuotaReservation, None] = {}
        self.usage: Usage = {}
        self.node_usage: NodeUsage = {}
        for reservation in reservations:
            self.add(reservation)

    def __bool__(self) -> bool:
        return bool(self.members)

    def add(self, reservation: QuotaReservation) -> None:
        self.members[reservation] = None
        for account, amount in reservation.usage.items():
            self.usage[account] = self.usage.get(account, 0) + amount
        for capacity, amounts in reservation.node_usage.items():
            add_pods(self.node_usage, capacity, amounts, 1)


@dataclass(slots=True)
class BackfillReservation:
    """A start time promised to a Workload in line. It holds no quota."""

    info: WorkloadInfo
    assignment: Assignment  # one way of starting then
    made: datetime
    start: datetime
    gone: _Departures  # by then

    @property
    def promise(self) -> Promise:
        victims = tuple([victim.info.key for victim in self.assignment.victims])
        return Promise(self.info.workload, None if self.start == _UNKNOWN else self.start, victims)

    def is_delayed_by(self, info: WorkloadInfo, theirs: Assignment, usage_only_grew: bool) -> bool:
        if not self._binds(info, theirs):
            return False
        if not theirs.victims:
            end = _end_if_admitted(info, theirs.eq_class.queue, self.made)
            if end != _UNKNOWN and end <= self.start:
                return False
        gone = self.gone if usage_only_grew else _Departures(filter(_is_planned, self.gone.members))
        with WhatIf() as what_if:
            what_if.remove(gone)
            what_if.remove_all(each for each in theirs.victims if each not in gone.members and _is_planned(each))
            return self._loses_quota_to(theirs) or self._loses_nodes_to(theirs)

    def survives(self, assumed: QuotaReservation, end: datetime) -> bool:
        """Whether its time still holds after this admission. More usage cannot make it any earlier."""
        if end != _UNKNOWN and end <= self.start:
            self.gone.add(assumed)
            return True
        pods = self.assignment.placement_request
        with WhatIf() as what_if:
            what_if.remove(self.gone)
            if pods and not has_space(self.assignment.node_usage, PLANNED):
                return False
            return has_room(self.assignment.usage, PLANNED)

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


_Standing = dict[tuple[WorkloadInfo, bool], BackfillReservation]  # by the Workload, and whether it would preempt


class _Planner:
    """Works out the reservations of one cohort tree, unless they are `standing`."""

    def __init__(
        self, tree: CohortTree, config: Configuration, policies: PolicySet, now: datetime, standing: _Standing
    ) -> None:
        self._tree, self._config, self._policies, self._now = tree, config, policies, now
        self._standing, self._loans = standing, Loans(config)

    def for_the_head(self, queue: ClusterQueueInfo) -> BackfillReservation | None:
        """The first that could ever fit starts as soon as enough jobs have reached their limits."""
        if not backfill(queue.annotations):
            return None
        firsts = [each.first((), within(each, lambda account: account.max_capacity)) for each in queue.classes.values()]
        head = min(filter(None, firsts), key=line_up, default=None)
        if head is None or head.eq_class is None:
            return None
        if reservation := self._standing.get((head, False)):
            return reservation
        assigner = FlavorAssigner(head, head.eq_class, self._config, self._policies)
        if (assignment := assigner.assign()).possible:
            return BackfillReservation(head, assignment, self._now, self._now, _Departures())
        gone: list[QuotaReservation] = []
        with WhatIf() as what_if:
            for end, leaving in self._departures:
                what_if.remove_all(leaving)
                gone += leaving
                amounts_fit = fits_planned(head.eq_class)(head.min_size)
                if amounts_fit and (assignment := assigner.assign()).possible:
                    return BackfillReservation(head, assignment, self._now, end, _Departures(gone))
        return None

    @cached_property
    def _departures(self) -> list[tuple[datetime, list[QuotaReservation]]]:
        """Jobs with no limit leave last and one by one, oldest first, so that no newcomer is ever waited for."""
        by_end: dict[datetime, list[QuotaReservation]] = {}
        for queue in self._tree.queues:
            for reservation in queue.planned:
                by_end.setdefault(self._end(reservation), []).append(reservation)
        unlimited = sorted(by_end.pop(_UNKNOWN, ()), key=lambda each: each.seniority, reverse=True)
        return [(end, by_end[end]) for end in sorted(by_end)] + [(_UNKNOWN, [each]) for each in unlimited]

    @cached_property
    def _ends_of_protection(self) -> list[datetime]:
        planned = (reservation for each in self._tree.queues for reservation in each.planned)
        return sorted({reservation.protected_until for reservation in planned if reservation.protected_until})

    def _end(self, reservation: QuotaReservation) -> datetime:
        if reservation.stage is Stage.RESERVED:
            return run_deadline(reservation.info.workload) or _UNKNOWN
        return _end_if_admitted(reservation.info, reservation.queue, self._now)

    def for_a_preemptor(self, queue: ClusterQueueInfo) -> BackfillReservation | None:
        """The first that only protection keeps from preempting starts as soon as enough of it has ended."""
        if not (queue.preempts and self._tree.protects):
            return None
        scan, about_to_start = QueueScan(queue, None), 0
        while about_to_start < _LOOKED_PAST and (info := self._first_that_needs_victims(scan)):
            eq_class = info.eq_class
            assert eq_class
            if reservation := self._standing.get((info, True)):
                return reservation
            if self._assign_at(info, eq_class, self._now).possible:
                scan.move_past(info, failed=None)
                about_to_start += 1
            elif not (ends := self._ends_of_protection):
                return None
            elif not self._assign_at(info, eq_class, ends[-1]).possible:
                scan.move_past(info, failed=at_any_length(info.min_size))
            else:
                return self._at_the_first_of(ends, info, eq_class)
        return None

    def _first_that_needs_victims(self, scan: QueueScan) -> WorkloadInfo | None:
        """As far as amounts alone can tell. In a strict queue only the head counts, and nodes are not amounts."""
        if scan.queue.strict or scan.queue.flavor_trees:
            return scan.first_with_a_chance(self._loans)
        while scan.skip_those_that_fit() and (info := scan.first_with_a_chance(self._loans)):
            if info.eq_class and not fits_planned(info.eq_class)(info.min_size):
                return info
            scan.move_past(info, failed=None)
        return None

    def _at_the_first_of(
        self, ends: list[datetime], info: WorkloadInfo, eq_class: EquivalenceClass
    ) -> BackfillReservation:
        """It is known to be possible at the last."""
        first = bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: self._assign_at(info, eq_class, end).possible)
        assignment = self._assign_at(info, eq_class, ends[first])
        return BackfillReservation(info, assignment, self._now, ends[first], _Departures(assignment.victims))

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
