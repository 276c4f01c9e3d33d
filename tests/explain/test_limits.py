"""What `kwota explain` says of limits and run times."""

import pytest

from kwota.explain.inquiry import Inquiry
from tests.explain.test_causes import at, before_submitting, explain, limit, state_of
from tests.support.sim import Sim


@pytest.fixture
def sim():
    sim = Sim()
    sim.queue("q", gpu=16)
    sim.policy("q", limits=[{"per": "User", "resources": {"gpu": 8}}])
    return sim


def test_it_gives_the_numbers_and_the_end_of_the_users_own_job(sim):
    sim.submit("mine", "q", gpu=8, user="ann", spec=limit(600))
    sim.submit("theirs", "q", gpu=4, user="bob", spec=limit(60))
    sim.submit("next", "q", gpu=2, user="ann")
    answer = explain(sim, "next")
    assert answer.cause.summary == "User ann holds 8 of the 8 gpu that its limit allows, and this job needs 2."
    assert (answer.cause.code, answer.estimate.start) == ("AtLimit", at(601))


def test_with_no_estimate_it_names_only_the_users_own_jobs(sim):
    sim.submit("mine", "q", gpu=8, user="ann")
    sim.submit("theirs", "q", gpu=4, user="bob")
    estimate = before_submitting(sim, "next", "q", gpu=2, user="ann").estimate
    assert estimate.start is None
    assert "mine" in estimate.reason
    assert "theirs" not in estimate.reason


def test_the_estimate_counts_on_default_time_limits(sim):
    sim.policy("q", limits=[{"per": "User", "jobs": 1}], runTime={"default": "1h"})
    for name in ("first", "second", "third"):
        sim.submit(name, "q", gpu=1, user="ann")
    answer = explain(sim, "third")
    assert answer.cause.summary == "User ann runs 1 of the 1 job that its limit allows."
    assert answer.estimate.start == at(7201)


@pytest.mark.parametrize(("gpu", "seconds", "code"), [(9, 60, "ExceedsLimit"), (1, 3601, "ExceedsRunTime")])
def test_a_job_that_can_never_be_allowed_is_stuck(sim, gpu, seconds, code):
    sim.policy("q", limits=[{"per": "User", "resources": {"gpu": 8}}], runTime={"max": "1h"})
    sim.submit("greedy", "q", gpu=gpu, user="ann", spec=limit(seconds))
    brief = Inquiry(state_of(sim)).briefs(["default/greedy"])["default/greedy"]
    assert (brief.code, brief.is_stuck) == (code, True)
