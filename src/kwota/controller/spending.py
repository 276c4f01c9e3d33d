"""Stores what budgets have spent, and holds back each write that would let a Workload forget a run before that."""

import asyncio
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.spending import QueueSpending, QueueSpendingSpec
from kwota.api.spending_gate import SpendingGate
from kwota.api.workload import Workload
from kwota.controller.loop import EngineLoop
from kwota.engine.core import Engine
from kwota.engine.messages import Observed
from kwota.kube.errors import ApiError, Conflict, NotFound, is_refusal
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.pacing import paced
from kwota.kube.patches import with_finalizers
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import QUEUE_SPENDINGS, WORKLOADS
from kwota.kube.writer import Priority

_BETWEEN_WRITES = 1
_FOR_FINISHED_JOBS = 5  # only their finalizers wait
_WHILE_JOBS_RUN = 60


class SpendingRecords:
    """The leader is their only writer, so it lists them once and needs no watch."""

    def __init__(self, manager: Manager, engine: Engine, loop: EngineLoop, workloads: Informer[Workload]) -> None:
        self._manager, self._engine, self._loop, self._workloads = manager, engine, loop, workloads
        self._records = Informer(manager.client, QUEUE_SPENDINGS, QueueSpending, optional=True)
        self._gate = SpendingGate(engine.inspector.has_budgets)
        self._writes = Reconciler("spending", manager.writer, self._write)
        self._finalizers = Reconciler("finalizers for budgets", manager.writer, self._add_finalizer)
        self._waiting: dict[str, dict[str, None]] = {}  # the keys of Workloads, by ClusterQueue
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._follows_workloads = False

    async def start(self) -> None:
        """After the Workloads have been listed, so that every run which they have forgotten is in what this reads."""
        await self._manager.informers.relist_one(self._records)
        for record in self._records.objects.values():
            self._note_stored(record)

    def mark(self, queue: str) -> None:
        """Its budgets have begun, ended or been reset."""
        self._writes.mark(queue)
        if not self._follows_workloads:
            self._follows_workloads = True
            self._workloads.subscribe(self._workload_changed)
        self._manager.tasks.create_task(self._look_at_workloads())

    def holds_back(self, stored: Workload, wanted: Workload) -> bool:
        """If so, the Workload's listeners are reminded of it once the write may go ahead."""
        if (wait := self._gate.wait_for(stored, wanted, _now())) is None:
            return False
        self._waiting.setdefault(wait.queue, {})[stored.key] = None
        if wait.frees_quota:
            self._writes.mark(wait.queue, Priority.URGENT)
        else:
            self._write_within(wait.queue, _FOR_FINISHED_JOBS)
        return True

    def _write_within(self, queue: str, seconds: float) -> None:
        def mark() -> None:
            del self._timers[queue]
            self._writes.mark(queue)

        loop = asyncio.get_running_loop()
        if timer := self._timers.get(queue):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[queue] = loop.call_later(seconds, mark)

    async def _write(self, queue: str) -> None:
        await self._loop.at_rest()
        spec, stored = self._engine.spending_of(queue, _now()), self._records.objects.get(queue)
        if self._engine.inspector.has_budgets(queue):
            self._write_within(queue, _WHILE_JOBS_RUN)
        is_news = spec and not (stored and replace(spec, until=stored.spec.until) == stored.spec)
        if spec and (is_news or queue in self._waiting):
            self._writes.pause(queue, _BETWEEN_WRITES)
            await self._store(queue, spec, stored)
            self._note_stored(self._records.objects[queue])
        async for key in paced(self._waiting.pop(queue, ())):
            self._workloads.remind(key)

    async def _store(self, queue: str, spec: QueueSpendingSpec, stored: QueueSpending | None) -> None:
        """Whatever is there is replaced, since the engine knows it all. The version only keeps a late write out."""
        client = self._manager.client
        body = {"apiVersion": QueueSpending.api_version, "kind": QueueSpending.kind, "spec": msgspec.to_builtins(spec)}
        try:
            if stored:
                body["metadata"] = {"name": queue, "resourceVersion": stored.metadata.resource_version}
                self._records.offer(await client.replace(QUEUE_SPENDINGS.at(queue), body))
            else:
                self._records.offer(await client.create(QUEUE_SPENDINGS.path(), body | {"metadata": {"name": queue}}))
        except (Conflict, NotFound):
            await self._records.refresh(queue)
            raise
        except ApiError as error:
            if is_refusal(error):
                note = f"Evicted and deleted jobs keep their quota until this can be written: {error}"
                uid = stored.metadata.uid if stored else ""
                self._manager.recorder.record(QUEUE_SPENDINGS, queue, uid, "WriteRefused", note, warning=True)
            raise

    def _note_stored(self, record: QueueSpending) -> None:
        self._gate.note_stored(record)
        self._loop.send(Observed(record))

    async def _look_at_workloads(self) -> None:
        async for workload in paced(list(self._workloads.objects.values())):
            self._workload_changed(None, workload)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if after and self._gate.could_vanish(after):
            self._finalizers.mark(after.key)
        elif before and not after:
            self._gate.forget(before.key)

    async def _add_finalizer(self, key: str) -> None:
        if (workload := self._workloads.objects.get(key)) and self._gate.could_vanish(workload):
            patch = with_finalizers(workload, [*workload.metadata.finalizers, keys.IN_USE])
            await self._manager.client.merge(WORKLOADS.at(key), patch)


def _now() -> datetime:
    """As the engine's clock has it."""
    return datetime.now(UTC).replace(microsecond=0)
