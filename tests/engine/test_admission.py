"""Who starts, in which order and on which flavor."""

import pytest

from kwota.api.cluster import Namespace
from kwota.api.reports import PodsReclaimed
from kwota.api.workload import ReclaimablePod
from kwota.engine.messages import Observed, RefreshReasons, Save, Saved
from tests.support import objects

STRICT = {"queueingStrategy": "StrictFIFO"}


def test_priority_goes_first_and_then_age(sim):
    sim.queue("q", cpu=1)
    for name, priority in [("first", 0), ("old", 5), ("new", 5), ("high", 9)]:
        sim.submit(name, "q", priority, cpu=1)
    assert [workload.metadata.name for workload in sim.engine.pending("q")] == ["high", "old", "new"]
    assert [sim.finish(name) for name in ("first", "high", "old")] == [["admit high"], ["admit old"], ["admit new"]]


@pytest.mark.parametrize(("spec", "told"), [({}, ["admit small"]), (STRICT, [])])
def test_only_best_effort_lets_a_small_job_pass(sim, spec, told):
    sim.queue("q", cpu=4, spec=spec)
    sim.submit("running", "q", cpu=2)
    sim.submit("large", "q", cpu=4)
    assert sim.submit("small", "q", cpu=1) == told


def test_deleting_a_strict_queues_head_lets_the_next_one_in(sim):
    sim.queue("q", cpu=4, spec=STRICT)
    sim.submit("impossible", "q", cpu=5)
    sim.submit("small", "q", cpu=1)
    assert "behind" in sim.reason("small")
    assert sim.delete("Workload", "default/impossible") == ["admit small"]


def test_a_job_that_fits_is_found_behind_many_that_do_not(sim):
    sim.queue("q", cpu=1000)
    sim.submit("full", "q", cpu=600)
    sim.submit("ends", "q", cpu=400)
    sim.apply(*(sim.make(f"large{n}", "q", cpu=999 - n) for n in range(300)), sim.make("small", "q", cpu=400))
    assert sim.finish("ends") == ["admit small"]


def test_freed_quota_goes_to_its_owner_before_any_borrower(sim):
    sim.queue("owner", cohort="lab", cpu=4)
    sim.queue("guest", cohort="lab", cpu=0)
    sim.submit("hog", "guest", cpu=4)
    sim.submit("urgent", "guest", 99, cpu=4)
    sim.submit("own", "owner", cpu=4)
    assert sim.finish("hog") == ["admit own"]


def test_limits_bound_what_is_borrowed_and_lent(sim):
    sim.queue("lender", cohort="lab", cpu={"nominal": 10, "lend": 4})
    sim.queue("capped", cohort="lab", cpu={"nominal": 1, "borrow": 2})
    sim.queue("free", cohort="lab", cpu=0)
    assert sim.submit("over", "capped", cpu=4) == []
    assert "4 requested > maximum capacity (3)" in sim.reason("over")
    assert sim.submit("capped", "capped", cpu=3) == ["admit capped"]
    assert sim.submit("more", "free", cpu=3) == []
    assert sim.submit("kept", "lender", cpu=6) == ["admit kept"]


def test_a_strict_head_keeps_its_lent_quota_from_further_borrowers(sim):
    sim.queue("owner", cohort="lab", cpu=4, spec=STRICT)
    sim.queue("guest", cohort="lab", cpu=0)
    sim.submit("borrower", "guest", cpu=2)
    sim.submit("own", "owner", cpu=4)
    assert sim.submit("another", "guest", cpu=2) == []
    assert sim.delete("Workload", "default/own") == ["admit another"]


def test_a_cycle_stops_only_its_own_tree(sim):
    sim.apply(objects.cohort("upper"), objects.cohort("lower", parent="upper"))
    sim.queue("inside", cohort="lower", cpu=1)
    sim.queue("outside", cohort="other", cpu=1)
    sim.apply(objects.cohort("upper", parent="lower"))
    assert sim.submit("stuck", "inside", cpu=1) + sim.submit("free", "outside", cpu=1) == ["admit free"]
    (active,) = sim.engine.status_of("ClusterQueue", "inside").conditions
    assert (active.reason, "lower > upper > lower" in active.message) == ("CohortCycle", True)
    assert sim.apply(objects.cohort("upper")) == ["admit stuck"]


def test_a_rejected_namespace_blocks_nobody_and_returns_with_its_label(sim):
    sim.apply(objects.build(Namespace, "default"), objects.build(Namespace, "team", metadata={"labels": {"ok": "1"}}))
    sim.queue("q", cpu=2, spec={**STRICT, "namespaceSelector": {"matchLabels": {"ok": "1"}}})
    sim.apply(objects.local_queue("q", namespace="team"))
    assert sim.submit("outsider", "q", cpu=1) == []
    assert "doesn't match" in sim.reason("outsider")
    assert sim.submit("insider", "q", spec={"namespace": "team"}, cpu=1) == ["admit insider"]
    assert sim.apply(objects.build(Namespace, "default", metadata={"labels": {"ok": "1"}})) == ["admit outsider"]


@pytest.mark.parametrize(
    ("pod", "flavor"),
    [
        ({}, "west"),
        ({"tolerations": [{"key": "spot", "operator": "Exists"}]}, "spot"),
        ({"nodeSelector": {"zone": "east"}}, "east"),
        ({"nodeSelector": {"disk": "ssd"}}, "west"),
    ],
)
def test_selectors_and_taints_choose_the_flavor(sim, pod, flavor):
    sim.apply(objects.flavor("spot", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}]))
    sim.apply(*(objects.flavor(zone, nodeLabels={"zone": zone}) for zone in ("west", "east")))
    sim.queue("q", {name: {"cpu": 1} for name in ("spot", "west", "east")})
    sim.submit("job", "q", pod=pod, cpu=1)
    assert sim.flavors("job") == {"cpu": flavor}


@pytest.mark.parametrize(("policy", "flavor"), [("MayStopSearch", "default"), ("TryNextFlavor", "own")])
def test_when_can_borrow(sim, policy, flavor):
    sim.apply(objects.flavor("own"))
    sim.queue("lender", cohort="lab", cpu=4)
    sim.queue(
        "q", {"default": {"cpu": 0}, "own": {"cpu": 4}}, "lab", spec={"flavorFungibility": {"whenCanBorrow": policy}}
    )
    sim.submit("job", "q", cpu=4)
    assert sim.flavors("job") == {"cpu": flavor}


def test_a_partly_admitted_job_frees_the_quota_of_its_finished_pods(sim):
    sim.queue("q", cpu=5)
    sim.submit("shrunk", "q", pods=8, min_pods=3, cpu=1)
    sim.submit("next", "q", cpu=2)
    assert sim["shrunk"].status.admission.pod_set_assignments[0].count == 5
    assert sim.settle(PodsReclaimed("default/shrunk", (ReclaimablePod(name="main", count=5),))) == ["admit next"]


def test_pod_sets_add_up_on_a_flavor_and_spill_to_the_next(sim):
    sim.apply(objects.flavor("spare"))
    sim.queue("q", {"default": {"cpu": 3}, "spare": {"cpu": 3}})
    sim.apply(objects.workload("job", "q", sim.now, [objects.pod_set({"cpu": 2}, name=name) for name in "ab"]))
    assert [given.flavors["cpu"] for given in sim["job"].status.admission.pod_set_assignments] == ["default", "spare"]


def test_quota_is_not_reused_before_its_release_is_stored(sim):
    sim.queue("q", cpu=1)
    sim.submit("a", "q", cpu=1)
    sim.submit("b", "q", cpu=1)
    (finished,) = [d.workload for d in sim.engine.step(sim.now, [sim.ending("a")]) if isinstance(d, Save)]
    assert finished.metadata.name == "a"
    assert sim.settle(Observed(sim["a"])) == []  # the write failed
    assert sim.finish("a") == ["admit b"]
    assert sim.settle(Saved(finished)) == []


def test_a_finish_rewrites_no_other_waiting_workload(sim):
    sim.queue("q", cpu=10)
    sim.apply(*(sim.make(f"w{n}", "q", cpu=f"{9000 - n}m") for n in range(20)))
    before = dict(sim.store)
    sim.finish("w0")
    sim.settle(RefreshReasons(100))
    assert {key for (_, key), obj in sim.store.items() if obj is not before[_, key]} == {"default/w0", "default/w1"}
