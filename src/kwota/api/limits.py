"""What the `limits` of a QueuePolicy come to, and how they count."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from kwota.api.policy_accounts import PolicyAccount
from kwota.api.quantity import Amounts, amounts_of, format_amount
from kwota.api.queue_policy import Limit, Per
from kwota.api.slices import is_marked_elastic
from kwota.api.workload import Workload

JOBS = ""  # stands for their number, where the others are resources

Ceilings = dict[Per, Amounts]
_WIDEST_FIRST: tuple[Per, ...] = ("ClusterQueue", "LocalQueue", "User")


class LimitUse(NamedTuple):
    """What one account holds of one resource, or of `JOBS`, with what it has been promised."""

    account: PolicyAccount
    resource: str
    most: int
    held: int


def ceilings_of(limits: Iterable[Limit]) -> Ceilings:
    """The widest kind of account first. Where two limits name the same thing, the lower counts."""
    ceilings: Ceilings = {per: {} for per in _WIDEST_FIRST}
    for limit in limits:
        ceiling = ceilings[limit.per]
        jobs = {} if limit.jobs is None else {JOBS: limit.jobs}
        for resource, most in (amounts_of(limit.resources) | jobs).items():
            ceiling[resource] = min(most, ceiling.get(resource, most))
    return {per: ceiling for per, ceiling in ceilings.items() if ceiling}


def job_of(workload: Workload) -> Hashable:
    """Each Workload counts as a job, except that the slices of an elastic job are one."""
    meta = workload.metadata
    return (meta.namespace, meta.controller.uid) if is_marked_elastic(meta) and meta.controller else workload.key


def shown(resource: str, amount: int) -> str:
    return str(amount) if resource == JOBS else format_amount(resource, amount)


def counted_as(resource: str, amount: int) -> str:
    """As in "8 nvidia.com/gpu" or "10 jobs"."""
    return f"{shown(resource, amount)} {resource or ('job' if amount == 1 else 'jobs')}"
