"""One worker, reached with one kubeconfig: its own client, caches and write queue, so that it can delay no other."""

import asyncio
import functools
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import msgspec

from kwota.api import keys
from kwota.api.unstructured import Doc, labels_of, put
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import CONNECTED, Activity
from kwota.checks.multikueue.facts import REFUSAL_LASTS, FleetFacts, WorkerRefusal
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import PODS_SORT, DispatchedKind
from kwota.checks.multikueue.on_worker import CreateOnWorker, DeleteOnWorker, PatchOnWorker, WorkerWrite, worker_writes
from kwota.controller.compact import compact_workload
from kwota.controller.fleet.lookout import WorkerLookout
from kwota.controller.jobs.runner import decode_job
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Conflict, Forbidden, NotFound, Unavailable, is_refusal
from kwota.kube.informer import Informer
from kwota.kube.pacing import paced
from kwota.kube.reconciler import Plan, Reconciler
from kwota.kube.resources import WORKLOADS, Resource
from kwota.kube.throttle import backoff
from kwota.kube.writer import Priority, Writer

_ACCOUNT = re.compile(r"system:serviceaccount:[-.:\w]+")  # it names a namespace, and the job's owner reads refusals
_LOOK_SECONDS = 0.5
_PROBE_SECONDS = 10  # a link that drops packets ends no watch


@dataclass(frozen=True)
class FleetListeners:
    """How a connection reaches the rest of the controller."""

    jobs_changed: Callable[[Iterable[JobKey]], None]
    offer_changed: Callable[[str, Iterable[JobKey]], None]  # its worker, and the jobs concerned
    activity_changed: Callable[[str, Activity], None]
    offered: Callable[[Workload, str], None]
    cannot_estimate: Callable[[str, str], None]  # the worker, and why


class WorkerConnection:
    """It sees only objects with our origin label, and changes only those that it sees."""

    def __init__(self, name: str, client: Client, facts: FleetFacts, listeners: FleetListeners) -> None:
        self._name, self._client, self._facts, self._listeners = name, client, facts, listeners
        ours = f"{keys.ORIGIN}={facts.config.multi_kueue.origin}"
        self._informers: dict[DispatchedKind | None, Informer[Any]] = {
            None: Informer(client, WORKLOADS, Workload, labels=ours, decode=compact_workload)
        }
        for kind in facts.kinds.values():
            self._informers[kind] = Informer(
                client, Resource.of(kind), Stored, labels=ours, optional=True, decode=decode_job
            )
        for sort, informer in self._informers.items():
            informer.subscribe(functools.partial(self._changed, sort))
        self._writer = Writer(client.bucket)
        self._has_timed_out = False  # a write has
        self.reconciler = Reconciler(f"worker {name}", self._writer, self._write, self._plan)
        self.offers: Mapping[str, Workload] = self._informers[None].objects
        self.lookout: WorkerLookout | None = None
        if facts.config.multi_kueue.dispatcher_name == keys.SOONEST_START:
            self.lookout = WorkerLookout(client, facts.config, functools.partial(listeners.cannot_estimate, name))

    async def run(self) -> None:
        """Until it is cancelled, or a request times out.

        Then its watches and idle connections may be dead too, each to be found out slowly. So begin with a new client.
        """
        try:
            async with asyncio.TaskGroup() as tasks:
                if self.lookout:
                    tasks.create_task(self.lookout.run())
                await self._connect()
                tasks.create_task(self._writer.run())
                for informer in self._informers.values():
                    tasks.create_task(informer.run(listed=True))
                while True:
                    await self._until_in_doubt()
                    self._facts.connected.discard(self._name)
                    await self._connect()
        except* _Silence:
            pass
        finally:
            self._facts.connected.discard(self._name)
            for kind, informer in self._informers.items():
                for obj in informer.objects.values():
                    self._note(kind, obj, None)

    async def _connect(self) -> None:
        """Nothing is decided from the caches until they have caught up with all that happened meanwhile."""
        failures, last_refusal, interrupted = 0, "", self._interrupted()
        while True:
            try:
                await self._probe()
                for informer in self._informers.values():
                    await informer.relist()
                if interrupted and interrupted.is_served:
                    await self._try_to_watch(interrupted.resource)
                break
            except (ApiError, msgspec.MsgspecError, ValueError) as error:
                refusal = _why_forbidden(error)
                if not failures or refusal != last_refusal:  # other failures of one outage differ only in words
                    activity = Activity(False, "ClientConnectionFailed", refusal or str(error))
                    self._listeners.activity_changed(self._name, activity)
                last_refusal = refusal
                if _is_a_timeout(error):
                    raise _Silence from error
                await asyncio.sleep(backoff((failures := failures + 1) + 3, longest=3))
        self._listeners.activity_changed(self._name, CONNECTED)
        for kind, informer in self._informers.items():
            async for key in paced(list(informer.objects)):
                if obj := informer.objects.get(key):
                    self._changed(kind, obj, obj)

    def look_again(self) -> None:
        for kind, informer in self._informers.items():
            for obj in informer.objects.values():
                self._changed(kind, obj, obj)

    async def _until_in_doubt(self) -> None:
        probed_at = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._has_timed_out:
                raise _Silence
            if self._interrupted():
                return
            if time.monotonic() - probed_at > _PROBE_SECONDS:
                try:
                    await self._probe()
                except ApiError as error:
                    if _is_a_timeout(error):
                        raise _Silence from error
                    return
                probed_at = time.monotonic()

    def _interrupted(self) -> Informer[Any] | None:
        return next((each for each in self._informers.values() if each.problem and each.is_served), None)

    async def _try_to_watch(self, resource: Resource) -> None:
        """A worker may allow lists and no watches. It would then seem connected after each list."""
        nothing = {"watch": "1", "fieldSelector": "metadata.name=-", "timeoutSeconds": "1"}
        await self._client.request("GET", resource.path(), query=nothing)

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self._client.unthrottled().request("GET", f"/apis/{WORKLOADS.api_version}")
        except TimeoutError as error:
            raise Unavailable(f"no answer from {self._client.credentials.server}: timed out") from error

    def _note(self, kind: DispatchedKind | None, before: Any, after: Any) -> list[JobKey]:
        if kind is None:
            return self._facts.note_offer(self._name, before, after)
        return self._facts.note_copy(self._name, kind, before, after)

    def _changed(self, kind: DispatchedKind | None, before: Any, after: Any) -> None:
        jobs = self._note(kind, before, after)
        if kind is None:
            self._listeners.offer_changed(self._name, jobs)
        else:
            self._listeners.jobs_changed(jobs)

    def _writes(self, job: JobKey) -> list[WorkerWrite]:
        return worker_writes(FleetJob(job, self._facts, datetime.now(UTC)), self._name)

    def _plan(self, job: JobKey) -> Plan | None:
        writes = self._writes(job)
        return Plan(Priority.URGENT if writes[0].kind else Priority.NORMAL) if writes else None

    async def _write(self, job: JobKey) -> None:
        for write in self._writes(job):
            try:
                await self._perform(write, self._informers[write.kind])
            except ApiError as error:
                self._has_timed_out |= _is_a_timeout(error)
                is_lacking = isinstance(write, CreateOnWorker) and isinstance(error, NotFound | _NameTaken)
                if isinstance(write, DeleteOnWorker) or not (is_lacking or is_refusal(error)):
                    raise
                refusal = WorkerRefusal(
                    _ACCOUNT.sub("the manager", str(error))[:300], datetime.now(UTC) + REFUSAL_LASTS
                )
                self._facts.refusals.put(job, self._name, refusal)
                self._listeners.jobs_changed([job])
                return

    async def _perform(self, write: WorkerWrite, informer: Informer[Any]) -> None:
        path = informer.resource.at(write.key)
        match write:
            case CreateOnWorker():
                await self._create(write, informer)
            case PatchOnWorker():
                patch = put(write.patch, ("metadata", "resourceVersion"), write.version)
                informer.offer(await self._client.merge(path, patch))
            case DeleteOnWorker():
                has_pods = write.kind is not None and write.kind.sort != PODS_SORT
                unchanged = {"uid": write.uid, "resourceVersion": write.version}
                try:
                    policy = "Foreground" if has_pods else "Background"
                    await self._client.delete(path, preconditions=unchanged, propagationPolicy=policy)
                except NotFound:
                    await informer.refresh(write.key)

    async def _create(self, write: CreateOnWorker, informer: Informer[Any]) -> None:
        resource = informer.resource
        try:
            informer.offer(await self._client.create(resource.path(write.key.partition("/")[0]), write.manifest))
        except Conflict as conflict:
            try:
                found = await self._client.get(resource.at(write.key), Doc)
            except NotFound:
                raise conflict from None
            is_a_part = write.kind and Stored.of(found).controller
            if is_a_part or labels_of(found).get(keys.ORIGIN) != self._facts.config.multi_kueue.origin:
                message = f"a {resource.kind} {write.key} exists there that this manager did not make"
                raise _NameTaken(message, HTTPStatus.CONFLICT) from None
            informer.offer(msgspec.json.encode(found))  # only our cache was behind
            return
        if write.kind is None and (workload := self._facts.workloads.get(write.key)):
            self._listeners.offered(workload, self._name)


def _why_forbidden(error: Exception) -> str:
    """Empty for any other error."""
    if not isinstance(error, Forbidden):
        return ""
    if error.status == HTTPStatus.UNAUTHORIZED:
        return "Unauthorized: the worker does not accept the kubeconfig's credentials, which may have expired"
    return f"{error}. `kwota manifests --worker-rbac` prints the rights that the worker must grant"


def _is_a_timeout(error: Exception) -> bool:
    return isinstance(error.__cause__, TimeoutError)


class _Silence(Exception):
    pass


class _NameTaken(ApiError):
    pass
