"""Deactivates Workloads, and deletes those whose retention is over."""

import contextlib
import functools

import msgspec
import structlog

from kwota.api.admission import IN_USE_FINALIZER
from kwota.api.meta import OwnerReference
from kwota.api.workload import Workload
from kwota.engine.messages import Deactivate, Expire
from kwota.kube.controller.saves import Saves
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.patches import if_unchanged, with_finalizers
from kwota.kube.resources import WORKLOADS, Resource
from kwota.kube.runtime import Runtime
from kwota.kube.writer import Priority

log = structlog.get_logger()


class _Served(msgspec.Struct):
    name: str
    kind: str


class _Discovery(msgspec.Struct):
    resources: list[_Served]


class Endings:
    def __init__(self, runtime: Runtime, saves: Saves) -> None:
        self._runtime = runtime
        self._saves = saves

    def carry_out(self, decision: Deactivate | Expire) -> None:
        key = type(decision).__name__, decision.workload.key
        self._runtime.writer.submit(key, Priority.NORMAL, functools.partial(self._end, decision))

    async def _end(self, decision: Deactivate | Expire) -> None:
        decided = decision.workload
        stored = self._runtime.workloads.objects.get(decided.key)
        if not stored or _edition(stored) != _edition(decided):
            return  # replaced or reactivated meanwhile: the engine decides anew
        if isinstance(decision, Deactivate):
            await self._deactivate(stored)
        elif decision.job:
            await self._delete_job(stored)
        else:
            await self._delete(stored)

    async def _deactivate(self, workload: Workload) -> None:
        if self._saves.busy_with(workload.key):
            raise Conflict("the cause of the deactivation must be stored first")
        patch = if_unchanged(workload, spec={"active": False})
        self._runtime.workloads.offer(await self._runtime.client.merge(WORKLOADS.at(workload.key), patch))

    async def _delete(self, workload: Workload) -> None:
        client, meta = self._runtime.client, workload.metadata
        with contextlib.suppress(NotFound):
            if IN_USE_FINALIZER in meta.finalizers:
                others = (name for name in meta.finalizers if name != IN_USE_FINALIZER)
                await client.merge(WORKLOADS.at(workload.key), with_finalizers(workload, others))
            await client.delete(WORKLOADS.at(workload.key), uid=meta.uid)
            log.info("workload deleted", workload=workload.key, reason="its retention is over")
            self._runtime.recorder.record(WORKLOADS, workload.key, meta.uid, "Deleted", "Its retention is over")

    async def _delete_job(self, workload: Workload) -> None:
        meta = workload.metadata
        for owner in (meta.controller,) if meta.controller else meta.owner_references:
            with contextlib.suppress(NotFound, Conflict):  # gone, or another object has its name
                resource, key = await self._resource_of(owner), f"{meta.namespace}/{owner.name}"
                await self._runtime.client.delete(resource.at(key), uid=owner.uid)
                note = "The retention of its deactivated Workload is over"
                log.info("job deleted", kind=owner.kind, job=key, reason=note)
                self._runtime.recorder.record(resource, key, owner.uid, "Deleted", note)

    async def _resource_of(self, owner: OwnerReference) -> Resource:
        group_path = Resource(owner.api_version, "", "").path().rstrip("/")
        for served in (await self._runtime.client.get(group_path, _Discovery)).resources:
            if served.kind == owner.kind and "/" not in served.name:
                return Resource(owner.api_version, owner.kind, served.name)
        raise NotFound(f"{owner.kind} is not served")


def _edition(workload: Workload) -> tuple[str, int]:
    return workload.metadata.uid, workload.metadata.generation
