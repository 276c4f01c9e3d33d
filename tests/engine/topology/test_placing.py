"""Where pods go."""

import pytest

from kwota.api.topology import HOSTNAME
from tests.support import objects
from tests.support.racks import Racks, node, pods, racked_flavor, slices, stranger, topology

TWO_BLOCKS = {"b1/r1/a": 3, "b1/r1/b": 3, "b1/r2/c": 2, "b2/r1/d": 5, "b2/r3/e": 1, "b2/r3/f": 4}


@pytest.mark.parametrize(
    ("count", "request_", "expected"),
    [
        (2, {"required": "rack"}, {"c": 2}),
        (4, {"required": "rack"}, {"d": 4}),
        (6, {"required": "rack"}, {"a": 3, "b": 3}),
        (7, {"required": "rack"}, {}),  # the two racks called r1 are different racks
        (7, {"required": "block"}, {"a": 3, "b": 3, "c": 1}),
        (4, {"required": HOSTNAME}, {"f": 4}),
        (6, {"preferred": HOSTNAME}, {"a": 3, "b": 3}),
        (9, {"preferred": "rack"}, {"d": 5, "f": 4}),
        (12, {"preferred": "rack"}, {"a": 3, "b": 3, "c": 1, "d": 5}),
        (19, {"preferred": "rack"}, {}),
        (3, {"unconstrained": True}, {"a": 3}),
        (7, {"unconstrained": True}, {"a": 3, "b": 1, "c": 2, "e": 1}),
        (7, {}, {"a": 3, "b": 1, "c": 2, "e": 1}),
        (4, {"required": "rack", **slices((HOSTNAME, 2))}, {"d": 4}),
        (6, {"required": "rack", **slices((HOSTNAME, 2))}, {}),
        (3, {"required": "rack", **slices((HOSTNAME, 2))}, {"d": 3}),
        (8, {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 4}, {"d": 4, "e": 1, "f": 3}),
        (8, {"required": "block", **slices(("rack", 4), (HOSTNAME, 2))}, {"d": 4, "f": 4}),
        (6, {"required": "block", **slices(("rack", 6), (HOSTNAME, 2))}, {}),
    ],
)
def test_domains_are_chosen_by_the_request(count, request_, expected):
    sim = Racks(TWO_BLOCKS)
    sim.run("w", pods(count, **request_))
    assert list(sim.places("w").items()) == list(expected.items())


def test_pod_sets_do_not_share_room():
    sim = Racks({"b/r1/a": 2, "b/r2/b": 3})
    sim.run("both", pods(2, name="x", required="rack"), pods(2, name="y", required="rack"))
    assert (sim.places("both", 0), sim.places("both", 1)) == ({"a": 2}, {"b": 2})


def test_a_leader_shares_its_workers_domain():
    sim, group = Racks({"b/r1/a": 4, "b/r2/b": 4, "b/r2/c": 2}), {"required": "rack", "podSetGroupName": "g"}
    sim.run("w", pods(1, 2, "leader", **group), pods(4, 1, "workers", **group))
    assert (sim.places("w", 0), sim.places("w", 1)) == ({"b": 1}, {"b": 2, "c": 2})


def test_a_leader_that_requests_nothing_still_gets_the_flavor():
    sim, group = Racks({"b/r/a": 4}), {"required": "rack", "podSetGroupName": "g"}
    sim.run("w", objects.pod_set({}, name="leader", topologyRequest=group), pods(4, **group))
    assert (sim.flavors("w"), sim.places("w")) == ({"cpu": "racked"}, {"a": 1})


def test_a_topology_without_hosts_pools_each_rack():
    sim = Racks({"b/r1/a": 2, "b/r1/b": 2, "b/r2/c": 4}, levels=("block", "rack"))
    sim.run("chosen", pods(1, pod={"nodeSelector": {"rack": "r2"}}, required="rack"))
    sim.run("pooled", pods(4, required="rack"))
    assert (sim.places("chosen"), sim.places("pooled")) == ({"r2": 1}, {"r1": 4})
    assert sim["pooled"].status.admission.pod_set_assignments[0].topology_assignment.levels == ("block", "rack")
    assert sim.restart() == []
    assert sim.run("late", pods(4, required="block")) == []


def affinity(**term):
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, "plain"),
        ({"tolerations": [{"key": "repair", "operator": "Exists"}]}, "tainted"),
        ({"nodeSelector": {"disk": "ssd"}}, "ssd"),
        (affinity(matchExpressions=[{"key": "disk", "operator": "Exists"}]), "ssd"),
        (affinity(matchFields=[{"key": "metadata.name", "operator": "In", "values": ["ssd"]}]), "ssd"),
    ],
)
def test_only_nodes_that_would_take_the_pod_count(pod, expected):
    sim = Racks({"b/r/plain": 3})
    sim.apply(
        node("b/r/cordoned", 1, unschedulable=True),
        node("b/r/unready", 1, ready=False),
        node("b/r/elsewhere", 1, labels={"pool": "other"}),
        node("b/r/full", 1, allocatable={"pods": 0}),
        node("b/r/tainted", 2, taints=[{"key": "repair", "effect": "NoSchedule"}]),
        node("b/r/ssd", 4, labels={"disk": "ssd"}),
    )
    sim.run("w", pods(1, pod=pod, required=HOSTNAME))
    assert sim.places("w") == {expected: 1}


def test_room_that_appears_wakes_those_who_wait():
    sim = Racks({"b/r1/a": 4})
    sim.arrive(stranger("a", 3))
    assert sim.run("first", pods(2, required="rack")) + sim.run("second", pods(4, required="rack")) == []
    assert sim.depart(stranger("a", 3)) == ["admit first"]
    assert sim.apply(node("b/r2/b", 2)) == []
    assert sim.apply(node("b/r1/b", 2)) == ["admit second"]


def test_flavors_and_cohorts_that_share_nodes_share_their_room():
    sim = Racks({"b/r/a": 4})
    sim.apply(topology("flat", [HOSTNAME]), racked_flavor("other", "flat"))
    sim.queue("stranger", {"other": {"cpu": 100}})
    sim.run("first", pods(3))
    assert sim.run("low", pods(3)) + sim.run("high", pods(3), queue="stranger", priority=5) == []
    assert sim.finish("first") == ["admit high"]


def test_a_flavor_without_room_is_passed_over_before_anyone_is_preempted():
    sim = Racks({"b/r/a": 2})
    sim.apply(racked_flavor("spare", labels={"pool": "spare"}), node("b/r/s", 2, labels={"pool": "spare"}))
    sim.queue("q", {"racked": {"cpu": 9}, "spare": {"cpu": 9}}, within="LowerPriority")
    sim.run("low", pods(2))
    assert sim.run("high", pods(2), priority=5) == ["admit high"]
    assert (sim.flavors("high"), sim.places("high")) == ({"cpu": "spare"}, {"s": 2})


def test_in_a_mixed_queue_the_request_picks_the_kind_of_flavor():
    sim = Racks({"b/r/a": 9})
    sim.queue("q", {"racked": {"cpu": 2}, "default": {"cpu": 9}})
    sim.run("plain", pods(1, podIndexLabel="index"))
    sim.run("placed", pods(3, required="rack"))
    assert (sim.flavors("plain"), sim.places("plain")) == ({"cpu": "default"}, {})
    assert 'Flavor "default" does not support TopologyAwareScheduling' in sim.reason("placed")


def test_one_that_does_not_fit_says_nothing_of_other_shapes_behind_it():
    sim = Racks({"b/r1/a": 3, "b/r2/b": 3})
    sim.run("blocker", pods(6))
    sim.run("wide", pods(1, 4))
    sim.run("together", pods(4, required="rack"))
    sim.run("many", pods(5))
    assert sim.finish("blocker") == ["admit many"]


def test_partial_admission_takes_what_a_rack_holds():
    sim = Racks({"b/r1/a": 3, "b/r2/b": 5})
    sim.run("w", pods(8, min_pods=2, required="rack"))
    assert sim.places("w") == {"b": 5}


@pytest.mark.parametrize(
    ("pod_sets", "words"),
    [
        (
            [pods(3, required="rack")],
            'topology "site" of flavor racked has too little unused room for 3 pod(s) in one rack',
        ),
        ([pods(5, required="rack")], "allows to fit only 4 out of 5 pod(s) in one rack (ready nodes: 1)"),
        ([pods(1, 5)], 'fit any of 1 pod(s) (ready nodes: 1; excluded: resource "cpu": 1)'),
        ([pods(1, pod={"nodeSelector": {"x": "y"}})], "excluded: nodeSelector: 1"),
        ([pods(1, required="row")], 'Flavor "racked" does not contain the requested level row'),
        ([pods(2, required="rack", **slices(("block", 2)))], "level block above the pod set's level rack"),
        ([objects.pod_set({}, topologyRequest={"required": "rack"})], "requests nothing of a flavor that has one"),
        ([pods(2, name=n, required="rack", podSetGroupName="g") for n in "xy"], "one of them a single pod"),
    ],
)
def test_the_reason_names_what_is_in_the_way(pod_sets, words):
    sim = Racks({"b/r/a": 4})
    sim.run("running", pods(2))
    assert sim.run("w", *pod_sets) == []
    assert words in sim.reason("w")


def test_editing_the_topology_keeps_what_is_booked():
    sim = Racks({"b/r1/a": 3, "b/r2/b": 3})
    sim.run("running", pods(2))
    sim.run("w", pods(4, required="pool"))
    assert sim.apply(topology(levels=["pool", HOSTNAME])) == ["admit w"]
    assert sim.places("w") == {"a": 1, "b": 3}


def test_with_the_gate_off_nodes_do_not_matter():
    sim = Racks(config={"feature_gates": {"TopologyAwareScheduling": False}})
    sim.delete("Topology", "site")
    assert sim.run("w", pods(4, required="rack")) == ["admit w"]
    assert sim.places("w") == {}


@pytest.mark.parametrize(("count", "expected"), [(3, {"a": 3}), (7, {"c": 2, "d": 5}), (10, {"d": 5, "e": 1, "f": 4})])
def test_without_the_mixed_profile_unconstrained_pods_go_to_few_nodes(count, expected):
    sim = Racks(TWO_BLOCKS, config={"feature_gates": {"TASProfileMixed": False}})
    sim.run("w", pods(count, unconstrained=True))
    assert sim.places("w") == expected
