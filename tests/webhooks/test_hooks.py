"""What gets through the API server while Kwota answers, and while it does not."""

import msgspec
import pytest

from kwota.install.serving import serve_webhooks
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Forbidden
from kwota.kube.objects import MUTATING
from kwota.kube.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, NAMESPACES, WORKLOADS, Resource
from tests.jobs.world import serving
from tests.support.controller import eventually
from tests.support.webhooks import QUEUE, configuration, in_force, job, pod, remove_hooks, try_out

KUEUE = "kueue.x-k8s.io/v1beta2"
WITH_PODS = {"frameworks": ["batch/job", "pod"]}
MERGE = "application/merge-patch+json"


@pytest.fixture(autouse=True)
async def no_controller(run_controller, client):
    run_controller(None)
    yield
    await remove_hooks(client)


def local_queue(name):
    return {"apiVersion": KUEUE, "kind": "LocalQueue", "metadata": {"name": name}, "spec": {"clusterQueue": "none"}}


def workload(name, cpu="1", **metadata):
    spec = {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
    body = {"metadata": {"name": name, **metadata}, "spec": {"podSets": [{"template": {"spec": spec}}]}}
    return {"apiVersion": KUEUE, "kind": "Workload", **body}


def part_of(api_version, kind):
    owner = {"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "1", "controller": True}
    return {"ownerReferences": [owner]}


async def as_user(client, method, path, body):
    """The same administrator as the webhooks', but through kubectl."""
    content_type = MERGE if method == "PATCH" else "application/json"
    answer = await client.request(method, path, body, content_type=content_type, query={"fieldManager": "kubectl"})
    return msgspec.json.decode(answer)


async def blocked(write):
    try:
        await write
    except ApiError as error:
        if "failed calling webhook" not in str(error):
            raise
        return True
    return False


async def test_jobs_are_held_and_checked(client, namespace):
    async with serve_webhooks(client, configuration(integrations=WITH_PODS), install=True):
        await in_force(client, namespace)
        assert not (await try_out(client, namespace, job()))["spec"]["suspend"]
        gates = (await try_out(client, namespace, pod(queue="main")))["spec"]["schedulingGates"]
        assert {"name": "kueue.x-k8s.io/admission"} in gates
        with pytest.raises(Forbidden, match="queue-name"):
            await as_user(client, "POST", JOBS.path(namespace), job(queue="Big_Queue"))


async def test_while_down_only_what_would_be_managed_is_refused(client, namespace):
    async with serve_webhooks(client, configuration(integrations=WITH_PODS), install=True):
        await in_force(client, namespace)
        await client.create(JOBS.path(namespace), job("held", "main", finalizers=["example.com/keep"]))
    assert await blocked(try_out(client, namespace, job(queue="main")))
    assert await blocked(try_out(client, namespace, pod(queue="main")))
    assert await blocked(try_out(client, namespace, pod(annotations={"kueue.x-k8s.io/pod-suspending-parent": "x"})))
    assert await blocked(as_user(client, "PATCH", JOBS.path(namespace, "held"), {"spec": {"suspend": False}}))
    assert await blocked(as_user(client, "POST", LOCAL_QUEUES.path(namespace), local_queue("default")))

    assert not await blocked(try_out(client, namespace, job()))
    assert not await blocked(try_out(client, namespace, pod()))
    of_a_job, started = part_of("batch/v1", "Job"), {QUEUE: "main", "kueue.x-k8s.io/podset": "main"}
    assert not await blocked(try_out(client, namespace, pod(labels=started, **of_a_job)))
    assert await blocked(try_out(client, namespace, pod(queue="main", **of_a_job)))
    assert not await blocked(try_out(client, "kube-system", job(queue="main")))
    assert not await blocked(as_user(client, "POST", LOCAL_QUEUES.path(namespace), local_queue("other")))
    assert not await blocked(as_user(client, "PATCH", JOBS.path(namespace, "held"), {"metadata": {"finalizers": None}}))


async def test_a_default_queue_claims_its_namespace_even_while_down(client, namespace):
    async def claimed():
        return namespace in str(await client.get(MUTATING.at("kueue-mutating-webhook-configuration"), dict))

    async with serve_webhooks(client, configuration(integrations=WITH_PODS), install=True):
        await in_force(client, namespace)
        await as_user(client, "POST", LOCAL_QUEUES.path(namespace), local_queue("default"))
        await eventually(claimed)
        parent = msgspec.json.decode(await client.create(JOBS.path(namespace), job()))
        assert (parent["metadata"]["labels"][QUEUE], parent["spec"]["suspend"]) == ("default", True)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": parent["metadata"]["uid"]}
        child = pod(labels={"kueue.x-k8s.io/podset": "main"}, ownerReferences=[owner | {"controller": True}])
        assert "schedulingGates" not in (await try_out(client, namespace, child))["spec"]
    await eventually(lambda: blocked(try_out(client, namespace, job("second"))))
    assert await blocked(try_out(client, namespace, pod()))
    assert not await blocked(try_out(client, namespace, child))
    assert not await blocked(try_out(client, "default", job()))
    await client.delete(LOCAL_QUEUES.path(namespace, "default"))


async def test_a_default_queue_claims_nothing_that_it_would_not_take(client, namespace):
    async def claimed():
        return namespace in str(await client.get(MUTATING.at("kueue-mutating-webhook-configuration"), dict))

    deployments = Resource("apps/v1", "Deployment", "deployments")
    integrations = {"frameworks": ["batch/job", "deployment"], "externalFrameworks": ["Sweep.v1.example.com"]}
    async with serve_webhooks(client, configuration(integrations=integrations), install=True):
        await in_force(client, namespace)
        await client.create(deployments.path(namespace), serving("Deployment", "old", replicas=0, queue=""))
        await as_user(client, "POST", LOCAL_QUEUES.path(namespace), local_queue("default"))
        await eventually(claimed)
    await eventually(lambda: blocked(try_out(client, namespace, job())))
    assert await blocked(try_out(client, namespace, job(**part_of("example.com/v1", "Job"))))
    assert not await blocked(try_out(client, namespace, job(**part_of("example.com/v1", "Sweep"))))
    assert not await blocked(try_out(client, namespace, pod()))
    assert not await blocked(as_user(client, "PATCH", deployments.path(namespace, "old"), {"spec": {"paused": True}}))
    await client.delete(LOCAL_QUEUES.path(namespace, "default"))


async def test_managing_all_jobs_stops_at_the_namespace_selector(client, namespace):
    await client.merge(NAMESPACES.at(namespace), {"metadata": {"labels": {"managed": namespace}}})
    selector = {"matchLabels": {"managed": namespace}}
    config = configuration(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector=selector)
    async with serve_webhooks(client, config, install=True):
        await in_force(client, namespace)
        assert (await try_out(client, namespace, job()))["spec"]["suspend"]
    assert await blocked(try_out(client, namespace, job()))
    assert not await blocked(try_out(client, "default", job(queue="main")))
    assert not await blocked(try_out(client, namespace, pod()))


async def test_while_down_others_may_report_on_a_workload_but_not_move_its_quota(client, namespace):
    status = WORKLOADS.path(namespace, "w", "status")
    async with serve_webhooks(client, configuration(), install=True):
        await in_force(client, namespace)
        await client.create(WORKLOADS.path(namespace), workload("w", finalizers=["example.com/keep"]))
    done = {"type": "Finished", "status": "True", "reason": "Done", "message": ""}
    report = {"status": {"conditions": [done | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}}
    admit = {"status": {"admission": {"clusterQueue": "q", "podSetAssignments": [{"name": "main"}]}}}
    assert await blocked(as_user(client, "PATCH", status, admit))
    assert not await blocked(as_user(client, "PATCH", status, report))
    assert not await blocked(as_user(client, "PATCH", WORKLOADS.path(namespace, "w"), {"metadata": {"finalizers": []}}))
    assert not await blocked(client.merge(status, admit))  # our own write
    await client.delete(WORKLOADS.path(namespace, "w"))


async def test_naming_our_field_manager_exempts_no_other_user(client, namespace, control_plane):
    kubectl = control_plane.kubectl
    kubectl("-n", namespace, "create", "serviceaccount", "user")
    grant = "--clusterrole=cluster-admin", f"--serviceaccount={namespace}:user"
    kubectl("-n", namespace, "create", "rolebinding", "user", *grant)
    token = kubectl("-n", namespace, "create", "token", "user").stdout.strip()
    kubeconfig = control_plane.write_kubeconfig(namespace, user={"token": token})
    async with serve_webhooks(client, configuration(), install=True), Client.connect(kubeconfig) as user:
        await in_force(client, namespace)
        with pytest.raises(Forbidden, match=r"denied the request.*cpu"):
            await user.create(WORKLOADS.path(namespace), workload("w", cpu="-1"))


async def test_old_version_is_converted_and_defaulted(client, namespace):
    old = CLUSTER_QUEUES._replace(api_version="kueue.x-k8s.io/v1beta1")
    queue = {
        "apiVersion": old.api_version,
        "kind": old.kind,
        "metadata": {"name": namespace},
        "spec": {"cohort": "lab"},
    }
    async with serve_webhooks(client, configuration(), install=True):
        await in_force(client, namespace)
        await eventually(lambda: as_user(client, "POST", old.path(), queue))
        stored = await client.get(CLUSTER_QUEUES.at(namespace), dict)
        await client.merge(CLUSTER_QUEUES.at(namespace), {"metadata": {"finalizers": None}})
        await client.delete(CLUSTER_QUEUES.at(namespace))
    assert stored["spec"]["cohortName"] == "lab"
    assert stored["metadata"]["finalizers"] == ["kueue.x-k8s.io/resource-in-use"]
