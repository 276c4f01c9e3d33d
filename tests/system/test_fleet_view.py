"""Kwota's own dispatcher, and what the commands show, with a manager and two workers on real control planes."""

import asyncio
import contextlib
import json
import ssl
from collections import Counter

import pytest
import yaml
from aiohttp import web

from kwota.api import keys
from kwota.kube.client import Client
from kwota.kube.resources import JOBS, NAMESPACES, NODES, PODS, WORKLOADS
from kwota.switch.fleet import hand_back_warnings, survey_workers
from tests.cli.running import kwota
from tests.controller.objects import Team, template
from tests.support.control_plane import ControlPlane, free_port
from tests.support.controller import Controller, eventually
from tests.support.fleet import CHECKS
from tests.support.history import Server
from tests.support.offline import configuration, save
from tests.system.fleet.connecting import connect, kubeconfig_for, new_token

pytestmark = pytest.mark.slow

SOONEST = {"multiKueue": {"dispatcherName": keys.SOONEST_START}}


@contextlib.asynccontextmanager
async def node_with_logs(plane, client):
    """All of a kubelet that the API server needs to serve a pod's log."""

    async def log(request):
        return web.Response(text=f"written by {request.match_info['pod']}\n")

    app, port, tls = web.Application(), free_port(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", log)
    tls.load_cert_chain(plane.ca, plane.ca.with_suffix(".key"))
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
    status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
    await client.create(NODES.path(), {"metadata": {"name": "node"}, "status": status})
    try:
        yield
    finally:
        await runner.cleanup()


async def test_a_burst_goes_where_there_is_room_and_the_commands_follow_it(tmp_path_factory, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        planes, teams = {}, {}
        for name, cpu in (("manager", 99), ("east", 2), ("west", 4)):
            plane = planes[name] = stack.enter_context(ControlPlane(tmp_path_factory.mktemp(name)))
            stack.enter_context(Controller(plane, SOONEST if name == "manager" else None))
            team = teams[name] = Team(await stack.enter_async_context(Client.connect(plane.kubeconfig)), "team")
            await team.client.create(NAMESPACES.path(), {"metadata": {"name": "team"}})
            await team.flavor()
            await team.queue(cpu, **({"admissionChecksStrategy": CHECKS} if name == "manager" else {}))
        manager, here, west = planes.pop("manager"), teams["manager"], teams["west"]
        database = str(tmp_path / "history.db")
        stack.enter_context(Server(manager, database))

        def grant(worker, *flags):
            planes[worker].kubectl("apply", "-f-", stdin=kwota("manifests", "--worker-rbac", *flags)[1])

        async def command(*args, kubeconfig=manager.kubeconfig):
            return await asyncio.to_thread(kwota, *args, "--kubeconfig", kubeconfig)

        async def statuses():
            found = await here.client.list(WORKLOADS.path("team"), dict)
            return {each["metadata"]["ownerReferences"][0]["name"]: each["status"] for each in found}

        async def submit(name, cpu):
            pods = template(cpu)
            pods["spec"]["nodeName"] = "node"
            await here.create(JOBS, name, "team", {keys.QUEUE: "team"}, spec={"template": pods})

        # East grants too little to be read, so the first job goes west, though east is listed first and has room.
        rights = "--config", save(tmp_path / "config.yaml", configuration(**SOONEST))
        grant("east")
        grant("west", *rights)
        await stack.enter_async_context(node_with_logs(planes["west"], west.client))
        connect(manager, {name: kubeconfig_for(plane, new_token(plane)) for name, plane in planes.items()})
        await eventually(lambda: "NoEstimates" in manager.kubectl("get", "events", "-A").stdout)
        assert "multikueuecluster/west" not in manager.kubectl("get", "events", "-A").stdout
        manager.kubectl("wait", "--for=condition=Active", "multikueuecluster/east", "multikueuecluster/west")
        await submit("first", 1)
        await eventually(lambda: west.get("first", JOBS))
        assert await survey_workers(here.client, "kueue-system") == {"east": "", "west": ""}
        assert "no Secret default/east" in (await survey_workers(here.client, "default"))["east"]

        grant("east", *rights)
        await submit("huge", 9)

        async def explained():
            answer = json.loads((await command("explain", "huge", "-n", "team", "-o", "json"))[1])
            return sorted(each["state"] for each in answer["workerNotes"]) == ["NotAsked", "ShutOut"]

        await eventually(explained)  # it takes longer than the manager does to notice the new rights
        assert "offers for team/huge" in (await hand_back_warnings(here.client))[0]
        await asyncio.gather(*(submit(f"burst-{n}", 1) for n in range(5)))

        async def all_run():
            homes = Counter(status.get("clusterName") for status in (await statuses()).values())
            return homes == {"east": 2, "west": 4, None: 1}

        await eventually(all_run, 20)  # before any job's second round
        top = json.loads((await command("top", "-o", "json"))[1])
        assert [(each["worker"], each["admitted"]) for each in top[0]["workers"]] == [("east", 2), ("west", 4)]
        assert "It is on worker west" in (await command("explain", "first", "-n", "team"))[1]
        assert "is on worker west" in (await command("list", "pods", "--for", "job/first", "-n", "team"))[1]
        await eventually(
            lambda: kwota("history", "-o", "csv", env={"KWOTA_DATABASE": database})[1].count(",west\n") == 4
        )
        assert (await command("check", "--config", rights[1], "--strict"))[0] == 0

        [pod] = await west.client.list(PODS.path("team"), dict, {"labelSelector": "job-name=first"})
        running = {"name": "main", "image": "none", "imageID": "", "ready": True, "restartCount": 0}
        state = {"phase": "Running", "containerStatuses": [running | {"state": {"running": {}}}]}
        await west.client.merge(PODS.path("team", pod["metadata"]["name"], "status"), {"status": state})
        status, output = await command("logs", "first", "-n", "team")
        assert (status, "kubectl --context CONTEXT logs job/first -n team" in output) == (1, True)
        for context, flags in (("west", ()), ("mine", ("--worker-context", "mine"))):
            own = yaml.safe_load(manager.kubeconfig.read_text())
            theirs = planes["west"].write_kubeconfig(context).read_text().replace(": local\n", ": far\n")
            for section in ("clusters", "users", "contexts"):
                own[section] += yaml.safe_load(theirs)[section]
            told = await command("logs", "first", "-n", "team", *flags, kubeconfig=save(tmp_path / "own.yaml", own))
            assert told == (0, f"written by {pod['metadata']['name']}\n")
