"""The engine's driver in memory: a store of objects, in which every write succeeds at once."""

import itertools
from collections.abc import Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.cluster import PriorityClass
from kwota.api.config import Configuration, RetentionPolicies
from kwota.api.meta import Object, ObjectMeta
from kwota.api.provisioning import ProvisioningRequestConfig
from kwota.api.queues import ClusterQueue, WorkloadPriorityClass
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.spending import QueueSpending
from kwota.api.workload import DEACTIVATION_TARGET, Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Deactivate, Decision, Deleted, Event, Expire, Failed, Observed, Save, Saved

_NOT_FOR_THE_ENGINE = (
    *(PriorityClass, WorkloadPriorityClass),
    *(ProvisioningRequestConfig, MultiKueueCluster, MultiKueueConfig),
)

# Gets a Workload as it was and as it is, and whether the change does more than explain.
Watcher = Callable[[Workload | None, Workload | None, bool], None]


def without_retention(config: Configuration) -> Configuration:
    """For a caller that wants to decide by itself when a Workload goes."""
    return replace(config, object_retention_policies=RetentionPolicies())


class InMemoryDriver:
    """Collects changes to its objects as events, and stores what the engine decides about them in `step`."""

    def __init__(
        self, config: Configuration, now: datetime, *, terse: bool = False, whole_seconds: bool = False
    ) -> None:
        self.config, self.now = config, now
        self._new_engine = partial(Engine, config, whole_seconds=whole_seconds, terse=terse)
        self.engine = self._new_engine()
        self.objects: dict[tuple[str, str], Object] = {}  # by kind and key: all but the Workloads
        self.workloads: dict[str, Workload] = {}
        self._watchers: list[Watcher] = []
        self._events: list[Event] = []
        self._receipts: list[Event] = []  # for Saves that only explain or admit, which are not worth a step
        self._serials = itertools.count(1)

    def watch(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)

    def apply(self, obj: Object) -> None:
        """Store it as it is, status and all."""
        if isinstance(obj, Workload):
            self._events.append(Observed(obj))
            self._store(obj.key, obj, urgent=True)
        else:
            self.objects[obj.kind, obj.key] = obj
            if _concerns_the_engine(obj):
                self._events.append(Observed(obj))

    def create(self, workload: Workload) -> None:
        meta = workload.metadata
        uid, created = meta.uid or f"workload-{next(self._serials)}", meta.creation_timestamp or self.now
        self.apply(replace(workload, metadata=replace(meta, uid=uid, creation_timestamp=created)))

    def update(self, workload: Workload) -> None:
        """One that is being deleted goes with its last finalizer."""
        if workload.metadata.deletion_timestamp and not workload.metadata.finalizers:
            self.delete(workload)
        else:
            self.apply(workload)

    def delete(self, obj: Object) -> None:
        if isinstance(obj, Workload):
            self._events.append(Deleted(obj))
            self._store(obj.key, None, urgent=True)
        else:
            del self.objects[obj.kind, obj.key]
            if _concerns_the_engine(obj):
                self._events.append(Deleted(obj))

    def send(self, event: Event) -> None:
        """For what is not a change to an object, such as a report."""
        self._events.append(event)

    def restart(self) -> None:
        """A new engine, which knows only what is stored."""
        self.store_spending()
        self.engine, self._receipts = self._new_engine(), []
        stored = (*filter(_concerns_the_engine, self.objects.values()), *self.workloads.values())
        self._events = [Observed(obj) for obj in stored]

    def store_spending(self) -> None:
        """On a cluster that is done before a Workload forgets a run. Here nobody reads it but a new engine."""
        for name in sorted({key for kind, key in self.objects if kind in (ClusterQueue.kind, QueueSpending.kind)}):
            if spec := self.engine.spending_of(name, self.now):
                self.apply(QueueSpending(metadata=ObjectMeta(name=name), spec=spec))

    @property
    def is_at_rest(self) -> bool:
        return not self._events and ((wake_at := self.engine.wake_at) is None or wake_at > self.now)

    def settle(self) -> None:
        while not self.is_at_rest:
            self.step()

    def step(self) -> list[Decision]:
        events, self._events, self._receipts = self._receipts + self._events, [], []
        decisions = self.engine.step(self.now, events)
        for decision in decisions:
            if isinstance(decision, Save):
                self.save(decision)
            elif isinstance(decision, Failed):
                self.failed(decision)
            elif isinstance(decision, Deactivate | Expire) and (stored := self.workloads.get(decision.workload.key)):
                if isinstance(decision, Expire):
                    self.delete(stored)
                else:
                    self.apply(replace(stored, spec=replace(stored.spec, active=False)))
        return decisions

    def save(self, save: Save) -> None:
        only_admits = _only_admits(self.workloads.get(save.workload.key), save.workload)
        (self._events if save.urgent and not only_admits else self._receipts).append(Saved(save.workload))
        self._store(save.workload.key, save.workload, save.urgent)

    def failed(self, failure: Failed) -> None:
        """The Workload's condition says so, which is all that a simulation or an explanation needs."""

    def _store(self, key: str, workload: Workload | None, urgent: bool) -> None:
        before = self.workloads.get(key)
        if workload is None:
            del self.workloads[key]
        else:
            self.workloads[key] = workload
        for watcher in self._watchers:
            watcher(before, workload, urgent)


def _only_admits(before: Workload | None, after: Workload) -> bool:
    """A late write may carry more than the admission, and the engine deactivates only once the cause is stored."""
    if before is None or before.status.admission or not after.status.admission:
        return False
    if keys.SLICE_REPLACEMENT_FOR in after.metadata.annotations:  # its predecessor is finished next
        return False
    return not after.status.admission_checks and not after.holds(DEACTIVATION_TARGET)


def _concerns_the_engine(obj: Object) -> bool:
    return not isinstance(obj, _NOT_FOR_THE_ENGINE)
