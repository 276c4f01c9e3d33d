"""A pod that is queued itself: as a job of its own, or as a member of a group."""

from datetime import datetime, timedelta
from functools import lru_cache

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.device_claims import claimed_templates
from kwota.api.pods import Pod, PodSpec, held_requests, pod_requests
from kwota.api.quantity import Amounts
from kwota.api.run_time import own_limit
from kwota.api.unstructured import Doc, annotations_of, dig, merge_patch, metadata_of, put, true_condition
from kwota.api.workload import PodSet, Workload
from kwota.jobs.catalogue import is_enabled
from kwota.jobs.framework.actions import Action, DeletePod, Notify, PatchJob, Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import WORKLOAD_DELETED, Job, started
from kwota.jobs.framework.templates import (
    PodSetInfo,
    for_workload,
    gated,
    has_gate,
    placed,
    pod_set_infos,
    same_fields,
    template_of,
)
from kwota.jobs.framework.topology import topology_request
from kwota.jobs.kind import Outcome, Role
from kwota.jobs.kinds.pod import POD, role_hash


class QueuedPod:
    """What the life cycle reads of one pod, and the writes that start and stop it."""

    def __init__(self, doc: Doc) -> None:
        self.doc = doc
        self.metadata = meta = metadata_of(doc)
        self.target = Target(POD, meta)
        self.role = role_hash(doc)
        phase = dig(doc, "status", "phase")
        self.succeeded = phase == "Succeeded"
        self.ended = phase in ("Succeeded", "Failed")
        self.deleted = meta.deletion_timestamp is not None
        self.gated = has_gate(doc, keys.ADMISSION_GATE)
        self.pinned = keys.MANAGED in meta.finalizers

    @property
    def live(self) -> bool:
        """It runs, or will once it is let go."""
        return not self.ended and not self.deleted

    @property
    def active(self) -> bool:
        """A deleted pod runs on until its kubelet cuts the grace period to zero."""
        if self.ended or self.gated:
            return False
        graceful = dig(self.doc, "spec", "nodeName") and dig(self.doc, "metadata", "deletionGracePeriodSeconds")
        return not self.deleted or bool(graceful)

    @property
    def is_known_to_be_over(self) -> bool:
        """One that says it runs, with no node whose kubelet could have said otherwise, is taken at its word."""
        unconfirmed = dig(self.doc, "status", "phase") == "Running" and not dig(self.doc, "spec", "nodeName")
        return not (self.live or self.active or unconfirmed)

    @property
    def ready(self) -> bool:
        return self.live and true_condition(self.doc, "Ready") is not None

    @property
    def requests(self) -> Amounts:
        """While it is being resized, the larger of its two sizes."""
        return held_requests(msgspec.convert(self.doc, Pod))

    @property
    def ended_by_itself(self) -> bool | None:
        """Whether its containers had ended before it was deleted. None if its status does not tell."""
        if self.metadata.deletion_timestamp is None:
            return True
        grace = timedelta(seconds=dig(self.doc, "metadata", "deletionGracePeriodSeconds", default=0))
        containers = dig(self.doc, "status", "containerStatuses", default=())
        ends = [
            datetime.fromisoformat(end)
            for each in containers
            if (end := dig(each, "state", "terminated", "finishedAt"))
        ]
        asked_at = self.metadata.deletion_timestamp - grace
        return None if not ends or max(ends) == asked_at else max(ends) < asked_at

    def needs_quota(self, config: Configuration) -> bool:
        return self.active and not (self.deleted and config.enabled("FastQuotaReleaseInPodIntegration"))

    def claimed(self, cluster: ClusterFacts) -> bool:
        """Whether it may run only with quota. Its `managed` label can be a leftover in a template or a copy."""
        meta, config = self.metadata, cluster.config
        asked = config.queues_job(meta.labels)
        was_held = asked and keys.ROLE_HASH in meta.annotations and is_enabled(POD, config)
        return self.gated or bool(was_held and cluster.manages_namespace(meta.namespace))

    def patch(self, doc: Doc, starts: Workload | None = None) -> list[Action]:
        return [PatchJob(self.target, patch, starts=starts)] if (patch := merge_patch(self.doc, doc)) else []

    def start(self, workload: Workload, info: PodSetInfo, *, first: bool = True) -> list[Action]:
        """Unless it is among the `first` of its job, a refusal is no cause to stop those that run."""
        patch = merge_patch(self.doc, gated(placed(self.doc, info), keys.ADMISSION_GATE, False))
        return [PatchJob(self.target, patch, starts=workload if first else None), started(self.target, workload)]

    def stop(self, reason: str, message: str, *, even_gated: bool) -> list[Action]:
        """A pod cannot be gated again."""
        if not self.live or (self.gated and not even_gated):
            return []
        return [DeletePod(self.target, reason, message), Notify(self.target, "Stopped", message)]

    def release(self) -> list[Action]:
        if not self.pinned:
            return []
        others = [name for name in self.metadata.finalizers if name != keys.MANAGED]
        return self.patch(put(self.doc, ("metadata", "finalizers"), others))


def pod_set_of(template: Doc, role: Role, config: Configuration) -> PodSet:
    """From a pod or a template. Its labels and annotations stay behind."""
    spec = for_workload({"spec": template.get("spec") or {}})
    return PodSet(
        name=role.name,
        count=role.count,
        template=msgspec.Raw(msgspec.json.encode(spec)),
        topology_request=topology_request(annotations_of(template), role, config),
    )


def covers(pod_set: PodSet, template: Doc, *, running: bool) -> bool:
    """Whether the pod set pays for such a pod. Its image may change, and once it runs it may shrink."""
    if not covers_claims(pod_set, template):
        return False
    paid, asked = _paid(pod_set.template_json), requests_of(template)
    return all(amount <= paid.get(name, 0) for name, amount in asked.items()) if running else asked == paid


def covers_claims(pod_set: PodSet, template: Doc) -> bool:
    claimed = claimed_templates(template)
    return not claimed or claimed <= claimed_templates(template_of(pod_set))


@lru_cache(maxsize=64)  # every pod of a role is compared with it
def _paid(template: bytes) -> Amounts:
    return requests_of(msgspec.json.decode(template))


def requests_of(template: Doc) -> Amounts:
    """Without the overhead, which the API server adds to a pod but not to a template."""
    return pod_requests(msgspec.convert(put(template.get("spec") or {}, ("overhead",), None), PodSpec))


class SinglePod(Job):
    """A pod that is a job of its own."""

    def __init__(self, doc: Doc, cluster: ClusterFacts) -> None:
        self._pod = QueuedPod(doc)
        super().__init__(self._pod.target, cluster)

    @property
    def managed(self) -> bool:
        return self._pod.claimed(self.cluster)

    @property
    def running(self) -> bool:
        return self._pod.live and not self._pod.gated

    @property
    def waiting(self) -> bool:
        return self._pod.gated

    @property
    def active(self) -> bool:
        return self._pod.needs_quota(self.cluster.config)

    def is_ready(self, workload: Workload) -> bool:
        return self._pod.ready

    @property
    def outcome(self) -> Outcome | None:
        pod = self._pod
        return Outcome(pod.succeeded, dig(pod.doc, "status", "message", default="")) if pod.ended else None

    def pod_sets(self) -> tuple[PodSet, ...]:
        role = Role(name="main", count=1, path=(), index_label=keys.GROUP_POD_INDEX)
        return (pod_set_of(self._pod.doc, role, self.cluster.config),)

    def fits(self, workload: Workload) -> bool:
        pod_set, *others = workload.spec.pod_sets
        if others or pod_set.count != 1 or not covers(pod_set, self._pod.doc, running=self.running):
            return False
        if self.running and workload.status.admission:
            return True
        steering = () if self.prebuilt or workload.status.admission else ("nodeSelector", "affinity", "tolerations")
        same_limit = own_limit(workload) == self.time_limit
        return same_limit and same_fields(self._pod.doc, template_of(pod_set), steering)

    def start(self, workload: Workload) -> list[Action]:
        return self._pod.start(workload, pod_set_infos(workload, self.cluster)[workload.spec.pod_sets[0].name])

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        return self._pod.stop(reason, message, even_gated=reason == WORKLOAD_DELETED)

    def release(self) -> list[Action]:
        return self._pod.release()
