"""Which pods and StatefulSets make up each pod group."""

from collections.abc import Mapping

from kwota.api import keys
from kwota.api.unstructured import metadata_of
from kwota.api.workload import EVICTED, Workload
from kwota.jobs.framework.actions import Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import workload_name
from kwota.jobs.framework.stored import POD_GROUP, JobKey, ReverseIndex, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import STATEFUL_SET
from kwota.jobs.pods.groups import LabelledPodGroup, PodGroup
from kwota.jobs.pods.statefulsets import StatefulSetJob


class PodDirectory:
    """The part of the `Directory` that knows the kinds which cannot be suspended, and are queued by their pods."""

    def __init__(
        self, cluster: ClusterFacts, objects: Mapping[Kind, Mapping[str, Stored]], workloads: Mapping[str, Workload]
    ) -> None:
        self._cluster, self._objects, self._workloads = cluster, objects, workloads
        self._pods = ReverseIndex[JobKey, str]()
        self._stateful_sets = ReverseIndex[JobKey, str]()

    def object_changed(self, kind: Kind, stored: Stored, *, present: bool) -> list[JobKey]:
        """The jobs that it was and is a part of."""
        if kind is STATEFUL_SET:
            group = self._group_of_set(stored.namespace, stored.name, stored.uid)
            return self._stateful_sets.file(stored.key, group if present else None)
        return self._pods.file(stored.key, self._job_of_pod(stored) if present else None)

    def has_members(self, job_key: JobKey) -> bool:
        return bool(self._pods[job_key] or self._stateful_sets[job_key])

    def only_makes_pods(self, kind: Kind) -> bool:
        """Such an object has no life cycle apart from that of its pod group."""
        return kind is STATEFUL_SET

    def target_of(self, job_key: JobKey) -> Target | None:
        """The StatefulSet if there is one, or else the first pod."""
        for kind, index in ((STATEFUL_SET, self._stateful_sets), (POD, self._pods)):
            for key in index[job_key]:
                return Target(kind, metadata_of(self._objects[kind][key].read()))
        return None

    def group(self, job_key: JobKey) -> PodGroup | None:
        """None once nothing is left of it."""
        name = job_key.key.partition("/")[2]
        pods = [self._objects[POD][key].read() for key in self._pods[job_key]]
        for key in self._stateful_sets[job_key]:
            doc = self._objects[STATEFUL_SET][key].read()
            if STATEFUL_SET.gates_pods(doc) and "deletionTimestamp" not in doc["metadata"]:
                return StatefulSetJob(name, doc, pods, self._cluster)
        return LabelledPodGroup(name, pods, self._workloads.get(job_key.key), self._cluster) if pods else None

    def was_a_groups(self, workload: Workload) -> bool:
        """Whether the Workload was made for a pod group, of kinds that we watch."""
        meta = workload.metadata
        if meta.controller or keys.IS_GROUP_WORKLOAD not in meta.annotations or not meta.owner_references:
            return False
        if keys.JOB_UID in meta.labels and STATEFUL_SET not in self._objects:
            return all(POD.is_target_of(owner) for owner in meta.owner_references)
        return all(POD.is_target_of(owner) or STATEFUL_SET.is_target_of(owner) for owner in meta.owner_references)

    def awaits_new_pods(self, workload: Workload) -> bool:
        """Whether we evicted a serving group whose StatefulSet, not queued itself, is about to make its pods again."""
        meta = workload.metadata
        if keys.JOB_UID in meta.labels or meta.deletion_timestamp or not workload.holds(EVICTED):
            return False
        return any(STATEFUL_SET.is_target_of(owner) for owner in meta.owner_references)

    def _job_of_pod(self, pod: Stored) -> JobKey | None:
        meta, owner = metadata_of(pod.read()), pod.controller
        if meta.labels.get(keys.MANAGED) != "true":
            return None
        if pod.group:
            return JobKey(POD_GROUP, f"{pod.namespace}/{pod.group}")
        of_set = meta.annotations.get(keys.SUSPENDING_PARENT) == STATEFUL_SET.framework
        if of_set and owner and STATEFUL_SET in self._objects and STATEFUL_SET.is_target_of(owner):
            return self._group_of_set(pod.namespace, owner.name, owner.uid)
        return JobKey(POD.framework, pod.key)

    def _group_of_set(self, namespace: str, name: str, uid: str) -> JobKey:
        """Older versions of Kueue left the uid out of the name."""
        config = self._cluster.config
        legacy = self._workloads.get(f"{namespace}/{workload_name(STATEFUL_SET, name, '', config)}")
        if legacy and any(owner.uid == uid for owner in legacy.metadata.owner_references):
            return JobKey(POD_GROUP, legacy.key)
        return JobKey(POD_GROUP, f"{namespace}/{workload_name(STATEFUL_SET, name, uid, config)}")
