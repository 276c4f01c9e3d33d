"""Recording into a real database, and the answers from it."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import func, select, text

from kwota.api import keys
from kwota.api.meta import Object
from kwota.api.status import Phase, holds_quota, phase_of
from kwota.api.workload import Workload
from kwota.errors import KwotaError
from kwota.history.questions import EVERY_NAMESPACE, JobsQuestion, as_time
from kwota.history.rules.prices import Price, PriceList
from kwota.history.rules.records import DAY, RecordedState
from kwota.history.store import schema
from kwota.history.store.database import REVISION, Database
from kwota.history.store.days import expire_some, sum_a_day
from kwota.history.store.listing import list_jobs
from kwota.history.store.recording import Batch, HistoryRecorder
from tests.support import objects
from tests.support.history import HOUR, T0, LoggedSim, Replica


def submit_now(sim, *args, **fields):
    """Without the second that `submit` takes."""
    sim.now -= timedelta(seconds=1)
    sim.submit(*args, **fields)


def finish_now(sim, name):
    sim.settle(sim.ending(name))


def sum_days(database):
    return sum(1 for _ in iter(lambda: sum_a_day(database), False))


def gaps(answer):
    return [
        (gap.start and int(gap.start.timestamp()) - T0, int(gap.end.timestamp()) - T0, gap.reason)
        for gap in answer.gaps
    ]


@pytest.fixture
def lab(database):
    """Two queues of 4 CPUs. Ann's job holds 6 for 2 hours. Then Bob's, in another namespace, reclaims 4 for 1 hour."""
    sim = LoggedSim(prompt=True)
    sim.queue("a", cohort="lab", cpu=4)
    sim.queue("b", cohort="lab", cpu=4, reclaim="Any")
    sim.apply(objects.local_queue("b", namespace="speech"))
    submit_now(sim, "big", "a", cpu=6, user="ann")
    sim.advance(2 * HOUR)
    submit_now(sim, "urgent", "b", cpu=4, spec={"namespace": "speech"}, user="bob")
    sim.advance(HOUR)
    finish_now(sim, "speech/urgent")
    sim.advance(HOUR)
    return Replica(sim, database).begin().follow()


def test_the_migrations_make_the_schema(database):
    database.migrate()
    with database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert (compare_metadata(context, schema.metadata), context.get_current_revision()) == ([], REVISION)


def test_a_database_from_a_newer_kwota_is_refused(database):
    with database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(KwotaError, match="schema 99 is from a newer Kwota"):
        database.migrate()


def test_a_database_holds_one_cluster(database):
    HistoryRecorder(database).claim("one")
    HistoryRecorder(database).claim("one")
    with pytest.raises(KwotaError, match="another cluster"):
        HistoryRecorder(database).claim("other")


def test_hours_used_borrowed_and_lost(lab):
    assert lab.hours() == {"a": 18, "b": 4}
    assert lab.hours("borrowed_hours") == pytest.approx({"a": 6, "b": 0})
    assert lab.hours("lost_hours", "user") == {"ann": 12, "bob": 0}
    assert lab.hours("quota_hours", "cohort") == {"lab": 32}
    assert lab.hours("used_hours", "flavor") == {"default": 22}
    assert lab.hours("used_hours", "namespace") == {"default": 18, "speech": 4}
    waits = lab.usage().groups[0].waits
    assert (waits.starts, waits.mean_wait_seconds, waits.longest_wait_seconds, waits.queued_hours) == (2, 1800, HOUR, 1)
    assert lab.usage().complete


def test_kueue_s_variants_are_no_jobs(lab):
    parent = {"apiVersion": Workload.api_version, "kind": "Workload", "name": "big", "uid": "u", "controller": True}
    variant = {"annotations": {keys.ALLOWED_FLAVORS: "default"}, "ownerReferences": [parent]}
    lab.sim.submit("big-variant", "a", cpu=1, spec={"metadata": variant})
    lab.follow()
    assert len(list_jobs(lab.database, EVERY_NAMESPACE, JobsQuestion(), lab.sim.second).jobs) == 2


def test_a_run_is_split_at_the_period_s_edges(lab):
    assert lab.hours(since=T0 + HOUR // 2, until=T0 + 5 * HOUR // 2) == {"a": 9, "b": 2}


def test_a_run_tells_what_it_borrowed_and_who_preempted_it(lab):
    first, second = lab.jobs()["big"].runs
    assert (first.hours, first.borrowed_hours) == ({"cpu": 12}, pytest.approx({"cpu": 4}))
    assert (first.eviction.preemptor.name, first.stretches[0].flavors) == ("urgent", {"default": {"cpu": "6"}})
    assert (second.end, second.hours) == (None, {"cpu": 6})
    lab.sim.advance(DAY)
    assert sum_days(lab.follow().database) == 1
    assert [run.borrowed_hours["cpu"] for run in lab.jobs()["big"].runs] == pytest.approx([4, 50])


def test_filters(lab):
    lab.sim.submit("huge", "a", cpu=9)
    lab.follow()
    asked = [
        ({"user": "bob"}, ["urgent"]),
        ({"namespace": "default"}, ["big", "huge"]),
        ({"name": "big"}, ["big"]),
        ({"local_queue": "b"}, ["urgent"]),
        ({"cluster_queue": "a"}, ["big", "huge"]),
        ({"cluster_queue": "none"}, []),
        ({"states": (RecordedState.WAITING, RecordedState.SUCCEEDED)}, ["urgent", "huge"]),
        ({"since": as_time(T0 + 3 * HOUR + 1)}, ["big", "huge"]),
        ({"until": as_time(T0 + HOUR)}, ["big"]),
        ({"limit": 2}, ["urgent", "huge"]),
    ]
    assert [(question, list(lab.jobs(**question))) for question, _ in asked] == asked


@pytest.mark.parametrize("days_later", [0, 2])
def test_nothing_is_told_of_a_namespace_that_the_caller_may_not_read(lab, days_later):
    lab.sim.advance(days_later * DAY)
    sum_days(lab.follow().database)
    own = frozenset(["default"])
    answers = [lab.jobs(own), lab.jobs(own, namespace="speech"), lab.usage(readable=own, namespace="speech")]
    answers += [lab.usage(by, readable=own) for by in ("user", "namespace", "queue", "cohort", "flavor")]
    said = msgspec.json.encode(answers).decode()
    assert [word for word in ("big", "speech", '"urgent"', "bob", '"b"') if word in said] == ["big"]
    assert lab.hours("used_hours", "flavor", readable=own) == {"default": 18 + days_later * 24 * 6}
    assert (lab.jobs(frozenset()), lab.usage(readable=frozenset()).groups) == ({}, [])


def test_cost_goes_by_the_flavor_s_price_or_else_the_resource_s(lab):
    general, own = Price("cpu", 2), Price("cpu", 0.5, "default")
    assert lab.hours("cost", prices=PriceList((general,))) == {"a": 36, "b": 8}
    assert lab.hours("cost", prices=PriceList((general, own))) == {"a": 9, "b": 2}
    assert lab.usage(prices=PriceList((Price("memory", 1),))).unpriced == ["default:cpu"]
    assert lab.usage(prices=PriceList((general, own, Price("cpu", 1, "defualt")))).unknown_flavors == ["defualt"]


def test_quota_follows_edits_windows_and_deletion(database):
    sim = LoggedSim()
    sim.queue("q", cohort="old", cpu=4)
    sim.apply(objects.cohort("old", {"default": {"cpu": 10}}))
    window = {"name": "w", "flavor": "default", "nominalQuota": {"cpu": 1}}
    sim.policy("q", windows=[window | {"from": as_time(T0 + HOUR), "until": as_time(T0 + 2 * HOUR)}])
    submit_now(sim, "a", "q", cpu=2, spec={"maximumExecutionTimeSeconds": 600})
    finish_now(sim, "a")
    sim.advance(3 * HOUR)
    sim.queue("q", cohort="new", cpu=8)
    sim.advance(HOUR)
    sim.delete("ClusterQueue", "q")
    sim.advance(HOUR)
    replica = Replica(sim, database).begin().follow()
    assert replica.hours("quota_hours") == {"q": 4 + 1 + 4 + 8}
    assert replica.hours("quota_hours", "cohort") == {"old": 9 + 50, "new": 8}


def test_a_late_eviction_changes_the_sums_of_days_gone_by(lab):
    lab.sim.advance(3 * DAY)
    assert sum_days(lab.follow().database) == 3
    lab.sim.submit("again", "b", cpu=4)
    assert lab.follow().hours("lost_hours", until=T0 + DAY) == {"a": 12 + 21 * 6, "b": 0}
    assert sum_days(lab.database) == 3
    lab.sim.finish("again")
    assert sum_days(lab.follow().database) == 0


def test_what_a_replay_brings_is_whole_but_for_undated_changes(lab):
    lab.sim.advance(HOUR)
    submit_now(lab.sim, "brief", "b", cpu=1)
    lab.sim.advance(HOUR)
    finish_now(lab.sim, "brief")
    lab.sim.delete("Workload", "default/brief")
    lab.sim.delete("Workload", "default/big")
    lab.follow(replayed=True).follow()
    assert lab.hours() == {"a": 18, "b": 5}
    assert (lab.usage().complete, gaps(lab.usage())) == (False, [(4 * HOUR, 6 * HOUR + 1, "Outage")])
    assert lab.usage(until=T0 + 4 * HOUR).complete


def test_a_second_replica_s_copy_of_half_a_replay_does_not_end_it(lab):
    lab.sim.advance(HOUR)
    lab.sim.submit("new", "b", cpu=1)
    position = lab.recorder.position("Workload")
    lab.follow(replayed=True).follow(after=position, replayed=True)
    lab.sim.delete("Workload", "default/big")
    changes = [each._replace(replayed=True) for each in lab.sim.log[position - 1 :] if each.obj.kind == "Workload"]
    assert lab.recorder.record(Batch("Workload", position, len(lab.sim.log) + 1, lab.sim.second, changes))
    assert lab.jobs()["big"].ended == as_time(T0 + 4 * HOUR)


def test_a_relist_ends_what_is_gone_and_recovers_what_is_there(lab):
    submit_now(lab.sim, "brief", "b", cpu=1)
    lab.sim.advance(HOUR)
    finish_now(lab.sim, "brief")
    lab.sim.delete("Workload", "default/big")
    lab.sim.delete("ClusterQueue", "a")
    lab.sim.advance(HOUR)
    lab.relist().relist()
    assert (lab.hours(), lab.hours("quota_hours")) == ({"a": 18, "b": 5}, {"a": 16, "b": 24})
    assert lab.jobs()["big"].state is RecordedState.DELETED
    assert gaps(lab.usage()) == [(4 * HOUR - 10, 6 * HOUR + 1, "Outage")]  # a change may have been on its way


def test_times_before_the_first_start_and_since_the_last_stop_are_gaps(lab):
    lab.sim.advance(HOUR)
    assert gaps(lab.usage(since=T0 - 1)) == [(None, 0, "NotBegun"), (4 * HOUR, 5 * HOUR, "Outage")]
    assert lab.hours() == {"a": 18, "b": 4}


def test_a_batch_that_does_not_join_on_is_refused(lab):
    position = lab.recorder.position("Workload")
    ahead = Batch("Workload", position + 1, position + 2, lab.sim.second)
    stale_listing = Batch("Workload", position - 1, position + 2, lab.sim.second, listing=True)
    assert (lab.recorder.record(ahead), lab.recorder.record(stale_listing)) == (False, False)
    assert lab.jobs()["big"].state is RecordedState.RUNNING


def test_hostile_and_unreadable_objects_stop_nothing(lab):
    sim, hostile = lab.sim, "\0=" + "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FFF), k=9000)))
    owner = {"apiVersion": "v1", "kind": hostile, "name": hostile, "uid": hostile, "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": {"kwota/user": hostile}}
    sim.submit("odd", "b", cpu=1, spec={"metadata": metadata})
    last = sim.log[-1]
    (given,) = (admission := last.obj.status.admission).pod_set_assignments
    unreadable = replace(admission, pod_set_assignments=(replace(given, resource_usage={"cpu": "1e9999"}),))
    sim._note(replace(last.obj, status=replace(last.obj.status, admission=unreadable)))
    sim.advance(HOUR)
    assert lab.follow().hours()["b"] == 5
    bare = last._replace(obj=Object(metadata=replace(last.obj.metadata, resource_version="999")), seen=sim.second)
    assert lab.recorder.record(Batch("Workload", 1, 999, sim.second, [bare, bare._replace(deleted=True)]))
    assert [reason for _, _, reason in gaps(lab.usage())] == ["Unreadable"]
    assert [job.state for job in lab.jobs(user=hostile).values()] == [RecordedState.DELETED]


def test_retention_drops_what_has_ended_and_says_so(lab):
    lab.sim.advance(3 * DAY)
    sum_days(lab.follow().database)
    while expire_some(lab.database, T0 + 2 * DAY + 5):
        pass
    assert (list(lab.jobs()), lab.hours()["a"]) == (["big"], 28 * 6)
    assert gaps(lab.usage()) == [(None, 2 * DAY, "Expired")]
    lab.sim.delete("Workload", "speech/urgent")
    assert (list(lab.follow().jobs()), sum_days(lab.database)) == (["big"], 0)
    with lab.database.reading() as connection:
        counts = [connection.scalar(select(func.count()).select_from(t)) for t in (schema.workloads, schema.daily_use)]
    assert counts == [1, 1]


@pytest.mark.parametrize("seed", range(2))
def test_two_replicas_and_summed_days_agree_with_a_count_by_the_hour(database, place, seed):
    chance, sim = random.Random(seed), LoggedSim()
    nominal = {"a": 4, "b": 6}
    for queue, cpu in nominal.items():
        sim.queue(queue, cohort="lab", cpu=cpu, within="LowerPriority", reclaim="Any")
    replica, counted = Replica(sim, database).begin(), []
    for hour in range(80):
        submit_now(sim, f"j{hour}", chance.choice("ab"), chance.randrange(3), cpu=chance.randint(1, 5))
        for workload in sim.workloads():
            name, phase = workload.metadata.name, phase_of(sim[workload.key])
            if phase is Phase.STOPPING and chance.random() < 0.7:
                sim.stopped(name)
            elif phase is Phase.ADMITTED and chance.random() < 0.25:
                finish_now(sim, name)
            elif chance.random() < 0.08:
                sim.delete("Workload", workload.key)
        counted.append(Counter())
        for admission in (each.status.admission for each in sim.workloads() if holds_quota(each)):
            counted[-1][admission.cluster_queue] += int(admission.pod_set_assignments[0].resource_usage["cpu"])
        sim.advance(HOUR)
        if hour % 20 == 19:
            with Database(place) as second, ThreadPoolExecutor(2) as pool:
                both = [pool.submit(replica.follow), pool.submit(Replica(sim, second).follow, after=1)]
                assert all(each.result() for each in both)
            sum_days(database)
    assert sum(job.evictions for job in replica.jobs().values()) > 3
    for since, until in [(0, 80), (24, 72), sorted(chance.sample(range(80), 2))]:
        period, hours = {"since": T0 + since * HOUR, "until": T0 + until * HOUR}, counted[since:until]
        assert replica.hours(**period) == {queue: sum(each[queue] for each in hours) for queue in nominal}
        borrowed = {queue: sum(max(0, each[queue] - nominal[queue]) for each in hours) for queue in nominal}
        assert replica.hours("borrowed_hours", **period) == pytest.approx(borrowed)
    by_runs = sum(run.borrowed_hours.get("cpu", 0) for job in replica.jobs().values() for run in job.runs)
    assert by_runs == pytest.approx(sum(replica.hours("borrowed_hours").values()))
