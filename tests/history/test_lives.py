"""From the versions that the engine stores to a job's runs and waits, with no database."""

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.reports import JobFinished
from kwota.api.users import USER
from kwota.api.workload import FINISHED, ReclaimablePod, Workload
from kwota.history.rules.lives import Sighting, UserRule, job_id, observe, observe_deletion
from kwota.history.rules.records import FOREVER, JobRecord, RecordedState, RecordedUser
from kwota.history.rules.runs import life_of, state_of
from tests.engine.test_slices import CHECKED, grow, shrink
from tests.support import objects
from tests.support.history import T0, LoggedSim
from tests.support.sim import START, minutes


def owned_by(uid, kind="Job", api_version="batch/v1", **metadata):
    owner = {"apiVersion": api_version, "kind": kind, "name": uid, "uid": uid, "controller": True}
    return {"metadata": {"ownerReferences": [owner], **metadata}}


def fold(changes, jobs=None, undated=None):
    jobs = {} if jobs is None else jobs
    for change in (each for each in changes if isinstance(each.obj, Workload)):
        meta, seen = change.obj.metadata, Sighting(change.seen, undated or change.seen)
        job = jobs.setdefault(job_id(meta), JobRecord(meta.namespace))
        observe(job, change.obj, seen, UserRule(START))
        if change.deleted:
            observe_deletion(job, meta, seen)
    return jobs


def named(jobs, name):
    (job,) = [job for job in jobs.values() if job.name == name]
    return job


def since_t0(moment):
    return None if moment == FOREVER else moment - T0


def sizes(job):
    """For each run, the start, end and CPUs of each of its stretches."""
    return [
        [
            (s.start - T0, since_t0(s.end), s.holdings["default"]["cpu"] // 1000)
            for s in run.stretches
            if s.start < s.end
        ]
        for run in life_of(job).runs
    ]


def waits(job):
    return [(wait.start - T0, since_t0(wait.end), "held" if wait.held else "queued") for wait in life_of(job).waits]


def last_version(sim, name):
    return [each for each in sim.log if each.obj.metadata.name == name][-1]._replace(seen=sim.second)


@pytest.fixture
def preempted():
    """`low` runs from 1 s, is preempted at 102 s and has stopped at 112 s. It runs again from 213 s."""
    sim = LoggedSim()
    sim.queue("q", cpu=4, within="LowerPriority")
    sim.submit("low", "q", cpu=3, user="ann")
    sim.advance(100)
    sim.before_preemption = len(sim.log)
    sim.submit("high", "q", 9, cpu=4)
    sim.advance(10)
    sim.stopped("low")
    sim.advance(100)
    sim.finish("high")
    return sim


def test_a_job_s_life_has_its_runs_waits_and_preemptor(preempted):
    low, high = (named(fold(preempted.log), name) for name in ("low", "high"))
    assert (sizes(low), waits(low)) == ([[(1, 112, 3)], [(213, None, 3)]], [(112, 213, "queued")])
    assert msgspec.structs.astuple(life_of(low).runs[0].eviction) == (T0 + 102, "Preempted", "high")
    assert (sizes(high), waits(high)) == ([[(112, 213, 4)]], [(102, 112, "queued")])
    assert "Pending the preemption of 1" in life_of(high).waits[0].causes[0].message
    assert (state_of(low)[0], state_of(high)[0], low.user) == (
        RecordedState.RUNNING,
        RecordedState.SUCCEEDED,
        RecordedUser("ann"),
    )


def test_a_version_that_comes_twice_changes_nothing(preempted):
    assert fold([each for change in preempted.log for each in (change, change)]) == fold(preempted.log)


def test_a_job_first_seen_finished_is_recorded_whole(preempted):
    preempted.edit("high", "status", reclaimable_pods=(ReclaimablePod(name="main", count=1),))
    high = named(fold([last_version(preempted, "high")]), "high")
    assert (sizes(high), waits(high)) == ([[(112, 213, 4)]], [(102, 112, "queued")])


def test_a_run_whose_end_was_missed_is_recovered_from_the_next(preempted):
    jobs = fold(preempted.log[: preempted.before_preemption])
    low = named(fold([last_version(preempted, "low")], jobs, undated=T0 + 50), "low")
    assert sizes(low) == [[(1, 112, 3)], [(213, None, 3)]]
    assert life_of(low).runs[0].eviction.preemptor == "high"


@pytest.mark.parametrize("known", [0, 1, 2], ids=["first seen", "last seen waiting", "last seen running"])
@pytest.mark.parametrize("runs_again", [False, True])
def test_the_time_of_runs_that_were_missed_is_no_wait(known, runs_again):
    sim = LoggedSim(prompt=True)
    sim.queue("q", cpu=4, within="LowerPriority")
    sim.submit("low", "q", cpu=3)
    for name in ("high", "higher"):
        sim.advance(1000)
        sim.submit(name, "q", 9, cpu=4)
        sim.advance(9)
        if name == "high" or runs_again:
            sim.finish(name)
    versions = [each for each in sim.log if each.obj.metadata.name == "low"]
    recovered = fold([last_version(sim, "low")], fold(versions[:known]), undated=T0 + 50 if known else None)
    waited = [
        sum(min(wait.end, sim.second) - wait.start for wait in life_of(named(jobs, "low")).waits)
        for jobs in (recovered, fold(versions))
    ]
    assert waited == [19 + runs_again] * 2


def test_a_deletion_in_a_gap_is_not_put_before_it_began(preempted):
    change = last_version(preempted, "low")
    meta = replace(change.obj.metadata, deletion_timestamp=START + minutes(10))
    deletion = change._replace(obj=replace(change.obj, metadata=meta), seen=T0 + 900, deleted=True)
    assert sizes(named(fold([deletion], fold(preempted.log), undated=T0 + 300), "low"))[-1] == [(213, 600, 3)]


def test_no_command_or_environment_is_kept():
    sim = LoggedSim()
    sim.queue("q", cpu=1)
    container = {"name": "main", "command": ["hush"], "env": [{"name": "A", "value": "hush"}]}
    sim.submit("a", "q", pod={"containers": [container]}, spec={"metadata": {"annotations": {"note": "hush"}}})
    sim.settle(JobFinished("default/a", "Failed", "hush"))
    job = named(fold(sim.log), "a")
    assert (state_of(job)[0], b"hush" in msgspec.json.encode(job)) == (RecordedState.FAILED, False)


def test_time_held_is_apart_from_time_in_line():
    sim = LoggedSim()
    sim.queue("q", cpu=1)
    sim.submit("full", "q", cpu=1)
    sim.submit("a", "q", cpu=1, spec={"active": False})
    sim.submit("b", "q", cpu=1, spec={"metadata": {"annotations": {"kwota/after": "full"}}})
    sim.advance(7)
    sim.edit("a", "spec", active=True)
    jobs = fold(sim.log)
    assert waits(named(jobs, "a")) == [(2, 10, "held"), (10, None, "queued")]
    assert (waits(named(jobs, "b")), state_of(named(jobs, "b"))[0]) == ([(3, None, "held")], RecordedState.HELD)


def test_pods_that_are_done_are_no_longer_counted():
    sim = LoggedSim()
    sim.queue("q", cpu=8)
    sim.submit("a", "q", pods=4, cpu=2)
    sim.advance(9)
    sim.edit("a", "status", reclaimable_pods=(ReclaimablePod(name="main", count=3),))
    sim.advance(10)
    sim.delete("Workload", "default/a")
    job = named(fold(sim.log), "a")
    assert (sizes(job), state_of(job)[0]) == ([[(1, 10, 8), (10, 20, 2)]], RecordedState.DELETED)


def test_an_elastic_job_is_one_run_with_a_stretch_for_each_size():
    sim = LoggedSim()
    sim.queue("q", cpu=6)
    sim.submit("a", "q", pods=2, cpu=1, spec=owned_by("job"))
    sim.submit("other", "q", cpu=4)
    grow(sim, "a", "b", 5)
    sim.advance(6)
    sim.finish("other")
    sim.advance(10)
    shrink(sim, "b", 3)
    assert state_of(named(fold(sim.log), "job"))[0] is RecordedState.RUNNING
    sim.finish("b")
    job = named(fold(sim.log), "job")
    assert (sizes(job), waits(job)) == ([[(1, 10, 2), (10, 20, 5), (20, 21, 3)]], [])
    assert state_of(job)[0] is RecordedState.SUCCEEDED


def test_two_slices_that_hold_quota_are_counted_as_the_larger():
    sim = LoggedSim()
    sim.apply(objects.admission_check("nodes"))
    sim.queue("q", cpu=6, spec=CHECKED)
    sim.submit("a", "q", pods=2, cpu=1, spec=owned_by("job"))
    sim.answer("a", nodes="Ready")
    grow(sim, "a", "b", 5)
    sim.advance(8)
    assert (bool(sim["b"].status.admission), sim["a"].holds(FINISHED)) == (True, False)
    sim.answer("b", nodes="Ready")
    assert sizes(named(fold(sim.log), "job")) == [[(1, 2, 2), (2, None, 5)]]


def test_a_job_is_known_by_uid_and_namespace_and_never_by_name():
    def identity(namespace="default", **metadata):
        return job_id(
            objects.build(Workload, "a", namespace, metadata, spec={"podSets": [objects.pod_set({})]}).metadata
        )

    owned = owned_by("job")["metadata"]
    assert identity(uid="1", **owned) == identity(uid="2", **owned)
    others = [identity(uid="1"), identity(uid="2"), identity(**owned), identity("else", **owned)]
    others.append(identity(**owned, annotations={keys.COMPONENT_INDEX: "1"}))
    others.append(identity(**owned, annotations={USER: "bob"}))  # or he could put his hours down to the owner's user
    assert len(set(others)) == 6


@pytest.mark.parametrize(
    ("rule", "user"),
    [
        (UserRule(START, "owner"), RecordedUser("ann")),
        (UserRule(START + minutes(1)), RecordedUser()),
        (UserRule(), RecordedUser()),
        (UserRule(None, "owner"), RecordedUser("bob", unverified=True)),
    ],
)
def test_the_annotation_is_believed_only_where_it_was_guarded(rule, user):
    metadata = {"annotations": {USER: "ann"}, "labels": {"owner": "bob"}}
    assert rule.user_of(LoggedSim().make("a", "q", spec={"metadata": metadata})) == user


@pytest.mark.parametrize("year", [1, 9999])
def test_no_time_in_a_status_puts_a_run_outside_its_job_s_life(preempted, year):
    change = last_version(preempted, "high")
    status, wild = change.obj.status, START.replace(year=year)
    conditions = tuple(replace(each, last_transition_time=wild) for each in status.conditions)
    forged = replace(change.obj, status=replace(status, conditions=conditions))
    (run,) = life_of(named(fold([change._replace(obj=forged)]), "high")).runs
    assert T0 + 102 <= run.start <= run.end <= preempted.second


def test_a_cause_that_is_first_written_with_the_end_is_kept():
    sim = LoggedSim()
    sim.queue("q", cpu=1)
    sim.submit("big", "q", cpu=2)
    sim.advance(5)
    sim.finish("big")
    [wait] = life_of(named(fold([last_version(sim, "big")]), "big")).waits
    assert ["insufficient quota for cpu" in cause.message for cause in wait.causes] == [True]
