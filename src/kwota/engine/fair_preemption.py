"""Victims by fair share: take from the branch with the highest share, where a strategy allows it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from kwota.api.config import PreemptionStrategy
from kwota.engine.accounts import Node, Share, passed_up
from kwota.engine.index import Order
from kwota.engine.queues import Queue
from kwota.engine.records import Booking
from kwota.engine.trial import FAIR_SHARING, IN_QUEUE, RECLAIM, Bid, Trial, Victims


def victims_by_share(bid: Bid, strategies: tuple[PreemptionStrategy, ...], owners_first: bool) -> Victims:
    """With `owners_first`, a queue that stays within its own quota reclaims it whatever the shares are."""
    with Trial(bid) as trial:
        search = _Search(bid, owners_first and not bid.overdraws(bid.queue))
        for victim, reason in search.candidates(strategies):
            if trial.take(victim, reason):
                return trial.victims
    return {}


class _Search:
    def __init__(self, bid: Bid, owner: bool) -> None:
        self.bid, self.owner = bid, owner
        self.own_branch = {node.parent: node for node in bid.queue.lineage()}  # by the cohort that it is in
        self.left: dict[Queue, deque[Booking]] = {}
        self.passed_over: dict[Queue, deque[Booking]] = {}
        self.spent: set[Node] = set()

    def candidates(self, strategies: tuple[PreemptionStrategy, ...]) -> Iterator[tuple[Booking, str]]:
        while found := self._next_victim(strategies[0]):
            yield found
        if len(strategies) > 1:
            # The fallback takes one more from each queue, among those that the first strategy passed over.
            self.left = {queue: deque() for queue in self.left} | self.passed_over
            self.spent = set()
            while found := self._next_victim(strategies[1]):
                self.spent.add(found[0].queue)
                yield found

    def _next_victim(self, strategy: PreemptionStrategy) -> tuple[Booking, str] | None:
        for queue in self._richest_first(self.bid.queue.root):
            if queue is self.bid.queue or self.owner:
                return self.left[queue].popleft(), IN_QUEUE if queue is self.bid.queue else RECLAIM
            if victim := self._first_allowed(queue, strategy):
                return victim, FAIR_SHARING
        return None

    def _first_allowed(self, queue: Queue, strategy: PreemptionStrategy) -> Booking | None:
        """Shares are compared between the two branches of the first cohort that both queues are in."""
        theirs = next(node for node in queue.lineage() if node.parent in self.own_branch)
        ours, left = self.own_branch[theirs.parent].share(), self.left[queue]
        if strategy == "LessThanInitialShare":
            if ours < theirs.share():
                return left.popleft()
        elif ours <= theirs.share():
            while left:
                victim = left.popleft()
                if ours <= _share_without(victim, theirs):
                    return victim
                self.passed_over.setdefault(queue, deque()).append(victim)
        if left:
            self.passed_over.setdefault(queue, deque()).extend(left)
            self.left[queue] = deque()
        return None

    def _richest_first(self, node: Node) -> Iterator[Queue]:
        """The queues that still have a candidate, in an order that holds until the next victim is taken."""
        if isinstance(node, Queue):
            if self._has_candidate(node):
                yield node
            return
        children = sorted((c for c in self._contenders(node) if c not in self.spent), key=Node.share, reverse=True)
        for _, group in groupby(children, key=Node.share):
            tied = list(group)
            for child in sorted(tied, key=self._tie_break) if len(tied) > 1 else tied:
                yield from self._richest_first(child)
                self.spent.add(child)

    def _contenders(self, cohort: Node) -> Iterable[Node]:
        ours = self.own_branch.get(cohort)
        borrowers = cohort.borrowers() if self.bid.queue.reclaims else {}
        return borrowers if ours is None or ours in borrowers else [*borrowers, ours]

    def _has_candidate(self, queue: Queue) -> bool:
        if queue is not self.bid.queue and not self.bid.overdraws(queue):
            return False
        if queue not in self.left:
            self.left[queue] = deque(self.bid.candidates(queue))
        return bool(self.left[queue])

    def _tie_break(self, node: Node) -> tuple[bool, bool, Order]:
        if isinstance(node, Queue):
            return True, node is self.bid.queue, self.left[node][0].rank if self._has_candidate(node) else ()
        return False, node is self.own_branch.get(node.parent), (node.name,)


def _share_without(victim: Booking, branch: Node) -> Share:
    change = {account: -amount for account, amount in victim.usage.items()}
    for node in victim.queue.lineage():
        if node is branch:
            break
        change = passed_up(change)
    return branch.share_with(change)
