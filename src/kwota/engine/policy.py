"""The protocol for a rule on top of quota. docs/contributing.md shows how to write one."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from kwota.api.allowances import Allowance
from kwota.api.config import Configuration
from kwota.api.limits import LimitUse
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.queue_policy import QueuePolicyStatus
from kwota.api.queues import QueueStatus, ResourceGroup
from kwota.api.spending import QueueSpending, QueueSpendingSpec
from kwota.api.workload import Workload
from kwota.engine.blockers import Blocker, PolicyBlocker, Promise
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import (
    ClusterQueueInfo,
    CohortTree,
    Deferral,
    Effect,
    EquivalenceClass,
    LocalQueueInfo,
    QuotaReservation,
    Screen,
    WorkloadInfo,
)
from kwota.engine.quota.capacity import NodeUsage
from kwota.engine.quota.tree import Usage
from kwota.engine.views import Threat
from kwota.engine.work import Work


class Veto(NamedTuple):
    """A policy's no to one way of starting. If it names room on nodes to `avoid`, other nodes are tried first."""

    blocker: Blocker
    avoid: NodeUsage | None = None


class Stop(NamedTuple):
    """Why a policy evicts or deactivates a Workload."""

    cause: str  # such as BudgetSpent
    message: str


class Start(NamedTuple):
    """A way of starting, and when."""

    info: WorkloadInfo
    assignment: Assignment
    time: datetime


class Policy:
    """One rule. It overrides the methods that it needs, and is listed in `policies.POLICIES`.

    The methods that return an answer are also asked in what-ifs and queries, so the answer must be all that they do.
    It owns its state, and changes nobody else's. What it remembers must follow from the stored objects, since a
    restart and `kwota explain` both begin with a new engine. It reads the time from `clock.now`, asks for a timer with
    `clock.set_timer`, and has Workloads looked at again with `agenda.wake` or `agenda.reconsider`.
    """

    def __init__(self, config: Configuration, clock: Clock, agenda: Agenda) -> None:
        self.config, self.clock, self.agenda = config, clock, agenda
        self.workloads: Mapping[str, WorkloadInfo] = {}  # all of them, by key, from the first step on
        self.start()

    @classmethod
    def is_enabled(cls, config: Configuration) -> bool:
        return True

    def start(self) -> None:
        """Set up its state. No object has been observed yet."""

    # Settings.

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        """The ClusterQueue or its QueuePolicy was created, edited or deleted. `queue.policy` is what is in force.

        Unless only amounts of quota have changed, all its Workloads are about to be looked at again.
        """
        return Effect.NONE

    def configure_local(self, local_queue: LocalQueueInfo) -> None:
        """Likewise for a LocalQueue."""

    def quota(self, queue: ClusterQueueInfo, groups: tuple[ResourceGroup, ...]) -> tuple[ResourceGroup, ...]:
        """Its resource groups with the amounts that are in force. `agenda.reconfigure` has it asked again."""
        return groups

    # What cannot be worked out from the Workloads, since they go.

    def observe_spending(self, record: QueueSpending) -> None:
        """This is stored. In the first step it is what an earlier engine left, and later what `spending` gave."""

    def recover(self, stored: Mapping[str, Workload]) -> Work:
        """Once, in the first step: after the settings and records, and before any Workload is looked at."""
        return iter(())

    def spending(self, queue: str, now: datetime) -> QueueSpendingSpec | None:
        """What to store for this ClusterQueue, at a time no earlier than the last step's."""
        return None

    # Who may start.

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        """Why the Workload may not get quota at all for now. It then leaves the line, and blocks and preempts nobody.

        Asked when it is queued, and again just before it would get quota or preempt. It returns to its old place at
        the blocker's `until`, or when the policy has it reconsidered. A hold with an `until` also takes the quota
        back from a Workload that has been waiting for admission checks, before that can start.
        """
        return None

    def hold_begins(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> datetime | None:
        """When `hold` will next say no to a Workload that is now being put in line, if time alone brings that about."""
        return None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        """Why it may not start in this one way. It stays in line, and is tried again when its queue is woken.

        Asked each time that a flavor is added, so `assignment.options` may lack later resource groups, or be empty
        for a Workload that requests nothing. A nominee is not asked again, or its victims would have stopped in vain.
        A veto must also hold for all behind it with the same `class_key` that ask for no less and for no shorter:
        the scheduler skips those without asking.
        """
        return None

    # These three are asked only in a cohort tree where some queue has `Effect.DEFERS`.

    def deferral(self, info: WorkloadInfo, eq_class: EquivalenceClass) -> Deferral | None:
        """Why one in line, which `veto` would not let start in any way, must not keep others waiting as a head does."""
        return None

    def turns(self, tree: CohortTree) -> Iterable[datetime]:
        """The coming times at which `allows` may change its answer."""
        return ()

    def allows(self, start: Start, passer: Start | None) -> bool:
        """Whether a later start may be promised, even beside the `passer`. Planned usage is as it will be then."""
        return True

    def class_key(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Hashable:
        """All that `veto` and `rank` tell Workloads apart by, besides their size and order."""
        return None

    def screen(self, eq_class: EquivalenceClass) -> Screen | None:
        """For a hold that comes and goes with usage, and would cost too much one Workload at a time.

        Asked when a class gets its first Workload. Only one policy can have a screen there.
        """
        return None

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        """Whether a job whose pods have turned out larger may hold this instead. If not, it is evicted."""
        return True

    def with_defaults(self, workload: Workload, queue: ClusterQueueInfo) -> Workload:
        """The Workload, which holds no quota, with what the queue's QueuePolicy adds to its spec."""
        return workload

    def rank(self, local_queue: LocalQueueInfo) -> float:
        """The lowest goes first in line, and is the last to give victims. Asked only with `Effect.RANKS`."""
        return 0.0

    def protected_until(self, info: WorkloadInfo, queue: ClusterQueueInfo, admitted_at: datetime) -> datetime | None:
        """Until when no preemptor may evict this admitted Workload. It goes with `Effect.PROTECTS`."""
        return None

    # Who must stop. Both are asked whenever a Workload is looked at, which `agenda.reconsider` brings about. A failed
    # write or a restart withdraws the decision and asks again, so the answer must last until it has taken effect.

    def eviction(self, reservation: QuotaReservation) -> Stop | None:
        """Why this Workload must give its quota back, even if it is protected. It then queues again in its old place.

        Evicted gets the reason QueuePolicy, with the cause as its underlying cause.
        """
        return None

    def deactivation(self, info: WorkloadInfo) -> Stop | None:
        """Why this active, unfinished Workload must be deactivated. The message goes on from "deactivated due to"."""
        return None

    # News.

    def on_observed(self, workload: Workload, present: bool) -> None:
        """The engine is about to take in that somebody else has created, changed or deleted this Workload."""

    def before_scheduling(self) -> None:
        """The step's events and timers have taken effect. Those that it reconsiders now are in line in time."""

    def on_set_aside(self, info: WorkloadInfo) -> None:
        """The Workload was looked at, and `info.set_aside_for` keeps it out of line."""

    def before_scan(self, queue: ClusterQueueInfo) -> None:
        """The scheduler is about to look at the queue."""

    def before_cycle(self, tree: CohortTree, policies: "PolicySet") -> Work:
        """Only for a tree that `looks_ahead`, whose usage may have changed. A plan must heed all the `policies`."""
        return iter(())

    def on_assumed(self, reservation: QuotaReservation, sign: int) -> None:
        """The scheduler has given out quota, or with -1 it has gone back without ever being stored."""

    def on_nominated(self, reservation: QuotaReservation, sign: int) -> None:
        """A Workload has been promised quota, or with -1 has got it or lost the promise."""

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        """A Workload has begun to hold quota, or with -1 has ceased to. After a restart it hears of each again."""

    def on_planned(self, reservation: QuotaReservation, sign: int) -> None:
        """The reservation has entered planned usage, or with -1 has left it."""

    def on_admitted(self, reservation: QuotaReservation, sign: int) -> None:
        """The reservation is about to count, or with -1 to cease to count, as admitted usage of its queues."""

    def after_scheduling(self) -> None:
        """The scheduler has nothing left to do. If this wakes a queue, it runs again within the step."""

    # What people see.

    def promise_to(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Promise | None:
        """The start that the policy has promised to this Workload in line."""
        return None

    def threat_to(self, reservation: QuotaReservation) -> Threat | None:
        """The first time at which, as things stand, the policy may have to evict it."""
        return None

    def allowances(self, queue: str, accounts: Collection[PolicyAccount] | None) -> list[Allowance]:
        """Under the budgets of this ClusterQueue. None stands for all the accounts that have spent anything."""
        return []

    def limit_uses(self, queue: ClusterQueueInfo, accounts: Collection[PolicyAccount] | None) -> list[LimitUse]:
        """Likewise under its limits, where None stands for all the accounts that hold anything."""
        return []

    def local_status(self, local_queue: LocalQueueInfo, status: QueueStatus) -> QueueStatus:
        """The LocalQueue's status, with what the policy stores there."""
        return status

    def policy_status(self, queue: ClusterQueueInfo, status: QueuePolicyStatus) -> QueuePolicyStatus:
        """The QueuePolicy's status, with what this rule adds. `agenda.outdate(queue.policy_stale)` has it written."""
        return status


class PolicySet:
    """Asks the enabled policies in the order of their listing. One that leaves a method alone costs nothing there."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        self._all = tuple(policies)
        self._holding = self._overriding(Policy.hold)
        self._vetoing = self._overriding(Policy.veto)
        self._classifying = self._overriding(Policy.class_key)
        self._screening = self._overriding(Policy.screen)
        self._defaulting = self._overriding(Policy.with_defaults)
        self._deferring = self._overriding(Policy.deferral)
        self._protecting = self._overriding(Policy.protected_until)
        self._evicting = self._overriding(Policy.eviction)
        self._deactivating = self._overriding(Policy.deactivation)
        # News needs no answer, so its callers loop over these themselves.
        self.on_observed = [policy.on_observed for policy in self._overriding(Policy.on_observed)]
        self.observe_spending = [policy.observe_spending for policy in self._overriding(Policy.observe_spending)]
        self.recover = [policy.recover for policy in self._overriding(Policy.recover)]
        self.before_scheduling = [policy.before_scheduling for policy in self._overriding(Policy.before_scheduling)]
        self.on_set_aside = [policy.on_set_aside for policy in self._overriding(Policy.on_set_aside)]
        self.before_scan = [policy.before_scan for policy in self._overriding(Policy.before_scan)]
        self.before_cycle = [policy.before_cycle for policy in self._overriding(Policy.before_cycle)]
        self.on_assumed = [policy.on_assumed for policy in self._overriding(Policy.on_assumed)]
        self.on_nominated = [policy.on_nominated for policy in self._overriding(Policy.on_nominated)]
        self.on_reserved = [policy.on_reserved for policy in self._overriding(Policy.on_reserved)]
        self.on_planned = [policy.on_planned for policy in self._overriding(Policy.on_planned)]
        self.on_admitted = [policy.on_admitted for policy in self._overriding(Policy.on_admitted)]
        self.after_scheduling = [policy.after_scheduling for policy in self._overriding(Policy.after_scheduling)]

    def show(self, workloads: Mapping[str, WorkloadInfo]) -> None:
        for policy in self._all:
            policy.workloads = workloads

    def _overriding(self, method: Callable[..., object]) -> list[Policy]:
        return [policy for policy in self._all if getattr(type(policy), method.__name__) is not method]

    def configure(self, queue: ClusterQueueInfo) -> tuple[Effect, Callable[[LocalQueueInfo], float] | None]:
        """Their effects on the queue, and the ranking of the first that has one."""
        effects, rank_of = Effect.NONE, None
        for policy in self._all:
            effect = policy.configure(queue)
            effects |= effect
            if rank_of is None and Effect.RANKS in effect:
                rank_of = policy.rank
        return effects, rank_of

    def configure_local(self, local_queue: LocalQueueInfo) -> None:
        for policy in self._all:
            policy.configure_local(local_queue)

    def quota(self, queue: ClusterQueueInfo, groups: tuple[ResourceGroup, ...]) -> tuple[ResourceGroup, ...]:
        for policy in self._all:
            groups = policy.quota(queue, groups)
        return groups

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        for policy in self._holding:
            if blocker := policy.hold(info, queue):
                return blocker
        return None

    def hold_begins(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> datetime | None:
        if not self._holding:
            return None
        return min(filter(None, [policy.hold_begins(info, queue) for policy in self._holding]), default=None)

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        for policy in self._vetoing:
            if veto := policy.veto(info, assignment):
                return veto
        return None

    def deferral(self, info: WorkloadInfo, eq_class: EquivalenceClass) -> Deferral | None:
        return next(filter(None, (policy.deferral(info, eq_class) for policy in self._deferring)), None)

    def turns(self, tree: CohortTree) -> list[datetime]:
        return [moment for policy in self._deferring for moment in policy.turns(tree)] if tree.deferral else []

    def allows(self, start: Start, passer: Start | None = None) -> bool:
        if not start.assignment.eq_class.queue.tree.deferral:
            return True
        return all(policy.allows(start, passer) for policy in self._deferring)

    def class_key(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Hashable:
        return tuple([policy.class_key(info, queue) for policy in self._classifying]) if self._classifying else None

    def screen(self, eq_class: EquivalenceClass) -> Screen | None:
        return next(filter(None, (policy.screen(eq_class) for policy in self._screening)), None)

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        return all(policy.may_grow(reservation, usage) for policy in self._all)

    def with_defaults(self, workload: Workload, queue: ClusterQueueInfo) -> Workload:
        for policy in self._defaulting:
            workload = policy.with_defaults(workload, queue)
        return workload

    def protected_until(self, info: WorkloadInfo, queue: ClusterQueueInfo, admitted_at: datetime) -> datetime | None:
        ends = [policy.protected_until(info, queue, admitted_at) for policy in self._protecting]
        return max(filter(None, ends), default=None)

    def eviction(self, reservation: QuotaReservation) -> Stop | None:
        for policy in self._evicting:
            if stop := policy.eviction(reservation):
                return stop
        return None

    def deactivation(self, info: WorkloadInfo) -> Stop | None:
        for policy in self._deactivating:
            if stop := policy.deactivation(info):
                return stop
        return None

    def promise_to(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Promise | None:
        if not queue.tree.looks_ahead:
            return None
        return next(filter(None, (policy.promise_to(info, queue) for policy in self._all)), None)

    def threat_to(self, reservation: QuotaReservation) -> Threat | None:
        return min(filter(None, (policy.threat_to(reservation) for policy in self._all)), default=None)

    def spending(self, queue: str, now: datetime) -> QueueSpendingSpec | None:
        return next(filter(None, (policy.spending(queue, now) for policy in self._all)), None)

    def allowances(self, queue: str, accounts: Collection[PolicyAccount] | None) -> list[Allowance]:
        return [each for policy in self._all for each in policy.allowances(queue, accounts)]

    def limit_uses(self, queue: ClusterQueueInfo, accounts: Collection[PolicyAccount] | None) -> list[LimitUse]:
        return [each for policy in self._all for each in policy.limit_uses(queue, accounts)]

    def local_status(self, local_queue: LocalQueueInfo, status: QueueStatus) -> QueueStatus:
        for policy in self._all:
            status = policy.local_status(local_queue, status)
        return status

    def policy_status(self, queue: ClusterQueueInfo, status: QueuePolicyStatus) -> QueuePolicyStatus:
        for policy in self._all:
            status = policy.policy_status(queue, status)
        return status
