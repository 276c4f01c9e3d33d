"""What a tenant is told, from the whole cluster, of each cause that has to do with somebody else's job."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from kwota.api import keys
from kwota.api.cluster import Namespace
from kwota.api.config import WaitForPodsReady
from kwota.api.selectors import LabelSelector
from kwota.api.viewer import Viewer
from kwota.cli.explain.printing import print_explanations
from kwota.errors import KwotaError
from kwota.explain.inquiry import Inquiry
from kwota.explain.submissions import Submissions
from kwota.manifests import Manifest
from tests.explain.test_causes import annotated, at, limit, state_of
from tests.support import objects
from tests.support.queueing import job
from tests.support.racks import Racks, pods
from tests.support.sim import Sim

TENANT = Viewer("ann", frozenset(["default"]))
STRICT = {"queueingStrategy": "StrictFIFO"}


def theirs(sim, name, queue="q", priority=0, seconds=None, **more):
    sim.apply(objects.local_queue(f"secret-{queue}", queue, "secret"))
    return sim.submit(
        f"secret-{name}", f"secret-{queue}", priority, spec={"namespace": "secret", **limit(seconds)}, **more
    )


def seen_by_tenant(sim, **changes):
    return replace(state_of(sim), viewer=TENANT, **changes)


def explain(sim, name="mine", drafts=(), **changes):
    [answer] = Inquiry(seen_by_tenant(sim, **changes), drafts).explain([f"default/{name}"])
    assert b"secret" not in msgspec.json.encode(answer)
    return answer


@pytest.fixture
def sim():
    return Sim()


def test_holders_are_summed_for_each_queue_however_many_they_are(sim):
    sim.queue("q", cohort="lab", gpu=30)
    sim.queue("other", cohort="lab", gpu=0)
    for number in range(25):
        theirs(sim, number, gpu=1, seconds=100)
    theirs(sim, "borrower", "other", gpu=2)
    sim.submit("ours", "q", gpu=3)
    sim.submit("mine", "q", gpu=2)
    answer = explain(sim)
    assert answer.cause.details[1] == (
        "Held by 25 jobs of other namespaces (25, for at most 1m37s more), default/ours (3),"
        " a job of another namespace (2 in other)."
    )
    [short] = answer.cause.shortfalls
    assert [(each.workload, each.job_count) for each in short.holders] == [(None, 25), ("default/ours", 1), (None, 1)]
    assert (short.holder_count, short.missing, answer.estimate.start) == (27, "2", at(102))


def test_those_ahead_keep_their_order(sim, capsys):
    sim.queue("q", gpu=1)
    for number in range(3):
        theirs(sim, number, gpu=1)
    sim.submit("ours", "q", gpu=1)
    theirs(sim, "last", gpu=1)
    sim.submit("mine", "q", gpu=1)
    answer = explain(sim)
    assert answer.position == Inquiry(seen_by_tenant(sim)).position("default/mine") == 5
    assert answer.estimate.reason == "It waits for a job of another namespace, which has no run-time limit."
    print_explanations([answer], None)
    assert (
        "2 jobs of other namespaces, default/ours (priority 0), a job of another namespace\n" in capsys.readouterr().out
    )


def test_the_head_of_a_strict_queue_is_not_quoted(sim):
    sim.queue("q", gpu=4, spec=STRICT)
    theirs(sim, "head", **{"example.com/secret": 1})
    sim.submit("mine", "q", gpu=1)
    cause = explain(sim).cause
    assert cause.summary == "It waits behind a job of another namespace, since ClusterQueue q is StrictFIFO."
    assert cause.details[0] == "About that job: It can never start unless it or the queue is changed."
    assert cause.remedies[0] == "Give it a priority above 0, or have that job taken out of the queue."
    assert Inquiry(seen_by_tenant(sim)).briefs(["default/mine"])["default/mine"].is_stuck


def test_quota_kept_for_another_queues_head(sim):
    sim.queue("owner", cohort="lab", gpu=4, spec=STRICT)
    sim.queue("q", cohort="lab", gpu=0)
    theirs(sim, "holder", "owner", gpu=2)
    theirs(sim, "head", "owner", gpu=4)
    sim.submit("mine", "q", gpu=1)
    assert explain(sim).cause.summary.endswith("is kept for a job of another namespace in ClusterQueue owner.")


def test_a_backfill_reservation(sim):
    sim.queue("q", gpu=4, spec=annotated(backfill="true"))
    theirs(sim, "holder", gpu=3, seconds=100)
    theirs(sim, "wide", gpu=4, seconds=50)
    sim.submit("mine", "q", gpu=1, spec=limit(500))
    answer = explain(sim)
    assert "would delay a job of another namespace, which has a reservation for 00:01:41" in answer.cause.summary
    assert answer.cause.remedies[-1] == "Wait until that job has started, or outrank its priority of 0."
    assert answer.estimate.start == at(151)


def test_victims_in_a_remedy_a_draft_and_a_preemption(sim):
    sim.queue("q", gpu=3, within="LowerPriority")
    sim.submit("ours", "q", gpu=1)
    theirs(sim, "one", gpu=1)
    theirs(sim, "two", gpu=1)
    victims = "default/ours and 2 jobs of other namespaces"
    answer = explain(sim, drafts=[sim.make("mine", "q", 1, gpu=3)])
    assert answer.cause.summary == f"It would preempt {victims} to make room."
    assert {each.workload: each.job_count for each in answer.estimate.preempts} == {"default/ours": 1, None: 2}
    sim.submit("mine", "q", gpu=3)
    assert f"With a priority of 1 or more, it would preempt {victims}." in explain(sim).cause.remedies
    sim.edit("mine", "spec", priority=1)
    assert explain(sim).cause.summary == f"It has preempted {victims} to make room."


def test_protected_victims(sim):
    sim.queue("q", gpu=4, within="LowerPriority", spec=annotated(min_runtime="10m"))
    theirs(sim, "victim", gpu=4)
    sim.submit("mine", "q", priority=1, gpu=4)
    answer = explain(sim)
    assert answer.cause.summary.startswith("It may preempt a job of another namespace, but a minimum run time")
    assert answer.estimate.start == at(601)


def test_the_stored_message_of_a_preemption_has_the_preemptors_uid(sim):
    sim.queue("q", gpu=4, within="LowerPriority")
    sim.submit("mine", "q", gpu=4)
    theirs(sim, "urgent", priority=1, gpu=4)
    assert "secret-urgent" in sim["mine"].condition("Evicted").message
    assert explain(sim).cause.details == ["It makes room for a job of another namespace."]
    grounds = "due to prioritization in the ClusterQueue."
    sim.edit("secret/secret-urgent", "spec", active=False)
    assert explain(sim).cause.details == [f"Preempted for a job of another namespace, {grounds}"]
    sim.delete("Workload", "secret/secret-urgent")
    assert explain(sim).cause.details == [f"Preempted for a job that is gone, {grounds}"]


def test_an_evicted_job_that_has_yet_to_stop(sim):
    sim.queue("q", gpu=4)
    theirs(sim, "stopped", gpu=4)
    sim.edit("secret/secret-stopped", "spec", active=False)
    sim.submit("mine", "q", gpu=4)
    assert explain(sim).cause.code == "EvictedJobsStopping"


def test_a_stopping_job_that_would_preempt_it_on_its_return(sim):
    sim.apply(*(objects.flavor(name, nodeLabels={"pool": name}) for name in ("default", "spare")))
    sim.queue("q", {"default": {"cpu": 2}, "spare": {"cpu": 2}}, within="LowerPriority")
    theirs(sim, "victim", priority=5, cpu=2)
    theirs(sim, "urgent", priority=9, cpu=2, pod={"nodeSelector": {"pool": "default"}})
    sim.submit("mine", "q", cpu=1)
    assert "preempted as soon as a job of another namespace had stopped" in explain(sim).cause.summary


def test_a_blocked_admission():
    sim = Sim(wait_for_pods_ready=WaitForPodsReady(timeout=timedelta(seconds=30), block_admission=True))
    sim.queue("q", gpu=9)
    theirs(sim, "slow", gpu=1)
    sim.submit("mine", "q", gpu=1)
    assert explain(sim).cause.summary.endswith("until the pods of a job of another namespace are ready.")


def test_full_nodes():
    sim = Racks({"b/r1/n1": 4})
    sim.apply(objects.local_queue("q", namespace="secret"))
    for name in ("secret-one", "secret-two"):
        sim.run(name, pods(2, required="rack"), namespace="secret")
    sim.run("mine", pods(1, required="rack"))
    answer = explain(sim)
    assert answer.cause.details[0] == "Its nodes are used by 2 jobs of other namespaces."
    assert answer.estimate.reason == "It waits for 2 jobs of other namespaces, which have no run-time limit."


def test_a_users_limit_counts_their_jobs_in_every_namespace(sim):
    sim.queue("q", gpu=16)
    sim.policy("q", limits=[{"per": "User", "jobs": 1}])
    theirs(sim, "anns", gpu=1, user="ann")
    theirs(sim, "bobs", gpu=1, user="secret-bob")
    sim.submit("mine", "q", gpu=1, user="ann")
    answer = explain(sim)
    assert answer.cause.summary == "User ann runs 1 of the 1 job that its limit allows."
    assert answer.estimate.reason == "It waits for a job of another namespace, which has no run-time limit."


def test_naming_a_foreign_workload_as_a_predecessor_tells_nothing_of_it(sim):
    sim.queue("q", gpu=4)
    theirs(sim, "holder", gpu=4)
    notes = {keys.ELASTIC: "true", keys.SLICE_REPLACEMENT_FOR: "secret/secret-holder"}
    sim.submit("mine", "q", gpu=1, spec={"metadata": {"annotations": notes}})
    assert explain(sim).cause.code == "InsufficientQuota"


def test_a_selector_of_namespaces_is_not_quoted(sim):
    by_name = {"kubernetes.io/metadata.name": "secret"}
    sim.apply(objects.build(Namespace, "default"))
    sim.queue("q", gpu=1, spec={"namespaceSelector": {"matchLabels": by_name}})
    sim.submit("mine", "q", gpu=1)
    assert explain(sim).cause.summary == "ClusterQueue q has a namespaceSelector, which default fails."
    config = msgspec.structs.replace(
        state_of(sim).config, managed_jobs_namespace_selector=LabelSelector(match_labels=by_name)
    )
    doc = job("draft", 1)
    doc["metadata"] |= {"namespace": "default", "uid": "draft"}
    state = seen_by_tenant(sim, config=config)
    [own], [whole] = (Submissions(each).outcomes([doc]) for each in (state, replace(state, viewer=Viewer())))
    assert own.cause.summary == "Namespace default is outside managedJobsNamespaceSelector."
    assert "secret" in whole.cause.summary


def test_notes_are_withheld_but_not_that_there_are_some(sim):
    sim.queue("q", gpu=1)
    sim.submit("mine", "q", gpu=1)
    assert explain(sim).notes == []
    [note] = explain(sim, notes=["Left out Workload secret/odd, which Kwota cannot read."]).notes
    assert "this may be off" in note


@pytest.mark.parametrize("name", ["secret-there", "secret-absent"])
def test_asking_about_another_namespace_does_not_tell_what_exists(sim, name):
    sim.queue("q", gpu=1)
    theirs(sim, "there", gpu=1)
    state, key = seen_by_tenant(sim), f"secret/{name}"
    doc = job(name, 1)
    doc["metadata"] |= {"namespace": "secret", "uid": name}
    for ask in (
        lambda: Inquiry(state).explain([key]),
        lambda: Inquiry(state).briefs([key]),
        lambda: Inquiry(state).position(key),
        lambda: Inquiry(state, [sim.make(name, "secret-q", spec={"namespace": "secret"}, gpu=1)]),
        lambda: Submissions(state).submit([Manifest("jobs.yaml", "Job", key, doc)]),
        lambda: Submissions(state).outcomes([doc]),
    ):
        with pytest.raises(KwotaError, match=r"^you may not read the jobs of that namespace$"):
            ask()
