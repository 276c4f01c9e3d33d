import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Configuration, Integrations, WaitForPodsReady
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.selectors import LabelSelector
from kwota.api.unstructured import patched
from kwota.api.workload import PODS_READY, REQUEUED, WAITING_FOR_REPLACEMENT_PODS, WorkloadStatus
from kwota.jobs.framework.job import workload_name
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import STATEFUL_SET
from tests.jobs.world import World, job, member, owned_by, pod, pod_spec, serving
from tests.support import objects


@pytest.fixture
def world():
    return World(wait_for_pods_ready=WaitForPodsReady())


def preempt(world):
    world.apply(objects.build(WorkloadPriorityClass, "urgent", value=100))
    world.submit(job("urgent", cpu=4, labels={keys.PRIORITY_CLASS: "urgent"}))


def deleted(world, name):
    return name not in world.docs or "deletionTimestamp" in world[name]["metadata"]


def pinned(world, name):
    return keys.MANAGED in world[name]["metadata"].get("finalizers", ())


def replacement_condition(world):
    condition = world.workload("crew").condition(WAITING_FOR_REPLACEMENT_PODS)
    return condition.holds, condition.reason


def test_a_pod_loses_only_our_gates_and_gains_its_placement(world):
    world.submit(pod("a", spec={"schedulingGates": [{"name": "example.com/data"}]}))
    assert world["a"]["spec"]["schedulingGates"] == [{"name": "example.com/data"}]
    assert world["a"]["spec"]["nodeSelector"] == {"pool": "green"}
    assert world["a"]["metadata"]["labels"][keys.POD_SET] == "main"
    assert world["a"]["metadata"]["annotations"][keys.WORKLOAD] == world.workload("a").metadata.name


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_an_ended_pod_gives_up_its_quota_and_finalizer(world, phase):
    world.submit(pod("a", cpu=3), pod("b", cpu=3))
    assert world.gated("b")
    world.run_pod("a", phase=phase)
    assert (world.state("a"), pinned(world, "a"), world.gated("b")) == (phase, False, False)


def test_a_preempted_pod_keeps_its_quota_through_its_grace_period(world):
    world.submit(pod("a"))
    world.run_pod("a")
    preempt(world)
    assert world["a"]["status"]["conditions"][0]["reason"] == "WorkloadEvictedDueToPreempted"
    assert (deleted(world, "a"), world.state("urgent")) == (True, "pending")
    world.kill_pod("a")
    assert ("a" in world.docs, world.state("urgent")) == (False, "admitted")


def test_the_workload_of_a_preempted_pod_is_not_requeued(world):
    world.submit(pod("a"))
    preempt(world)
    requeued = world.workload("a").condition(REQUEUED)
    assert (world.state("a"), requeued.holds, requeued.reason) == ("OwnerNotFound", False, "Preempted")
    assert world.workload("a").status.admission is None


def test_fast_quota_release_does_not_wait_for_the_grace_period():
    world = World(feature_gates={"FastQuotaReleaseInPodIntegration": True})
    world.submit(pod("a"))
    world.run_pod("a")
    preempt(world)
    assert ("a" in world.docs, world.state("urgent")) == (True, "admitted")


def test_a_new_image_or_smaller_requests_leave_a_pod_running_but_larger_requests_do_not(world):
    world.submit(pod("a"))
    [container] = world["a"]["spec"]["containers"]
    world.patch("a", spec={"containers": [container | {"image": "other"}]})
    world.patch("a", spec={"containers": [container | {"resources": {"requests": {"cpu": "500m"}}}]})
    assert not deleted(world, "a")
    world.patch("a", spec={"containers": [container | {"resources": {"requests": {"cpu": "9"}}}]})
    assert deleted(world, "a")


def test_a_pod_is_seen_out_after_its_integration_is_turned_off():
    world = World(integrations=Integrations())
    world.submit(POD.held(pod("a"), world.sim.config))
    assert not world.gated("a")
    world.delete("a")
    assert "a" not in world.docs


ELSEWHERE = {"managed_jobs_namespace_selector": LabelSelector(match_labels={"queued": "yes"})}
STAMP = {keys.ROLE_HASH: "0badf00d"}


@pytest.mark.parametrize("make", [pod, member])
@pytest.mark.parametrize(
    ("config", "meta"),
    [
        ({"integrations": Integrations()}, {"annotations": STAMP}),
        (ELSEWHERE, {"annotations": STAMP}),
        ({}, {"annotations": STAMP, "queue": ""}),
        ({}, {}),
    ],
    ids=["integration off", "other namespace", "no queue", "never held"],
)
def test_a_leftover_managed_label_gets_no_pod_deleted(make, config, meta):
    world = World(**config)
    world.arrive(patched(make("a", **meta), {"metadata": {"labels": {keys.MANAGED: "true"}}}))
    assert (deleted(world, "a"), world.workloads) == (False, {})


@pytest.mark.parametrize("make", [pod, member])
def test_a_waiting_pod_whose_gate_is_taken_off_is_deleted(world, make):
    world.submit(make("a", cpu=9))
    world.patch("a", spec={"schedulingGates": None})
    assert deleted(world, "a")


def test_a_stateful_set_outside_the_managed_namespaces_holds_no_quota():
    world = World(**ELSEWHERE)
    world.submit(serving("StatefulSet", "db"))
    assert world.state("db") == "unqueued"


def test_a_group_is_queued_once_complete_with_a_pod_set_for_each_shape(world):
    world.submit(member("w1", 3), member("driver", 3, cpu=2))
    assert world.state("crew") == "unqueued"
    assert "fewer runnable pods" in world.warnings("w1")[0]
    world.submit(member("w2", 3))
    assert sorted(pod_set.count for pod_set in world.workload("crew").spec.pod_sets) == [1, 2]
    assert [world.gated(name) for name in ("w1", "w2", "driver")] == [False] * 3
    assert {owner.name for owner in world.workload("crew").metadata.owner_references} == {"w1", "w2", "driver"}


@pytest.mark.parametrize(("odd", "cause"), [({"queue": "other"}, keys.QUEUE), ({"size": 1}, keys.GROUP_SIZE)])
def test_members_that_disagree_are_told_so_and_kept(world, odd, cause):
    world.submit(member("a"), member("b", **odd))
    assert world.state("crew") == "unqueued"
    assert cause in world.warnings("a")[-1]
    assert not deleted(world, "b")


def test_fast_admission_charges_for_all_at_the_first_pod(world):
    world.submit(member("a", 4, annotations={keys.GROUP_FAST_ADMISSION: "true"}), pod("other"))
    assert (world.gated("a"), world.gated("other")) == (False, True)


def test_a_failed_member_keeps_its_place_until_it_is_replaced(world):
    world.submit(member("a", cpu=2), member("b", cpu=2), pod("next"))
    world.run_pod("a")
    world.run_pod("b", phase="Failed")
    assert (pinned(world, "b"), world.gated("next"), replacement_condition(world)) == (True, True, (True, "PodsFailed"))
    world.submit(member("c", cpu=2))
    assert (pinned(world, "b"), world.gated("c"), replacement_condition(world)) == (False, False, (False, "PodsReady"))


def test_a_replacement_waits_for_the_pod_before_it_to_stop(world):
    world.submit(member("a"), member("b"))
    world.run_pod("a", "b")
    world.delete("b")
    world.submit(member("c"))
    assert (world.gated("c"), deleted(world, "c")) == (True, False)
    world.kill_pod("b")
    assert (world.gated("c"), "b" in world.docs) == (False, False)


def test_succeeded_members_give_back_quota_and_count_as_ready(world):
    world.submit(member("a", cpu=2), member("b", cpu=2), pod("next"))
    world.run_pod("a")
    world.run_pod("b", phase="Succeeded")
    assert (world.gated("next"), world.workload("crew").holds(PODS_READY)) == (False, True)
    world.run_pod("a", phase="Succeeded")
    assert (world.state("crew"), pinned(world, "a"), pinned(world, "b")) == ("Succeeded", False, False)


def test_a_pod_that_joins_a_finished_group_is_told_why_it_waits(world):
    world.submit(member("a", size=1))
    world.run_pod("a", phase="Succeeded")
    world.submit(member("b", size=1))
    assert (world.gated("b"), "has finished" in world.warnings("b")[0]) == (True, True)


def test_a_copy_that_is_not_ours_loses_our_finalizer():
    world = World(**ELSEWHERE)
    world.arrive(patched(POD.held(member("a"), world.sim.config), {"spec": {"schedulingGates": None}}))
    assert (deleted(world, "a"), pinned(world, "a")) == (False, False)


def test_a_group_that_is_not_retriable_ends_with_its_last_pod(world):
    world.submit(member("a", annotations={keys.RETRIABLE_IN_GROUP: "false"}), member("b"))
    world.run_pod("a", phase="Failed")
    assert world.state("crew") == "admitted"
    world.run_pod("b", phase="Succeeded")
    assert world.workload("crew").condition("Finished").message == "Pods succeeded: 1/2."
    assert not pinned(world, "a")


def test_an_excess_pod_is_deleted_and_one_of_no_known_role_stays_gated(world):
    world.submit(member("a"), member("b"), member("extra"), member("stranger", cpu=2))
    assert ("extra" in world.docs, deleted(world, "a"), deleted(world, "b")) == (False, False, False)
    assert world.gated("stranger")
    assert "match no role" in world.warnings("stranger")[0]
    world.delete("stranger")
    assert "stranger" not in world.docs


def test_a_pod_of_no_known_role_does_not_run_if_its_gate_is_taken_off(world):
    world.submit(member("a"), member("b"), member("stranger", cpu=2))
    world.patch("stranger", spec={"schedulingGates": None})
    assert [deleted(world, name) for name in ("a", "b", "stranger")] == [False, False, True]


def test_a_larger_copy_of_a_member_is_not_charged_as_the_original(world):
    world.submit(member("a", annotations=STAMP), member("large", cpu=9, annotations=STAMP))
    assert (world.state("crew"), keys.ROLE_HASH in world.warnings("a")[-1]) == ("unqueued", True)
    world.delete("large")

    world.submit(member("b", annotations=STAMP))
    world.run_pod("b", phase="Failed")
    world.submit(member("large", cpu=9, annotations=STAMP))
    assert (world.gated("large"), replacement_condition(world)) == (True, (True, "PodsFailed"))
    world.submit(member("c", annotations=STAMP))
    assert (world.gated("large"), world.gated("c")) == (True, False)


def test_no_pod_starts_on_quota_that_its_group_has_given_back(world):
    world.submit(member("a", cpu=2), member("b", cpu=2), pod("next", cpu=2))
    world.run_pod("b", phase="Succeeded")
    world.patch("b", metadata={"finalizers": None})
    world.delete("b")
    world.submit(member("c", cpu=2))
    assert (world.gated("next"), world.gated("c")) == (False, True)


def test_a_preempted_group_waits_for_new_pods(world):
    world.submit(member("a"), member("b"))
    world.run_pod("a", "b")
    preempt(world)
    world.kill_pod("a")
    assert world.state("urgent") == "pending"
    world.kill_pod("b")
    assert (world.state("urgent"), replacement_condition(world)) == ("admitted", (True, "Preempted"))

    world.submit(member("c"), member("d"))
    assert (world.gated("c"), {"a", "b"} & world.docs.keys()) == (True, set())
    world.delete("urgent")
    assert (world.gated("c"), world.gated("d")) == (False, False)


@pytest.mark.parametrize("cpu", [1, 9])
@pytest.mark.parametrize("by_workload", [False, True])
def test_deleting_a_group_strands_nothing(world, cpu, by_workload):
    world.submit(member("a", cpu=cpu), member("b", cpu=cpu))
    if by_workload:
        world.delete_workload("crew")
    else:
        world.delete("a")
        world.delete("b")
    assert (world.docs, world.workloads) == ({}, {})


def test_a_group_does_not_take_a_workload_that_only_shares_its_name(world):
    world.apply(world.sim.make("crew", "q", cpu=1))
    world.submit(member("a"), member("b"))
    assert (world.gated("a"), world.workload("crew").metadata.owner_references) == (True, ())
    assert "belongs to something else" in world.warnings("a")[0]


def replica(world, index):
    template = world["db"]["spec"]["template"]
    meta = template["metadata"] | {"name": f"db-{index}", "ownerReferences": owned_by(world["db"])}
    world.submit({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]})
    if not world.gated(meta["name"]):
        world.run_pod(meta["name"])


def test_a_stateful_set_is_admitted_whole_and_can_return_from_zero_at_another_size(world):
    world.submit(serving("StatefulSet", "db", replicas=3), job("batch", cpu=2))
    replica(world, 0)
    assert (world.gated("db-0"), pinned(world, "db-0"), world.state("batch")) == (False, False, "pending")

    world.patch("db", spec={"replicas": 0})
    world.delete("db-0")
    assert world.state("batch") == "pending"
    world.kill_pod("db-0")
    assert world.state("batch") == "admitted"

    world.patch("db", spec={"replicas": 2})
    assert (world.state("db"), world.workload("db").spec.pod_sets[0].count) == ("admitted", 2)


def test_a_preempted_stateful_set_keeps_its_new_pods_gated(world):
    world.submit(serving("StatefulSet", "db", replicas=1))
    replica(world, 0)
    preempt(world)
    world.kill_pod("db-0")
    replica(world, 0)
    assert (world.state("urgent"), world.gated("db-0")) == ("admitted", True)
    world.delete("urgent")
    assert not world.gated("db-0")


def test_a_stateful_set_scaled_past_the_webhook_runs_only_what_it_has_quota_for(world):
    world.submit(serving("StatefulSet", "db", replicas=1))
    replica(world, 0)
    world.patch("db", spec={"replicas": 2})
    replica(world, 1)
    assert (deleted(world, "db-0"), world.gated("db-1")) == (False, True)
    assert "holds quota for 1" in world.warnings("db")[0]


def test_a_deleted_stateful_set_holds_its_quota_until_its_pods_are_gone(world):
    world.submit(serving("StatefulSet", "db", replicas=1, cpu=4), job("batch"))
    replica(world, 0)
    world.delete("db")
    world.delete("db-0")
    assert world.state("batch") == "pending"
    world.kill_pod("db-0")
    assert (world.state("db"), world.state("batch")) == ("unqueued", "admitted")


@pytest.mark.parametrize("restart", [False, True])
def test_a_stateful_set_that_is_made_again_takes_over_the_quota_of_its_orphans(world, restart):
    world.submit(serving("StatefulSet", "db", cpu=2))
    for index in (0, 1):
        replica(world, index)
    first = world.workload("db").key
    for name in ("db-0", "db-1"):
        world.patch(name, metadata={"ownerReferences": None})
    world.edit_workload("db", "metadata", owner_references=world.workload("db").metadata.owner_references[1:])
    world.delete("db")
    world.submit(serving("StatefulSet", "db", cpu=2))
    for name in ("db-0", "db-1"):
        world.patch(name, metadata={"ownerReferences": owned_by(world["db"])})
    for gone in (["db-1"], ["db-0", "db-1"]):
        for name in gone:
            world.delete(name)
            world.kill_pod(name)
        if restart:
            world.restart()
        for name in gone:
            replica(world, name[-1])
        assert list(world.workloads) == [first]
        assert not any(world.gated(name) or deleted(world, name) for name in ("db-0", "db-1"))


def test_a_stateful_set_that_is_made_again_without_orphans_queues_afresh(world):
    world.submit(serving("StatefulSet", "db", replicas=1, cpu=4), job("batch"))
    replica(world, 0)
    world.delete("db")
    world.submit(serving("StatefulSet", "db", replicas=1, cpu=4))
    world.delete("db-0")
    world.kill_pod("db-0")
    replica(world, 0)
    assert (world.state("batch"), world.gated("db-0")) == ("admitted", True)


@pytest.mark.parametrize("is_owned", [True, False])
def test_a_stateful_set_takes_over_a_workload_named_without_its_uid_only_if_it_owns_it(world, is_owned):
    before = World()
    before.submit(serving("StatefulSet", "db", replicas=1, cpu=1))
    made, name = before.workload("db"), workload_name(STATEFUL_SET, "db", "", Configuration())
    owners = made.metadata.owner_references if is_owned else ()
    meta = replace(made.metadata, name=name, uid="older", labels={}, owner_references=owners)
    world.cluster.apply(replace(made, metadata=meta, status=WorkloadStatus()))
    world.cluster.store(before["db"])
    world.restart()
    assert (world.state("db"), world.workload("db").metadata.name == name) == ("admitted", is_owned)


def test_a_stateful_set_scaled_past_the_webhook_counts_as_ready_without_its_gated_pods(world):
    world.submit(serving("StatefulSet", "db", replicas=1))
    replica(world, 0)
    world.patch("db", spec={"replicas": 2})
    replica(world, 1)
    assert world.workload("db").holds(PODS_READY)


def test_an_evicted_serving_group_lets_its_pods_return_under_their_names(world):
    world.submit(serving("StatefulSet", "db", queue=None))
    fields = {"annotations": {keys.GROUP_SERVING: "true"}, "ownerReferences": owned_by(world["db"])}
    world.submit(member("db-0", **fields), member("db-1", **fields))
    world.run_pod("db-0", "db-1")
    preempt(world)
    world.kill_pod("db-0")
    world.kill_pod("db-1")
    assert world.docs.keys() == {"db", "urgent"}
    assert (world.state("crew"), world.state("urgent")) == ("pending", "admitted")
    world.submit(member("db-0", **fields), member("db-1", **fields))
    world.delete("urgent")
    assert (world.gated("db-0"), world.gated("db-1")) == (False, False)


def test_a_deleted_member_that_exits_with_0_leaves_its_place_to_a_replacement(world):
    world.submit(member("a"), member("b"))
    world.run_pod("a", "b")
    world.delete("a")
    world.run_pod("a", phase="Succeeded")
    assert world.workload("crew").status.reclaimable_pods == ()
    world.submit(member("c"))
    assert not world.gated("c")


def test_a_member_that_is_resized_beyond_its_role_is_deleted(world):
    world.submit(member("a"), member("b"))
    world.run_pod("a", "b")
    world.patch("a", spec=pod_spec(2))
    assert (deleted(world, "a"), deleted(world, "b"), world.state("crew")) == (True, False, "admitted")


def test_a_pod_that_is_larger_than_its_prebuilt_workload_stays_gated(world):
    group = {"annotations": {keys.IS_GROUP_WORKLOAD: "true"}}
    world.apply(objects.workload("crew", "q", world.sim.now, [objects.pod_set({"cpu": 1}, 2)], metadata=group))
    notes = {keys.PREBUILT_WORKLOAD: "crew", keys.ROLE_HASH: "main"}
    world.submit(member("large", cpu=6, annotations=notes), member("small", annotations=notes))
    assert (world.gated("large"), world.gated("small")) == (True, False)


@pytest.mark.parametrize("make", [job, pod])
@pytest.mark.parametrize("holder", [member("m1", size=1), serving("StatefulSet", "m1", 1)], ids=["group", "set"])
def test_no_other_job_can_name_a_groups_workload_as_prebuilt_and_run_on_its_quota(world, holder, make):
    world.submit(holder)
    before = world.workload("m1")
    world.submit(make("guest", labels={keys.PREBUILT_WORKLOAD: before.metadata.name}))
    assert world["guest"]["spec"].get("suspend") or world.gated("guest")
    assert world.workload("m1") == before
    assert world.warnings("guest")[-1].endswith("exists, but belongs to something else")
