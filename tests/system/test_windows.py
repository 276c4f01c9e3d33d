"""Windows under the controller, by the real clock."""

import json
from datetime import UTC, datetime, timedelta

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from kwota.kube.resources import JOBS, QUEUE_POLICIES, WORKLOADS
from kwota.state_reader import StateReader
from kwota.web.overview import Overview
from tests.cli.running import kwota
from tests.controller.objects import Team, conditions, holds, template
from tests.support.controller import Controller, eventually

CONFIG = {"metrics": {"enableClusterQueueResources": True}}


async def scraped_quota(control_plane, controller, queue):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {control_plane.token}"}) as session:
        reply = await session.get(f"https://127.0.0.1:{controller.metrics_port}/metrics", ssl=False)
        families = {each.name: each.samples for each in text_string_to_metric_families(await reply.text())}
    return [s.value for s in families["kueue_cluster_queue_nominal_quota"] if s.labels["cluster_queue"] == queue]


async def test_a_window_holds_evicts_shows_and_outlasts_a_restart(control_plane, run_controller, client, namespace):
    run_controller(None)
    team = Team(client, namespace)

    def ask(*words):
        return kwota(*words, "--kubeconfig", control_plane.kubeconfig)[1]

    async def state_is(state):
        return (await client.get(QUEUE_POLICIES.at(team.name), dict))["status"]["windows"][0]["state"] == state

    async def endless_has(kind):
        [workload] = (
            each for each in await client.list(WORKLOADS.path(team.name), dict) if "ownerReferences" in each["metadata"]
        )
        return holds(workload, kind) and conditions(workload)[kind]

    async def endless_runs(wanted):
        return (await team.get("endless", JOBS))["spec"]["suspend"] is not wanted

    async def submit(name, cpu):
        pod_sets = [{"name": "main", "template": template(cpu)}]
        spec = {"queueName": team.name, "maximumExecutionTimeSeconds": 3600, "podSets": pod_sets}
        await team.create(WORKLOADS, name, team.name, spec=spec)

    async def move(edge, seconds):
        """So that no step races with the clock, however slow the machine."""
        value = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
        patch = [{"op": "replace", "path": f"/spec/windows/0/{edge}", "value": value}]
        await client.request("PATCH", QUEUE_POLICIES.at(team.name), patch, content_type="application/json-patch+json")

    with Controller(control_plane, CONFIG) as controller:
        opens, closes = ((datetime.now(UTC) + timedelta(minutes=n)).isoformat(timespec="seconds") for n in (20, 40))
        window = {"name": "firmware", "from": opens, "until": closes, "flavor": team.name, "nominalQuota": {"cpu": 2}}
        await team.flavor()
        await team.queue(8)
        await team.create(QUEUE_POLICIES, team.name, spec={"windows": [window]})
        await eventually(lambda: state_is("Upcoming"))
        await submit("long", 3)
        await team.wait("long", "QuotaReserved", "False", saying="reaches into window firmware")
        await submit("small", 2)
        await team.wait("small", "Admitted")
        await team.job("endless", 1)
        await eventually(lambda: endless_runs(True))
        assert "it could start now" in ask("explain", "long", "-n", team.name)
        assert "may be evicted at" in ask("explain", "endless", "-n", team.name)

        await move("from", 3)
        await eventually(lambda: state_is("Open"))
        assert (await eventually(lambda: endless_has("Evicted")))["reason"] == "QueuePolicy"
        await eventually(lambda: endless_runs(False))
        [row] = (each for each in json.loads(ask("top", "-o", "json")) if each["name"] == team.name)
        [shown] = (
            each for each in Overview("").of(await StateReader(client, []).look())["tree"] if each["name"] == team.name
        )
        assert (row["resources"][0]["quota"], shown["resources"][0]["quota"]) == ("2", "2")
        assert await scraped_quota(control_plane, controller, team.name) == [2]

    with Controller(control_plane, CONFIG) as controller:
        await submit("later", 1)
        await team.wait("later", "QuotaReserved", "False")
        assert await endless_runs(False)
        await move("until", 3)
        await team.wait("long", "Admitted")
        await eventually(lambda: endless_runs(True))
        await eventually(lambda: state_is("Over"))
        assert "schedulingStats" not in (await team.get("small"))["status"]
        assert await scraped_quota(control_plane, controller, team.name) == [8]
