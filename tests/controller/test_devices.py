"""Quota for DRA devices on the control plane."""

import json

import pytest

import kwota
from kwota.api.devices import ResourceClaimTemplate
from kwota.kube.client import Client
from kwota.kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, NAMESPACES, WORKLOADS, Resource
from tests.cli.running import kwota as command
from tests.controller.objects import Team, template
from tests.support import devices
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.objects import resource_groups

CONFIG = {"resources": {"deviceClassMappings": devices.MAPPINGS[:3]}}
TEMPLATES = Resource.of(ResourceClaimTemplate)


async def open_queue(team):
    await team.flavor()
    groups = resource_groups({team.name: {"cpu": 8, "gpu": 4}})
    await team.create(CLUSTER_QUEUES, team.name, spec={"namespaceSelector": {}, "resourceGroups": groups})
    await team.create(LOCAL_QUEUES, team.name, team.name, spec={"clusterQueue": team.name})


async def claim(team, name):
    pod = template(1)
    pod["spec"] |= devices.claiming("t")
    spec = {"queueName": team.name, "podSets": [{"name": "main", "template": pod}]}
    await team.create(WORKLOADS, name, team.name, spec=spec)


async def create_template(team, count):
    spec = devices.document(devices.template("t", devices.request(count=count)))["spec"]
    await team.create(TEMPLATES, "t", team.name, spec=spec)


async def test_a_template_is_followed_from_before_it_exists_to_after_its_swap(
    run_controller, control_plane, team, tmp_path
):
    async def holds_gpus(count):
        return (await team.get("a"))["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["gpu"] == count

    def ask(*words):
        return command(*words, "--kubeconfig", control_plane.kubeconfig)[1]

    async def top_shows_3_of_4_gpus():
        [row] = (each for each in json.loads(ask("top", "-o", "json")) if each["name"] == team.name)
        gpus = [(each["used"], each["quota"]) for each in row["resources"] if each["resource"] == "gpu"]
        return (row["admitted"], row["waiting"], gpus) == (1, 1, [("3", "4")])

    run_controller(CONFIG)
    await open_queue(team)
    await claim(team, "a")
    await team.wait("a", "QuotaReserved", "False", saying="Template t does not exist")
    # The rules of the controller before this one may still be the published ones.
    await eventually(lambda: "Its devices cannot be counted" in ask("explain", "a", "-n", team.name))
    await create_template(team, 2)
    await eventually(lambda: holds_gpus("2"))
    await team.client.request("DELETE", TEMPLATES.path(team.name, "t"))
    await create_template(team, 3)
    await eventually(lambda: holds_gpus("3"))
    await claim(team, "b")
    await team.wait("b", "QuotaReserved", "False")
    assert "3 gpu" in ask("explain", "b", "-n", team.name)
    await eventually(top_shows_3_of_4_gpus)
    ask("snapshot", tmp_path / "now")
    a, b = (each for each in kwota.simulate(tmp_path / "now").jobs if each.namespace == team.name)
    assert b.started == max(a.finished, b.submitted)


@pytest.mark.slow
async def test_a_cluster_without_the_api_goes_on_queueing(tmp_path):
    flags = {"runtime-config": "resource.k8s.io/v1=false", "feature-gates": "DynamicResourceAllocation=false"}
    with ControlPlane(tmp_path, flags) as plane, Controller(plane, CONFIG):
        async with Client.connect(plane.kubeconfig) as client:
            await client.create(NAMESPACES.path(), {"metadata": {"name": "old"}})
            await open_queue(team := Team(client, "old"))
            await claim(team, "a")
            await team.workload("plain", 1)
            await team.wait("plain", "Admitted")
            refused = await team.wait("a", "QuotaReserved", "False", saying="Template t does not exist")
            assert refused["reason"] == "Inadmissible"
        for words in (["explain", "a", "-n", "old"], ["snapshot", tmp_path / "now"], ["check"]):
            status, output = command(*words, "--kubeconfig", plane.kubeconfig)
            assert status == 0, output
