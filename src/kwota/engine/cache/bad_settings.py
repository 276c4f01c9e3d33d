"""Settings in stored objects that our schema and webhooks would have refused, had they been there to ask."""

from collections.abc import Iterator

from kwota.api.annotations import annotation_problems
from kwota.api.quantity import Quantity, parse_quantity
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue

MISCONFIGURED = "Misconfigured"


def quantity_problem(quantity: Quantity) -> str:
    try:
        parse_quantity(quantity)
    except ValueError as error:
        return str(error)
    return ""


def bad_quantity(obj: ClusterQueue | Cohort | LocalQueue) -> str:
    for path, quantity in _quantities(obj):
        if quantity is not None and (problem := quantity_problem(quantity)):
            return f"{path}: {problem}"
    return ""


def bad_annotation(queue: ClusterQueue) -> str:
    return "; ".join(annotation_problems(queue.kind, queue.metadata.annotations))


def _quantities(obj: ClusterQueue | Cohort | LocalQueue) -> Iterator[tuple[str, Quantity | None]]:
    yield "spec.fairSharing.weight", obj.spec.fair_sharing.weight
    if isinstance(obj, LocalQueue):
        return
    for group in obj.spec.resource_groups:
        for flavor in group.flavors:
            for quota in flavor.resources:
                where = f"of {quota.name} in flavor {flavor.name}"
                yield f"nominalQuota {where}", quota.nominal_quota
                yield f"borrowingLimit {where}", quota.borrowing_limit
                yield f"lendingLimit {where}", quota.lending_limit
