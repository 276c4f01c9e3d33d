"""The pods that operators make for started jobs. A Workload keeps its quota for as long as any of them exists."""

import sys
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.node_pods import Requests, shared_requests
from kwota.api.pods import Pod
from kwota.api.slices import key_on_pods, named_by_pod
from kwota.api.workload import Workload
from kwota.jobs.kinds.ray import requests_to_charge

# A pod that is queued itself is a job, or a member of one, and has a life cycle of its own.
JOB_POD_LABELS = f"{keys.POD_SET},{keys.MANAGED}!=true"


class JobPod(msgspec.Struct, frozen=True, gc=False):
    """A pod that holds resources, or will."""

    namespace: str
    name: str
    uid: str
    workload: str  # its `key_on_pods`
    pod_set: str
    requests: Requests
    running: bool
    deleted: bool
    resized: bool  # perhaps
    controller: OwnerReference | None
    # Only for the pods of an elastic job.
    gated: Pod | None = None  # the whole pod, for as long as it waits for quota
    ready: bool = False

    @property
    def metadata(self) -> ObjectMeta:
        return ObjectMeta(name=self.name, namespace=self.namespace, uid=self.uid)


def job_pod_of(pod: Pod) -> JobPod | None:
    """None for a pod that holds nothing, or is no started job's."""
    meta, running = pod.metadata, pod.status.phase == "Running"
    workload, pod_set = named_by_pod(meta), meta.labels.get(keys.POD_SET)
    if not workload or not pod_set or meta.labels.get(keys.MANAGED) == "true" or pod.status.finished:
        return None
    deleted = meta.deletion_timestamp is not None
    if deleted and not running and not pod.spec.node_name:
        return None
    key, requests = sys.intern(f"{meta.namespace}/{workload}"), shared_requests(tuple(requests_to_charge(pod).items()))
    found = JobPod(
        meta.namespace, meta.name, meta.uid, key, pod_set, requests, running, deleted, was_edited(meta), meta.controller
    )
    if keys.SLICE_NAME not in meta.annotations:
        return found
    is_gated = any(gate.name == keys.ELASTIC_GATE for gate in pod.spec.scheduling_gates)
    ready = not deleted and (condition := pod.status.condition("Ready")) is not None and condition.status == "True"
    return replace(found, gated=pod if is_gated else None, ready=ready)


def was_edited(pod: ObjectMeta) -> bool:
    """Whether its spec has changed more often than the removal of our own gates explains."""
    our_gates = (keys.MANAGED in pod.labels) + (not pod.annotations.keys().isdisjoint(keys.TOPOLOGY_REQUESTS))
    return pod.generation > 1 + our_gates + (keys.SLICE_NAME in pod.annotations)


def _is_another_of_its_kind(maker: OwnerReference, job: OwnerReference) -> bool:
    return maker.uid != job.uid and (maker.api_version, maker.kind) == (job.api_version, job.kind)


class JobPodIndex:
    """All job pods, by their Workload."""

    def __init__(self) -> None:
        self._by_workload: dict[str, dict[str, JobPod]] = {}
        self.expected: set[str] = set()  # the `key_on_pods` of jobs that have only just been started or stopped

    def of(self, workload: Workload) -> list[JobPod]:
        return list(self._own(workload)) if self._by_workload else []

    def has_any(self, workload: Workload) -> bool:
        return bool(self._by_workload) and any(self._own(workload))

    def _own(self, workload: Workload) -> Iterator[JobPod]:
        """A copy of a started job passes the original's marks on to its own pods."""
        job = workload.metadata.controller
        for pod in self._by_workload.get(key_on_pods(workload), {}).values():
            if not (job and pod.controller and _is_another_of_its_kind(pod.controller, job)):
                yield pod

    def has_seen_any(self, workload: Workload) -> bool:
        """Since it was admitted, or since this process began."""
        return key_on_pods(workload) in self._by_workload

    def may_yet_come(self, workload: Workload) -> bool:
        """An operator may be making its first pod even as the job is stopped, and nothing stored shows that."""
        return bool(self.expected) and key_on_pods(workload) in self.expected and not self.has_seen_any(workload)

    def replace(self, before: JobPod | None, after: JobPod | None) -> None:
        if before:
            del self._by_workload[before.workload][before.uid]
        if after:
            self._by_workload.setdefault(after.workload, {})[after.uid] = after

    def forget(self, key: str) -> None:
        """The Workload is gone or holds no quota."""
        if not self._by_workload.get(key, True):
            del self._by_workload[key]
