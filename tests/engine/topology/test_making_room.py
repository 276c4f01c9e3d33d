"""Preemption and reservations where nodes are what is short."""

import pytest

from kwota.api.config import FairSharingConfig
from tests.support import objects
from tests.support.racks import Racks, node, pods, stranger


@pytest.fixture
def sim():
    sim = Racks({"b/r1/a": 3, "b/r1/b": 3, "b/r2/c": 3}, within="LowerPriority")
    sim.run("middle", pods(4, required="rack"), priority=2)
    sim.run("lowest", pods(3, required="rack"), priority=1)
    return sim


def test_only_those_in_the_way_are_evicted_and_they_hold_their_nodes_until_gone(sim):
    assert sim.run("urgent", pods(5, required="rack"), priority=7) == ["evict middle: InClusterQueue"]
    assert sim.advance(60) == []
    assert sim.stopped("middle") == ["release middle", "admit urgent"]


def test_nobody_is_evicted_for_a_workload_that_could_never_fit(sim):
    sim.arrive(stranger("a", 2))
    assert sim.run("urgent", pods(5, required="rack"), priority=7) == []


@pytest.mark.parametrize("restart", [False, True])
def test_room_that_a_preemptor_counts_on_goes_to_nobody_else(sim, restart):
    sim.run("urgent", pods(6, required="rack"), priority=7)
    assert sim.run("small", pods(2), priority=1) == []
    assert not restart or sim.restart() == []
    assert sim.stopped("middle") == ["release middle", "admit urgent"]


def test_a_preemptor_starts_elsewhere_if_room_appears_first(sim):
    sim.run("urgent", pods(5, required="rack"), priority=7)
    assert sim.apply(node("b/r3/d", 5)) == ["admit urgent"]


def test_a_preemptor_is_not_sent_to_a_node_that_went_bad_meanwhile(sim):
    sim.run("urgent", pods(5, required="rack"), priority=7)
    sim.apply(node("b/r1/a", 3, taints=[{"key": "repair", "effect": "NoSchedule"}]))
    assert sim.stopped("middle") == ["release middle"]


@pytest.mark.parametrize("fair", [None, FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare",))])
def test_an_owner_reclaims_a_rack_from_a_borrower(fair):
    sim = Racks({"b/r1/a": 4, "b/r2/b": 3}, config={"prompt": True, "fair_sharing": fair})
    sim.queue("q", {"racked": {"cpu": 20}}, "all", reclaim="Any")
    sim.queue("guest", {"racked": {"cpu": 0}}, "all")
    sim.run("in-the-way", pods(4, required="rack"), queue="guest")
    sim.run("aside", pods(3, required="rack"), queue="guest")
    sim.run("owner", pods(4, required="rack"))
    assert sim.running() == {"owner", "aside"}


def test_backfill_keeps_the_rack_that_the_head_waits_for():
    sim = Racks({"b/r1/a": 4, "b/r2/b": 3})
    sim.apply(objects.cluster_queue("q", {"racked": {"cpu": 99}}, metadata={"annotations": {"kwota/backfill": "true"}}))
    sim.run("running", pods(1, 2, pod={"nodeSelector": {"rack": "r1"}}), maximumExecutionTimeSeconds=100)
    sim.run("head", pods(4, required="rack"))
    sim.run("endless", pods(2))
    assert sim.places("endless") == {"b": 2}
    assert sim.run("another", pods(2)) == []
    assert sim.run("brief", pods(2), maximumExecutionTimeSeconds=10) == ["admit brief"]
