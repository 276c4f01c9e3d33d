"""Backfill and the minimum run time."""

import random
from datetime import timedelta

import pytest

from kwota.api.workload import ADMITTED
from kwota.engine.blockers import NoFit
from tests.support import objects
from tests.support.sim import Sim

BACKFILL = {"metadata": {"annotations": {"kwota/backfill": "true"}}}
PROTECTED = {"metadata": {"annotations": {"kwota/min-runtime": "10m"}}}


def limit(seconds):
    return {"maximumExecutionTimeSeconds": seconds}


@pytest.fixture
def blocked(sim):
    """At 101 s the large job can have 7 of the 8 CPUs."""
    sim.queue("q", cohort="lab", cpu=8, spec=BACKFILL)
    sim.submit("running", "q", spec=limit(100), cpu=4)
    sim.submit("large", "q", cpu=7)
    return sim


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("cpu", "seconds", "passes"), [(4, 98, True), (4, 99, False), (1, None, True), (2, None, False)]
)
def test_a_job_passes_only_if_it_ends_in_time_or_takes_spare_room(blocked, restart, cpu, seconds, passes):
    assert not restart or blocked.restart() == []
    assert "start by 2026-01-01T00:01:41Z" in blocked.reason("large")
    assert blocked.submit("small", "q", spec=limit(seconds), cpu=cpu) == ["admit small"] * passes


def test_borrowers_respect_a_reservation_and_owners_need_not(blocked):
    blocked.queue("guest", cohort="lab", cpu=0)
    assert blocked.submit("borrower", "guest", 99, cpu=2) == []
    blocked.queue("owner", cohort="lab", cpu=1)
    assert blocked.submit("own", "owner", cpu=1) == ["admit own"]


def test_a_job_that_can_never_fit_reserves_nothing(sim):
    sim.queue("q", cpu=4, spec=BACKFILL)
    sim.submit("impossible", "q", cpu=5)
    assert sim.submit("small", "q", cpu=4) == ["admit small"]


def test_a_stream_of_jobs_without_limits_cannot_starve_the_head(sim):
    sim.queue("q", cpu=8, spec=BACKFILL)
    sim.submit("endless", "q", cpu=4)
    sim.submit("large", "q", cpu=6)
    assert [sim.submit(name, "q", cpu=2) for name in "ab"] == [["admit a"], []]
    assert sim.finish("endless") == ["admit large"]


def test_a_job_takes_another_flavor_rather_than_wait_for_a_reservation(sim):
    sim.apply(objects.flavor("spare"))
    sim.queue("q", {"default": {"cpu": 8}, "spare": {"cpu": 2}}, spec=BACKFILL)
    sim.submit("running", "q", spec=limit(100), cpu=4)
    sim.submit("large", "q", cpu=8)
    sim.submit("small", "q", cpu=2)
    assert sim.flavors("small") == {"cpu": "spare"}


@pytest.mark.parametrize("seed", range(25))
def test_no_backfilled_job_ever_delays_a_reservation(seed):
    pick, sim = random.Random(seed), Sim()
    sim.apply(objects.flavor("spot"))
    sim.queue("q", {name: {"cpu": 8, "gpu": 4} for name in ["default", "spot"][: seed % 2 + 1]}, "lab", spec=BACKFILL)
    sim.queue("guest", cohort="lab", cpu=0, gpu=0)
    lengths, promised, passed = {}, {}, 0

    def started(name):
        return sim[name].condition(ADMITTED).last_transition_time

    while len(lengths) < 40 or sim.running():
        sim.now += timedelta(seconds=1)
        ended = [name for name in sorted(sim.running()) if started(name) + lengths[name] <= sim.now]
        sim.settle(*map(sim.ending, ended))
        if len(lengths) < 40 and pick.random() < 0.85:
            name, seconds = f"w{len(lengths)}", pick.randint(1, 12)
            lengths[name] = timedelta(seconds=pick.choice([seconds, pick.randint(1, seconds)]))
            pods = [objects.pod_set({"cpu": pick.randint(1, 8), "gpu": pick.randint(0, 4)})]
            sim.apply(objects.workload(name, pick.choice(["q", "q", "guest"]), sim.now, pods, **limit(seconds)))
        for waiting in sim.engine.pending("q"):
            [blocker] = sim.engine.inspector.blockers(waiting.key)
            if isinstance(blocker, NoFit) and blocker.promise:
                promised.setdefault(waiting.key, blocker.promise.start)
                since = waiting.metadata.creation_timestamp
                passed += any(sim[name].metadata.creation_timestamp > since for name in sim.running())
    assert passed
    assert {key: started(key) for key, start in promised.items() if started(key) > start} == {}


@pytest.mark.parametrize("restart", [False, True])
def test_a_preemptor_is_told_when_it_can_go_and_goes_then(restart):
    sim = Sim(prompt=True)
    sim.queue("q", within="LowerPriority", cpu=4, spec=PROTECTED)
    sim.submit("young", "q", cpu=2)
    assert sim.submit("urgent", "q", 9, cpu=4) == []
    assert "preempt at 2026-01-01T00:10:01Z" in sim.reason("urgent")
    assert not restart or sim.restart() == []
    assert sim.submit("would-be-protected", "q", cpu=2) == []
    assert sim.advance(597) == []
    assert sim.advance(1) == ["evict young: InClusterQueue", "release young", "admit urgent"]


def test_the_victims_queue_decides_on_the_protection(sim):
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=2)
    sim.queue("sheltered", cohort="lab", cpu=0, spec=PROTECTED)
    sim.queue("exposed", cohort="lab", cpu=0)
    sim.submit("dear", "exposed", 9, cpu=1)
    sim.submit("cheap", "sheltered", cpu=1)
    assert sim.submit("own", "owner", cpu=1) == ["evict dear: InCohortReclamation"]
