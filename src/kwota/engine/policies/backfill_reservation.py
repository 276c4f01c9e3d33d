"""A start time that is promised to a Workload in line, and what would delay it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kwota.api.status import time_left
from kwota.engine.blockers import Promise
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.queue.classes import line_up
from kwota.engine.quota.capacity import NodeUsage, add_pods
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import Usage, has_room
from kwota.engine.quota.what_if import WhatIf

UNKNOWN = datetime.max.replace(tzinfo=UTC)  # when a job without a limit ends


class Departures:
    """Quota reservations that will have gone, and their sum, for a what-if to remove in one go."""

    def __init__(self, reservations: Iterable[QuotaReservation] = ()) -> None:
        self.members: dict[QuotaReservation, None] = {}
        self.usage: Usage = {}
        self.node_usage: NodeUsage = {}
        for reservation in reservations:
            self.add(reservation)

    def add(self, reservation: QuotaReservation) -> None:
        self.members[reservation] = None
        for account, amount in reservation.usage.items():
            self.usage[account] = self.usage.get(account, 0) + amount
        for capacity, amounts in reservation.node_usage.items():
            add_pods(self.node_usage, capacity, amounts, 1)

    def copy(self) -> "Departures":
        other = Departures()
        other.members, other.usage = dict(self.members), dict(self.usage)
        other.node_usage = {capacity: dict(amounts) for capacity, amounts in self.node_usage.items()}
        return other


@dataclass(slots=True)
class BackfillReservation:
    """It holds no quota."""

    info: WorkloadInfo
    assignment: Assignment  # one way of starting then
    start: datetime
    gone: Departures  # by then

    @property
    def key(self) -> tuple[WorkloadInfo, bool]:
        """A Workload may have two: one for which it would preempt, and one for which it would not."""
        return self.info, bool(self.assignment.victims)

    @property
    def promise(self) -> Promise:
        victims = tuple([victim.info.key for victim in self.assignment.victims])
        return Promise(self.info.workload, None if self.start == UNKNOWN else self.start, victims)

    def is_at_stake(self, info: WorkloadInfo, theirs: Assignment, end: datetime) -> bool:
        """Another queue's own quota is always its own. Between borrowers, the senior one's time comes first."""
        has_left_the_line = self.info.eq_class is None
        if has_left_the_line or (end != UNKNOWN and end <= self.start):
            return False
        if theirs.eq_class.queue is self.assignment.eq_class.queue:
            return line_up(info) > line_up(self.info)
        if not theirs.borrowing_level:
            return False
        return not self.assignment.borrowing_level or info.order > self.info.order

    def loses_room_to(self, theirs: Assignment) -> bool:
        """To be asked in a what-if from which its departures have gone."""
        return self._loses_quota_to(theirs) or self._loses_nodes_to(theirs)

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


def end_if_admitted(info: WorkloadInfo, queue: ClusterQueueInfo, now: datetime) -> datetime:
    """The limit counts from the start, which admission checks can put off for any time."""
    left = time_left(info.workload)
    if left is None or queue.spec.admission_checks_strategy.admission_checks:
        return UNKNOWN
    return now + timedelta(seconds=left)
