"""A manager and a worker on real control planes, with no more rights than the printed RBAC."""

import re

import aiohttp
import pytest

from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import JOBS, NAMESPACES, PODS
from tests.controller.objects import Team, conditions
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.fleet import CHECKS
from tests.support.kubelet import kubelet_thread
from tests.system.fleet.connecting import connect, kubeconfig_for, managers_token

pytestmark = pytest.mark.slow


async def metrics_of(controller, plane):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {plane.token}"}) as session:
        return await (await session.get(f"https://127.0.0.1:{controller.metrics_port}/metrics", ssl=False)).text()


async def is_gone(client, path):
    try:
        return not await client.request("GET", path)
    except NotFound:
        return True


async def test_a_job_through_a_new_token_a_restart_and_a_name_that_is_taken(tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("manager")) as manager,
        ControlPlane(tmp_path_factory.mktemp("worker")) as worker,
        kubelet_thread(worker.kubeconfig),
        Controller(manager) as controller,
        Controller(worker),
    ):
        async with Client.connect(manager.kubeconfig) as here, Client.connect(worker.kubeconfig) as there:
            ours, theirs = Team(here, "team"), Team(there, "team")
            for team, spec in ((ours, {"admissionChecksStrategy": CHECKS}), (theirs, {})):
                await team.client.create(NAMESPACES.path(), {"metadata": {"name": "team"}})
                await team.flavor()
                await team.queue(cpu=4, **spec)
            token = managers_token(worker)

            async def says(words):
                cluster = await here.get("/apis/kueue.x-k8s.io/v1beta2/multikueueclusters/fleet", dict)
                return conditions(cluster)["Active"]["message"].count(words)

            connect(manager, {"fleet": kubeconfig_for(worker, "an-outdated-token")})
            await eventually(lambda: says("may have expired"))
            worker.kubectl("create", "serviceaccount", "nobody")
            nobodys = worker.kubectl("create", "token", "nobody").stdout.strip()
            connect(manager, {"fleet": kubeconfig_for(worker, nobodys)})
            await eventually(lambda: says("--worker-rbac"))
            connect(manager, {"fleet": kubeconfig_for(worker, token)})
            await eventually(lambda: says("Connected"))

            async def shows_a_pod():
                return (await ours.get("train", JOBS))["status"]["active"] == 1

            await ours.job("train", cpu=1)
            await eventually(shows_a_pod)
            copy = (await theirs.get("train", JOBS))["metadata"]["uid"]
            assert not await here.list(PODS.path("team"), dict)
            assert token not in controller.output()
            assert "an-outdated-token" not in controller.output()

            counted = await metrics_of(controller, manager)
            for name in ("dispatched", "admitted"):
                labels = 'cluster="fleet",cluster_queue="team"'
                assert re.search(rf"^multikueue_workloads_{name}_total{{{labels}.*}} 1.0$", counted, re.MULTILINE)

            controller.stop()
            controller.start()
            controller.ready()
            await theirs.job("taken", cpu=1)
            taken = (await theirs.get("taken", JOBS))["metadata"]["uid"]
            await ours.job("taken", cpu=1)
            await eventually(lambda: "did not make" in manager.kubectl("get", "workloads", "-A", "-oyaml").stdout)
            assert (await theirs.get("train", JOBS))["metadata"]["uid"] == copy

            for name in ("taken", "train"):
                await here.delete(JOBS.path("team", name))
            await eventually(lambda: is_gone(there, JOBS.path("team", "train")), 90)
            assert len(await there.list(PODS.path("team"), dict)) == 1, "the copy's pod went with it"
            assert (await theirs.get("taken", JOBS))["metadata"]["uid"] == taken
