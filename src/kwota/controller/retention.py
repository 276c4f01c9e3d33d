"""Deactivates Workloads, and deletes those whose retention is over."""

import contextlib
from collections.abc import Awaitable, Callable

import structlog
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.spending_gate import HoldsBack
from kwota.api.workload import Workload
from kwota.controller.saves import Saves
from kwota.engine.messages import Deactivate, Expire
from kwota.jobs.catalogue import enabled_kinds
from kwota.jobs.kind import Adapter
from kwota.jobs.kinds.pod import POD
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.patches import if_unchanged, with_finalizers
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import WORKLOADS, Resource

log = structlog.get_logger()


class Retention:
    """Carries out the two decisions that change more of a Workload than its status."""

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        saves: Saves,
        at_rest: Callable[[], Awaitable[None]],
        holds_back: HoldsBack,
    ) -> None:
        self._at_rest, self._holds_back = at_rest, holds_back
        self._config, self._manager, self._workloads, self._saves = config, manager, workloads, saves
        self._decisions: dict[str, Deactivate | Expire] = {}  # the latest for each Workload
        self._reconciler = Reconciler("retention", manager.writer, self._write)

    def carry_out(self, decision: Deactivate | Expire) -> None:
        self._decisions[decision.workload.key] = decision
        self._reconciler.mark(decision.workload.key)

    async def _write(self, key: str) -> None:
        if decision := self._decisions.get(key):
            await self._end(decision)
            if self._decisions[key] is decision:
                del self._decisions[key]

    async def _end(self, decision: Deactivate | Expire) -> None:
        decided = decision.workload
        stored = self._workloads.objects.get(decided.key)
        if not stored or _edition(stored) != _edition(decided):
            return  # replaced or reactivated meanwhile: the engine decides anew
        if isinstance(decision, Deactivate):
            await self._deactivate(stored)
        elif decision.job:
            await self._delete_job(stored)
        else:
            await self._delete(stored)

    async def _deactivate(self, workload: Workload) -> None:
        await self._at_rest()  # a withdrawn Save has been decided again by then
        if self._saves.busy_with(workload.key):
            raise Conflict("the cause of the deactivation must be stored first")
        patch = if_unchanged(workload, spec={"active": False})
        self._workloads.offer(await self._manager.client.merge(WORKLOADS.at(workload.key), patch))

    async def _delete(self, workload: Workload) -> None:
        client, meta = self._manager.client, workload.metadata
        if self._holds_back(workload, replace(workload, metadata=replace(meta, finalizers=()))):
            raise Conflict("its run must be charged first")
        with contextlib.suppress(NotFound):
            if keys.IN_USE in meta.finalizers:
                others = (name for name in meta.finalizers if name != keys.IN_USE)
                await client.merge(WORKLOADS.at(workload.key), with_finalizers(workload, others))
            await client.delete(WORKLOADS.at(workload.key), uid=meta.uid)
            log.info("workload deleted", workload=workload.key, reason="its retention is over")
            self._manager.recorder.record(WORKLOADS, workload.key, meta.uid, "Deleted", "Its retention is over")

    async def _delete_job(self, workload: Workload) -> None:
        """A StatefulSet stays, deactivated. So does a job of a kind that is not ours."""
        client, meta = self._manager.client, workload.metadata
        owners = (meta.controller,) if meta.controller else meta.owner_references
        kinds = [POD, *(kind for kind in enabled_kinds(self._config) if isinstance(kind, Adapter))]
        jobs = {owner: kind for owner in owners for kind in kinds if kind.is_target_of(owner)}
        if not jobs or len(jobs) < len(owners):
            return
        for owner, kind in jobs.items():
            with contextlib.suppress(NotFound, Conflict):  # gone, or another object has its name
                resource, key = Resource.of(kind), f"{meta.namespace}/{owner.name}"
                await client.delete(resource.at(key), uid=owner.uid)
                note = "The retention of its deactivated Workload is over"
                log.info("job deleted", kind=owner.kind, job=key, reason=note)
                self._manager.recorder.record(resource, key, owner.uid, "Deleted", note)
        if not meta.controller:  # a group's evicted pods keep their finalizer until their Workload is deleted
            with contextlib.suppress(NotFound, Conflict):
                await client.delete(WORKLOADS.at(workload.key), uid=meta.uid)


def _edition(workload: Workload) -> tuple[str, int]:
    return workload.metadata.uid, workload.metadata.generation
