"""Works out the backfill reservations of one cohort tree."""

from bisect import bisect_left
from datetime import datetime
from functools import cached_property, partial

from kwota.api.annotations import backfill
from kwota.api.config import Configuration
from kwota.api.status import run_deadline
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo, CohortTree, EquivalenceClass, QuotaReservation, WorkloadInfo
from kwota.engine.policies.backfill_reservation import UNKNOWN, BackfillReservation, Departures, end_if_admitted
from kwota.engine.policy import PolicySet, Start
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import at_any_length, first_in_turn, line_up
from kwota.engine.queue.loans import Loans
from kwota.engine.queue.scan import QueueScan, fits_planned, within
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Stage
from kwota.engine.work import Work

Standing = dict[tuple[WorkloadInfo, bool], BackfillReservation]  # by key

_LOOKED_PAST = 16  # Workloads that can start now, in the search for a preemptor behind them


class BackfillPlanner:
    """Makes one plan. What is `standing` from the one before is not worked out again."""

    def __init__(
        self, tree: CohortTree, config: Configuration, policies: PolicySet, now: datetime, standing: Standing
    ) -> None:
        self._tree, self._config, self._policies, self._now = tree, config, policies, now
        self._standing, self._loans = standing, Loans(config)
        self.reservations: list[BackfillReservation] = []

    def plan(self) -> Work:
        blocked_heads = []
        for queue in self._tree.queues:
            if not queue.classes:
                continue
            if head := backfill_head(queue):
                reservation = self._standing.get((head, False)) or self._if_it_fits(head, self._now, Departures())
                if reservation:
                    self.reservations.append(reservation)
                else:
                    blocked_heads.append(head)
            yield
        if blocked_heads:
            yield from self._plan_for_heads(blocked_heads)
        for queue in self._tree.queues if self._tree.protects else ():
            if queue.classes and queue.preempts and (reservation := self._for_a_preemptor(queue)):
                self.reservations.append(reservation)
            yield

    def _if_it_fits(self, head: WorkloadInfo, start: datetime, gone: Departures) -> BackfillReservation | None:
        assert head.eq_class
        if not fits_planned(head.eq_class)(head.min_size) or head.predecessor_in(head.eq_class.queue) in gone.members:
            return None
        is_barred = partial(self._is_barred, head, start) if self._tree.deferral else None
        assignment = FlavorAssigner(head, head.eq_class, self._config, self._policies, is_kept=is_barred).assign()
        return BackfillReservation(head, assignment, start, gone) if assignment.possible else None

    def _is_barred(self, info: WorkloadInfo, start: datetime, assignment: Assignment) -> bool:
        """To be asked in a what-if from which all have gone that will have by then."""
        return start != UNKNOWN and not self._policies.allows(Start(info, assignment, start))

    def _plan_for_heads(self, heads: list[WorkloadInfo]) -> Work:
        """Each starts as soon as enough jobs have reached their limits."""
        by_end: dict[datetime, list[QuotaReservation]] = {turn: [] for turn in self._policies.turns(self._tree)}
        for queue in self._tree.queues:
            for running in queue.planned:
                by_end.setdefault(self._end(running), []).append(running)
                yield
        # Jobs with no limit leave last and one by one, oldest first, so that no newcomer is ever waited for.
        unlimited = sorted(by_end.pop(UNKNOWN, ()), key=lambda each: each.seniority, reverse=True)
        growing = {head.predecessor_in(head.eq_class.queue) for head in heads if head.eq_class}
        unlimited.sort(key=growing.__contains__)  # a job that waits to grow gains nothing by its own end
        departures = [(end, by_end[end]) for end in sorted(by_end)] + [(UNKNOWN, [each]) for each in unlimited]
        gone = Departures()
        with WhatIf() as what_if:
            for end, leaving in departures:
                for running in leaving:
                    what_if.remove(running)
                    gone.add(running)
                    yield
                still_blocked = []
                for head in heads:
                    if reservation := self._if_it_fits(head, end, gone):
                        self.reservations.append(reservation)
                    else:
                        still_blocked.append(head)
                    yield
                if not still_blocked:
                    return
                if len(still_blocked) < len(heads):
                    heads, gone = still_blocked, gone.copy()

    def _end(self, reservation: QuotaReservation) -> datetime:
        if reservation.stage is Stage.RESERVED:
            return run_deadline(reservation.info.workload) or UNKNOWN
        return end_if_admitted(reservation.info, reservation.queue, self._now)

    @cached_property
    def _ends_of_protection(self) -> list[datetime]:
        planned = (reservation for each in self._tree.queues for reservation in each.planned)
        return sorted({reservation.protected_until for reservation in planned if reservation.protected_until})

    def _for_a_preemptor(self, queue: ClusterQueueInfo) -> BackfillReservation | None:
        """The first that only protection keeps from preempting starts as soon as enough of it has ended."""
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
    ) -> BackfillReservation | None:
        """It is known to be possible at the last."""
        first = bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: self._assign_at(info, eq_class, end).possible)
        assignment = self._assign_at(info, eq_class, ends[first])
        with WhatIf() as what_if:
            what_if.remove_all(assignment.victims)
            if self._is_barred(info, ends[first], assignment):
                return None
        return BackfillReservation(info, assignment, ends[first], Departures(assignment.victims))

    def _assign_at(self, info: WorkloadInfo, eq_class: EquivalenceClass, moment: datetime) -> Assignment:
        return FlavorAssigner(info, eq_class, self._config, self._policies, VictimFinder(self._config, moment)).assign()


def backfill_head(queue: ClusterQueueInfo) -> WorkloadInfo | None:
    """The first that could ever fit, in a queue that asks for backfill."""
    if not backfill(queue.annotations):
        return None
    firsts = [
        first_in_turn(each, within(each, lambda account: account.max_capacity)) for each in queue.classes.values()
    ]
    return min((each for each in firsts if each and not _grows_too_large(each, queue)), key=line_up, default=None)


def _grows_too_large(info: WorkloadInfo, queue: ClusterQueueInfo) -> bool:
    if (predecessor := info.predecessor_in(queue)) is None or info.eq_class is None:
        return False
    return not within(info.eq_class, lambda each: each.max_capacity - predecessor.usage.get(each, 0))(info.min_size)
