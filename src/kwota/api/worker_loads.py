"""Where the jobs of a MultiKueue manager's queues are."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from kwota.api.status import holds_quota
from kwota.api.worker_notes import WorkerState, notes_of, outage_of
from kwota.api.workload import Workload


class WorkerLoad(msgspec.Struct, frozen=True, rename="camel"):
    """How many Workloads of one ClusterQueue a worker has taken, and for how many more it is nominated."""

    cluster_queue: str
    worker: str
    admitted: int
    offered: int
    unreachable: bool = False  # by the notes on those Workloads


def worker_loads(workloads: Iterable[Workload]) -> list[WorkerLoad]:
    admitted, offered = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    unreachable = set()
    for workload in workloads:
        status = workload.status
        if status.admission and holds_quota(workload):
            queue = status.admission.cluster_queue
            admitted.update([(queue, status.cluster_name)] if status.cluster_name else [])
            offered.update((queue, worker) for worker in status.nominated_cluster_names)
            unreachable.update(_unreachable_workers(workload))
    places = sorted({*admitted, *offered})
    return [WorkerLoad(*place, admitted[place], offered[place], place[1] in unreachable) for place in places]


def _unreachable_workers(workload: Workload) -> list[str]:
    if workload.status.cluster_name:  # the notes of its wait are no longer kept up
        return [outage.worker] if (outage := outage_of(workload)) else []
    notes = notes_of(workload)
    return [each.worker for each in notes.workers if each.state is WorkerState.UNREACHABLE] if notes else []
