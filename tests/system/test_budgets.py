"""A budget on a real control plane, while jobs end and are deleted and the controller is killed or fails over."""

import asyncio
import base64
import gzip
import json
import time
from contextlib import suppress
from datetime import datetime
from functools import partial

import pytest

from kwota.install.roles import people_roles
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import EVENTS, JOBS, LOCAL_QUEUES, NAMESPACES, QUEUE_POLICIES, QUEUE_SPENDINGS, WORKLOADS
from tests.controller.history import writes
from tests.controller.objects import Team, conditions, holds
from tests.support.clock import month_of, stay_within
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.kubelet import SECONDS, kubelet_thread
from tests.support.offline import kwota

pytestmark = pytest.mark.slow

KILLS, QUOTA = 2, 13
BUDGET = {"per": "LocalQueue", "resource": "cpu", "period": "Month", "hours": 1000}


class Replicas:
    """Two controllers, to be killed and started like one. The standby comes last, and so has the webhooks."""

    def __init__(self, plane):
        self._plane, self._started = plane, []

    def __enter__(self):
        self.start()
        self._started[0].wait_for(lambda: "deciding" in self.output())
        self.start()
        return self

    def __exit__(self, *_):
        for each in self._started:
            each.stop()

    def start(self):
        if len(self._started) > 1:
            self._started[-1].wait_for(lambda: "deciding" in self._started[-1].output())
        self._started.append(Controller(self._plane, {"leaderElection": {"leaderElect": True}}))
        self._started[-1].ready()

    def stop(self):
        self._started[-2].stop()

    def output(self):
        return "".join(each.output() for each in self._started)


def cpu_seconds(record):
    """Of the month, by LocalQueue."""
    packed = record["spec"].get("accounts")
    rows = json.loads(gzip.decompress(base64.b64decode(packed))) if packed else ()
    return {name.partition("/")[2]: month / 1000 for per, name, _, _, _, month in rows if per == "LocalQueue"}


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def since(workload, kind):
    return seconds(conditions(workload)[kind]["lastTransitionTime"])


def deleted_at(workload):
    """One that has finished may have lost its finalizer, and so go with no mark."""
    return seconds(workload["metadata"].get("deletionTimestamp", "9999-01-01T00:00:00Z"))


def recount(history):
    """Each record against the runs that were stored before it, and each forgotten run against the record before."""
    running, ended, until, forgotten = {}, {"lab": 0, "short": 0}, 0, 0
    for revision, key, obj in history:
        if obj and obj["kind"] == "QueueSpending":
            until, spent = seconds(obj["spec"]["until"]), cpu_seconds(obj)
            least = dict(ended)
            for workload in running.values():
                least[workload["spec"]["queueName"]] += cost(workload, until)
            assert spent.get("short", 0) >= least["short"], f"revision {revision}: spending is lost"
            if any(each["spec"]["queueName"] == "lab" for each in running.values()) and not ended["lab"]:
                assert spent.get("lab", 0) == least["lab"], f"revision {revision}: the long job is miscounted"
        elif obj and obj.get("status", {}).get("admission"):
            running[key] = obj
        elif gone := running.pop(key, None):
            end = since(obj, "QuotaReserved") if obj else deleted_at(gone)
            end = min(end, since(gone, "Finished")) if holds(gone, "Finished") else end
            assert until >= end, f"revision {revision}: {key} forgets a run that no record has"
            ended[gone["spec"]["queueName"]] += cost(gone, end)
            forgotten += 1
    return forgotten


def cost(workload, until):
    end = min(until, since(workload, "Finished")) if holds(workload, "Finished") else until
    cpus = int(workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"])
    return cpus * max(0, end - since(workload, "QuotaReserved"))


async def spend_amid_kills(team, controller):
    client = team.client

    async def workloads():
        return {each["metadata"]["name"]: each for each in await client.list(WORKLOADS.path("lab"), dict)}

    async def all_have_run(number):
        found = await workloads()
        assert any(holds(each, "Finished") for each in found.values())
        assert found[f"by-hand-{number}"]["metadata"]["finalizers"]
        return sum(holds(each, "Admitted") for each in found.values()) == 4 and found

    async def only_the_long_job_is_left():
        return len(await workloads()) == 1

    await team.job("long", 10)
    for number in range(KILLS):
        await team.job(f"ends-{number}", 1, "short", annotations={SECONDS: "1"})
        await team.job(f"deleted-{number}", 1, "short")
        await team.create(WORKLOADS, f"by-hand-{number}", "lab", spec=await hand_made(team))
        found = await eventually(partial(all_have_run, number))
        controller.stop()
        for job in ("ends", "deleted"):
            await client.delete(JOBS.path("lab", f"{job}-{number}"), propagationPolicy="Background")
        for name in (name for name in found if "long" not in name):  # the garbage collector is slow to learn the CRD
            with suppress(NotFound):
                await client.delete(WORKLOADS.path("lab", name))
        controller.start()
        await eventually(only_the_long_job_is_left, 90)


async def hand_made(team):
    async def first():
        return (await team.client.list(WORKLOADS.path("lab"), dict))[0]

    pod_set = (await eventually(first))["spec"]["podSets"][0]
    pod_set["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    return {"queueName": "short", "podSets": [pod_set]}


async def evict_and_reset(plane, team):
    client, flags = team.client, ("--kubeconfig", plane.kubeconfig, "-n", "lab")
    [name] = [each["metadata"]["name"] for each in await client.list(WORKLOADS.path("lab"), dict)]
    lower = BUDGET | {"hours": cost(await team.get(name), time.time() + 8) / 3600, "whenSpent": "Evict"}
    await client.merge(QUEUE_POLICIES.at("lab"), {"spec": {"budgets": [lower]}})

    async def is_told_and_held():
        told = {(each["regarding"]["kind"], each["reason"]) for each in await client.list(EVENTS.path("lab"), dict)}
        [status] = (await client.get(QUEUE_POLICIES.at("lab"), dict))["status"]["budgets"]
        assert status["spentHours"] > lower["hours"]
        assert {("Job", "BudgetWillNotLast"), ("Workload", "EvictedDueToQueuePolicy")} <= told
        return "has spent its budget" in conditions(await team.get(name))["QuotaReserved"]["message"]

    await eventually(is_told_and_held)
    explained = await asyncio.to_thread(kwota, "explain", "long", *flags)
    assert "CPU-hours spent, renews on 1 " in explained.stdout, explained
    granted = await asyncio.to_thread(kwota, "grant", "lab", "--localqueue", "lab", "--reset", "--hours", 9, *flags)
    assert granted.stdout == "queuepolicy.policy.kwota/lab granted\n", granted
    await team.wait(name, "Admitted")


def test_a_tenant_can_neither_grant_hours_nor_touch_or_read_the_record():
    rules = [
        rule
        for role in people_roles()
        if "rbac.kueue.x-k8s.io/batch-user" in role["metadata"].get("labels", ())
        for rule in role["rules"]
    ]
    assert rules
    assert not [rule for rule in rules if {"policy.kwota", "*"} & set(rule["apiGroups"])]


@pytest.mark.parametrize("installation", [Controller, Replicas])
async def test_no_run_is_lost_or_counted_twice(tmp_path, installation):
    stay_within(month_of, 300)
    with ControlPlane(tmp_path) as plane, kubelet_thread(plane.kubeconfig), installation(plane) as controller:
        async with Client.connect(plane.kubeconfig) as client:
            team, began = Team(client, "lab"), time.time()
            await team.create(NAMESPACES, "lab")
            await team.flavor()
            await team.queue(QUOTA)
            await team.create(LOCAL_QUEUES, "short", "lab", spec={"clusterQueue": "lab"})
            await team.create(QUEUE_POLICIES, "lab", spec={"budgets": [BUDGET]})
            await eventually(lambda: client.get(QUEUE_SPENDINGS.at("lab"), dict))
            await spend_amid_kills(team, controller)
            spent = cpu_seconds(await client.get(QUEUE_SPENDINGS.at("lab"), dict))
            assert 0 < spent["short"] <= 3 * (time.time() + 1 - began)
            await evict_and_reset(plane, team)
            await team.create(NAMESPACES, "the-end")
        assert "Traceback" not in controller.output()
        history = list(writes(plane, "the-end", ("kueue.x-k8s.io/workloads", "policy.kwota/queuespendings")))
    assert recount(history) == 3 * KILLS + 1
