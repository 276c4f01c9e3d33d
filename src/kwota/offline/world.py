"""The engine and the jobs' life cycle, joined in memory. It has no clock: its caller says what time it is."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Generic, TypeVar

from msgspec.structs import replace

from kwota.api.cluster import PriorityClass
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queues import QueueStatus, WorkloadPriorityClass
from kwota.api.workload import FINISHED, Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Deactivate, Deleted, Event, Observed, Review, Save, Saved
from kwota.jobs.framework.actions import (
    Action,
    CreateWorkload,
    DeletePod,
    DeleteWorkload,
    Notify,
    PatchJob,
    UpdateWorkload,
)
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.offline.tenants import Tenant

T = TypeVar("T", bound=Tenant)

_INACTIVE = re.compile(r"(ClusterQueue|LocalQueue) (\S+) is inactive")


class World(Generic[T]):
    """Holds only the jobs that may still run: the Workload of one that ends is deleted, which frees its quota at once.

    `on_change` hears of each new state of a job's Workload, with the one before, ahead of the job itself.
    `on_leave` hears of a job that has ended or been deactivated.
    If `terse`, waiting Workloads get their reasons only from `review`.
    """

    def __init__(
        self,
        config: Configuration,
        objects: Iterable[Object],
        now: datetime,
        on_change: Callable[[T, Workload | None], None],
        on_leave: Callable[[T], None],
        terse: bool = False,
    ) -> None:
        self.now = now
        self.engine = Engine(config, terse=terse)
        self.tenants: dict[T, None] = {}  # dicts stand in for sets, whose order would vary between runs
        self._cluster = ClusterFacts(config)
        self._on_change, self._on_leave = on_change, on_leave
        self._owners: dict[str, T] = {}
        self._touched: dict[T, None] = {}
        self._events: list[Event] = []
        self._receipts: list[Event] = []  # for Saves that only explain, and so are not worth a step of their own
        self._serials = itertools.count(1)
        for obj in objects:
            self._cluster.observe(obj)
            if not isinstance(obj, PriorityClass | WorkloadPriorityClass):
                self._events.append(Observed(obj))

    def touch(self, tenant: T) -> None:
        """Its pods have changed, which the next `settle` will look into."""
        self._touched[tenant] = None

    def settle(self, now: datetime, arrivals: Sequence[T] = ()) -> None:
        """Play one instant until nothing moves: jobs end, then these arrive, then jobs start."""
        self.now = now
        self._reconcile()
        for tenant in arrivals:
            self._receive(tenant)
        self._reconcile()
        while self._events or ((wake_at := self.engine.wake_at) and wake_at <= now):
            self._step()
            self._reconcile()

    def review(self) -> None:
        """Bring the reasons of all waiting Workloads up to date."""
        self._events.append(Review(len(self._owners)))
        self.settle(self.now)

    def hindrance(self, tenant: T) -> str:
        """Why it is not running. On a cluster the user would ask an inactive queue for its cause; here we must."""
        words = tenant.hindrance()
        if tenant.workload and (named := _INACTIVE.fullmatch(words)):
            kind, name = named.groups()
            key = name if kind == "ClusterQueue" else f"{tenant.workload.metadata.namespace}/{name}"
            if isinstance(status := self.engine.status_of(kind, key), QueueStatus):
                return ". ".join([words, *(each.message for each in status.conditions if not each.holds)])
        return words

    def _receive(self, tenant: T) -> None:
        self.tenants[tenant] = self._touched[tenant] = None
        if workload := tenant.workload:
            tenant.workload = None
            self._create(tenant, workload)

    def _step(self) -> None:
        events, self._events, self._receipts = self._receipts + self._events, [], []
        for decision in self.engine.step(self.now, events):
            if isinstance(decision, Save):
                (self._events if decision.urgent else self._receipts).append(Saved(decision.workload))
                self._store(self._owners[decision.workload.key], decision.workload, decision.urgent)
            elif isinstance(decision, Deactivate):
                tenant = self._owners[decision.workload.key]
                assert tenant.workload
                self._write(tenant, replace(tenant.workload, spec=replace(tenant.workload.spec, active=False)))

    def _reconcile(self) -> None:
        while self._touched:
            touched, self._touched = self._touched, {}
            for tenant in touched:
                if tenant not in self.tenants:
                    continue
                if _is_over(tenant):
                    self._retire(tenant)
                    continue
                for action in tenant.reconcile(self._cluster):
                    self._carry_out(tenant, action)

    def _carry_out(self, tenant: T, action: Action) -> None:
        match action:
            case CreateWorkload():
                self._create(tenant, action.workload)
            case UpdateWorkload():
                self._write(tenant, action.new)
            case DeleteWorkload():
                self._delete(tenant)
                self.touch(tenant)
            case PatchJob():
                tenant.patch(action.patch)
                self.touch(tenant)
            case Notify():
                if action.warning:
                    tenant.warning = action.message
            case _:
                assert not isinstance(action, DeletePod)
                self._events.append(action)

    def _create(self, tenant: T, workload: Workload) -> None:
        meta = workload.metadata
        uid, created = meta.uid or f"workload-{next(self._serials)}", meta.creation_timestamp or self.now
        self._owners[workload.key] = tenant
        self._write(tenant, replace(workload, metadata=replace(meta, uid=uid, creation_timestamp=created)))

    def _write(self, tenant: T, workload: Workload) -> None:
        self._events.append(Observed(workload))
        self._store(tenant, workload, True)

    def _store(self, tenant: T, workload: Workload | None, matters_to_job: bool) -> None:
        before, tenant.workload = tenant.workload, workload
        self._on_change(tenant, before)
        if matters_to_job:
            self._touched[tenant] = None

    def _delete(self, tenant: T) -> None:
        if tenant.workload:
            del self._owners[tenant.workload.key]
            self._events.append(Deleted(tenant.workload))
            self._store(tenant, None, False)

    def _retire(self, tenant: T) -> None:
        del self.tenants[tenant]
        self._on_leave(tenant)
        self._delete(tenant)


def _is_over(tenant: Tenant) -> bool:
    workload = tenant.workload
    if workload is None or tenant.pods.outcome:
        return tenant.pods.outcome is not None
    return workload.holds(FINISHED) or not (workload.spec.active or workload.status.admission)
