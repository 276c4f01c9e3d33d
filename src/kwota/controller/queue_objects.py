"""Everything that the engine observes besides Workloads: its way in, and statuses and finalizers on the way out."""

from collections.abc import Callable
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.cluster import LimitRange, Namespace, RuntimeClass
from kwota.api.config import Configuration
from kwota.api.devices import DEVICE_KINDS
from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import (
    AdmissionCheck,
    AdmissionCheckStatus,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    Topology,
)
from kwota.api.unstructured import Doc
from kwota.controller.loop import EngineLoop
from kwota.engine.core import Engine
from kwota.engine.messages import Deleted, Observed
from kwota.jobs.support import MULTIKUEUE_IS_OFF, is_unanswered
from kwota.kube import resources
from kwota.kube.errors import ApiError, is_refusal
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.patches import denied, difference, if_unchanged, with_finalizers
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import Resource
from kwota.kube.writer import Priority

_OBSERVED: dict[type[Object], Resource] = {
    Namespace: resources.NAMESPACES,
    LimitRange: resources.LIMIT_RANGES,
    RuntimeClass: resources.RUNTIME_CLASSES,
    Topology: resources.TOPOLOGIES,
    ResourceFlavor: resources.RESOURCE_FLAVORS,
    AdmissionCheck: resources.ADMISSION_CHECKS,
    Cohort: resources.COHORTS,
    ClusterQueue: resources.CLUSTER_QUEUES,
    LocalQueue: resources.LOCAL_QUEUES,
}
_WITH_STATUS = (ClusterQueue, LocalQueue, Cohort, QueuePolicy)
_WITH_FINALIZER = (ClusterQueue, ResourceFlavor, AdmissionCheck, Topology)
_WAIVABLE = (ResourceFlavor, AdmissionCheck)  # as in Kueue, one may take their finalizer off and then delete them
_STATUS_PERIOD = 1.0

log = structlog.get_logger()


def policy_informer(manager: Manager) -> Informer[QueuePolicy]:
    """The CRD is absent where only the image was upgraded."""
    return manager.informers.of(resources.QUEUE_POLICIES, QueuePolicy, optional=True)


class QueueObjects:
    """Writes each status at most once in `_STATUS_PERIOD`, however often it changes."""

    def __init__(
        self, manager: Manager, engine: Engine, loop: EngineLoop, delayed: Callable[[ResourceFlavor], bool]
    ) -> None:
        self._client, self._engine, self._loop, self._delayed = manager.client, engine, loop, delayed
        self.informers: dict[str, Informer[Any]] = {
            resource.kind: manager.informers.of(resource, into) for into, resource in _OBSERVED.items()
        }
        self.informers[QueuePolicy.kind] = policy_informer(manager)
        for kind in DEVICE_KINDS if engine.config.counts_devices else ():
            resource = Resource.of(kind)
            self.informers[kind.kind] = manager.informers.of(resource, kind, optional=True)  # new in Kubernetes 1.34
        self._reconciler = Reconciler("queue objects", manager.writer, self._write)
        self._waived: set[str] = set()  # the UIDs of the objects whose finalizer somebody took off

    async def start(self) -> None:
        for informer in self.informers.values():
            await informer.replay_and_subscribe(self._changed)

    def mark(self, kind: str, key: str) -> None:
        self._reconciler.mark((kind, key), Priority.STATUS)

    def _changed(self, before: Object | None, after: Object | None) -> None:
        if after is None:
            assert before
            self._loop.send(Deleted(before))
            self._waived.discard(before.metadata.uid)
            if isinstance(before, _WITH_STATUS):
                self.mark(before.kind, before.key)
            return
        if isinstance(before, _WAIVABLE) and _lost_finalizer(before, after):
            self._waived.add(after.metadata.uid)
        delayed = isinstance(after, ResourceFlavor) and self._delayed(after)
        if not delayed and (before is None or _inputs(before) != _inputs(after)):
            config = self._engine.config
            self._loop.send(
                Observed(_inactive_if_unanswered(after, config) if isinstance(after, AdmissionCheck) else after)
            )
        if isinstance(after, _WITH_STATUS + _WITH_FINALIZER):
            self.mark(after.kind, after.key)

    async def _write(self, kind_and_key: tuple[str, str]) -> None:
        kind, key = kind_and_key
        await self._loop.at_rest()
        informer = self.informers[kind]
        if isinstance(obj := informer.objects.get(key), _WITH_STATUS):
            await self._write_status(informer, obj)
        elif (
            isinstance(obj, AdmissionCheck) and (check := _inactive_if_unanswered(obj, self._engine.config)) is not obj
        ):
            await self._patch_status(informer, obj, difference(obj.status, check.status))
        if isinstance(obj := informer.objects.get(key), _WITH_FINALIZER):
            await self._write_finalizer(informer, obj)

    async def _write_status(
        self, informer: Informer[Any], obj: ClusterQueue | LocalQueue | Cohort | QueuePolicy
    ) -> None:
        status = self._engine.status_of(obj.kind, obj.key)
        if status is None or status == obj.status or obj.key in informer.undecodable:
            return
        # Whole, because a stored status that lacks a count reads as if it had a zero. Kueue leaves out empty lists.
        whole = msgspec.to_builtins(status) | difference(obj.status, status)
        await self._patch_status(
            informer, obj, {name: None if value in ((), []) else value for name, value in whole.items()}
        )

    async def _patch_status(self, informer: Informer[Any], obj: Object, status: Doc) -> None:
        self._reconciler.pause((obj.kind, obj.key), _STATUS_PERIOD)
        patch = if_unchanged(obj, status=status)
        try:
            informer.offer(await self._client.merge(informer.resource.at(obj.key, "status"), patch))
        except ApiError as error:
            if not is_refusal(error):
                raise
            # It only explains, so it waits for the next change, and must not hold up the finalizer.
            log.warning("status refused by the API server", kind=obj.kind, object=obj.key, error=str(error))

    async def _write_finalizer(self, informer: Informer[Any], obj: Object) -> None:
        meta = obj.metadata
        if meta.deletion_timestamp:
            await self._loop.at_rest()  # so the engine knows of the deletion, and admits nothing more there
        if meta.deletion_timestamp is None and keys.IN_USE not in meta.finalizers and meta.uid not in self._waived:
            finalizers = [*meta.finalizers, keys.IN_USE]
        elif meta.deletion_timestamp and keys.IN_USE in meta.finalizers and not self._engine.in_use(obj.kind, obj.key):
            finalizers = [name for name in meta.finalizers if name != keys.IN_USE]
        else:
            return
        await self._client.merge(informer.resource.at(obj.key), with_finalizers(obj, finalizers))


def _inactive_if_unanswered(check: AdmissionCheck, config: Configuration) -> AdmissionCheck:
    """Kueue may have left it active. Workloads would then hold quota for ever, waiting for an answer."""
    if not is_unanswered(check.spec.controller_name, config):
        return check
    message = f"Nothing answers this check, as {MULTIKUEUE_IS_OFF}"
    conditions = denied(check.status.conditions, "Active", "Unsupported", message)
    return (
        check
        if conditions is check.status.conditions
        else replace(check, status=AdmissionCheckStatus(conditions=conditions))
    )


def _lost_finalizer(before: Object, after: Object) -> bool:
    old, new = before.metadata, after.metadata
    return old.uid == new.uid and keys.IN_USE in old.finalizers and keys.IN_USE not in new.finalizers


def _inputs(obj: Object) -> object:
    """The object without what we write ourselves, whose echo is no news to the engine."""
    metadata = replace(obj.metadata, resource_version="", finalizers=())
    return (metadata, obj.spec) if isinstance(obj, _WITH_STATUS) else replace(obj, metadata=metadata)
