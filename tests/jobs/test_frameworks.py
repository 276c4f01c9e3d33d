import re
from pathlib import Path

import pytest

from kwota.api import keys
from kwota.api.config import Configuration, Integrations
from kwota.api.pods import pod_requests
from kwota.api.unstructured import dig, patched
from kwota.jobs import catalogue
from kwota.jobs.webhooks import mutate, validate
from tests.jobs.world import EVERY_KIND, World, job, metadata, owned_by, pod_spec

CONFIG = Configuration(integrations=EVERY_KIND)
TEMPLATE = {"spec": pod_spec()}


def make(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata("a"), "spec": spec}


def conditions(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


def training(kind, field, version="v1", **replicas):
    specs = {name: {"replicas": count, "template": TEMPLATE} for name, count in replicas.items()}
    return make(f"kubeflow.org/{version}", kind, **{field: specs})


def ray_cluster(head=TEMPLATE, **group):
    workers = [{"groupName": "Trials", "replicas": 2, "template": TEMPLATE, **group}]
    return {"headGroupSpec": {"template": head}, "workerGroupSpecs": workers}


def ray_job(mode="K8sJobMode", **spec):
    usual = {"rayClusterSpec": ray_cluster(), "shutdownAfterJobFinishes": True, "submissionMode": mode}
    return make("ray.io/v1", "RayJob", **(usual | spec))


JOB_SET = make(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    replicatedJobs=[
        {"name": "lead", "template": {"spec": {"template": TEMPLATE}}},
        {
            "name": "crunch",
            "replicas": 2,
            "template": {"spec": {"parallelism": 5, "completions": 3, "template": TEMPLATE}},
        },
    ],
)
# The status that the operator writes when the job runs, has stopped and has succeeded.
KUBEFLOW = (
    conditions("Running") | {"replicaStatuses": {"Worker": {"active": 1}}},
    conditions("Suspended") | {"replicaStatuses": {"Worker": {"active": 0}}},
    conditions("Succeeded"),
)
CASES = [
    (
        JOB_SET,
        {"lead": 1, "crunch": 6},
        {
            "replicatedJobsStatus": [
                {"name": "lead", "active": 1, "ready": 1},
                {"name": "crunch", "active": 2, "ready": 2},
            ]
        },
        {"replicatedJobsStatus": [{"name": "lead", "suspended": 1}, {"name": "crunch", "suspended": 2}]},
        conditions("Completed"),
    ),
    (training("PyTorchJob", "pytorchReplicaSpecs", worker=3, Master=1), {"master": 1, "worker": 3}, *KUBEFLOW),
    (
        training("TFJob", "tfReplicaSpecs", Evaluator=1, Worker=2, PS=2, Chief=1),
        {"chief": 1, "ps": 2, "worker": 2, "evaluator": 1},
        *KUBEFLOW,
    ),
    (training("XGBoostJob", "xgbReplicaSpecs", Master=1, Worker=2), {"master": 1, "worker": 2}, *KUBEFLOW),
    (training("PaddleJob", "paddleReplicaSpecs", Worker=2), {"worker": 2}, *KUBEFLOW),
    (training("JAXJob", "jaxReplicaSpecs", Worker=2), {"worker": 2}, *KUBEFLOW),
    (training("MPIJob", "mpiReplicaSpecs", "v2beta1", Worker=2, Launcher=1), {"launcher": 1, "worker": 2}, *KUBEFLOW),
    (
        ray_job(),
        {"head": 1, "trials": 2, "submitter": 1},
        {"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}},
        {"jobDeploymentStatus": "Suspended", "rayClusterStatus": None},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
    ),
    (
        make("ray.io/v1", "RayCluster", **ray_cluster(replicas=0, minReplicas=2, numOfHosts=3)),
        {"head": 1, "trials": 6},
        {"state": "ready"},
        {"state": "suspended"},
        None,
    ),
]


def goes_through_the_life_cycle(world, doc, counts, running, stopped, succeeded):
    adapter = catalogue.kind_of(doc["apiVersion"], doc["kind"])

    def selectors():
        return [dig(world["a"], *role.path, "spec", "nodeSelector") for role in adapter.roles(world["a"])]

    world.submit(doc)
    assert [(pod_set.name, pod_set.count) for pod_set in world.workload("a").spec.pod_sets] == list(counts.items())
    assert (adapter.suspended(world["a"]), selectors()) == (False, [{"pool": "green"}] * len(counts))
    assert not adapter.ready(world["a"])
    world.patch("a", status=running)
    assert adapter.ready(world["a"])

    world.edit_workload("a", "spec", active=False)
    assert (world.state("a"), adapter.suspended(world["a"]), selectors()) == ("evicting", True, [None] * len(counts))
    world.patch("a", status=stopped)
    assert world.state("a") == "pending"

    world.edit_workload("a", "spec", active=True)
    assert not adapter.suspended(world["a"])
    if succeeded:
        world.patch("a", status=succeeded)
        assert world.state("a") == "Succeeded"
    assert [
        note.reason for note in world.events if "Workload" in note.reason and note.reason != "FinishedWorkload"
    ] == ["CreatedWorkload"]


@pytest.mark.parametrize("case", CASES, ids=[case[0]["kind"] for case in CASES])
def test_every_framework_shares_the_life_cycle(case):
    world = World()
    world.sim.queue("q", cpu=10, memory="1Gi")
    goes_through_the_life_cycle(world, *case)


def test_the_documented_adapter_works(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], defined := {})
    monkeypatch.setattr(catalogue, "KINDS", [*catalogue.KINDS, defined["Sweep"]()])
    world = World(integrations=Integrations(frameworks=("example.com/sweep",)))
    sweep = make("example.com/v1", "Sweep", trials=3, template=TEMPLATE)
    statuses = {"phase": "Running", "pods": 3}, {"phase": "Paused", "pods": 0}, {"phase": "Done"}
    goes_through_the_life_cycle(world, sweep, {"trials": 3}, *statuses)


def test_a_job_set_gives_back_the_quota_of_its_finished_jobs_and_its_children_need_none():
    world = World(cpu=7)
    world.submit(JOB_SET, job("next", cpu=3))
    world.submit(job("child", ownerReferences=owned_by(world["a"])))
    assert (world.state("next"), world.state("child"), world["child"]["spec"].get("suspend")) == (
        "pending",
        "unqueued",
        None,
    )
    world.patch("a", status={"replicatedJobsStatus": [{"name": "crunch", "succeeded": 1, "active": 1}]})
    assert world.state("next") == "admitted"


def head_requests(doc):
    world = World()
    world.submit(doc)
    return pod_requests(world.workload("a").spec.pod_sets[0].read_template().spec)


def test_a_ray_head_is_charged_for_what_the_operator_adds():
    assert head_requests(ray_job("SidecarMode")) == {"cpu": 1500, "memory": 200 << 20}
    collecting = make("ray.io/v1", "RayCluster", historyServerOptions={"collectorOptions": {}}, **ray_cluster())
    assert head_requests(collecting) == {"cpu": 1050, "memory": 64 << 20}
    head = {"spec": {"containers": [{"name": "ray", "resources": {"limits": {"cpu": "2"}}}]}}
    fault_tolerant = make(
        "ray.io/v1", "RayCluster", gcsFaultToleranceOptions={"redisAddress": "redis"}, **ray_cluster(head)
    )
    assert head_requests(fault_tolerant) == {"cpu": 2000, "memory": 256 << 20}


def test_a_cluster_that_kueue_charged_too_little_runs_on_and_is_charged_in_full_next_time():
    world = World()
    world.submit(make("ray.io/v1", "RayCluster", **ray_cluster(replicas=1)))
    as_kueue_left_it = patched(
        world["a"], {"spec": {"workerGroupSpecs": [world["a"]["spec"]["workerGroupSpecs"][0] | {"minReplicas": 3}]}}
    )
    assert "minReplicas" in validate(as_kueue_left_it, world["a"], CONFIG, False)[0]
    world.patch("a", spec=as_kueue_left_it["spec"])
    assert (world["a"]["spec"]["suspend"], world.workload("a").spec.pod_sets[1].count) == (False, 1)
    world.edit_workload("a", "spec", active=False)
    assert world.workload("a").spec.pod_sets[1].count == 3


@pytest.mark.parametrize(
    ("held_back", "workers", "freed"),
    [({"suspend": True}, 0, {"suspend": False}), ({"maxReplicas": 1}, 1, {"maxReplicas": 9})],
)
def test_ray_workers_that_are_held_back_are_charged_only_once_they_are_freed(held_back, workers, freed):
    world = World()
    world.submit(make("ray.io/v1", "RayCluster", **ray_cluster(replicas=8, **held_back)))
    assert (world.state("a"), world.workload("a").spec.pod_sets[1].count) == ("admitted", workers)
    world.patch("a", spec={"workerGroupSpecs": [world["a"]["spec"]["workerGroupSpecs"][0] | freed]})
    assert (world.state("a"), world.workload("a").spec.pod_sets[1].count) == ("pending", 8)


def test_only_the_redis_clean_up_of_a_deleted_ray_cluster_runs_without_its_admission():
    world, cleanup = World(), {"ray.io/node-type": "redis-cleanup"}
    cluster = make("ray.io/v1", "RayCluster", **ray_cluster(replicas=8))
    world.submit(patched(cluster, {"metadata": {"finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}}))
    owner = owned_by(world["a"])
    world.submit(job("early", labels=cleanup, ownerReferences=owner))
    world.delete("a")
    world.submit(job("cleanup", labels=cleanup, ownerReferences=owner), job("other", ownerReferences=owner))
    assert [world[name]["spec"].get("suspend") for name in ("early", "cleanup", "other")] == [True, None, True]


def test_the_cluster_of_a_finished_ray_job_does_not_run_on_without_quota():
    world = World()
    world.submit(ray_job("HTTPMode", ttlSecondsAfterFinished=600))
    assert world.state("a") == "admitted"
    cluster = make("ray.io/v1", "RayCluster", **ray_cluster())
    world.submit(cluster | {"metadata": metadata("cluster", ownerReferences=owned_by(world["a"]))})
    assert not world["cluster"]["spec"].get("suspend")
    world.patch("a", status={"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"})
    assert world["cluster"]["spec"]["suspend"]


def test_a_ray_cluster_whose_pods_are_still_starting_keeps_its_quota():
    world = World()
    world.submit(make("ray.io/v1", "RayCluster", **ray_cluster()))
    world.patch("a", status={"state": "suspended", "conditions": [{"type": "RayClusterSuspended", "status": "False"}]})
    world.edit_workload("a", "spec", active=False)
    assert world.state("a") == "evicting"
    world.patch("a", status=conditions("RayClusterSuspended"))
    assert world.state("a") == "pending"


def test_a_ray_job_that_its_operator_rejects_gives_its_quota_back():
    world = World()
    world.submit(ray_job(), job("next"))
    world.patch("a", status={"jobDeploymentStatus": "ValidationFailed"})
    assert (world.state("a"), world.state("next")) == ("pending", "admitted")


def test_a_ray_job_on_an_existing_cluster_is_not_queued():
    world = World()
    world.submit(make("ray.io/v1", "RayJob", clusterSelector={"ray.io/cluster": "shared"}))
    assert (world.state("a"), world["a"]["spec"].get("suspend")) == ("unqueued", None)
    world.submit(job("submitter", queue="", ownerReferences=owned_by(world["a"])))
    assert (world.state("submitter"), world["submitter"]["spec"].get("suspend")) == ("unqueued", None)


def test_workers_are_ranked_after_a_launcher_that_works_too():
    doc = training("MPIJob", "mpiReplicaSpecs", "v2beta1", Launcher=1, Worker=2)
    path = ("spec", "mpiReplicaSpecs", "Worker", "template", "metadata", "annotations", keys.POD_INDEX_OFFSET)
    assert dig(mutate(doc, None, CONFIG, False), *path) is None
    assert dig(mutate(patched(doc, {"spec": {"runLauncherAsWorker": True}}), None, CONFIG, False), *path) == "1"


@pytest.mark.parametrize(
    ("doc", "naming"),
    [
        (ray_job(shutdownAfterJobFinishes=False), "spec.shutdownAfterJobFinishes"),
        (ray_job(clusterSelector={"ray.io/cluster": "shared"}), "not both"),
        (ray_job(rayClusterSpec=None), "spec.rayClusterSpec"),
        (ray_job(rayClusterSpec=ray_cluster() | {"enableInTreeAutoscaling": True}), "enableInTreeAutoscaling"),
        (make("ray.io/v1", "RayCluster", **ray_cluster(groupName="head")), "spec.workerGroupSpecs[0]"),
        (make("ray.io/v1", "RayCluster", headGroupSpec=7), "not a valid RayCluster"),
        (training("JAXJob", "jaxReplicaSpecs"), "between 1 and 18 roles"),
    ],
)
def test_what_cannot_be_queued_is_refused(doc, naming):
    assert naming in validate(mutate(doc, None, CONFIG, False), None, CONFIG, False)[0]


def test_a_ray_job_that_names_no_submission_mode_is_charged_for_a_submitter():
    world = World(cpu=9)
    world.submit(patched(ray_job(), {"spec": {"submissionMode": None}}))
    assert [pod_set.name for pod_set in world.workload("a").spec.pod_sets] == ["head", "trials", "submitter"]
