"""Connects the engine to the cluster: what is stored goes in, decisions are carried out."""

import asyncio
import functools
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.workload import Workload
from kwota.controller.loop import EngineLoop
from kwota.controller.queue_objects import QueueObjects
from kwota.controller.retention import Retention
from kwota.controller.runtime import Runtime
from kwota.controller.saves import Saves
from kwota.controller.topology.feed import Feed
from kwota.controller.unreadable import Unreadable
from kwota.controller.workload_events import WorkloadEvents
from kwota.engine.core import Engine
from kwota.engine.messages import Decision, Review, Save, Stale
from kwota.kube.client import Client
from kwota.kube.events import Recorder
from kwota.kube.informer import Informers
from kwota.kube.resources import WORKLOADS
from kwota.kube.writer import Writer

_REVIEWS_A_SECOND = 2

_decode = msgspec.json.Decoder(Workload).decode


class Driver:
    def __init__(self, config: Configuration, client: Client, tasks: asyncio.TaskGroup) -> None:
        engine = Engine(config, whole_seconds=True)
        informers, writer = Informers(client, tasks), Writer(client.bucket)
        workloads = informers.of(WORKLOADS, Workload)
        workloads.decode = _compact_workload
        self._loop = EngineLoop(engine)
        self._loop.carry_out = self._carry_out
        self.runtime = Runtime(
            config=config,
            client=client,
            informers=informers,
            writer=writer,
            recorder=Recorder(client, writer),
            tasks=tasks,
            workloads=workloads,
            engine=engine,
            report=self._loop.send,
        )
        self._saves = Saves(self.runtime, self._loop.send)
        self.topology = Feed(self.runtime, self._loop.send)
        self._queues = QueueObjects(self.runtime, self._loop, self.topology.withholds)
        self._endings = Retention(self.runtime, self._saves)

    def lead(self) -> None:
        """Begin to decide, on all that the caches hold."""
        runtime = self.runtime
        runtime.leading = True
        self.topology.start()
        self._queues.start()
        runtime.workloads.subscribe(self._saves.changed)
        runtime.workloads.subscribe(WorkloadEvents(runtime.recorder).changed)
        for informer in (runtime.workloads, *self._queues.informers.values()):
            Unreadable(runtime, informer, self._loop.send)
        self._loop.flush()
        for begin in runtime.on_lead:
            begin()
        for task in (self._loop.run(), runtime.writer.run(), self._review()):
            runtime.tasks.create_task(task)

    async def stop(self, seconds: float) -> bool:
        """Stop writing. True if the fate of every status write is known, so that another may take over at once."""
        try:
            await asyncio.wait_for(self.runtime.writer.finish(), seconds)
        except TimeoutError:
            return False
        return not self._saves.in_doubt

    def _carry_out(self, decisions: Sequence[Decision], seconds: float) -> None:
        stored, granted = self.runtime.workloads.objects, 0
        for decision in decisions:
            if isinstance(decision, Save):
                self._saves.save(decision)
                if decision.workload.status.admission and (before := stored.get(decision.workload.key)):
                    granted += not before.status.admission
            elif isinstance(decision, Stale):
                self._queues.stale(decision.kind, decision.key)
            else:
                self._endings.carry_out(decision)
        for listener in self.runtime.on_step:
            listener(seconds, granted)

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.runtime.writer.idle:
                self._loop.send(Review(_REVIEWS_A_SECOND))


def _compact_workload(document: bytes) -> Workload:
    """A decoded template is a view that would keep its whole document in memory."""
    workload = _decode(document)
    pod_sets = tuple(replace(each, template=_shared(bytes(each.template))) for each in workload.spec.pod_sets)
    return replace(workload, spec=replace(workload.spec, pod_sets=pod_sets))


@functools.lru_cache(maxsize=1024)
def _shared(template: bytes) -> msgspec.Raw:
    return msgspec.Raw(template)
