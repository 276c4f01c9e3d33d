"""Which pods, StatefulSets and LeaderWorkerSets make up each pod group."""

from collections.abc import Mapping

from kwota.api import keys
from kwota.api.meta import ObjectMeta
from kwota.api.unstructured import metadata_of
from kwota.api.workload import EVICTED, Workload
from kwota.jobs.framework.actions import Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import POD_GROUP, JobKey, ReverseIndex, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import STATEFUL_SET
from kwota.jobs.pods.groups import LabelledPodGroup, PodGroup
from kwota.jobs.pods.leader_groups import GroupPlace, LeaderGroup, LeaderGroups, is_of_a_leader_group, place_of_pod
from kwota.jobs.pods.set_groups import SetGroups, is_of_a_set
from kwota.jobs.pods.statefulsets import StatefulSetJob


class PodDirectory:
    """The part of the `Directory` that knows the kinds which cannot be suspended, and are queued by their pods."""

    def __init__(
        self, cluster: ClusterFacts, objects: Mapping[Kind, Mapping[str, Stored]], workloads: Mapping[str, Workload]
    ) -> None:
        self._cluster, self._objects, self._workloads = cluster, objects, workloads
        self._pods = ReverseIndex[JobKey, str]()
        self._stateful_sets = ReverseIndex[JobKey, str]()
        self._set_groups = SetGroups(cluster.config, objects.get(STATEFUL_SET, {}), objects.get(POD, {}), workloads)
        self._leader_groups = LeaderGroups(cluster.config, objects.get(LEADER_WORKER_SET, {}), objects.get(POD, {}))

    def object_changed(self, kind: Kind, stored: Stored, *, present: bool) -> list[JobKey]:
        """The jobs that it was and is a part of."""
        if kind is STATEFUL_SET:
            return self._file_set(stored.key)
        if kind is LEADER_WORKER_SET:
            return self._move_along(self._leader_groups.set_changed(stored.key))
        meta = metadata_of(stored.read()) if present else None
        leader_groups = self._move_along(self._leader_groups.pod_changed(stored, meta))
        set_key = self._set_groups.pod_changed(stored, meta)
        job_key = self._job_of_pod(stored, meta) if meta else None
        return self._pods.file(stored.key, job_key) + self._file_set(set_key) + leader_groups

    def workload_changed(self, workload: Workload, *, present: bool) -> list[JobKey]:
        return self._file_set(self._set_groups.workload_changed(workload, present=present))

    def has_members(self, job_key: JobKey) -> bool:
        return bool(self._pods[job_key] or self._stateful_sets[job_key] or self._leader_groups.place_of(job_key))

    def only_makes_pods(self, kind: Kind) -> bool:
        """Such an object has no life cycle apart from that of its pod group."""
        return kind in (STATEFUL_SET, LEADER_WORKER_SET)

    def target_of(self, job_key: JobKey) -> Target | None:
        """The set if there is one, or else the first pod."""
        if place := self._leader_groups.place_of(job_key):
            return Target(LEADER_WORKER_SET, metadata_of(self._objects[LEADER_WORKER_SET][place.set_key].read()))
        for kind, index in ((STATEFUL_SET, self._stateful_sets), (POD, self._pods)):
            for key in index[job_key]:
                return Target(kind, metadata_of(self._objects[kind][key].read()))
        return None

    def group(self, job_key: JobKey) -> PodGroup | None:
        """None once nothing is left of it."""
        name = job_key.key.partition("/")[2]
        pods = [self._objects[POD][key].read() for key in self._pods[job_key]]
        if place := self._leader_groups.place_of(job_key):
            doc = self._objects[LEADER_WORKER_SET][place.set_key].read()
            return LeaderGroup(name, doc, place.number, pods, self._cluster)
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
        kinds: list[Kind] = [POD]
        if keys.JOB_UID not in meta.labels or STATEFUL_SET in self._objects:
            kinds.append(STATEFUL_SET)
        if LEADER_WORKER_SET in self._objects and keys.COMPONENT_INDEX in meta.annotations:
            kinds += [LEADER_WORKER_SET, STATEFUL_SET]  # the pods of a deleted set add their StatefulSets as owners
        return all(any(kind.is_target_of(owner) for kind in kinds) for owner in meta.owner_references)

    def awaits_new_pods(self, workload: Workload) -> bool:
        """Whether we evicted a serving group whose StatefulSet, not queued itself, is about to make its pods again."""
        meta = workload.metadata
        if keys.JOB_UID in meta.labels or meta.deletion_timestamp or not workload.holds(EVICTED):
            return False
        return any(STATEFUL_SET.is_target_of(owner) for owner in meta.owner_references)

    def _job_of_pod(self, pod: Stored, meta: ObjectMeta) -> JobKey | None:
        if meta.labels.get(keys.MANAGED) != "true":
            return None
        if pod.group:
            return JobKey(POD_GROUP, f"{pod.namespace}/{pod.group}")
        if is_of_a_leader_group(meta) and LEADER_WORKER_SET in self._objects:  # it waits until its group is known
            place = place_of_pod(meta)
            return self._leader_groups.key_of(place) if place else None
        owner = pod.controller
        if is_of_a_set(meta) and owner and STATEFUL_SET in self._objects and STATEFUL_SET.is_target_of(owner):
            return JobKey(POD_GROUP, self._set_groups.workload_key(pod.namespace, owner.name, owner.uid))
        return JobKey(POD.framework, pod.key)

    def _move_along(self, groups: dict[GroupPlace, list[JobKey]]) -> list[JobKey]:
        """Pods that name no group yet follow their place in a LeaderWorkerSet, whose key may be new."""
        for place, job_keys in groups.items():
            for key in self._leader_groups.members(place) if job_keys else ():
                if (pod := self._objects[POD].get(key)) and not pod.group:
                    self._pods.file(key, self._leader_groups.key_of(place))
        return [job_key for job_keys in groups.values() for job_key in job_keys]

    def _file_set(self, key: str | None) -> list[JobKey]:
        """The groups that it was and is in. Its pods that name no group yet move along."""
        if key is None or STATEFUL_SET not in self._objects:
            return []
        stored = self._objects[STATEFUL_SET].get(key)
        group = None
        if stored:
            group = JobKey(POD_GROUP, self._set_groups.workload_key(stored.namespace, stored.name, stored.uid))
        groups = self._stateful_sets.file(key, group)
        if len(groups) == 2:
            for pod in [self._objects[POD][each] for each in self._pods[groups[0]]]:
                self._pods.file(pod.key, self._job_of_pod(pod, metadata_of(pod.read())))
        return groups
