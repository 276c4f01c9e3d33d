"""Victims by fair share: take from the branch with the highest share, where a strategy allows it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from kwota.api.config import PreemptionStrategy
from kwota.api.stored_messages import FAIR_SHARING, IN_QUEUE, RECLAIM
from kwota.engine.model.assignment import Victims
from kwota.engine.model.index import Order
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation
from kwota.engine.preemption.request import Candidate, PreemptionRequest, take_until_it_fits
from kwota.engine.quota.tree import QuotaNode, Share, passed_up_to

Strategies = tuple[PreemptionStrategy, ...]


def victims_by_share(request: PreemptionRequest, strategies: Strategies, owners_first: bool) -> Victims:
    """With `owners_first`, a queue that stays within its own quota reclaims it whatever the shares are."""
    request = replace(request, by_share=True)
    while True:
        search = _ShareSearch(request)
        victims = take_until_it_fits(request, search.candidates(strategies, owners_first))
        if not (needless := search.needless_for(victims)):
            return victims
        request.spared |= needless


class _ShareSearch:
    """Draws candidates one by one, since each victim changes the shares."""

    def __init__(self, request: PreemptionRequest) -> None:
        self._request, self._own_queue = request, request.queue
        self._own_branch = {node.parent: node for node in request.queue.lineage()}  # by the cohort that it is in
        self._left: dict[ClusterQueueInfo, deque[QuotaReservation]] = {}
        self._passed_over: dict[ClusterQueueInfo, deque[QuotaReservation]] = {}
        self._exhausted: set[QuotaNode] = set()
        self._drawn: list[QuotaReservation] = []

    def candidates(self, strategies: Strategies, owners_first: bool) -> Iterator[Candidate]:
        for candidate, reason in self._draw(strategies, owners_first):
            self._drawn.append(candidate)
            yield candidate, reason

    def needless_for(self, victims: Victims) -> set[QuotaReservation]:
        """Candidates that were spared after all, but whose leaving had lowered our share enough to allow a victim."""
        spared: list[QuotaReservation] = []
        for candidate in self._drawn:
            if candidate not in victims:
                spared.append(candidate)
            elif spared and victims[candidate] == FAIR_SHARING:
                ours = self._own_branch[self._branch_of(candidate.queue).parent]
                if needless := {each for each in spared if ours in each.queue.lineage()}:
                    return needless
        return set()

    def _branch_of(self, queue: ClusterQueueInfo) -> QuotaNode:
        """Its side of the first cohort that it shares with the preemptor."""
        return next(node for node in queue.lineage() if node.parent in self._own_branch)

    def _draw(self, strategies: Strategies, owners_first: bool) -> Iterator[Candidate]:
        as_owner = owners_first and not self._request.is_borrowed_by(self._own_queue)
        while found := self._next(strategies[0], as_owner):
            yield found
        if len(strategies) > 1:
            # The fallback takes one more from each queue, among those that the first strategy passed over.
            self._left = {queue: deque() for queue in self._left} | self._passed_over
            self._exhausted = set()
            while found := self._next(strategies[1], as_owner):
                self._exhausted.add(found[0].queue)
                yield found

    def _next(self, strategy: PreemptionStrategy, as_owner: bool) -> Candidate | None:
        for queue in self._highest_share_first(self._own_queue.root):
            if queue is self._own_queue:
                return self._left[queue].popleft(), IN_QUEUE
            if as_owner:
                return self._left[queue].popleft(), RECLAIM
            if candidate := self._first_allowed(queue, strategy):
                return candidate, FAIR_SHARING
        return None

    def _first_allowed(self, queue: ClusterQueueInfo, strategy: PreemptionStrategy) -> QuotaReservation | None:
        """Shares are compared between the two branches of the first cohort that both queues are in."""
        their_branch = self._branch_of(queue)
        our_share, left = self._own_branch[their_branch.parent].share(), self._left[queue]
        if strategy == "LessThanInitialShare":
            if our_share < their_branch.share():
                return left.popleft()
        elif our_share <= their_branch.share():
            while left:
                candidate = left.popleft()
                if our_share <= _share_without(candidate, their_branch):
                    return candidate
                self._passed_over.setdefault(queue, deque()).append(candidate)
        if left:
            self._passed_over.setdefault(queue, deque()).extend(left)
            self._left[queue] = deque()
        return None

    def _highest_share_first(self, node: QuotaNode) -> Iterator[ClusterQueueInfo]:
        """The queues that still have a candidate, in an order that holds until the next victim is taken."""
        if isinstance(node, ClusterQueueInfo):
            if self._has_candidate(node):
                yield node
            return
        children = [child for child in self._contenders(node) if child not in self._exhausted]
        children.sort(key=QuotaNode.share, reverse=True)
        for _, group in groupby(children, key=QuotaNode.share):
            tied = list(group)
            if len(tied) > 1:
                tied.sort(key=self._tie_break)
            for child in tied:
                yield from self._highest_share_first(child)
                self._exhausted.add(child)

    def _contenders(self, cohort: QuotaNode) -> Iterable[QuotaNode]:
        ours = self._own_branch.get(cohort)
        borrowers = cohort.borrowers() if self._own_queue.reclaims else {}
        return borrowers if ours is None or ours in borrowers else [*borrowers, ours]

    def _has_candidate(self, queue: ClusterQueueInfo) -> bool:
        if queue is not self._own_queue and not self._request.is_borrowed_by(queue):
            return False
        if queue not in self._left:
            self._left[queue] = deque(self._request.candidates(queue))
        return bool(self._left[queue])

    def _tie_break(self, node: QuotaNode) -> tuple[bool, bool, Order]:
        """Cohorts before queues, others before our own, and then the cheapest candidate or the name."""
        if isinstance(node, ClusterQueueInfo):
            return True, node is self._own_queue, self._left[node][0].rank if self._has_candidate(node) else ()
        return False, node is self._own_branch.get(node.parent), (node.name,)


def _share_without(candidate: QuotaReservation, branch: QuotaNode) -> Share:
    change = {account: -amount for account, amount in candidate.usage.items()}
    return branch.share_with(passed_up_to(branch, candidate.queue, change))
