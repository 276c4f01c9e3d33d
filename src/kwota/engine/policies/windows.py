"""`windows` of a QueuePolicy: another nominal quota for a stretch of time, and no job started into a lack of it."""

from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta
from functools import partial
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from kwota.api.queue_policy import QueuePolicyStatus
from kwota.api.queues import ResourceGroup
from kwota.api.status import END_OF_TIME, time_left
from kwota.api.windows import groups_at
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.clock import Timer
from kwota.engine.model.infos import (
    ClusterQueueInfo,
    CohortTree,
    Deferral,
    Effect,
    EquivalenceClass,
    QuotaReservation,
    WorkloadInfo,
)
from kwota.engine.policies import window_wording as wording
from kwota.engine.policies.backfill_planner import backfill_head
from kwota.engine.policies.window_calendar import Calendar
from kwota.engine.policies.window_outlook import Claim, Outlook, WindowConflict, end_of
from kwota.engine.policies.window_victims import is_overdrawn, victims_to_fit
from kwota.engine.policy import Policy, PolicySet, Start, Stop, Veto
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import at_any_length, head_of
from kwota.engine.queue.scan import within
from kwota.engine.quota.overlap import plus
from kwota.engine.quota.tree import Usage
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Threat

_SECOND = timedelta(seconds=1)


class Windows(Policy):
    """A Workload that a window holds stays in line and is deferred, so that the index can skip all that are like it."""

    def start(self) -> None:
        self._calendars: dict[ClusterQueueInfo, Calendar] = {}
        self._outlooks: WeakKeyDictionary[CohortTree, Outlook] = WeakKeyDictionary()
        self._enforcing: dict[Calendar, Hashable] = {}  # each with its tree's usage when it was last found in order
        self._stops: dict[QuotaReservation, Stop] = {}
        self._scanned: dict[ClusterQueueInfo, None] = {}
        self._alarms: dict[ClusterQueueInfo, Timer] = {}  # for those in line there

    # The quota in force.

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        if before := self._calendars.pop(queue, None):
            self._enforcing.pop(before, None)
            if before.timer:
                self.clock.cancel(before.timer)
        if not (queue.policy_obj and queue.policy and queue.policy.windows and queue.groups):
            return Effect.NONE
        calendar = self._calendars[queue] = Calendar(queue, queue.policy_obj, before, self.clock.now)
        if calendar.is_enforcing:
            self._enforcing[calendar] = None
        if calendar.next_turn is None:
            return Effect.NONE
        turn = partial(self.agenda.reconfigure, queue)
        calendar.timer = self.clock.set_timer(calendar.next_turn, turn, background=True)
        return Effect.DEFERS | Effect.LOOKS_AHEAD

    def quota(self, queue: ClusterQueueInfo, groups: tuple[ResourceGroup, ...]) -> tuple[ResourceGroup, ...]:
        return groups_at(groups, queue.policy.windows, self.clock.now) if queue.policy else groups

    def policy_status(self, queue: ClusterQueueInfo, status: QueuePolicyStatus) -> QueuePolicyStatus:
        calendar = self._calendars.get(queue)
        return replace(status, windows=calendar.statuses) if calendar else status

    # Who may start.

    def class_key(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Hashable:
        """One with no time limit may start where one with a long limit may not."""
        return time_left(info.workload) is None if queue.tree.deferral else None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        if not assignment.eq_class.queue.tree.deferral:
            return None
        claim = _claim(info, assignment, self.clock.now)
        conflict = self._conflict(claim)
        return Veto(wording.reaches_into(claim, conflict)) if conflict else None

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        """Waiting for victims or admission checks has put off its start, and so its end."""
        reservation = info.reservation
        if reservation is None or reservation.admitted or not queue.tree.deferral:
            return None
        predecessor = info.predecessor_in(queue)  # which the outlook counts already
        usage = plus(reservation.whole.usage, predecessor.usage, -1) if predecessor else reservation.usage
        claim = Claim(info, queue, usage, end_of(info, queue, self.clock.now))
        if conflict := self._conflict(claim):
            return replace(wording.reaches_into(claim, conflict), until=conflict.change.window.until)
        return None

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        info, queue = reservation.info, reservation.queue
        if not queue.tree.deferral:
            return True
        larger = {account: amount for account, amount in usage.items() if amount > reservation.usage.get(account, 0)}
        return self._conflict(Claim(info, queue, larger, end_of(info, queue, self.clock.now))) is None

    def deferral(self, info: WorkloadInfo, eq_class: EquivalenceClass) -> Deferral | None:
        """With its fewest pods, it finds no flavor in some resource group, and a window is the cause of that."""
        queue, counts = eq_class.queue, [pod_set.min_count for pod_set in info.demand]
        claim = Claim(info, queue, {}, end_of(info, queue, self.clock.now))
        for request in eq_class.requests:
            amounts = request.amounts(info.demand, counts)
            extras = [{a: n for a, n in zip(each.accounts, amounts, strict=True) if n} for each in request.options]
            claims = [claim._replace(usage=plus(claim.usage, extra)) for extra in extras]
            within_reach = [each for each in claims if _is_within_reach(each)]
            if not within_reach:
                return self._until_there_is_quota(info, claims)
            conflicts = []
            for claim in within_reach:
                if (conflict := self._conflict(claim)) is None:
                    break
                conflicts.append(conflict)
            else:
                return self._for_conflicts(claim, eq_class, conflicts)
        return None

    def turns(self, tree: CohortTree) -> list[datetime]:
        return self._outlook(tree).turns

    def allows(self, start: Start, passer: Start | None) -> bool:
        claim, beside = _claim(*start), passer and _claim(*passer)
        outlook = self._outlook(claim.queue.tree)
        if (stretch := outlook.stretch_at(start.time)) and not stretch.has_room_beside_planned(claim, beside):
            return False
        return outlook.conflict(claim, start.time, beside) is None

    def _until_there_is_quota(self, info: WorkloadInfo, claims: list[Claim]) -> Deferral | None:
        rises = (self._outlook(claim.queue.tree).first_to_make_room(_whole(claim)) for claim in claims)
        if rise := min(filter(None, rises), key=lambda each: each[1], default=None):
            return Deferral(wording.awaits(*rise), at_any_length(info.min_size))
        return None

    def _for_conflicts(
        self, claim: Claim, eq_class: EquivalenceClass, conflicts: list[WindowConflict]
    ) -> Deferral | None:
        """Its victims would be gone by then, and other flavors for its earlier requests might leave it more."""
        assigner = FlavorAssigner(claim.info, eq_class, self.config, PolicySet([self]), VictimFinder(self.config))
        if assigner.assign().possible or not (assigner.veto or all(each.is_sole_cause for each in conflicts)):
            return None
        latest = max(conflicts, key=lambda each: each.start)
        *amounts, seconds = claim.info.min_size
        shortest_to_reach = (latest.start - self.clock.now) // _SECOND + 1
        return Deferral(wording.reaches_into(claim, latest), (*amounts, min(seconds, shortest_to_reach)))

    def _conflict(self, claim: Claim) -> WindowConflict | None:
        return self._outlook(claim.queue.tree).conflict(claim, self.clock.now)

    def _outlook(self, tree: CohortTree) -> Outlook:
        if tree not in self._outlooks:
            changes = {queue: self._calendars[queue].changes for queue in tree.queues if queue in self._calendars}
            self._outlooks[tree] = Outlook(tree, changes, self.clock)
        return self._outlooks[tree]

    # News.

    def on_planned(self, reservation: QuotaReservation, sign: int) -> None:
        tree = reservation.queue.tree
        if tree.deferral and (outlook := self._outlooks.get(tree)):
            outlook.follow(reservation, sign)

    def before_scan(self, queue: ClusterQueueInfo) -> None:
        if queue.tree.deferral:
            self._scanned[queue] = None

    def after_scheduling(self) -> None:
        if self._scanned:
            scanned, self._scanned = self._scanned, {}
            for queue in scanned:
                self._set_alarm(queue)
        if self._enforcing or self._stops:
            self._enforce()

    def _set_alarm(self, queue: ClusterQueueInfo) -> None:
        """A calendar's own timer keeps no simulation going, since nobody may be waiting for it."""
        if alarm := self._alarms.pop(queue, None):
            self.clock.cancel(alarm)
        if queue.tree.deferral and (due := min(self._moments_that_matter(queue), default=None)):
            self._alarms[queue] = self.clock.set_timer(due, partial(self.agenda.wake, queue))

    def _moments_that_matter(self, queue: ClusterQueueInfo) -> Iterator[datetime]:
        """Also when the limit of one that keeps others waiting comes to reach into a window."""
        outlook = self._outlook(queue.tree)
        if any(each.members.first((), within(each, outlook.most_ever)) for each in queue.classes.values()):
            yield from outlook.turns[:1]
        head = head_of(queue) if queue.strict else backfill_head(queue)
        if head and (end := end_of(head, queue, self.clock.now)):
            yield from (self.clock.now + (each.start - end) + _SECOND for each in outlook.lowered if each.start >= end)

    # Who must stop.

    def eviction(self, reservation: QuotaReservation) -> Stop | None:
        return self._stops.get(reservation) if self._stops else None

    def threat_to(self, reservation: QuotaReservation) -> Threat | None:
        """It may have started before the window was added, or before jobs with no limit took its room there."""
        info, queue = reservation.info, reservation.queue
        if not queue.tree.deferral:
            return None
        end = end_of(info, queue, self.clock.now) or END_OF_TIME
        conflict = self._conflict(Claim(info, queue, reservation.usage, end))
        return Threat(conflict.start, wording.lowers(conflict.change, queue)) if conflict else None

    def _enforce(self) -> None:
        """An eviction that fails to be stored leaves the quota overdrawn again, so that victims are chosen afresh."""
        self._stops = {}
        overdrawn: dict[CohortTree, None] = {}
        for calendar, checked in list(self._enforcing.items()):
            tree = calendar.queue.tree
            if checked != (tree, tree.revision):
                self._enforcing[calendar] = tree, tree.revision
                if any(is_overdrawn(account) for account, _ in calendar.enforced()):
                    overdrawn[tree] = None
            if calendar.closing and calendar.conclude():
                self.agenda.outdate(calendar.queue.policy_stale)
                if not calendar.is_enforcing:
                    del self._enforcing[calendar]
        for tree in overdrawn:
            self._evict_until_it_fits(tree)

    def _evict_until_it_fits(self, tree: CohortTree) -> None:
        demands = dict(pair for each in self._enforcing if each.queue.tree is tree for pair in each.enforced())
        overdrawn = {account: change for account, change in demands.items() if is_overdrawn(account)}
        for victim in victims_to_fit(tree, overdrawn, by_share=self.config.fair_sharing is not None):
            accounts = (each for account in victim.usage for each in account.lineage())
            own = (each for account, each in demands.items() if account in victim.usage)
            change = next(own, None) or next(overdrawn[each] for each in accounts if each in overdrawn)
            self._stops[victim] = wording.evicted_by(change, self.clock.now)
            self.agenda.reconsider(victim.info)


def _claim(info: WorkloadInfo, assignment: Assignment, start: datetime) -> Claim:
    queue = assignment.eq_class.queue
    return Claim(info, queue, assignment.usage, end_of(info, queue, start), assignment.victims)


def _whole(claim: Claim) -> Usage:
    """With what its job holds already, if that grows."""
    predecessor = claim.info.predecessor_in(claim.queue)
    return plus(claim.usage, predecessor.usage) if predecessor else claim.usage


def _is_within_reach(claim: Claim) -> bool:
    return all(amount <= account.max_capacity for account, amount in _whole(claim).items())
