"""`kwota server` on a real control plane, judged by a recount of etcd's log that shares no code with it.

Two replicas write to SQLite and two to PostgreSQL, while Jobs preempt each other, Jobs are deleted and the servers are
killed. KWOTA_HISTORY_JOBS=2000 sets the size.
"""

import asyncio
import contextlib
import json
import os
import random
import signal
import time
import urllib.error
from collections import Counter
from datetime import UTC, datetime

import pytest

from kwota.api.crds import crds
from kwota.install.roles import server_roles
from kwota.kube.client import Client
from kwota.kube.resources import JOBS, NAMESPACES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from tests.cli.running import kwota
from tests.controller.history import writes
from tests.controller.objects import Team, conditions, holds, template
from tests.support.control_plane import ControlPlane, free_port
from tests.support.controller import Controller, eventually
from tests.support.history import Server
from tests.support.kubelet import SECONDS, STUCK, kubelet_thread

JOB_COUNT = int(os.environ.get("KWOTA_HISTORY_JOBS", 80))
QUOTA = 8
ROUND = JOB_COUNT // (2 if JOB_COUNT < 500 else 5)  # so many Jobs between two faults
MOST_LAG = 10  # seconds, for a deletion, which bears no time


def ask(place, *args):
    status, output = kwota(*args, "--database", place, "-o", "json")
    assert status == 0, output
    return json.JSONDecoder().raw_decode(output)[0]  # notes follow it


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


def recount(plane):
    """For each Workload's job: its runs as [queue, CPUs, start, end, was evicted]. A deleted run has no end."""
    runs, held = {}, {}
    for _, key, workload in writes(plane, "the-end", under=["kueue.x-k8s.io/workloads"]):
        if workload is None:
            held.pop(key, None)
            continue
        own = runs.setdefault(workload["metadata"]["ownerReferences"][0]["name"], [])
        turned = {kind: seconds(each["lastTransitionTime"]) for kind, each in conditions(workload).items()}
        admission = None if holds(workload, "Finished") else workload.get("status", {}).get("admission")
        if key in held and (not admission or turned["QuotaReserved"] != held[key][2]):
            held.pop(key)[3] = turned["Finished" if holds(workload, "Finished") else "QuotaReserved"]
        if admission and key not in held:
            cpu = int(admission["podSetAssignments"][0]["resourceUsage"]["cpu"])
            held[key] = [admission["clusterQueue"], cpu, turned["QuotaReserved"], None, False]
            own.append(held[key])
        if key in held and holds(workload, "Evicted"):
            held[key][4] = True
    return runs


def as_a_reader(plane):
    """A kubeconfig with only the rights that the chart gives the server."""
    plane.kubectl("create", "serviceaccount", "kwota-server")
    plane.kubectl(
        "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": server_roles("default")})
    )
    token = plane.kubectl("create", "token", "kwota-server", "--duration=24h").stdout.strip()
    return plane.write_kubeconfig("server", user={"token": token})


async def play(team, servers):
    """Returns when each Job that was deleted while it ran was deleted. Those are all in the queue `doomed`."""
    chance, deleted = random.Random(0), {}
    for round_number, first in enumerate(range(0, JOB_COUNT, ROUND)):
        await team.job(f"d{first}", 1, "doomed", annotations={STUCK: ""})
        victims = servers[round_number % 2 :: 2] if round_number % 3 else servers
        for number in range(first, min(JOB_COUNT, first + ROUND)):
            if number == first + ROUND // 2:
                for server in victims:
                    server.stop()
            cpu, queue, priority = chance.randint(1, 3), chance.choice("aab"), f"p{3 * (number - first) // ROUND}"
            await team.job(f"j{number}", cpu, queue, priority, {SECONDS: str(chance.uniform(0.5, 2))})
            await asyncio.sleep(0.03)

        async def only_the_doomed_one_is_left():
            jobs = await team.client.list(JOBS.path(team.name), dict)
            for job in (job for job in jobs if holds(job, "Complete")):
                await team.client.delete(JOBS.path(team.name, job["metadata"]["name"]))
            await asyncio.sleep(0.3)
            return len(jobs) == 1 and not jobs[0]["spec"]["suspend"]

        async def no_workload_is_left():
            return not await team.client.list(WORKLOADS.path(team.name), dict)

        await eventually(only_the_doomed_one_is_left, 300 + ROUND)
        began = int(time.time())
        await team.client.delete(JOBS.path(team.name, f"d{first}"))
        await eventually(no_workload_is_left, 120)
        deleted[f"d{first}"] = began, time.time() + MOST_LAG
        for server in victims:
            server.start()
        for server in victims:
            await asyncio.to_thread(server.ready)
    return deleted


def judge(place, runs, deleted, since, until):
    listed = ask(place, "history", "--limit", 2 * JOB_COUNT, "--since", since)
    gaps = [(seconds(gap["start"]), seconds(gap["end"])) for gap in listed["gaps"]]
    assert sorted(job["name"] for job in listed["jobs"]) == sorted(runs)
    for job in listed["jobs"]:
        found = [(seconds(run["start"]), seconds(run["end"]), bool(run["eviction"])) for run in job["runs"]]
        assert job["user"] == "tester"
        if job["name"] in deleted:
            ((start, end, _),), (earliest, latest) = found, deleted[job["name"]]
            in_a_gap = any(opens <= end <= earliest <= closes for opens, closes in gaps)
            assert (start, earliest <= end <= latest or in_a_gap) == (runs[job["name"]][0][2], True), job
        else:
            assert found == [tuple(run[2:]) for run in runs[job["name"]]], job
    held, lost = {"a": Counter(), "b": Counter()}, Counter()
    for queue, cpu, start, end, was_evicted in (run for name in runs if name not in deleted for run in runs[name]):
        held[queue].update(dict.fromkeys(range(start, end), cpu))
        lost[queue] += was_evicted * cpu * (end - start)
    groups = ask(place, "usage", "--by", "queue", "--since", since, "--until", until)["groups"]
    for group in groups[:2]:
        (use,), by_second = group["resources"], held[group["name"]].values()
        expected = [sum(by_second), sum(max(0, cpu - QUOTA) for cpu in by_second), lost[group["name"]]]
        assert [use[f"{what}Hours"] * 3600 for what in ("used", "borrowed", "lost")] == pytest.approx(expected)
    assert groups[0]["resources"][0]["borrowedHours"] > 0
    return gaps


@pytest.mark.timeout(900 + 2 * JOB_COUNT)
async def test_usage_equals_a_recount_despite_kills(tmp_path, new_postgresql_database):
    places = [str(tmp_path / "history.db"), new_postgresql_database()]
    with ControlPlane(tmp_path) as plane, kubelet_thread(plane.kubeconfig), Controller(plane):
        async with Client.connect(plane.kubeconfig) as client, contextlib.AsyncExitStack() as stack:
            reader, team = as_a_reader(plane), Team(client, "lab")
            servers = [stack.enter_context(Server(plane, at, kubeconfig=reader)) for at in places for _ in range(2)]
            await team.create(NAMESPACES, team.name)
            await team.flavor()
            for value in range(3):
                await team.create(WORKLOAD_PRIORITY_CLASSES, f"p{value}", value=value)
            preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
            for queue in "ab":
                await team.queue(QUOTA, queue, cohortName="all", preemption=preemption)
            await team.queue(1, "doomed")
            for server in servers:
                await asyncio.to_thread(server.ready)
            await asyncio.sleep(1)
            since = f"{datetime.now(UTC):%FT%T}"
            deleted = await play(team, servers)
            until = f"{datetime.now(UTC):%FT%T}"
            await team.create(NAMESPACES, "the-end")
            await asyncio.sleep(12)  # two confirmations
            runs = recount(plane)
            gaps = [judge(place, runs, deleted, since, until) for place in places]
    evictions = sum(run[4] for own in runs.values() for run in own)
    print(f"{len(runs)} Jobs, {evictions} evictions, {len(deleted)} rounds of kills, gaps: {list(map(len, gaps))}")
    assert evictions
    assert all(gaps)
    assert not [server.log.name for server in servers if "Traceback" in server.output()]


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
