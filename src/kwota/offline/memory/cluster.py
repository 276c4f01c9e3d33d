"""The engine and the real job life cycle, joined in memory."""

from collections.abc import Callable, Iterable
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from kwota.api.cluster import Namespace
from kwota.api.meta import Object, ObjectMeta
from kwota.api.pods import Pod
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.runtimes import Runtime
from kwota.api.unstructured import Doc, dig, metadata_of, patched
from kwota.api.workload import Workload
from kwota.engine.messages import Expire
from kwota.jobs.catalogue import MAX_OWNER_DEPTH, kind_of, watched_kinds
from kwota.jobs.dependencies.finder import JobFinder
from kwota.jobs.dependencies.handover import Handover
from kwota.jobs.dependencies.resolver import Resolver
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import (
    Action,
    CreateWorkload,
    DeleteJob,
    DeletePod,
    DeleteWorkload,
    Notify,
    PatchJob,
    UpdateWorkload,
    Write,
)
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job_pods import JobPod, JobPodIndex, job_pod_of
from kwota.jobs.framework.lifecycle import reconcile
from kwota.jobs.framework.refusals import after_refusal
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD
from kwota.offline.memory.bare_jobs import BareJob
from kwota.offline.memory.driver import InMemoryDriver

_GRACE_SECONDS = 30


class InMemoryCluster:
    """Stores jobs and pods beside the driver's objects, and does what their life cycles ask.

    Its caller plays the operators and kubelets. `on_action` hears of each action once it is carried out.
    It keeps the records of dependencies unless the caller, who has the Workloads but not their jobs, `knows_endings`.
    """

    def __init__(
        self, driver: InMemoryDriver, on_action: Callable[[Action], None] = lambda _: None, knows_endings: bool = False
    ) -> None:
        self.driver, self._on_action = driver, on_action
        self.facts = ClusterFacts(driver.config)
        self.docs: dict[str, Doc] = {}  # jobs and pods, by UID
        self._watched: dict[Kind, dict[str, Stored]] = {kind: {} for kind in watched_kinds(driver.config)}
        self._workloads: dict[str, Workload] = {}  # all but those of bare jobs, which no other job may adopt
        self._directory = Directory(self.facts, self._watched, self._workloads)
        self._job_pods: dict[str, JobPod] = {}  # by UID
        self._refused = False
        self._bare_jobs: dict[str, BareJob] = {}  # by the key of the Workload
        self._due: dict[JobKey | BareJob, None] = {}  # dicts stand in for sets, whose order would vary between runs
        for obj in driver.objects.values():
            self.facts.observe(obj)
        self._start_resolving()
        driver.watch(self._workload_changed)
        if not knows_endings:
            driver.watch(lambda before, after, urgent: self.resolver.workload_changed(before, after))

    def _start_resolving(self) -> None:
        self.resolver = Resolver(JobFinder(self._directory, self._watched, self.driver.workloads))
        self._handover = Handover(self.resolver, self.driver.workloads)

    def apply(self, obj: Object) -> None:
        """Create or replace one of the administrator's objects."""
        if not isinstance(obj, Runtime):  # only jobs depend on those
            self.driver.apply(obj)
        self.facts.observe(obj)
        namespaces = {obj.key} if isinstance(obj, Namespace) else {each.namespace for each in self._stored()}
        for namespace in sorted(namespaces):
            self._mark(job for job in self._directory.suspendable_jobs() if job.namespace == namespace)
        if isinstance(obj, WorkloadPriorityClass):
            self._mark(self._directory.reprice(self._workloads.values(), {obj.key}))

    def store(self, doc: Doc) -> None:
        """Create or replace a job or a pod. One that is being deleted goes once nothing holds it."""
        meta = doc["metadata"]
        is_held = meta.get("finalizers") or meta.get("deletionGracePeriodSeconds")
        gone = "deletionTimestamp" in meta and not is_held
        self.docs[meta["uid"]] = doc
        if gone:
            del self.docs[meta["uid"]]
        kind = kind_of(doc["apiVersion"], doc["kind"])
        if kind is POD:
            self._store_job_pod(meta["uid"], None if gone else job_pod_of(msgspec.convert(doc, Pod)))
        if kind is not None and kind in self._watched:
            stored = Stored.of(doc)
            before = self._watched[kind].pop(stored.key, None)
            if not gone:
                self._watched[kind][stored.key] = stored
            change = before or (stored if gone else None), None if gone else stored
            self._mark(self._directory.object_changed(kind, *change))
            self.resolver.object_changed(kind, *change)

    def _store_job_pod(self, uid: str, after: JobPod | None) -> None:
        before = self._job_pods.pop(uid, None)
        if after:
            self._job_pods[uid] = after
        self._mark(self._directory.job_pod_changed(before, after))

    def delete(self, uid: str) -> None:
        """A pod that runs has a grace period, which lasts until the caller sets it to 0."""
        doc = self.docs[uid]
        running = dig(doc, "spec", "nodeName") and dig(doc, "status", "phase") == "Running"
        grace = _GRACE_SECONDS if running else 0
        gone_by = self.driver.now + timedelta(seconds=grace)
        marks = {"deletionTimestamp": gone_by.isoformat(), "deletionGracePeriodSeconds": grace}
        self.store(patched(doc, {"metadata": marks}))

    def attach(self, job: BareJob) -> None:
        """Its Workload has no other job from now on, whoever owns it."""
        self._bare_jobs[job.key] = job
        self.pods_changed(job)

    def pods_changed(self, job: BareJob) -> None:
        workload = self.driver.workloads.get(job.key)
        if job.running or (workload and workload.status.admission):  # until then it has nothing to do
            self._due[job] = None

    def restart(self) -> None:
        """The life cycles forget all that is not stored."""
        self.facts.job_pods = JobPodIndex()
        self._directory = Directory(self.facts, self._watched, self._workloads)
        for pod in self._job_pods.values():
            self._directory.job_pod_changed(None, pod)
        for workload in self.driver.workloads.values():
            self._workload_changed(None, workload, urgent=True)
        for kind, objects in self._watched.items():
            for stored in objects.values():
                self._mark(self._directory.object_changed(kind, None, stored))
        self._start_resolving()
        for workload in self.driver.workloads.values():
            self.resolver.workload_changed(None, workload)
        for kind, objects in self._watched.items():
            for stored in objects.values():
                self.resolver.object_changed(kind, None, stored)

    def settle(self) -> None:
        self.run_life_cycles()
        while not self.driver.is_at_rest:
            self.step()
            self.run_life_cycles()

    def step(self) -> None:
        for decision in self.driver.step():
            if isinstance(decision, Expire) and decision.job:
                for owner in decision.workload.metadata.owner_references:
                    if owner.uid in self.docs:
                        self.delete(owner.uid)

    def run_life_cycles(self) -> None:
        """Until they ask for nothing more. The engine hears of it all in its next step."""
        self._record_dependencies()
        while self._due:
            due, self._due = self._due, {}
            for job in due:
                self._refused = False
                for action in self._plan(job):
                    if not self._refused:
                        self.carry_out(action)
            self._record_dependencies()

    def _record_dependencies(self) -> None:
        while due := self.resolver.take_due():
            for uid in due:
                self.resolver.settle_doubts(uid)
                for write in self.resolver.plan(uid, self.driver.now):
                    self.carry_out(write)
        for workload in self._handover.take_released():
            self._workload_changed(workload, workload, urgent=True)

    def refuse(self, write: Write, message: str) -> None:
        """For a `carry_out` that plays an API server which refuses this write. The actions after it are dropped."""
        for action in after_refusal(write, message, self.facts):
            self.carry_out(action)
        self._refused = True

    def carry_out(self, action: Action) -> None:
        match action:
            case CreateWorkload():
                self.driver.create(action.workload)
            case UpdateWorkload():
                stored = self.driver.workloads[action.old.key]
                self.driver.update(replace(stored, metadata=action.new.metadata, spec=action.new.spec))
            case DeleteWorkload():
                self.driver.delete(action.workload)
            case PatchJob():
                self.store(patched(self.docs[action.target.metadata.uid], action.patch))
            case DeletePod():
                self._delete_pod(action)
            case DeleteJob():
                self.delete(action.target.metadata.uid)
            case Notify():
                pass
            case _:
                self.driver.send(action)
        self._on_action(action)

    def _plan(self, job: JobKey | BareJob) -> list[Action]:
        if isinstance(job, JobKey):
            actions = self._directory.plan(job, self._owners_of(self._directory.suspendable(job)))
            return self._handover.amend(actions, self.driver.now)
        workload = self.driver.workloads.get(job.key)
        return reconcile(job, (workload,)) if workload else []

    def _owners_of(self, stored: Stored | None) -> list[ObjectMeta]:
        owners: list[ObjectMeta] = []
        reference = stored.controller if stored else None
        while reference and reference.uid in self.docs and len(owners) < MAX_OWNER_DEPTH:
            owners.append(metadata_of(self.docs[reference.uid]))
            reference = owners[-1].controller
        return owners

    def _delete_pod(self, action: DeletePod) -> None:
        uid = action.target.metadata.uid
        if action.reason:
            self.store(patched(self.docs[uid], {"status": {"conditions": [action.condition]}}))
        self.delete(uid)

    def _workload_changed(self, before: Workload | None, after: Workload | None, urgent: bool) -> None:
        workload = after or before
        assert workload
        if (job := self._bare_jobs.get(workload.key)) is None:
            self._workloads[workload.key] = workload
            if after is None:
                del self._workloads[workload.key]
            self._mark(self._directory.workload_changed(before, after))
        elif after is None:
            del self._bare_jobs[job.key]
        elif urgent:
            self.pods_changed(job)

    def _mark(self, job_keys: Iterable[JobKey]) -> None:
        self._due.update(dict.fromkeys(job_keys))

    def _stored(self) -> Iterable[Stored]:
        return (stored for objects in self._watched.values() for stored in objects.values())
