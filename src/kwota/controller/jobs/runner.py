"""Runs a job's life cycle whenever something it depends on changes, and never while its last run is still writing."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable
from itertools import groupby

import msgspec
import structlog

from kwota.api.cluster import Namespace, PriorityClass
from kwota.api.meta import Object, ObjectMeta
from kwota.api.queues import ResourceFlavor, WorkloadPriorityClass
from kwota.api.reports import JobFinished
from kwota.api.workload import Workload
from kwota.controller.jobs.writes import Writes, key_of
from kwota.controller.runtime import Runtime
from kwota.jobs.catalogue import watched_kinds, worth_following
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import Action, CreateWorkload, DeletePod, Notify, PatchJob, Write
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD
from kwota.kube.errors import Conflict, Forbidden, Invalid, NotFound, UnknownFate
from kwota.kube.informer import Informer
from kwota.kube.resources import NAMESPACES, Resource
from kwota.kube.writer import Priority
from kwota.webhooks.owners import Owners

_SURROUNDINGS: tuple[type[Object], ...] = (ResourceFlavor, PriorityClass, WorkloadPriorityClass)
_PLANS_PER_TURN = 100  # of the event loop, which also answers webhooks
_PODS_AT_ONCE = 16

log = structlog.get_logger()


class JobRunner:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cluster = ClusterFacts(runtime.config)
        self._informers = {kind: self._watch(kind) for kind in watched_kinds(self._cluster.config)}
        self._namespaces = runtime.informers.of(NAMESPACES, Namespace)
        self._surroundings = [
            runtime.informers.of(Resource(sort.api_version, sort.kind, sort.plural), sort) for sort in _SURROUNDINGS
        ]
        objects = {kind: informer.objects for kind, informer in self._informers.items()}
        self._directory = Directory(self._cluster, objects, runtime.workloads.objects, runtime.workloads.undecodable)
        self._writes = Writes(runtime, self._informers)
        self._owners = Owners(runtime.client, runtime.config)
        self._due: dict[JobKey, None] = {}
        self._news = asyncio.Event()
        self._busy: dict[JobKey, bool] = {}  # with the write queue; True once it has changed since its run began
        self._in_doubt: dict[JobKey, list[PatchJob]] = {}
        self._explained: dict[JobKey, set[tuple[str, str, str]]] = {}  # the Events that say why a job waits

    def _watch(self, kind: Kind) -> Informer[Stored]:
        informer = self._runtime.informers.of(_resource(kind), Stored, labels=kind.watch_labels, optional=True)
        informer.decode = lambda document: Stored.of(msgspec.json.decode(document))
        return informer

    def lead(self) -> None:
        self._runtime.workloads.subscribe(self._workload_changed)
        for namespace in self._namespaces.objects.values():
            self._cluster.observe(namespace)
        self._namespaces.subscribe(self._surrounding_changed, replay=False)
        for surrounding in self._surroundings:
            surrounding.subscribe(self._surrounding_changed)
        for kind, informer in self._informers.items():
            informer.subscribe(functools.partial(self._object_changed, kind))
        self._runtime.tasks.create_task(self._plan_for_ever())

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        self._touch(self._directory.workload_changed(before, after))

    def _object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> None:
        self._touch(self._directory.object_changed(kind, before, after))

    def _surrounding_changed(self, before: Object | None, after: Object | None) -> None:
        if after is None:
            assert before is not None
            self._cluster.forget(before)
            return
        self._cluster.observe(after)
        if isinstance(after, Namespace):
            if before is None or before.metadata.labels != after.metadata.labels:
                self._touch(self._directory.jobs_in(after.key))
            return
        if isinstance(after, WorkloadPriorityClass) and after.value != getattr(before, "value", None):
            self._touch(self._directory.reprice(self._runtime.workloads.objects.values()))
        self._touch(self._explained)

    def _touch(self, units: Iterable[JobKey]) -> None:
        for unit in units:
            if unit in self._busy:
                self._busy[unit] = True
            else:
                self._due[unit] = None
                self._news.set()

    async def _plan_for_ever(self) -> None:
        while await self._news.wait():
            self._news.clear()
            due, self._due = self._due, {}
            for count, unit in enumerate(due, 1):
                try:
                    self._consider(unit)
                except Exception:  # one bad object must not stop the others
                    log.exception("cannot run a job's life cycle", kind=unit.sort, object=unit.key)
                if count % _PLANS_PER_TURN == 0:
                    await asyncio.sleep(0)

    def _consider(self, unit: JobKey) -> None:
        """Most runs need no request, and end here."""
        if unit in self._busy:
            return
        if self._directory.suspendable(unit) and unit.key.partition("/")[0] not in self._cluster.namespaces:
            return  # whether it is managed depends on its namespace, whose arrival brings it back
        if self._has_owner(unit):
            self._submit(unit, Priority.NORMAL, None)
            return
        actions = self._directory.plan(unit)
        if any(isinstance(action, Write) or _blames_absence(action) for action in actions):
            urgent = any(isinstance(action, PatchJob | DeletePod) for action in actions)
            self._submit(unit, Priority.URGENT if urgent else Priority.NORMAL, actions)
        else:
            self._explain(unit, actions)

    def _has_owner(self, unit: JobKey) -> bool:
        job = self._directory.suspendable(unit)
        return bool(job and job.controller and worth_following(job.controller, self._runtime.config))

    def _submit(self, unit: JobKey, priority: Priority, actions: list[Action] | None) -> None:
        self._busy[unit] = False
        self._runtime.writer.submit(unit, priority, functools.partial(self._run, unit, actions))

    async def _run(self, unit: JobKey, actions: list[Action] | None) -> None:
        """The write queue calls this again if it raises."""
        try:
            await self._settle(unit)
            if actions is None or self._busy[unit] or any(map(_blames_absence, actions)):
                actions = await self._plan_afresh(unit)
            await self._carry_out(unit, actions)
        except Exception:
            self._busy[unit] = True
            raise
        if self._busy.pop(unit):
            self._touch([unit])

    async def _plan_afresh(self, unit: JobKey) -> list[Action]:
        owners: list[ObjectMeta] = []
        if self._has_owner(unit) and (job := self._directory.suspendable(unit)):
            owners = msgspec.convert(await self._owners.chain(job.namespace, job.read()["metadata"]), list[ObjectMeta])
        workload = self._runtime.workloads.objects.get(unit.key) if unit.is_workload else None
        if workload and (owner := self._directory.controller_of(workload)):
            await self._informers[owner[0]].refresh(owner[1])  # its watch may only be behind
        self._busy[unit] = False
        return self._directory.plan(unit, owners)

    async def _settle(self, unit: JobKey) -> None:
        """A start that got no answer may land after we have called the job stopped. Repeating it rules that out."""
        while patches := self._in_doubt.get(unit):
            with contextlib.suppress(Conflict, NotFound, Invalid, Forbidden):
                await self._writes.perform(patches[-1])
            patches.pop()
        self._in_doubt.pop(unit, None)

    async def _carry_out(self, unit: JobKey, actions: list[Action]) -> None:
        if not any(isinstance(action, Write) for action in actions):
            self._explain(unit, actions)
            return
        for on_pods, stretch in groupby(actions, key=lambda action: bool(_pod_of(action))):
            if on_pods:
                await self._side_by_side(unit, [list(chain) for _, chain in groupby(stretch, key=_pod_of)])
            else:
                await self._in_order(unit, stretch)

    async def _side_by_side(self, unit: JobKey, chains: list[list[Action]]) -> None:
        """One pod that cannot be written holds up no other."""
        slots = asyncio.Semaphore(_PODS_AT_ONCE)

        async def follow(chain: list[Action]) -> None:
            async with slots:
                await self._in_order(unit, chain)

        for result in await asyncio.gather(*map(follow, chains), return_exceptions=True):
            if result is not None:
                raise result

    async def _in_order(self, unit: JobKey, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, Notify):
                self._record(action)
            elif isinstance(action, Write):
                await self._write(unit, action)
            else:
                self._runtime.report(action)

    async def _write(self, unit: JobKey, write: Write) -> None:
        try:
            await self._writes.perform(write)
        except UnknownFate:
            if isinstance(write, PatchJob):
                self._in_doubt.setdefault(unit, []).append(write)
            raise
        except (Invalid, Forbidden) as refusal:
            if target := self._directory.target_of(unit):
                self._explain(unit, [Notify(target, "WriteRefused", str(refusal), warning=True)])
            raise
        for listener in self._runtime.on_job_write:
            listener(write, self._directory.target_of(unit) if isinstance(write, CreateWorkload) else None)
        if isinstance(write, CreateWorkload) and (made := self._runtime.workloads.objects.get(write.workload.key)):
            self._touch(self._directory.reprice([made]))  # its class may have changed while it was on its way

    def _explain(self, unit: JobKey, actions: list[Action]) -> None:
        """Pass reports on, and record each reason for waiting once."""
        earlier, current = self._explained.pop(unit, set()), set()
        for action in actions:
            if isinstance(action, Notify):
                current.add(note := (action.target.metadata.uid, action.reason, action.message))
                if note not in earlier:
                    self._record(action)
            elif not isinstance(action, Write):
                self._runtime.report(action)
        if current:
            self._explained[unit] = current

    def _record(self, note: Notify) -> None:
        about, uid = _resource(note.target.kind), note.target.metadata.uid
        self._runtime.recorder.record(about, key_of(note.target), uid, note.reason, note.message, warning=note.warning)


def _resource(kind: Kind) -> Resource:
    return Resource(kind.api_version, kind.kind, kind.plural)


def _blames_absence(action: Action) -> bool:
    return isinstance(action, JobFinished) and action.reason == "OwnerNotFound"


def _pod_of(action: Action) -> str:
    if isinstance(action, PatchJob | DeletePod | Notify) and action.target.kind is POD:
        return action.target.metadata.uid
    return ""
