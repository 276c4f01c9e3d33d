"""What is particular to each kind of job that MultiKueue dispatches."""

import pytest

from kwota.api import keys
from kwota.api.config import ExternalFramework, MultiKueueSettings
from kwota.api.queue_policy import QueuePolicy
from kwota.api.reports import JobFinished
from kwota.api.status import holds_quota
from kwota.api.unstructured import dig, patched
from kwota.api.workload import ADMITTED, FINISHED, PODS_READY
from kwota.checks.multikueue.on_worker import DeleteOnWorker
from tests.checks.dispatched import custom, evictions, running
from tests.jobs.world import job, member, owned_by, pod, pod_spec, serving
from tests.jobs.wrapped import TRAINER, conditions, make, replicated, runtime, train_job
from tests.support import objects
from tests.support.fleet import Fleet

TEMPLATE = {"spec": pod_spec(6)}
RAY = {"headGroupSpec": {"template": TEMPLATE}}


def test_an_elastic_jobs_copy_outlives_its_slices():
    fleet = running(job("train", cpu=1, pods=5, spec={"completions": 99}, annotations={keys.ELASTIC: "true"}))
    for size in (7, 8, 3):
        fleet.manager.patch("train", spec={"parallelism": size})
        fleet.settle()
        spec = fleet["west"]["train"]["spec"]
        [offer] = fleet["west"].workloads.values()
        assert (spec["parallelism"], spec["suspend"], offer.spec.pod_sets[0].count) == (size, False, size)
        assert offer.holds(ADMITTED)
        assert not offer.holds(FINISHED)
    assert ("west", DeleteOnWorker, "Job") not in fleet.writes


REPLICA = {"replicas": 1, "template": TEMPLATE}
SUSPENDABLE = [
    custom(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        replicatedJobs=[{"name": "a", "template": {"spec": {"template": TEMPLATE}}}],
    ),
    custom("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs={"Master": REPLICA}),
    custom("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs={"Launcher": REPLICA}),
    custom("ray.io/v1", "RayCluster", **RAY),
    custom("ray.io/v1", "RayJob", rayClusterSpec=RAY, submissionMode="HTTPMode", shutdownAfterJobFinishes=True),
    custom("ray.io/v1", "RayService", rayClusterConfig=RAY),
    custom("workload.codeflare.dev/v1beta2", "AppWrapper", components=[{"template": job("part", cpu=6, queue=None)}]),
]


@pytest.mark.parametrize("doc", SUSPENDABLE, ids=lambda doc: doc["kind"])
def test_each_kind_starts_on_its_worker_and_shows_its_status(doc):
    fleet = running(doc)
    copy = fleet["west"]["train"]
    [adapter] = [kind.adapter for kind in fleet.kinds.values() if kind.kind == doc["kind"]]
    assert adapter.is_left_to_multikueue(fleet.manager["train"])
    assert not adapter.is_left_to_multikueue(copy)
    assert not adapter.suspended(copy)
    assert "manager" not in str(copy["spec"])
    fleet["west"].patch("train", status={"note": "hello"})
    fleet.settle()
    assert (fleet.manager["train"]["status"]["note"], evictions(fleet)) == ("hello", 0)


def test_a_train_job_takes_its_runtime_from_the_worker():
    fleet = Fleet()
    for world in (fleet.manager, *fleet.workers.values()):
        world.apply(runtime(replicated("node", cpu=6, labels=TRAINER)))
    fleet.submit(train_job("train"))
    spec = fleet["west"]["train"]["spec"]
    assert (fleet.manager["train"]["spec"]["managedBy"], spec.get("managedBy")) == (keys.MULTIKUEUE_CONTROLLER, None)
    assert not spec["suspend"]
    assert "'pool': 'green'" in str(spec)
    assert "'site'" not in str(spec)
    fleet["west"].patch("train", status=conditions("Complete"))
    fleet.settle()
    assert (fleet.manager.state("train"), fleet.holders("train")) == ("Succeeded", [])


def test_each_pod_of_a_deployment_finds_a_worker_of_its_own():
    fleet = Fleet({"east": 3, "west": 3})
    fleet.submit(serving("Deployment", "web", cpu=3))
    deployment = fleet.manager["web"]
    fleet.submit(make("apps/v1", "ReplicaSet", "web-1", {"queue": None, "ownerReferences": owned_by(deployment)}))
    for name in ("a", "b"):
        own = {"name": name, "ownerReferences": owned_by(fleet.manager["web-1"])}
        fleet.submit(patched(deployment["spec"]["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": own}))
    assert [list(world.docs) for world in fleet.workers.values()] == [["a"], ["b"]]
    assert (fleet.manager.gated("b"), fleet["west"].gated("b")) == (True, False)
    fleet["west"].run_pod("b")
    fleet.manager.delete("a")
    fleet.settle()
    assert (fleet.holders("a"), fleet.manager["b"]["status"]["phase"]) == ([], "Running")


def test_a_ray_services_serving_config_follows():
    fleet = running(custom("ray.io/v1", "RayService", rayClusterConfig=RAY, serveConfigV2="one"))
    fleet.manager.patch("train", spec={"serveConfigV2": "two"})
    fleet.settle()
    assert fleet["west"]["train"]["spec"]["serveConfigV2"] == "two"


@pytest.mark.parametrize("pods", [[pod("a", cpu=6)], [member("a", cpu=3), member("b", cpu=3)]], ids=["one", "group"])
def test_pods_stay_gated_on_the_manager(pods):
    fleet, names = Fleet(), [each["metadata"]["name"] for each in pods]
    fleet.submit(*pods)
    assert all(fleet.manager.gated(name) and not fleet["west"].gated(name) for name in names)
    fleet["west"].run_pod(*names, phase="Succeeded")
    fleet.settle()
    assert fleet.manager.state("a") == "Succeeded"
    assert not fleet["west"].docs


def test_a_pod_that_has_succeeded_does_not_run_again_with_its_group():
    fleet = Fleet()
    fleet.submit(member("a", cpu=3), member("b", cpu=3))
    fleet["west"].run_pod("a", phase="Succeeded")
    fleet.settle()
    fleet["west"].edit_workload("crew", "spec", active=False)
    fleet.settle()
    assert (fleet.holders("a"), fleet.holders("b")) == ([], ["east"])
    assert fleet["east"].workload("crew").spec.pod_sets[0].count == 1, "as the manager pays for"
    fleet["east"].run_pod("b")
    assert fleet["east"].workload("crew").holds(PODS_READY)


def test_a_stateful_set_runs_on_the_managers_workload_until_it_is_scaled_to_zero():
    fleet = running(serving("StatefulSet", "train", replicas=2, cpu=3))
    for world in (fleet.manager, fleet["west"]):
        template = world["train"]["spec"]["template"]
        own = {"name": "train-0", "ownerReferences": owned_by(world["train"])}
        world.submit(patched(template, {"apiVersion": "v1", "kind": "Pod", "metadata": own}))
    fleet.settle()
    assert fleet.manager.gated("train-0")
    assert not fleet["west"].gated("train-0")
    assert list(fleet["west"].workloads) == list(fleet.manager.workloads)
    fleet["west"].remove_pods("train-0")
    fleet.manager.patch("train", spec={"replicas": 0})
    fleet.settle()
    assert not fleet.holders("train")
    assert not holds_quota(fleet.manager.workload("train"))


def test_the_groups_of_a_leader_worker_set_share_a_worker():
    fleet = Fleet({"east": 8, "west": 8})
    group = {"size": 2, "workerTemplate": {"spec": pod_spec(1)}}
    fleet.submit(custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=2, leaderWorkerTemplate=group))
    for replicas in (2, 3, 1):
        fleet.manager.patch("train", spec={"replicas": replicas})
        fleet.settle()
        admitted = {key: each for key, each in fleet.manager.workloads.items() if holds_quota(each)}
        assert [each.status.cluster_name for each in admitted.values()] == ["east"] * replicas
        assert fleet["east"].workloads.keys() == admitted.keys()
        assert not fleet["west"].workloads
        assert fleet["east"]["train"]["spec"]["replicas"] == replicas


def with_an_external_frameworks_job(cpus=None):
    settings = MultiKueueSettings(external_frameworks=(ExternalFramework(name="Run.v1.example.com"),))
    fleet = Fleet(cpus, multi_kueue=settings)
    fleet.submit(custom("example.com/v1", "Run", managedBy=keys.MULTIKUEUE_CONTROLLER))
    owner, pod_sets = {"ownerReferences": owned_by(fleet.manager["train"])}, [objects.pod_set({"cpu": 6})]
    fleet.manager.sim.driver.create(objects.workload("run", "q", fleet.manager.sim.now, pod_sets, metadata=owner))
    fleet.settle()
    return fleet


def test_a_new_time_limit_reaches_the_offers_that_wait():
    fleet = with_an_external_frameworks_job({"west": 1})
    for seconds in (60, 7200, None):
        fleet.manager.edit_workload("run", "spec", maximum_execution_time_seconds=seconds)
        fleet.settle()
        assert fleet["west"].workloads["default/run"].spec.maximum_execution_time_seconds == seconds


def test_an_offer_that_was_admitted_with_the_old_time_limit_is_made_again():
    fleet = with_an_external_frameworks_job({"west": 1})
    fleet.manager.edit_workload("run", "spec", maximum_execution_time_seconds=600)
    fleet.settle()
    fleet.cut("west")
    fleet["west"].sim.queue("q", cpu=8)
    fleet["west"].settle()
    fleet.manager.edit_workload("run", "spec", maximum_execution_time_seconds=1200)
    fleet.mend("west")
    fleet.advance(1190)
    assert (fleet.holders("train"), evictions(fleet, "run")) == (["west"], 0)


def test_a_time_limit_that_equals_the_workers_default_needs_no_write():
    fleet = with_an_external_frameworks_job({"west": 1})
    fleet["west"].apply(objects.build(QueuePolicy, "q", spec={"runTime": {"default": "1h"}}))
    fleet.manager.edit_workload("run", "spec", maximum_execution_time_seconds=3600)
    fleet.writes.clear()
    fleet.settle()
    assert (fleet["west"].workloads["default/run"].spec.maximum_execution_time_seconds, fleet.writes) == (3600, [])


def test_an_external_frameworks_job_ends_with_its_workload():
    fleet = with_an_external_frameworks_job()
    assert fleet["west"]["train"]["spec"] == {}
    fleet["west"].patch("train", status={"result": 42})
    fleet["west"].sim.driver.send(JobFinished("default/run", "Succeeded", ""))
    fleet["west"].settle()
    fleet.settle()
    assert (fleet.manager.state("run"), dig(fleet.manager["train"], "status", "result")) == ("Succeeded", 42)
    assert not fleet["west"].docs
