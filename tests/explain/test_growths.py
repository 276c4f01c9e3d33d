"""What `kwota explain` says of an elastic job that waits to grow."""

from datetime import timedelta

import pytest

from kwota.api.cluster_state import ClusterState
from kwota.explain.inquiry import Inquiry
from tests.engine.test_slices import awaiting_a_check, grow, running


def explained(sim, name):
    state = ClusterState(now=sim.now, config=sim.config, objects=list(sim.store.values()))
    return Inquiry(state).explain([sim[name].key])[0]


@pytest.mark.parametrize(("limit", "starts_in"), [(500, 99), (50, None)])
def test_a_growth_lacks_only_the_difference_and_starts_only_if_its_job_lasts(limit, starts_in):
    sim = running(spec={"maximumExecutionTimeSeconds": limit})
    sim.submit("other", "q", cpu=2, spec={"maximumExecutionTimeSeconds": 100})
    grow(sim, "a", "b", 3)
    answer = explained(sim, "b")
    assert (answer.cause.code, answer.cause.shortfalls[0].missing) == ("InsufficientQuota", "1")
    assert "runs on as Workload a" in answer.cause.details[0]
    assert answer.estimate.start == (starts_in and sim.now + timedelta(seconds=starts_in))


def test_the_growth_of_a_stopped_job_names_the_slice_that_it_waits_for():
    sim = running()
    grow(sim, "a", "b", 9)
    sim.edit("a", "spec", active=False)
    cause = explained(sim, "b").cause
    assert (cause.code, cause.summary) == ("AwaitsPredecessor", "The slice that it replaces, a, is not running.")


def test_a_replaced_slice_says_so_and_its_successor_runs():
    sim = running()
    grow(sim, "a", "b", 3)
    old, new = explained(sim, "a"), explained(sim, "b")
    assert (old.state, "WorkloadSliceReplaced" in old.cause.summary) == ("finished", True)
    assert (new.state, new.cause.details[0]) == ("running", "It holds 3 cpu of flavor default in ClusterQueue q.")


def test_a_growth_that_has_quota_waits_for_its_check_while_its_job_runs():
    sim = awaiting_a_check()
    assert [explained(sim, name).cause.code for name in "ab"] == ["Running", "AdmissionChecks"]
