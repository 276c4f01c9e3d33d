"""What Kueue started runs on under Kwota, and can be stopped and started again."""

import pytest

from kwota.api.annotations import POD_REQUESTS
from kwota.api.provisioning import PodTemplateObject, ProvisioningRequest
from kwota.api.unstructured import dig, patched
from kwota.checks.provisioning.steps import Create
from kwota.jobs.framework.actions import CreateWorkload, DeleteJob, DeletePod, DeleteWorkload, PatchJob
from tests.jobs import wrapped
from tests.jobs.world import World, job, owned_by
from tests.jobs.wrapped import conditions, template
from tests.support import devices
from tests.support.left_by_kueue import (
    GREEN,
    K,
    condition,
    marks,
    name_for,
    started,
    stored,
    take_over,
    workload_for,
)
from tests.support.provisioning import CONSUMES, Cloud

DISTURBING = (CreateWorkload, DeleteJob, DeletePod, DeleteWorkload, PatchJob)


def disturbances(world):
    return [write for write in world.writes if isinstance(write, DISTURBING)]


def cpus(**amounts):
    return {name: {"cpu": str(amount)} for name, amount in amounts.items()}


# Each of these gives a running job of 3 CPUs, its Workload, and the status that it has once it has stopped.


def plain_job(topology_gate):
    doc = stored(job("a", pods=3), active=3)
    pod = doc["spec"]["template"]
    spec = {"suspend": False, "template": started(pod, name_for(doc), "main", topology_gate)}
    return patched(doc, {"spec": spec}), workload_for(doc, {"main": (3, pod)}, cpus(main=3)), {"active": 0}


def train_job(topology_gate):
    running = [{"name": name, "active": 1, "ready": 1} for name in ("fetch", "node")]
    doc = stored(wrapped.train_job(trainer={"numNodes": 2}), jobsStatus=running)
    pods = {name: {"metadata": marks(name_for(doc), name, topology_gate), "spec": GREEN} for name in ("fetch", "node")}
    entries = [{"name": name, "template": {"spec": {"template": pod}}} for name, pod in pods.items()]
    patch = {"manager": f"{K}manager", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": entries}}}}
    # Kueue takes the pods from Trainer's own builder, which adds variables and ports.
    node = template()
    node["spec"]["containers"][0] |= {"name": "node", "env": [{"name": "PET_NNODES", "value": "2"}]}
    workload = workload_for(doc, {"fetch": (1, template()), "node": (2, node)}, cpus(fetch=1, node=2))
    return patched(doc, {"spec": {"suspend": False, "runtimePatches": [patch]}}), workload, {"jobsStatus": []}


def app_wrapper(topology_gate):
    inferred = [{"podSets": [{"path": "template.spec.template", "replicas": 3}]}]
    doc = stored(wrapped.app_wrapper(job("j", pods=3)), componentStatus=inferred, **conditions("QuotaReserved"))
    doc["spec"]["components"][0]["podSetInfos"] = [marks(name_for(doc), "a-0", topology_gate) | GREEN]
    return doc, workload_for(doc, {"a-0": (3, template())}, {"a-0": {"cpu": "3"}}), conditions()


def spark(topology_gate):
    roles = {"driver": {"coreRequest": "1"}, "executor": {"coreRequest": "1", "instances": 2}}
    doc, pod_sets = stored(wrapped.spark(**roles), applicationState={"state": "RUNNING"}), {}
    for name, role in roles.items():
        main = {"name": f"spark-kubernetes-{name}"}
        added = marks(name_for(doc), name, topology_gate) | GREEN | {"template": {"spec": {"containers": [main]}}}
        doc = patched(doc, {"spec": {name: added}})
        charged = {"spec": {"containers": [main | {"resources": {"requests": {"cpu": "1"}}}]}}
        pod_sets[name] = role.get("instances", 1), charged
    return doc, workload_for(doc, pod_sets, cpus(driver=1, executor=2)), {"applicationState": {"state": "SUSPENDED"}}


def ray_service(topology_gate):
    doc = stored(wrapped.ray_service(cpu=2), activeServiceStatus={"rayClusterName": "old"}, **conditions("Ready"))
    cluster = doc["spec"]["rayClusterConfig"]
    cluster["suspend"] = False
    for name, group in (("head", cluster["headGroupSpec"]), ("shards", cluster["workerGroupSpecs"][0])):
        group["template"] = started(group["template"], name_for(doc), name, topology_gate)
    pod_sets = {"head": (1, template()), "shards": (1, template(2))}
    return doc, workload_for(doc, pod_sets, cpus(head=1, shards=2)), conditions()


@pytest.mark.parametrize("topology_gate", [True, False])
@pytest.mark.parametrize("left", [plain_job, train_job, app_wrapper, spark, ray_service])
def test_a_job_runs_on_and_is_not_tied_to_its_flavor_once_it_stops(left, topology_gate):
    world = World(feature_gates={"SparkApplicationIntegration": True, "TopologyAwareScheduling": topology_gate})
    world.apply(wrapped.runtime())
    world.sim.queue("q", cpu=4, memory="20Gi")
    doc, workload, stopped = left(topology_gate)
    take_over(world, doc, workload)
    assert (world.state("a"), disturbances(world)) == ("admitted", [])

    world.submit(job("next", cpu=2))
    world.edit_workload("a", "spec", active=False)
    assert (world.state("a"), world.state("next")) == ("evicting", "pending")
    world.patch("a", status=stopped)
    assert (world.state("a"), world.state("next")) == ("pending", "admitted")
    assert "green" not in str(world["a"])

    world.delete("next")
    world.edit_workload("a", "spec", active=True)
    assert (world.state("a"), world.workload("a").metadata.uid) == ("admitted", workload.metadata.uid)
    assert "green" in str(world["a"])


@pytest.mark.parametrize("topology_gate", [True, False])
def test_a_rayservices_cluster_serves_on_and_can_be_upgraded(topology_gate):
    world = World(cpu=6, feature_gates={"TopologyAwareScheduling": topology_gate})
    doc, workload, _ = ray_service(topology_gate)
    take_over(world, doc, workload, stored(wrapped.cluster_of(doc, "old"), state="ready"))
    assert disturbances(world) == []
    world.submit(wrapped.cluster_of(doc, "new"))
    assert [world[name]["spec"]["suspend"] for name in ("old", "new")] == [False, False]
    assert (world.state("a"), world.state("new")) == ("admitted", "admitted")


@pytest.mark.parametrize(("quota", "state"), [(6, "admitted"), (4, "pending")])
def test_the_second_cluster_of_an_upgrade_that_kueue_did_not_charge_has_to_queue(quota, state):
    world = World(cpu=quota)
    doc, workload, _ = ray_service(topology_gate=True)
    new = patched(stored(wrapped.cluster_of(doc, "new")), {"metadata": {"creationTimestamp": "2025-12-31T23:30:00Z"}})
    take_over(world, doc, workload, stored(wrapped.cluster_of(doc, "old"), state="ready"), new)
    assert (world.state("a"), world["old"]["spec"]["suspend"]) == ("admitted", False)
    assert (world.state("new"), world["new"]["spec"]["suspend"]) == (state, state == "pending")


def left_group(doc, group, is_admitted):
    """The Workload and the two pods of one group of a LeaderWorkerSet."""
    templates, name = doc["spec"]["leaderWorkerTemplate"], name_for(doc, f"-{group}")
    pods = []
    for rank, role in enumerate(("leader", "worker")):
        notes = {
            "pod-group-name": name,
            "prebuilt-workload-name": name,
            "pod-group-total-count": "2",
            "role-hash": role,
        }
        meta = {"labels": {f"{K}managed": "true"}, "annotations": {K + key: value for key, value in notes.items()}}
        pod = patched(stored(wrapped.group_pod(doc, group, rank), phase="Pending"), {"metadata": meta})
        running = patched(started(pod, name, role), {"spec": {"nodeName": "n"}, "status": {"phase": "Running"}})
        gated = patched(pod, {"spec": {"schedulingGates": [{"name": f"{K}admission"}]}})
        pods.append(running if is_admitted else gated)
    notes = {"is-group-workload": "true", "job-owner-name": "a", "component-workload-index": str(group)}
    meta = {
        "annotations": {K + key: value for key, value in notes.items()},
        "ownerReferences": [owned_by(owner)[0] | {"controller": False} for owner in (doc, *pods)],
    }
    pod_sets = {role: (1, templates[f"{role}Template"]) for role in ("leader", "worker")}
    return workload_for(doc, pod_sets, is_admitted and cpus(leader=1, worker=1), f"-{group}", meta), *pods


def test_the_groups_of_a_leaderworkerset_serve_or_wait_on_their_workloads():
    world, doc = World(cpu=2), stored(wrapped.leader_worker_set(replicas=2))
    notes = {f"{K}pod-suspending-parent": "leaderworkerset.x-k8s.io/leaderworkerset", f"{K}pod-group-serving": "true"}
    held = {"metadata": {"labels": {f"{K}queue-name": "q"}, "annotations": notes}}
    doc = patched(doc, {"spec": {"leaderWorkerTemplate": {"leaderTemplate": held, "workerTemplate": held}}})
    take_over(world, doc, *left_group(doc, 0, is_admitted=True), *left_group(doc, 1, is_admitted=False))
    assert disturbances(world) == []

    world.edit_workload(name_for(doc, "-0"), "spec", active=False)
    assert (world.gated("a-1"), world.gated("a-1-1")) == (True, True)
    world.kill_pod("a-0")
    world.kill_pod("a-0-1")
    assert (world.gated("a-1"), world.gated("a-1-1"), len(world.workloads)) == (False, False, 2)


CARD = "vendor.example.com/card"
WITH_CARDS = {"containers": [{"name": "main", "image": "x", "resources": {"requests": {"cpu": "1", CARD: "2"}}}]}


@pytest.mark.parametrize(
    ("asks", "charge"),
    [
        (devices.claiming("two"), {"gpu": "4"}),
        (WITH_CARDS, {"gpu": "4"}),
        (devices.claiming("halves"), {"vram": "80Gi"}),
    ],
)
def test_devices_stay_charged_as_kueue_charged_them(asks, charge):
    world = World(resources=devices.resources())
    world.sim.queue("q", cpu=8, gpu=4, vram="80Gi")
    world.apply(
        devices.device_class("big", CARD),
        devices.device_class("part"),
        devices.published("node", *[devices.device(memory="20Gi")] * 4),
        devices.template("two", devices.request(count=2)),
        devices.template("halves", devices.request("part", count=2)),
    )
    doc = stored(job("a", pods=2, pod=asks), active=2)
    workload = workload_for(doc, {"main": (2, doc["spec"]["template"])}, {"main": {"cpu": "2", **charge}})
    running = started(doc["spec"]["template"], name_for(doc), "main")
    pod = patched(running, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}})
    pod = patched(stored(pod, phase="Running"), {"metadata": {"ownerReferences": owned_by(doc)}})
    take_over(world, patched(doc, {"spec": {"suspend": False, "template": running}}), workload, pod)
    assert (world.workload("a").status.admission, disturbances(world)) == (workload.status.admission, [])
    assert POD_REQUESTS not in world.workload("a").metadata.annotations

    world.submit(job("next", pod=asks))
    assert world.state("next") == "pending"
    world.delete("p")
    world.patch("a", status={"active": 0} | conditions("Complete"))
    assert world.state("next") == "admitted"


def leave_request(cloud, workload, attempt):
    name, labels = f"{workload.metadata.name}-nodes-{attempt}", {f"{K}managed": "true"}
    owner = {"name": workload.metadata.name, "uid": workload.metadata.uid, "controller": True}
    owner |= {"apiVersion": f"{K}v1beta2", "kind": "Workload"}
    meta = {"namespace": "default", "labels": labels, "ownerReferences": [owner]}
    pods = {"metadata": meta | {"name": f"ppt-{name}-main"}, "template": patched(template(), {"spec": GREEN})}
    spec = {
        "provisioningClassName": "atomic",
        "podSets": [{"count": 2, "podTemplateRef": {"name": f"ppt-{name}-main"}}],
    }
    cloud.provisioner.carry_out(Create(PodTemplateObject, pods, "nodes", name))
    cloud.provisioner.carry_out(
        Create(ProvisioningRequest, {"metadata": meta | {"name": name}, "spec": spec}, "nodes", name)
    )
    return name


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("is_met_meanwhile", [False, True])
def test_a_job_starts_on_the_nodes_that_kueue_asked_for(retries, is_met_meanwhile):
    cloud, doc = Cloud(), stored(job("a", pods=2, spec={"suspend": True}))
    reserved = condition("QuotaReserved")
    check = {"name": "nodes", "state": "Pending", "message": "", "lastTransitionTime": reserved["lastTransitionTime"]}
    status = {"conditions": [reserved], "admissionChecks": [check | {"retryCount": retries}]}
    workload = workload_for(doc, {"main": (2, doc["spec"]["template"])}, cpus(main=2), **status)
    name = leave_request(cloud, workload, attempt=retries + 1)
    if is_met_meanwhile:
        cloud.provisioner.set_condition(cloud.request, "Provisioned", "")
    take_over(cloud, doc, workload)
    assert cloud.state("a") == ("admitted" if is_met_meanwhile else "pending")
    cloud.autoscaler_says("Provisioned")
    assert dig(cloud["a"], "spec", "template", "metadata", "annotations", CONSUMES) == name
    assert len(cloud.provisioner.created) == 2
