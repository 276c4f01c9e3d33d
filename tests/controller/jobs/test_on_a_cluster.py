"""The life cycle beside Kubernetes' own controllers. Each test has a queue `q` of 2 CPUs that preempts by priority."""

import asyncio
import json
import secrets
import time

import pytest
import pytest_asyncio

from kwota.api import keys
from kwota.api.unstructured import patched
from kwota.kube.client import Client
from kwota.kube.resources import (
    CLUSTER_QUEUES,
    EVENTS,
    JOBS,
    LOCAL_QUEUES,
    NAMESPACES,
    PODS,
    RESOURCE_FLAVORS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
    Resource,
)
from tests.cli.running import kwota
from tests.controller.objects import Team, holds
from tests.jobs.world import job, member, serving
from tests.support.controller import Controller, eventually
from tests.support.kubelet import LINGER, set_phase
from tests.support.objects import resource_groups
from tests.support.proxy import Proxy, delay, drop_answer, drop_request, refuse

pytestmark = pytest.mark.asyncio(loop_scope="module")

STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
LINGERING = {"pod": {"nodeName": "node"}, "pod_meta": {"annotations": {LINGER: "yes"}}}


class Tenant(Team):
    async def submit(self, doc):
        path = Resource(doc["apiVersion"], doc["kind"], doc["kind"].lower() + "s").path(self.name)
        await self.client.request("POST", path, doc, query={"fieldManager": "kubectl"})  # as a user, through every hook

    async def urgent(self, name):
        await self.create(WORKLOAD_PRIORITY_CLASSES, self.name, value=100)
        await self.submit(job(name, cpu=2, labels={keys.PRIORITY_CLASS: self.name}))

    async def all(self, resource):
        return await self.client.list(resource.path(self.name), dict)

    async def until(self, resource, test):
        """The namespace's objects that pass the test, once any does."""

        async def probe():
            return [obj for obj in await self.all(resource) if test(obj)]

        return await eventually(probe)

    async def named(self, resource, name, test=bool):
        return (await self.until(resource, lambda obj: obj["metadata"]["name"] == name and test(obj)))[0]

    async def workload_of(self, name, test=bool):
        return (await self.until(WORKLOADS, lambda w: w["metadata"]["ownerReferences"][0]["name"] == name and test(w)))[
            0
        ]

    async def cleared(self):
        """No pod is left, and no Workload would outstay the garbage collector."""

        async def probe():
            return not await self.all(PODS) and not any(
                "finalizers" in w["metadata"] for w in await self.all(WORKLOADS)
            )

        await eventually(probe)


def runs(doc):
    return doc["status"].get("ready") or doc["status"].get("phase") == "Running"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def network(control_plane, run_controller):
    run_controller(None)
    config = {"integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]}}
    config["objectRetentionPolicies"] = {"workloads": {"afterDeactivatedByKueue": "0s"}}
    async with Proxy(control_plane) as proxy, Client.connect(control_plane.kubeconfig) as client:
        controller = Controller(control_plane, config, kubeconfig=proxy.kubeconfig)
        try:
            await asyncio.to_thread(controller.ready)
            yield proxy, client
        finally:
            controller.stop()
    run_controller({})  # takes the pod webhooks away again


@pytest_asyncio.fixture(loop_scope="module")
async def tenant(network):
    proxy, client = network
    proxy.fault = lambda seen: None
    tenant = Tenant(client, name := f"test-{secrets.token_hex(4)}")
    await tenant.create(NAMESPACES, name)
    await tenant.create(RESOURCE_FLAVORS, name, spec={"nodeLabels": {"pool": "green"}})
    spec = {"resourceGroups": resource_groups({name: {"cpu": 2}}), "namespaceSelector": {}}
    await tenant.create(CLUSTER_QUEUES, name, spec=spec | {"preemption": {"withinClusterQueue": "LowerPriority"}})
    await tenant.create(LOCAL_QUEUES, "q", name, spec={"clusterQueue": name})
    return tenant


async def test_a_job_is_preempted_restored_and_started_again(tenant):
    await tenant.submit(job("a", cpu=2, **LINGERING))
    assert (await tenant.named(JOBS, "a", runs))["spec"]["template"]["spec"]["nodeSelector"] == {"pool": "green"}
    await tenant.urgent("b")

    await tenant.named(
        JOBS, "a", lambda a: a["status"].get("terminating") and "nodeSelector" not in a["spec"]["template"]["spec"]
    )
    assert holds(await tenant.workload_of("a"), "QuotaReserved")
    [pod] = await tenant.all(PODS)
    await tenant.client.merge(
        PODS.path(tenant.name, pod["metadata"]["name"]), {"metadata": {"annotations": {LINGER: None}}}
    )

    [pod] = await tenant.until(PODS, lambda pod: pod["metadata"]["labels"]["job-name"] == "b" and runs(pod))
    await set_phase(tenant.client, pod, "Succeeded")
    await tenant.workload_of("b", lambda w: holds(w, "Finished") and "finalizers" not in w["metadata"])
    await tenant.named(JOBS, "a", lambda a: not a["spec"]["suspend"])
    stopped, *_ = await tenant.until(EVENTS, lambda event: event["reason"] == "Stopped")
    assert (stopped["regarding"]["name"], "Preempted" in stopped["note"]) == ("a", True)


async def test_an_elastic_job_grows_through_lost_writes_and_keeps_its_first_pod(network, tenant, control_plane):
    await tenant.submit(job("a", spec={"completions": 9}, annotations={keys.ELASTIC: "true"}))
    [first] = await tenant.until(PODS, runs)
    lost = set()

    def lose_each_first_answer(seen):
        if seen.method != "GET" and tenant.name in seen.path and (seen.method, seen.path) not in lost:
            lost.add((seen.method, seen.path))
            return drop_answer
        return None

    network[0].fault = lose_each_first_answer
    await tenant.client.merge(JOBS.path(tenant.name, "a"), {"spec": {"parallelism": 2}})
    await tenant.named(JOBS, "a", lambda a: a["status"].get("ready") == 2)
    await tenant.until(EVENTS, lambda event: event["reason"] == "WorkloadSliceReplaced")
    assert sorted(bool(holds(each, "Finished")) for each in await tenant.all(WORKLOADS)) == [False, True]
    assert first["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in await tenant.all(PODS)]

    async def top_shows_one_job_of_two_pods_and_its_growth():
        rows = json.loads(kwota("top", "-o", "json", "--kubeconfig", control_plane.kubeconfig)[1])
        [row] = (each for each in rows if each["name"] == tenant.name)
        return (row["admitted"], row["waiting"], row["resources"][0]["used"]) == (1, 1, "2")

    await tenant.client.merge(JOBS.path(tenant.name, "a"), {"spec": {"parallelism": 9}})
    await eventually(top_shows_one_job_of_two_pods_and_its_growth)


async def garbage_collector_knows_workloads(tenant):
    """It looks for new kinds every 30 s, and until then neither orphans a Workload nor lets it keep its Job."""
    await tenant.workload("stray", 9)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
    await tenant.client.merge(WORKLOADS.path(tenant.name, "stray"), {"metadata": {"ownerReferences": [owner]}})

    async def collected():
        return not await tenant.all(WORKLOADS)

    await eventually(collected, seconds=90)


async def test_a_template_that_may_not_change_while_pods_are_left_is_no_cause_for_a_warning(network, tenant):
    proxy, refused = network[0], []

    def as_in_1_36(seen):
        if seen.method == "PATCH" and seen.path.endswith(f"/{tenant.name}/jobs/a") and b"nodeSelector" in seen.body:
            refused.append(seen)
            return refuse(422)
        return None

    await tenant.submit(job("a", cpu=2, **LINGERING))
    await tenant.named(JOBS, "a", runs)
    proxy.fault = as_in_1_36
    await tenant.urgent("b")
    await eventually(lambda: len(refused) >= 2)
    proxy.fault = lambda seen: None
    await tenant.named(JOBS, "a", lambda a: "nodeSelector" not in a["spec"]["template"]["spec"])
    await tenant.until(EVENTS, lambda event: event["reason"] == "Stopped")
    assert "WriteRefused" not in [event["reason"] for event in await tenant.all(EVENTS)]


async def test_a_job_costs_two_writes_and_leaves_nothing_behind(network, tenant):
    await garbage_collector_knows_workloads(tenant)
    network[0].seen.clear()
    # The Job controller writes first, or its write could overtake ours and cost a third.
    noted = delay(lambda: tenant.named(JOBS, "a", lambda a: holds(a, "Suspended")))
    network[0].once(lambda s: s.method == "POST" and s.path == WORKLOADS.path(tenant.name), noted)
    await tenant.submit(job("a"))
    await tenant.named(JOBS, "a", runs)
    ours = [s for s in network[0].seen if s.method != "GET" and f"/{tenant.name}/" in s.path]
    assert [s.method for s in ours if not s.path.endswith(("/status", "/events"))] == ["POST", "PATCH"]

    await tenant.client.delete(JOBS.path(tenant.name, "a"), propagationPolicy="Orphan")
    [orphan] = await tenant.until(WORKLOADS, lambda w: "ownerReferences" not in w["metadata"])
    [pod] = await tenant.until(PODS, lambda pod: not {"ownerReferences", "finalizers"} & pod["metadata"].keys())
    assert not holds(orphan, "Finished")
    await set_phase(tenant.client, pod, "Succeeded")
    [orphan] = await tenant.until(WORKLOADS, lambda w: holds(w, "Finished") and "finalizers" not in w["metadata"])
    assert "OwnerNotFound" in [condition["reason"] for condition in orphan["status"]["conditions"]]


async def test_a_priority_class_is_waited_for_and_then_followed(tenant):
    await tenant.submit(job("a", cpu=9, labels={keys.PRIORITY_CLASS: tenant.name}))
    [event] = await tenant.until(EVENTS, lambda event: event["type"] == "Warning")
    assert event["note"] == f"WorkloadPriorityClass '{tenant.name}' does not exist"
    await tenant.create(WORKLOAD_PRIORITY_CLASSES, tenant.name, value=1)
    await tenant.workload_of("a", lambda w: w["spec"]["priority"] == 1)
    await tenant.client.merge(WORKLOAD_PRIORITY_CLASSES.at(tenant.name), {"value": 2})
    await tenant.workload_of("a", lambda w: w["spec"]["priority"] == 2)


@pytest.mark.parametrize("fault", [drop_request, drop_answer, refuse(409)])
async def test_failed_writes_are_made_again_and_double_nothing(network, tenant, fault):
    created = network[0].once(lambda s: s.method == "POST" and s.path == WORKLOADS.path(tenant.name), fault)
    started = network[0].once(lambda s: s.method == "PATCH" and s.path == JOBS.path(tenant.name, "a"), fault)
    await tenant.submit(job("a"))
    assert (await tenant.named(JOBS, "a", runs))["metadata"]["generation"] == 2
    assert (created.is_set(), started.is_set(), len(await tenant.all(WORKLOADS))) == (True, True, 1)


async def test_a_job_whose_start_is_in_doubt_is_not_called_stopped(network, tenant):
    proxy = network[0]

    def starts():
        return [s for s in proxy.seen if s.method == "PATCH" and s.path == JOBS.path(tenant.name, "a")]

    proxy.fault = lambda seen: drop_request if seen in starts() else None
    await tenant.submit(job("a", cpu=2))
    await eventually(starts)
    await tenant.urgent("b")
    await tenant.workload_of("a", lambda w: holds(w, "Evicted"))
    attempts = len(starts())
    await eventually(lambda: len(starts()) > attempts)
    assert holds(await tenant.workload_of("a"), "QuotaReserved")

    proxy.fault = lambda seen: None
    await tenant.named(JOBS, "b", runs)
    assert (await tenant.get("a", JOBS))["spec"]["suspend"]


async def test_a_job_that_has_shown_no_pod_keeps_its_quota_for_a_moment_after_its_stop(tenant):
    await tenant.submit(job("a", cpu=2, spec={"managedBy": "example.com/slow"}))
    await tenant.named(JOBS, "a", lambda a: not a["spec"]["suspend"])
    before_the_stop = time.monotonic()
    await tenant.urgent("b")
    await tenant.workload_of("b", lambda w: holds(w, "Admitted"))
    assert time.monotonic() - before_the_stop >= 2


async def test_a_refused_write_is_told_on_the_job(network, tenant):
    network[0].fault = lambda s: refuse(403) if s.method == "POST" and s.path == WORKLOADS.path(tenant.name) else None
    await tenant.submit(job("a"))
    [event] = await tenant.until(EVENTS, lambda event: event["reason"] == "WriteRefused")
    assert (event["regarding"]["name"], event["note"]) == ("a", "refused by the proxy")


async def test_a_preempted_pod_group_is_marked_and_goes_with_its_workload(tenant):
    for name in ("m1", "m2"):
        await tenant.submit(member(name))
    for name in ("m1", "m2"):
        await tenant.named(PODS, name, runs)
    await tenant.urgent("b")
    await tenant.named(JOBS, "b", runs)
    conditions = (await tenant.get("m1", PODS))["status"]["conditions"]
    assert "WorkloadEvictedDueToPreempted" in [condition.get("reason") for condition in conditions]

    await tenant.client.delete(WORKLOADS.path(tenant.name, "crew"))
    await tenant.client.delete(JOBS.path(tenant.name, "b"))
    await tenant.cleared()


async def test_retention_clears_away_a_deactivated_job_or_group_but_no_stateful_set(tenant):
    brief = {"metadata": {"labels": {keys.MAX_EXEC_TIME: "1"}}}
    for doc in (serving("StatefulSet", "db", replicas=1), job("a"), member("m", size=1)):
        await tenant.submit(patched(doc, brief))
    await tenant.workload_of("db", lambda w: holds(w, "Evicted"))

    async def only_the_set_is_left():
        left = [obj["metadata"] for kind in (JOBS, PODS, WORKLOADS) for obj in await tenant.all(kind)]
        return [meta.get("ownerReferences", [{}])[0].get("name") for meta in left] == ["db", "db"]

    await eventually(only_the_set_is_left)
    assert not (await tenant.workload_of("db"))["spec"]["active"]


async def test_a_stateful_set_and_a_deployment_share_a_quota(tenant):
    await tenant.submit(serving("StatefulSet", "db", replicas=2))
    await tenant.named(PODS, "db-1", runs)
    await tenant.submit(serving("Deployment", "web", replicas=3))
    await tenant.named(LOCAL_QUEUES, "q", lambda q: q.get("status", {}).get("pendingWorkloads") == 3)

    await tenant.client.delete(STATEFUL_SETS.path(tenant.name, "db"))
    await tenant.named(DEPLOYMENTS, "web", lambda web: web["status"].get("readyReplicas") == 2)
    await tenant.client.delete(DEPLOYMENTS.path(tenant.name, "web"))
    await tenant.cleared()
