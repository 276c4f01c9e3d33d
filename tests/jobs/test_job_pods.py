"""Quota follows the pods that an operator makes: how long they stay, and how large they are."""

from datetime import timedelta

import pytest

from kwota.api import keys
from kwota.api.annotations import POD_REQUESTS
from kwota.api.config import RetentionPolicies, WorkloadRetention
from kwota.api.workload import EVICTED
from kwota.jobs.framework.actions import PatchJob
from tests.jobs.test_frameworks import JOB_SET
from tests.jobs.test_lifecycle import STARTED, URGENT, ended, priority
from tests.jobs.world import World, job, owned_by, pod, pod_spec


@pytest.fixture
def world():
    world = World()
    world.apply(priority("urgent", 100))
    return world


def make_pod(world, name, cpu, of="a", phase="Running", **meta):
    """As the operator of the Job would."""
    marks = world[of]["spec"]["template"]["metadata"]
    meta = {"ownerReferences": owned_by(world[of]), "generation": 1, **marks, **meta}
    bound = {"nodeName": "node"} if phase == "Running" else {}
    world.arrive(pod(name, cpu, bound, queue=None, **meta) | {"status": {"phase": phase}})


def deleted(world, name):
    return name not in world.docs or "deletionTimestamp" in world[name]["metadata"]


def charge(world, name="a"):
    return world.workload(name).status.admission.pod_set_assignments[0].resource_usage["cpu"]


def wait(world, seconds):
    world.sim.now += timedelta(seconds=seconds)
    world.cluster.step()
    world.settle()


def refuse(world, unwanted):
    """The API server refuses these patches of jobs from now on."""
    cluster, carry_out = world.cluster, world.cluster.carry_out

    def unless_refused(action):
        if isinstance(action, PatchJob) and unwanted(action.patch.get("spec", {})):
            cluster.refuse(action, "denied by policy")
        else:
            carry_out(action)

    cluster.carry_out = unless_refused


def delete(world):
    world.delete("a")


def orphan(world):
    world.patch("a", metadata={"finalizers": ["orphan"]})
    world.delete("a")
    world.edit_workload("a", "metadata", owner_references=())
    world.patch("a-0", metadata={"ownerReferences": None})
    world.patch("a", metadata={"finalizers": None})


def finish(world):
    world.patch("a", status=ended("Complete"))


def delete_behind_a_finalizer(world):
    world.patch("a", metadata={"finalizers": ["example.com/archive"]})
    world.delete("a")


ENDINGS = pytest.mark.parametrize("end", [delete, orphan, finish, delete_behind_a_finalizer])


def fill(world):
    world.submit(job("a", cpu=4))
    world.patch("a", status=STARTED)
    make_pod(world, "a-0", 4)


@ENDINGS
def test_a_job_that_is_over_keeps_its_quota_until_its_pod_has_ended(world, end):
    fill(world)
    world.submit(job("next"))
    end(world)
    world.restart()
    assert (world.state("next"), deleted(world, "a-0")) == ("pending", False)
    world.run_pod("a-0", phase="Succeeded")
    assert world.state("next") == "admitted"


@ENDINGS
def test_a_pod_that_outlives_its_job_can_be_preempted(world, end):
    fill(world)
    end(world)
    world.submit(job("next", labels=URGENT))
    assert (world.state("next"), deleted(world, "a-0")) == ("pending", True)
    world.kill_pod("a-0")
    assert world.state("next") == "admitted"


def preempt(world):
    world.submit(job("urgent", labels=URGENT))


def delete_its_workload(world):
    world.delete_workload("a")


@pytest.mark.parametrize("stop", [preempt, delete, delete_its_workload])
def test_a_job_that_is_stopped_as_it_starts_pays_for_the_pod_that_was_on_its_way(world, stop):
    world.submit(job("a", cpu=4), job("next"))
    late = {"ownerReferences": owned_by(world["a"]), **world["a"]["spec"]["template"]["metadata"]}
    world.cluster.facts.job_pods.expected.add(world.workload("a").key)
    stop(world)
    assert world.state("next") == "pending"
    world.arrive(pod("a-0", 4, {"nodeName": "node"}, queue=None, **late) | {"status": {"phase": "Running"}})
    assert world.state("next") == "pending"
    world.remove_pods("a-0")
    assert "admitted" in (world.state("next"), world.state("urgent"))


def test_retention_begins_only_when_the_last_pod_has_gone():
    world = World(object_retention_policies=RetentionPolicies(workloads=WorkloadRetention(after_finished=timedelta())))
    fill(world)
    finish(world)
    wait(world, 60)
    assert world.state("a") == "admitted"
    world.run_pod("a-0", phase="Failed")
    assert world.state("a") == "unqueued"


def test_deactivating_a_finished_job_deletes_the_pods_that_ran_on(world):
    fill(world)
    finish(world)
    world.edit_workload("a", "spec", active=False)
    assert (world.state("a"), deleted(world, "a-0")) == ("evicting", True)
    world.kill_pod("a-0")
    assert world.state("a") == "Succeeded"


def test_a_resized_pod_is_deleted_and_its_job_goes_on(world):
    world.submit(job("a", pods=2))
    make_pod(world, "a-0", 1)
    make_pod(world, "a-1", 1)
    world.patch("a-0", metadata={"generation": 2}, spec=pod_spec(2))
    assert (deleted(world, "a-0"), deleted(world, "a-1")) == (True, False)
    assert (world.state("a"), charge(world)) == ("admitted", "2")


def test_pods_that_are_born_larger_get_the_rest_if_it_is_free(world):
    world.submit(job("a", pods=2))
    make_pod(world, "a-0", 2, phase="Pending")
    world.submit(job("next"))
    assert (world.state("a"), charge(world), world.state("next")) == ("admitted", "4", "pending")


def test_otherwise_their_job_is_evicted_and_queues_at_its_true_size(world):
    world.submit(job("a", pods=2), job("other"))
    make_pod(world, "a-0", 2, phase="Pending")
    assert (world.state("a"), world.workload("a").condition(EVICTED).reason) == ("pending", "Outgrown")
    world.restart()
    world.delete("other")
    assert charge(world) == "4"


def test_larger_pods_with_work_to_lose_are_charged_in_place_past_the_quota(world):
    world.submit(job("a", pods=2), job("other"))
    wait(world, 61)
    make_pod(world, "a-0", 2)
    assert (world.state("a"), charge(world), deleted(world, "a-0")) == ("admitted", "4", False)


def test_a_partly_admitted_job_grows_only_by_the_pods_that_it_was_given(world):
    world.submit(job("other", cpu=2), job("a", pods=4, annotations={keys.MIN_PARALLELISM: "1"}))
    world.delete("other")
    make_pod(world, "a-0", 2, phase="Pending")
    assert (world["a"]["spec"]["parallelism"], charge(world)) == (2, "4")


def test_a_job_whose_larger_pods_cannot_be_charged_still_follows_its_labels(world):
    world.submit(job("a", labels=URGENT))
    wait(world, 61)
    make_pod(world, "a-0", 1)
    uncovered = [{"name": "main", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}]
    world.patch("a-0", spec={"containers": uncovered})
    world.apply(priority("low", 1))
    world.patch("a", metadata={"labels": {keys.PRIORITY_CLASS: "low"}})
    assert (world.state("a"), world.workload("a").spec.priority) == ("admitted", 1)


def test_a_larger_copy_of_a_pod_is_not_taken_for_the_size_of_its_job(world):
    world.submit(job("a", pods=2))
    make_pod(world, "debug", 50, phase="Pending", ownerReferences=[])
    assert (world.state("a"), deleted(world, "debug")) == ("admitted", False)
    assert POD_REQUESTS not in world.workload("a").metadata.annotations


def test_the_pods_of_an_unqueued_copy_of_a_job_are_not_the_originals(world):
    world.submit(job("a", pods=2))
    world.submit(job("copy", queue=None, pod_meta=world["a"]["spec"]["template"]["metadata"]))
    wait(world, 61)
    make_pod(world, "copy-0", 50, of="copy")
    assert charge(world) == "2"
    world.submit(job("next", cpu=4, labels=URGENT))
    assert (world.state("next"), deleted(world, "copy-0")) == ("admitted", False)


def test_a_queued_copy_of_a_started_job_gets_marks_of_its_own(world):
    world.submit(job("a"))
    world.submit(job("copy", pod_meta=world["a"]["spec"]["template"]["metadata"]))
    marks = world["copy"]["spec"]["template"]["metadata"]["annotations"]
    assert marks[keys.WORKLOAD] == world.workload("copy").metadata.name


def test_a_new_workload_of_the_same_name_is_not_charged_for_the_old_ones_pods(world):
    fill(world)
    world.edit_workload("a", "metadata", finalizers=())
    world.cluster.driver.delete(world.workload("a"))
    world.settle()
    world.delete("a-0")
    world.patch("a", spec={"template": {"spec": pod_spec(1)}}, status={"active": 0})
    world.kill_pod("a-0")
    assert (world.state("a"), charge(world)) == ("admitted", "1")


def crunch(succeeded):
    return {"replicatedJobsStatus": [{"name": "crunch", "active": 2 - succeeded, "succeeded": succeeded}]}


def test_a_job_set_that_starts_over_is_charged_in_full_again():
    world = World(cpu=7)
    world.submit(JOB_SET)
    world.patch("a", status=crunch(succeeded=1))
    world.patch("a", status=crunch(succeeded=0))
    world.submit(job("next"))
    assert (world.state("a"), world.state("next")) == ("admitted", "pending")


def test_a_job_set_that_starts_over_is_evicted_if_its_quota_has_gone_to_another():
    world = World(cpu=7)
    world.submit(JOB_SET, job("next", cpu=3))
    world.patch("a", status=crunch(succeeded=1))
    world.patch("a", status=crunch(succeeded=0))
    assert (world.state("a"), world.state("next")) == ("evicting", "admitted")
    world.patch("a", status={"replicatedJobsStatus": []})
    assert world.state("a") == "pending"


def test_a_refused_start_gives_the_quota_back_and_is_tried_again_later(world):
    refuse(world, lambda spec: spec.get("suspend") is False)
    world.submit(job("a", cpu=4))
    evicted = world.workload("a").condition(EVICTED)
    assert (world.state("a"), evicted.reason) == ("pending", "StartRefused")
    assert "denied by policy" in evicted.message
    wait(world, 10)
    del world.cluster.carry_out
    wait(world, 19)
    assert world.state("a") == "pending"
    wait(world, 1)
    assert world["a"]["spec"]["suspend"] is False


def test_a_job_whose_start_was_refused_preempts_nobody_until_its_workload_changes(world):
    refuse(world, lambda spec: spec.get("suspend") is False)
    world.submit(job("refused", cpu=4, labels=URGENT))
    del world.cluster.carry_out
    world.submit(job("healthy", cpu=4))
    wait(world, 3600)
    assert (world.state("refused"), world.state("healthy")) == ("pending", "admitted")
    world.edit_workload("refused", "metadata", generation=2)
    assert (world.state("refused"), world.state("healthy")) == ("admitted", "pending")


def test_the_write_that_suspends_a_job_changes_nothing_else(world):
    fill(world)
    world.submit(job("next", labels=URGENT))
    [suspend] = [write for write in world.writes if isinstance(write, PatchJob) and write.stops]
    assert suspend.patch == {"spec": {"suspend": True}}


def test_a_job_that_cannot_be_suspended_loses_its_pods_and_keeps_its_quota(world):
    fill(world)
    refuse(world, lambda spec: spec.get("suspend"))
    world.submit(job("next", labels=URGENT))
    assert deleted(world, "a-0")
    world.kill_pod("a-0")
    make_pod(world, "a-1", 4)
    assert (deleted(world, "a-1"), world.state("next")) == (True, "pending")


def evict(world):
    world.edit_workload("a", "spec", active=False)


def delete_the_workload(world):
    world.delete_workload("a")


def change_the_size(world):
    world.patch("a", spec={"parallelism": 2, "completions": 2})


@pytest.mark.parametrize("stop", [evict, delete_the_workload, change_the_size])
def test_a_stopped_job_gives_its_quota_back_even_if_its_template_cannot_be_restored(world, stop):
    fill(world)
    world.submit(job("next", cpu=4))
    refuse(world, lambda spec: "template" in spec and "suspend" not in spec)
    stop(world)
    world.delete("a-0")
    world.patch("a", status={"active": 0})
    assert world.state("next") == "pending"
    world.kill_pod("a-0")
    assert world.state("next") == "admitted"
