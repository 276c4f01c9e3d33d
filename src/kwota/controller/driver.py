"""Connects the engine to the cluster: what is stored goes in, decisions are carried out."""

import asyncio
from collections.abc import Iterator

import structlog

from kwota.api.reports import Report
from kwota.api.spending import QueueSpending
from kwota.api.workload import Workload
from kwota.controller.compact import compact_workload
from kwota.controller.loop import EngineLoop
from kwota.controller.metrics.transitions import Transitions
from kwota.controller.queue_objects import QueueObjects
from kwota.controller.retention import Retention
from kwota.controller.saves import Saves
from kwota.controller.spending import SpendingRecords
from kwota.controller.topology.feed import NodeFeed
from kwota.controller.unreadable import Unreadable
from kwota.controller.workload_events import WorkloadEvents, record_warning
from kwota.engine.core import Engine
from kwota.engine.messages import Decision, Failed, RefreshReasons, ReportsAwaited, Save, Stale, Unplaced, Warn
from kwota.engine.views import Place
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.resources import WORKLOADS

_REASONS_REFRESHED_A_SECOND = 2

log = structlog.get_logger()


def workload_informer(manager: Manager) -> Informer[Workload]:
    """Stored Workloads, our own status writes included. If a report is lost, listeners are reminded of its Workload."""
    return manager.informers.of(WORKLOADS, Workload, decode=compact_workload)


class EngineDriver:
    """Its caches fill from the start, on a standby too. The engine hears nothing of them before `lead`."""

    def __init__(self, engine: Engine, manager: Manager, transitions: Transitions) -> None:
        self._engine, self._manager, self._transitions = engine, manager, transitions
        self._workloads = workloads = workload_informer(manager)
        self._loop = loop = EngineLoop(engine, self._carry_out, self._step_taken)
        self._reserved = 0  # by the step under way
        self._scans = 0  # before it
        self._spending = SpendingRecords(manager, engine, loop, workloads)
        self.holds_back = self._spending.holds_back
        self._saves = Saves(manager, workloads, loop.send, self.holds_back)
        self._nodes = NodeFeed(engine.config, manager, workloads, loop.send, transitions)
        self._queue_objects = QueueObjects(manager, engine, loop, self._nodes.delays)
        self._retention = Retention(engine.config, manager, workloads, self._saves, loop.at_rest, self.holds_back)

    def cached_objects(self) -> int:
        return self._manager.informers.cached_objects() + self._nodes.cached_objects

    def report(self, report: Report) -> None:
        self._saves.report(report)

    async def places_in_line(self, cluster_queue: str) -> Iterator[tuple[Place, Workload]]:
        return await self._loop.places_in_line(cluster_queue)

    def all_jobs_heard(self) -> None:
        self._loop.send(ReportsAwaited(False))

    async def lead(self) -> None:
        """Take the first step, on all that the caches hold. They must be fresh."""
        self._loop.send(ReportsAwaited(True))
        await self._workloads.replay_and_subscribe(self._saves.changed)
        await self._workloads.replay_and_subscribe(WorkloadEvents(self._manager.recorder).changed)
        await self._spending.start()
        await self._queue_objects.start()
        await self._nodes.start()
        for informer in (self._workloads, *self._queue_objects.informers.values()):
            Unreadable(self._manager, informer, self._loop.send).start()
        self._manager.tasks.create_task(self._loop.run())
        await self._loop.at_rest()
        self._manager.tasks.create_task(self._refresh_reasons())

    async def stop(self, seconds: float) -> bool:
        """Stop writing. True if the fate of every status write is known, so that another may take over at once."""
        try:
            await asyncio.wait_for(self._manager.writer.finish(), seconds)
        except TimeoutError:
            return False
        return not self._saves.in_doubt

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Save):
            self._saves.save(decision)
            if decision.workload.status.admission and (before := self._workloads.objects.get(decision.workload.key)):
                self._reserved += not before.status.admission
        elif isinstance(decision, Stale) and decision.kind == QueueSpending.kind:
            self._spending.mark(decision.key)
        elif isinstance(decision, Stale):
            self._queue_objects.mark(decision.kind, decision.key)
        elif isinstance(decision, Failed):
            log.error("cannot handle a workload", workload=decision.workload.key, exc_info=decision.error)
        elif isinstance(decision, Unplaced):
            key, uid = decision.workload.key, decision.workload.metadata.uid
            self._manager.recorder.record(WORKLOADS, key, uid, "SecondPassFailed", decision.why, warning=True)
        elif isinstance(decision, Warn):
            record_warning(self._manager.recorder, decision)
        else:
            self._retention.carry_out(decision)

    def _step_taken(self, seconds: float) -> None:
        if self._reserved or self._engine.scans > self._scans:
            self._transitions.admission_attempted(seconds, self._reserved)
        self._reserved, self._scans = 0, self._engine.scans

    async def _refresh_reasons(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._manager.writer.idle:
                self._loop.send(RefreshReasons(_REASONS_REFRESHED_A_SECOND))
