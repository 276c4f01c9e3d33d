"""Victims by ownership and priority, when fair sharing is off."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from kwota.api.stored_messages import IN_QUEUE, RECLAIM, RECLAIM_WHILE_BORROWING
from kwota.engine.model.assignment import Victims
from kwota.engine.model.index import Order
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation
from kwota.engine.preemption.request import Candidate, PreemptionRequest, take_until_it_fits
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import QuotaNode, passed_up


class _Borrower(NamedTuple):
    queue: ClusterQueueInfo
    branch: tuple[QuotaNode, ...]  # the queue, and its cohorts below the first that it shares with the preemptor


class _Borrowers(NamedTuple):
    of_our_quota: list[_Borrower]  # outside a branch of the preemptor's whose own quota covers the request
    of_shared_quota: list[_Borrower]  # their right to it is as good as the preemptor's


def victims_by_priority(request: PreemptionRequest) -> Victims:
    """Other queues' borrowers go first, and among them those that use quota which the preemptor's branch owns."""
    borrowers = _borrowers(request)
    for may_borrow in _attempts(request, borrowers):
        if victims := take_until_it_fits(request, _candidates(request, borrowers, may_borrow), may_borrow):
            return victims
    return {}


def _borrowers(request: PreemptionRequest) -> _Borrowers:
    found = _Borrowers([], [])
    if not request.queue.reclaims:
        return found
    branch: QuotaNode = request.queue
    usage, covered = request.usage, False
    while cohort := branch.parent:
        covered = covered or all(account.used[PLANNED] + amount <= account.quota for account, amount in usage.items())
        if covered or not _would_borrow_in_vain(request):
            for sibling in cohort.borrowers():
                if sibling is not branch:
                    _collect(request, sibling, (), found.of_our_quota if covered else found.of_shared_quota)
        branch, usage = cohort, passed_up(usage)
    return found


def _preempts_while_borrowing(request: PreemptionRequest) -> bool:
    return request.queue.spec.preemption.borrow_within_cohort.policy != "Never"


def _would_borrow_in_vain(request: PreemptionRequest) -> bool:
    """A queue that is at its quota and may not preempt while borrowing has no right to what others borrow."""
    if _preempts_while_borrowing(request):
        return False
    return any(account.used[PLANNED] >= account.quota for account in request.short)


def _collect(request: PreemptionRequest, node: QuotaNode, above: tuple[QuotaNode, ...], found: list[_Borrower]) -> None:
    if not request.is_borrowed_by(node):
        return
    if isinstance(node, ClusterQueueInfo):
        found.append(_Borrower(node, (node, *above)))
    else:
        for child in node.borrowers():
            _collect(request, child, (node, *above), found)


def _attempts(request: PreemptionRequest, borrowers: _Borrowers) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, for each attempt in turn."""
    if not borrowers.of_our_quota and not borrowers.of_shared_quota:
        return (True,)
    if not borrowers.of_our_quota and not _preempts_while_borrowing(request):
        return (False, True)
    return (True, False)


def _candidates(request: PreemptionRequest, borrowers: _Borrowers, may_borrow: bool) -> Iterator[Candidate]:
    for candidate in _cheapest_first(request, borrowers.of_our_quota):
        yield candidate, RECLAIM
    while_borrowing = _preempts_while_borrowing(request)
    if while_borrowing or not may_borrow:
        threshold = request.queue.spec.preemption.borrow_within_cohort.max_priority_threshold
        highest = request.info.priority - 1 if threshold is None else min(request.info.priority - 1, threshold)
        for candidate in _cheapest_first(request, borrowers.of_shared_quota):
            if while_borrowing and candidate.priority <= highest:
                yield candidate, RECLAIM_WHILE_BORROWING
            elif not may_borrow:
                yield candidate, RECLAIM
    for candidate in request.candidates(request.queue):
        yield candidate, IN_QUEUE


def _cheapest_first(request: PreemptionRequest, borrowers: list[_Borrower]) -> Iterator[QuotaReservation]:
    """A queue gives no more victims once it, or a cohort above it, is back within its quota."""
    # No candidate in a queue is cheaper than its first reservation, so its candidates need no listing until then.
    heap: list[tuple[Order, int, QuotaReservation | None]] = [
        (queue.planned[0].rank, position, None) for position, (queue, _) in enumerate(borrowers) if queue.planned
    ]
    heapq.heapify(heap)
    listed: dict[int, Iterator[QuotaReservation]] = {}
    while heap:
        _, position, candidate = heapq.heappop(heap)
        queue, branch = borrowers[position]
        if not all(map(request.is_borrowed_by, branch)):
            continue
        if candidate is None:
            listed[position] = request.candidates(queue)
        else:
            yield candidate
        if following := next(listed[position], None):
            heapq.heappush(heap, (following.rank, position, following))
