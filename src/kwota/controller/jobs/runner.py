"""Runs a job's life cycle whenever something it depends on changes, and never while its last run is still writing."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby, takewhile

import msgspec

from kwota.api.cluster import Namespace, PriorityClass
from kwota.api.config import Configuration
from kwota.api.meta import Object, ObjectMeta
from kwota.api.pods import Pod
from kwota.api.queues import AdmissionCheck, ResourceFlavor, WorkloadPriorityClass
from kwota.api.reports import JobFinished, Report
from kwota.api.runtimes import Runtime
from kwota.api.spending_gate import HoldsBack
from kwota.api.users import UserRecords
from kwota.api.workload import Workload
from kwota.controller.jobs.dependencies import DependencyRecords
from kwota.controller.jobs.first_pods import FirstPods
from kwota.controller.jobs.writes import JobWrites, key_of
from kwota.controller.metrics.transitions import Transitions
from kwota.jobs.catalogue import watched_kinds, worth_following
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import Action, CreateWorkload, DeletePod, Notify, PatchJob, UpdateWorkload, Write
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job_pods import JOB_POD_LABELS, JobPod, job_pod_of
from kwota.jobs.framework.refusals import after_refusal
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD
from kwota.kube.errors import Conflict, Forbidden, Invalid, NotFound, UnknownFate
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.pacing import paced
from kwota.kube.reconciler import Plan, Reconciler
from kwota.kube.resources import NAMESPACES, PODS, Resource
from kwota.kube.writer import Priority
from kwota.webhooks.owners import Owners

_SURROUNDINGS: tuple[type[Object], ...] = (ResourceFlavor, PriorityClass, WorkloadPriorityClass, AdmissionCheck)
_PODS_AT_ONCE = 16


class _WatchedPod(msgspec.Struct, frozen=True, gc=False):
    pod: JobPod | None  # None if it holds nothing


@dataclass
class _News:
    """What has changed around the jobs."""

    namespaces: set[str] = field(default_factory=set)  # new, or with new labels
    priorities: set[str] = field(default_factory=set)  # WorkloadPriorityClasses that are new, or have a new value
    runtimes: bool = False
    may_unblock: bool = False  # something has come or changed that a job without a Workload may wait for


class JobRunner:
    """Watches jobs and pods, and carries out what their life cycles ask. `report` takes reports to the engine."""

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        report: Callable[[Report], None],
        transitions: Transitions,
        holds_back: HoldsBack,
        users: UserRecords,
    ) -> None:
        self._config, self._manager, self._workloads = config, manager, workloads
        self._report, self._transitions, self._holds_back = report, transitions, holds_back
        self._cluster = ClusterFacts(config, users, dispatches=config.enabled("MultiKueue"))
        self._informers = {kind: job_informer(manager, kind) for kind in watched_kinds(self._cluster.config)}
        self._job_pods = manager.informers.of(PODS, _WatchedPod, labels=JOB_POD_LABELS, decode=_decode_job_pod)
        self._namespaces = manager.informers.of(NAMESPACES, Namespace)
        runtimes = [sort for kind in self._informers for sort in kind.runtime_kinds]
        self._surroundings = [
            manager.informers.of(Resource.of(sort), sort, optional=sort in runtimes)
            for sort in (*_SURROUNDINGS, *runtimes)
        ]
        objects = {kind: informer.objects for kind, informer in self._informers.items()}
        self._directory = Directory(self._cluster, objects, workloads.objects, workloads.undecodable)
        self._writes = JobWrites(manager.client, workloads, self._informers, self._job_pods)
        self._dependencies = DependencyRecords(
            manager.writer, self._writes, self._directory, self._informers, workloads, self._workload_changed
        )
        self._first_pods = FirstPods(self._cluster.job_pods, self._look_again)
        self._owners = Owners(manager.client, config)
        self._reconciler = Reconciler("jobs", manager.writer, self._run, self._plan)
        self._leading = False
        self._marked_early: dict[JobKey, None] = {}
        self._news, self._has_news = _News(), asyncio.Event()
        self._in_doubt: dict[JobKey, list[PatchJob]] = {}
        self._explained: dict[JobKey, set[tuple[str, str, str]]] = {}  # the Events that say why a job waits

    async def lead(self) -> None:
        """No life cycle runs before the directory knows of everything, or it would act on what only seems absent."""
        await self._job_pods.replay_and_subscribe(self._job_pod_changed)
        await self._workloads.replay_and_subscribe(self._workload_changed)
        await self._namespaces.replay_and_subscribe(self._surrounding_changed)
        for surrounding in self._surroundings:
            await surrounding.replay_and_subscribe(self._surrounding_changed)
        for kind, informer in self._informers.items():
            await informer.replay_and_subscribe(functools.partial(self._object_changed, kind))
        await self._dependencies.lead()
        self._leading = True
        await self._mark_many(self._marked_early)
        self._marked_early.clear()
        await self._reprice_all()
        self._manager.tasks.create_task(self._follow_surroundings())
        await self._reconciler.all_planned()

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        self._mark(self._directory.workload_changed(before, after))

    def _look_again(self, key: str) -> None:
        if workload := self._workloads.objects.get(key):
            self._workload_changed(workload, workload)

    def _job_pod_changed(self, before: _WatchedPod | None, after: _WatchedPod | None) -> None:
        self._mark(self._directory.job_pod_changed(before.pod if before else None, after.pod if after else None))

    def _object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> None:
        self._mark(self._directory.object_changed(kind, before, after))

    def _surrounding_changed(self, before: Object | None, after: Object | None) -> None:
        if self._leading and isinstance(after or before, Runtime):
            self._news.runtimes = True
            self._has_news.set()
        if after is None:
            assert before is not None
            self._cluster.forget(before)
            return
        self._cluster.observe(after)
        if not self._leading:
            return  # every job is about to be looked at
        if isinstance(after, Namespace):
            if before is None or before.metadata.labels != after.metadata.labels:
                self._news.namespaces.add(after.key)
        else:
            self._news.may_unblock = True
            if isinstance(after, WorkloadPriorityClass) and after.value != getattr(before, "value", None):
                self._news.priorities.add(after.key)
        self._has_news.set()

    async def _follow_surroundings(self) -> None:
        """One pass over the jobs serves a whole burst of changes."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            news, self._news = self._news, _News()
            async for job_key in paced(self._directory.suspendable_jobs() if news.namespaces else ()):
                if job_key.namespace in news.namespaces:
                    self._reconciler.mark(job_key)
            if news.runtimes:
                await self._mark_many(self._directory.jobs_with_runtimes())
            if news.priorities:
                await self._reprice_all(news.priorities)
            if news.may_unblock:
                await self._mark_many(list(self._explained))

    async def _reprice_all(self, classes: Container[str] | None = None) -> None:
        async for key in paced(list(self._workloads.objects)):
            if workload := self._workloads.objects.get(key):
                self._mark(self._directory.reprice([workload], classes))

    async def _mark_many(self, job_keys: Iterable[JobKey]) -> None:
        async for job_key in paced(job_keys):
            self._reconciler.mark(job_key)

    def _mark(self, job_keys: Iterable[JobKey]) -> None:
        for job_key in job_keys:
            if self._leading:
                self._reconciler.mark(job_key)
            else:
                self._marked_early[job_key] = None

    def _plan(self, job_key: JobKey) -> Plan | None:
        """Most runs need no request, and end here."""
        if self._directory.suspendable(job_key) and job_key.namespace not in self._cluster.namespaces:
            return None  # whether it is managed depends on its namespace, whose arrival brings it back
        if self._has_owner(job_key):
            return Plan(Priority.NORMAL)  # its owners have to be read first
        actions = self._dependencies.amend(self._directory.plan(job_key))
        if any(map(_blames_absence, actions)):
            return Plan(Priority.NORMAL)  # and so has a job that seems to be gone
        if not any(isinstance(action, Write) for action in actions):
            self._explain(job_key, actions)
            return None
        urgent = any(isinstance(action, PatchJob | DeletePod) for action in actions)
        return Plan(
            Priority.URGENT if urgent else Priority.NORMAL, functools.partial(self._carry_out, job_key, actions)
        )

    def _has_owner(self, job_key: JobKey) -> bool:
        job = self._directory.suspendable(job_key)
        return bool(job and job.controller and worth_following(job.controller, self._config))

    async def _run(self, job_key: JobKey) -> None:
        await self._settle_doubts(job_key)
        await self._carry_out(job_key, await self._plan_afresh(job_key))

    async def _plan_afresh(self, job_key: JobKey) -> list[Action]:
        owners: list[ObjectMeta] = []
        if self._has_owner(job_key) and (job := self._directory.suspendable(job_key)):
            owners = msgspec.convert(await self._owners.chain(job.namespace, job.read()["metadata"]), list[ObjectMeta])
        workload = self._workloads.objects.get(job_key.key) if job_key.is_workload else None
        if workload and (owner := self._directory.controller_of(workload)):
            await self._informers[owner[0]].refresh(owner[1])  # its watch may only be behind
        return self._dependencies.amend(self._directory.plan(job_key, owners))

    async def _settle_doubts(self, job_key: JobKey) -> None:
        """A start that got no answer may land after we have called the job stopped. Repeating it rules that out."""
        while patches := self._in_doubt.get(job_key):
            with contextlib.suppress(Conflict, NotFound, Invalid, Forbidden):
                await self._writes.perform(patches[-1])
            self._first_pods.written(patches.pop())
        self._in_doubt.pop(job_key, None)

    async def _carry_out(self, job_key: JobKey, actions: list[Action]) -> None:
        actions = list(takewhile(self._may_go_ahead, actions))
        if not any(isinstance(action, Write) for action in actions):
            self._explain(job_key, actions)
            return
        for on_pods, stretch in groupby(actions, key=lambda action: bool(_pod_of(action))):
            if on_pods:
                await self._side_by_side(job_key, [list(chain) for _, chain in groupby(stretch, key=_pod_of)])
            else:
                await self._in_order(job_key, stretch)

    def _may_go_ahead(self, action: Action) -> bool:
        """If not, the life cycle runs again once its Workload's run has been charged."""
        return not (isinstance(action, UpdateWorkload) and self._holds_back(action.old, action.new))

    async def _side_by_side(self, job_key: JobKey, chains: list[list[Action]]) -> None:
        """One pod that cannot be written holds up no other."""
        slots = asyncio.Semaphore(_PODS_AT_ONCE)

        async def follow(chain: list[Action]) -> None:
            async with slots:
                await self._in_order(job_key, chain)

        for result in await asyncio.gather(*map(follow, chains), return_exceptions=True):
            if result is not None:
                raise result

    async def _in_order(self, job_key: JobKey, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, Notify):
                self._record(action)
            elif isinstance(action, Write):
                await self._write(job_key, action)
            else:
                self._report(action)

    async def _write(self, job_key: JobKey, write: Write) -> None:
        try:
            await self._writes.perform(write)
        except UnknownFate:
            if isinstance(write, PatchJob):
                self._in_doubt.setdefault(job_key, []).append(write)
            raise
        except (Invalid, Forbidden) as refusal:
            expected = isinstance(write, PatchJob) and write.may_be_early
            if not expected and (target := self._directory.target_of(job_key)):
                self._explain(job_key, [Notify(target, "WriteRefused", str(refusal), warning=True)])
            if refusal.status != HTTPStatus.UNAUTHORIZED:  # that says nothing of this write
                await self._in_order(job_key, after_refusal(write, str(refusal), self._cluster))
            raise
        self._first_pods.written(write)
        job = self._directory.target_of(job_key) if isinstance(write, CreateWorkload) else None
        self._transitions.job_written(write, job, datetime.now(UTC))
        if isinstance(write, CreateWorkload) and (made := self._workloads.objects.get(write.workload.key)):
            self._mark(self._directory.reprice([made]))  # its class may have changed while it was on its way

    def _explain(self, job_key: JobKey, actions: list[Action]) -> None:
        """Pass reports on, and record each reason for waiting once."""
        earlier, current = self._explained.pop(job_key, set()), set()
        for action in actions:
            if isinstance(action, Notify):
                current.add(note := (action.target.metadata.uid, action.reason, action.message))
                if note not in earlier:
                    self._record(action)
            elif not isinstance(action, Write):
                self._report(action)
        if current:
            self._explained[job_key] = current

    def _record(self, note: Notify) -> None:
        about, uid = Resource.of(note.target.kind), note.target.metadata.uid
        self._manager.recorder.record(about, key_of(note.target), uid, note.reason, note.message, warning=note.warning)


def job_informer(manager: Manager, kind: Kind) -> Informer[Stored]:
    return manager.informers.of(Resource.of(kind), Stored, labels=kind.watch_labels, optional=True, decode=decode_job)


def _decode_job_pod(document: bytes) -> _WatchedPod:
    return _WatchedPod(job_pod_of(msgspec.json.decode(document, type=Pod)))


def decode_job(document: bytes) -> Stored:
    return Stored.of(msgspec.json.decode(document))


def _blames_absence(action: Action) -> bool:
    return isinstance(action, JobFinished) and action.reason == "OwnerNotFound"


def _pod_of(action: Action) -> str:
    if isinstance(action, PatchJob | DeletePod | Notify) and action.target.kind is POD:
        return action.target.metadata.uid
    return ""
