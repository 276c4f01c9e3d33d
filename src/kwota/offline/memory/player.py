"""Plays jobs on an in-memory cluster, in place of the operators that would run their pods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Protocol

from kwota.api.config import Configuration
from kwota.api.dependencies import Ending, Link, ending_of
from kwota.api.meta import Object, OwnerReference
from kwota.api.queues import QueueStatus
from kwota.api.status import awaits_placement
from kwota.api.stored_messages import waiting_message
from kwota.api.unstructured import Doc, dig
from kwota.api.workload import DEACTIVATION_TARGET, EVICTED, FINISHED, Workload
from kwota.engine.blockers import ClusterQueueInactive, LocalQueueInactive
from kwota.engine.messages import RefreshReasons, Warn
from kwota.jobs.catalogue import is_enabled
from kwota.jobs.framework.actions import Action, Notify, PatchJob
from kwota.jobs.kind import Outcome
from kwota.jobs.kinds.batch import JOB, pods_at_once
from kwota.offline.memory.bare_jobs import BareJob, Pods, PodSetTemplate
from kwota.offline.memory.cluster import InMemoryCluster
from kwota.offline.memory.driver import InMemoryDriver, without_retention
from kwota.offline.memory.predecessors import Awaited, Predecessors
from kwota.offline.memory.provisioner import InMemoryProvisioner


class PlayedPods(Pods, Protocol):
    """Pods that end by themselves. When they change, their job must be `touch`ed."""

    outcome: Outcome | None

    @property
    def done(self) -> int:
        """How many need no quota any more: they have succeeded, or their index has failed for good."""


class PlayedJob(ABC):
    """A job, its pods and its Workload as it is stored."""

    kind: str
    owner: OwnerReference | None = None  # the job that it stands in for, or for a part of

    def __init__(self, name: str, key: str, pods: PlayedPods) -> None:
        self.key = key
        self.name = name  # unique: the UID of a Job, or the key of a Workload that stands alone
        self.pods = pods
        self.workload: Workload | None = None
        self.warning = ""  # the life cycle's latest

    @property
    @abstractmethod
    def started(self) -> bool: ...

    @abstractmethod
    def submit(self, cluster: InMemoryCluster) -> None: ...

    @abstractmethod
    def operate(self, cluster: InMemoryCluster) -> None:
        """Do what its operator would, now that the job or its pods have changed."""

    @property
    def uid(self) -> str:
        return self.name

    @property
    def ending(self) -> Ending | None:
        if outcome := self.pods.outcome:
            return Ending.SUCCEEDED if outcome.succeeded else Ending.FAILED
        return ending_of(self.workload) if self.workload else None

    def delete(self, cluster: InMemoryCluster) -> None:
        if self.workload:
            cluster.driver.delete(self.workload)

    @property
    def is_over(self) -> bool:
        workload = self.workload
        if workload is None or self.pods.outcome:
            return self.pods.outcome is not None
        return workload.holds(FINISHED) or not (workload.spec.active or workload.status.admission)


class PlayedBatchJob(PlayedJob):
    """A batch/v1 Job, whose pods follow `spec.suspend`."""

    kind = JOB.kind
    started = False

    def __init__(self, doc: Doc, pods: PlayedPods) -> None:
        meta = doc["metadata"]
        super().__init__(meta["uid"], f"{meta['namespace']}/{meta['name']}", pods)
        self.doc = doc

    def submit(self, cluster: InMemoryCluster) -> None:
        cluster.store(self.doc)

    def operate(self, cluster: InMemoryCluster) -> None:
        self.doc, pods = cluster.docs[self.name], self.pods
        spec = self.doc["spec"]
        if self.started and dig(spec, "suspend"):
            self.started = False
            pods.stop()
        elif not self.started and not dig(spec, "suspend"):
            self.started, count = True, pods_at_once(spec)
            pods.start(count, lambda: [PodSetTemplate("main", count, spec["template"])])
        status = {"active": pods.active, "ready": pods.ready, "succeeded": pods.done}
        if status != self.doc.get("status"):
            cluster.store(self.doc | {"status": status})

    def delete(self, cluster: InMemoryCluster) -> None:
        super().delete(cluster)
        cluster.delete(self.name)


class PlayedWorkload(PlayedJob):
    """A job that is known only by its Workload."""

    kind = Workload.kind
    _job: BareJob | None = None

    def __init__(self, workload: Workload, pods: PlayedPods) -> None:
        super().__init__(workload.key, workload.key, pods)
        self.workload, self.owner = workload, workload.job_owner

    @property
    def uid(self) -> str:
        return self.workload.metadata.uid if self.workload else ""

    @property
    def started(self) -> bool:
        return self._job is not None and self._job.running

    def submit(self, cluster: InMemoryCluster) -> None:
        assert self.workload
        self._job = BareJob(self.workload, self.pods, cluster.facts)
        cluster.attach(self._job)
        cluster.driver.create(self.workload)

    def operate(self, cluster: InMemoryCluster) -> None:
        assert self._job
        cluster.pods_changed(self._job)


class Player:
    """Holds only the jobs that may still run: one that ends is deleted with its Workload, which frees quota at once.

    `on_change` hears of each new state of a job's Workload, with the one before, ahead of the job itself.
    `on_leave` hears of a job that has ended or been deactivated.
    If `terse`, waiting Workloads get their reasons only from `refresh_reasons`.
    Without a `provisioner`, nothing answers a provisioning check. `awaited` are the jobs that others depend on.
    """

    def __init__(
        self,
        config: Configuration,
        objects: Iterable[Object],
        now: datetime,
        on_change: Callable[[PlayedJob, Workload | None], None],
        on_leave: Callable[[PlayedJob], None],
        terse: bool = False,
        provisioner: Callable[[InMemoryDriver], InMemoryProvisioner] | None = None,
        awaited: Iterable[Awaited] = (),
    ) -> None:
        self._driver = InMemoryDriver(without_retention(config), now, terse=terse)
        self.engine = self._driver.engine
        self.on_warning: Callable[[PlayedJob, str], None] | None = None  # what a cluster would record as an Event
        for obj in objects:
            self._driver.apply(obj)
        self._driver.watch(self._workload_changed)
        self._cluster = InMemoryCluster(self._driver, self._acted)
        self._predecessors = Predecessors(self._cluster.resolver, awaited)
        self._provisioner = provisioner(self._driver) if provisioner else None
        self._on_change, self._on_leave = on_change, on_leave
        self._jobs: dict[str, PlayedJob] = {}
        self._touched: dict[PlayedJob, None] = {}

    @property
    def jobs(self) -> Sequence[PlayedJob]:
        return list(self._jobs.values())

    def touch(self, job: PlayedJob) -> None:
        """Its pods have changed, which the next `settle` will look into."""
        self._touched[job] = None

    def settle(self, now: datetime, arrivals: Sequence[PlayedJob] = ()) -> None:
        """Play one instant until nothing moves: jobs end, then these arrive, then jobs start."""
        self._driver.now = now
        self._operate()
        for job in arrivals:
            self._note_part(job, None)
        for job in arrivals:
            if job.workload and job.workload.metadata.owner_references:
                self._cluster.run_life_cycles()  # so that the Jobs before it get their Workloads first
            self._jobs[job.name] = job
            job.submit(self._cluster)
            if isinstance(job, PlayedBatchJob):  # it may not be suspended
                self._touched[job] = None
        if arrivals:
            self._operate()
        while not self._driver.is_at_rest:
            for decision in self._driver.step():
                if isinstance(decision, Warn) and isinstance(decision.about, Workload):
                    self._pass_on(decision.about, decision.message)
            self._operate()

    def refresh_reasons(self) -> None:
        self._driver.send(RefreshReasons(len(self._driver.workloads)))
        self.settle(self._driver.now)

    def why_not_running(self, job: PlayedJob) -> str:
        """In the words of the engine or the life cycle."""
        workload = job.workload
        if workload is None:
            if not is_enabled(JOB, self._driver.config):
                return f"It is suspended, and integrations.frameworks does not list {JOB.framework}"
            return job.warning or "It is suspended and names no queue, so nothing starts it"
        if (finished := workload.condition(FINISHED)) and finished.holds:
            return finished.message
        if target := workload.condition(DEACTIVATION_TARGET):  # one that holds no quota leaves before it is evicted
            return f"The workload is deactivated due to {target.message}"
        if not workload.spec.active and (evicted := workload.condition(EVICTED)):
            return evicted.message
        unanswered = [check.name for check in workload.status.admission_checks if check.state != "Ready"]
        if workload.status.admission and unanswered:
            return f"It waits for AdmissionCheck {', '.join(unanswered)}, which nothing answers here"
        if awaits_placement(workload):
            return f"It has quota, but {self.engine.inspector.why_unplaced(workload.key)}"
        if job.warning:
            return job.warning
        return ". ".join([waiting_message(workload) or "The engine has not come to it", *self._queue_trouble(workload)])

    def _queue_trouble(self, workload: Workload) -> list[str]:
        """On a cluster the user would ask an inactive queue for its cause. Here we must."""
        inspector, status = self.engine.inspector, None
        match inspector.knows(workload.key) and inspector.workload(workload.key).set_aside_for:
            case ClusterQueueInactive(name):
                status = self.engine.status_of("ClusterQueue", name)
            case LocalQueueInactive(name):
                status = self.engine.status_of("LocalQueue", f"{workload.metadata.namespace}/{name}")
        return [each.message for each in status.conditions if not each.holds] if isinstance(status, QueueStatus) else []

    def _operate(self) -> None:
        while True:
            if not self._touched:
                self._cluster.run_life_cycles()
                if self._provisioner:
                    self._provisioner.run()
                if not self._touched:
                    return
            touched, self._touched = self._touched, {}
            for job in touched:
                if job.name not in self._jobs:
                    continue
                if job.is_over:
                    self._note_ending(job)
                    self._on_leave(job)
                    job.delete(self._cluster)
                    del self._jobs[job.name]
                else:
                    job.operate(self._cluster)

    def _workload_changed(self, before: Workload | None, after: Workload | None, urgent: bool) -> None:
        workload = after or before
        assert workload
        if job := self._job_of(workload):
            job.workload = after
            self._on_change(job, before)
            if after and not after.status.admission:
                self._note_ending(job)
            if urgent and job.is_over:
                self._touched[job] = None

    def _job_of(self, workload: Workload) -> PlayedJob | None:
        job, controller = self._jobs.get(workload.key), workload.metadata.controller
        return self._jobs.get(controller.uid) if job is None and controller else job

    def _pass_on(self, workload: Workload, warning: str) -> None:
        if self.on_warning and (job := self._job_of(workload)):
            self.on_warning(job, warning)

    def _note_ending(self, job: PlayedJob) -> None:
        if job.key in self._predecessors and (ending := job.ending):
            self._predecessors.note(job.key, Link(job.kind, job.uid, ending))
        if job.owner and (ending := job.ending):
            self._note_part(job, ending)

    def _note_part(self, job: PlayedJob, ending: Ending | None) -> None:
        if (owner := job.owner) and (key := f"{job.key.partition('/')[0]}/{owner.name}") in self._predecessors:
            self._predecessors.note_part(key, Link(owner.kind, owner.uid, ending), job.key)

    def _acted(self, action: Action) -> None:
        if isinstance(action, PatchJob | Notify) and (job := self._jobs.get(action.target.metadata.uid)):
            if isinstance(action, PatchJob):
                self._touched[job] = None
            elif action.warning:
                job.warning = action.message
