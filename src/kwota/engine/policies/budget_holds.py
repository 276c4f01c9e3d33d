"""Whether a ClusterQueue's budgets let a Workload start."""

from collections.abc import Iterator, Mapping

from kwota.api.queue_policy import Budget
from kwota.api.status import END_OF_TIME
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policies import budget_wording as wording
from kwota.engine.policies.budget_book import Book
from kwota.engine.policies.budget_cover import Cover
from kwota.engine.policies.budget_meters import MICROSECOND, Meter, in_hours
from kwota.engine.quota.tree import Usage, by_resource


def least_asked(book: Book, info: WorkloadInfo) -> dict[str, int]:
    """What it has been given, or else what its fewest pods need. A slice asks only for what it adds."""
    if info.reservation:
        return _beyond_predecessor(book, info, info.reservation.whole.usage)
    asked = dict.fromkeys(book.meters.resources, 0)
    for pod_set in info.demand:
        inherited = pod_set.inheritance.quota if pod_set.inheritance else {}
        for resource in asked:
            each = 1 if resource == "pods" else pod_set.charge.get(resource, 0)
            asked[resource] += max(0, each * pod_set.min_count - inherited.get(resource, 0))
    return asked


def _beyond_predecessor(book: Book, info: WorkloadInfo, usage: Usage) -> dict[str, int]:
    """A slice is promised only what it adds, but holds all that its job needs."""
    predecessor = book.predecessor_of(info) if info.key in book.queue.holders else None
    had = by_resource(predecessor.whole.usage) if predecessor else {}
    return {resource: max(0, amount - had.get(resource, 0)) for resource, amount in by_resource(usage).items()}


def blocker(book: Book, info: WorkloadInfo, asked: Mapping[str, int]) -> PolicyBlocker | None:
    """Of all that hold it, the one that does so longest."""
    return max(_blockers(book, info, asked), key=lambda each: each.until or END_OF_TIME, default=None)


def is_uncovered(book: Book, info: WorkloadInfo, asked: Mapping[str, int]) -> bool:
    """Whether holding this, in place of what it has, could overspend a strict budget."""
    strict = [budget for budget in book.budgets if budget.strict and asked.get(budget.resource)]
    covers = ((_cover_besides(book, budget, info), asked[budget.resource]) for budget in strict)
    return not all(cover.covers(amount, book.end_of(info) - book.now) for cover, amount in covers)


def _cover_besides(book: Book, budget: Budget, info: WorkloadInfo) -> Cover:
    meter = book.meter_for(budget, info)
    own = meter.runs.get(info.reservation) if info.reservation else None
    return book.cover(budget, meter).with_run(-own, book.end_of(info)) if own else book.cover(budget, meter)


def _blockers(book: Book, info: WorkloadInfo, asked: Mapping[str, int]) -> Iterator[PolicyBlocker]:
    for budget in book.budgets:
        if not (amount := asked.get(budget.resource)):
            continue
        meter = book.meter_for(budget, info)
        if budget.strict and (uncovered := _uncovered(book, budget, meter, info, amount)):
            yield uncovered
        elif book.left(budget, meter) <= 0:
            allowance, renews = book.allowance(budget, meter), budget.hours or book.has_a_grant_to_come(meter)
            yield wording.spent(allowance, allowance.renews_at if renews else None)


def _uncovered(book: Book, budget: Budget, meter: Meter, info: WorkloadInfo, amount: int) -> PolicyBlocker | None:
    end = book.end_of(info)
    if end == END_OF_TIME:
        return wording.needs_a_limit(book.allowance(budget, meter))
    cover, length = _cover_besides(book, budget, info), end - book.now
    if cover.covers(amount, length):
        return None
    allowance, start = book.allowance(budget, meter), cover.earliest_start(amount, length)
    if not (start or book.could_ever_cover(budget, amount, length) or book.has_a_grant_to_come(meter)):
        return wording.too_costly(allowance, in_hours(budget.resource, amount * (length // MICROSECOND)))
    if book.left(budget, meter) <= 0:
        return None  # that it is spent says more
    need, spare = in_hours(budget.resource, cover.need(amount, length)), in_hours(budget.resource, cover.spare[0])
    return wording.uncovered(allowance, need, spare, start or allowance.renews_at)
