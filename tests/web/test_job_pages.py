"""What the page of a job and "My jobs" say, with a history and without."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from kwota.api.users import UserRecords
from kwota.api.viewer import Viewer
from kwota.errors import KwotaError
from kwota.history.rules.records import Gap
from kwota.history.store.coverage import OUTAGE, mark_gap
from kwota.history.store.listing import list_jobs
from kwota.web import feed as feeds
from kwota.web.feed import Feed
from kwota.web.one_job import JobAddress
from kwota.web.overview import Overview
from kwota.web.waiting import EVERY_JOB
from tests.explain.test_causes import state_of
from tests.history.conftest import database, place  # noqa: F401
from tests.history.test_store import finish_now, lab, submit_now  # noqa: F401
from tests.support.history import HOUR, T0
from tests.support.queueing import job
from tests.web.test_waiting import stored

ANN, BOB = Viewer("ann", frozenset(["default"]), False), Viewer("bob", frozenset(["speech"]), False)
ADMIN = Viewer("root")


class Pages:
    """The pages of a simulated cluster, with its history."""

    namespace = ""

    def __init__(self, replica):
        self.replica, self.sim, self.unqueued, self.user_records = replica, replica.sim, [], UserRecords()
        self.has_history = True

    async def look(self):
        return state_of(self.sim), self.unqueued

    async def users(self, _):
        return self.user_records

    def watch(self, _):
        pass

    async def jobs(self, readable, question):
        if not self.has_history:
            raise KwotaError("the disk is full")
        return list_jobs(self.replica.follow().database, readable, question, self.sim.second)

    def ask(self, page, *args):
        return msgspec.json.decode(msgspec.json.encode(asyncio.run(page(Feed(self, self, None), *args))))

    def job(self, viewer, *address):
        return self.ask(Feed.job, viewer, JobAddress(*address))


@pytest.fixture
def pages(lab):  # noqa: F811
    return Pages(lab)


def titles(page):
    return [step["title"] for step in page["found"]["timeline"]["steps"]]


@pytest.mark.parametrize(("viewer", "preemptor"), [(ADMIN, "speech/urgent"), (ANN, "a job that is gone or hidden")])
def test_a_timeline_has_runs_evictions_and_waits_with_their_causes(pages, viewer, preemptor):
    page, running = pages.job(viewer, "default", "big"), "Running in ClusterQueue a"
    assert titles(page) == ["Submitted", running, f"Preempted for {preemptor}", "Waiting for quota", running]
    _, run, _, wait, last = page["found"]["timeline"]["steps"]
    assert run["lines"] == ["6 cpu on default.", "Borrowed from its cohort: 4.00 cpu-hours."]
    assert wait["lines"][0] == "It was preempted, due to reclamation within the cohort."
    assert "insufficient" in wait["lines"][-1]
    assert (wait["end"], last["end"]) == (last["start"], None)
    assert [each["state"] for each in page["found"]["answers"]] == ["running"]


def test_without_a_history_it_says_what_the_workload_no_longer_shows(pages):
    pages.has_history = False
    page = pages.job(ANN, "default", "big")
    assert (page["noHistory"], page["isRecorded"]) == ("There is no history to show: the disk is full.", False)
    assert titles(page) == ["Submitted", "Waiting for quota", "Running in ClusterQueue a"]
    assert page["found"]["timeline"]["notes"][0].startswith("It has had 1 eviction. Its earlier runs are left out")
    submit_now(pages.sim, "again", "b", cpu=4, spec={"namespace": "speech"})
    assert titles(pages.job(ADMIN, "default", "big"))[-2:] == ["Preempted for speech/again", "Waiting for quota"]
    assert "speech" not in str(pages.job(ANN, "default", "big"))


def test_only_a_job_that_lived_through_a_gap_says_so(pages):
    with pages.replica.database.writing() as connection:
        mark_gap(connection, Gap(T0 + 3 * HOUR + 60, T0 + 4 * HOUR, OUTAGE))
    jobs = [pages.job(ADMIN, *address)["found"] for address in [("default", "big"), ("speech", "urgent")]]
    assert ["has a gap" in str(job["timeline"]["notes"]) for job in jobs] == [True, False]


def test_an_address_with_an_id_keeps_its_job_when_the_name_is_used_again(pages, monkeypatch):
    monkeypatch.setattr(feeds, "_MOST_NAMESAKES", 1)
    first = pages.job(BOB, "speech", "urgent")["found"]["jobId"]
    pages.sim.delete("Workload", "speech/urgent")
    assert titles(pages.job(BOB, "speech", "urgent"))[-1] == "Succeeded"
    pages.sim.submit("urgent", "b", cpu=9, spec={"namespace": "speech", "metadata": {"uid": "second"}})
    newest, old = pages.job(BOB, "speech", "urgent"), pages.job(BOB, "speech", "urgent", first)
    assert [each["stuck"] for each in newest["found"]["answers"]] == [True]
    assert (old["found"]["answers"], titles(old)[-1]) == ([], "Succeeded")
    assert [each["jobId"] for each in old["namesakes"]] == [newest["found"]["jobId"]]


def test_a_job_that_was_never_queued_has_its_cause(pages):
    pages.unqueued = [stored(job("classless", 1, priority_class="absent"), "1")]
    found = pages.job(ANN, "default", "classless")["found"]
    assert (found["kind"], found["timeline"], found["answers"][0]["cause"]["code"]) == ("Job", None, "NoWorkload")
    assert "classless" not in str([pages.job(BOB, "default", "classless"), pages.ask(Feed.overview, BOB, EVERY_JOB)])


def test_a_foreign_job_and_an_absent_one_give_the_same_page(pages):
    foreign = pages.job(BOB, "speech", "urgent")["found"]["jobId"]
    absent = pages.job(ANN, "default", "nothing")
    assert absent["found"] is None
    for address in [("speech", "urgent"), ("speech", "urgent", foreign), ("default", "urgent", foreign), ("", "big")]:
        assert pages.job(ANN, *address) == absent


def test_preemptions_are_listed_for_the_victims_namespace_and_name_no_foreign_preemptor(pages):
    submit_now(pages.sim, "again", "b", cpu=4, spec={"namespace": "speech"})
    feed = Feed(pages, pages, None)

    async def rows():
        return [(await feed.overview(viewer, EVERY_JOB))["preemptions"] for viewer in (ADMIN, ANN, BOB)]

    seen = [[(row.job, row.by) for row in each] for each in asyncio.run(rows())]
    assert seen == [[("default/big", "speech/again")], [("default/big", None)], []]


def test_the_preemptions_of_a_namespace_outlast_its_jobs_but_not_the_namespace(pages):
    submit_now(pages.sim, "again", "b", cpu=4, spec={"namespace": "speech"})
    overview, state = Overview(""), state_of(pages.sim)

    def listed(kinds_gone):
        left = [obj for obj in state.objects if obj.metadata.namespace != "default" or obj.kind not in kinds_gone]
        return [row.job for row in overview.of(replace(state, objects=left))["preemptions"]]

    assert [listed(each) for each in ([], ["Workload"], ["Workload", "LocalQueue"])] == [["default/big"]] * 2 + [[]]


def test_my_jobs_are_the_users_own_or_else_all_that_they_read(pages, monkeypatch):
    monkeypatch.setattr(feeds, "RECENT", timedelta(days=3650))  # the history is asked by the real clock
    for name, user, cpu in [("mine", "ann", 9), ("colleagues", "cy", 9), ("brief", "ann", 1)]:
        submit_now(pages.sim, name, "a", cpu=cpu, user=user)
    pages.sim.advance(HOUR)
    finish_now(pages.sim, "brief")

    def names(page):
        return [[row["job"].partition("/")[2] for row in page[part]] for part in ("waiting", "running", "ended")]

    page = pages.ask(Feed.mine, ANN)
    assert (names(page), page["ended"][0]["runSeconds"]) == ([["mine"], ["big"], ["brief"]], HOUR)
    assert names(pages.ask(Feed.mine, Viewer("bob", ANN.namespaces))) == [[], [], []]
    pages.user_records, pages.has_history = None, False
    page = pages.ask(Feed.mine, ANN)
    assert (page["knowsUsers"], names(page)) == (False, [["mine", "colleagues"], ["big"], ["brief"]])
