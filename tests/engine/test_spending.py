"""What was spent is never lost, and never counted twice."""

import random
import uuid
from datetime import timedelta

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.reports import PodsReclaimed
from kwota.api.spending import SpendingRow, pack, unpack
from kwota.api.spending_gate import SpendingGate
from kwota.api.workload import ReclaimablePod
from tests.engine.test_slices import grow
from tests.support.budgets import CHECKED, DAY, HOUR, Budgeted, budget

RECORD = ("QueueSpending", "q")


@pytest.mark.parametrize("recorded_after", [None, 0, 1, 2, 3])
def test_a_kill_changes_nothing_whenever_the_last_record_was_written(recorded_after):
    sim = Budgeted(hours=100)
    sim.run("runs", gpu=2)
    sim.run("ends")
    for hour in range(4):
        if hour == 2:
            sim.end("ends")
        if hour == recorded_after:
            sim.store_spending()
        sim.advance(HOUR)
    for _ in range(2):
        sim.kill()
        assert sim.allowance().spent == 2 * 4 + 2


def test_quota_that_is_held_through_an_outage_is_charged_to_the_periods_that_it_falls_in():
    sim = Budgeted(hours=100)
    sim.policy("q", budgets=[budget(hours=100, period=period) for period in ("Day", "Week", "Month")])
    sim.run("a")
    sim.kill(down=5 * DAY + HOUR)
    assert [each.spent for each in sim.engine.inspector.allowances("q")] == [1, 25, 121]


def test_a_leader_whose_clock_is_behind_counts_no_moment_twice():
    sim = Budgeted(hours=100)
    sim.run("a")
    sim.advance(2 * HOUR)
    sim.store_spending()
    sim.kill(down=-HOUR)
    sim.advance(2 * HOUR)
    assert sim.allowance().spent == 3


@pytest.mark.parametrize("is_admitted", [False, True])
def test_two_slices_are_charged_as_the_larger(is_admitted):
    sim = Budgeted(hours=100, spec=CHECKED)
    sim.run("a", pods=2)
    sim.answer("a", nodes="Ready")
    sim.advance(HOUR - 1)
    grow(sim, "a", "b", 3)
    sim.advance(HOUR)
    if is_admitted:
        sim.answer("b", nodes="Ready")
    sim.advance(HOUR)
    assert sim.allowance().spent == 2 + 3 + 3
    sim.kill()
    assert sim.allowance().spent == 2 + 3 + 3


def test_pods_that_are_done_cost_nothing_more():
    sim = Budgeted(hours=100)
    sim.run("a", pods=3)
    sim.advance(HOUR)
    sim.settle(PodsReclaimed("default/a", (ReclaimablePod(name="main", count=2),)))
    sim.advance(HOUR)
    assert sim.allowance().spent == 3 + 1


@pytest.mark.parametrize(
    ("edit", "account"),
    [
        ({"hours": 7}, "ann"),
        ({"period": "Month"}, "ann"),
        ({"per": "LocalQueue"}, "default/q"),
        ({"per": "ClusterQueue"}, ""),
    ],
)
@pytest.mark.parametrize("is_recreated", [False, True])
def test_an_edit_of_the_policy_finds_what_was_spent(edit, account, is_recreated):
    sim = Budgeted(hours=5)
    sim.spend(2)
    if is_recreated:
        sim.delete("QueuePolicy", "q")
        sim.restart()
    sim.policy("q", budgets=[budget(hours=5) | edit])
    assert sim.allowance(account, edit.get("per", "User")).spent == 2


def test_a_new_budget_counts_running_jobs_from_then_on():
    sim = Budgeted(hours=5)
    sim.run("a")
    sim.advance(HOUR)
    sim.policy("q", budgets=[budget(hours=5, resource="cpu")])
    sim.advance(HOUR)
    assert str(sim.allowance()) == "1 of 5 CPU-hours spent, renews at midnight UTC"


def test_accounts_of_past_periods_leave_the_record():
    sim = Budgeted(hours=5)
    sim.spend(2)
    sim.store_spending()
    assert SpendingRow("User", "ann", "gpu", 7200, 7200, 7200) in unpack(sim.store[RECORD].spec.accounts)
    sim.advance(32 * DAY)
    sim.store_spending()
    assert sim.store[RECORD].spec.accounts == ""


def test_a_record_that_cannot_be_read_is_reported_and_stops_nothing():
    sim = Budgeted(hours=5)
    record = sim.store[RECORD]
    sim.driver.objects[RECORD] = replace(record, spec=replace(record.spec, accounts="bm9uc2Vuc2U="))
    sim.kill()
    assert "spec.accounts: cannot be read" in sim.warnings("SpendingUnreadable")[0][1]
    assert sim.run("a") == ["admit a"]


def test_ten_thousand_users_with_long_names_and_two_resources_fit_in_an_object():
    pick = random.Random(1)
    names = [f"https://login.example.com/realms/research#{uuid.UUID(int=pick.getrandbits(128))}" for _ in range(10_000)]
    rows = [
        SpendingRow("User", name, resource, *(pick.randrange(most) for _ in range(3)))
        for name in names
        for resource, most in (("cpu", 10**11), ("nvidia.com/gpu", 10**8))
    ]
    packed = pack(rows)
    assert len(packed) < 2**20
    assert set(unpack(packed)) == set(rows)


class TestGate:
    @pytest.fixture
    def sim(self):
        sim = Budgeted(hours=100)
        sim.run("a", pods=2)
        sim.edit("a", "metadata", finalizers=(keys.IN_USE,))
        sim.advance(HOUR)
        self.gate, self.stored = SpendingGate(sim.engine.inspector.has_budgets), sim["a"]
        self.gate.note_stored(sim.store[RECORD])
        return sim

    def passes_only_after_a_record(self, sim, wanted):
        wait = self.gate.wait_for(self.stored, wanted, sim.now)
        sim.store_spending()
        self.gate.note_stored(sim.store[RECORD])
        assert self.gate.wait_for(self.stored, wanted, sim.now + timedelta(seconds=5)) is None
        return wait

    def test_a_release_waits(self, sim):
        sim.edit("a", "spec", active=False)
        assert self.gate.wait_for(self.stored, sim["a"], sim.now) is None  # evicted, and still holding
        sim.stopped("a")
        assert self.passes_only_after_a_record(sim, sim["a"]).frees_quota

    def test_a_shrink_waits(self, sim):
        sim.settle(PodsReclaimed("default/a", (ReclaimablePod(name="main", count=1),)))
        assert self.passes_only_after_a_record(sim, sim["a"])

    def test_the_end_of_a_job_does_not_wait_but_its_finalizer_does(self, sim):
        sim.end("a")
        assert self.gate.wait_for(self.stored, sim["a"], sim.now) is None
        self.stored = sim["a"]
        bare = replace(self.stored, metadata=replace(self.stored.metadata, finalizers=()))
        assert not self.passes_only_after_a_record(sim, bare).frees_quota

    def test_an_admission_does_not_wait(self, sim):
        pending = replace(self.stored, status=type(self.stored.status)())
        assert self.gate.wait_for(pending, self.stored, sim.now) is None

    def test_nothing_waits_in_a_queue_without_a_budget(self, sim):
        released = replace(self.stored, status=type(self.stored.status)())
        assert SpendingGate(lambda _: False).wait_for(self.stored, released, sim.now) is None
