"""Each cause, with its numbers. Where it names a remedy, the remedy is tried on the engine."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kwota.api.cluster import LimitRange, Namespace
from kwota.api.cluster_state import ClusterState
from kwota.api.config import FairSharingConfig, WaitForPodsReady
from kwota.api.meta import Condition
from kwota.api.queues import AdmissionCheck
from kwota.explain.holding import PodNews
from kwota.explain.inquiry import Inquiry
from tests.support import objects
from tests.support.racks import Racks, pods
from tests.support.sim import START, Sim


def state_of(sim):
    return ClusterState(sim.config, list(sim.store.values()), sim.now)


def explain(sim, name, **options):
    return Inquiry(state_of(sim)).explain([sim[name].key], **options)[0]


def before_submitting(sim, *args, **kwargs):
    draft = sim.make(*args, **kwargs)
    return Inquiry(state_of(sim), [draft]).explain([draft.key])[0]


def limit(seconds):
    return {"maximumExecutionTimeSeconds": seconds}


def at(seconds):
    return START + timedelta(seconds=seconds)


def annotated(**notes):
    return {"metadata": {"annotations": {f"kwota/{key.replace('_', '-')}": text for key, text in notes.items()}}}


@pytest.fixture
def sim():
    return Sim()


def test_a_shortage_has_its_numbers_its_holders_and_a_start(sim):
    sim.queue("q", gpu=8)
    sim.submit("small", "q", gpu=2, spec=limit(100))
    sim.submit("large", "q", gpu=5, spec=limit(600))
    sim.submit("first", "q", gpu=3, spec=limit(50))
    sim.submit("mine", "q", gpu=4)
    answer = explain(sim, "mine")
    assert answer.cause.summary == "It needs 4 gpu of flavor default, but ClusterQueue q can get 1 now: 3 short."
    assert answer.cause.details == [
        "ClusterQueue q has a quota of 8 and uses 7.",
        "Held by default/large (5, for at most 9m58s more), default/small (2, for at most 1m37s more).",
        "It is in no cohort, so it cannot borrow.",
        "Its ClusterQueue never preempts (withinClusterQueue: Never).",
    ]
    assert (answer.position, [each.job for each in answer.ahead]) == (2, ["default/first"])
    assert answer.estimate.start == at(602)
    assert explain(sim, "mine", seconds=0).estimate.reason.startswith("It is later than")


def test_a_holder_without_a_limit_makes_the_start_unknown(sim):
    sim.queue("q", cpu=4, gpu=4)
    sim.submit("bystander", "q", cpu=1)
    sim.submit("brief", "q", gpu=1, spec=limit(10))
    sim.submit("endless", "q", gpu=3)
    sim.submit("mine", "q", gpu=2)
    estimate = explain(sim, "mine").estimate
    assert (estimate.start, estimate.reason) == (None, "It waits for default/endless, which has no run-time limit.")


def test_the_nearest_flavor_is_named_first(sim):
    sim.queue("q", {"tiny": {"gpu": 1}, "default": {"gpu": 4}})
    sim.apply(objects.flavor("tiny"))
    sim.submit("holder", "q", gpu=3)
    sim.submit("mine", "q", gpu=2)
    cause = explain(sim, "mine").cause
    assert (cause.code, [each.flavor for each in cause.shortfalls]) == ("InsufficientQuota", ["default", "tiny"])


def test_partial_admission_is_judged_by_its_fewest_pods(sim):
    sim.queue("q", gpu=4)
    sim.submit("holder", "q", gpu=3)
    sim.submit("mine", "q", pods=10, min_pods=2, gpu=1)
    assert (
        "even with only 2 pods, 2 gpu of flavor default, but ClusterQueue q can get 1"
        in explain(sim, "mine").cause.summary
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "code", "remedy"),
    [
        ({"borrow": 1}, {}, "BorrowingLimit", "Raise the borrowingLimit of ClusterQueue q to 2."),
        ({}, {"lend": 1}, "LendingLimit", "Raise the lendingLimit there by 1."),
    ],
)
def test_the_limit_that_forbids_borrowing(sim, ours, theirs, code, remedy):
    sim.queue("q", cohort="lab", gpu={"nominal": 2, **ours})
    sim.queue("idle", cohort="lab", gpu={"nominal": 8, **theirs})
    sim.submit("holder", "q", gpu=2)
    sim.submit("mine", "q", gpu=2)
    cause = explain(sim, "mine").cause
    assert cause.code == code
    assert remedy in cause.remedies
    raised = sim.queue("q", cohort="lab", gpu={"nominal": 2, "borrow": 2})
    assert raised + sim.queue("idle", cohort="lab", gpu={"nominal": 8, "lend": 2}) == ["admit mine"]


def test_the_policy_that_forbids_preempting(sim):
    sim.queue("q", cohort="lab", gpu=4)
    sim.queue("other", cohort="lab", gpu=0)
    sim.submit("borrower", "other", priority=5, gpu=4)
    sim.submit("mine", "q", gpu=4)
    cause = explain(sim, "mine").cause
    assert "Held by default/borrower (4 in other)." in cause.details
    assert cause.remedies[-1].startswith("With reclaimWithinCohort: Any in the ClusterQueue's preemption, it would")
    assert sim.queue("q", cohort="lab", gpu=4, reclaim="LowerPriority") == []
    assert sim.queue("q", cohort="lab", gpu=4, reclaim="Any") == ["evict borrower: InCohortReclamation"]
    assert explain(sim, "mine").cause.summary.startswith("It has preempted default/borrower")
    assert explain(sim, "mine").estimate.start == sim.now
    victim = explain(sim, "borrower")
    assert (victim.state, victim.cause.details) == ("stopping", ["It makes room for default/mine."])


def test_the_priority_that_would_preempt(sim):
    sim.queue("q", gpu=3, within="LowerPriority")
    for name, priority in (("low", 1), ("middle", 7), ("high", 20)):
        sim.submit(name, "q", priority, gpu=1)
    sim.submit("mine", "q", priority=2, gpu=2)
    remedy = "With a priority of 8 or more, it would preempt default/low, default/middle."
    assert remedy in explain(sim, "mine").cause.remedies
    assert sim.edit("mine", "spec", priority=7) == []
    assert len(sim.edit("mine", "spec", priority=8)) == 2


def test_fair_shares_are_given():
    sim = Sim(fair_sharing=FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare",)))
    for name, quota in (("q", 0), ("other", 0), ("lender", 10)):
        sim.queue(name, cohort="lab", gpu=quota, reclaim="Any")
    sim.submit("theirs", "other", gpu=4)
    sim.submit("ours", "q", gpu=6)
    sim.submit("mine", "q", gpu=1)
    assert explain(sim, "mine").cause.details[-1].endswith("The shares are q 600, other 400.")


def test_strict_order_comes_before_size(sim):
    sim.queue("q", gpu=4, spec={"queueingStrategy": "StrictFIFO"})
    sim.submit("holder", "q", gpu=3, spec=limit(60))
    sim.submit("head", "q", gpu=5)
    for name, size in (("small", 1), ("large", 2)):
        sim.submit(name, "q", gpu=size)
        answer = explain(sim, name)
        assert answer.cause.summary == "It waits behind default/head, since ClusterQueue q is StrictFIFO."
        assert "can never get more than 4" in answer.cause.details[0]
        assert answer.estimate.start is None


def test_quota_kept_for_another_queues_head(sim):
    sim.queue("owner", cohort="lab", gpu=4, spec={"queueingStrategy": "StrictFIFO"})
    sim.queue("q", cohort="lab", gpu=0)
    sim.submit("holder", "owner", gpu=2)
    sim.submit("head", "owner", gpu=4)
    sim.submit("mine", "q", gpu=1)
    assert explain(sim, "mine").cause.summary == "It fits, but the unused quota is kept for default/head in owner."


def test_backfill(sim):
    sim.queue("q", gpu=4, spec=annotated(backfill="true"))
    sim.submit("holder", "q", gpu=3, spec=limit(100))
    sim.submit("wide", "q", gpu=4, spec=limit(50))
    sim.submit("long", "q", gpu=1, spec=limit(500))
    assert "Backfill gives it a reservation for 00:01:41 UTC (in 1m38s)." in explain(sim, "wide").cause.details
    answer = explain(sim, "long")
    assert answer.cause.summary.startswith("It fits, but starting now would delay default/wide")
    assert "max-exec-time-seconds under 98" in answer.cause.remedies[0]
    assert answer.estimate.start == at(151)
    assert sim.edit("long", "spec", maximum_execution_time_seconds=97) == ["admit long"]


def test_minimum_run_time(sim):
    sim.queue("q", gpu=4, within="LowerPriority", spec=annotated(min_runtime="10m"))
    sim.submit("victim", "q", gpu=4)
    sim.submit("mine", "q", priority=1, gpu=4)
    answer = explain(sim, "mine")
    assert answer.cause.code == "MinRuntime"
    assert "until 00:10:01 UTC (in 9m59s)" in answer.cause.summary
    assert (answer.estimate.start, [each.job for each in answer.estimate.preempts]) == (at(601), ["default/victim"])


def test_nodes_that_are_full_or_too_few():
    sim = Racks({"b/r1/n1": 4, "b/r2/n2": 4})
    sim.run("first", pods(3, required="rack"), **limit(60))
    sim.run("second", pods(2, required="rack"), **limit(600))
    sim.run("mine", pods(4, required="rack"))
    sim.run("wide", pods(5, required="rack"))
    sim.run("odd", pods(1, required="aisle"))
    mine, wide, odd = (explain(sim, name) for name in ("mine", "wide", "odd"))
    assert mine.cause.summary.endswith("has too little unused room for 4 pod(s) in one rack. Now 2 would fit.")
    assert mine.cause.details[0] == "Its nodes are used by default/second, default/first."
    assert mine.estimate.start == at(61)
    assert (wide.cause.code, wide.estimate.start) == ("ExceedsTopology", None)
    assert "only 4 out of 5" in wide.cause.summary
    assert (odd.cause.code, "aisle" in odd.cause.summary) == ("NoFlavor", True)


TAINT = {"key": "spot", "effect": "NoSchedule"}
SELECTOR = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]}
RANGE = objects.build(LimitRange, "most", "default", spec={"limits": [{"type": "Container", "max": {"gpu": 1}}]})


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (objects.cluster_queue("q", {"default": {"gpu": 1}}), "ExceedsQuota", "can never get more than 1"),
        (objects.cluster_queue("q", {"default": {"cpu": 9}}), "ResourceNotCovered", "It needs gpu, for which"),
        (objects.flavor("default", nodeLabels={"model": "t4"}), "NoFlavor", "model=t4, and the pods select model=h100"),
        (objects.flavor("default", nodeTaints=[TAINT]), "NoFlavor", "Untolerated taint spot:NoSchedule"),
        (objects.cluster_queue("q", {"gone": {"gpu": 4}}), "ClusterQueueInactive", "missing ResourceFlavor(s): gone"),
        (objects.cluster_queue("q", {}, stopPolicy="Hold"), "ClusterQueueStopped", "(stopPolicy: Hold)"),
        (objects.cluster_queue("q", {}, namespaceSelector=SELECTOR), "NamespaceSelector", "by team In (a, b), which"),
        (objects.cluster_queue("q", {}, namespaceSelector=None), "NamespaceSelector", "has no namespaceSelector"),
        (objects.local_queue("q", stopPolicy="Hold"), "LocalQueueStopped", "LocalQueue q is stopped"),
        (objects.local_queue("q", fairSharing={"weight": "heavy"}), "LocalQueueInactive", "'heavy' is not a quantity"),
        (objects.local_queue("q", "gone"), "ClusterQueueMissing", "ClusterQueue gone, which LocalQueue q names"),
        (RANGE, "InvalidPods", "above the LimitRange's maximum of 1 gpu"),
    ],
)
def test_what_no_waiting_cures(sim, change, code, words):
    sim.queue("q", gpu=4)
    sim.apply(objects.build(Namespace, "default"), change)
    sim.submit("mine", "q", gpu=2, pod={"nodeSelector": {"model": "h100"}})
    answer = explain(sim, "mine")
    assert (answer.cause.code, answer.estimate.start) == (code, None)
    assert words in answer.cause.summary
    assert answer.cause.remedies


def test_what_lies_with_the_job(sim):
    sim.queue("research", gpu=4)
    sim.submit("typo", "reserch", gpu=1)
    sim.submit("off", "research", gpu=1, spec={"active": False})
    sim.submit(
        "gated", "research", gpu=1, spec={"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": "a.io/b"}}}
    )
    assert explain(sim, "typo").cause.summary.endswith("in namespace default (did you mean research?).")
    assert explain(sim, "off").cause.remedies == ["Reactivate it: kwota resume workload off -n default"]
    assert explain(sim, "gated").cause.summary == "It is gated by a.io/b."


def test_admission_checks(sim):
    active = {"type": "Active", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": START}
    sim.apply(
        objects.build(AdmissionCheck, "budget", spec={"controllerName": "a.io/b"}, status={"conditions": [active]})
    )
    sim.queue("q", gpu=4)
    sim.submit("holder", "q", gpu=3, spec=limit(60))
    sim.queue("q", gpu=4, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}})
    sim.submit("checked", "q", gpu=1)
    sim.submit("mine", "q", gpu=3)
    answer = explain(sim, "checked")
    assert (answer.state, answer.cause.remedies) == (
        "reserved",
        ["It starts once each check is set to Ready by a.io/b."],
    )
    assert answer.estimate.reason == "Nothing says when AdmissionCheck budget will pass."
    assert explain(sim, "mine").estimate.reason.startswith("It would get quota at 00:01:01 UTC (in 58s), but nothing")


def test_a_job_of_several_pod_sets_is_told_all_that_it_lacks():
    sim = Sim()
    sim.queue("q", gpu=10)
    sim.submit("other", "q", gpu=9)
    pod_sets = [objects.pod_set({"gpu": 2}, name="driver"), objects.pod_set({"gpu": 2}, 3, name="executor")]
    sim.apply(objects.workload("mine", "q", sim.now, pod_sets))
    cause = explain(sim, "mine").cause
    assert cause.summary.endswith("can get 1 now: 7 short.")
    assert cause.remedies[-1].endswith("gpu by 7.")
    assert "Also short" not in str(cause.details)
    assert "admit mine" in sim.queue("q", gpu=17)


def pod(phase="Pending", spec=None, **status):
    return {"spec": spec or {}, "status": {"phase": phase, **status}}


def test_a_pod_that_has_lost_its_gates_is_not_called_unschedulable():
    sim = Sim()
    sim.queue("q", gpu=1)
    sim.submit("mine", "q", gpu=1)
    ungated = pod(conditions=[{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}])
    cause = explain(sim, "mine", news={"default/mine": PodNews([ungated], [])}).cause
    assert cause.summary.endswith("1 pod is not yet placed by default-scheduler.")


def test_pods_that_are_not_ready_and_the_back_off_that_follows():
    sim = Sim(prompt=True, wait_for_pods_ready=WaitForPodsReady(timeout=timedelta(seconds=30), block_admission=True))
    sim.queue("q", gpu=9)
    sim.submit("mine", "q", pods=5, gpu=1)
    sim.submit("next", "q", gpu=1)
    unschedulable = pod(conditions=[{"type": "PodScheduled", "status": "False", "message": "0/3 nodes fit."}])
    pulling = pod(containerStatuses=[{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}])
    ready = pod("Running", conditions=[{"type": "Ready", "status": "True"}])
    news = PodNews([ready, pulling, unschedulable, unschedulable], ["exceeded quota"])
    cause = explain(sim, "mine", news={"default/mine": news}).cause
    assert [cause.summary, *cause.details[:3]] == [
        "It is admitted, with 1 of 5 pods ready. 2 pods are unschedulable: 0/3 nodes fit.",
        "1 pod is waiting for container main: ErrImagePull.",
        "1 pod is not created: exceeded quota.",
        "It is evicted unless all are ready by 00:00:31 UTC (in 29s).",
    ]
    blocked = explain(sim, "next")
    assert (blocked.cause.code, blocked.estimate.start) == ("AdmissionBlocked", None)
    sim.advance(40)
    answer = explain(sim, "mine")
    assert answer.cause.summary == "It backs off until 00:01:31 UTC (in 49s)."
    assert abs(answer.estimate.start - at(91)) <= timedelta(seconds=1)  # the simulated clock keeps fractions


def test_a_controller_that_is_down(sim):
    sim.queue("q", gpu=4)
    unseen = sim.make("mine", "q", gpu=1)
    sim.driver.workloads[unseen.key] = unseen
    assert explain(sim, "mine").cause.code == "ControllerBehind"


def test_before_submitting(sim):
    sim.queue("q", gpu=4, within="LowerPriority")
    sim.submit("old", "q", gpu=1)
    sim.submit("young", "q", gpu=2, spec=limit(60))
    assert before_submitting(sim, "fits", "q", gpu=1).cause.code == "Fits"
    assert before_submitting(sim, "waits", "q", gpu=3).estimate.start == at(62)
    answer = before_submitting(sim, "urgent", "q", priority=1, gpu=3)
    assert (answer.state, answer.estimate.start) == ("unsubmitted", sim.now)
    assert [each.job for each in answer.estimate.preempts] == ["default/young"]
    assert sim.submit("urgent", "q", priority=1, gpu=3) == ["evict young: InClusterQueue"]


def test_hidden_workloads_count_by_their_queues_status(sim):
    sim.queue("q", gpu=8)
    sim.apply(objects.local_queue("q", namespace="theirs"))
    sim.submit("secret", "q", gpu=5, spec={"namespace": "theirs", **limit(60)})
    sim.submit("ours", "q", gpu=2, spec=limit(60))
    sim.submit("mine", "q", gpu=4)
    queue = replace(sim.store["ClusterQueue", "q"], status=sim.engine.status_of("ClusterQueue", "q"))
    visible = [queue, *(obj for obj in sim.store.values() if obj.metadata.namespace == "default")]
    hidden = frozenset({"Workload", "LocalQueue", "ResourceFlavor", "Namespace"})
    answer = Inquiry(ClusterState(sim.config, visible, sim.now, hidden)).explain(["default/mine"])[0]
    assert answer.cause.summary == explain(sim, "mine").cause.summary
    assert [(each.workload, each.amount) for each in answer.cause.shortfalls[0].holders] == [
        (None, "5"),
        ("default/ours", "2"),
    ]
    assert answer.estimate.start is None


def test_with_an_assumed_configuration_the_controller_has_the_last_word():
    sim = Sim(wait_for_pods_ready=WaitForPodsReady(block_admission=True))
    sim.queue("q", gpu=8)
    sim.submit("slow", "q", gpu=1)
    sim.submit("mine", "q", gpu=1)
    guessed = ClusterState(Sim().config, list(sim.store.values()), sim.now, frozenset({"Configuration"}))
    answer = Inquiry(guessed).explain(["default/mine"])[0]
    assert answer.cause.summary == f"The controller says: {sim.reason('mine')}."
    assert answer.estimate.start is None


def test_a_job_in_a_file_may_preempt_an_earlier_one_in_it(sim):
    sim.queue("q", gpu=4, within="LowerPriority")
    drafts = [sim.make("low", "q", gpu=4), sim.make("high", "q", priority=1, gpu=4)]
    low, high = Inquiry(state_of(sim), drafts).explain([each.key for each in drafts])
    assert low.cause.summary == "It would start, and at once be preempted for default/high."
    assert (low.estimate.start, high.estimate.start) == (None, sim.now)


def test_a_missing_queue_comes_before_a_back_off_as_in_the_condition():
    sim = Sim(prompt=True, wait_for_pods_ready=WaitForPodsReady(timeout=timedelta(seconds=10)))
    sim.queue("q", cpu=1)
    sim.submit("a", "q", cpu=1)
    sim.advance(11)
    assert explain(sim, "a").cause.code == "BackOff"
    sim.delete("ClusterQueue", "q")
    assert (sim.reason("a"), explain(sim, "a").cause.code) == ("ClusterQueue q doesn't exist", "ClusterQueueMissing")


def test_a_refused_admission_is_not_blamed_on_the_controller(sim):
    sim.queue("q", gpu=1)
    words = "The API server refused the admission: denied by policy"
    refused = Condition(
        type="QuotaReserved", status="False", reason="Inadmissible", message=words, last_transition_time=START
    )
    mine = sim.make("mine", "q", gpu=1)
    sim.driver.apply(replace(mine, status=replace(mine.status, conditions=(refused,))))
    answer = explain(sim, "mine")
    assert (answer.cause.code, answer.cause.summary) == ("AdmissionRefused", f"{words}.")
    assert answer.estimate.start is None
