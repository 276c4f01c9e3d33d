"""Answers questions about the engine's state, and about what would happen if things were otherwise."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime

from msgspec.structs import replace

from kwota.api.allowances import Allowance
from kwota.api.limits import LimitUse
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.quantity import Amounts
from kwota.api.queues import Preemption
from kwota.api.status import END_OF_TIME
from kwota.api.workload import Workload
from kwota.engine.blockers import Blocker
from kwota.engine.cache.objects import Cache
from kwota.engine.cache.statuses import pending_in, weighted_share
from kwota.engine.diagnosis.in_line import blocker_in_line, blocker_of_nominee, strict_head_before
from kwota.engine.diagnosis.nodes import node_gap
from kwota.engine.diagnosis.quota import bound_of, holders_of, quota_gaps
from kwota.engine.ledger import Ledger
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import head_of
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import QuotaNode
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Attempt, ClusterQueueView, NodeGap, QuotaGap, QuotaView, Stage, Threat, WorkloadView
from kwota.engine.workload.charges import InvalidPodSpec, demand_of
from kwota.engine.workload.inadmissible import blockers_of
from kwota.engine.workload.second_pass import why_unplaced
from kwota.engine.workload.tracker import WorkloadTracker

_OTHER_SHARES_LISTED = 3


class Inspector:
    """The engine's read-only side. Workloads go by their keys and ClusterQueues by their names."""

    def __init__(
        self, clock: Clock, policies: PolicySet, cache: Cache, ledger: Ledger, tracker: WorkloadTracker
    ) -> None:
        self._config, self._clock, self._policies = cache.config, clock, policies
        self._cache, self._ledger, self._infos = cache, ledger, tracker.infos

    @property
    def now(self) -> datetime:
        """The time of the last step."""
        return self._clock.now

    # Workloads.

    def knows(self, key: str) -> bool:
        return key in self._infos

    def workload(self, key: str) -> WorkloadView:
        return _view(self._infos[key])

    def workloads(self) -> list[WorkloadView]:
        return [_view(info) for info in self._infos.values()]

    def nominee(self, uid: str) -> Workload | None:
        nomination = self._ledger.nominations.get(uid)
        return nomination[0].info.workload if nomination else None

    def unready(self) -> list[Workload]:
        """Those whose pods block all admission, oldest first."""
        return [info.workload for info in sorted(self._ledger.unready, key=lambda info: info.arrival)]

    def why_unplaced(self, key: str) -> str:
        """Empty unless it has quota, has passed its checks and finds no room on the nodes."""
        return why_unplaced(self._infos[key], self._cache)

    def threat_to(self, key: str) -> Threat | None:
        reservation = self._infos[key].reservation
        return self._policies.threat_to(reservation) if reservation and reservation.stage is Stage.RESERVED else None

    def pending_charge(self, key: str) -> Amounts:
        """What it would be charged. Empty unless its ClusterQueue counts it as pending, and its pods are valid."""
        info = self._infos.get(key)
        if not (info and info.pending and info.local_queue and pending_in(info.local_queue)):
            return {}
        try:
            demand = info.demand if info.eq_class else demand_of(info.workload, self._cache)
        except InvalidPodSpec:
            return {}
        totals: Counter[str] = Counter()
        for pod_set in demand:
            totals.update({resource: amount * pod_set.count for resource, amount in pod_set.charge.items()})
        return totals

    def blockers(self, key: str) -> list[Blocker]:
        """Why it holds no quota. The first is the one that its condition names."""
        info = self._infos[key]
        if info.eq_class:
            return [blocker_in_line(info, info.eq_class, self._config, self._policies, self._ledger)]
        if info.reservation and info.reservation.stage is Stage.NOMINATED:
            return [blocker_of_nominee(info, self._config, self._policies, self._ledger)]
        if info.set_aside_for is None or info.local_queue is None:
            return []
        return list(blockers_of(info.workload, info.local_queue, self._cache)) or [info.set_aside_for]

    # A Workload in line.

    def strict_head_before(self, key: str) -> WorkloadView | None:
        info, eq_class = self._in_line(key)
        first = strict_head_before(info, eq_class.queue)
        return _view(first) if first else None

    def quota_gaps(self, key: str) -> list[QuotaGap]:
        info, eq_class = self._in_line(key)
        fewest = [pod_set.min_count for pod_set in info.demand]
        return list(
            quota_gaps(info, FlavorAssigner(info, eq_class, self._config, self._policies).assign_counts(fewest))
        )

    def node_gap(self, key: str) -> NodeGap | None:
        assignment = FlavorAssigner(*self._in_line(key), self._config, self._policies).assign()
        return node_gap(assignment, self._cache.queues.values())

    def attempt(
        self,
        key: str,
        *,
        priority: int | None = None,
        preemption: Preemption | None = None,
        time_limit: int | None = None,
        ignore_protection: bool = False,
    ) -> Attempt:
        """What its entry in a cycle would come to, if it or its queue had these settings."""
        info, eq_class = self._in_line(key)
        finder = VictimFinder(self._config, END_OF_TIME if ignore_protection else None)
        assigner = FlavorAssigner(info, eq_class, self._config, self._policies, finder)
        with WhatIf() as what_if:
            if priority is not None:
                what_if.override(info, "priority", priority)
            if preemption is not None:
                what_if.override(eq_class.queue, "spec", replace(eq_class.queue.spec, preemption=preemption))
            if time_limit is not None:
                spec = replace(info.workload.spec, maximum_execution_time_seconds=time_limit)
                what_if.override(info, "workload", replace(info.workload, spec=spec))
            assignment = assigner.assign()
        victims = tuple(_view(victim.info) for victim in assignment.victims) if assignment.possible else ()
        return Attempt(assignment.possible, victims, assigner.veto, finder.restrained)

    # ClusterQueues.

    def queue(self, name: str) -> ClusterQueueView:
        queue = self._queue(name)
        return ClusterQueueView(
            name=name,
            obj=queue.obj,
            cohort=queue.parent.name if queue.parent else None,
            tree=queue.tree.names,
            tree_has_topology=queue.tree.has_topology,
            tree_protects=queue.tree.protects,
            preemption=queue.spec.preemption,
            preempts=queue.preempts,
            reclaims=queue.reclaims,
            covered_resources=tuple(resource for group in queue.groups for resource in group.covered_resources),
            pending=pending_in(queue),
        )

    def quota(self, name: str, flavor: str, resource: str, most_holders: int | None = None) -> QuotaView:
        account = self._queue(name).accounts[flavor, resource]
        holders = holders_of(account)
        largest = tuple((_view(reservation.info), amount) for reservation, amount in holders[:most_holders])
        used, free = account.used[PLANNED], account.free(PLANNED)
        return QuotaView(account.quota, used, free, bound_of(account), largest, len(holders))

    def has_budgets(self, name: str) -> bool:
        queue = self._cache.queues.get(name)
        return bool(queue and queue.policy and queue.policy.budgets)

    def allowances(self, name: str, accounts: Collection[PolicyAccount] | None = None) -> list[Allowance]:
        """Of these accounts under each of its budgets, or else of all that have spent anything."""
        return self._policies.allowances(name, accounts)

    def limit_uses(self, name: str, accounts: Collection[PolicyAccount] | None = None) -> list[LimitUse]:
        """Of these accounts under each of its limits, or else of all that hold anything."""
        return self._policies.limit_uses(self._queue(name), accounts)

    def holders(self, name: str) -> list[WorkloadView]:
        """All that hold quota in its cohort tree."""
        return [_view(info) for queue in self._queue(name).tree.queues for info in queue.holders.values()]

    def priorities(self, name: str) -> set[int]:
        """Of all that a preemptor could meet in its cohort tree."""
        return {reservation.priority for queue in self._queue(name).tree.queues for reservation in queue.planned}

    def strict_lenders_heads(self, name: str) -> list[WorkloadView]:
        """Those that a borrower in this queue may have to yield to."""
        queue = self._queue(name)
        return [
            _view(head) for lender in queue.tree.strict_lenders if lender is not queue and (head := head_of(lender))
        ]

    def shares(self, name: str) -> dict[str, int]:
        """Of its own branch and of the borrowers beside it, in the thousandths that statuses show."""
        nodes: list[QuotaNode] = []
        for ours in self._queue(name).lineage():
            siblings = ours.parent.children if ours.parent else []
            if others := [each for each in siblings if each is not ours and each.borrows]:
                nodes += [ours, *sorted(others, key=QuotaNode.share, reverse=True)[:_OTHER_SHARES_LISTED]]
        return {node.name: weighted_share(node) for node in nodes}

    def exact_share(self, kind: str, name: str) -> float | None:
        """Of a ClusterQueue or Cohort, before its status rounds it up. None if it is unknown or has no bound."""
        node = self._cache.cohorts.get(name) if kind == "Cohort" else self._cache.queues.get(name)
        weightless, share = node.share() if node else (True, 0.0)
        return None if weightless else share

    def _in_line(self, key: str) -> tuple[WorkloadInfo, EquivalenceClass]:
        info = self._infos[key]
        assert info.eq_class, f"{key} is not in line"
        return info, info.eq_class

    def _queue(self, name: str) -> ClusterQueueInfo:
        return self._cache.queues.get(name) or ClusterQueueInfo(name)


def _view(info: WorkloadInfo) -> WorkloadView:
    reservation = info.reservation
    if reservation is None:
        queue = info.local_queue.queue if info.local_queue else None
        name, in_line = queue.name if queue else None, info.eq_class is not None
        return WorkloadView(info.workload, info.arrival, name, in_line, info.set_aside_for, stage=None)
    return WorkloadView(
        info.workload,
        info.arrival,
        reservation.queue.name,
        in_line=False,
        set_aside_for=None,
        stage=reservation.stage,
        flavors=reservation.flavors,
        borrowed=frozenset(account.key[1] for account in reservation.usage if account.borrows),
        on_nodes=bool(reservation.node_usage),
        protected_until=reservation.protected_until,
        preemptor_uid=reservation.preemptor_uid,
    )
