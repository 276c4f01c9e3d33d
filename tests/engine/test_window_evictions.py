"""Who is evicted when a window that lowers quota opens, or one that raises it closes."""

import pytest

from kwota.api.config import FairSharingConfig
from kwota.api.workload import EVICTED
from tests.support import objects
from tests.support.sim import Sim
from tests.support.windows import at, limit, until, window

BY_SHARE = FairSharingConfig(preemption_strategies=("LessThanInitialShare",))


def evicted(told):
    return {line.split()[1].rstrip(":") for line in told if line.startswith("evict")}


def states(sim):
    return [each.state for each in sim.engine.status_of("QueuePolicy", "q").windows]


def test_victims_go_in_victim_order_and_none_that_can_be_spared(sim):
    sim.queue("q", cpu=10)
    sim.policy("q", windows=[window(100, 200, cpu=7)])
    for name, priority, cpu in (("old", 1, 3), ("new", 1, 3), ("lowest", 0, 1), ("high", 5, 3)):
        sim.submit(name, "q", priority, cpu=cpu)
    assert until(sim, 99) == []
    assert until(sim, 100) == ["evict new: QueuePolicy"]
    assert sim["new"].condition(EVICTED).message == (
        "The window firmware of ClusterQueue q lowers the quota of flavor default until 2026-01-01T00:03:20Z"
    )
    assert sim.restart() + sim.stopped("new") == ["release new"]
    assert until(sim, 200) == ["admit new"]


def test_only_those_that_hold_what_is_lowered_go(sim):
    sim.apply(objects.flavor("gpus"))
    sim.queue("q", {"default": {"cpu": 8}, "gpus": {"example.com/gpu": 2}})
    sim.policy("q", windows=[window(100, 200, flavor="gpus", **{"example.com/gpu": 0})])
    sim.submit("with", "q", 9, cpu=1, **{"example.com/gpu": 1})
    sim.submit("without", "q", 0, cpu=1)
    assert evicted(until(sim, 100)) == {"with"}


def test_quota_that_is_on_its_way_back_counts_as_free(sim):
    sim.queue("q", cpu=8)
    sim.policy("q", windows=[window(100, 200, cpu=4)])
    sim.submit("ends", "q", 9, spec=limit(99), cpu=4)
    sim.submit("stays", "q", cpu=4)
    assert evicted(until(sim, 100)) == {"ends"}


def test_a_nominee_gives_way_before_any_job_that_runs(sim):
    sim.queue("q", cpu=8, within="LowerPriority")
    sim.policy("q", windows=[window(100, 200, cpu=4)])
    sim.submit("stays", "q", 1, cpu=2)
    sim.submit("victim", "q", 0, cpu=6)
    sim.submit("nominee", "q", 9, cpu=6)
    assert until(sim, 100) + sim.stopped("victim") == ["release victim"]


def test_a_job_within_its_minimum_run_time_goes_last(sim):
    sim.queue("q", cpu=3, spec={"metadata": {"annotations": {"kwota/min-runtime": "1m"}}})
    sim.policy("q", windows=[window(100, 110, "first", cpu=1), window(110, 120, "second", cpu=0)])
    sim.submit("old", "q", 9, cpu=1)
    until(sim, 90)
    sim.submit("young", "q", cpu=1)
    assert (evicted(until(sim, 100)), evicted(until(sim, 110))) == ({"old"}, {"young"})


def test_a_job_that_awaits_its_checks_just_loses_its_quota(sim):
    sim.apply(objects.admission_check("gate"))
    sim.queue("q", cpu=1, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}]}})
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("job", "q", cpu=1)
    assert until(sim, 100) == ["evict job: QueuePolicy", "release job"]


def test_borrowers_go_and_no_queue_that_is_within_its_quota(sim):
    for name in ("q", "borrower", "modest"):
        sim.queue(name, cohort="lab", cpu=2)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("kept", "borrower", 5, cpu=2)
    sim.submit("on-loan", "borrower", 5, cpu=2)
    sim.submit("lowest", "modest", 0, cpu=2)
    assert evicted(until(sim, 100)) == {"on-loan"}


def test_a_branch_that_is_within_its_quota_gives_no_victim(sim):
    sim.apply(objects.cohort("left", parent="lab"), objects.cohort("right", parent="lab"))
    sim.queue("q", cohort="left", cpu=2)
    sim.queue("owner", cohort="right", cpu=2)
    sim.queue("guest", cohort="right", cpu=0)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("ours", "q", 9, cpu=2)
    sim.submit("guests", "guest", 0, cpu=2)
    assert evicted(until(sim, 100)) == {"ours"}


@pytest.mark.parametrize(("borrow", "victims"), [(None, set()), (1, {"second"}), (0, {"first", "second"})])
def test_the_queues_jobs_go_on_as_borrowers_as_far_as_they_may(sim, borrow, victims):
    sim.queue("q", cohort="lab", cpu={"nominal": 2, "borrow": borrow})
    sim.queue("idle", cohort="lab", cpu=4)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("first", "q", cpu=1)
    sim.submit("second", "q", cpu=1)
    assert evicted(until(sim, 100)) == victims


@pytest.mark.parametrize(("fair_sharing", "victim"), [(None, "small"), (BY_SHARE, "large-2")])
def test_with_fair_sharing_the_highest_share_gives_the_victim(fair_sharing, victim):
    sim = Sim(fair_sharing=fair_sharing)
    for name, cpu in (("q", 4), ("large", 0), ("small", 0)):
        sim.queue(name, cohort="lab", cpu=cpu)
    sim.policy("q", windows=[window(100, 200, cpu=3)])
    for index in range(3):
        sim.submit(f"large-{index}", "large", cpu=1)
    sim.submit("small", "small", cpu=1)
    assert evicted(until(sim, 100)) == {victim}


def test_a_window_that_is_open_as_it_is_added_evicts_at_once(sim):
    sim.queue("q", cpu=1)
    sim.submit("job", "q", spec=limit(500), cpu=1)
    assert sim.policy("q", windows=[window(0, 200, cpu=0)]) == ["evict job: QueuePolicy"]


@pytest.mark.parametrize(("back_at", "victims"), [(150, {"job"}), (200, set())])
def test_a_controller_that_missed_the_opening_evicts_while_the_window_lasts(sim, back_at, victims):
    sim.queue("q", cpu=1)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("job", "q", cpu=1)
    sim.now = at(back_at)
    assert evicted(sim.restart()) == victims


def test_an_eviction_that_was_not_stored_is_decided_again(sim):
    sim.queue("q", cpu=1)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("job", "q", cpu=1)
    running = sim["job"]
    until(sim, 100)
    assert sim.apply(running) == ["evict job: QueuePolicy"]


@pytest.fixture
def raised(sim):
    """Queue q has 2 CPUs, and from 100 s until 200 s it has 4. Its jobs use them all."""
    sim.queue("q", cpu=2)
    sim.policy("q", windows=[window(100, 200, "deadline", cpu=4)])
    sim.submit("usual", "q", cpu=2)
    sim.submit("extra", "q", spec=limit(500), cpu=2)
    assert (states(sim), until(sim, 100), states(sim)) == (["Upcoming"], ["admit extra"], ["Open"])
    sim.store_statuses()
    return sim


def test_a_raise_is_over_once_what_no_longer_fits_has_stopped(raised):
    assert (until(raised, 200), states(raised)) == (["evict extra: QueuePolicy"], ["Closing"])
    assert (raised.stopped("extra"), states(raised)) == (["release extra"], ["Over"])


def test_a_controller_that_missed_the_end_of_a_raise_evicts_when_it_is_back(raised):
    raised.now = at(500)
    assert raised.restart() == ["evict extra: QueuePolicy"]


def test_a_raise_that_is_over_does_not_make_an_edit_evict(raised):
    until(raised, 200)
    raised.stopped("extra")
    raised.store_statuses()
    assert raised.queue("q", cpu=1) + raised.restart() == []


def test_a_raise_that_ended_before_its_policy_was_made_evicts_nobody(sim):
    sim.queue("q", cpu=2)
    sim.submit("job", "q", cpu=2)
    sim.queue("q", cpu=1)
    until(sim, 300)
    late = objects.queue_policy("q", {"creationTimestamp": sim.now}, windows=[window(100, 200, cpu=4)])
    assert sim.apply(late) == []


def test_a_raise_that_is_cut_short_evicts_and_one_that_is_removed_does_not(raised):
    assert raised.policy("q") == []
    assert raised.policy("q", windows=[window(100, 200, "deadline", cpu=4)]) + until(raised, 150) == []
    assert raised.policy("q", windows=[window(100, 150, "deadline", cpu=4)]) == ["evict extra: QueuePolicy"]


def test_one_raise_that_follows_another_evicts_nobody(raised):
    assert raised.policy("q", windows=[window(100, 200, "a", cpu=4), window(200, 300, "b", cpu=4)]) == []
    assert (until(raised, 299), states(raised)) == ([], ["Over", "Open"])
