"""Other jobs, as an answer lists them: one by one, or as sums where they are nameless."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec.structs import asdict

from kwota.api.quantity import format_amount
from kwota.api.status import run_deadline
from kwota.engine.views import WorkloadView
from kwota.explain.answers import Holder, Peer
from kwota.explain.phrases import is_nameless, is_stand_in, job_name, job_names


def peers(views: Iterable[WorkloadView]) -> list[Peer]:
    return [_peer(group) for group in _by_queue(views)]


def peers_in_line(views: Iterable[WorkloadView]) -> list[Peer]:
    """Only neighbours are summed, so that the order stays true."""
    return [peer for _, run in groupby(views, lambda view: is_nameless(view.workload)) for peer in peers(run)]


def holders(held: Sequence[tuple[WorkloadView, int]], resource: str) -> list[Holder]:
    """The largest first. A sum ends when the last of its jobs does."""
    amounts = {view.workload.key: amount for view, amount in held}

    def total(group: list[WorkloadView]) -> int:
        return sum(amounts[view.workload.key] for view in group)

    def holder(group: list[WorkloadView]) -> Holder:
        ends = [end for view in group if (end := run_deadline(view.workload))]
        last = max(ends) if len(ends) == len(group) else None
        return Holder(**asdict(_peer(group)), amount=format_amount(resource, total(group)), ends_by=last)

    return [holder(group) for group in sorted(_by_queue(view for view, _ in held), key=total, reverse=True)]


def _by_queue(views: Iterable[WorkloadView]) -> list[list[WorkloadView]]:
    """The nameless ones of a ClusterQueue together, and each other by itself."""
    groups: dict[tuple[str | None, str], list[WorkloadView]] = {}
    for view in views:
        key = "" if is_nameless(view.workload) else view.workload.key
        groups.setdefault((view.cluster_queue, key), []).append(view)
    return list(groups.values())


def _peer(group: list[WorkloadView]) -> Peer:
    workload, queue = group[0].workload, group[0].cluster_queue or ""
    if is_nameless(workload):
        jobs = job_names(view.workload for view in group)
        return Peer(job=jobs, workload=None, cluster_queue=queue, priority=None, count=len(group))
    if is_stand_in(workload):
        return Peer(job=job_name(workload), workload=None, cluster_queue=queue, priority=None)
    priority = workload.spec.priority or 0
    return Peer(job=job_name(workload), workload=workload.key, cluster_queue=queue, priority=priority)
