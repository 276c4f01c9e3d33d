"""Timeouts, back-off, checks, stops and retention."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kwota.api.config import RequeuingStrategy, RetentionPolicies, WaitForPodsReady, WorkloadRetention
from kwota.api.queues import AdmissionCheck
from kwota.api.workload import EVICTED, PODS_READY, QUOTA_RESERVED, REQUEUED
from kwota.engine.messages import Deactivate, Deleted, Observed, ReportsAwaited, Save, Saved
from tests.support import objects
from tests.support.sim import START, Sim, minutes

TIMED_OUT = ["evict stuck: PodsReadyTimeout", "release stuck"]


def watching(block=False, recovery=5, **strategy):
    rules = WaitForPodsReady(
        timeout=minutes(1),
        recovery_timeout=minutes(recovery),
        block_admission=block,
        requeuing_strategy=RequeuingStrategy(**strategy),
    )
    sim = Sim(prompt=True, wait_for_pods_ready=rules)
    sim.queue("q", cpu=2)
    return sim


def test_back_off_doubles_up_to_its_cap_and_survives_restarts():
    sim, waits = watching(backoff_base_seconds=100, backoff_max_seconds=300), []
    sim.submit("stuck", "q", cpu=1)
    for _ in range(4):
        assert sim.advance(60) == TIMED_OUT
        assert sim.restart() == []
        waits.append((sim.engine.wake_at - sim.now).total_seconds())
        assert sim.advance(waits[-1]) == ["admit stuck"]
    assert all(base < wait <= base * 1.0001 for base, wait in zip([100, 200, 300, 300], waits, strict=True))


def test_a_job_out_of_retries_is_deactivated_and_starts_over_when_reactivated():
    sim = watching(backoff_base_seconds=1, backoff_limit_count=1)
    sim.submit("stuck", "q", cpu=1)
    assert sim.advance(3600)[-2:] == ["evict stuck: DeactivatedDueToRequeuingLimitExceeded", "release stuck"]
    assert (sim["stuck"].spec.active, sim["stuck"].status.requeue_state) == (False, None)
    assert sim.edit("stuck", "spec", active=True) == ["admit stuck"]
    assert sim.advance(60) == TIMED_OUT


@pytest.mark.parametrize(("timestamp", "winner"), [("Eviction", "third"), ("Creation", "stuck")])
def test_where_a_timed_out_job_rejoins_the_queue(timestamp, winner):
    sim = watching(timestamp=timestamp, backoff_base_seconds=1)
    for name in ("stuck", "second", "third"):
        sim.submit(name, "q", cpu=2)
    sim.advance(65)
    assert sim.finish("second") == [f"admit {winner}"]


@pytest.mark.parametrize(("recovery", "told"), [(5, TIMED_OUT), (0, [])])
def test_a_job_that_had_been_ready_gets_the_recovery_timeout(recovery, told):
    sim = watching(recovery=recovery)
    sim.submit("stuck", "q", cpu=1)
    sim.ready("stuck")
    sim.ready("stuck", False)
    assert sim.advance(299) == []
    assert sim.advance(1) == told


def test_after_a_start_no_timeout_strikes_until_every_job_has_been_heard():
    sim = watching()
    sim.queue("roomy", cpu=2)
    for name in ("healthy", "stuck"):
        sim.submit(name, "roomy", cpu=1)
    sim.driver.restart()
    assert sim.settle(ReportsAwaited(True)) + sim.advance(10_000) + sim.ready("healthy") == []
    assert sim.settle(ReportsAwaited(False)) + sim.advance(4) == []
    assert sim.advance(1) == TIMED_OUT


def test_unready_pods_block_every_queue_and_then_the_highest_priority_goes():
    sim = watching(block=True)
    sim.queue("other", cpu=2)
    sim.submit("slow", "q", cpu=1)
    assert sim.submit("low", "q", cpu=1) + sim.submit("high", "other", 9, cpu=1) == []
    assert sim["high"].condition(QUOTA_RESERVED).reason == "Waiting"
    assert sim.ready("slow") == ["admit high"]
    assert sim.finish("high") == ["admit low"]


def test_the_time_limit_adds_up_over_evictions_and_starts_over_once_used_up():
    sim = Sim(prompt=True)
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("limited", "q", spec={"maximumExecutionTimeSeconds": 100}, cpu=1)
    sim.advance(59)
    sim.submit("urgent", "q", 9, cpu=1)
    sim.finish("urgent")
    assert sim.advance(39) == []
    assert sim.advance(1) == ["evict limited: DeactivatedDueToMaximumExecutionTimeExceeded", "release limited"]
    assert sim.edit("limited", "spec", active=True) + sim.advance(99) == ["admit limited"]


def test_nobody_is_preempted_for_quota_that_a_workload_out_of_time_is_about_to_free():
    sim = Sim(prompt=True)
    sim.queue("q", within="LowerPriority", cpu=2)
    sim.submit("limited", "q", 1, spec={"maximumExecutionTimeSeconds": 2}, cpu=1)
    sim.submit("healthy", "q", cpu=1)
    sim.submit("urgent", "q", 9, cpu=1)
    assert sim.running() == {"healthy", "urgent"}
    assert not sim["healthy"].status.scheduling_stats


def test_a_deactivation_is_asked_for_once_and_not_for_a_workload_that_is_gone():
    sim = Sim()
    sim.queue("q", cpu=1)
    sim.submit("limited", "q", spec={"maximumExecutionTimeSeconds": 2}, cpu=1)
    later = sim.now + timedelta(seconds=2)
    (target,) = (decision.workload for decision in sim.engine.step(later) if isinstance(decision, Save))
    assert sim.engine.step(later, [Saved(target), Observed(target)]).count(Deactivate(target)) == 1
    assert Deactivate(target) not in sim.engine.step(later, [Saved(target), Deleted(target)])


def test_draining_evicts_and_resuming_readmits():
    sim = Sim(prompt=True)
    sim.queue("q", cpu=2)
    sim.submit("a", "q", cpu=1)
    assert sim.queue("q", cpu=2, spec={"stopPolicy": "Hold"}) + sim.submit("b", "q", cpu=1) == []
    assert sim.queue("q", cpu=2, spec={"stopPolicy": "HoldAndDrain"}) == ["evict a: ClusterQueueStopped", "release a"]
    assert not sim.engine.in_use("ClusterQueue", "q")
    assert sorted(sim.queue("q", cpu=2)) == ["admit a", "admit b"]
    assert sim["a"].condition(REQUEUED).reason == "ClusterQueueRestarted"


@pytest.fixture
def gated(sim):
    active = {"type": "Active", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": START}
    sim.apply(objects.build(AdmissionCheck, "gate", spec={"controllerName": "x"}, status={"conditions": [active]}))
    sim.queue("q", cpu=1, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}]}})
    assert sim.submit("a", "q", cpu=1) + sim.submit("b", "q", cpu=1) == ["reserve a"]
    return sim


def answer(sim, **fields):
    (check,) = sim["a"].status.admission_checks
    return sim.edit("a", "status", admission_checks=(replace(check, last_transition_time=sim.now, **fields),))


def test_a_ready_check_admits(gated):
    assert answer(gated, state="Ready") == ["admit a"]


def test_a_rejection_deactivates(gated):
    assert answer(gated, state="Rejected") == ["evict a: DeactivatedDueToAdmissionCheck", "release a", "reserve b"]


def test_a_retry_with_a_delay_frees_the_quota_at_once(gated):
    told = answer(gated, state="Retry", requeue_after_seconds=300)
    assert told == ["evict a: AdmissionCheck", "release a", "reserve b"]
    assert gated.finish("b") + gated.advance(298) == []
    assert gated.advance(1) == ["reserve a"]


def test_a_workload_of_another_controller_keeps_its_quota_until_that_clears_it(sim):
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("foreign", "q", cpu=1)
    sim.submit("urgent", "q", 9, cpu=1)
    assert sim.advance(3600) == []
    assert sim.edit("foreign", "status", admission=None) == ["admit urgent"]
    assert (sim["foreign"].holds(EVICTED), sim["foreign"].holds(QUOTA_RESERVED)) == (True, False)


def test_retention_spares_what_a_user_deactivated():
    keep = WorkloadRetention(after_finished=timedelta(seconds=10), after_deactivated_by_kueue=timedelta(seconds=20))
    sim = Sim(prompt=True, object_retention_policies=RetentionPolicies(workloads=keep))
    sim.queue("q", cpu=3)
    for name, spec in [("done", {}), ("paused", {"active": False}), ("overdue", {"maximumExecutionTimeSeconds": 5})]:
        sim.submit(name, "q", spec=spec, cpu=1)
    sim.finish("done")
    assert [line for line in sim.advance(999) if "delete" in line] == ["delete done", "delete the job of overdue"]


def test_retention_spares_a_job_that_a_user_resumed_and_then_paused_while_it_waited():
    keep = WorkloadRetention(after_deactivated_by_kueue=minutes(1))
    sim = Sim(prompt=True, object_retention_policies=RetentionPolicies(workloads=keep))
    sim.queue("q", cpu=1)
    sim.submit("overdue", "q", spec={"maximumExecutionTimeSeconds": 5}, cpu=1)
    sim.submit("next", "q", cpu=1)
    assert sim.advance(10)[-1] == "admit next"
    assert sim.edit("overdue", "spec", active=True) + sim.edit("overdue", "spec", active=False) == []
    assert sim.advance(999) == []
    assert sim["overdue"].condition(EVICTED).reason == "Deactivated"


def test_a_waiting_job_shows_unready_pods_in_the_write_that_gives_its_reason():
    sim = watching()
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "big", "uid": "1"}
    big = objects.workload("big", "q", sim.now, [objects.pod_set({"cpu": 9})], metadata={"ownerReferences": [owner]})
    (save,) = (decision for decision in sim.engine.step(sim.now, [Observed(big)]) if isinstance(decision, Save))
    assert (save.workload.condition(PODS_READY).reason, save.urgent) == ("WaitForStart", False)


def test_a_local_queue_made_anew_counts_only_what_its_new_cluster_queue_holds(sim):
    sim.queue("old", cpu=1)
    sim.queue("new", memory=1, cpu=1)
    sim.submit("early", "old", cpu=1)
    sim.submit("late", "old", cpu=1)
    sim.delete("LocalQueue", "default/old")
    assert sim.apply(objects.local_queue("old", "new")) == ["admit late"]
    for _ in range(2):
        status = sim.engine.status_of("LocalQueue", "default/old")
        assert (status.admitted_workloads, sim.engine.status_of("ClusterQueue", "old").admitted_workloads) == (1, 1)
        assert [(r.name, r.total) for r in status.flavors_usage[0].resources] == [("cpu", "1"), ("memory", "0")]
        sim.restart()
