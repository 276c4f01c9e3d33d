"""The tests make the set's pods, as its operator and StatefulSets would."""

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import WaitForPodsReady
from kwota.api.unstructured import patched
from kwota.jobs.webhooks import mutate, validate
from tests.jobs.test_frameworks import CONFIG
from tests.jobs.world import World, job
from tests.jobs.wrapped import counts, group_pod, group_workloads, leader_worker_set, template


def start_group(world, group, size=2):
    pods = [group_pod(world["a"], group, rank) for rank in range(size)]
    world.submit(*pods)
    names = [pod["metadata"]["name"] for pod in pods]
    world.run_pod(*(name for name in names if not world.gated(name)))
    return names


def admitted(world):
    return {number: each.holds("Admitted") for number, each in group_workloads(world).items()}


def surge(amount):
    return {"rollingUpdateConfiguration": {"maxSurge": amount}}


@pytest.mark.parametrize(("leader", "expected"), [(True, {"leader": 1, "worker": 2}), (False, {"main": 3})])
def test_each_group_is_admitted_by_itself(leader, expected):
    world = World(cpu=4, wait_for_pods_ready=WaitForPodsReady())
    world.submit(leader_worker_set(replicas=2, size=3, leader=leader))
    assert [counts(each) for each in group_workloads(world).values()] == [expected] * 2
    pods = start_group(world, 0, 3) + start_group(world, 1, 3)
    assert [world.gated(name) for name in pods] == [False] * 3 + [True] * 3
    roles = [world[name]["metadata"]["labels"][keys.POD_SET] for name in pods[:3]]
    assert roles == [name for name, count in expected.items() for _ in range(count)]
    assert (group_workloads(world)[0].holds("PodsReady"), len(world.workloads)) == (True, 2)


def test_scaling_adds_and_removes_workloads_and_quota_outlasts_the_pods():
    world = World()
    world.submit(leader_worker_set())
    world.patch("a", spec={"replicas": 3})
    assert admitted(world) == {0: True, 1: True, 2: False}
    pods = start_group(world, 1)
    world.patch("a", spec={"replicas": 1})
    for name in pods:
        world.delete(name)
    assert admitted(world) == {0: True, 1: True}
    world.remove_pods(*pods)
    assert admitted(world) == {0: True}


@pytest.mark.parametrize("amount", [1, "50%"])
def test_the_extra_groups_of_a_rolling_update_get_workloads(amount):
    world = World(cpu=6)
    world.submit(leader_worker_set(replicas=2, rolloutStrategy=surge(amount)))
    world.patch("a", status={"replicas": 3, "updatedReplicas": 1})
    assert admitted(world) == {0: True, 1: True, 2: True}
    pods = start_group(world, 2)
    world.patch("a", status={"updatedReplicas": 3})
    world.restart()
    assert admitted(world)[2]
    assert not any("deletionTimestamp" in world[name]["metadata"] for name in pods)
    world.remove_pods(*pods)
    assert list(admitted(world)) == [0, 1]


def test_a_surge_need_not_wait_for_the_status():
    world = World()
    world.submit(leader_worker_set(rolloutStrategy=surge(1)))
    assert [world.gated(start_group(world, group)[0]) for group in (1, 2)] == [False, True]
    assert list(admitted(world)) == [0, 1]


def test_eviction_deletes_one_groups_pods_and_their_successors_wait():
    world = World()
    world.submit(leader_worker_set(replicas=2))
    first, second = start_group(world, 0), start_group(world, 1)
    world.edit_workload(name := group_workloads(world)[1].metadata.name, "spec", active=False)
    assert ["deletionTimestamp" in world[pod]["metadata"] for pod in first + second] == [False, False, True, True]
    assert world.state(name) == "evicting"
    world.remove_pods(*second)
    assert (world.state(name), world.gated(start_group(world, 1)[0])) == ("pending", True)
    world.edit_workload(name, "spec", active=True)
    assert not any(map(world.gated, second))


def test_its_pods_never_get_workloads_of_their_own():
    world = World(manage_jobs_without_queue_name=True)
    doc = mutate(leader_worker_set(), None, world.sim.config, False)
    world.submit(group_pod(doc, 0, 0))
    assert (world.workloads, world.gated("a-0")) == ({}, True)
    world.submit(doc)
    assert (len(world.workloads), world.gated("a-0")) == (1, False)


def test_a_deleted_set_frees_its_quota_when_its_pods_are_gone():
    world = World(cpu=2)
    world.submit(leader_worker_set(replicas=2), job("next", cpu=2))
    pods = start_group(world, 0)
    world.delete("a")
    assert (admitted(world), world.state("next")) == ({0: True}, "pending")
    world.remove_pods(*pods)
    assert (admitted(world), world.state("next")) == ({}, "admitted")


def test_a_set_that_is_made_again_over_its_orphans_is_charged_once():
    world = World()
    world.submit(leader_worker_set())
    pods = start_group(world, 0)
    [before] = world.workloads
    world.delete("a")
    world.submit(leader_worker_set())
    assert list(world.workloads) == [before]
    assert not any("deletionTimestamp" in world[name]["metadata"] for name in pods)


def test_where_the_size_may_change_each_group_queues_again_as_it_is_updated():
    world = World(cpu=9, feature_gates={"LWSImmutableGroupSize": False})
    world.submit(leader_worker_set(replicas=2))
    start_group(world, 0)
    pods = start_group(world, 1)
    world.patch("a", spec={"leaderWorkerTemplate": {"size": 4}})
    world.remove_pods(*pods)
    assert not any(map(world.gated, start_group(world, 1, 4)))
    assert [counts(each)["worker"] for each in group_workloads(world).values()] == [1, 3]


def test_the_workers_ranks_begin_after_the_leaders():
    def offset(doc):
        group = mutate(doc, None, CONFIG, False)["spec"]["leaderWorkerTemplate"]
        return group["workerTemplate"]["metadata"]["annotations"].get(keys.POD_INDEX_OFFSET)

    together = {"metadata": {"annotations": {keys.POD_SET_GROUP: "g", keys.REQUIRED_TOPOLOGY: "rack"}}}
    grouped = edited(leader_worker_set(), leaderTemplate=together, workerTemplate=together)
    assert [offset(doc) for doc in (leader_worker_set(), leader_worker_set(leader=False), grouped)] == ["1", None, None]


def edited(doc, **group):
    return patched(doc, {"spec": {"leaderWorkerTemplate": group}})


QUEUED = mutate(leader_worker_set(), None, CONFIG, False)


@pytest.mark.parametrize(
    ("new", "field"),
    [
        (edited(QUEUED, size=3), "spec.leaderWorkerTemplate.size"),
        (edited(QUEUED, leaderTemplate=None), "spec.leaderWorkerTemplate.leaderTemplate"),
        (edited(QUEUED, workerTemplate=template(2)), "spec.leaderWorkerTemplate.workerTemplate.spec.containers"),
        (edited(QUEUED, workerTemplate={"metadata": {"annotations": {keys.POD_SET_GROUP: "g"}}}), "spec.leaderWorker"),
        (patched(QUEUED, {"spec": {"replicas": 10**6}}), "spec.replicas"),
        (patched(QUEUED, {"metadata": {"labels": None}}), "metadata.labels"),
    ],
)
def test_refusals(new, field):
    assert validate(new, QUEUED, CONFIG, False)[0].startswith(field)


def test_what_may_change():
    new_image = {"spec": {"containers": [template()["spec"]["containers"][0] | {"image": "newer"}]}}
    assert validate(edited(QUEUED, workerTemplate=new_image), QUEUED, CONFIG, False) == []
    lenient = replace(CONFIG, feature_gates={"LWSImmutableGroupSize": False})
    assert validate(edited(QUEUED, size=3), QUEUED, lenient, False) == []
