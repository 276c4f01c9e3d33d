"""Which waiting jobs the dashboard lists, and how it counts them."""

from dataclasses import replace

from msgspec import structs

from kwota.api.workload import Workload
from kwota.jobs import webhooks
from kwota.jobs.directory import Directory
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET as LWS
from kwota.web import waiting
from kwota.web.waiting import Choice, WaitingJobs
from tests.explain.test_causes import state_of
from tests.support.queueing import job
from tests.support.sim import Sim


def listing(sim, choice, unqueued=()):
    state = state_of(sim)
    return WaitingJobs(state, state.of_type(Workload), unqueued).listing(choice)


def full_queue():
    sim = Sim()
    sim.queue("q", gpu=2)
    for name in ("running", "a", "b", "c"):
        sim.submit(name, "q", gpu=2)
    sim.submit("huge", "q", gpu=3)
    return sim


def stored(doc, uid):
    meta = doc["metadata"] | {"namespace": "default", "uid": uid}
    return doc | {"metadata": meta, "spec": doc["spec"] | {"suspend": True}}


def test_a_stuck_job_beyond_those_that_are_checked_is_found_on_request(monkeypatch):
    monkeypatch.setattr(waiting, "MOST_JOBS", 2)
    monkeypatch.setattr(waiting, "_MOST_JUDGED", 3)
    plain, stuck = (listing(full_queue(), Choice(only_stuck=only)) for only in (False, True))
    assert [row.job for row in plain["waiting"]] == ["default/a", "default/b"]
    assert (plain["chosenCount"], plain["stuckCount"], plain["unjudgedCount"]) == (4, 0, 1)
    assert [(row.job, row.position, row.stuck) for row in stuck["waiting"]] == [("default/huge", 4, True)]
    assert (stuck["chosenCount"], stuck["stuckCount"], stuck["unjudgedCount"]) == (1, 1, 0)


def test_a_listed_job_has_all_the_remedies_that_explain_gives():
    sim = full_queue()
    sim.submit("urgent", "q", priority=5, gpu=2)
    [row] = listing(sim, Choice(search="urgent"))["waiting"]
    assert "it would preempt default/running" in row.cause.remedies[-1]


def test_a_job_without_a_workload_is_stuck_only_if_it_can_get_none():
    docs = [job("new", 1), job("classless", 1, priority_class="absent"), job("malformed", 1)]
    docs[-1]["spec"]["template"]["spec"]["containers"] = "none"
    rows = listing(Sim(), Choice(), [stored(doc, str(uid)) for uid, doc in enumerate(docs)])["waiting"]
    assert [(row.job, row.cause.code, row.stuck) for row in rows] == [
        ("default/new", "ControllerBehind", False),
        ("default/classless", "NoWorkload", True),
        ("default/malformed", "NoWorkload", True),
    ]


def test_jobs_without_a_workload_do_not_crowd_out_the_heads_of_queues(monkeypatch):
    monkeypatch.setattr(waiting, "MOST_JOBS", 4)
    docs = [stored(job(f"j{n}", 1, priority_class="absent"), str(n)) for n in range(5)]
    found = listing(full_queue(), Choice(), docs)
    assert [row.job for row in found["waiting"]] == ["default/j0", "default/j1", "default/a", "default/b"]
    assert found["chosenCount"] == 9


def test_one_group_of_a_leader_worker_set_is_worked_out_however_many_it_has(monkeypatch):
    planned, plan = [], Directory.plan
    monkeypatch.setattr(Directory, "plan", lambda self, key: planned.append(key) or plan(self, key))
    state = state_of(Sim())
    frameworks = structs.replace(state.config.integrations, frameworks=("pod", LWS.framework))
    state = replace(state, config=structs.replace(state.config, integrations=frameworks))
    plain = stored(job("many", 1, priority_class="absent"), "many")
    spec = {"replicas": 500, "leaderWorkerTemplate": {"workerTemplate": plain["spec"]["template"]}}
    doc = webhooks.mutate(
        plain | {"apiVersion": LWS.api_version, "kind": LWS.kind, "spec": spec}, None, state.config, False
    )
    [row] = waiting.unqueued_rows(state, [doc])
    assert (row.stuck, "'absent' does not exist" in row.cause.summary, len(planned)) == (True, True, 1)
