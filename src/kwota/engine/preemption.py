"""Victims by ownership and priority, when fair sharing is off."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from kwota.engine.accounts import PLANNED, Node, passed_up
from kwota.engine.queues import Queue
from kwota.engine.records import Booking
from kwota.engine.trial import IN_QUEUE, RECLAIM, RECLAIM_WHILE_BORROWING, Bid, Trial, Victims


@dataclass(slots=True)
class _Borrower:
    queue: Queue
    debtors: tuple[Node, ...]  # the queue, and its cohorts below the first that it shares with the bidder


def victims_by_priority(bid: Bid) -> Victims:
    """Other queues' borrowers go first, and among them those that use quota the bidder's own branch owns."""
    trespassers, rivals = _borrowers(bid)
    for may_borrow in _attempts(bid, bool(trespassers), bool(rivals)):
        with Trial(bid, may_borrow) as trial:
            for victim, reason in _candidates(bid, trespassers, rivals, may_borrow):
                if trial.take(victim, reason):
                    return trial.victims
    return {}


def _borrowers(bid: Bid) -> tuple[list[_Borrower], list[_Borrower]]:
    """Those outside a branch whose quota covers the bid, and those whose right is as good as the bidder's."""
    trespassers: list[_Borrower] = []
    rivals: list[_Borrower] = []
    branch: Node = bid.queue
    usage, covered = bid.usage, False
    while bid.queue.reclaims and (cohort := branch.parent):
        covered = covered or all(account.used[PLANNED] + n <= account.quota for account, n in usage.items())
        if covered or not _must_borrow_in_vain(bid):
            for sibling in cohort.borrowers():
                if sibling is not branch:
                    _collect(bid, sibling, (), trespassers if covered else rivals)
        branch, usage = cohort, passed_up(usage)
    return trespassers, rivals


def _must_borrow_in_vain(bid: Bid) -> bool:
    """A queue that is at its quota and may not preempt while borrowing has no claim on its rivals."""
    forbidden = bid.queue.spec.preemption.borrow_within_cohort.policy == "Never"
    return forbidden and any(account.used[PLANNED] >= account.quota for account in bid.short)


def _collect(bid: Bid, node: Node, above: tuple[Node, ...], found: list[_Borrower]) -> None:
    if not bid.overdraws(node):
        return
    if isinstance(node, Queue):
        found.append(_Borrower(node, (node, *above)))
    else:
        for child in node.borrowers():
            _collect(bid, child, (node, *above), found)


def _attempts(bid: Bid, trespassers: bool, rivals: bool) -> tuple[bool, ...]:
    """Whether the bidder may end up borrowing, for each attempt in turn."""
    if not trespassers and not rivals:
        return (True,)
    if not trespassers and bid.queue.spec.preemption.borrow_within_cohort.policy == "Never":
        return (False, True)
    return (True, False)


def _candidates(
    bid: Bid, trespassers: list[_Borrower], rivals: list[_Borrower], may_borrow: bool
) -> Iterator[tuple[Booking, str]]:
    for victim in _cheapest_first(bid, trespassers):
        yield victim, RECLAIM
    rule = bid.queue.spec.preemption.borrow_within_cohort
    ceiling = bid.record.priority - 1
    if rule.max_priority_threshold is not None:
        ceiling = min(ceiling, rule.max_priority_threshold)
    if rule.policy != "Never" or not may_borrow:
        for victim in _cheapest_first(bid, rivals):
            if rule.policy != "Never" and victim.priority <= ceiling:
                yield victim, RECLAIM_WHILE_BORROWING
            elif not may_borrow:
                yield victim, RECLAIM
    for victim in bid.candidates(bid.queue):
        yield victim, IN_QUEUE


def _cheapest_first(bid: Bid, borrowers: list[_Borrower]) -> Iterator[Booking]:
    """A queue gives no more victims once it, or a cohort above it, is back within its quota."""
    # No candidate in a queue is cheaper than its first booking, so its candidates need no listing until then.
    heap = [(b.queue.running[0].rank, i, None) for i, b in enumerate(borrowers) if b.queue.running]
    waiting: list[tuple[tuple[object, ...], int, Booking | None]] = list(heap)
    heapq.heapify(waiting)
    candidates: dict[int, Iterator[Booking]] = {}
    while waiting:
        _, i, victim = heapq.heappop(waiting)
        if not all(map(bid.overdraws, borrowers[i].debtors)):
            continue
        if victim is None:
            candidates[i] = bid.candidates(borrowers[i].queue)
        else:
            yield victim
        if following := next(candidates[i], None):
            heapq.heappush(waiting, (following.rank, i, following))
