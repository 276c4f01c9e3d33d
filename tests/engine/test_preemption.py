"""Who loses quota, and who gets it."""

import pytest

from kwota.api.config import AdmissionFairSharingConfig, FairSharingConfig
from kwota.engine.messages import Observed, Save
from tests.support import objects
from tests.support.sim import Sim, minutes

BOTH = FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))


@pytest.fixture
def lab(sim):
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=6)
    sim.queue("guest", cohort="lab", cpu=0)
    return sim


def test_the_lender_waits_for_the_borrower_to_stop(lab):
    lab.submit("sweep", "guest", cpu=6)
    assert lab.submit("train", "owner", cpu=4) == ["evict sweep: InCohortReclamation"]
    assert lab.advance(30) == []
    assert lab.stopped("sweep") == ["release sweep", "admit train"]


@pytest.mark.parametrize("restart", [False, True])
def test_freed_quota_is_kept_while_other_victims_are_still_stopping(lab, restart):
    lab.submit("a", "guest", 9, cpu=3)
    lab.submit("b", "guest", 9, cpu=3)
    lab.submit("train", "owner", cpu=6)
    assert lab.stopped("a") == ["release a"]
    assert not restart or lab.restart() == []
    assert lab.submit("small", "owner", 99, cpu=1) == []
    assert lab.stopped("b") == ["release b", "admit train"]


def test_each_preemptor_gets_the_quota_of_its_own_victim(lab):
    for name in "ab":
        lab.submit(name, "guest", cpu=3)
    assert lab.submit("first", "owner", cpu=3) == ["evict b: InCohortReclamation"]
    assert lab.submit("second", "owner", cpu=3) == ["evict a: InCohortReclamation"]
    assert lab.stopped("a") == ["release a", "admit second"]


def test_one_large_victim_serves_two_preemptors(lab):
    lab.submit("large", "guest", cpu=5)
    lab.submit("small", "guest", 9, cpu=1)
    assert lab.apply(lab.make("x", "owner", cpu=2), lab.make("y", "owner", cpu=3)) == [
        "evict large: InCohortReclamation"
    ]
    assert lab.stopped("large") == ["release large", "admit x", "admit y"]


def test_a_preemptor_starts_as_soon_as_other_work_makes_room(lab):
    lab.submit("a", "guest", cpu=3)
    lab.submit("b", "guest", cpu=3)
    lab.submit("train", "owner", cpu=3)
    assert lab.finish("a") == ["admit train"]


def test_an_eviction_that_failed_to_be_stored_is_made_again(lab):
    lab.submit("sweep", "guest", cpu=6)
    lab.driver.workloads["default/train"] = train = lab.make("train", "owner", cpu=4)
    assert len([d for d in lab.engine.step(lab.now, [Observed(train)]) if isinstance(d, Save)]) == 2
    assert lab.settle(Observed(lab["sweep"])) == ["evict sweep: InCohortReclamation"]


def test_a_waiting_strict_head_elsewhere_never_blocks_a_reclaim(sim):
    sim.queue("strict", cohort="lab", cpu=4, spec={"queueingStrategy": "StrictFIFO"})
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=2)
    sim.queue("guest", cohort="lab", cpu=0)
    for name in "abc":
        sim.submit(name, "guest", cpu=2)
    sim.submit("earlier", "strict", 99, cpu=4)
    assert sim.submit("own", "owner", cpu=2) == ["evict c: InCohortReclamation"]
    assert sim.stopped("c") == ["release c", "admit own"]


def test_the_cheapest_victims_go_and_those_not_needed_are_spared(sim):
    sim.queue("q", within="LowerPriority", cpu=13)
    for priority, cpu in enumerate([1, 2, 6, 4]):
        sim.submit(f"p{priority}", "q", priority, cpu=cpu)
    assert sim.submit("urgent", "q", 50, cpu=7) == ["evict p0: InClusterQueue", "evict p2: InClusterQueue"]


@pytest.mark.parametrize(("policy", "evicts"), [("LowerPriority", False), ("LowerOrNewerEqualPriority", True)])
def test_a_job_that_was_overtaken(sim, policy, evicts):
    sim.queue("q", within=policy, cpu=8)
    sim.submit("blocker", "q", 9, cpu=4)
    sim.submit("older", "q", cpu=7)
    sim.submit("newer", "q", cpu=3)
    assert sim.finish("blocker") == ["evict newer: InClusterQueue"] * evicts


@pytest.mark.parametrize(("priority", "evicts"), [(10, True), (11, False)])
def test_a_borrower_preempts_up_to_its_threshold(lab, priority, evicts):
    rule = {"policy": "LowerPriority", "maxPriorityThreshold": 10}
    lab.queue(
        "pushy", cohort="lab", cpu=0, spec={"preemption": {"reclaimWithinCohort": "Any", "borrowWithinCohort": rule}}
    )
    lab.submit("filler", "guest", priority, cpu=6)
    assert lab.submit("job", "pushy", 90, cpu=6) == ["evict filler: InCohortReclaimWhileBorrowing"] * evicts


def test_a_job_that_would_be_evicted_in_the_same_step_is_never_started(sim):
    sim.queue("guest", cohort="lab", cpu=0)
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=4)
    jobs = [
        sim.make("impossible", "owner", 9, cpu=9),
        sim.make("own", "owner", cpu=4),
        sim.make("sweep", "guest", cpu=4),
    ]
    assert sim.apply(*jobs) == ["admit own"]


def test_fair_sharing_splits_a_pool_by_weight():
    sim = Sim(prompt=True, fair_sharing=BOTH)
    sim.apply(objects.cohort("pool", {"default": {"cpu": 8}}))
    for name, weight in [("minor", 1), ("major", 3)]:
        sim.queue(name, cohort="pool", reclaim="Any", cpu=0, spec={"fairSharing": {"weight": weight}})
        for n in range(8):
            sim.submit(f"{name}{n}", name, cpu=1)
    assert sorted(name[:5] for name in sim.running()) == ["major"] * 6 + ["minor"] * 2
    assert {sim.engine.status_of("ClusterQueue", q).fair_sharing.weighted_share for q in ("minor", "major")} == {250}


def test_a_victim_that_would_take_the_quota_straight_back_is_left_alone():
    sim = Sim(prompt=True, fair_sharing=BOTH)
    sim.queue("a", cohort="lab", reclaim="Any", cpu=3, gpu=0)
    sim.queue("b", cohort="lab", reclaim="Any", cpu=2, gpu=4)
    sim.submit("gpus", "a", 9, gpu=4)  # gives its queue the highest share
    sim.submit("x", "a", 1, cpu=2)
    sim.submit("y", "a", 2, cpu=2)
    assert sim.submit("greedy", "b", cpu=4) == []


@pytest.mark.parametrize(
    ("strategies", "evicted"),
    [(BOTH.preemption_strategies, ["evict gpus: InCohortFairSharing"]), (BOTH.preemption_strategies[:1], [])],
)
def test_a_victim_that_would_pass_its_eviction_on_within_its_queue_is_left_alone(strategies, evicted):
    sim = Sim(prompt=True, fair_sharing=FairSharingConfig(preemption_strategies=strategies))
    sim.queue("a", cohort="lab", within="LowerPriority", reclaim="Any", cpu=7, gpu=0)
    sim.queue("b", cohort="lab", reclaim="Any", cpu=2, gpu=4)
    sim.submit("gpus", "a", 1, cpu=4, gpu=4)  # without it, its queue would have the lowest share
    sim.submit("senior", "a", 2, cpu=4)
    assert [told for told in sim.submit("guest", "b", cpu=4) if told.startswith("evict")] == evicted


def test_the_local_queue_that_used_less_goes_first_even_after_a_restart():
    sim = Sim(admission_fair_sharing=AdmissionFairSharingConfig(usage_half_life_time=minutes(10)))
    sim.queue("busy", cpu=4, spec={"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}})
    sim.apply(objects.local_queue("quiet", "busy"))
    sim.submit("hog", "busy", cpu=4)
    sim.submit("busy-next", "busy", 9, cpu=4)
    sim.submit("quiet-next", "quiet", cpu=4)
    sim.advance(600)
    sim.store_statuses()
    sim.restart()
    assert sim.finish("hog") == ["admit quiet-next"]


def test_a_raised_priority_preempts_however_often_two_jobs_have_changed_places():
    sim = Sim(prompt=True)
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("a", "q", cpu=1)
    sim.submit("b", "q", cpu=1)
    for priority, name in enumerate("babababa", 1):
        sim.edit(name, "spec", priority=priority)
        assert sim.running() == {name}


def test_an_admission_that_makes_another_resource_short_wakes_a_reclaimer():
    sim = Sim(prompt=True)
    sim.queue("owner", cohort="lab", reclaim="LowerPriority", cpu=2, gpu=2)
    sim.queue("mixed", cohort="lab", cpu=2, gpu=0)
    sim.queue("other", cohort="lab", cpu=1, gpu=1)
    sim.queue("guest", cohort="lab", cpu=0, gpu=0)
    sim.submit("both", "mixed", cpu=2, gpu=1)
    sim.submit("senior", "guest", 9, cpu=3)
    assert sim.submit("own", "owner", 5, cpu=2, gpu=2) == []
    sim.submit("modest", "other", 9, gpu=1)
    assert sim.running() == {"senior", "modest", "own"}
