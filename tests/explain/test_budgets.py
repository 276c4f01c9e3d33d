"""What `kwota explain` says of budgets."""

from dataclasses import replace

from kwota.explain.inquiry import Inquiry
from tests.explain.test_causes import at, explain, state_of
from tests.support.budgets import DAY, HOUR, Budgeted


def test_it_gives_the_hours_and_the_renewal():
    sim = Budgeted(hours=200, period="Week")
    sim.run("first", gpu=7)
    sim.advance(29 * HOUR)
    sim.run("next")
    answer = explain(sim, "next")
    assert (answer.cause.code, answer.estimate.start) == ("BudgetSpent", at(4 * DAY))
    assert answer.cause.summary == "User ann: 203 of 200 GPU-hours spent, renews on Monday."


def test_the_estimate_allows_for_hours_that_will_have_run_out_by_its_turn():
    sim = Budgeted(hours=10, quota=4)
    sim.run("first", gpu=4, hours=3)
    sim.run("next")
    answer = explain(sim, "next")
    assert answer.estimate.start == at(DAY)
    assert "Budget of user ann: 0 of 10 GPU-hours spent, renews at midnight UTC." in answer.cause.details


def test_under_strict_it_says_what_the_job_needs_and_what_is_left():
    sim = Budgeted(hours=10, strict=True)
    sim.run("first", hours=7)
    sim.advance(HOUR)
    sim.run("next", gpu=2, hours=2)
    answer = explain(sim, "next")
    assert answer.cause.summary == (
        "User ann: 1 of 10 GPU-hours spent, renews at midnight UTC. This job could spend 4 GPU-hours before then, "
        "and 3 GPU-hours are left once running jobs are allowed for."
    )
    assert answer.estimate.start == at(22.5 * HOUR)


def test_a_job_that_strict_can_never_allow_is_stuck():
    sim = Budgeted(hours=10, strict=True)
    sim.run("endless")
    assert Inquiry(state_of(sim)).briefs(["default/endless"])["default/endless"].is_stuck


def test_under_evict_a_job_is_warned_before_it_is_submitted_while_it_waits_and_while_it_runs():
    sim = Budgeted(hours=8, quota=4, whenSpent="Evict")
    draft = sim.job("draft", gpu=4)
    [answer] = Inquiry(state_of(sim), [draft]).explain([draft.key])
    warning = "The hours will not last: it is evicted at 02:00:00 UTC (in 2h) if it still runs."
    assert answer.cause.details[-1] == warning
    sim.run("runs", gpu=4)
    sim.run("waits", gpu=2, user="bob")
    assert explain(sim, "runs").cause.details[-1] == warning
    answer = explain(sim, "waits")
    assert answer.cause.details[-1] == "The hours will not last: started now, it would be evicted within 4h."
    assert answer.estimate.start == at(2 * HOUR)


def test_whoever_may_not_read_the_spending_gets_no_guess():
    sim = Budgeted(hours=1)
    sim.spend(1)
    sim.run("next")
    state = replace(state_of(sim), hidden=frozenset(["QueueSpending"]))
    [answer] = Inquiry(state).explain(["default/next"])
    assert "has spent its budget of 1 GPU-hours a day" in answer.cause.summary
    assert answer.estimate.start is None
