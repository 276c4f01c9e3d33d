"""Which stored jobs, pods and Workloads belong together, and so whose life cycle must run when one changes."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from kwota.api import keys
from kwota.api.charges import unpaid
from kwota.api.meta import ObjectMeta
from kwota.api.slices import is_marked_elastic, key_on_pods
from kwota.api.status import Phase, holds_quota, phase_of
from kwota.api.unstructured import Doc, metadata_of
from kwota.api.workload import Workload
from kwota.jobs.catalogue import cleans_up, is_listed, queued_owner
from kwota.jobs.framework.actions import Action, Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import Job
from kwota.jobs.framework.job_pods import JobPod
from kwota.jobs.framework.lifecycle import reconcile, reconcile_child
from kwota.jobs.framework.stored import LONE_WORKLOAD, POD_GROUP, JobKey, ReverseIndex, Stored
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.framework.workloads import abandon, ownerless, reprice, workload_class
from kwota.jobs.kind import Adapter, Kind
from kwota.jobs.kinds.rayservice import RAY_SERVICE
from kwota.jobs.pods.directory import PodDirectory
from kwota.jobs.pods.groups import awaiting_pods
from kwota.jobs.pods.single import SinglePod
from kwota.jobs.ray_services.directory import ServiceDirectory


class Directory:
    """Turns a change to a stored object into the jobs that it concerns, and a job into what to do next.

    It reads the mappings it is given, which are by "namespace/name", and must be told of each change to them.
    """

    def __init__(
        self,
        cluster: ClusterFacts,
        objects: Mapping[Kind, Mapping[str, Stored]],
        workloads: Mapping[str, Workload],
        unreadable_workloads: Container[str] = (),
    ) -> None:
        self.cluster = cluster
        self._objects = objects
        self._kinds = {kind.framework: kind for kind in objects}
        self._workloads = workloads
        self._unreadable = unreadable_workloads
        self._controlled = ReverseIndex[str, str]()  # Workloads, by their controller's uid
        self._children = ReverseIndex[str, JobKey]()  # jobs, likewise
        self._prebuilt_for = ReverseIndex[str, JobKey]()  # jobs and pods, by the key of their prebuilt Workload
        self._slices = ReverseIndex[str, str]()  # those that hold quota, by the key on their pods
        self._pods = PodDirectory(cluster, objects, workloads)
        self._services = ServiceDirectory(cluster, objects, workloads, self._children, self._controlled)
        self._repricing: set[str] = set()

    def object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> list[JobKey]:
        stored = after or before
        assert stored is not None
        job_key = JobKey(kind.framework, stored.key)
        self._prebuilt_for.file(job_key, f"{stored.namespace}/{after.prebuilt}" if after and after.prebuilt else None)
        if isinstance(kind, Adapter):
            self._children.file(job_key, after.controller.uid if after and after.controller else None)
            job_keys = [job_key, *self._services.concerned_by(kind, before, after), *self._sized_through(kind, stored)]
        else:
            job_keys = self._pods.object_changed(kind, stored, present=after is not None)
        return job_keys if after else job_keys + [JobKey(LONE_WORKLOAD, key) for key in self._controlled[stored.uid]]

    def workload_changed(self, before: Workload | None, after: Workload | None) -> list[JobKey]:
        workload = after or before
        assert workload is not None
        key, controller = workload.key, after.metadata.controller if after else None
        uids = self._controlled.file(key, controller.uid if controller else None)
        job_keys = [*self._prebuilt_for[key], *(child for uid in uids for child in self._children[uid])]
        for version in (before, after):
            if version and (owner := self.controller_of(version)):
                job_keys.append(JobKey(owner[0].framework, owner[1]))
                job_keys += self._services.concerned_by(owner[0], self._objects[owner[0]].get(owner[1]))
        job_keys += self._pods.workload_changed(workload, present=after is not None)
        group = JobKey(POD_GROUP, key)
        if self._pods.has_members(group) or keys.IS_GROUP_WORKLOAD in workload.metadata.annotations:
            job_keys.append(group)
        has_quota = after is not None and holds_quota(after)
        if keys.ELASTIC in workload.metadata.annotations or (before and keys.ELASTIC in before.metadata.annotations):
            self._slice_changed(workload, has_quota)
        elif not has_quota:
            self.cluster.job_pods.forget(key)
        if after is None:
            self._repricing.discard(key)
        elif key in self._repricing or self._unowned(after):
            job_keys.append(JobKey(LONE_WORKLOAD, key))
        return job_keys

    def _slice_changed(self, workload: Workload, has_quota: bool) -> None:
        on_pods = key_on_pods(workload)
        self._slices.file(workload.key, on_pods if has_quota and is_marked_elastic(workload.metadata) else None)
        if not self._slices[on_pods]:
            self.cluster.job_pods.forget(on_pods)

    def job_pod_changed(self, before: JobPod | None, after: JobPod | None) -> list[JobKey]:
        if before == after:
            return []
        self.cluster.job_pods.replace(before, after)
        job_keys = []
        for pod in filter(None, (before, after)):
            if slices := [self._workloads[key] for key in self._slices[pod.workload]]:  # each of its pods counts
                job_keys += [job_key for each in slices for job_key in self.workload_changed(each, each)]
            elif (workload := self._workloads.get(pod.workload)) is None:
                self.cluster.job_pods.forget(pod.workload)
            elif self._needs_a_look(workload, pod, pod is after):
                job_keys += self.workload_changed(workload, workload)
        return job_keys

    def _needs_a_look(self, workload: Workload, pod: JobPod, present: bool) -> bool:
        """Most news of a running job's pods needs none."""
        if not present:
            return not self.cluster.job_pods.has_any(workload)
        if phase_of(workload) is Phase.STOPPING or workload.metadata.deletion_timestamp:
            return not pod.deleted
        return bool(unpaid(dict(pod.requests), workload, pod.pod_set, self.cluster.config))

    def controller_of(self, workload: Workload) -> tuple[Kind, str] | None:
        """The kind and key of the job or pod that controls a Workload, if that kind is ours to run."""
        if controller := workload.metadata.controller:
            for kind in self._objects:
                if kind.is_target_of(controller) and not self._pods.only_makes_pods(kind):
                    return kind, f"{workload.metadata.namespace}/{controller.name}"
        return None

    def _unowned(self, workload: Workload) -> list[Action]:
        controller, owner = workload.metadata.controller, self.controller_of(workload)
        if controller and owner:
            stored = self._objects[owner[0]].get(owner[1])
            exists = stored and stored.uid == controller.uid
            is_kept = exists or self._services.awaits_cleanup(owner[0], controller.uid)
            return [] if is_kept else abandon(workload, self.cluster)
        return [] if workload.metadata.owner_references else ownerless(workload, self.cluster)

    def reprice(self, workloads: Iterable[Workload], classes: Container[str] | None = None) -> list[JobKey]:
        """The values of these WorkloadPriorityClasses may have changed. None stands for all."""
        workloads = (each for each in workloads if classes is None or workload_class(each) in classes)
        stale = [workload.key for workload in workloads if reprice(workload, self.cluster)]
        self._repricing.update(stale)
        return [JobKey(LONE_WORKLOAD, key) for key in stale]

    def suspendable_jobs(self) -> Iterator[JobKey]:
        """The objects may change while this is read."""
        for kind, objects in self._objects.items():
            if isinstance(kind, Adapter):
                yield from (JobKey(kind.framework, key) for key in list(objects))

    def jobs_with_runtimes(self) -> list[JobKey]:
        kinds = (kind for kind in self._objects if kind.runtime_kinds)
        return [JobKey(kind.framework, key) for kind in kinds for key in self._objects[kind]]

    def suspendable(self, job_key: JobKey) -> Stored | None:
        kind = self._kinds.get(job_key.sort)
        return self._objects[kind].get(job_key.key) if isinstance(kind, Adapter) else None

    def target_of(self, job_key: JobKey) -> Target | None:
        """The object on which users would look for news of the job."""
        if job := self.suspendable(job_key):
            return Target(self._kinds[job_key.sort], metadata_of(job.read()))
        return self._pods.target_of(job_key)

    def plan(self, job_key: JobKey, owners: Sequence[ObjectMeta] = ()) -> list[Action]:
        """What to do next. `owners` is the chain of a suspendable job's controllers, nearest first."""
        if job_key.is_workload:
            return self._plan_workload(job_key.key)
        if job_key.sort == POD_GROUP:
            return self._plan_group(job_key)
        kind = self._kinds[job_key.sort]
        stored = self._objects[kind].get(job_key.key)
        if stored is None:
            return []
        if not isinstance(kind, Adapter):
            return self._run(SinglePod(stored.read(), self.cluster)) if self._pods.has_members(job_key) else []
        job = self._services.job(stored) if kind is RAY_SERVICE else SuspendableJob(kind, stored.read(), self.cluster)
        job.parts = self._parts_of(kind, stored) if job.is_elastic else ()
        owner = queued_owner(job.metadata, owners, self.cluster.config)
        if owner and not self._controlled[stored.uid]:
            if owner is owners[0] and self._services.is_cluster_of_a_service(kind, stored):
                return self._services.plan_cluster(stored, owner)
            needs_no_admission = self._exempt(owner) or cleans_up(job.metadata, owners[0])
            return [] if needs_no_admission else reconcile_child(job, self.controlled_by(owner.uid))
        if job.leaving and self._services.awaits_cleanup(kind, stored.uid):
            return []
        return self._run(job) if is_listed(kind, self.cluster.config) or self._controlled[stored.uid] else []

    def _sized_through(self, kind: Adapter, part: Stored) -> list[JobKey]:
        """The job that takes its size from this object, if its kind can."""
        if (maker := part.controller) is None:
            return []
        kinds = (each for each in self._objects if isinstance(each, Adapter))
        owners = (each for each in kinds if each.elastic and each.elastic.through is kind and each.is_target_of(maker))
        return [JobKey(each.framework, f"{part.namespace}/{maker.name}") for each in owners]

    def _parts_of(self, kind: Adapter, job: Stored) -> list[Doc]:
        """Leaves out those that are being deleted, or have a Workload of their own."""
        through = kind.elastic and kind.elastic.through
        children = (self.suspendable(each) for each in self._children[job.uid] if self._kinds[each.sort] is through)
        parts = (each.read() for each in children if each and not self._controlled[each.uid])
        return [part for part in parts if not metadata_of(part).deletion_timestamp]

    def _exempt(self, owner: ObjectMeta) -> bool:
        """Such an owner never gets a Workload, so its parts have no admission to wait for."""
        found = ((kind, objects.get(f"{owner.namespace}/{owner.name}")) for kind, objects in self._objects.items())
        return any(stored and stored.uid == owner.uid and kind.exempt(stored.read()) for kind, stored in found)

    def controlled_by(self, uid: str) -> list[Workload]:
        return [self._workloads[key] for key in self._controlled[uid]]

    def _run(self, job: Job, *, controls: bool = True) -> list[Action]:
        key = f"{job.metadata.namespace}/{job.workload_name}"
        if key in self._unreadable and key not in self._workloads:
            return []
        workloads = self.controlled_by(job.metadata.uid) if controls else []
        if key in self._workloads and not any(workload.key == key for workload in workloads):
            workloads.append(self._workloads[key])
        return reconcile(job, workloads)

    def _plan_group(self, job_key: JobKey) -> list[Action]:
        if group := self._pods.group(job_key):
            return self._run(group, controls=False)
        workload = self._workloads.get(job_key.key)
        if workload is None or not self._pods.was_a_groups(workload):
            return []
        if self._pods.awaits_new_pods(workload):
            return [] if self.cluster.is_on_a_worker(workload) else awaiting_pods(workload)
        return abandon(workload, self.cluster)

    def _plan_workload(self, key: str) -> list[Action]:
        if (workload := self._workloads.get(key)) is None:
            return []
        if key in self._repricing and (actions := reprice(workload, self.cluster)):
            return actions
        self._repricing.discard(key)
        return self._unowned(workload)
