"""How the quota of one cohort tree will change with its windows, and what will still be running then."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.queue_policy import Window
from kwota.api.status import END_OF_TIME, after, run_deadline, time_left
from kwota.api.windows import changes_of, groups_at, is_open
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, CohortTree, QuotaReservation, WorkloadInfo
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import Account, FlavorResource, QuotaNode, Usage, add_usage
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.views import Stage

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class QuotaChange:
    """What one window does to its queue's usual quota."""

    queue: ClusterQueueInfo
    window: Window
    lowered: frozenset[FlavorResource]
    raised: frozenset[FlavorResource]

    @classmethod
    def of(cls, queue: ClusterQueueInfo, window: Window) -> "QuotaChange":
        by = changes_of(window, queue.spec.resource_groups)
        window = replace(window, from_=_in_utc(window.from_), until=_in_utc(window.until))
        return cls(queue, window, frozenset(k for k in by if by[k] < 0), frozenset(k for k in by if by[k] > 0))


Changes = Mapping[ClusterQueueInfo, Sequence[QuotaChange]]


class Claim(NamedTuple):
    """Quota that a Workload would hold until `end`, which is None without a time limit."""

    info: WorkloadInfo
    queue: ClusterQueueInfo
    usage: Usage
    end: datetime | None
    victims: Collection[QuotaReservation] = ()


class WindowConflict(NamedTuple):
    """A window that leaves a claim too little of an account from `start` on."""

    change: QuotaChange
    start: datetime
    account: Account
    needed: int
    left: int
    is_sole_cause: bool  # or else those that will still run are in its way even with the present quota


def end_of(info: WorkloadInfo, queue: ClusterQueueInfo, start: datetime) -> datetime | None:
    """When its time limit stops it: its present run, or else one that begins at `start`."""
    if (left := time_left(info.workload)) is None:
        return None
    predecessor = info.predecessor_in(queue)  # a job that grows goes on with its run
    running = run_deadline(info.workload) or (predecessor and run_deadline(predecessor.info.workload))
    return running or after(start, timedelta(seconds=left))


class Stretch:
    """A time in which no window opens or closes, with a copy of the quota tree as it will be then."""

    def __init__(self, tree: CohortTree, changes: Changes, start: datetime, end: datetime) -> None:
        self._root, self._changes, self.start, self.end = tree.root, changes, start, end
        self.lowerings = [
            each for changed in changes.values() for each in changed if each.lowered and is_open(each.window, start)
        ]
        self.lowered = frozenset[FlavorResource]().union(*(each.lowered for each in self.lowerings))
        self._staying: dict[QuotaReservation, Usage] = {}  # what will still run at its start, in the copy's accounts

    @cached_property
    def _copies(self) -> dict[QuotaNode, QuotaNode]:
        copies = {node: QuotaNode(node.name) for node in self._root.subtree()}
        for node, copy in copies.items():
            copy.groups, copy.children = node.groups, [copies[child] for child in node.children]
            copy.parent = copies[node.parent] if node.parent else None
        for queue, changes in self._changes.items():
            copies[queue].groups = groups_at(queue.spec.resource_groups, [each.window for each in changes], self.start)
        for _ in copies[self._root].total_up():
            pass
        return copies

    def then(self, account: Account) -> Account:
        return self._copies[account.node].account(account.key)

    def count(self, reservation: QuotaReservation, end: datetime | None) -> None:
        self.forget(reservation)
        if usage := self._held_at_start(reservation.usage, end):
            self._staying[reservation] = usage
            add_usage(usage, PLANNED)

    def forget(self, reservation: QuotaReservation) -> None:
        if usage := self._staying.pop(reservation, None):
            add_usage(usage, PLANNED, -1)

    def conflict(self, claim: Claim, beside: Claim | None) -> WindowConflict | None:
        """Beside all that will still run at its start."""
        own = claim.info.reservation
        with WhatIf() as what_if:
            for leaving in {*claim.victims, *(beside.victims if beside else ()), *([own] if own else ())}:
                what_if.add_usage(self._staying.get(leaving, {}), sign=-1)
            if beside:
                what_if.add_usage(self._held_at_start(beside.usage, beside.end))
            for account, needed in claim.usage.items():
                if account.key in self.lowered and not self._has_room(claim.queue, account, needed):
                    then = self.then(account)
                    left, lost = then.free(PLANNED), account.max_capacity - then.max_capacity
                    is_sole_cause = needed > then.max_capacity or needed <= left + lost
                    change = self._lowering(claim.queue, account.key)
                    return WindowConflict(change, self.start, account, needed, max(0, left), is_sole_cause)
        return None

    def has_room_beside_planned(self, claim: Claim, beside: Claim | None) -> bool:
        """For a start in its midst. The caller's what-if shows planned usage as it will be then."""
        keys = {account.key for account in claim.usage}
        with WhatIf() as what_if:
            for account in (node.account(key) for node in self._copies if node.leaf for key in keys):
                then = self.then(account)
                planned = account.used[PLANNED] + (beside.usage.get(account, 0) if beside else 0)
                what_if.add_usage({then: planned - then.used[PLANNED]})
            return all(self._has_room(claim.queue, account, needed) for account, needed in claim.usage.items())

    def _held_at_start(self, usage: Usage, end: datetime | None) -> Usage:
        if end is not None and end <= self.start:
            return {}
        return {self.then(account): amount for account, amount in usage.items() if account.key in self.lowered}

    def _has_room(self, queue: ClusterQueueInfo, account: Account, needed: int) -> bool:
        """Borrowers give way when a window opens. A queue that never reclaims does not bring that about by its own."""
        then = self.then(account)
        if needed <= then.free(PLANNED):
            return True
        has_own_window = any(each.queue is queue and account.key in each.lowered for each in self.lowerings)
        return then.used[PLANNED] + needed <= then.quota and (queue.reclaims or not has_own_window)

    def _lowering(self, queue: ClusterQueueInfo, key: FlavorResource) -> QuotaChange:
        """The one to name: the queue's own, or else the latest to open."""
        lowerings = (each for each in self.lowerings if key in each.lowered)
        return max(lowerings, key=lambda each: (each.queue is queue, each.window.from_))


class Outlook:
    """It is good until the next window opens or closes, when the cohort tree is made anew."""

    def __init__(self, tree: CohortTree, changes: Changes, clock: Clock) -> None:
        self._clock, self._queues = clock, tree.queues
        self._changes = [each for changed in changes.values() for each in changed]
        edges = {moment for each in self._changes for moment in (each.window.from_, each.window.until)}
        self.turns = sorted(moment for moment in edges if clock.now < moment < END_OF_TIME)
        self._stretches = [Stretch(tree, changes, *times) for times in pairwise([*self.turns, END_OF_TIME])]
        self.lowered = [stretch for stretch in self._stretches if stretch.lowered]
        self._counted: list[Stretch] = []  # only those that some time limit has reached into
        self._unstarted: dict[QuotaReservation, None] = {}  # their ends move with the time
        self._counted_at = clock.now
        self._most_ever: dict[Account, int] = {}

    def follow(self, reservation: QuotaReservation, sign: int) -> None:
        """It has entered planned usage, or left it."""
        if sign > 0:
            self._count(reservation, self._counted)
        else:
            self._unstarted.pop(reservation, None)
            for stretch in self._counted:
                stretch.forget(reservation)

    def conflict(self, claim: Claim, start: datetime, beside: Claim | None = None) -> WindowConflict | None:
        """With the first window after `start` that the claim reaches into and does not fit."""
        if claim.end is None:
            return None
        for stretch in self._reached(claim.end):
            if stretch.start > start and (conflict := stretch.conflict(claim, beside)):
                return conflict
        return None

    def stretch_at(self, moment: datetime) -> Stretch | None:
        """None while the present quota lasts."""
        return next((stretch for stretch in self._stretches if stretch.start <= moment < stretch.end), None)

    def most_ever(self, account: Account) -> int:
        """The highest maximum capacity that it has now or will have."""
        if account not in self._most_ever:
            rises = self._rises({account.key})
            later = (stretch.then(account) for stretch in self._stretches if stretch.start in rises)
            self._most_ever[account] = max(each.max_capacity for each in (account, *later))
        return self._most_ever[account]

    def first_to_make_room(self, usage: Usage) -> tuple[QuotaChange, datetime] | None:
        """For more than a queue can get at present: the window whose opening or closing puts that within its reach."""
        rises = self._rises({account.key for account, amount in usage.items() if amount > account.max_capacity})
        for stretch in (each for each in self._stretches if each.start in rises):
            if all(amount <= stretch.then(account).max_capacity for account, amount in usage.items()):
                return rises[stretch.start], stretch.start
        return None

    def _rises(self, keys: set[FlavorResource]) -> dict[datetime, QuotaChange]:
        closing = {each.window.until: each for each in self._changes if not keys.isdisjoint(each.lowered)}
        return closing | {each.window.from_: each for each in self._changes if not keys.isdisjoint(each.raised)}

    def _reached(self, end: datetime) -> Iterator[Stretch]:
        for position, stretch in enumerate(self.lowered):
            if stretch.start >= end:
                return
            if self._counted_at != self._clock.now:
                self._counted_at, unstarted, self._unstarted = self._clock.now, self._unstarted, {}
                for reservation in unstarted:
                    self._count(reservation, self._counted)
            if position == len(self._counted):
                self._counted.append(stretch)
                for reservation in (each for queue in self._queues for each in _planned_in(queue)):
                    self._count(reservation, [stretch])
            yield stretch

    def _count(self, reservation: QuotaReservation, stretches: list[Stretch]) -> None:
        if stretches:
            end = end_of(reservation.info, reservation.queue, self._clock.now)
            if end and run_deadline(reservation.info.workload) is None:
                self._unstarted[reservation] = None
            for stretch in stretches:
                stretch.count(reservation, end)


def _planned_in(queue: ClusterQueueInfo) -> Iterator[QuotaReservation]:
    """As `queue.planned`, which a what-if may have changed."""
    yield from queue.nominations.values()
    for info in queue.holders.values():
        if info.reservation and info.reservation.stage is not Stage.RELEASING:
            yield info.reservation


def _in_utc(moment: datetime) -> datetime:
    """The first and last days of the calendar would overflow."""
    return min(max(moment, _LONG_AGO), END_OF_TIME).astimezone(UTC)
