import random

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.cluster import Namespace, PriorityClass
from kwota.api.config import Integrations, WaitForPodsReady
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.reports import JobStopped
from kwota.api.selectors import LabelSelector
from kwota.api.unstructured import dig, patched
from kwota.api.workload import (
    PODS_READY,
    ReclaimablePod,
    TopologyRequest,
)
from kwota.jobs.framework.actions import CreateWorkload, PatchJob
from kwota.jobs.framework.lifecycle import reconcile
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.framework.templates import template_of
from kwota.jobs.kinds.batch import JOB
from tests.jobs.world import World, job, owned_by, pod_spec
from tests.support import objects

STARTED = {"startTime": "2026-01-01T00:00:00Z", "active": 1}
URGENT = {keys.PRIORITY_CLASS: "urgent"}


def priority(name, value):
    return objects.build(WorkloadPriorityClass, name, value=value)


def ended(kind):
    return {"active": 0, "conditions": [{"type": kind, "status": "True", "message": "over"}]}


@pytest.fixture
def world():
    world = World()
    world.apply(priority("urgent", 100))
    return world


def test_a_job_that_fits_starts_in_two_writes(world):
    world.submit(job("a", pods=2, pod={"nodeSelector": {"disk": "ssd"}}))

    assert [type(write) for write in world.writes] == [CreateWorkload, PatchJob]
    assert [note.reason for note in world.events] == ["CreatedWorkload", "Started"]
    template = world["a"]["spec"]["template"]
    assert world["a"]["spec"]["suspend"] is False
    assert template["spec"]["nodeSelector"] == {"disk": "ssd", "pool": "green"}
    assert template["spec"]["tolerations"] == [{"key": "green", "operator": "Exists"}]
    assert template["metadata"] == {
        "labels": {keys.POD_SET: "main", keys.LOCAL_QUEUE: "q", keys.CLUSTER_QUEUE: "q"},
        "annotations": {keys.WORKLOAD: world.workload("a").metadata.name},
    }


def test_the_workload_describes_its_job():
    world = World(integrations=Integrations(label_keys_to_copy=("team", "absent")))
    labels = {"team": "vision", "other": "x", keys.MAX_EXEC_TIME: "60"}
    annotations = {"provreq.kueue.x-k8s.io/size": "9", "note": "x", keys.ADMISSION_GATED_BY: "example.com/a"}
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "3"}]
    pod_meta = {"labels": {"controller-uid": "1", "app": "x"}, "annotations": {keys.REQUIRED_TOPOLOGY: "rack"}}
    containers = [{"name": "main", "env": env}]
    world.submit(
        job(
            "a",
            6,
            spec={"completions": 4},
            pod={"containers": containers},
            pod_meta=pod_meta,
            labels=labels,
            annotations=annotations,
        )
    )

    meta, spec = world.workload("a").metadata, world.workload("a").spec
    assert meta.labels == {"team": "vision", keys.JOB_UID: world["a"]["metadata"]["uid"]}
    assert meta.annotations.keys() == {"provreq.kueue.x-k8s.io/size", keys.ADMISSION_GATED_BY}
    assert (meta.controller.kind, meta.controller.name, meta.finalizers) == ("Job", "a", (keys.IN_USE,))
    assert (spec.queue_name, spec.priority, spec.maximum_execution_time_seconds) == ("q", 0, 60)
    [pod_set] = spec.pod_sets
    assert pod_set.count == 4
    assert pod_set.topology_request == TopologyRequest(
        required="rack", pod_index_label="batch.kubernetes.io/job-completion-index"
    )
    assert template_of(pod_set)["metadata"]["labels"] == {"app": "x"}
    assert template_of(pod_set)["spec"]["containers"][0]["env"] == [env[2], env[1]]


def test_an_evicted_job_keeps_its_quota_until_its_last_pod_has_terminated(world):
    world.submit(job("a", cpu=4, pod_meta={"labels": {"job-name": "a"}, "annotations": {"note": "mine"}}))
    world.patch("a", status=STARTED)
    world.submit(job("b", cpu=4, labels=URGENT))

    assert world["a"]["spec"]["suspend"] is True
    assert world["a"]["spec"]["template"] == {
        "metadata": {"labels": {"job-name": "a"}, "annotations": {"note": "mine"}},
        "spec": pod_spec(4),
    }
    assert keys.STOPPING not in world["a"]["metadata"]["annotations"]
    world.patch("a", status={"active": 0, "terminating": 1})
    assert (world.state("a"), world.state("b")) == ("evicting", "pending")
    world.patch("a", status={"terminating": 0})
    assert (world.state("a"), world.state("b")) == ("pending", "admitted")


def test_a_stop_that_kueue_left_half_done_is_finished(world):
    world.submit(job("a"))
    admitted = world.workload("a")
    half_stopped = patched(
        world["a"], {"metadata": {"annotations": {keys.STOPPING: "true"}}, "spec": {"suspend": True}}
    )
    world.sim.edit(admitted.key, "spec", active=False)

    report, action = reconcile(SuspendableJob(JOB, half_stopped, world.cluster.facts), [world.sim[admitted.key]])

    assert report == JobStopped(admitted.key)
    finished = patched(half_stopped, action.patch)
    assert "nodeSelector" not in finished["spec"]["template"]["spec"]
    assert keys.STOPPING not in finished["metadata"]["annotations"]


@pytest.mark.parametrize(("condition", "reason"), [("Complete", "Succeeded"), ("Failed", "Failed")])
def test_an_ended_job_finishes_its_workload(world, condition, reason):
    world.submit(job("a", cpu=4), job("b"))
    world.patch("a", status=ended(condition))
    assert (world.state("a"), world.workload("a").metadata.finalizers, world.state("b")) == (reason, (), "admitted")

    world.delete_workload("a")
    assert world.state("a") == "unqueued"


def test_a_deleted_job_frees_its_quota_and_its_namesake_starts_afresh(world):
    world.submit(job("a", cpu=4))
    old = world.workload("a").metadata.name
    world.delete("a")
    world.submit(job("a", cpu=4))
    assert sorted(world.state(w.metadata.name) for w in world.workloads_of("a")) == ["OwnerNotFound", "admitted"]
    assert world.workload(old).metadata.finalizers == ()


def test_an_orphaned_workload_finishes_but_one_made_by_hand_stays(world):
    world.submit(job("a"))
    name = world.workload("a").metadata.name
    orphan = replace(
        world.workload("a"), metadata=replace(world.workload("a").metadata, name="orphan", uid="o", owner_references=())
    )
    world.apply(orphan, world.sim.make("by-hand", "q", cpu=1))
    assert [world.state(each) for each in (name, "orphan", "by-hand")] == ["admitted", "OwnerNotFound", "admitted"]


def test_deactivating_a_workload_made_by_hand_frees_its_quota(world):
    world.apply(world.sim.make("by-hand", "q", cpu=4))
    world.submit(job("next"))
    world.edit_workload("by-hand", "spec", active=False)
    assert (world.state("by-hand"), world.state("next")) == ("pending", "admitted")


def test_deleting_a_workload_stops_its_job_and_queues_it_again_once_the_pods_are_gone(world):
    world.submit(job("a", cpu=4), job("b", cpu=4))
    world.patch("a", status=STARTED)
    world.delete_workload("a")
    assert (world["a"]["spec"]["suspend"], world.state("b")) == (True, "pending")
    world.patch("a", status={"active": 0})
    assert (world.state("a"), world.state("b")) == ("pending", "admitted")


def test_a_resized_job_is_charged_the_old_size_until_it_has_stopped(world):
    world.submit(job("a", pods=3, spec={"completions": 20}), job("b", cpu=2))
    world.patch("a", status=STARTED)
    world.patch("a", spec={"parallelism": 2})
    assert (world["a"]["spec"]["suspend"], world.state("b")) == (True, "pending")
    world.patch("a", status={"active": 0})
    assert (world.state("a"), world.workload("a").spec.pod_sets[0].count) == ("admitted", 2)
    assert world.state("b") == "admitted"


def test_edits_of_a_pending_job_reach_its_workload_which_keeps_its_place(world):
    world.submit(job("a", cpu=9))
    uid = world.workload("a").metadata.uid
    world.edit_workload("a", "spec", active=False)
    labels = {keys.QUEUE: "other", keys.MAX_EXEC_TIME: "5", **URGENT}
    world.patch("a", metadata={"labels": labels}, spec={"template": {"spec": {"nodeSelector": {"zone": "a"}}}})

    spec = world.workload("a").spec
    assert (spec.queue_name, spec.priority, spec.maximum_execution_time_seconds, spec.active) == (
        "other",
        100,
        5,
        False,
    )
    assert spec.pod_sets[0].read_template().spec.node_selector == {"zone": "a"}
    assert world.workload("a").metadata.uid == uid


def test_unsuspending_a_pending_job_does_not_get_it_past_the_queue(world):
    world.submit(job("a", cpu=9))
    world.patch("a", spec={"suspend": False}, status=STARTED)
    assert (world["a"]["spec"]["suspend"], world.state("a")) == (True, "pending")


def test_a_job_without_its_queue_label_leaves_the_queue(world):
    world.submit(job("a", cpu=9))
    world.patch("a", metadata={"labels": {keys.QUEUE: None}})
    assert world.state("a") == "unqueued"


def test_a_running_job_is_seen_out_when_its_namespace_stops_being_managed():
    world = World(managed_jobs_namespace_selector=LabelSelector(match_labels={"queued": "yes"}))
    world.apply(objects.build(Namespace, "default", metadata={"labels": {"queued": "yes"}}))
    world.submit(job("a"))
    world.apply(objects.build(Namespace, "default"))
    world.submit(job("b"))
    assert (world.state("a"), world["a"]["spec"]["suspend"], world.state("b")) == ("admitted", False, "unqueued")
    world.patch("a", status=ended("Complete"))
    assert world.state("a") == "Succeeded"


def test_removing_the_admission_gate_lets_the_job_in(world):
    world.submit(job("a", annotations={keys.ADMISSION_GATED_BY: "example.com/budget"}))
    assert world.state("a") == "pending"
    world.patch("a", metadata={"annotations": {keys.ADMISSION_GATED_BY: None}})
    assert world.state("a") == "admitted"


def test_a_waiting_jobs_workload_follows_its_array_limit(world):
    world.submit(job("a", annotations={"kwota/array-limit": "x=1"}), job("b", annotations={"kwota/array-limit": "x=1"}))
    assert (world.state("a"), world.state("b")) == ("admitted", "pending")
    world.patch("b", metadata={"annotations": {"kwota/array-limit": "x=2"}})
    assert world.state("b") == "admitted"


def test_priority_comes_from_the_label_then_the_pods_class_then_the_lowest_default(world):
    classes = {"high": (50, False), "usual": (7, True), "rival": (9, True)}
    world.apply(*(objects.build(PriorityClass, name, value=v, globalDefault=d) for name, (v, d) in classes.items()))
    high = {"priorityClassName": "high"}
    world.submit(job("a", pod=high, labels=URGENT), job("b", pod=high), job("c"))
    specs = [world.workload(name).spec for name in "abc"]
    assert [(s.priority_class_ref.kind, s.priority_class_ref.name, s.priority) for s in specs] == [
        ("WorkloadPriorityClass", "urgent", 100),
        ("PriorityClass", "high", 50),
        ("PriorityClass", "usual", 7),
    ]


def test_a_job_says_which_priority_class_it_waits_for(world):
    world.submit(job("a", labels={keys.PRIORITY_CLASS: "late"}))
    assert (world.state("a"), world.warnings("a")) == ("unqueued", ["WorkloadPriorityClass 'late' does not exist"])
    world.apply(priority("late", 3))
    assert world.state("a") == "admitted"


def test_a_priority_edited_by_hand_lasts_until_its_class_changes(world):
    world.submit(job("a", labels=URGENT))
    world.edit_workload("a", "spec", priority=5)
    world.patch("a", status=STARTED)
    world.apply(priority("another", 7))
    assert world.workload("a").spec.priority == 5
    world.apply(priority("urgent", 200))
    assert world.workload("a").spec.priority == 200


def test_partial_admission_shrinks_the_job_and_eviction_restores_it(world):
    annotations = {keys.MIN_PARALLELISM: "2", keys.COMPLETIONS_EQUAL_PARALLELISM: "true"}
    world.submit(job("a", pods=9, annotations=annotations, spec={"completionMode": "Indexed"}))
    assert (world["a"]["spec"]["parallelism"], world["a"]["spec"]["completions"]) == (4, 4)
    world.patch("a", status={"succeeded": 1, "completedIndexes": "0"})
    assert world.workload("a").status.reclaimable_pods == (ReclaimablePod(name="main", count=1),)
    world.edit_workload("a", "spec", active=False)
    assert (world["a"]["spec"]["parallelism"], world["a"]["spec"]["completions"]) == (9, 9)


def test_a_partly_admitted_job_gives_back_what_it_will_not_need(world):
    world.submit(job("a", pods=6, annotations={keys.MIN_PARALLELISM: "2"}), job("b", cpu=2))
    world.patch("a", status={"succeeded": 3})
    assert world.state("b") == "pending"
    world.patch("a", status={"succeeded": 4})
    assert (world.state("a"), world.state("b")) == ("admitted", "admitted")


@pytest.mark.parametrize(
    ("parallelism", "completions", "status", "reclaimable"),
    [
        (3, 5, {"succeeded": 2}, 0),
        (3, 5, {"succeeded": 4}, 2),
        (6, 4, {"succeeded": 1}, 1),
        (3, None, {"succeeded": 1}, 1),
        (4, 6, {"succeeded": 3, "completedIndexes": "0-1,4", "failedIndexes": "2"}, 2),
        (4, 4, {"succeeded": 5, "completedIndexes": "3-6,9"}, 1),
    ],
)
def test_pods_are_reclaimable_once_they_need_no_successor(world, parallelism, completions, status, reclaimable):
    world.submit(job("a", pods=parallelism, spec={"completions": completions}))
    world.patch("a", status=status)
    assert sum(pods.count for pods in world.workload("a").status.reclaimable_pods) == reclaimable


def test_readiness_follows_the_pods():
    world = World(wait_for_pods_ready=WaitForPodsReady())
    world.submit(job("a", pods=2))
    reasons = []
    for status in ({"ready": 1}, {"ready": 2}, {"ready": 1}, {"uncountedTerminatedPods": {"succeeded": ["x"]}}):
        world.patch("a", status=status)
        reasons.append(world.workload("a").condition(PODS_READY).reason)
    assert reasons == ["WaitForStart", "Started", "WaitForRecovery", "Recovered"]


def test_a_second_workload_goes_and_the_admitted_one_stays(world):
    world.submit(job("a", cpu=3))
    first = world.workload("a")
    world.apply(replace(first, metadata=replace(first.metadata, name="twin", uid="twin"), status=type(first.status)()))
    assert world.workload("a") == first


def test_a_child_job_is_not_queued_and_cannot_run_ahead_of_its_owner(world):
    world.submit(job("early"), job("late", cpu=9))
    for owner in ("early", "late"):
        world.submit(job(f"{owner}-child", ownerReferences=owned_by(world[owner])))
    assert (world.state("early-child"), world.state("late-child")) == ("unqueued", "unqueued")
    assert (world["early-child"]["spec"].get("suspend"), world["late-child"]["spec"]["suspend"]) == (None, True)


def test_a_cron_jobs_job_is_queued_itself(world):
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly", "uid": "cron"}}
    world.submit(job("a", ownerReferences=owned_by(cron)))
    assert world.state("a") == "admitted"


@pytest.mark.parametrize("seed", range(25))
def test_no_pod_runs_without_quota_whatever_users_do(seed):
    world, chance = World(cpu=6), random.Random(seed)
    world.apply(priority("urgent", 100))

    def operate(name):
        """The Job controller, when it gets round to it. Pods of an earlier size may still be there."""
        spec = world[name]["spec"]
        active = 0 if spec["suspend"] else spec["parallelism"]
        world.patch(name, status={"active": active} | ({"startTime": "now"} if active else {}))

    for serial in range(40):
        name = chance.choice([*world.docs, None, None])
        if name is None:
            minimum = chance.choice([{}, {keys.MIN_PARALLELISM: "1"}])
            labels = chance.choice([{}, URGENT])
            world.submit(
                job(f"j{serial}", chance.randint(2, 5), spec={"completions": 50}, labels=labels, annotations=minimum)
            )
        elif (move := chance.random()) < 0.5:
            operate(name)
        elif move < 0.65 and keys.MIN_PARALLELISM not in world[name]["metadata"]["annotations"]:
            world.patch(name, spec={"parallelism": chance.randint(1, 5)})
        elif move < 0.75 and world.workloads_of(name):
            world.delete_workload(name)
        elif move < 0.85 and world.workloads_of(name):
            world.edit_workload(name, "spec", active=not world.workload(name).spec.active)
        elif move < 0.9:
            world.delete(name)
        writes = len(world.writes)
        world.restart()
        assert len(world.writes) == writes

        for each, doc in world.docs.items():
            needed = max(
                dig(doc, "status", "active", default=0), 0 if doc["spec"]["suspend"] else doc["spec"]["parallelism"]
            )
            admissions = [w.status.admission for w in world.workloads_of(each) if w.status.admission]
            assert needed <= sum(admission.pod_set_assignments[0].count for admission in admissions)
            assert world.workloads_of(each), "a job was lost"
