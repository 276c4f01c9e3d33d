"""Backfill: a Workload that must wait is promised a start, and others may pass it only if they do not delay that.

The promise goes to the head of a queue that has `kwota/backfill`, and to a preemptor whose victims are still protected.
"""

from collections.abc import Iterable
from datetime import datetime
from weakref import WeakKeyDictionary

from kwota.api.annotations import backfill
from kwota.engine.blockers import Promise, WouldDelayReservation
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import (
    ClusterQueueInfo,
    CohortTree,
    Effect,
    QuotaReservation,
    WorkloadInfo,
)
from kwota.engine.policies.backfill_planner import BackfillPlanner, Standing
from kwota.engine.policies.backfill_reservation import UNKNOWN, BackfillReservation, Departures, end_if_admitted
from kwota.engine.policy import Policy, PolicySet, Start, Veto
from kwota.engine.quota.capacity import has_space
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.views import Stage
from kwota.engine.work import Work


class Backfill(Policy):
    """Plans from the objects alone, so that its reservations survive a restart."""

    def start(self) -> None:
        self._plans: WeakKeyDictionary[CohortTree, _Plan] = WeakKeyDictionary()
        self._policies = PolicySet(())  # that the plans heed

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        return Effect.LETS_PASS | Effect.LOOKS_AHEAD if backfill(queue.annotations) else Effect.NONE

    def before_scan(self, queue: ClusterQueueInfo) -> None:
        if queue.tree.looks_ahead and (plan := self._plans.get(queue.tree)):
            plan.revision = -1  # the time or the line has changed

    def before_cycle(self, tree: CohortTree, policies: PolicySet) -> Work:
        before = self._plans.pop(tree, _Plan())  # so that each is worked out as if it were the only one
        standing = before.standing if before.revision == tree.revision else {}
        planner, plan = BackfillPlanner(tree, self.config, policies, self.clock.now, standing), _Plan(tree.revision)
        yield from planner.plan()
        for reservation in planner.reservations:
            plan.add(reservation)
        self._plans[tree], self._policies = plan, policies
        for info in (*before.earliest, *plan.earliest):
            self.agenda.to_explain[info] = None

    def on_assumed(self, reservation: QuotaReservation, sign: int) -> None:
        """Any other change to usage leaves the plan's revision behind, and so has all of it made afresh."""
        tree = reservation.queue.tree
        if sign > 0 and tree.looks_ahead and (plan := self._plans.get(tree)) and plan.revision == tree.revision - 1:
            plan.revision = tree.revision
            plan.drop_those_put_off(reservation, end_if_admitted(reservation.info, reservation.queue, self.clock.now))

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        tree = assignment.eq_class.queue.tree
        if not tree.looks_ahead or (plan := self._plans.get(tree)) is None:
            return None
        end = UNKNOWN if assignment.victims else end_if_admitted(info, assignment.eq_class.queue, self.clock.now)
        at_stake = [each for each in plan.earliest.values() if each.is_at_stake(info, assignment, end)]
        for gone, reservations in _by_departures(at_stake).items():
            still_to_go = gone if plan.revision == tree.revision else Departures(filter(_is_planned, gone.members))
            with WhatIf() as what_if:
                what_if.remove(still_to_go)
                what_if.remove_all(
                    [each for each in assignment.victims if _is_planned(each) and each not in gone.members]
                )
                for reservation in reservations:
                    if reservation.loses_room_to(assignment) or self._is_barred_by(reservation, info, assignment):
                        return Veto(WouldDelayReservation(reservation.promise), avoid=reservation.assignment.node_usage)
        return None

    def _is_barred_by(self, reservation: BackfillReservation, info: WorkloadInfo, theirs: Assignment) -> bool:
        """A policy may leave too little for both later on, although there is room at the promised time."""
        if reservation.start == UNKNOWN or not theirs.eq_class.queue.tree.deferral:
            return False
        promised = Start(reservation.info, reservation.assignment, reservation.start)
        return not self._policies.allows(promised, Start(info, theirs, self.clock.now))

    def promise_to(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Promise | None:
        plan = self._plans.get(queue.tree)
        return plan.earliest[info].promise if plan and info in plan.earliest else None


class _Plan:
    """The reservations of one cohort tree, as of one revision of its usage."""

    def __init__(self, revision: int = -1) -> None:
        self.revision = revision
        self.earliest: dict[WorkloadInfo, BackfillReservation] = {}
        self.standing: Standing = {}  # those that no admission has put off since

    def add(self, reservation: BackfillReservation) -> None:
        if reservation.gone.members:
            self.standing[reservation.key] = reservation
        other = self.earliest.get(reservation.info)
        if other is None or reservation.start < other.start:
            self.earliest[reservation.info] = reservation

    def drop_those_put_off(self, assumed: QuotaReservation, end: datetime) -> None:
        """The others keep their times, since more usage cannot make them any earlier."""
        for gone, reservations in _by_departures(self.standing.values()).items():
            if end != UNKNOWN and end <= reservations[0].start:
                gone.add(assumed)
                continue
            with WhatIf() as what_if:
                what_if.remove(gone)
                for reservation in reservations:
                    ours = reservation.assignment
                    if not (has_room(ours.usage, PLANNED) and has_space(ours.node_usage, PLANNED)):
                        del self.standing[reservation.key]


def _by_departures(reservations: Iterable[BackfillReservation]) -> dict[Departures, list[BackfillReservation]]:
    """Heads that wait for the same time share their departures, and so one what-if."""
    groups: dict[Departures, list[BackfillReservation]] = {}
    for reservation in reservations:
        groups.setdefault(reservation.gone, []).append(reservation)
    return groups


def _is_planned(reservation: QuotaReservation) -> bool:
    return reservation.info.reservation is reservation and reservation.stage is not Stage.RELEASING
