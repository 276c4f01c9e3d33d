"""Totals that must not look complete, upgrades, and what must not stop the recording."""

import contextlib

import pytest
from msgspec.structs import replace
from sqlalchemy import text

from kwota.api.meta import Object
from kwota.errors import KwotaError
from kwota.history.questions import EVERY_NAMESPACE, JobsQuestion, as_time
from kwota.history.store.listing import list_jobs
from kwota.history.store.recording import Batch
from tests.history.test_store import gaps, lab, submit_now, sum_days  # noqa: F401
from tests.support import objects
from tests.support.history import HOUR, T0


@pytest.fixture
def replica(lab):  # noqa: F811
    return lab


def with_usage(workload, cpu):
    (given,) = (admission := workload.status.admission).pod_set_assignments
    admission = replace(admission, pod_set_assignments=(replace(given, resource_usage={"cpu": cpu}),))
    return replace(workload, status=replace(workload.status, admission=admission))


@pytest.mark.parametrize("ending", ["mended", "deleted", "not listed"])
@pytest.mark.parametrize("spoil", [lambda obj: with_usage(obj, "1e9999"), lambda obj: Object(metadata=obj.metadata)])
def test_an_object_is_a_gap_for_as_long_as_it_cannot_be_read(replica, spoil, ending):
    sim = replica.sim
    submit_now(sim, "odd", "b", cpu=1)
    good = sim.log[-1]
    position = len(sim.log) + 1
    assert replica.recorder.record(Batch("Workload", 1, position, sim.second, [good._replace(obj=spoil(good.obj))]))
    sim.advance(2 * HOUR)
    assert gaps(replica.follow().usage(since=T0 + 5 * HOUR)) == [(4 * HOUR, 6 * HOUR, "Unreadable")]
    sim._note(good.obj, deleted=ending != "mended")
    replica.relist() if ending == "not listed" else replica.follow()
    sim.advance(2 * HOUR)
    assert (4 * HOUR, 6 * HOUR + 1, "Unreadable") in gaps(replica.follow().usage())
    assert replica.usage(since=T0 + 7 * HOUR).complete


def test_a_complete_total_ends_at_the_server_s_last_look(replica):
    replica.sim.advance(20)
    assert (replica.usage().complete, replica.usage().until) == (True, as_time(T0 + 4 * HOUR))


def test_a_list_tells_of_an_outage_before_its_first_job(replica):
    replica.sim.advance(HOUR)
    replica.relist().sim.advance(HOUR)
    submit_now(replica.sim, "late", "b", cpu=1, user="cy")
    listed = list_jobs(replica.follow().database, EVERY_NAMESPACE, JobsQuestion(user="cy"), replica.sim.second)
    assert (len(listed.jobs), gaps(listed)) == (1, [(4 * HOUR - 10, 5 * HOUR + 1, "Outage")])


def test_a_wait_counts_for_a_queue_from_when_its_local_queue_exists(replica):
    submit_now(replica.sim, "early", "new", cpu=9)
    replica.sim.advance(HOUR)
    queue = objects.local_queue("new", "b")
    replica.sim.apply(replace(queue, metadata=replace(queue.metadata, creation_timestamp=replica.sim.now)))
    replica.sim.advance(2 * HOUR)
    groups = replica.follow().usage(since=T0 + 4 * HOUR).groups
    assert {group.name: group.waits.queued_hours for group in groups if group.waits} == {"": 1, "b": 2}


def test_the_largest_quantity_is_stored_and_summed(replica):
    submit_now(replica.sim, "odd", "b", cpu=1)
    replica.sim._note(with_usage(replica.sim.log[-1].obj, "9" * 40 + "e99"))
    replica.sim.advance(44 * HOUR)
    assert sum_days(replica.follow().database) == 2
    assert replica.hours()["b"] == pytest.approx(44e139)


@pytest.mark.parametrize("namespace", ["\0", "\udcff"])
def test_a_namespace_that_no_database_can_hold_has_used_nothing(replica, namespace):
    replica.sim.advance(24 * HOUR)
    sum_days(replica.follow().database)
    assert replica.usage(namespace=namespace).groups == []


def test_many_questions_at_once_do_not_keep_the_recorder_out(replica):
    with contextlib.ExitStack() as questions:
        for _ in range(32):
            questions.enter_context(replica.database.reading())
        replica.sim.advance(HOUR)
        assert replica.follow().hours()["a"] == 24


def test_a_server_stops_writing_once_a_newer_one_has_migrated(replica):
    with replica.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(KwotaError, match="from a newer Kwota"):
        replica.recorder.record(Batch("Workload", 1, 999, replica.sim.second))


def test_records_outlast_a_migration(replica):
    before = replica.jobs(), replica.usage()
    with replica.database.writing() as connection:
        connection.execute(text("DROP TABLE unreadable"))
        connection.execute(text("UPDATE alembic_version SET version_num = '1'"))
    with pytest.raises(KwotaError, match="from an older Kwota"):
        replica.usage()
    replica.database.migrate()
    assert (replica.jobs(), replica.usage()) == before
