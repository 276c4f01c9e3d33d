"""Elastic jobs, devices, provisioning, migration and the wrapping kinds, where they meet."""

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.unstructured import dig
from kwota.api.workload import QUOTA_RESERVED
from kwota.jobs import webhooks
from tests.jobs.test_elastic import ELASTIC, Elastic, cluster_spec, elastic, ray
from tests.jobs.test_rayservice import HEAD, runs, upgrade
from tests.jobs.world import World, job
from tests.jobs.wrapped import (
    app_wrapper,
    cluster_of,
    conditions,
    ray_service,
    replicated,
    runtime,
    template,
    train_job,
)
from tests.support import devices, objects
from tests.support.provisioning import Cloud


class ElasticCloud(Elastic, Cloud):
    def answer_last_request(self, condition, **details):
        key, request = list(self.provisioner.requests.items())[-1]
        request = replace(request, status=replace(request.status, provisioning_class_details=details))
        self.provisioner.requests[key] = request
        self.provisioner.set_condition(request, condition, "")
        self.settle()


def run_two_pods(world):
    world.make_pods("p1", "p2")
    world.run_pod("p1", "p2")


def lose_two_pods(world):
    for name in ("p1", "p2"):
        world.delete(name)
        if name in world.docs:
            world.kill_pod(name)


def serve(world, cluster):
    world.patch("a", status=conditions("Ready") | {"activeServiceStatus": {"rayClusterName": cluster}})


def test_a_growth_pays_for_the_devices_of_running_pods_although_new_ones_get_fewer():
    world = Elastic(resources=devices.resources())
    world.sim.queue("q", cpu=20, gpu=8)
    world.apply(devices.template("t", devices.request(count=4)))
    world.submit(elastic(pod=devices.claiming("t")))
    run_two_pods(world)
    world.sim.delete("ResourceClaimTemplate", "default/t")
    world.apply(devices.template("t", devices.request(count=1)))
    world.resize(3)
    world.submit(job("b", 5, pod=devices.claiming("t")))
    assert (world.sizes(), world.sizes("b")) == ([([2], True), ([3], False)], [([5], False)])


def test_a_job_whose_growth_was_rejected_queues_again_after_a_preemption():
    world = ElasticCloud(retryStrategy={"backoffLimitCount": 0})
    world.submit(elastic())
    world.answer_last_request("Provisioned")
    run_two_pods(world)
    world.resize(4)
    world.answer_last_request("Failed")
    world.resize(2)
    world.run("vip", objects.pod_set({"cpu": 20}), priority=9)
    lose_two_pods(world)
    world.sim.finish("vip")
    world.settle()
    assert world.slices()[0].holds(QUOTA_RESERVED)
    world.answer_last_request("Provisioned")
    assert runs(world, "a")


def test_the_pods_of_a_growth_go_to_the_nodes_that_were_provisioned_for_it():
    world = ElasticCloud(podSetUpdates={"nodeSelector": [{"key": "booking", "valueFromProvisioningClassDetail": "id"}]})
    world.submit(elastic())
    world.answer_last_request("Provisioned", id="first")
    run_two_pods(world)
    world.resize(3)
    world.make_pods("p3")
    world.answer_last_request("Provisioned", id="second")
    assert [world[name]["spec"]["nodeSelector"]["booking"] for name in ("p1", "p3")] == ["first", "second"]


@pytest.mark.parametrize("finer_reasons", [False, True])
def test_a_growth_keeps_the_time_that_its_preempted_job_has_used(finer_reasons):
    world = Elastic(4, feature_gates={"UnadmittedWorkloadsObservability": finer_reasons})
    world.submit(elastic(labels={keys.MAX_EXEC_TIME: "1000"}))
    run_two_pods(world)
    world.submit(job("other", 2))
    world.resize(3)
    world.sim.advance(900)
    world.sim.apply(objects.workload("vip", "q", world.sim.now, [objects.pod_set({"cpu": 4})], 9))
    world.settle()
    lose_two_pods(world)
    [growth] = world.slices()
    assert growth.status.accumulated_past_execution_time_seconds >= 900


@pytest.mark.parametrize(("annotations", "autoscales"), [(ELASTIC, False), ({}, True)])
def test_a_wrapped_job_may_not_change_size(annotations, autoscales):
    inner = ray("RayCluster", "r", cluster_spec(1) | {"enableInTreeAutoscaling": autoscales}, queue=None)
    inner["metadata"]["annotations"] = annotations
    [problem] = webhooks.validate(app_wrapper(inner), None, World().sim.config, False)
    assert problem.startswith("spec.components[0].template: cannot be elastic or autoscale")


def test_each_upgrade_of_a_service_is_provisioned_afresh():
    world = ElasticCloud(podSetUpdates={"nodeSelector": [{"key": "booking", "valueFromProvisioningClassDetail": "id"}]})
    world.submit(ray_service())
    world.answer_last_request("Provisioned", id="first")
    world.submit(cluster_of(world["a"], "first"))
    serve(world, "first")
    for old, new, cpu in (("first", "second", 2), ("second", "third", 3)):
        upgrade(world, new, cpu)
        world.answer_last_request("Provisioned", id=new)
        assert runs(world, new)
        assert [dig(world[each], *HEAD, "spec", "nodeSelector", "booking") for each in (old, new)] == [old, new]
        serve(world, new)
        world.delete(old)


def test_a_service_whose_selector_contradicts_its_check_gives_its_quota_back():
    world = ElasticCloud(podSetUpdates={"nodeSelector": [{"key": "booking", "valueFromProvisioningClassDetail": "id"}]})
    world.submit(ray_service(cluster={"headGroupSpec": {"template": template(nodeSelector={"booking": "mine"})}}))
    world.answer_last_request("Provisioned", id="other")
    assert world.state("a") == "FailedToStart"


def two_flavors():
    world, quota = World(feature_gates={"ConcurrentAdmission": True}), {"owned": {"cpu": 2}, "rented": {"cpu": 2}}
    policy = {"migration": {"mode": "TryPreferredFlavors"}}
    world.apply(*map(objects.flavor, quota), objects.cluster_queue("q", quota, concurrentAdmissionPolicy=policy))
    return world


@pytest.mark.parametrize(("sizes", "moves"), [((3,), False), ((3, 2), True)])
def test_a_train_job_migrates_only_if_its_runtime_is_as_it_was(sizes, moves):
    world = two_flavors()
    world.apply(runtime(replicated("node", cpu=2)))
    world.submit(job("first", 2), train_job())
    for cpu in sizes:
        world.apply(runtime(replicated("node", cpu=cpu)))
    world.patch("first", status=conditions("Complete"))
    [given] = world.workload("a").status.admission.pod_set_assignments
    assert (given.flavors["cpu"], world["a"]["spec"]["suspend"]) == ("owned" if moves else "rented", False)


def test_a_service_does_not_migrate():
    world = two_flavors()
    world.submit(job("first", 2), ray_service())
    world.submit(cluster_of(world["a"], "old"))
    serve(world, "old")
    upgrade(world)
    world.patch("first", status=conditions("Complete"))
    assert runs(world, "old")
