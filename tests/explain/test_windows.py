"""What `kwota explain` says of windows. Where it names a time limit, that limit is tried on the engine."""

import pytest

from kwota.explain.inquiry import Inquiry
from tests.explain.test_causes import before_submitting, explain, state_of
from tests.support.sim import Sim
from tests.support.windows import at, limit, until, window

LABEL = "kueue.x-k8s.io/max-exec-time-seconds"


@pytest.fixture
def sim():
    sim = Sim(prompt=True)
    sim.queue("q", cpu=8)
    sim.policy("q", windows=[window(3600, 7200, cpu=2)])
    return sim


def test_it_names_the_limit_that_would_start_now_and_the_start(sim):
    sim.submit("long", "q", spec=limit(4 * 3600), cpu=4)
    answer = explain(sim, "long")
    assert (answer.cause.code, answer.estimate.start) == ("ReachesIntoWindow", at(7200))
    assert answer.cause.summary == (
        "Its time limit reaches into window firmware of ClusterQueue q, from 2026-01-01T01:00:00Z until"
        " 2026-01-01T02:00:00Z: it needs 4 cpu of flavor default, and could get 2 there."
    )
    assert answer.cause.details[0] == "Its time limit is its own, and lets it run for 4h."
    assert (
        answer.cause.remedies[0] == f"With a time limit under 59m59s (the label {LABEL} under 3599) it could start now."
    )
    assert sim.edit("long", "spec", maximum_execution_time_seconds=3599) == ["admit long"]


def test_it_says_that_a_blanket_limit_is_the_queues_default(sim):
    sim.policy("q", windows=[window(3600, 7200, cpu=2)], runTime={"default": "72h"})
    sim.submit("plain", "q", cpu=4)
    assert sim.reason("plain").startswith("its time limit, which is its queue's default, reaches into window firmware")
    assert explain(sim, "plain").cause.details[0] == "Its time limit is its queue's default, and lets it run for 3d."


def test_it_offers_no_limit_that_would_not_start_it(sim):
    sim.submit("running", "q", spec=limit(600), cpu=6)
    sim.submit("long", "q", spec=limit(4 * 3600), cpu=4)
    cause = explain(sim, "long").cause
    assert cause.remedies == ["Wait until the window has closed. It keeps its place in line."]
    assert cause.details[2].endswith("it would end before that, but could still not start now.")
    assert cause.details[3].endswith("can get 2 now: 2 short.")


def test_the_start_comes_before_the_window_closes_if_room_comes_free_in_it(sim):
    sim.submit("running", "q", spec=limit(4999), cpu=2)
    sim.submit("long", "q", spec=limit(4 * 3600), cpu=2)
    assert explain(sim, "long").estimate.start == at(5000)


def test_a_job_that_is_too_large_only_for_now_is_not_stuck(sim):
    until(sim, 4000)
    sim.submit("large", "q", cpu=8)
    assert Inquiry(state_of(sim)).briefs(["default/large"])["default/large"][::2] == ("AwaitsWindow", False)
    assert explain(sim, "large").estimate.start == at(7200)


def test_a_job_that_is_too_large_at_any_time_is_stuck_and_still_told_of_the_window(sim):
    until(sim, 4000)
    cause = before_submitting(sim, "huge", "q", cpu=9).cause
    assert cause.code == "ExceedsQuota"
    assert (
        "Window firmware lowers the quota of ClusterQueue q from 8 to 2 until 02:00:00 UTC (in 53m19s)."
        in cause.details
    )


def test_a_shortage_names_the_open_window_and_ends_with_it(sim):
    until(sim, 4000)
    sim.submit("running", "q", cpu=2)
    sim.submit("next", "q", cpu=1)
    answer = explain(sim, "next")
    assert (answer.cause.code, answer.estimate.start) == ("InsufficientQuota", at(7200))
    assert any(each.startswith("Window firmware lowers the quota") for each in answer.cause.details)


@pytest.mark.parametrize(("seconds", "is_warned"), [(None, True), (9000, False)])
def test_a_job_with_no_limit_is_warned_of_its_eviction(sim, seconds, is_warned):
    warning = "It may be evicted at 01:00:00 UTC (in 59m59s), when window firmware lowers its queue's quota."
    assert (warning in before_submitting(sim, "job", "q", spec=limit(seconds), cpu=2).cause.details) == is_warned


@pytest.mark.parametrize(("seconds", "is_warned"), [(9000, True), (60, False)])
def test_a_job_that_outlasts_a_raise_is_warned_too(sim, seconds, is_warned):
    sim.policy("q", windows=[window(0, 3600, "deadline", cpu=16)])
    sim.submit("job", "q", spec=limit(seconds), cpu=12)
    assert ("when window deadline ceases to raise" in explain(sim, "job").cause.details[-1]) == is_warned


@pytest.mark.parametrize(("seconds", "cpu", "is_warned"), [(9000, 4, True), (9000, 2, False), (3599, 4, False)])
def test_a_job_is_warned_of_a_window_that_was_added_after_its_start(sim, seconds, cpu, is_warned):
    sim.policy("q")
    assert sim.submit("job", "q", spec=limit(seconds), cpu=cpu) == ["admit job"]
    sim.policy("q", windows=[window(3600, 7200, cpu=2)])
    assert any("when window firmware lowers its" in each for each in explain(sim, "job").cause.details) == is_warned
    until(sim, 3600)
    assert ("until window firmware" in (sim.reason("job") or "")) == is_warned


@pytest.mark.parametrize("seconds", [9000, None])
def test_a_borrower_is_warned_of_its_lenders_window_but_not_a_job_within_its_quota(seconds):
    sim = Sim(prompt=True)
    for name in ("lender", "borrower", "modest"):
        sim.queue(name, cohort="all", cpu=4)
    sim.submit("large", "borrower", spec=limit(seconds), cpu=7)
    sim.submit("small", "modest", spec=limit(seconds), cpu=4)
    sim.policy("lender", windows=[window(3600, 7200, cpu=0)])
    warning = "when window firmware lowers the quota of ClusterQueue lender."
    warned = [name for name in ("large", "small") if warning in " ".join(explain(sim, name).cause.details)]
    assert warned == ["large"]
