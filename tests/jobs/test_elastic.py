"""Elastic jobs through the webhooks, the life cycle and the engine."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import admission, keys
from kwota.api.config import Configuration, Integrations, WaitForPodsReady
from kwota.api.slices import was_replaced
from kwota.api.unstructured import dig, patched, put
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, PodSetUpdate, Workload
from kwota.jobs import support, webhooks
from tests.jobs.world import EVERY_KIND, World, job, metadata, owned_by, pod_spec, serving
from tests.support import objects

ELASTIC = {keys.ELASTIC: "true"}
OFF = {"feature_gates": {"ElasticJobsViaWorkloadSlices": False}}


def elastic(name="a", pods=2, completions=50, **fields):
    return job(name, pods, spec={"completions": completions}, annotations=ELASTIC, **fields)


def cluster_spec(*workers):
    groups = [
        {"groupName": f"g{n}", "replicas": size, "template": {"spec": pod_spec()}} for n, size in enumerate(workers)
    ]
    return {"headGroupSpec": {"template": {"spec": pod_spec()}}, "workerGroupSpecs": groups}


def ray(kind, name, spec, **meta):
    return {
        "apiVersion": "ray.io/v1",
        "kind": kind,
        "metadata": metadata(name, annotations=ELASTIC, **meta),
        "spec": spec,
    }


class Elastic(World):
    def slices(self, name="a"):
        """The unfinished ones, oldest first."""
        return [each for each in self.workloads_of(name) if not each.holds(FINISHED)]

    def sizes(self, name="a"):
        return [([s.count for s in each.spec.pod_sets], each.holds(ADMITTED)) for each in self.slices(name)]

    def make_pods(self, *names, job="a", path=("spec", "template")):
        for name in names:
            meta = {"name": name, "ownerReferences": owned_by(self[job])}
            self.arrive(patched(dig(self[job], *path), {"apiVersion": "v1", "kind": "Pod", "metadata": meta}))

    def ungated(self):
        pods = (doc for doc in self.docs.values() if doc["kind"] == "Pod" and not dig(doc, "spec", "schedulingGates"))
        return [pod["metadata"]["name"] for pod in pods if dig(pod, "status", "phase") in (None, "Running")]

    def resize(self, count, name="a"):
        self.patch(name, spec={"parallelism": count})

    def set_replicas(self, name, *counts):
        groups = self[name]["spec"]["workerGroupSpecs"]
        self.patch(name, spec={"workerGroupSpecs": [g | {"replicas": n} for g, n in zip(groups, counts, strict=True)]})

    def edit(self, workload, part, **fields):
        self.edit_workload(workload.metadata.name, part, **fields)

    @property
    def used(self):
        return str(self.sim.engine.status_of("ClusterQueue", "q").flavors_reservation[0].resources[0].total)

    @property
    def stops(self):
        return sum(note.reason == "Stopped" for note in self.events)


def started(*pods, cpu=4, completions=50, **config):
    world = Elastic(cpu, **config)
    world.submit(elastic(pods=len(pods), completions=completions))
    world.make_pods(*pods)
    world.run_pod(*pods)
    return world


def test_a_job_grows_by_a_slice_and_is_never_stopped():
    world = started("p1", "p2")
    [first] = world.slices()
    world.resize(4)
    world.make_pods("p3", "p4", "p5")
    [second] = world.slices()
    assert second.metadata.annotations == ELASTIC | {
        keys.SLICE_NAME: first.metadata.name,
        keys.SLICE_REPLACEMENT_FOR: first.key,
    }
    assert (world.ungated(), world.used, world.stops) == (["p1", "p2", "p3", "p4"], "4", 0)
    assert was_replaced(world.workloads[first.key])
    assert not world.workloads[first.key].metadata.finalizers


def test_of_many_resizes_in_one_second_exactly_one_slice_survives():
    world = started("p1")
    for count in (2, 1, 3, 4, 9, 2, 3):
        world.resize(count)
    assert (world.sizes(), world.used, world.stops) == ([([3], True)], "3", 0)


def test_a_growth_that_waits_follows_the_job_and_its_pods_stay_gated():
    world = started("p1", "p2")
    world.submit(job("other"))
    world.resize(5)
    world.make_pods("p3", "p4", "p5")
    world.resize(4)
    assert (world.sizes(), world.ungated()) == ([([2], True), ([4], False)], ["p1", "p2"])
    world.resize(3)
    assert (world.sizes(), world.ungated()) == ([([3], True)], ["p1", "p2", "p3"])


def test_a_shrink_frees_quota_only_as_the_pods_go():
    world = started("p1", "p2", "p3", "p4")
    world.submit(job("next", cpu=2))
    world.resize(1)
    for name in ("p2", "p3", "p4"):
        world.delete(name)
    assert world.used == "4"
    world.kill_pod("p2")
    assert (world.used, world.state("next")) == ("3", "pending")
    world.kill_pod("p3")
    assert (world.sizes(), world.state("next")) == ([([2], True)], "admitted")


def test_a_shrink_deletes_the_surplus_pods_that_no_operator_would():
    world = started("p1", "p2", "p3", "p4")
    for name in ("p1", "p2"):
        world.patch(name, metadata={"ownerReferences": None})
    world.resize(3)
    assert [name for name, doc in world.docs.items() if "deletionTimestamp" in doc["metadata"]] == ["p2"]
    assert world.used == "4"
    world.kill_pod("p2")
    assert world.used == "3"


def test_a_job_that_shrinks_after_pods_have_finished_is_never_charged_less_than_it_runs():
    world, seen = Elastic(10), []
    world.submit(elastic(pods=10, completions=10))
    world.make_pods("p1", "p2", "p3")
    world.patch("a", status={"succeeded": 7})
    world.submit(job("next", cpu=8))
    world.sim.driver.watch(lambda *_: seen.append(world.state("next")))
    world.resize(5)
    [only] = world.slices()
    assert (only.spec.pod_sets[0].count, only.status.reclaimable_pods[0].count, world.used) == (5, 2, "3")
    assert (set(seen), world.stops, "kwota/live-pods" in only.metadata.annotations) == ({"pending"}, 0, False)


def test_a_job_asks_for_no_more_pods_than_it_has_left_to_run():
    world = started("p1", "p2", completions=10)
    world.patch("a", status={"succeeded": 7})
    world.resize(10)
    assert (world.sizes(), world.used) == ([([3], True)], "3")


def test_an_ended_pod_makes_way_for_its_successor_and_a_terminating_one_does_not():
    world = started("p1", "p2")
    world.make_pods("p3", "p4")
    world.run_pod("p1", phase="Succeeded")
    world.delete("p2")
    assert world.ungated() == ["p2", "p3"]
    world.kill_pod("p2")
    assert world.ungated() == ["p3", "p4"]


def test_a_slice_that_is_being_evicted_lets_no_more_pods_go_and_waits_for_those_of_all_slices():
    world = started("p1")
    world.resize(3)
    world.patch("a", status={"active": 1})
    world.edit(world.slices()[0], "spec", active=False)
    world.make_pods("p2")
    assert (world.ungated(), world.used) == (["p1"], "3")
    world.patch("a", status={"active": 0})
    assert world.used == "3"
    world.kill_pod("p1")
    assert world.used == "0"


def test_an_evicted_job_that_had_grown_may_start_in_another_flavor():
    world = started("p1")
    world.resize(2)
    [grown] = world.slices()
    world.edit(grown, "spec", active=False)
    world.kill_pod("p1")
    world.apply(objects.flavor("blue", nodeLabels={"pool": "blue"}))
    world.sim.queue("q", {"blue": {"cpu": 4}})
    world.edit(grown, "spec", active=True)
    assert dig(world["a"], "spec", "template", "spec", "nodeSelector") == {"pool": "blue"}
    assert world.slices()[0].key == grown.key


def test_a_job_whose_slice_is_deleted_starts_over_under_a_new_name():
    world = started("p1")
    world.resize(2)
    world.edit(world.slices()[0], "metadata", deletion_timestamp=world.sim.now)
    world.kill_pod("p1")
    [fresh] = world.slices()
    assert dig(world["a"], "spec", "template", "metadata", "annotations")[keys.SLICE_NAME] == fresh.metadata.name
    assert not world["a"]["spec"]["suspend"]


def test_deleting_a_growth_that_waits_does_not_stop_the_job():
    world = started("p1")
    world.resize(9)
    world.edit(world.slices()[1], "metadata", deletion_timestamp=world.sim.now)
    assert (world.sizes(), world.stops) == ([([1], True), ([9], False)], 0)


def test_a_job_that_ends_takes_its_growth_with_it():
    world = started("p1")
    world.resize(9)
    world.run_pod("p1", phase="Failed")
    world.patch("a", status={"conditions": [{"type": "Failed", "status": "True"}]})
    assert (world.slices(), world.used) == ([], "0")


def test_waiting_to_grow_is_not_being_unready():
    world = started("p1", "p2", wait_for_pods_ready=WaitForPodsReady(recovery_timeout=timedelta(seconds=30)))
    world.patch("a", status={"ready": 2})
    world.resize(9)
    world.make_pods("p3")
    world.sim.advance(3600)
    assert (world.slices()[0].holds(PODS_READY), world.slices()[0].holds(EVICTED)) == (True, False)
    world.run_pod("p1", phase="Failed")
    assert not world.slices()[0].holds(PODS_READY)


def test_the_pods_of_a_growth_get_what_its_own_checks_add():
    world = Elastic()
    world.apply(objects.admission_check("nodes"))
    world.sim.queue("q", cpu=4, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}})
    world.submit(elastic(pods=1))
    for number in (1, 2):
        world.resize(number)
        waiting = world.slices()[-1]
        update = PodSetUpdate(
            name="main", annotations={"example.com/booking": str(number)}, node_selector={f"n{number}": "x"}
        )
        ready = replace(waiting.status.admission_checks[0], state="Ready", pod_set_updates=(update,))
        if number == 2:
            world.make_pods("p1", "p2")
            assert world.ungated() == ["p1"]
        world.edit(waiting, "status", admission_checks=(ready,))
    assert world["p2"]["metadata"]["annotations"]["example.com/booking"] == "2"
    assert world["p2"]["spec"]["nodeSelector"] == {"pool": "green", "n2": "x"}


def test_slices_that_were_left_in_a_tangle_come_down_to_one():
    world = started("p1")
    world.submit(job("other", cpu=3))
    world.resize(2)
    _, waiting = world.slices()
    for name in ("job-a-0", "job-a-z"):
        world.sim.driver.create(replace(waiting, metadata=replace(waiting.metadata, name=name, uid=name)))
    world.restart()
    world.delete("other")
    assert (world.sizes(), world.used, world.stops) == ([([2], True)], "2", 0)


@pytest.mark.parametrize("is_admitted", [False, True])
def test_a_growth_that_kueue_began_is_carried_through(is_admitted):
    world = started("p1")
    [first] = world.slices()
    grown = patched(world["a"], {"spec": {"parallelism": 3}})
    # Kueue copies the template as the admission has left it.
    pod_set = replace(
        first.spec.pod_sets[0], count=3, template=msgspec.Raw(msgspec.json.encode(grown["spec"]["template"]))
    )
    annotations = first.metadata.annotations | {keys.SLICE_REPLACEMENT_FOR: first.key}
    second = Workload(
        metadata=replace(first.metadata, name="job-a-2", uid="2", annotations=annotations),
        spec=replace(first.spec, pod_sets=(pod_set,)),
    )
    if is_admitted:
        given = replace(first.status.admission.pod_set_assignments[0], count=3, resource_usage={"cpu": "3"})
        admitted = replace(first.status.admission, pod_set_assignments=(given,))
        second = replace(second, status=replace(first.status, admission=admitted))
    world.sim.driver.apply(second)
    world.cluster.store(grown)
    world.sim.driver.restart()
    world.restart()
    world.make_pods("p2", "p3")
    assert [each.key for each in world.slices()] == [second.key]
    assert (world.ungated(), world.used, world.stops) == (["p1", "p2", "p3"], "3", 0)


def test_a_workload_that_holds_quota_may_shrink_only_while_the_gate_is_on():
    [first] = started("p1", "p2").slices()
    old = msgspec.json.decode(msgspec.json.encode(first)) | {"kind": "Workload"}
    smaller = put(old, ("spec", "podSets", 0, "count"), 1)
    assert admission.validate(smaller, old, Configuration()) == []
    assert "ElasticJobsViaWorkloadSlices is off" in admission.validate(smaller, old, Configuration(**OFF))[0]


def test_one_group_may_grow_while_the_pods_of_another_are_still_going():
    world = Elastic(6)
    world.submit(ray("RayCluster", "a", cluster_spec(2, 1)))
    world.make_pods("p1", "p2", path=("spec", "workerGroupSpecs", 0, "template"))
    world.set_replicas("a", 0, 3)
    assert (world.sizes(), world.used) == ([([1, 2, 3], True)], "6")
    for name in ("p1", "p2"):
        world.delete(name)
    assert (world.sizes(), world.used, world.stops) == ([([1, 0, 3], True)], "4", 0)


@pytest.mark.parametrize(("options", "used"), [({}, "2500m"), ({"resources": {"limits": {"cpu": "2"}}}, "4")])
def test_the_autoscaler_is_charged_to_the_head(options, used):
    world = Elastic()
    world.sim.queue("q", cpu=4, memory="1Gi")
    world.submit(
        ray("RayCluster", "a", cluster_spec(1) | {"enableInTreeAutoscaling": True, "autoscalerOptions": options})
    )
    assert world.used == used


def test_a_ray_job_follows_the_cluster_that_its_autoscaler_resizes_and_starts_over_at_its_own_size():
    world = Elastic(9)
    spec = {"rayClusterSpec": cluster_spec(1), "shutdownAfterJobFinishes": True, "submissionMode": "HTTPMode"}
    world.submit(ray("RayJob", "a", spec))
    world.submit(ray("RayCluster", "part", world["a"]["spec"]["rayClusterSpec"], ownerReferences=owned_by(world["a"])))
    for count in (3, 2, 4):
        world.set_replicas("part", count)
        assert (world.sizes(), world.stops) == ([([1, count], True)], 0)
    world.edit(world.slices()[0], "spec", active=False)
    assert world.sizes() == [([1, 1], False)]


@pytest.mark.parametrize("owner_is_elastic", [False, True])
def test_a_part_is_gated_only_if_its_owner_is_elastic(owner_is_elastic):
    world = Elastic()
    world.submit(_annotated(RAY_JOB, {keys.ELASTIC: "true" if owner_is_elastic else None}))
    world.submit(ray("RayCluster", "part", cluster_spec(1), ownerReferences=owned_by(world["a"])))
    assert ("schedulingGates" in world["part"]["spec"]["headGroupSpec"]["template"]["spec"]) == owner_is_elastic


def test_with_the_gate_off_a_resize_restarts_the_job_and_a_warning_says_so():
    world = Elastic(**OFF)
    world.submit(elastic())
    assert "schedulingGates" not in world["a"]["spec"]["template"]["spec"]
    world.resize(3)
    assert (world.sizes(), world.stops) == ([([3], True)], 1)
    assert "a resize restarts it" in support.unsupported(world["a"], world.sim.config)[0]


def test_pods_are_still_let_go_after_the_gate_has_been_turned_off():
    world = started("p1")
    world.resize(2)
    world.cluster.facts.config = world.sim.driver.config = Configuration(integrations=EVERY_KIND, **OFF)
    world.restart()
    world.make_pods("p2", "p3")
    assert (world.ungated(), world.stops) == (["p1", "p2"], 0)


def _problems(doc, old=None, **config):
    return "; ".join(webhooks.validate(doc, old, Configuration(**{"integrations": EVERY_KIND, **config}), False))


def _annotated(doc, annotations):
    return patched(doc, {"metadata": {"annotations": annotations}})


RAY_JOB = ray("RayJob", "a", {"rayClusterSpec": cluster_spec(1), "shutdownAfterJobFinishes": True})
AUTOSCALED = ray("RayCluster", "a", cluster_spec(1) | {"enableInTreeAutoscaling": True})
GATED = elastic(pod={"schedulingGates": [{"name": keys.ELASTIC_GATE}]})


@pytest.mark.parametrize(
    ("doc", "old", "config", "words"),
    [
        (job("a"), elastic(), {}, "elastic-job]: field is immutable"),
        (elastic(), job("a"), {}, "elastic-job]: field is immutable"),
        (_annotated(elastic(), {keys.MIN_PARALLELISM: "1"}), None, {}, "partial admission and elastic job cannot"),
        (elastic(labels={keys.PREBUILT_WORKLOAD: "w"}), None, {}, "makes its own Workloads"),
        (serving("StatefulSet", "a", annotations=ELASTIC), None, {}, "not supported for StatefulSet"),
        (elastic(pod_meta={"annotations": {keys.REQUIRED_TOPOLOGY: "rack"}}), None, {}, "required topology is not"),
        (elastic(), GATED, {}, "must keep the gate"),
        (_annotated(AUTOSCALED, {keys.ELASTIC: None}), None, {}, "only an elastic job can use autoscaling"),
        (AUTOSCALED, None, OFF, "only an elastic job can use autoscaling"),
        (RAY_JOB, None, {"integrations": Integrations(frameworks=("ray.io/rayjob",))}, "needs ray.io/raycluster"),
    ],
)
def test_what_cannot_be_elastic_is_refused(doc, old, config, words):
    assert words in _problems(doc, old, **config)


def test_a_slice_that_names_a_workload_of_another_namespace_is_refused():
    def problems(predecessor):
        meta = {"name": "w", "namespace": "ours", "annotations": {keys.SLICE_REPLACEMENT_FOR: predecessor}}
        doc = {"kind": "Workload", "metadata": meta, "spec": {"podSets": [objects.pod_set({"cpu": 1})]}}
        return admission.validate(doc, None, Configuration())

    assert problems("ours/first") == []
    assert "in its own namespace" in problems("theirs/first")[0]


@pytest.mark.parametrize(("name", "state"), [("wait-gcs-ready", "admitted"), ("other", "pending")])
def test_kuberays_init_container_needs_no_quota_of_a_resource_that_its_pod_does_not_name(name, state):
    world = Elastic()
    world.submit(ray("RayCluster", "a", cluster_spec(1)))
    init = {"name": name, "resources": {"requests": {"cpu": "200m", "memory": "256Mi"}}}
    template = put(world["a"]["spec"]["workerGroupSpecs"][0]["template"], ("spec", "initContainers"), [init])
    meta = {"name": "p", "ownerReferences": owned_by(world["a"])}
    world.arrive(patched(template, {"apiVersion": "v1", "kind": "Pod", "metadata": meta}))
    assert world.state("a") == state
