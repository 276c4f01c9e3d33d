"""What `kwota explain` says of a job that waits for others."""

from datetime import timedelta

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.explain.inquiry import Inquiry
from kwota.explain.submissions import Submissions
from kwota.manifests import Manifest
from tests.jobs.test_dependencies import after
from tests.jobs.world import World, job, patched

TEN_MINUTES = {keys.MAX_EXEC_TIME: "600"}


def state_of(world):
    return ClusterState(world.sim.config, list(world.sim.store.values()), world.sim.now)


def explain(world, name):
    [answer] = Inquiry(state_of(world)).explain([world.workload(name).key])
    return answer


def test_the_start_is_estimated_through_a_chain_that_crosses_queues():
    world = World()
    world.sim.queue("other", cpu=1)
    world.submit(job("fetch", queue="other", labels=TEN_MINUTES))
    began = world.sim.now
    world.submit(after("train", "fetch", labels=TEN_MINUTES), after("judge", "train"))
    answer = explain(world, "judge")
    assert (answer.cause.code, answer.cause.summary) == ("Dependency", "It waits for train to succeed.")
    assert answer.estimate.start == began + timedelta(minutes=20)


def test_it_says_why_there_is_no_estimate():
    world = World()
    world.submit(job("train"), after("judge", "train"), after("lost", "trian"), after("loop", "loop"))
    answers = [explain(world, name) for name in ("judge", "lost", "loop")]
    assert [(each.cause.code, each.estimate.reason) for each in answers] == [
        ("Dependency", "It waits for train to succeed, and no run-time limit says when that will be."),
        ("DependencyMissing", "Nothing says when the job that it waits for will come."),
        ("DependencyCycle", "It cannot start unless the cycle is broken."),
    ]


def test_jobs_in_a_file_follow_each_other_and_those_on_the_cluster():
    world = World()
    world.submit(job("fetch", labels=TEN_MINUTES))
    docs = [after("judge", "job/train"), after("train", "fetch", labels=TEN_MINUTES), after("a", "b"), after("b", "a")]
    docs = [patched(doc, {"metadata": {"namespace": "default"}}) for doc in docs]
    drafts = Submissions(state_of(world)).submit([Manifest("jobs.yaml", "Job", "", doc) for doc in docs])
    judge, train, a, _ = Inquiry(state_of(world), drafts).explain([each.key for each in drafts])
    assert [each.estimate.start - world.sim.now for each in (train, judge)] == [timedelta(minutes=n) for n in (10, 20)]
    assert a.cause.summary == "Its dependencies form a cycle of a, b."


def test_a_dependency_does_not_bring_unrelated_queues_into_the_forecast():
    world = World()
    world.sim.queue("other", cpu=1)
    daily = {"per": "ClusterQueue", "resource": "cpu", "hours": 1, "period": "Day", "whenSpent": "Evict"}
    world.sim.policy("other", budgets=[daily])
    world.submit(job("restarts-every-day", queue="other"), job("train"), after("judge", "train"))
    [answer] = Inquiry(state_of(world)).explain([world.workload("judge").key], seconds=2)
    assert answer.estimate.reason == "It waits for train to succeed, and no run-time limit says when that will be."
