"""A QueuePolicy under the controller."""

import pytest

from kwota.kube.errors import Forbidden
from kwota.kube.resources import JOBS, QUEUE_POLICIES, WORKLOADS
from tests.controller.objects import conditions, holds, template
from tests.support.controller import eventually
from tests.support.webhooks import in_force


async def test_from_its_creation_to_its_deletion(controller, client, team):
    async def shown():
        stored = await client.get(QUEUE_POLICIES.at(team.name), dict)
        return [condition["reason"] for condition in conditions(stored).values()]

    async def shows(*reasons):
        return await shown() == list(reasons)

    async def create_as_a_person(path, name, labels=None, **spec):
        kind = {"apiVersion": "policy.kwota/v1", "kind": "QueuePolicy"} if "policies" in path else {}
        body = kind | {"metadata": {"name": name, "labels": labels}, "spec": spec}
        await client.request("POST", path, body, query={"fieldManager": "kubectl"})

    await in_force(client, team.name)
    with pytest.raises(Forbidden, match=r"spec\.runTime\.default: 2h is more than the max"):
        await create_as_a_person(QUEUE_POLICIES.path(), team.name, runTime={"default": "2h", "max": "1h"})
    spec = {"runTime": {"max": "1h"}, "limits": [{"per": "LocalQueue", "jobs": 1, "resources": {"gpu": 1}}]}
    await team.create(QUEUE_POLICIES, team.name, spec=spec)
    await eventually(lambda: shows("ClusterQueueDoesNotExist", "Valid"))
    await team.flavor()
    await team.queue(4)
    await eventually(lambda: shows("InForce", "Misconfigured"))
    await team.wait_for_queue()  # the webhook finds the policy through the LocalQueue

    labels = {"kueue.x-k8s.io/queue-name": team.name, "kueue.x-k8s.io/max-exec-time-seconds": "3601"}
    with pytest.raises(Forbidden, match=r"1h1s is more than the runTime\.max of 1h"):
        await create_as_a_person(JOBS.path(team.name), "greedy", labels, template=template(1))

    async def started():
        return not (await team.get("plain", JOBS))["spec"]["suspend"]

    await team.job("plain", 1)
    await eventually(started)
    await team.workload("by-hand", 1)
    await team.wait("by-hand", "QuotaReserved", "False", saying="may run at most 1 job")
    await client.delete(QUEUE_POLICIES.at(team.name))
    await team.wait("by-hand", "Admitted")
    workloads = await client.list(WORKLOADS.path(team.name), dict)
    assert [(each["spec"]["maximumExecutionTimeSeconds"], holds(each, "Admitted")) for each in workloads] == [
        (3600, True)
    ] * 2
