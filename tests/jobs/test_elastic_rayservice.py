"""A RayService whose autoscaler resizes its clusters. The tests play KubeRay and the autoscaler."""

import pytest

from kwota.api import keys
from kwota.api.status import is_on_hold
from kwota.api.unstructured import patched, put
from kwota.jobs.webhooks import validate
from tests.jobs.test_elastic import ELASTIC, Elastic
from tests.jobs.test_rayservice import ONLY_SERVICES, runs, upgrade
from tests.jobs.wrapped import cluster_of, conditions, ray_service

WORKERS = ("spec", "workerGroupSpecs", 0, "template")
# So that every pod is one CPU.
AUTOSCALED = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"resources": {}}}


def serving(cpu, annotations=ELASTIC, **spec):
    """A head, and the one worker `w1`, in the cluster `old`."""
    world = Elastic(cpu, integrations=ONLY_SERVICES)
    world.submit(ray_service(cluster=AUTOSCALED, meta={"annotations": ELASTIC}, **spec))
    world.submit(cluster_of(world["a"], "old", annotations=annotations))
    world.patch("a", status=conditions("Ready") | {"activeServiceStatus": {"rayClusterName": "old"}})
    world.make_pods("w1", job="old", path=WORKERS)
    world.run_pod("w1")
    return world


@pytest.mark.parametrize("copied", [ELASTIC, {}])
def test_it_grows_and_shrinks_with_its_cluster_and_is_never_edited(copied):
    world = serving(4, copied)
    service = world["a"]
    world.set_replicas("old", 3)
    world.make_pods("w2", "w3", job="old", path=WORKERS)
    assert (world.sizes(), world.ungated(), world.used) == ([([1, 3], True)], ["w1", "w2", "w3"], "4")
    world.set_replicas("old", 4)
    world.make_pods("w4", job="old", path=WORKERS)
    world.restart()
    assert (world.sizes(), world.ungated()) == ([([1, 3], True), ([1, 4], False)], ["w1", "w2", "w3"])
    world.set_replicas("old", 1)
    world.remove_pods("w4", "w3", "w2")
    assert (world.sizes(), world.used, runs(world, "old"), world["a"]) == ([([1, 1], True)], "2", True, service)


def test_after_an_eviction_it_queues_at_its_own_size_and_a_cluster_that_is_kept_grows_again():
    world = serving(4, upgradeStrategy={"type": "None"})
    world.set_replicas("old", 3)
    world.edit(world.slices()[0], "spec", active=False)
    world.remove_pods("w1")
    assert (world.sizes(), runs(world, "old")) == ([([1, 1], False)], False)
    world.edit(world.slices()[0], "spec", active=True)
    assert (world.sizes(), runs(world, "old")) == ([([1, 3], True)], True)


def test_both_clusters_of_an_upgrade_scale_and_the_old_one_leaves_nothing_in_line():
    world = serving(8)
    upgrade(world, cpu=1)
    world.set_replicas("old", 2)
    world.set_replicas("new", 4)
    world.make_pods("n1", "n2", job="new", path=WORKERS)
    assert (world.sizes(), world.sizes("new"), world.used) == ([([1, 2], True)], [([1, 4], True)], "8")
    assert (world.ungated(), world.stops) == (["w1", "n1", "n2"], 0)
    world.set_replicas("old", 9)
    world.delete("old")
    assert world.used == "8"
    world.remove_pods("w1")
    assert ([is_on_hold(each) for each in world.slices()], world.used) == ([True], "5")


def test_a_growth_is_dropped_when_its_service_is_put_on_hold():
    world = serving(2)
    world.remove_pods("w1")
    world.set_replicas("old", 9)
    world.patch("a", spec={"suspend": True}, status=conditions())
    world.delete("old")
    assert [is_on_hold(each) for each in world.slices()] == [True]
    world.patch("a", spec={"suspend": None})
    assert world.sizes() == [([1, 1], True)]


def test_its_manifest_may_be_applied_again_but_the_gate_alone_may_not_go():
    world, groups = serving(4), ("spec", "rayClusterConfig", "workerGroupSpecs")
    applied = patched(world["a"], put({}, groups, ray_service(cpu=2)["spec"]["rayClusterConfig"]["workerGroupSpecs"]))
    assert validate(applied, world["a"], world.sim.config, False) == []
    ungated = put(world["a"], (*groups, 0, "template", "spec", "schedulingGates"), None)
    assert keys.ELASTIC_GATE in validate(ungated, world["a"], world.sim.config, False)[0]
