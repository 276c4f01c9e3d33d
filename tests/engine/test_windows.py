"""Windows: the quota in force, and who may start before one."""

import pytest

from kwota.api.reports import PodsLarger
from tests.engine.test_slices import grow
from tests.support import objects
from tests.support.sim import Sim
from tests.support.windows import limit, until, window

STRICT = {"queueingStrategy": "StrictFIFO"}
BACKFILL = {"metadata": {"annotations": {"kwota/backfill": "true"}}}
EVERY_ORDER = pytest.mark.parametrize("order", [{}, STRICT, BACKFILL], ids=["best effort", "strict", "backfill"])


@pytest.fixture
def sim():
    return Sim(prompt=True)


def lowered(sim, to, **settings):
    """Queue q has 8 CPUs, and fewer from 100 s until 200 s."""
    sim.queue("q", cpu=8, **settings)
    sim.policy("q", windows=[window(100, 200, cpu=to)])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("cpu", "seconds", "starts"), [(8, 99, True), (8, 100, False), (4, 500, True), (5, 500, False), (8, None, True)]
)
def test_a_job_starts_if_it_ends_in_time_fits_there_too_or_has_no_limit(sim, restart, cpu, seconds, starts):
    lowered(sim, to=4)
    assert not restart or sim.restart() == []
    assert sim.submit("job", "q", spec=limit(seconds), cpu=cpu) == ["admit job"] * starts


def test_a_held_job_is_told_of_the_window_and_starts_as_it_closes(sim):
    lowered(sim, to=0)
    sim.submit("long", "q", spec=limit(500), cpu=1)
    assert sim.reason("long") == (
        "its time limit reaches into window firmware of ClusterQueue q, which leaves it too little cpu of flavor"
        " default from 2026-01-01T00:01:40Z until 2026-01-01T00:03:20Z"
    )
    assert sim.engine.pending_by_blocker("q") == {"ReachesIntoWindow": 1}
    assert until(sim, 199) == []
    assert sim.reason("long") == (
        "it needs more of flavor default than its queue can get until window firmware of ClusterQueue q closes at"
        " 2026-01-01T00:03:20Z"
    )
    assert until(sim, 200) == ["admit long"]


@pytest.mark.parametrize(("seconds", "starts"), [(99, True), (100, False), (None, False)])
def test_it_must_fit_beside_all_that_may_still_run_then(sim, seconds, starts):
    lowered(sim, to=4)
    sim.submit("first", "q", spec=limit(seconds), cpu=3)
    assert sim.submit("second", "q", spec=limit(500), cpu=3) == ["admit second"] * starts
    assert sim.finish("first") == ["admit second"] * (not starts)


def test_it_must_fit_every_window_that_it_reaches(sim):
    sim.queue("q", cpu=8)
    sim.policy("q", windows=[window(300, 400, "deep", cpu=1), window(100, 200, "mild", cpu=6)])
    assert sim.submit("reaches-both", "q", spec=limit(350), cpu=2) == []
    assert sim.submit("reaches-one", "q", spec=limit(250), cpu=2) == ["admit reaches-one"]


@EVERY_ORDER
def test_a_held_job_blocks_nobody_and_keeps_its_place(sim, order):
    lowered(sim, to=4, spec=order)
    sim.submit("held", "q", spec=limit(500), cpu=8)
    assert sim.submit("short", "q", spec=limit(50), cpu=4) == ["admit short"]
    assert sim.submit("endless", "q", cpu=2) == ["admit endless"]
    sim.submit("later", "q", spec=limit(500), cpu=8)
    sim.finish("short", "endless")
    until(sim, 120)
    assert sim.submit("within", "q", spec=limit(500), cpu=4) == ["admit within"]
    sim.finish("within")
    assert until(sim, 200) == ["admit held"]


@pytest.mark.parametrize("order", [STRICT, BACKFILL])
def test_a_head_ceases_to_block_once_its_limit_reaches_into_the_window(sim, order):
    lowered(sim, to=4, spec=order)
    sim.submit("endless", "q", cpu=2)
    sim.submit("head", "q", spec=limit(60), cpu=8)
    assert sim.submit("small", "q", cpu=1) == []
    assert until(sim, 40) == []
    assert until(sim, 41) == ["admit small"]


@EVERY_ORDER
def test_a_held_job_blocks_no_other_of_its_user_under_a_limit(sim, order):
    sim.queue("q", cpu=8, spec=order)
    sim.policy("q", windows=[window(100, 200, cpu=0)], limits=[{"per": "User", "jobs": 1}])
    sim.submit("held", "q", spec=limit(500), user="ada", cpu=1)
    assert sim.submit("short", "q", spec=limit(50), user="ada", cpu=1) == ["admit short"]


def test_a_strict_head_that_lacks_quota_anyway_still_blocks(sim):
    lowered(sim, to=7, spec=STRICT)
    sim.submit("endless", "q", cpu=6)
    sim.submit("head", "q", spec=limit(500), cpu=4)
    assert sim.submit("small", "q", cpu=1) == []
    assert sim.finish("endless") == ["admit head", "admit small"]


def test_a_strict_head_is_judged_by_all_its_pod_sets_together(sim):
    lowered(sim, to=4, spec=STRICT)
    pod_sets = [objects.pod_set({"cpu": 3}, name=name) for name in ("leader", "workers")]
    assert sim.apply(objects.workload("head", "q", sim.now, pod_sets, **limit(500))) == []
    assert sim.submit("small", "q", cpu=1) == ["admit small"]


@EVERY_ORDER
def test_a_held_job_preempts_nobody_and_one_that_fits_without_its_victims_does(sim, order):
    lowered(sim, to=4, within="LowerPriority", spec=order)
    sim.submit("low", "q", cpu=8)
    assert sim.submit("held", "q", 9, spec=limit(500), cpu=5) == []
    told = sim.submit("urgent", "q", 5, spec=limit(500), cpu=4)
    assert told == ["evict low: InClusterQueue", "release low", "admit urgent"]


def test_a_preemptor_that_its_victims_have_delayed_too_long_does_not_start():
    sim = Sim()
    lowered(sim, to=0, within="LowerPriority")
    sim.submit("low", "q", cpu=8)
    assert sim.submit("urgent", "q", 9, spec=limit(90), cpu=8) == ["evict low: InClusterQueue"]
    until(sim, 30)
    assert sim.stopped("low") == ["release low", "admit low"]
    assert "reaches into window" in sim.reason("urgent")


def test_a_preemptor_keeps_its_room_in_the_window_over_a_restart():
    sim = Sim()
    lowered(sim, to=4, within="LowerPriority")
    sim.submit("low", "q", cpu=6)
    sim.submit("urgent", "q", 9, spec=limit(500), cpu=4)
    assert sim.submit("other", "q", spec=limit(500), cpu=1) + sim.restart() == []
    assert sim.stopped("low") == ["release low", "admit urgent"]


@pytest.mark.parametrize(("passes_at", "outcome"), [(40, "admit job"), (41, "release job")])
def test_a_job_is_judged_again_when_its_admission_checks_pass(sim, passes_at, outcome):
    sim.apply(objects.admission_check("gate"))
    lowered(sim, to=0, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}]}})
    assert sim.submit("job", "q", spec=limit(60), cpu=1) == ["reserve job"]
    until(sim, passes_at)
    assert sim.answer("job", gate="Ready") == [outcome]


@pytest.mark.parametrize("has_check", [False, True])
@pytest.mark.parametrize(("pods", "fits"), [(5, True), (6, False)])
def test_a_growth_must_fit_there_at_its_new_size_and_counts_once(sim, has_check, pods, fits):
    sim.apply(objects.admission_check("gate"))
    lowered(sim, to=5, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}] * has_check}})
    sim.submit("a", "q", pods=4, spec=limit(500), cpu=1)
    assert not has_check or sim.answer("a", gate="Ready") == ["admit a"]
    told = grow(sim, "a", "b", pods) + (sim.answer("b", gate="Ready") if has_check else [])
    assert ("admit b" in told, sim["b"].holds("QuotaReserved")) == (fits, fits)


def test_it_takes_another_flavor(sim):
    sim.apply(objects.flavor("spare"))
    sim.queue("q", {"default": {"cpu": 8}, "spare": {"cpu": 8}})
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("short", "q", spec=limit(50), cpu=1)
    sim.submit("long", "q", spec=limit(500), cpu=1)
    assert [sim.flavors(name)["cpu"] for name in ("short", "long")] == ["default", "spare"]


def test_it_starts_with_as_many_pods_as_fit_there(sim):
    lowered(sim, to=5)
    sim.submit("job", "q", pods=8, min_pods=2, spec=limit(500), cpu=1)
    assert sim["job"].status.admission.pod_set_assignments[0].count == 5


@pytest.mark.parametrize(
    ("cpu", "seconds", "told"),
    [(2, 500, []), (3, 500, ["evict late: Outgrown", "release late"]), (3, 50, []), (3, None, [])],
)
def test_pods_that_turn_out_larger_must_fit_there_too(sim, cpu, seconds, told):
    lowered(sim, to=4)
    sim.submit("early", "q", spec=limit(500), cpu=2)
    sim.submit("late", "q", spec=limit(seconds), cpu=1)
    sim.edit("late", "metadata", annotations={"kwota/pod-requests": f'{{"main": {{"cpu": {cpu}}}}}'})
    assert sim.settle(PodsLarger(sim["late"].key, running=False)) == told


def test_it_does_not_migrate_into_a_window():
    sim = Sim(prompt=True, feature_gates={"ConcurrentAdmission": True})
    sim.apply(objects.flavor("spare"))
    migrating = {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}
    sim.queue("q", {"default": {"cpu": 1}, "spare": {"cpu": 1}}, spec=migrating)
    sim.policy("q", windows=[window(100, 200, cpu=0)])
    sim.submit("job", "q", spec=limit(500), cpu=1)
    assert until(sim, 199) == []
    assert until(sim, 200) == ["evict job: FlavorMigration", "release job", "admit job"]


@EVERY_ORDER
def test_a_job_that_only_a_raise_can_hold_waits_for_it_and_blocks_nobody(sim, order):
    sim.queue("q", cpu=8, spec=order)
    sim.policy("q", windows=[window(100, 200, "deadline", cpu=16)])
    sim.submit("large", "q", spec=limit(500), cpu=12)
    assert "until window deadline of ClusterQueue q opens at 2026-01-01T00:01:40Z" in sim.reason("large")
    assert sim.submit("small", "q", cpu=1) == ["admit small"]
    assert until(sim, 100) == ["admit large"]


@pytest.mark.parametrize(("cpu", "is_awaited"), [(16, True), (17, False)])
def test_a_batch_goes_on_to_a_window_only_for_a_job_that_it_can_help(sim, cpu, is_awaited):
    sim.queue("q", cpu=8)
    sim.policy("q", windows=[window(100, 200, cpu=16)])
    sim.submit("huge", "q", cpu=99)
    sim.submit("large", "q", cpu=cpu)
    assert sim.engine.has_deadline == is_awaited


def test_taking_a_window_away_lets_the_held_start(sim):
    lowered(sim, to=0)
    sim.submit("long", "q", spec=limit(500), cpu=1)
    assert sim.delete("QueuePolicy", "q") == ["admit long"]
    assert until(sim, 150) == []


def test_a_window_may_be_given_in_any_time_zone_and_last_for_ever(sim):
    sim.queue("q", cpu=8)
    times = {"from": "2026-01-01T05:01:40+05:00", "until": "9999-12-31T23:59:59-08:00"}
    sim.policy("q", windows=[window(0, 0, cpu=0) | times])
    assert sim.submit("long", "q", spec=limit(500), cpu=1) == []
    assert sim.engine.wake_at.isoformat() == "2026-01-01T00:01:40+00:00"


# In a cohort.


def two_teams(sim, to, ours=4, theirs=4, reclaim="Never"):
    sim.queue("ours", cohort="lab", cpu=ours, reclaim=reclaim)
    sim.queue("theirs", cohort="lab", cpu=theirs)
    sim.policy("ours", windows=[window(100, 200, cpu=to)])


def test_nobody_borrows_what_is_down(sim):
    two_teams(sim, to=1)
    assert sim.submit("before", "theirs", spec=limit(500), cpu=6) == []
    assert "window firmware of ClusterQueue ours" in sim.reason("before")
    until(sim, 100)
    assert sim.submit("during", "theirs", cpu=6) == []
    assert sim.submit("smaller", "theirs", cpu=5) == ["admit smaller"]


def test_a_window_also_holds_those_that_were_in_a_neighbours_line_before_it(sim):
    sim.queue("ours", cohort="lab", cpu=4)
    sim.queue("theirs", cohort="lab", cpu=4)
    sim.submit("running", "theirs", cpu=8)
    sim.submit("long", "theirs", spec=limit(500), cpu=6)
    sim.submit("endless", "theirs", cpu=6)
    sim.policy("ours", windows=[window(100, 200, cpu=0)])
    assert sim.finish("running") == ["admit endless"]


@pytest.mark.parametrize(
    ("ours", "theirs", "most"),
    [
        (4, 4, 4),
        ({"nominal": 4, "borrow": 1}, 4, 1),
        ({"nominal": 4, "borrow": 0}, 4, 0),
        (4, {"nominal": 4, "lend": 2}, 2),
    ],
)
@pytest.mark.parametrize("moment", [0, 100])
def test_the_queue_may_borrow_what_is_still_up_within_the_limits(sim, ours, theirs, most, moment):
    two_teams(sim, 0, ours, theirs)
    until(sim, moment)
    for index in range(5):
        sim.submit(f"job-{index}", "ours", spec=limit(500), cpu=1)
    assert len(sim.running()) == most


@pytest.mark.parametrize(("to", "lent"), [(1, 1), (3, 2), (10, 2)])
def test_a_lending_limit_stays_the_most_that_is_lent(sim, to, lent):
    two_teams(sim, to, ours={"nominal": 4, "lend": 2}, theirs=0)
    until(sim, 100)
    for index in range(5):
        sim.submit(f"job-{index}", "theirs", cpu=1)
    assert len(sim.running()) == lent


def test_a_neighbours_window_never_keeps_a_queue_from_its_own_quota(sim):
    two_teams(sim, to=0)
    sim.submit("endless", "ours", cpu=4)
    assert sim.submit("owner", "theirs", spec=limit(500), cpu=4) == ["admit owner"]
    assert until(sim, 100) == ["evict endless: QueuePolicy", "release endless"]


@pytest.mark.parametrize(("reclaim", "starts"), [("Never", False), ("Any", True)])
def test_only_a_queue_that_reclaims_counts_on_what_it_has_lent(sim, reclaim, starts):
    two_teams(sim, to=2, theirs=0, reclaim=reclaim)
    sim.submit("borrower", "theirs", spec=limit(500), cpu=2)
    assert sim.submit("owner", "ours", spec=limit(500), cpu=2) == ["admit owner"] * starts


def test_the_status_counts_as_borrowed_what_is_beyond_the_windows_quota(sim):
    def borrowed():
        return sim.engine.status_of("ClusterQueue", "ours").flavors_reservation[0].resources[0].borrowed

    two_teams(sim, to=1)
    sim.submit("job", "ours", cpu=3)
    assert (borrowed(), until(sim, 100), borrowed(), until(sim, 200), borrowed()) == ("0", [], "2", [], "0")


# Backfill.


def test_a_start_is_not_promised_where_the_job_would_reach_into_a_window(sim):
    lowered(sim, to=2, spec=BACKFILL)
    sim.submit("running", "q", spec=limit(59), cpu=4)
    sim.submit("head", "q", spec=limit(50), cpu=8)
    assert "start by 2026-01-01T00:03:20Z" in sim.reason("head")
    assert sim.submit("passer", "q", spec=limit(90), cpu=4) == ["admit passer"]


def test_a_start_is_not_promised_on_a_raise_that_will_have_closed(sim):
    sim.queue("q", cpu=8, spec=BACKFILL)
    sim.policy("q", windows=[window(0, 50, cpu=12)])
    sim.submit("first", "q", spec=limit(99), cpu=4)
    sim.submit("second", "q", spec=limit(198), cpu=4)
    sim.submit("head", "q", spec=limit(10), cpu=6)
    assert "start by 2026-01-01T00:03:20Z" in sim.reason("head")


@pytest.mark.parametrize(("cpu", "passes"), [(1, True), (2, False)])
def test_nobody_takes_the_room_that_a_promised_job_needs_in_a_window(sim, cpu, passes):
    lowered(sim, to=5, spec=BACKFILL)
    sim.submit("running", "q", spec=limit(49), cpu=6)
    sim.submit("head", "q", spec=limit(500), cpu=4)
    assert "start by 2026-01-01T00:00:50Z" in sim.reason("head")
    assert sim.submit("passer", "q", spec=limit(500), cpu=cpu) == ["admit passer"] * passes
