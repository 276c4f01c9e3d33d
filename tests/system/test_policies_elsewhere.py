"""A QueuePolicy in the queue on this machine, and on the way back to Kueue."""

import json

from kwota.kube.client import Client
from kwota.kube.objects import VALIDATING
from kwota.kube.resources import NAMESPACES, QUEUE_POLICIES, WORKLOADS
from tests.cli.running import kwota
from tests.controller.objects import Team, conditions
from tests.support.clock import month_of, stay_within
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.local_queue import LocalQueueHome, until

GPU = "nvidia.com/gpu"


def test_up_takes_a_policy_and_keeps_what_was_spent(tmp_path):
    budget = {"per": "User", "resource": GPU, "period": "Month", "hours": 1, "strict": True}
    spec = {"runTime": {"max": "10m"}, "limits": [{"per": "User", "jobs": 1}], "budgets": [budget]}
    policy = {"apiVersion": "policy.kwota/v1", "kind": "QueuePolicy", "metadata": {"name": "default"}, "spec": spec}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    (tmp_path / "misspelt.json").write_text(json.dumps(policy | {"metadata": {"name": "defualt"}}))

    def spent():
        return float(json.loads(here.run("allowance", "-o", "json").stdout)[-1]["used"])

    stay_within(month_of, 300)
    with LocalQueueHome(tmp_path) as here:
        assert "no ClusterQueue of that name (did you mean default?)" in here.run("up", "misspelt.json").stderr
        assert not here.run("up", "policy.json").stderr
        until(lambda: "budgets" in here.get("queuepolicy/default").get("status", {}))
        assert "runTime.max of 10m" in here.submit("long", "true", "--time", "1h", status=1).stderr
        here.submit("first", "until test -e may-end; do sleep 0.1; done; sleep 2", "--gpus", 1)
        assert "1 job" in here.submit("second", "true", "--gpus", 1).stderr
        answer = json.loads(here.run("explain", "second", "-o", "json").stdout)
        assert (answer["cause"]["code"], bool(answer["estimate"]["start"])) == ("AtLimit", True)
        (tmp_path / "may-end").touch()
        here.run("wait", "first", "second")
        here.kubectl("delete", "jobs,workloads", "--all")  # it returns once their runs are in the record
        before = spent()
        here.run("down")
        here.run("up")
        assert spent() == before > 0


async def test_handing_back_lifts_default_time_limits_only(tmp_path):
    """Kueue would stop a job whose Workload has a time limit that the job lacks."""
    with ControlPlane(tmp_path) as plane:
        async with Client.connect(plane.kubeconfig) as client:
            team = Team(client, "lab")
            with Controller(plane):
                await team.create(NAMESPACES, "lab")
                await team.flavor()
                await team.queue(1)
                await team.create(QUEUE_POLICIES, "lab", spec={"runTime": {"default": "1h"}})
                await eventually(lambda: has_seen_the_policy(client))
                await team.workload("runs", 1)
                await team.wait("runs", "Admitted")
                await team.workload("waits", 1)
                await team.wait("waits", "QuotaReserved", "False")
                await eventually(lambda: all_have_limits(client))
                own = (await team.get("waits"))["spec"] | {"maximumExecutionTimeSeconds": 3600}
                await team.create(WORKLOADS, "own", "lab", spec=own)
                assert await limits(client) == {"own": 3600, "runs": 3600, "waits": 3600}
            status, output = kwota("hand-back", "--kubeconfig", plane.kubeconfig)
            assert status == 0, output
            assert await limits(client) == {"own": 3600, "runs": None, "waits": None}
            hooks = [hook for each in await client.list(VALIDATING.path(), dict) for hook in each["webhooks"]]
            assert [hook["failurePolicy"] for hook in hooks if hook["name"] == "vworkload.kb.io"] == ["Fail"]


async def has_seen_the_policy(client):
    return "InForce" in [
        each["reason"] for each in conditions(await client.get(QUEUE_POLICIES.at("lab"), dict)).values()
    ]


async def all_have_limits(client):
    return all((await limits(client)).values())


async def limits(client):
    workloads = await client.list(WORKLOADS.path("lab"), dict)
    return {each["metadata"]["name"]: each["spec"].get("maximumExecutionTimeSeconds") for each in workloads}
