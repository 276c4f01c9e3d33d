"""The manager and the worker each count which pods of a group are done, and the two counts may differ."""

from collections import Counter

from kwota.api import keys
from kwota.api.unstructured import Doc, annotations_of, parse_count, put
from kwota.api.workload import Workload
from kwota.checks.multikueue.job import FleetJob
from kwota.jobs.pods.groups import done_with_their_work
from kwota.jobs.pods.single import QueuedPod

_SIZE = ("metadata", "annotations", keys.GROUP_SIZE)


def _on_the_manager(job: FleetJob) -> list[QueuedPod]:
    """With those that are being deleted, since one that is done keeps its place."""
    return [QueuedPod(stored.read()) for stored in job.facts.originals[job.key].values()]


def _count_as_done(pods: list[QueuedPod], workload: Workload) -> set[QueuedPod]:
    return done_with_their_work([p for p in pods if p.metadata.annotations.get(keys.GROUP_SERVING) != "true"], workload)


def _done_in_vain(job: FleetJob, worker: str, offer: Workload) -> Counter[str]:
    """By role, the pods that are done on the worker but never will be on the manager, where they were deleted first."""
    counting = {pod.metadata.uid for pod in _on_the_manager(job) if pod.live or pod.succeeded}
    done = _count_as_done([QueuedPod(copy) for copy in job.copies_on(worker).values()], offer)
    # Kueue notes no UID on the copy of a pod.
    origins = ((pod.role, pod.metadata.annotations.get(keys.ORIGIN_UID)) for pod in done)
    return Counter(role for role, uid in origins if uid and uid not in counting)


def members_to_send(job: FleetJob, worker: str, workload: Workload, offer: Workload) -> dict[str, Doc]:
    """The successor of a pod that is done in vain finds no place there, and waits for the next dispatch."""
    if not (lacking := job.lacking_on(worker)):
        return {}
    copies, taken = job.facts.copies[job.key, worker], _done_in_vain(job, worker, offer)
    done = _count_as_done(_on_the_manager(job), workload)
    done_elsewhere = sum(f"{job.key.namespace}/{pod.metadata.name}" not in copies for pod in done)
    members = {}
    for key, doc in lacking.items():
        if taken[role := QueuedPod(doc).role] > 0:
            taken[role] -= 1
        else:  # the worker must not wait for the pods that succeeded in an earlier dispatch
            size = parse_count(annotations_of(doc).get(keys.GROUP_SIZE, "")) or 0
            members[key] = put(doc, _SIZE, str(size - done_elsewhere)) if 0 < done_elsewhere < size else doc
    return members
