"""Which quota a Workload lacks, who holds it, and which limit keeps the rest from it."""

from collections.abc import Iterator

from kwota.engine.blockers import Shortage
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.quota.demand import PodSetDemand
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import Account, QuotaNode
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.views import BorrowingLimit, CohortQuota, LendingLimits, PodSetView, QuotaGap, QuotaNodeName


def quota_gaps(info: WorkloadInfo, assignment: Assignment) -> Iterator[QuotaGap]:
    """The group requests that lack quota in each of their flavors."""
    accounts = assignment.eq_class.queue.accounts

    def severity(shortage: Shortage) -> tuple[bool, float]:
        missing = shortage.requested - accounts[shortage.flavor, shortage.resource].free(PLANNED)
        return shortage.exceeds_capacity, missing / shortage.requested

    for request, shortages in assignment.shortages:
        by_flavor = [
            tuple(sorted((each for each in shortages if each.flavor == option.flavor), key=severity, reverse=True))
            for option in request.options
        ]
        if all(by_flavor):
            by_flavor.sort(key=lambda worst_first: severity(worst_first[0]))
            pod_sets = tuple(_pod_set_view(info.demand[position]) for position in request.pod_sets)
            yield QuotaGap(pod_sets, request.resources, request.exclusions, tuple(by_flavor))


def holders_of(account: Account) -> list[tuple[QuotaReservation, int]]:
    """Those whose leaving would give the account more room, with how much each holds, largest first."""
    limited = _limited_above(account)
    found = []
    for queue in (limited.node if limited else account.node.root).subtree():
        theirs = queue.accounts.get(account.key)
        if not isinstance(queue, ClusterQueueInfo) or theirs is None:
            continue
        if theirs is account or theirs.used[PLANNED] > theirs.guaranteed:
            found += [(each, each.usage[theirs]) for each in queue.planned if theirs in each.usage]
    return sorted(found, key=lambda pair: (-pair[1], pair[0].info.arrival))


def bound_of(account: Account) -> BorrowingLimit | LendingLimits | CohortQuota | None:
    """What keeps a queue's account from borrowing more."""
    if account.node.parent is None:
        return None
    if (limited := _limited_above(account)) and limited.limit is not None:
        return BorrowingLimit(_name(limited.node), limited.limit - limited.quota, _gain_without_limit(account, limited))
    ours = list(account.lineage())
    others = (node.accounts.get(account.key) for node in account.node.root.subtree())
    not_lent = {
        _name(each.node): each.guaranteed - each.used[PLANNED]
        for each in others
        if each and each not in ours and each.guaranteed > each.used[PLANNED]
    }
    root = ours[-1]
    return LendingLimits(not_lent) if not_lent else CohortQuota(root.node.name, root.quota, root.used[PLANNED])


def _limited_above(account: Account) -> Account | None:
    """The account, this or one above, whose borrowing limit is what bounds it now."""
    return next((each for each in account.lineage() if _gain_without_limit(account, each)), None)


def _gain_without_limit(account: Account, limited: Account) -> int:
    before = account.free(PLANNED)
    with WhatIf() as what_if:
        what_if.override(limited, "limit", None)
        return account.free(PLANNED) - before


def _name(node: QuotaNode) -> QuotaNodeName:
    return QuotaNodeName(node.name, is_cohort=not node.leaf)


def _pod_set_view(pod_set: PodSetDemand) -> PodSetView:
    selector, affinity = dict(pod_set.constraints.node_selector), pod_set.constraints.affinity
    return PodSetView(pod_set.name, pod_set.count, pod_set.min_count, selector, affinity)
