"""What other queues have borrowed, summed up so that a scan can tell at once when there is nothing to reclaim."""

import math
from bisect import bisect_right
from itertools import accumulate

from kwota.api.config import Configuration
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation
from kwota.engine.quota.tree import QuotaNode, Share, Usage, passed_up


class Loans:
    """It errs only towards yes. It lasts for one look at the queues, during which usage must not change."""

    def __init__(self, config: Configuration) -> None:
        strategies = config.fair_sharing.preemption_strategies if config.fair_sharing else ()
        self.by_share = config.fair_sharing is not None
        self._by_initial_share = "LessThanInitialShare" in strategies
        self._by_final_share = "LessThanOrEqualToFinalShare" in strategies
        self._cohorts: dict[QuotaNode, _Borrowers] = {}

    def has_candidates(self, queue: ClusterQueueInfo, priority: int) -> bool:
        """Whether any borrower runs something that the queue's settings let this priority reclaim."""
        highest, cohort = _highest_victim(queue, priority), queue.parent
        while cohort:
            if self._borrowers_in(cohort).count(highest):
                return True
            cohort = cohort.parent
        return False

    def shares_allow(self, queue: ClusterQueueInfo, priority: int, usage: Usage) -> bool:
        """Whether a strategy might allow a first victim, once the queue's usage has changed by so much."""
        highest = _highest_victim(queue, priority)
        branch: QuotaNode = queue
        while cohort := branch.parent:
            borrowers = self._borrowers_in(cohort)
            if count := borrowers.count(highest):
                ours, theirs = branch.share_with(usage), borrowers.highest_share(count)
                if self._by_initial_share and ours < theirs:
                    return True
                if self._by_final_share and ours <= theirs and ours <= borrowers.highest_final_share(count):
                    return True
            if cohort.parent is None:
                break
            branch, usage = cohort, passed_up(usage)
        return False

    def _borrowers_in(self, cohort: QuotaNode) -> "_Borrowers":
        if (borrowers := self._cohorts.get(cohort)) is None:
            borrowers = self._cohorts[cohort] = _Borrowers(cohort, self.by_share)
        return borrowers


class _Borrowers:
    """The children of one cohort that borrow, by the lowest priority that each runs."""

    def __init__(self, cohort: QuotaNode, by_share: bool) -> None:
        lowest = {child: _lowest_priority(child, by_share) for child in cohort.borrowers()}
        self._children = sorted(lowest, key=lowest.__getitem__)
        self._priorities = [lowest[child] for child in self._children]
        # The highest among the first so many, worked out when it is first asked for.
        self._shares: list[Share] = []
        self._final_shares: list[Share] = []

    def count(self, highest_priority: float) -> int:
        return bisect_right(self._priorities, highest_priority)

    def highest_share(self, count: int) -> Share:
        if not self._shares:
            self._shares = list(accumulate([child.share() for child in self._children], max))
        return self._shares[count - 1]

    def highest_final_share(self, count: int) -> Share:
        if not self._final_shares:
            self._final_shares = list(accumulate([_share_after_a_victim(child) for child in self._children], max))
        return self._final_shares[count - 1]


def _highest_victim(queue: ClusterQueueInfo, priority: int) -> float:
    return math.inf if queue.spec.preemption.reclaim_within_cohort == "Any" else priority - 1


def _lowest_priority(node: QuotaNode, by_share: bool) -> float:
    """By share, a nominee can be displaced by its equals, and so counts as one lower."""
    if isinstance(node, ClusterQueueInfo):
        return node.planned[0].priority - bool(by_share and node.nominations) if node.planned else math.inf
    return min([_lowest_priority(child, by_share) for child in node.borrowers()], default=math.inf)


def _share_after_a_victim(node: QuotaNode) -> Share:
    """At most."""
    if not isinstance(node, ClusterQueueInfo):
        return node.share()
    if node.least_planned is None:
        node.least_planned = _least(node.planned)
    return node.share_with({account: -amount for account, amount in node.least_planned.items()})


def _least(reservations: list[QuotaReservation]) -> Usage:
    accounts = reservations[0].usage if reservations else ()
    return {account: min([each.usage.get(account, 0) for each in reservations]) for account in accounts}
