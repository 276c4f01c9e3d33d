"""What budgets let start and make stop. The clock starts on Thursday, 1 January 2026."""

from datetime import timedelta

import pytest

from kwota.api.workload import EVICTED
from kwota.engine.workload.tracker import WorkloadTracker
from tests.engine.test_slices import grow
from tests.support import objects
from tests.support.budgets import CHECKED, DAY, HOUR, Budgeted, budget, grant
from tests.support.sim import START


def test_a_spent_account_waits_for_the_next_period_while_its_jobs_run_on():
    sim = Budgeted(hours=10)
    sim.run("first", gpu=2)
    assert sim.advance(6 * HOUR) == []
    assert sim.run("second") == []
    assert sim.reason("second") == ("user ann has spent its budget of 10 GPU-hours a day, which renews at midnight UTC")
    assert sim.run("of-another", user="bob") == ["admit of-another"]
    assert sim.run("asks-for-none", gpu=0) == ["admit asks-for-none"]
    assert sim.advance(18 * HOUR - 1) == []
    assert sim.advance(1) == ["admit second"]


@pytest.mark.parametrize(("period", "days"), [("Day", 1), ("Week", 4), ("Month", 31)])
def test_periods_follow_the_calendar(period, days):
    sim = Budgeted(hours=1, period=period)
    sim.spend(1)
    sim.run("next")
    assert sim.engine.status_of("QueuePolicy", "q").budgets[0].renews_at == START + timedelta(days=days)
    assert sim.advance(days * DAY - HOUR - 1) == []
    assert sim.advance(1) == ["admit next"]


@pytest.mark.parametrize(
    ("per", "started"),
    [("User", {"other-user", "neither"}), ("LocalQueue", {"other-queue", "neither"}), ("ClusterQueue", set())],
)
def test_each_account_is_counted_by_itself(per, started):
    sim = Budgeted(hours=1, per=per)
    sim.apply(objects.local_queue("second", "q"))
    sim.spend(1)
    sim.run("other-user", user="bob")
    sim.run("other-queue", queue="second")
    sim.run("neither", user="bob", queue="second")
    assert sim.running() == started


@pytest.mark.parametrize("backfill", ["false", "true"])
def test_a_head_whose_hours_run_out_blocks_nobody_and_keeps_its_place(backfill):
    sim = Budgeted(hours=4, quota=3)
    metadata = {"annotations": {"kwota/backfill": backfill}}
    sim.apply(objects.cluster_queue("q", {"default": sim.quota}, metadata=metadata, queueingStrategy="StrictFIFO"))
    sim.run("first", gpu=2, hours=30)
    sim.run("head", gpu=3)
    assert sim.run("behind", user="bob") == []
    assert sim.advance(2 * HOUR) == ["admit behind"]
    sim.run("later", gpu=3, user="bob")
    sim.advance(22 * HOUR)
    assert sim.finish("first", "behind") == ["admit head"]


def test_a_held_job_preempts_nobody():
    sim = Budgeted(hours=1, quota=1, within="LowerPriority")
    sim.spend(1)
    sim.run("low", user="bob")
    assert sim.run("high", priority=9) == []


def test_evict_stops_the_accounts_jobs_when_the_hours_are_reached():
    sim = Budgeted(hours=6, whenSpent="Evict")
    sim.run("a", gpu=2)
    sim.run("b")
    sim.run("of-another", user="bob")
    assert sim.advance(2 * HOUR - 1) == []
    assert sim.advance(1) == ["evict a: QueuePolicy", "evict b: QueuePolicy"]
    assert "user ann has spent its budget" in sim["a"].condition(EVICTED).message
    assert sim.stopped("a", "b") == ["release a", "release b"]
    sim.finish("of-another")
    assert sim.advance(22 * HOUR) == ["admit a", "admit b"]


def test_hours_that_ran_out_during_an_outage_evict_at_once():
    sim = Budgeted(hours=2, whenSpent="Evict")
    sim.run("a")
    assert sim.kill(down=3 * HOUR) == ["evict a: QueuePolicy"]


def test_a_job_is_not_evicted_for_hours_that_last_exactly_to_the_renewal():
    sim = Budgeted(hours=24, whenSpent="Evict")
    sim.run("a")
    assert sim.advance(3 * DAY) == []
    assert sim.warnings("BudgetWillNotLast") == []


def test_a_job_that_awaits_checks_does_not_start_on_a_spent_budget():
    sim = Budgeted(hours=1, spec=CHECKED)
    assert sim.run("a") == ["reserve a"]
    assert sim.advance(HOUR) == ["release a"]


def test_a_warning_comes_once_as_the_hours_near_their_end():
    sim = Budgeted(hours=10)
    sim.run("a")
    sim.advance(9 * HOUR - 1)
    assert sim.warnings("BudgetNearlySpent") == []
    sim.advance(1)
    sim.run("b")
    message = (
        "The budget is nearly spent for user ann: 9 of 10 GPU-hours spent, renews at midnight UTC. "
        "Once it is, no more jobs start"
    )
    assert sim.warnings("BudgetNearlySpent") == [("q", message), ("a", message)]


def test_under_evict_a_job_is_told_as_soon_as_the_hours_will_not_last():
    sim = Budgeted(hours=10, whenSpent="Evict")
    sim.run("short", hours=2)
    sim.run("long", hours=8)
    assert sim.warnings("BudgetWillNotLast") == []
    sim.run("third", hours=6)
    told = sim.warnings("BudgetWillNotLast")
    assert [name for name, _ in told] == ["long", "third"]
    assert "evicted at about 2026-01-01 04:00 UTC" in told[0][1]


def test_a_grant_adds_hours_to_one_account_for_one_period():
    sim = Budgeted(hours=1)
    sim.spend(1)
    sim.spend(1, user="bob")
    sim.run("a")
    sim.run("b", user="bob")
    assert sim.policy("q", budgets=[budget(hours=1)], grants=[grant(START, hours=2)]) == ["admit a"]
    assert sim.allowance().hours == 3
    sim.advance(DAY)
    assert sim.allowance().hours == 1


def test_a_reset_forgives_once_whatever_restarts_and_edits_follow():
    sim = Budgeted(hours=2)
    sim.spend(2)
    sim.run("a")
    spec = {"budgets": [budget(hours=2)], "grants": [grant(sim.now + timedelta(hours=1), reset=True)]}
    assert sim.policy("q", **spec) == []
    assert sim.advance(HOUR) == ["admit a"]
    sim.advance(HOUR)
    sim.restart()
    sim.delete("QueuePolicy", "q")
    sim.policy("q", **spec)
    assert sim.allowance().spent == 1


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"per": "LocalQueue", "hours": 1}, "there is no budget of gpu per LocalQueue"),
        ({}, "needs hours or reset"),
    ],
)
def test_a_grant_that_could_have_no_effect_is_named(fields, problem):
    sim = Budgeted(hours=1)
    sim.policy("q", budgets=[budget(hours=1)], grants=[grant(START, **fields)])
    assert sim.engine.status_of("QueuePolicy", "q").conditions[1].message.endswith(f"spec.grants[0]: {problem}")


def test_the_status_says_what_was_spent_and_stays_as_it_is_until_the_next_record():
    sim = Budgeted(hours=2)
    sim.spend(2)
    sim.spend(1, user="bob")
    sim.run("a", user="bob")
    sim.store_spending()
    [status] = sim.engine.status_of("QueuePolicy", "q").budgets
    assert (status.spent_hours, status.spent_accounts) == (3, 1)
    sim.advance(60)
    assert sim.engine.status_of("QueuePolicy", "q").budgets == (status,)


def test_no_hours_at_all_keep_no_simulation_going():
    sim = Budgeted(hours=0)
    assert sim.run("a") == []
    assert not sim.engine.has_deadline


def test_an_elastic_job_does_not_grow_on_a_spent_budget():
    sim = Budgeted(hours=1)
    sim.run("a")
    sim.advance(HOUR)
    assert grow(sim, "a", "b", 2) == []
    assert sim.running() == {"a"}


class TestStrict:
    def test_a_job_starts_only_if_the_hours_cover_it_and_all_that_run(self):
        sim = Budgeted(hours=10, strict=True)
        assert sim.run("a", gpu=2, hours=3) == ["admit a"]
        assert sim.run("b", hours=5) == []
        assert sim.run("c", hours=4) == ["admit c"]
        sim.advance(HOUR)
        assert sim.end("c") == []
        assert sim.end("a") == ["admit b"]

    def test_the_manuals_example(self):
        sim = Budgeted(hours=10, strict=True)
        for name, gpu, hours in (("a", 2, 3), ("b", 1, 5), ("c", 1, None), ("d", 1, 21)):
            sim.run(name, gpu=gpu, hours=hours)
        assert sim.engine.pending_by_blocker("q") == {"BudgetTooLow": 1, "BudgetNeedsTimeLimit": 1, "ExceedsBudget": 1}
        sim.advance(3 * HOUR - 1)
        sim.now += timedelta(seconds=1)
        assert sim.end("a") + sim.advance(17 * HOUR - 1) == []
        assert sim.advance(1) == ["admit b"]

    def test_only_what_falls_in_this_period_counts_against_it(self):
        sim = Budgeted(hours=10, strict=True)
        sim.spend(7)
        assert sim.run("a", hours=8) == []
        assert sim.advance(14 * HOUR - 1) == []
        assert sim.advance(1) == ["admit a"]

    def test_a_job_that_ends_early_brings_that_time_forward(self):
        sim = Budgeted(hours=10, strict=True)
        sim.run("a", hours=9)
        sim.run("b", hours=8)
        sim.advance(4 * HOUR)
        assert sim.end("a") == []
        assert sim.advance(14 * HOUR - 1) == []
        assert sim.advance(1) == ["admit b"]

    def test_the_next_period_is_not_overspent_either(self):
        sim = Budgeted(hours=10, strict=True)
        sim.advance(23 * HOUR)
        assert sim.run("a", gpu=2, hours=5) == ["admit a"]
        assert sim.run("b", hours=4) == []

    @pytest.mark.parametrize(("hours", "code"), [(None, "BudgetNeedsTimeLimit"), (21, "ExceedsBudget")])
    def test_a_job_that_can_never_start_says_so(self, hours, code):
        sim = Budgeted(hours=10, strict=True)
        assert sim.run("a", hours=hours) == []
        assert (sim.engine.pending_by_blocker("q"), sim.engine.has_deadline) == ({code: 1}, False)

    def test_a_job_that_may_shrink_starts_with_the_pods_that_are_covered(self):
        sim = Budgeted(hours=10, strict=True)
        sim.run("a", hours=3, pods=6, min_pods=2)
        assert sim["a"].status.admission.pod_set_assignments[0].count == 3

    def test_a_growth_pays_for_what_it_adds_until_the_jobs_own_deadline(self):
        sim = Budgeted(hours=10, strict=True, spec=CHECKED)
        sim.run("a", hours=4)
        sim.answer("a", nodes="Ready")
        sim.advance(2 * HOUR)
        assert grow(sim, "a", "too-large", 5) == []
        sim.delete("Workload", "default/too-large")
        assert grow(sim, "a", "b", 4) == ["reserve b"]
        assert sim.answer("b", nodes="Ready") == ["admit b"]

    def test_a_preemptor_keeps_its_hours_while_its_victim_stops(self):
        sim = Budgeted(hours=10, strict=True, quota=3, within="LowerPriority")
        sim.run("victim", gpu=2, hours=1, user="bob")
        assert sim.run("high", gpu=2, hours=4, priority=9) == ["evict victim: InClusterQueue"]
        assert sim.run("small", hours=3) == []
        assert sim.stopped("victim") == ["release victim", "admit high"]

    def test_waiting_for_checks_cannot_eat_the_hours_of_a_job_that_runs(self):
        sim = Budgeted(hours=10, strict=True, spec=CHECKED)
        sim.run("runs", hours=8)
        sim.answer("runs", nodes="Ready")
        sim.run("waits", hours=1)
        assert sim.advance(HOUR) == []
        assert sim.advance(1) == ["release waits"]

    def test_the_end_of_a_job_costs_the_same_however_many_are_held(self, monkeypatch):
        sim = Budgeted(hours=2.5, strict=True)
        sim.apply(*[sim.job(f"j{n}", hours=1) for n in range(300)])
        update, updates = WorkloadTracker.update, []
        monkeypatch.setattr(WorkloadTracker, "update", lambda *args: (updates.append(1), update(*args)))
        assert sim.end("j0") == ["admit j2"]
        assert len(updates) < 80

    def test_a_covered_job_far_down_starts_if_those_before_it_lack_quota(self):
        sim = Budgeted(hours=10, strict=True, quota=2)
        sim.run("first", hours=10)
        sim.run("other", user="bob", hours=9)
        sim.apply(*[sim.job(f"large-{n}", gpu=2, hours=5) for n in range(40)], sim.job("small", hours=1))
        assert sim.end("first") == ["admit small"]
