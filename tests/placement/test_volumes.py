"""Claims that wait for their first consumer."""

import pytest

from tests.support.placement import (
    HOST,
    capacity,
    disk,
    manifest,
    member,
    mounting,
    new_claim,
    node,
    nodes_where,
    pod,
    storage_class,
    workload,
)

ZONE = "topology.kubernetes.io/zone"
LOCAL = storage_class(provisioner="kubernetes.io/no-provisioner")


def user(name, *claims):
    return pod(name, volumes=mounting(*claims or [name]))


def test_a_pod_keeps_its_room_until_its_volume_has_been_made(bench):
    assert bench.put(node("n", 1), storage_class(), new_claim("a"), user("a")) == {}
    assert bench.requests == {"a": "n"}
    assert bench.put(pod("rival")) == {}
    assert bench.provide("a") == {"a": "n"}


def test_a_provisioner_that_gives_up_is_asked_in_another_zone(bench):
    zones = node("tight", 1, {ZONE: "x"}), node("next", 2, {ZONE: "x"}), node("far", 4, {ZONE: "y"})
    bench.put(*zones, storage_class(), new_claim("a"), user("a"))
    assert bench.requests == {"a": "tight"}
    bench.give_up("a")
    bench.wait(10)
    assert bench.requests == {"a": "far"}


def test_a_volume_that_turns_out_to_be_elsewhere_takes_its_pod_along(bench):
    bench.put(node("tight", 1), node("other", 4), storage_class(), new_claim("a"), user("a"))
    assert bench.provide("a", nodes_where(HOST, "other")) | bench.wait(10) == {"a": "other"}


def test_a_restart_keeps_to_the_node_that_was_selected(bench):
    bench.put(node("first", 4), storage_class(), new_claim("a"), user("a"), node("tighter", 5))
    bench.put(node("tighter", 1))
    assert bench.restart() == {}
    assert bench.provide("a") == {"a": "first"}


def test_a_node_that_is_cordoned_meanwhile_gets_no_pod(bench):
    bench.put(node("n"), storage_class(), new_claim("a"), user("a"))
    assert bench.put(node("n", unschedulable=True)) | bench.provide("a") | bench.wait(10) == {}
    assert bench.put(node("n")) | bench.wait(10) == {"a": "n"}


def test_after_ten_minutes_the_room_goes_to_whoever_is_next(bench):
    bench.put(node("n", 1), storage_class(), new_claim("a"), user("a"))
    assert bench.put(pod("rival")) | bench.wait(599) == {}
    assert bench.wait(1) == {"rival": "n"}


@pytest.mark.parametrize(
    "unfit",
    [
        {"size": "1Mi"},
        {"of": "other"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"on": "absent"},
        {"claimRef": {"namespace": "ns", "name": "other"}},
    ],
)
def test_a_claim_takes_only_a_volume_that_suits_it(bench, unfit):
    bench.put(node("n"), LOCAL, disk("unfit", **unfit), new_claim("a"), user("a"))
    assert "didn't find available persistent volumes to bind" in bench.why["a"]
    bench.put(disk("fit", "n"))
    assert bench.requests == {"a": "fit"}


def test_each_claim_gets_the_smallest_volume_that_is_left(bench):
    disks = disk("large", size="9Gi"), disk("small"), disk("middle", size="5Gi")
    claims = new_claim("big", "4Gi"), new_claim("little"), new_claim("b"), new_claim("c")
    bench.put(node("n"), LOCAL, *disks, *claims, user("a", "big", "little"), user("b"), user("c"))
    assert bench.requests == {"little": "small", "big": "middle", "b": "large"}


def test_a_driver_that_reports_its_capacity_is_asked_only_where_it_has_enough(bench):
    driver = manifest("CSIDriver", "disks.example.com", spec={"storageCapacity": True})
    bench.put(node("x", 1), node("y"), storage_class(), driver, capacity("x", "x", "1Mi"), new_claim("a"), user("a"))
    assert "2 node(s) did not have enough free storage" in bench.why["a"]
    bench.put(capacity("y", "y", "1Ti"))
    assert bench.requests == {"a": "y"}


def test_a_gang_asks_for_no_volume_until_all_of_it_fits_and_is_bound_after_the_last(bench):
    pods = (member(name, "gang", volumes=mounting(name)) for name in "ab")
    bench.put(node("n", 1), storage_class(), new_claim("a"), new_claim("b"), workload("gang", 2), *pods)
    assert bench.requests == {}
    assert bench.put(node("n", 2)) | bench.provide("a") == {}
    assert bench.provide("b") == {"a": "n", "b": "n"}
