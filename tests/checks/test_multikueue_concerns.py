"""A worker that comes or goes names only the jobs that it bears on. `tests.cluster.fleet` finds any that it misses."""

from kwota.api.annotations import WORKER
from kwota.api.unstructured import put
from kwota.checks.multikueue.activity import CONNECTED, Activity
from kwota.jobs.framework.stored import Stored
from tests.jobs.world import job
from tests.support.fleet import Fleet

DOWN = Activity(False, "ClientConnectionFailed", "no answer")


def busy_fleet():
    fleet = Fleet({"east": 4, "west": 8}, manager_cpu=20)
    for name, cpu in (("on-west", 8), ("on-east", 4), ("offered", 4), ("waiting", 20)):
        fleet.submit(job(name, cpu=cpu))
    return fleet, fleet._facts()[0]


def named(facts, worker, activity):
    return {each.key.partition("/")[2] for each in facts.note_activity(worker, activity, facts.started)}


def test_an_outage_concerns_the_jobs_there_and_those_that_look_for_a_worker():
    _, facts = busy_fleet()
    assert named(facts, "east", DOWN) == {"on-east", "offered"}
    assert named(facts, "east", DOWN) == set()
    assert named(facts, "east", CONNECTED) == {"on-east", "offered"}
    assert named(facts, "of-another-config", CONNECTED) == set()


def test_a_job_that_a_stale_copy_held_up_is_named_though_the_connection_has_taken_that_along():
    fleet, facts = busy_fleet()
    stale = Stored.of(put(fleet["west"]["on-west"], ("metadata", "annotations", WORKER), "east"))
    [key] = facts.note_copy("east", kind := facts.kinds["batch/v1, Kind=Job"], None, stale)
    facts.connected.discard("east")
    facts.note_copy("east", kind, stale, None)
    assert key in facts.note_activity("east", DOWN, facts.started)
    assert key not in facts.note_activity("east", CONNECTED, facts.started)
