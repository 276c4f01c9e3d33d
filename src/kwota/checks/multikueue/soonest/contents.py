"""What the manager has read of one worker, kept so that a bounded part of it can be taken for a forecast."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kwota.api.cluster import LimitRange, Namespace, RuntimeClass
from kwota.api.cohort_tree import lineage
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from kwota.api.spending import QueueSpending
from kwota.api.status import Phase, phase_of
from kwota.api.workload import Workload

# The kinds that are read beside Workloads. So are those of devices, where they count.
SETTINGS: tuple[type[Object], ...] = (
    *(ClusterQueue, LocalQueue, Cohort, ResourceFlavor, AdmissionCheck, QueuePolicy, QueueSpending),
    *(Namespace, LimitRange, RuntimeClass),
)
MOST_WAITING = 200  # that are played of one worker, or each forecast would cost more as the backlog grows


class WorkerExtract(NamedTuple):
    """The cohort trees that some jobs would come to."""

    config: Configuration
    settings: Sequence[Object]
    workloads: Sequence[Workload]
    left_out: int  # of those that wait


class WorkerContents:
    """Its driver notes each change of the worker's Workloads, whoever made them."""

    def __init__(self) -> None:
        self._holders: defaultdict[str, dict[str, Workload]] = defaultdict(dict)  # by ClusterQueue
        self._waiting: defaultdict[str, dict[str, Workload]] = defaultdict(dict)  # by LocalQueue's key, oldest first

    def note(self, before: Workload | None, after: Workload | None) -> None:
        old, new = self._shelf(before), self._shelf(after)
        if before and old is not None and old is not new:
            del old[before.key]
        if after and new is not None:
            new[after.key] = after

    def _shelf(self, workload: Workload | None) -> dict[str, Workload] | None:
        if workload is None or workload.metadata.deletion_timestamp or phase_of(workload) is Phase.FINISHED:
            return None
        if phase_of(workload) is Phase.PENDING:
            return self._waiting[_local_queue(workload)] if workload.spec.active else None
        assert workload.status.admission
        return self._holders[workload.status.admission.cluster_queue]

    def extract(self, config: Configuration, settings: Sequence[Object], jobs: Iterable[Workload]) -> WorkerExtract:
        cohorts = {each.key: each for each in settings if isinstance(each, Cohort)}
        trees = {each.key: _tree_of(each, cohorts) for each in settings if isinstance(each, ClusterQueue)}
        reached = {each.key: trees.get(each.spec.cluster_queue) for each in settings if isinstance(each, LocalQueue)}
        wanted = {reached.get(_local_queue(each)) for each in jobs} - {None}
        holders = [each for name, tree in trees.items() if tree in wanted for each in self._holders[name].values()]
        lines = [self._waiting[key] for key, tree in reached.items() if tree in wanted and self._waiting[key]]
        waiting: list[Workload] = []
        for done, line in enumerate(sorted(lines, key=len)):  # each gets an equal part of what is left
            waiting += islice(line.values(), (MOST_WAITING - len(waiting)) // (len(lines) - done))
        return WorkerExtract(config, settings, holders + waiting, sum(map(len, lines)) - len(waiting))


def _local_queue(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{workload.spec.queue_name}"


def _tree_of(queue: ClusterQueue, cohorts: Mapping[str, Cohort]) -> tuple[str, str]:
    above = lineage(queue.spec.cohort_name, cohorts)
    return (Cohort.kind, above[-1]) if above else (ClusterQueue.kind, queue.key)
