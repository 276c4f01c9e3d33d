"""Status writes that the API server will not take."""

import asyncio
import json

import pytest

from kwota.kube.errors import Invalid, TooLarge
from kwota.kube.resources import LOCAL_QUEUES, WORKLOADS, Resource
from tests.controller.objects import BINDINGS, conditions, forbid, holds, template
from tests.support.controller import eventually

ETCD_LIMIT = 1536 * 1024


def complaints(controller, team, event):
    lines = (json.loads(line) for line in controller.output().splitlines() if team.name in line)
    return sum(line["event"] == event for line in lines)


def large_workload(team, size):
    """Its template is of a size that the engine takes. Labels, which have no limit in all, make up the rest."""
    pods = template(1)
    pods["spec"]["containers"][0]["args"] = ["x" * 1_150_000]
    labels = {f"pad-{index:05}": "x" * 63 for index in range((size - 1_150_000) // 78)}
    spec = {"queueName": team.name, "podSets": [{"template": pods}]}
    metadata = {"name": "large", "labels": labels}
    return {"apiVersion": WORKLOADS.api_version, "kind": "Workload", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("size", [1_600_000, 2_300_000, 3_300_000], ids=["etcd", "gRPC", "API server"])
async def test_a_write_that_is_too_large_is_invalid(team, size):
    body = {"metadata": {"name": "large", "finalizers": [f"a.io/{n:060}" for n in range(size // 66)]}}
    with pytest.raises(TooLarge) as caught:
        await team.client.create(Resource("v1", "ConfigMap", "configmaps").path(team.name), body)
    assert isinstance(caught.value, Invalid)


async def test_a_workload_with_no_room_for_its_admission_gives_the_quota_back(controller, team):
    await team.flavor()
    await team.queue(cpu=1)
    for size in range(ETCD_LIMIT - 400, 0, -200):
        try:
            await team.client.create(WORKLOADS.path(team.name), large_workload(team, size))
            break
        except TooLarge:
            pass
    await team.wait_for_event("large", "Pending", "too large")
    await team.workload("next", cpu=1)
    await team.wait("next", "Admitted")
    await team.add_condition("next", "Finished")
    await asyncio.sleep(2)
    assert complaints(controller, team, "admission refused by the API server") == 1
    await team.client.merge(WORKLOADS.path(team.name, "large"), {"metadata": {"labels": None}})
    await team.wait("large", "Admitted")
    await team.client.delete(WORKLOADS.path(team.name, "large"))


async def test_a_refused_admission_says_why_and_evicts_nobody_until_it_would_pass(controller, team):
    await team.flavor()
    await team.queue(cpu=1, preemption={"withinClusterQueue": "LowerPriority"})
    await forbid(team, "workloads", "barred", "has(object.status.admission)")
    await team.workload("barred", cpu=1, priority=10)
    await team.wait("barred", "QuotaReserved", "False", saying="not on my watch")
    await team.wait_for_event("barred", "Pending", "not on my watch")
    await team.workload("next", cpu=1)
    await team.wait("next", "Admitted")
    await asyncio.sleep(3)
    assert "Evicted" not in conditions(await team.get("next"))
    await team.add_condition("next", "Finished")
    await team.client.delete(BINDINGS.at(team.name))
    await team.wait("barred", "Admitted")


async def test_a_refused_explanation_becomes_an_event_and_is_not_sent_again(controller, team):
    await team.flavor()
    await team.queue(cpu=1)
    await forbid(team, "workloads", "mute", "!has(object.status.admission)")
    await team.workload("first", cpu=1)
    await team.wait("first", "Admitted")
    await team.workload("mute", cpu=1)
    await team.wait_for_event("mute", "WriteRefused", "insufficient unused quota")
    assert complaints(controller, team, "write failed") == 0
    await team.add_condition("first", "Finished")
    await team.wait("mute", "Admitted")


async def test_a_refused_queue_status_is_not_sent_again(controller, team):
    await team.flavor()
    await forbid(team, "localqueues", team.name, "true")
    await team.queue(cpu=1)
    await eventually(lambda: complaints(controller, team, "status refused by the API server"))
    assert complaints(controller, team, "write failed") == 0
    assert not holds(await team.get(team.name, LOCAL_QUEUES), "Active")
