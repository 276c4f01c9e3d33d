"""What these kinds need of a real API server: further watches, hooks and reads. Their CRDs have no schema."""

import asyncio
import secrets

import pytest
import pytest_asyncio

from kwota.api import keys
from kwota.api.unstructured import dig
from kwota.install.published_rules import published_rules
from kwota.kube.client import Client
from kwota.kube.objects import CRDS
from kwota.kube.resources import (
    CLUSTER_QUEUES,
    EVENTS,
    LOCAL_QUEUES,
    NAMESPACES,
    PODS,
    RESOURCE_FLAVORS,
    WORKLOADS,
    Resource,
)
from tests.controller.jobs.test_on_a_cluster import Tenant
from tests.controller.objects import holds
from tests.jobs import wrapped
from tests.support.controller import Controller, eventually
from tests.support.objects import resource_groups
from tests.support.offline import kwota

pytestmark = pytest.mark.asyncio(loop_scope="module")

TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
RUNTIMES = Resource("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes")
RAY_SERVICES = Resource("ray.io/v1", "RayService", "rayservices")
RAY_CLUSTERS = Resource("ray.io/v1", "RayCluster", "rayclusters")
SETS = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
FRAMEWORKS = ["trainer.kubeflow.org/trainjob", "ray.io/rayservice", "leaderworkerset.x-k8s.io/leaderworkerset"]


def definition(resource):
    group, version = resource.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    meta = {"name": f"{resource.plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    return {"apiVersion": CRDS.api_version, "kind": CRDS.kind, "metadata": meta, "spec": spec}


async def explain_knows_the_kinds(client):
    rules = await published_rules(client)
    return rules and set(rules.integrations.frameworks) >= set(FRAMEWORKS)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(control_plane, run_controller):
    run_controller(None)
    definitions = [definition(each) for each in (TRAIN_JOBS, RUNTIMES, RAY_SERVICES, RAY_CLUSTERS, SETS)]
    async with Client.connect(control_plane.kubeconfig) as client:
        for each in definitions:
            await client.create(CRDS.path(), each)
        controller = Controller(control_plane, {"integrations": {"frameworks": FRAMEWORKS}})
        try:
            await asyncio.to_thread(controller.ready)
            await eventually(lambda: explain_knows_the_kinds(client))
            yield client
        finally:
            controller.stop()
        for each in definitions:
            await client.delete(CRDS.path("", each["metadata"]["name"]))
    run_controller({})  # takes the pod webhooks away again


@pytest_asyncio.fixture(loop_scope="module")
async def tenant(client):
    tenant = Tenant(client, name := f"test-{secrets.token_hex(4)}")
    await tenant.create(NAMESPACES, name)
    await tenant.create(RESOURCE_FLAVORS, name, spec={"nodeLabels": {"pool": "green"}})
    spec = {"resourceGroups": resource_groups({name: {"cpu": 2}}), "namespaceSelector": {}}
    await tenant.create(CLUSTER_QUEUES, name, spec=spec)
    await tenant.create(LOCAL_QUEUES, "q", name, spec={"clusterQueue": name})
    return tenant


async def explained(control_plane, tenant, job):
    flags = "-n", tenant.name, "--kubeconfig", control_plane.kubeconfig
    return (await asyncio.to_thread(kwota, "explain", job, *flags)).stdout


async def test_a_train_job_starts_when_its_runtime_comes(control_plane, tenant):
    await tenant.submit(wrapped.train_job(runtimeRef={"kind": RUNTIMES.kind, "name": "torch"}))
    await tenant.until(EVENTS, lambda event: "TrainingRuntime" in event["note"])
    assert f"TrainingRuntime '{tenant.name}/torch' does not exist" in " ".join(
        (await explained(control_plane, tenant, "trainjob/a")).split()
    )
    await tenant.create(RUNTIMES, "torch", tenant.name, spec=wrapped.runtime_spec())
    started = await tenant.named(TRAIN_JOBS, "a", lambda job: not job["spec"]["suspend"])
    assert "runtime" not in started


async def test_the_second_cluster_of_a_ray_service_is_created_suspended_and_queued(tenant):
    await tenant.submit(wrapped.ray_service())
    service = await tenant.named(RAY_SERVICES, "a", lambda each: not dig(each, "spec", "rayClusterConfig", "suspend"))
    await tenant.submit(wrapped.cluster_of(service, "old"))
    await tenant.named(RAY_CLUSTERS, "old", lambda cluster: not cluster["spec"]["suspend"])
    new = await tenant.client.create(RAY_CLUSTERS.path(tenant.name), wrapped.cluster_of(service, "new"))
    assert b'"suspend":true' in new
    await tenant.workload_of("new", lambda workload: not holds(workload, "QuotaReserved"))
    path, start = RAY_CLUSTERS.path(tenant.name, "new"), {"spec": {"suspend": False}}
    by_operator = {"query": {"fieldManager": "kuberay"}, "content_type": "application/merge-patch+json"}
    assert b'"suspend":true' in await tenant.client.request("PATCH", path, start, **by_operator)
    await tenant.client.delete(RAY_CLUSTERS.path(tenant.name, "old"))
    await tenant.named(RAY_CLUSTERS, "new", lambda cluster: not cluster["spec"]["suspend"])


async def test_a_leader_worker_set_is_explained_group_by_group(control_plane, tenant):
    await tenant.submit(wrapped.leader_worker_set(replicas=2))
    await tenant.until(WORKLOADS, lambda workload: holds(workload, "Admitted"))
    stored = await tenant.named(SETS, "a")
    for group in range(2):
        await tenant.submit(wrapped.group_pod(stored, group, 0))
    [started] = await tenant.until(PODS, lambda pod: not pod["spec"].get("schedulingGates"))
    assert started["metadata"]["labels"][keys.POD_SET] == "leader"

    await tenant.until(WORKLOADS, lambda workload: not holds(workload, "Admitted"))
    answer = await explained(control_plane, tenant, "lws/a")
    assert f"{tenant.name}/a-0" in answer
    assert f"{tenant.name}/a-1" in answer
