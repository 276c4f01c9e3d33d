"""Where the jobs of a MultiKueue manager's queues are."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from kwota.api.status import holds_quota
from kwota.api.workload import Workload


class WorkerLoad(msgspec.Struct, frozen=True, rename="camel"):
    """How many Workloads of one ClusterQueue a worker has taken, and for how many more it is nominated."""

    cluster_queue: str
    worker: str
    admitted: int
    offered: int


def worker_loads(workloads: Iterable[Workload]) -> list[WorkerLoad]:
    admitted, offered = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for workload in workloads:
        status = workload.status
        if status.admission and holds_quota(workload):
            queue = status.admission.cluster_queue
            admitted.update([(queue, status.cluster_name)] if status.cluster_name else [])
            offered.update((queue, worker) for worker in status.nominated_cluster_names)
    return [WorkerLoad(*place, admitted[place], offered[place]) for place in sorted({*admitted, *offered})]
