"""No eviction is unfair or in vain, and nothing starts only to be evicted."""

from collections import Counter

import pytest

from kwota.api.config import FairSharingConfig, WaitForPodsReady
from kwota.api.reports import PodsReclaimed
from kwota.api.status import Phase, phase_of
from kwota.api.workload import ReclaimablePod
from tests.explain.test_causes import explain
from tests.support import objects
from tests.support.sim import Sim, minutes

FAIR = FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))


def test_nested_cohorts_settle_on_the_split_that_their_weights_give():
    sim = Sim(fair_sharing=FAIR)
    sim.apply(objects.cohort("root", {"default": {"cpu": 12}}))
    for name, parent, weight in ("X", "root", "0.5"), ("Y", "root", 1), ("A", "Y", 1), ("B", "Y", 1), ("C", "Y", 2):
        sim.apply(objects.cohort(name, parent=parent, fairSharing={"weight": weight}))
    sim.queue("x", cohort="X", cpu=0)
    for queue in "abc":
        sim.queue(queue, cohort=queue.upper(), reclaim="LowerPriority", cpu=0)
    for queue in "x" * 6 + "b" * 6:
        sim.submit(f"{queue}-low{len(sim.workloads())}", queue, -1, cpu=1)
    for queue in "abcx" * 6:
        sim.submit(f"{queue}{len(sim.workloads())}", queue, 100, cpu=1)
    while stopping := [each.metadata.name for each in sim.workloads() if phase_of(each) is Phase.STOPPING]:
        for name in stopping:
            sim.stopped(name)
    assert Counter(name[0] for name in sim.running()) == {"x": 4, "a": 2, "b": 2, "c": 4}


def test_an_own_victim_that_would_be_spared_does_not_justify_taking_from_another_queue():
    sim = Sim(fair_sharing=FAIR)
    sim.apply(objects.cohort("all", {"default": {"cpu": 11}}))
    for name in "ab":
        sim.queue(name, cohort="all", within="LowerPriority", reclaim="Any", cpu=0)
    sim.submit("small", "a", 10, cpu=3)
    sim.submit("other", "b", 10, cpu=8)
    assert sim.submit("eager", "a", 70, cpu=6) == []


@pytest.mark.parametrize(("occupied", "told"), [(False, ["admit guest"]), (True, ["evict low: InClusterQueue"])])
def test_a_job_whose_first_flavor_is_kept_for_a_strict_lender_takes_the_next(occupied, told):
    sim = Sim()
    sim.apply(objects.flavor("spare"))
    sim.queue("lender", cohort="all", spec={"queueingStrategy": "StrictFIFO"}, cpu=4)
    sim.queue("guests", {"default": {"cpu": 0}, "spare": {"cpu": 1}}, "all", within="LowerPriority")
    sim.submit("lent", "guests", 9, cpu=3)
    if occupied:
        sim.submit("filler", "lender", cpu=1)
        sim.submit("low", "guests", cpu=1)
        sim.finish("filler")
    sim.submit("head", "lender", cpu=4)
    assert sim.submit("guest", "guests", 5, cpu=1) == told
    if occupied:
        sim.stopped("low")
    assert sim.flavors("guest") == {"cpu": "spare"}


def test_nobody_is_preempted_for_room_that_finished_pods_free_in_the_same_step(sim):
    sim.queue("q", within="LowerPriority", cpu=4)
    sim.submit("batch", "q", pods=4, cpu=1)
    done = PodsReclaimed(sim["batch"].key, (ReclaimablePod(name="main", count=2),))
    sim.driver.send(done)
    assert sim.submit("urgent", "q", 9, cpu=2) == ["admit urgent"]


def beside_a_victim(**config):
    """`victim` is stopping for `urgent`. Back in line, it would fit by preempting whatever of `q` starts meanwhile."""
    sim = Sim(**config)
    sim.apply(objects.flavor("spare"))
    sim.queue("q", {"default": {"cpu": 2}, "spare": {"cpu": 2}}, within="LowerPriority")
    sim.apply(
        objects.flavor("spare", nodeLabels={"pool": "spare"}), objects.flavor("default", nodeLabels={"pool": "a"})
    )
    sim.submit("victim", "q", 5, cpu=2)
    sim.ready("victim")
    sim.submit("urgent", "q", 9, cpu=2, pod={"nodeSelector": {"pool": "a"}})
    assert sim.submit("low", "q", cpu=1) == []
    return sim


BLOCKING = WaitForPodsReady(timeout=minutes(60), block_admission=True)


def test_a_job_does_not_start_where_a_stopping_one_would_preempt_it_on_its_return():
    sim = beside_a_victim()
    assert "would otherwise preempt this one" in sim.reason("low")
    assert sim.restart() == []
    assert sorted(sim.stopped("victim")) == ["admit urgent", "admit victim", "release victim"]


def test_it_starts_once_the_stopping_job_has_found_room_elsewhere():
    sim = beside_a_victim()
    sim.finish("urgent")
    sim.stopped("victim")
    assert sim.running() == {"victim", "low"}


def test_it_waits_no_more_than_five_minutes():
    sim = beside_a_victim()
    assert sim.advance(290) + sim.restart() == []
    assert sim.advance(10) == ["admit low"]


def test_it_does_not_wait_for_a_job_that_a_user_has_stopped():
    assert beside_a_victim().edit("victim", "spec", active=False) == ["admit low"]


def test_it_does_not_wait_for_a_job_that_is_being_deleted():
    sim = beside_a_victim()
    assert sim.edit("victim", "metadata", deletion_timestamp=sim.now, finalizers=("pods",)) == ["admit low"]


def test_it_blocks_no_admission_while_it_waits():
    sim = beside_a_victim(wait_for_pods_ready=BLOCKING)
    assert sim.queue("other", cpu=1) + sim.submit("free", "other", cpu=1) == ["admit free"]


def test_explain_names_the_job_that_it_waits_for():
    cause = explain(beside_a_victim(), "low").cause
    assert cause.summary == "It fits, but would be preempted as soon as default/victim had stopped and queued again."
    assert cause.remedies == ["It is tried again once that job's pods are gone."]
