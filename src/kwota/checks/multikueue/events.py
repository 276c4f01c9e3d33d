"""The Event that a stored change of a Workload calls for."""

from typing import NamedTuple

from kwota.api.workload import EVICTED, Workload
from kwota.checks.multikueue.facts import FleetFacts


class DispatchEvent(NamedTuple):
    """Its reason is always `MultiKueue`."""

    note: str
    warning: bool = False


def dispatch_event(facts: FleetFacts, before: Workload, after: Workload) -> DispatchEvent | None:
    """A worker is chosen, or the job is taken back. That is a warning unless the worker has evicted it."""
    worker = before.status.cluster_name
    if not worker:
        chosen = after.status.cluster_name
        return DispatchEvent(f'The workload was admitted on "{chosen}"') if chosen else None
    evicted = after.condition(EVICTED)
    if not (evicted and evicted.holds and _retries(facts, after) > _retries(facts, before)):
        return None
    offer = facts.offers[after.key].get(worker)
    return DispatchEvent(evicted.message, warning=not (offer and offer.holds(EVICTED)))


def _retries(facts: FleetFacts, workload: Workload) -> int:
    check = facts.check_of(workload)
    return (check.retry_count or 0) if check else 0
