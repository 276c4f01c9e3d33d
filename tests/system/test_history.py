"""`kwota server` on a real control plane."""

import asyncio
import json
import signal
import urllib.error

import pytest

from kwota.api.crds import crds
from kwota.api.workload import Workload
from kwota.history.questions import EVERY_NAMESPACE, JobsQuestion
from kwota.history.store.database import Database, DatabaseError
from kwota.history.store.listing import list_jobs
from kwota.history.store.recording import HistoryRecorder
from kwota.install.roles import server_roles
from kwota.kube.client import Client
from kwota.kube.resources import WORKLOADS
from kwota.server import feed
from tests.controller.objects import Team, template
from tests.support.control_plane import ControlPlane, free_port
from tests.support.controller import Controller, eventually
from tests.support.history import Server


def as_a_reader(plane):
    """A kubeconfig with only the rights that the chart gives the server."""
    plane.kubectl("create", "serviceaccount", "kwota-server")
    plane.kubectl(
        "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": server_roles("default")})
    )
    token = plane.kubectl("create", "token", "kwota-server", "--duration=24h").stdout.strip()
    return plane.write_kubeconfig("server", user={"token": token})


async def test_a_server_without_kwota_s_controller_and_through_an_outage_of_the_cluster(tmp_path):
    """With only Kueue's kinds and no webhook of Kwota's."""
    place = str(tmp_path / "history.db")

    def names_and_states():
        return [(job["name"], job["state"]) for job in json.loads(server.get("/history"))["jobs"]]

    async def add(name):
        metadata = {"name": name, "labels": {"owner": "ann"}, "annotations": {"kwota/user": "forged"}}
        spec = {"queueName": "main", "podSets": [{"name": "main", "template": template(1)}]}
        body = {"apiVersion": WORKLOADS.api_version, "kind": "Workload", "metadata": metadata, "spec": spec}
        await client.create(WORKLOADS.path("default"), body)

    with ControlPlane(tmp_path) as plane:
        with Server(plane, place) as early:
            assert (early.process.wait(120), "does not serve Kueue's API" in early.output()) == (1, True)
        kueues = [crd for crd in crds({"url": f"https://127.0.0.1:{free_port()}"}) if "kueue" in crd["spec"]["group"]]
        for crd in kueues:
            crd["spec"].pop("conversion", None)
        plane.kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": kueues}))
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        async with Client.connect(plane.kubeconfig) as client:
            with Server(plane, place, "--user-label=owner", kubeconfig=as_a_reader(plane), answers=True) as server:
                await asyncio.to_thread(server.ready)
                await add("before")
                await eventually(lambda: names_and_states() == [("before", "Waiting")])
                (job,) = json.loads(server.get("/history?states=Waiting&states=Held&limit=5"))["jobs"]
                assert (job["user"], job["userUnverified"]) == ("ann", True)
                with pytest.raises(urllib.error.HTTPError, match="400"):
                    server.get("/usage?by=day")
                assert server.stop(signal.SIGTERM) == 0
                await client.delete(WORKLOADS.path("default", "before"))
                await add("during")
                await asyncio.sleep(1)
                plane.restart_api_server()  # which forgets the changes, so that the server has to list
                server.start()
                await asyncio.to_thread(server.ready)
                assert names_and_states() == [("before", "Deleted"), ("during", "Waiting")]
                assert [gap["reason"] for gap in json.loads(server.get("/usage"))["gaps"]] == ["NotBegun", "Outage"]
                plane.restart_api_server()
                await eventually(lambda: client.request("GET", WORKLOADS.path()))
                await add("later")
                await eventually(lambda: ("later", "Waiting") in names_and_states(), 60)
    assert "Traceback" not in server.output()


async def test_a_stuck_database_fills_no_memory_and_an_error_hides_no_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_UNWRITTEN_BYTES", 10_000)
    with ControlPlane(tmp_path) as plane, Controller(plane), Database(str(tmp_path / "history.db")) as database:
        database.migrate()
        async with Client.connect(plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
            changes = feed.ChangeFeed(client, HistoryRecorder(database), Workload)
            running = tasks.create_task(changes.run())
            await eventually(lambda: changes.is_recording)
            with database.writing():
                for number in range(100):
                    await Team(client, "default").workload(f"w{number}", 1)
                await asyncio.sleep(1)
                assert 0 < len(changes._unwritten) < 20
            await eventually(lambda: len(list_jobs(database, EVERY_NAMESPACE, JobsQuestion(), 0).jobs) == 100)

            async def fail_as_the_server_stops(*_):
                running.cancel()
                raise DatabaseError("it is down")

            monkeypatch.setattr(changes, "_write", fail_as_the_server_stops)
            await eventually(running.done)
