"""The QueuePolicy as the engine holds it: what is in force, and what its status says."""

from tests.support import objects
from tests.support.sim import Sim


def conditions(sim, name="q"):
    return {each.type: (each.holds, each.message) for each in sim.engine.status_of("QueuePolicy", name).conditions}


def test_a_policy_is_in_force_while_its_queue_exists():
    sim = Sim()
    sim.policy("q", limits=[{"per": "User", "jobs": 1}])
    assert conditions(sim)["Active"] == (False, "Not in force: there is no ClusterQueue q")
    sim.queue("q", cpu=4)
    assert conditions(sim) == {"Active": (True, "In force for ClusterQueue q"), "Valid": (True, "No part is faulty")}
    sim.delete("ClusterQueue", "q")
    assert not conditions(sim)["Active"][0]
    sim.delete("QueuePolicy", "q")
    assert sim.engine.status_of("QueuePolicy", "q") is None


def test_a_resource_that_the_queue_does_not_cover_is_shown_until_it_does():
    sim = Sim()
    sim.queue("q", cpu=4)
    sim.policy("q", limits=[{"per": "User", "resources": {"cpu": 2, "gpu": 1}}])
    problem = "spec.limits[0].resources[gpu]: the ClusterQueue does not cover 'gpu'"
    assert conditions(sim)["Valid"][0] is False
    assert problem in conditions(sim)["Valid"][1]
    sim.apply(objects.cluster_queue("q", {"default": {"cpu": 4, "gpu": 2}}))
    assert conditions(sim)["Valid"][0]


def test_a_restart_leaves_the_status_as_it_is():
    sim = Sim()
    sim.queue("q", cpu=4)
    sim.policy("q", runTime={"max": "1h"})
    sim.store_statuses()
    before = sim.engine.status_of("QueuePolicy", "q")
    sim.advance(60)
    for _ in range(2):
        sim.restart()
        assert sim.engine.status_of("QueuePolicy", "q") == before
        sim.driver.objects = dict(reversed(sim.driver.objects.items()))
