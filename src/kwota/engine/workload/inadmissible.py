"""What keeps a Workload out of line before its pods or any policy are looked at."""

from collections.abc import Iterator

from kwota.api import keys
from kwota.api.status import Withheld, withheld
from kwota.api.workload import EVICTED, Workload
from kwota.engine.blockers import (
    BackOff,
    Blocker,
    ClusterQueueInactive,
    ClusterQueueMissing,
    LocalQueueInactive,
    LocalQueueMissing,
    NamespaceSelector,
    NotPending,
    QueueClosed,
)
from kwota.engine.cache.objects import Cache
from kwota.engine.model.infos import ClusterQueueInfo, LocalQueueInfo


def blockers_of(workload: Workload, local_queue: LocalQueueInfo, cache: Cache) -> Iterator[Blocker]:
    """The first is the one that its condition names."""
    queue, status = local_queue.queue, workload.status
    if why := withheld(workload, cache.config):
        yield NotPending(why, _detail(workload, why))
    if blocker := _local_queue_closed(local_queue):
        yield blocker
    if queue and (blocker := _cluster_queue_closed(queue)):
        yield blocker
    if status.requeue_state and status.requeue_state.requeue_at:
        yield BackOff(status.requeue_state.requeue_at)
    if queue and queue.obj and not cache.selects(queue, local_queue.namespace):
        namespace = cache.namespaces.get(local_queue.namespace)
        labels = namespace.metadata.labels if namespace else None
        yield NamespaceSelector(queue.name, queue.spec.namespace_selector, labels)


def takes_back_reservations(local_queue: LocalQueueInfo, queue: ClusterQueueInfo | None) -> QueueClosed | None:
    """A ClusterQueue that is inactive for any other cause than a stop or a deletion leaves them in place."""
    if blocker := _local_queue_closed(local_queue):
        return blocker
    assert queue, "a LocalQueue that exists leads to one"
    is_open = queue.obj and queue.spec.stop_policy == "None" and not queue.obj.metadata.deletion_timestamp
    return None if is_open else _cluster_queue_closed(queue)


def _detail(workload: Workload, why: Withheld) -> str:
    if why is Withheld.GATED:
        return workload.metadata.annotations[keys.ADMISSION_GATED_BY]
    if workload.spec.active:
        return ""
    evicted = workload.condition(EVICTED)  # which may be older, and have another cause
    return evicted.message if evicted and evicted.reason.startswith("Deactivated") else "The workload is deactivated"


def _local_queue_closed(local_queue: LocalQueueInfo) -> QueueClosed | None:
    if local_queue.obj is None:
        return LocalQueueMissing(local_queue.name)
    deleting = local_queue.obj.metadata.deletion_timestamp is not None
    if deleting or local_queue.bad_setting or local_queue.stop_policy != "None":
        return LocalQueueInactive(local_queue.name, deleting, local_queue.bad_setting, local_queue.stop_policy)
    return None


def _cluster_queue_closed(queue: ClusterQueueInfo) -> QueueClosed | None:
    if queue.obj is None:
        return ClusterQueueMissing(queue.name)
    return ClusterQueueInactive(queue.name, queue.inactive, queue.spec.stop_policy) if queue.inactive else None
