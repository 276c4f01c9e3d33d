"""A QueuePolicy's limits and run times, for the jobs behind the Workloads."""

import pytest

from kwota.api import keys
from kwota.api.annotations import SERVING
from tests.jobs.test_elastic import Elastic, elastic
from tests.jobs.world import World, job, member, pod, serving
from tests.jobs.wrapped import leader_worker_set, ray_service
from tests.support.objects import queue_policy


def with_policy(world, **spec):
    world.apply(queue_policy("q", **spec))
    return world


def limits_of(world):
    return [each.spec.maximum_execution_time_seconds for each in world.workloads.values()]


@pytest.mark.parametrize("docs", [[job("a")], [pod("a")], [member("a"), member("b")]], ids=["Job", "pod", "group"])
@pytest.mark.parametrize("quota", [0, 4])
def test_a_default_is_no_cause_to_stop_a_job_or_remake_its_workload(docs, quota):
    world = with_policy(World(cpu=quota), runTime={"default": "1m"})
    world.submit(*docs)
    world.restart()
    assert limits_of(world) == [60]
    assert not {"Stopped", "UpdatedWorkload", "DeletedWorkload"} & {note.reason for note in world.events}
    assert world.state("a") == ("admitted" if quota else "pending")


@pytest.mark.parametrize(
    "doc",
    [
        serving("StatefulSet", "a"),
        pod("a", annotations={keys.SUSPENDING_PARENT: "deployment"}),
        member("a", size=1, annotations={keys.GROUP_SERVING: "true"}),
        leader_worker_set(),
        ray_service(),
    ],
    ids=lambda doc: doc["kind"],
)
def test_serving_kinds_get_no_default(doc):
    world = with_policy(World(), runTime={"max": "1m"})
    world.submit(doc)
    assert set(limits_of(world)) == {None}


def test_a_waiting_pod_of_a_deployment_is_known_to_serve_though_kueue_made_its_workload():
    world = World(cpu=0)
    world.submit(pod("a", annotations={keys.SUSPENDING_PARENT: "deployment"}))
    world.edit_workload("a", "metadata", annotations={})
    assert SERVING in world.workload("a").metadata.annotations
    assert limits_of(with_policy(world, runTime={"max": "1m"})) == [None]


def test_a_waiting_job_may_name_a_limit_or_take_another_queues_default():
    world = with_policy(World(cpu=0), runTime={"default": "1m"})
    world.sim.queue("other", cpu=0)
    world.apply(queue_policy("other", runTime={"default": "2m"}))
    world.submit(job("a"))
    for labels, limit in (
        ({keys.MAX_EXEC_TIME: "60"}, 60),
        ({keys.MAX_EXEC_TIME: None}, 60),
        ({keys.QUEUE: "other"}, 120),
    ):
        world.patch("a", metadata={"labels": labels})
        assert limits_of(world) == [limit]


def test_an_elastic_job_is_one_job_and_grows_up_to_its_limit():
    limits = [{"per": "LocalQueue", "jobs": 1, "resources": {"cpu": 5}}]
    world = with_policy(Elastic(cpu=20), limits=limits, runTime={"default": "1h"})
    world.submit(elastic(pods=2), job("next"))
    world.resize(5)
    world.sim.restart()
    assert (world.sizes(), world.state("next")) == ([([5], True)], "pending")
    world.resize(6)
    assert world.sizes() == [([5], True), ([6], False)]
    assert (set(limits_of(world)), world.stops) == ({3600}, 0)
    world.delete("a")
    assert world.state("next") == "admitted"


def test_a_growth_waits_for_the_end_of_another_job_of_its_account():
    world = with_policy(Elastic(cpu=20), limits=[{"per": "ClusterQueue", "resources": {"cpu": 5}}])
    world.submit(elastic(pods=2), job("other", cpu=2))
    world.resize(4)
    assert world.sizes() == [([2], True), ([4], False)]
    world.delete("other")
    assert world.sizes() == [([4], True)]
