"""The engine's loop, with every slice as short as it can be."""

import asyncio
import gc

import pytest

from kwota.api.cluster import Namespace
from kwota.api.config import Configuration
from kwota.controller import loop as loop_module
from kwota.controller.loop import EngineLoop
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.engine.core import Engine
from kwota.engine.messages import Deleted, Observed, Save, Saved
from kwota.kube import pacing
from tests.support import objects


def workload(name, cpu=1):
    return objects.workload(name, "lab", "2026-01-01T00:00:00Z", [objects.pod_set({"cpu": cpu}, name="main")])


class Rig:
    def __init__(self):
        self.engine, self.saved = Engine(Configuration()), []
        self.loop = EngineLoop(self.engine, self.carry_out, lambda seconds: None)
        queue = objects.cluster_queue("lab", {"default": {"cpu": 4}})
        self.observe(objects.build(Namespace, "default"), objects.flavor("default"), queue, objects.local_queue("lab"))

    def observe(self, *objs):
        for obj in objs:
            self.loop.send(Observed(obj))

    def carry_out(self, decision):
        if isinstance(decision, Save):
            self.saved.append(decision.workload)

    async def in_mid_step(self):
        while not self.engine.is_paused:
            await asyncio.sleep(0)


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(loop_module, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    rig = Rig()
    task = asyncio.create_task(rig.loop.run())
    await rig.loop.at_rest()
    yield rig
    task.cancel()


async def test_a_decision_on_an_older_version_is_never_carried_out(rig):
    rig.observe(workload("kept"), workload("edited"), workload("deleted"))
    await rig.in_mid_step()
    rig.observe(workload("edited", cpu=100))
    rig.loop.send(Deleted(workload("deleted")))
    await rig.loop.at_rest()
    assert [(each.metadata.name, bool(each.status.admission)) for each in rig.saved] == [
        ("kept", True),
        ("edited", False),
    ]


async def test_a_waiter_sees_the_engine_at_rest_though_events_never_stop(rig):
    async def flood():
        while True:
            rig.observe(workload("restless", cpu=100))
            await asyncio.sleep(0)

    task = asyncio.create_task(flood())
    await rig.in_mid_step()
    rig.observe(workload("late"))
    await rig.loop.at_rest()
    task.cancel()
    assert not rig.engine.is_paused
    assert rig.engine.in_use("ClusterQueue", "lab")


async def test_the_line_is_not_read_in_mid_step(rig):
    rig.observe(*(workload(name, cpu=4) for name in "abc"))
    await rig.in_mid_step()
    queues = KnownQueues(rig.engine.config, {}, {}, {}, {}, rig.engine, rig.loop.places_in_line)
    assert [each.metadata.name for each in await queues.pending("lab")] == ["b", "c"]


async def test_deleted_workloads_leave_no_cycles_which_a_frozen_heap_would_keep(rig):
    workloads = [workload(f"w{n}") for n in range(50)]
    rig.observe(*workloads)
    await rig.loop.at_rest()
    for each in rig.saved:
        rig.loop.send(Saved(each))
    await rig.loop.at_rest()
    gc.collect()
    gc.disable()
    try:
        for each in workloads:
            rig.loop.send(Deleted(each))
        await rig.loop.at_rest()
        assert gc.collect() < len(workloads)
    finally:
        gc.enable()
