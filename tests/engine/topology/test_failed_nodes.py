import msgspec
import pytest
from msgspec.structs import replace

from kwota.api.node_pods import NodePod, node_pod_of
from kwota.api.pods import Pod
from kwota.api.reports import PodsReclaimed
from kwota.api.topology import HOSTNAME
from kwota.api.workload import REQUEUED, ReclaimablePod, UnhealthyNode
from kwota.api.workload_rules import workload_change_problems
from kwota.engine.messages import Deleted, Observed
from tests.support.racks import Racks, node, pods, slices

REPAIR = [{"key": "repair", "effect": "NoExecute"}]
POD_ON_A = NodePod("a", workload="default/w")


@pytest.fixture
def sim():
    sim = Racks({"b/r1/a": 2, "b/r1/b": 2, "b/r2/far": 2})
    sim.run("w", pods(4, required="rack"))
    sim.apply(node("b/r1/spare", 3))
    return sim


def test_a_deleted_node_is_replaced_within_the_required_domain(sim):
    before = sim["w"]
    assert sim.delete("Node", "a") == []
    assert sim.places("w") == {"b": 2, "spare": 2}
    assert list(workload_change_problems(sim["w"], before)) == []
    assert sim.run("next", pods(1, 3)) == []


def test_without_a_replacement_the_workload_is_evicted_and_placed_anew(sim):
    sim.delete("Node", "spare")
    assert sim.delete("Node", "a") == []
    assert sim.advance(2) == ["evict w: NodeFailures"]
    sim.apply(node("b/r2/near", 2))
    assert sim.stopped("w") == ["release w", "admit w"]
    assert sim["w"].holds(REQUEUED)
    assert sim.places("w") == {"far": 2, "near": 2}


@pytest.mark.parametrize("comes", ["a", "new"])
def test_a_node_that_comes_within_the_grace_saves_the_workload_each_time(sim, comes):
    sim.delete("Node", "spare")
    for lost in ("a", comes):
        sim.delete("Node", lost)
        assert sim.advance(1) == []
        assert sim["w"].status.unhealthy_nodes == (UnhealthyNode(name=lost),)
        sim.apply(node(f"b/r1/{comes}", 2))
        assert sim.advance(60) == []
        assert (sim.places("w"), sim["w"].status.unhealthy_nodes) == ({comes: 2, "b": 2}, ())


def test_a_restart_within_the_grace_begins_it_again(sim):
    sim.delete("Node", "spare")
    sim.delete("Node", "a")
    assert sim.advance(1) + sim.restart() + sim.advance(1) == []
    assert sim.advance(1) == ["evict w: NodeFailures"]


def test_a_workload_may_end_within_the_grace(sim):
    sim.delete("Node", "spare")
    sim.delete("Node", "a")
    sim.finish("w")
    assert sim.advance(2) == []


@pytest.mark.parametrize("ailing", [node("b/r1/a", 2, ready=False), node("b/r1/a", 2, taints=REPAIR)])
def test_an_ailing_node_fails_only_once_the_pods_on_it_end(sim, ailing):
    sim.arrive(POD_ON_A)
    sim.apply(ailing)
    sim.restart()
    assert sim.places("w") == {"a": 2, "b": 2}
    sim.depart(POD_ON_A)
    assert sim.places("w") == {"b": 2, "spare": 2}


def test_a_pod_with_no_topology_annotation_keeps_its_ailing_node_too(sim):
    metadata = {"name": "p", "namespace": "default", "annotations": {"kueue.x-k8s.io/workload": "w"}}
    pod = node_pod_of(msgspec.convert({"metadata": metadata, "spec": {"nodeName": "a"}}, Pod))
    sim.arrive(pod)
    sim.apply(node("b/r1/a", 2, taints=REPAIR))
    assert sim.places("w") == {"a": 2, "b": 2}
    sim.depart(pod)
    assert sim.places("w") == {"b": 2, "spare": 2}


@pytest.mark.parametrize("altered", [node("b/r1/a", 2, unschedulable=True), node("b/r1/a", 2, labels={"pool": "x"})])
def test_a_node_that_only_offers_no_more_room_has_not_failed(sim, altered):
    sim.apply(altered)
    assert sim.places("w") == {"a": 2, "b": 2}


def test_a_taint_that_is_tolerated_for_a_while_counts_once_it_has_driven_the_pods_off():
    sim = Racks({"b/r/spare": 3})
    sim.apply(node("b/r/a", 2, taints=REPAIR))
    sim.run("w", pods(1, pod={"tolerations": [{"operator": "Exists", "tolerationSeconds": 60}]}))
    sim.arrive(POD_ON_A)
    assert sim.places("w") == {"a": 1}
    sim.depart(POD_ON_A)
    assert sim.places("w") == {"spare": 1}


def test_nodes_that_failed_while_it_was_down_are_all_replaced(sim):
    del sim.driver.objects["Node", "a"], sim.driver.objects["Node", "b"]
    sim.driver.objects["Node", "near"] = node("b/r2/near", 2)
    assert sim.restart() == []
    assert sim.places("w") == {"far": 2, "near": 2}


def test_an_unsaved_replacement_holds_its_room_and_is_made_again_if_the_write_fails(sim):
    sim.engine.step(sim.now, [Deleted(sim.driver.objects.pop(("Node", "a")))])
    assert sim.run("rival", pods(1, 3)) == []
    sim.settle(Observed(sim["w"]))
    assert (sim.places("w"), sim.running()) == ({"b": 2, "spare": 2}, {"w"})


def test_a_node_that_the_remaining_pods_do_not_need_is_just_dropped(sim):
    sim.delete("Node", "spare")
    sim.settle(PodsReclaimed("default/w", (ReclaimablePod(name="main", count=2),)))
    assert sim.delete("Node", "a") == []
    assert sim.places("w") == {"b": 2}


def test_a_broken_slice_is_mended_in_its_own_domain():
    sim = Racks({"b/r1/a": 2, "b/r1/b": 2, "b/r2/c": 2, "b/r2/d": 2})
    sim.run("w", pods(8, required="block", **slices(("rack", 4), (HOSTNAME, 2))))
    sim.apply(node("b/r1/tight", 2), node("b/r2/half", 1), node("b/r2/other-half", 1), node("b/r2/roomy", 5))
    sim.delete("Node", "c")
    assert sim.places("w") == {"a": 2, "b": 2, "d": 2, "roomy": 2}


def test_a_lost_leader_stays_with_its_workers():
    sim, group = Racks({"b/r1/a": 3, "b/r1/b": 2}), {"required": "rack", "podSetGroupName": "g"}
    sim.run("w", pods(1, 3, "leader", **group), pods(2, 1, "workers", **group))
    sim.apply(node("b/r2/tight", 3), node("b/r1/roomy", 9))
    sim.delete("Node", "a")
    assert (sim.places("w", 0), sim.places("w", 1)) == ({"roomy": 1}, {"b": 2})


def test_a_single_pod_cannot_move_so_its_node_is_only_marked():
    sim, owner = Racks({"b/r/a": 1, "b/r/b": 2}), {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p"}
    sim.run("w", pods(1), metadata={"ownerReferences": [owner]})
    assert sim.apply(node("b/r/a", 1, ready=False)) == []
    assert (sim.places("w"), sim["w"].status.unhealthy_nodes) == ({"a": 1}, (UnhealthyNode(name="a"),))
    sim.apply(node("b/r/a", 1))
    assert sim["w"].status.unhealthy_nodes == ()


def test_a_mark_left_by_kueue_is_judged_afresh(sim):
    sim.apply(replace(sim["w"], status=replace(sim["w"].status, unhealthy_nodes=(UnhealthyNode(name="a"),))))
    assert (sim.places("w"), sim["w"].status.unhealthy_nodes) == ({"a": 2, "b": 2}, ())


@pytest.mark.parametrize("lost", [["a"], ["spare", "a"]], ids=["replaced", "evicted"])
def test_a_failed_node_is_named_in_one_stored_status_before_it_is_cleared(sim, lost):
    named = []
    sim.driver.watch(lambda before, after, urgent: named.append(after.status.unhealthy_nodes))
    for name in lost:
        sim.delete("Node", name)
    sim.advance(2)
    assert named[-2:] == [(UnhealthyNode(name="a"),), ()]
