"""A job may come to need more than it holds: it starts over, or its pods turn out larger than their template."""

from datetime import timedelta

from msgspec.structs import replace

from kwota.api.charges import ignores_undeclared
from kwota.api.quantity import amount_of, format_amount
from kwota.api.status import admitted_count, after
from kwota.api.topology import shares_of
from kwota.api.workload import ADMITTED, PodSetAssignment, Workload
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.model.infos import QuotaReservation
from kwota.engine.policy import PolicySet
from kwota.engine.quota.capacity import NodeUsage, has_space
from kwota.engine.quota.demand import PodSetDemand
from kwota.engine.quota.measures import HELD, NOW, PLANNED
from kwota.engine.quota.tree import has_room
from kwota.engine.workload.admissions import node_usage_of, usage_of
from kwota.engine.workload.charges import InvalidPodSpec, demand_of, live_counts
from kwota.engine.workload.draft import OUTGROWN, Draft

_NOTHING_TO_LOSE = timedelta(minutes=1)


class Growth:
    """Gives such a job the rest if that is free, and else evicts it, so that it queues at its true size."""

    def __init__(self, cache: Cache, nodes: NodeCache, ledger: Ledger, policies: PolicySet) -> None:
        self._cache, self._nodes, self._ledger, self._policies = cache, nodes, ledger, policies

    def follow(self, reservation: QuotaReservation, draft: Draft, already_runs: bool) -> None:
        """What `already_runs`, and has for a while, is charged even past the quota: it may be Kueue's doing."""
        if reservation.shared.usage:  # its pods run under another slice, which hears of them too
            return
        admitted = draft.conditions.get(ADMITTED)
        has_work_to_lose = admitted and after(admitted.last_transition_time, _NOTHING_TO_LOSE) < draft.now
        anyway = bool(already_runs and has_work_to_lose)
        if not self._grow(reservation, draft, anyway) and not anyway:
            draft.evict(OUTGROWN, "It needs more than it was admitted with, and that is not free")

    def _grow(self, reservation: QuotaReservation, draft: Draft, anyway: bool) -> bool:
        workload, config = draft.result(), self._cache.config
        assert workload.status.admission
        try:
            demand = {pod_set.name: pod_set for pod_set in demand_of(workload, self._cache)}
        except InvalidPodSpec:
            return False
        present = workload.status.admission.pod_set_assignments
        pairs = [(given, demand[given.name]) for given in present if given.name in demand]
        if not anyway and any(self._needs_a_new_admission(reservation, *pair) for pair in pairs):
            return False
        enlarged = {given.name: _enlarged(workload, given, pod_set) for given, pod_set in pairs}
        admission = replace(
            workload.status.admission, pod_set_assignments=tuple(enlarged.get(each.name, each) for each in present)
        )
        grown = replace(workload, status=replace(workload.status, admission=admission))
        usage = usage_of(reservation.queue, grown, admission, live_counts(grown, config))
        node_usage = node_usage_of(grown, self._cache, self._nodes)
        more = {account: extra for account, n in usage.items() if (extra := n - reservation.usage.get(account, 0)) > 0}
        is_free = has_room(more, PLANNED) and has_room(more, HELD) and has_space(_beyond(node_usage, reservation), NOW)
        if not (anyway or (is_free and self._policies.may_grow(reservation, usage))):
            return False
        if admission != workload.status.admission:
            draft.change(admission=admission)
        self._ledger.widen(reservation, usage, node_usage)
        return True

    def _needs_a_new_admission(
        self, reservation: QuotaReservation, given: PodSetAssignment, pod_set: PodSetDemand
    ) -> bool:
        """Only the scheduler chooses flavors and nodes."""
        if given.topology_assignment and sum(shares_of(given.topology_assignment).values()) < pod_set.min_count:
            return True
        without_flavor = {name for name, amount in pod_set.charge.items() if amount and name not in given.flavors}
        if ignores_undeclared(self._cache.config):
            without_flavor &= {name for group in reservation.queue.groups for name in group.covered_resources}
        return bool(pod_set.count and without_flavor)


def _enlarged(workload: Workload, given: PodSetAssignment, pod_set: PodSetDemand) -> PodSetAssignment:
    admitted = admitted_count(workload, given)
    pods, charge = max(admitted, pod_set.min_count), pod_set.charge | {"pods": 1}
    usage = dict(given.resource_usage)
    for resource in given.flavors:
        if (amount := charge.get(resource, 0) * pods) > amount_of(resource, usage.get(resource, 0)):
            usage[resource] = format_amount(resource, amount)
    return replace(given, count=given.count if pods == admitted else pods, resource_usage=usage)


def _beyond(node_usage: NodeUsage, reservation: QuotaReservation) -> NodeUsage:
    more: NodeUsage = {}
    for capacity, amounts in node_usage.items():
        held = reservation.node_usage.get(capacity, {})
        more[capacity] = {name: n - held.get(name, 0) for name, n in amounts.items() if n > held.get(name, 0)}
    return more
