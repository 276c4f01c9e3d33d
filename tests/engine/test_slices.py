"""An elastic job's Workloads in the engine. `grow` makes the slice that its job's life cycle would."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import (
    FairSharingConfig,
    RequeuingStrategy,
    RetentionPolicies,
    WaitForPodsReady,
    WorkloadRetention,
)
from kwota.api.meta import OwnerReference
from kwota.api.node_pods import NodePod
from kwota.api.slices import is_growth, was_replaced
from kwota.api.workload import FINISHED
from kwota.engine.messages import Observed, Save
from tests.support import objects
from tests.support.racks import Racks, pods
from tests.support.recount import check_ledger
from tests.support.sim import Sim, minutes

CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}


def successor(sim, old, new, count, **metadata):
    before = sim[old]
    sim.now += timedelta(seconds=1)
    named = {keys.ELASTIC: "true", keys.SLICE_REPLACEMENT_FOR: before.key}
    named[keys.SLICE_NAME] = before.metadata.annotations.get(keys.SLICE_NAME, old)
    fields = {"name": new, "uid": new, "creation_timestamp": sim.now} | metadata
    meta = replace(before.metadata, annotations=before.metadata.annotations | named, **fields)
    spec = replace(before.spec, pod_sets=(replace(before.spec.pod_sets[0], count=count),))
    return type(before)(metadata=meta, spec=spec)


def grow(sim, old, new, count, **metadata):
    return sim.apply(successor(sim, old, new, count, **metadata))


def shrink(sim, name, count):
    return sim.edit(name, "spec", pod_sets=(replace(sim[name].spec.pod_sets[0], count=count),))


def reserved(sim, queue="q"):
    return int(sim.engine.status_of("ClusterQueue", queue).flavors_reservation[0].resources[0].total)


def running(count=2, quota=4, priority=0, config=None, spec=None, **queue):
    """Workload `a` runs with so many pods of one CPU."""
    sim = Sim(**(config or {}))
    sim.queue("q", cpu=quota, **queue)
    sim.submit("a", "q", priority, pods=count, cpu=1, spec=spec)
    return sim


def awaiting_a_check(quota=6, **queue):
    """`a` runs with 2 pods, and `b` holds quota for 4."""
    sim = Sim()
    sim.apply(objects.admission_check("nodes"))
    sim.queue("q", cpu=quota, spec=CHECKED, **queue)
    sim.submit("a", "q", pods=2, cpu=1)
    sim.answer("a", nodes="Ready")
    assert grow(sim, "a", "b", 4) == ["reserve b"]
    return sim


def with_annotations(sim, quota, **annotations):
    metadata = {"annotations": {f"kwota/{key.replace('_', '-')}": value for key, value in annotations.items()}}
    preemption = {"withinClusterQueue": "LowerPriority"}
    made = objects.cluster_queue("q", {"default": {"cpu": quota}}, metadata=metadata, preemption=preemption)
    sim.apply(made, objects.local_queue("q"))
    return sim


def test_a_growth_needs_room_only_for_the_difference():
    sim = running()
    assert grow(sim, "a", "b", 4) == ["admit b"]
    assert (was_replaced(sim["a"]), sim.running(), reserved(sim)) == (True, {"b"}, 4)


def test_a_growth_without_room_waits_while_its_job_runs_on():
    sim = running()
    sim.submit("other", "q", cpu=1)
    assert grow(sim, "a", "b", 4) == []
    assert "insufficient unused quota for cpu in flavor default, 2 requested" in sim.reason("b")
    assert sim.finish("other") == ["admit b"]


def test_a_job_that_would_outgrow_its_queue_preempts_nobody_and_says_so():
    sim = running(priority=1, within="LowerPriority")
    sim.submit("low", "q", cpu=2)
    assert grow(sim, "a", "b", 5) == []
    assert "5 requested > maximum capacity (4)" in sim.reason("b")


@pytest.mark.parametrize("writes", [0, 1])
@pytest.mark.parametrize("newest_first", [False, True])
def test_a_kill_between_the_writes_of_a_swap_neither_over_admits_nor_loses_the_job(writes, newest_first):
    sim = running(quota=5)
    sim.driver.apply(successor(sim, "a", "b", 4))
    for _ in range(writes):
        assert [each.workload.key for each in sim.driver.step() if isinstance(each, Save)] == ["default/b"]
    sim.driver.apply(sim.make("large", "q", cpu=2))
    sim.driver.apply(sim.make("small", "q", cpu=1))
    if newest_first:
        sim.driver.workloads = dict(reversed(sim.driver.workloads.items()))
    sim.restart()
    assert (sim.running(), reserved(sim)) == ({"b", "small"}, 5)


def test_a_failed_admission_leaves_the_job_with_the_slice_that_it_had():
    sim = running()
    waiting = successor(sim, "a", "b", 4)
    sim.engine.step(sim.now, [Observed(waiting)])
    decisions = sim.engine.step(sim.now, [Observed(replace(waiting, spec=replace(waiting.spec, active=False)))])
    check_ledger(sim.engine)
    assert ([each.workload.key for each in decisions if isinstance(each, Save)], reserved(sim)) == (["default/b"], 2)


def test_a_growth_never_preempts_its_own_job():
    sim = running(within="LowerPriority")
    sim.submit("high", "q", 5, cpu=2)
    waiting = successor(sim, "a", "b", 3)
    assert sim.apply(replace(waiting, spec=replace(waiting.spec, priority=3))) == []


def test_a_growth_preempts_only_for_the_difference():
    sim = running(priority=3, within="LowerPriority", quota=5)
    sim.submit("low", "q", 1, cpu=1)
    sim.submit("middle", "q", 2, cpu=2)
    assert grow(sim, "a", "b", 3) == ["evict low: InClusterQueue"]
    assert sim.stopped("low") == ["release low", "admit b"]


def test_a_job_that_is_evicted_while_its_growth_waits_comes_back_once_at_its_new_size():
    sim = running(within="LowerPriority")
    sim.submit("other", "q", 5, cpu=2)
    grow(sim, "a", "b", 3)
    assert sim.submit("urgent", "q", 5, cpu=2) == ["evict a: InClusterQueue"]
    assert sim.finish("other") == ["admit urgent"]
    assert sim.reason("b") == "the slice that it replaces, a, is not running"
    assert (sim.stopped("a"), was_replaced(sim["a"])) == (["release a"], True)
    assert (sim.finish("urgent"), reserved(sim)) == (["admit b"], 3)


def test_a_growth_that_fits_does_not_start_as_its_job_is_preempted():
    sim = running(within="LowerPriority")
    assert sim.apply(successor(sim, "a", "b", 3), sim.make("urgent", "q", 5, cpu=4)) == ["evict a: InClusterQueue"]


def test_a_stopped_job_does_not_come_back_through_its_growth():
    sim = running()
    sim.submit("other", "q", cpu=2)
    grow(sim, "a", "b", 3)
    sim.edit("a", "spec", active=False)
    assert sim.stopped("a") + sim.finish("other") == ["release a"]
    assert sim.edit("a", "spec", active=True) == ["admit b"]


def test_a_growth_does_not_cut_a_back_off_short():
    rules = WaitForPodsReady(timeout=minutes(1), requeuing_strategy=RequeuingStrategy(backoff_base_seconds=100))
    sim = running(config={"wait_for_pods_ready": rules, "prompt": True})
    sim.submit("other", "q", cpu=2)
    sim.ready("other")
    grow(sim, "a", "b", 3)
    assert sim.advance(70) + sim.finish("other") == ["evict a: PodsReadyTimeout", "release a"]
    assert (sim.advance(100), sim["b"].status.requeue_state.count) == (["admit b"], 1)


def test_a_growth_holds_only_the_difference_until_its_checks_pass():
    sim = awaiting_a_check()
    assert (reserved(sim), sim.restart(), reserved(sim), sim.running()) == (4, [], 4, {"a"})
    assert (sim.answer("b", nodes="Ready"), sim.running(), reserved(sim)) == (["admit b"], {"b"}, 4)


def test_what_a_job_gives_back_stays_held_by_a_growth_that_counts_on_it():
    sim = awaiting_a_check()
    shrink(sim, "a", 1)
    assert (reserved(sim), sim.submit("other", "q", cpu=3)) == (4, [])


def test_a_preemptor_takes_a_growth_that_has_not_started_before_any_running_pod():
    sim = awaiting_a_check(within="LowerPriority")
    assert sim.submit("urgent", "q", 5, cpu=4) == ["evict b: InClusterQueue", "release b", "reserve urgent"]


def test_a_growth_gives_its_quota_back_when_its_job_is_evicted():
    sim = awaiting_a_check()
    assert (sim.edit("a", "spec", active=False), reserved(sim)) == (["evict a: Deactivated", "release b"], 2)


def test_a_rejected_growth_neither_stops_its_job_nor_gets_it_deleted():
    retention = RetentionPolicies(workloads=WorkloadRetention(after_deactivated_by_kueue=timedelta()))
    sim = Sim(object_retention_policies=retention)
    sim.apply(objects.admission_check("nodes"))
    sim.queue("q", cpu=4, spec=CHECKED)
    sim.submit("a", "q", cpu=1)
    sim.answer("a", nodes="Ready")
    grow(sim, "a", "b", 2)
    assert sim.answer("b", nodes="Rejected") == ["evict b: DeactivatedDueToAdmissionCheck", "release b"]
    assert (sim.running(), reserved(sim)) == ({"a"}, 1)


def test_a_job_grows_only_in_the_flavor_that_it_has():
    sim = Sim()
    sim.apply(objects.flavor("far"))
    sim.queue("q", {"default": {"cpu": 2}, "far": {"cpu": 9}})
    sim.submit("a", "q", pods=2, cpu=1)
    assert grow(sim, "a", "b", 3) == []
    assert "could not assign far flavor since the original workload is assigned: default" in sim.reason("b")


def test_a_growth_borrows_and_the_lender_then_reclaims_the_whole_job():
    sim = running(quota=2, cohort="all")
    sim.queue("lender", cohort="all", reclaim="Any", cpu=2)
    assert grow(sim, "a", "b", 4) == ["admit b"]
    assert sim.submit("owner", "lender", cpu=1) == ["evict b: InCohortReclamation"]


def test_a_growth_takes_no_share_that_would_get_its_whole_job_preempted_back():
    sim = Sim(
        fair_sharing=FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare")),
        prompt=True,
    )
    sim.apply(objects.cohort("all", {"default": {"cpu": 6}}))
    for name in ("q", "r"):
        sim.queue(name, cohort="all", reclaim="Any", cpu=0)
    sim.submit("a", "q", cpu=1)
    for name in "vwxyz":
        sim.submit(name, "r", cpu=1)
    assert [each for each in grow(sim, "a", "b", 3) if "evict" in each or "admit" in each][-1] == "admit b"
    assert (grow(sim, "b", "c", 4), reserved(sim), reserved(sim, "r")) == ([], 3, 3)


def test_growing_renews_neither_the_time_limit_nor_the_protection():
    sim = with_annotations(Sim(prompt=True), 4, min_runtime="10m")
    sim.submit("a", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 900})
    for old, new, count in (("a", "b", 2), ("b", "c", 3)):
        sim.advance(199)
        grow(sim, old, new, count)
    sim.restart()
    assert sim.submit("urgent", "q", 5, cpu=4) + sim.advance(198) == []
    assert sim.advance(1) == ["evict c: InClusterQueue", "release c", "admit urgent"]
    assert sim["c"].status.accumulated_past_execution_time_seconds == 600


def test_a_job_that_came_back_through_its_growth_adds_up_all_its_runs():
    sim = Sim()
    sim.queue("q", cpu=4, spec={"preemption": {"withinClusterQueue": "LowerPriority"}})
    sim.submit("a", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 900})
    sim.submit("other", "q", 5, cpu=3)
    grow(sim, "a", "b", 2)
    ran = []
    for victim, cpu in (("a", 1), ("b", 4)):
        sim.advance(200)
        sim.submit(f"after-{victim}", "q", 5, cpu=cpu)
        sim.stopped(victim)
        ran.append(sim["b"].status.accumulated_past_execution_time_seconds)
        sim.finish(f"after-{victim}")
        sim.finish("other")
    assert 200 < ran[0] < ran[1] - 200


def test_backfill_keeps_room_for_a_growth_without_counting_on_its_own_job():
    sim = with_annotations(Sim(), 5, backfill="true")
    sim.submit("a", "q", pods=2, cpu=1)
    sim.submit("other", "q", cpu=2)
    grow(sim, "a", "b", 5)
    assert sim.submit("late", "q", cpu=1) == []
    assert sim.finish("other") == ["admit b"]


def test_a_growth_that_can_never_fit_is_promised_nothing():
    sim = with_annotations(Sim(), 5, backfill="true")
    sim.submit("a", "q", pods=3, cpu=1)
    sim.submit("other", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 60})
    grow(sim, "a", "b", 6)
    sim.submit("next", "q", cpu=2)
    assert sim.submit("late", "q", cpu=1) == []
    assert "reservation" in sim.reason("next")


def test_a_job_of_an_array_grows_without_a_second_turn():
    sim = Sim()
    sim.queue("q", cpu=4)
    first = sim.make("a", "q", cpu=1)
    sim.apply(replace(first, metadata=replace(first.metadata, annotations={"kwota/array-limit": "sweep=1"})))
    assert grow(sim, "a", "b", 2) == ["admit b"]


def test_of_two_slices_that_replace_one_only_one_counts_on_it():
    sim = running(quota=6)
    assert sim.apply(successor(sim, "a", "b", 4), successor(sim, "a", "c", 4)) == ["admit b"]
    assert reserved(sim) == 4


@pytest.mark.parametrize(
    "metadata",
    [
        {"namespace": "elsewhere"},
        {"owner_references": (OwnerReference(api_version="v1", kind="Job", name="x", uid="x", controller=True),)},
    ],
)
def test_a_slice_cannot_replace_the_workload_of_another_namespace_or_job(metadata):
    sim = running(quota=6)
    sim.apply(objects.local_queue("q", namespace="elsewhere"))
    assert grow(sim, "a", "b", 3, **metadata) == ["admit b"]
    assert (sim["a"].holds(FINISHED), reserved(sim)) == (False, 5)


def test_with_the_gate_off_a_slice_is_a_workload_like_any_other():
    sim = running(config={"feature_gates": {"ElasticJobsViaWorkloadSlices": False}})
    assert grow(sim, "a", "b", 3) == []


def test_a_growth_leaves_running_pods_on_their_nodes_and_needs_room_only_for_the_others():
    sim = Racks({"b/r/one": 2, "b/r/two": 3})
    sim.run("a", pods(2, unconstrained=True))
    assert (sim.places("a"), grow(sim, "a", "b", 4)) == ({"one": 2}, ["admit b"])
    assert (sim.places("b"), sim.restart()) == ({"one": 2, "two": 2}, [])
    assert sim.run("large", pods(2)) + sim.run("small", pods(1)) == ["admit small"]


def test_a_job_that_has_shrunk_gives_back_the_places_of_the_pods_that_went():
    sim = Racks({"b/r/one": 2, "b/r/two": 2})
    sim.run("a", pods(2, unconstrained=True))
    grow(sim, "a", "b", 4)
    for host in ("one", "two"):
        sim.arrive(NodePod(host, (), "default/a", "main"))
    assert sim.run("next", pods(2)) == []
    assert (shrink(sim, "b", 2), sim.places("b")) == (["admit next"], {"one": 1, "two": 1})


@pytest.mark.parametrize("finer_reasons", [False, True])
def test_a_slice_is_a_growth_until_its_job_has_run_under_it(finer_reasons):
    sim = Sim(feature_gates={"UnadmittedWorkloadsObservability": finer_reasons})
    sim.apply(objects.admission_check("nodes"))
    sim.queue("q", cpu=4, spec=CHECKED)
    sim.submit("a", "q", pods=2, cpu=1)
    sim.answer("a", nodes="Ready")
    grow(sim, "a", "b", 3)
    sim.answer("b", nodes="Retry")
    sim.stopped("b")
    assert sim["b"].condition("Evicted")
    assert is_growth(sim["b"])
    sim.answer("b", nodes="Ready")
    assert not is_growth(sim["b"])
    sim.edit("b", "spec", active=False)
    sim.stopped("b")
    assert (sim["b"].status.admission, is_growth(sim["b"])) == (None, False)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("in_one_second", [False, True])
def test_workloads_that_replace_each_other_in_a_ring_stop_nobody_else(size, in_one_second):
    sim = Sim()
    sim.queue("q", cpu=9)
    ring = []
    for index in range(size):
        made = sim.make(f"ring-{index}", "q", cpu=1)
        named = {keys.SLICE_REPLACEMENT_FOR: f"default/ring-{(index - 1) % size}"}
        created = (ring[0] if ring and in_one_second else made).metadata.creation_timestamp
        ring.append(replace(made, metadata=replace(made.metadata, annotations=named, creation_timestamp=created)))
    units = iter(range(1000))
    sim.engine.step(sim.now, map(Observed, ring), budget=lambda: next(units, None) is not None)
    assert not sim.engine.is_paused
    sim.apply(*ring)
    assert sim.restart() + sim.submit("other", "q", cpu=1) == ["admit other"]
