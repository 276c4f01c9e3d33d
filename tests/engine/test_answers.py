"""What a check, a user or the clock says of a Workload takes effect in every state."""

import pytest

from kwota.api.config import RequeuingStrategy, WaitForPodsReady
from kwota.api.reports import JobOnHold
from kwota.api.status import is_on_hold
from kwota.api.workload import EVICTED
from tests.support import objects
from tests.support.sim import Sim, minutes

CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}]}}
STATES = ["waiting", "reserved", "running", "stopping"]


def checked(state):
    """Workload `a` is in that state. Any `rival` has the quota, or is about to."""
    sim = Sim()
    sim.apply(objects.admission_check("gate"))
    sim.queue("q", within="LowerPriority", spec=CHECKED, cpu=1)
    sim.submit("a", "q", cpu=1)
    if state != "reserved":
        sim.answer("a", gate="Ready")
    if state in ("waiting", "stopping"):
        sim.submit("rival", "q", 9, cpu=1)
    if state == "waiting":
        sim.stopped("a")
    return sim


def clear_the_way(sim):
    sim.stopped("a")
    if "default/rival" in sim.driver.workloads:
        sim.finish("rival")


def gate(sim):
    return sim["a"].status.admission_checks[0].state


@pytest.mark.parametrize("state", STATES)
def test_a_rejection_deactivates_until_a_user_says_otherwise(state):
    sim = checked(state)
    sim.answer("a", gate="Rejected")
    clear_the_way(sim)
    assert (sim["a"].spec.active, sim["a"].status.admission) == (False, None)
    assert sim["a"].condition(EVICTED).reason == "DeactivatedDueToAdmissionCheck"
    assert sim.edit("a", "spec", active=True) == ["reserve a"]
    assert gate(sim) == "Pending"


@pytest.mark.parametrize("state", STATES)
def test_a_retry_queues_again_after_its_delay_with_a_fresh_check(state):
    sim = checked(state)
    sim.answer("a", delay=60, gate="Retry")
    clear_the_way(sim)
    assert sim.restart() + sim.advance(58) == []
    assert sim.advance(2) == ["reserve a"]
    assert gate(sim) == "Pending"


@pytest.mark.parametrize("state", ["waiting", "stopping"])
def test_a_late_ready_does_not_count_for_the_next_try(state):
    sim = checked(state)
    sim.answer("a", gate="Ready")
    clear_the_way(sim)
    assert sim["a"].status.admission
    assert (sim.running(), gate(sim)) == (set(), "Pending")


def test_a_ready_goes_with_a_reservation_that_a_stopped_queue_takes_back(sim):
    both = {"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}, {"name": "slow"}]}}
    sim.apply(objects.admission_check("gate"), objects.admission_check("slow"))
    sim.queue("q", spec=both, cpu=1)
    sim.submit("a", "q", cpu=1)
    sim.answer("a", gate="Ready")
    assert sim.queue("q", spec=both | {"stopPolicy": "Hold"}, cpu=1) == ["release a"]
    assert sim.queue("q", spec=both, cpu=1) + sim.answer("a", slow="Ready") == ["reserve a"]


def test_a_workload_with_no_time_left_is_deactivated_before_it_can_preempt(sim):
    sim.queue("q", within="LowerPriority", cpu=2)
    sim.submit("timed", "q", 5, cpu=2, spec={"maximumExecutionTimeSeconds": 60})
    sim.submit("urgent", "q", 9, cpu=1)
    sim.submit("healthy", "q", cpu=1)
    sim.advance(60)
    sim.stopped("timed")
    assert sim.finish("urgent") == []
    assert sim.running() == {"healthy"}
    assert sim["timed"].condition(EVICTED).reason == "DeactivatedDueToMaximumExecutionTimeExceeded"


def test_a_job_on_hold_stays_so_when_it_is_stopped_and_resumed(sim):
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("idle", "q", 9, cpu=1)
    sim.settle(JobOnHold(sim["idle"].key, True))
    sim.submit("busy", "q", cpu=1)
    sim.edit("idle", "spec", active=False)
    assert sim.edit("idle", "spec", active=True) + sim.restart() == []
    assert is_on_hold(sim["idle"])


def test_a_preempted_job_that_a_user_then_stops_says_that_it_is_deactivated():
    sim = Sim(prompt=True)
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("a", "q", cpu=1)
    sim.submit("urgent", "q", 9, cpu=1)
    sim.edit("a", "spec", active=False)
    assert "deactivated" in sim.reason("a")
    assert "Preempted" not in sim.reason("a")


@pytest.mark.parametrize("by_its_own_controller", [False, True])
def test_those_it_blocked_go_before_a_job_whose_pods_outlasted_its_back_off(by_its_own_controller):
    strategy = RequeuingStrategy(timestamp="Creation", backoff_base_seconds=1)
    rules = WaitForPodsReady(timeout=minutes(1), block_admission=True, requeuing_strategy=strategy)
    sim = Sim(wait_for_pods_ready=rules)
    sim.queue("q", cpu=2)
    sim.submit("stuck", "q", cpu=1)
    sim.submit("blocked", "q", cpu=1)
    assert sim.advance(90) == ["evict stuck: PodsReadyTimeout"]
    if by_its_own_controller:
        assert sim.edit("stuck", "status", admission=None)[-1:] == ["admit blocked"]
    else:
        assert sim.stopped("stuck") == ["release stuck", "admit blocked"]
    assert sim.ready("blocked") + sim.advance(2) == ["admit stuck"]
