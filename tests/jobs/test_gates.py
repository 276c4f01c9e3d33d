"""What feature gates change about jobs."""

import pytest

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration, Metrics
from kwota.api.custom_labels import CustomLabel
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.unstructured import labels_of, patched
from kwota.api.workload_rules import workload_problems
from kwota.explain.submissions import Submissions
from kwota.jobs.webhooks import mutate, validate
from kwota.manifests import Manifest
from tests.jobs.test_trainjob import patch_by
from tests.jobs.world import EVERY_KIND, World, job, member, owned_by, pod, pod_spec, serving
from tests.jobs.wrapped import leader_worker_set, replicated, runtime, spark, train_job
from tests.support import objects
from tests.support.sim import START


def gates(**values):
    return Configuration(integrations=EVERY_KIND, feature_gates=values)


DEFAULTING = gates(WorkloadPriorityClassDefaulting=True)


def priority_class(doc, old=None, config=DEFAULTING, exists=True, owners=(), default_queue=False):
    held = mutate(doc, old, config, default_queue, [owner["metadata"] for owner in owners], exists)
    assert validate(held, old, config, default_queue) == []
    return labels_of(held).get(keys.PRIORITY_CLASS)


@pytest.mark.parametrize("doc", [job("a"), pod("a"), serving("Deployment", "a"), serving("StatefulSet", "a")])
def test_a_queued_job_gets_the_default_class_if_there_is_one_and_the_gate_is_on(doc):
    assert priority_class(doc) == "default"
    assert priority_class(doc, exists=False) is priority_class(doc, config=gates()) is None


def test_a_class_that_is_named_a_job_in_no_queue_and_a_part_of_a_job_are_left_alone():
    owner = job("owner", uid="1")
    assert priority_class(job("a", labels={keys.PRIORITY_CLASS: "high"})) == "high"
    assert priority_class(job("a", queue="")) is None
    assert priority_class(job("a", queue=""), default_queue=True) == "default"
    assert priority_class(pod("p", ownerReferences=owned_by(owner)), owners=[owner]) is None
    assert priority_class(job("j", ownerReferences=owned_by(owner))) is None


@pytest.mark.parametrize(("had_it", "has_it"), [(True, "default"), (False, None)])
def test_replacing_a_deployment_neither_drops_the_class_nor_adds_it(had_it, has_it):
    manifest = serving("Deployment", "web") | {"status": {"readyReplicas": 2}}
    stored = mutate(manifest, None, DEFAULTING, False, default_priority=had_it)
    assert priority_class(manifest, stored) == has_it
    assert stored["spec"]["template"]["metadata"]["labels"].get(keys.PRIORITY_CLASS) == has_it


def test_explain_gives_a_manifest_the_default_priority():
    state = ClusterState(DEFAULTING, [objects.build(WorkloadPriorityClass, "default", value=7)], START, frozenset())
    [workload] = Submissions(state).submit([Manifest("f", "Job", "team/a", job("a", namespace="team"))])
    assert workload.spec.priority == 7


def test_workloads_get_what_custom_metric_labels_read():
    tracked = {"source_kind": "Workload", "tracked_values": ("a",)}
    labels = CustomLabel(name="team", **tracked), CustomLabel(name="cost", source_annotation_key="x.io/cost", **tracked)
    world = World(metrics=Metrics(custom_labels=labels), feature_gates={"CustomMetricLabels": True})
    world.submit(job("j", labels={"team": "a"}, annotations={"x.io/cost": "b", "x.io/other": "c"}))
    meta = world.workload("j").metadata
    assert (meta.labels["team"], meta.annotations) == ("a", {"x.io/cost": "b"})
    world.submit(member("m1", size=3), member("m2", 3, {"x.io/cost": "b"}), member("m3", 3, {"x.io/cost": "c"}))
    assert world.state("crew") == "unqueued"
    world.patch("m3", metadata={"annotations": {"x.io/cost": None}})
    assert world.workload("crew").metadata.annotations["x.io/cost"] == "b"


@pytest.mark.parametrize(("on", "state"), [(True, "OwnerNotFound"), (False, "admitted")])
def test_an_orphaned_workload_is_finished_unless_its_gate_is_off(on, state):
    world = World(feature_gates={"FinishOrphanedWorkloads": on})
    world.submit(job("j"))
    name = world.workload("j").metadata.name
    world.delete("j")
    assert world.state(name) == state
    world.delete_workload(name)
    assert world.state(name) == "unqueued"


@pytest.mark.parametrize("on", [True, False])
def test_a_group_takes_a_workload_of_its_name_only_with_the_check_off(on):
    world = World(cpu=0, feature_gates={"PodIntegrationValidateGroupOwner": on})
    world.submit(member("m1"), member("m2"))
    world.edit_workload("crew", "metadata", annotations={}, owner_references=())
    assert bool(world.workload("crew").metadata.owner_references) is not on


def test_layers_of_slices_may_be_forbidden():
    layers = {keys.REQUIRED_TOPOLOGY: "block", keys.SLICE_CONSTRAINTS: '[{"topology": "rack", "size": 1}]'}
    marked, with_spark = {"metadata": {"annotations": layers}}, {"SparkApplicationIntegration": True}
    for doc in (
        job("a", pod_meta={"annotations": layers}),
        pod("a", annotations=layers),
        patched(serving("Deployment", "a"), {"spec": {"template": marked}}),
        patched(leader_worker_set(), {"spec": {"leaderWorkerTemplate": {"workerTemplate": marked}}}),
        spark(executor={"instances": 2, "annotations": layers}),
        train_job(runtimePatches=[patch_by("me", "node", marked)]),
    ):
        assert validate(doc, None, gates(**with_spark), False) == []
        [problem] = validate(doc, None, gates(TASMultiLayerTopology=False, **with_spark), False)
        assert "TASMultiLayerTopology" in problem
    world = World(feature_gates={"TASMultiLayerTopology": False})
    world.apply(runtime(replicated("node", pod=marked)))
    world.submit(train_job())
    assert (world.state("a"), "TASMultiLayerTopology" in world.warnings("a")[0]) == ("unqueued", True)


@pytest.mark.parametrize(
    ("on", "name", "field"), [(True, "db", "annotations"), (False, "db", "labels"), (False, "d" * 50, "annotations")]
)
def test_the_pods_of_a_set_may_name_their_workload_in_labels_if_it_fits(on, name, field):
    world = World(feature_gates={"WorkloadIdentifierAnnotations": on})
    world.submit(serving("StatefulSet", name, replicas=1))
    meta = {"name": f"{name}-0", "ownerReferences": owned_by(world[name])}
    world.submit(patched(world[name]["spec"]["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": meta}))
    stored = world[f"{name}-0"]["metadata"]
    assert [each for each in ("labels", "annotations") if keys.GROUP_NAME in stored[each]] == [field]
    assert stored[field][keys.PREBUILT_WORKLOAD] == world.workload(name).metadata.name
    assert not world.gated(f"{name}-0")


def test_a_negative_request_may_be_stored_but_is_never_admitted():
    world = World(feature_gates={"WorkloadValidateResourcesAreNonNegative": False})
    workload = world.sim.make("w", "q", cpu=-1)
    assert "is negative" in next(workload_problems(workload, gates()))
    assert list(workload_problems(workload, world.sim.config)) == []
    world.apply(workload)
    assert world.state("w") == "pending"


def test_the_check_of_a_slice_size_may_be_turned_off():
    request = {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 0}
    workload = objects.workload("w", "q", START, [objects.pod_set({}, topologyRequest=request)])
    assert len(list(workload_problems(workload, gates()))) == 1
    assert list(workload_problems(workload, gates(TASValidateWorkloadSliceSize=False))) == []


def test_only_ray_may_be_let_out_of_its_queue_while_it_runs():
    ray = job("r") | {"apiVersion": "ray.io/v1", "kind": "RayCluster"}
    ray["spec"] = {"headGroupSpec": {"template": {"spec": pod_spec()}}}

    def is_refused(doc, config):
        return bool(validate(patched(doc, {"metadata": {"labels": {keys.QUEUE: None}}}), doc, config, False))

    off = gates(ValidateRayAndSparkJobUpdates=False)
    assert [is_refused(ray, gates()), is_refused(ray, off), is_refused(job("j"), off)] == [True, False, True]
