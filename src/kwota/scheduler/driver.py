"""Feeds the scheduler from the API server, and carries out what it decides."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec
import structlog
from prometheus_client import CollectorRegistry

from kwota.api.cluster import Namespace, Node
from kwota.api.devices import TAINT_RULE_VERSIONS, DeviceClass, ResourceClaim, ResourceSlice
from kwota.api.events import Deleted, Observed
from kwota.api.meta import Object, ObjectMeta
from kwota.api.pods import Pod
from kwota.api.queues import ResourceFlavor
from kwota.api.volumes import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kwota.api.workload import Workload, WorkloadSpec
from kwota.kube.client import Client
from kwota.kube.informer import Informer, Informers
from kwota.kube.resources import Resource
from kwota.kube.writer import Priority, Writer
from kwota.placement.messages import Bind, BindFailed, Deallocate, Decision, Event, RequestVolumes, Unschedulable
from kwota.placement.scheduler import Scheduler
from kwota.scheduler.binder import Binder
from kwota.scheduler.claims import Claims
from kwota.scheduler.metrics import SchedulerMetrics
from kwota.scheduler.pod_events import PodEvents
from kwota.scheduler.volumes import Volumes

T = TypeVar("T", bound=Object)

NAME = "kwota"
_BINDS_AHEAD = 64  # deciding further ahead of the API server would only keep a more urgent pod waiting
_LONGEST_SLEEP = 60  # the wall clock may be set meanwhile

log = structlog.get_logger()
_decode_workload = msgspec.json.Decoder(Workload).decode


class SchedulerDriver:
    """Brings the pod scheduler its events and the time, and carries out its decisions."""

    def __init__(self, client: Client, registry: CollectorRegistry, *, all_pods: bool = False) -> None:
        self.writer = Writer(client.bucket)
        self._client = client
        self._scheduler = Scheduler(None if all_pods else NAME)
        self._metrics = SchedulerMetrics(self._scheduler, NAME, registry)
        self._events: list[Event] = []
        self._news = asyncio.Event()
        self._binds_open = 0

    def watch(self, informers: Informers) -> None:
        pods = self._follow(informers, Pod)
        self._claims = Claims(self._client, self._follow(informers, ResourceClaim, optional=True))
        volume_claims = self._follow(informers, PersistentVolumeClaim)
        volumes = Volumes(self._client, volume_claims, self._follow(informers, PersistentVolume))
        self._binder = Binder(self._client, pods, self._claims, volumes)
        self._notices = PodEvents(self._client, self.writer, pods, NAME)
        self._follow(informers, Workload, optional=True, decode=_workload_if_admitted)
        for kind in (Node, Namespace, StorageClass, CSINode, CSIDriver, CSIStorageCapacity):
            self._follow(informers, kind)
        for optional_kind in (ResourceSlice, DeviceClass, ResourceFlavor, *TAINT_RULE_VERSIONS):
            self._follow(informers, optional_kind, optional=True)

    async def run(self) -> None:
        """Call it once the informers are synced. It raises what the scheduler raises: a restart rebuilds its state."""
        while True:
            self._news.clear()
            self.step()
            wake_at, seconds = self._scheduler.wake_at, float(_LONGEST_SLEEP)
            if wake_at and self._binds_open < _BINDS_AHEAD:
                seconds = min(seconds, (wake_at - datetime.now(UTC)).total_seconds())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._news.wait()

    def step(self) -> None:
        events, self._events = self._events, []
        scheduler, began = self._scheduler, time.perf_counter()
        refused_before, failed_before = scheduler.pods_refused, scheduler.pods_failed_by_volumes
        # Pods whose volumes have come are bound whatever the limit, so it can be overrun.
        decisions = scheduler.step(datetime.now(UTC), events, max(_BINDS_AHEAD - self._binds_open, 0))
        seconds = time.perf_counter() - began
        if refused := scheduler.pods_refused - refused_before:
            self._metrics.attempted("unschedulable", refused, seconds / refused)
        if failed := scheduler.pods_failed_by_volumes - failed_before:
            self._metrics.attempted("error", failed, seconds / failed)
        for decision in decisions:
            self._carry_out(decision)

    def _follow(
        self, informers: Informers, kind: type[T], optional: bool = False, decode: Callable[[bytes], T] | None = None
    ) -> Informer[T]:
        informer = informers.of(Resource.of(kind), kind, optional=optional, decode=decode)
        informer.subscribe(self._changed)
        return informer

    def _changed(self, before: Object | None, after: Object | None) -> None:
        if obj := after or before:
            self._send(Observed(obj) if after else Deleted(obj))

    def _send(self, event: Event) -> None:
        self._events.append(event)
        self._news.set()

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Bind(placements):
                self._binds_open += 1
                for placement in placements:
                    self._notices.withdraw(placement.pod)
                key = "bind", placements[0].pod.metadata.uid
                self.writer.submit(key, Priority.URGENT, partial(self._bind, decision))
            case RequestVolumes(bind):
                self._binds_open += 1
                key = "volumes", bind.placements[0].pod.metadata.uid
                self.writer.submit(key, Priority.URGENT, partial(self._request_volumes, bind))
            case Unschedulable():
                self._notices.unschedulable(decision)
            case Deallocate(claim):
                log.info("deallocating", claim=claim.key, reason="none of its pods is on a node")
                self.writer.submit(("claim", claim.key), Priority.NORMAL, partial(self._claims.deallocate, claim))

    async def _request_volumes(self, bind: Bind) -> None:
        began = time.perf_counter()
        answer = await self._binder.request_volumes(bind)
        self._binds_open -= 1
        self._send(answer)
        if isinstance(answer, BindFailed):
            self._metrics.attempted("error", len(answer.errors), time.perf_counter() - began)

    async def _bind(self, bind: Bind) -> None:
        began = time.perf_counter()
        answer = await self._binder.carry_out(bind)
        self._binds_open -= 1
        self._send(answer)
        errors = answer.errors if isinstance(answer, BindFailed) else {}
        seconds, now = time.perf_counter() - began, datetime.now(UTC)
        for placement in bind.placements:
            self._metrics.attempted("error" if placement.pod.key in errors else "scheduled", 1, seconds)
            if placement.pod.key not in errors:
                self._metrics.bound(bind, now)
                self._notices.scheduled(placement)


def _workload_if_admitted(document: bytes) -> Workload:
    """Of the many that wait, only the name is kept."""
    workload = _decode_workload(document)
    if workload.status.admission:
        return workload
    meta = ObjectMeta(name=workload.metadata.name, namespace=workload.metadata.namespace)
    return Workload(metadata=meta, spec=WorkloadSpec(pod_sets=()))
