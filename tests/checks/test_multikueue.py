"""MultiKueue's rules, between a manager and workers that all run Kwota's."""

import pytest

from kwota.api import keys
from kwota.api.annotations import ARRAY_LIMIT
from kwota.api.config import IncrementalDispatcherConfig, MultiKueueSettings
from kwota.api.job_names import AFTER
from kwota.api.meta import find_condition
from kwota.api.queues import Topology, WorkloadPriorityClass
from kwota.api.remote import MultiKueueConfig
from kwota.api.status import holds_quota
from kwota.api.workload import ADMITTED, EVICTED
from kwota.checks.multikueue.on_worker import CreateOnWorker
from tests.checks.dispatched import COMPLETE, LOST, evictions, running, worker_of
from tests.jobs.world import job, pod
from tests.support import objects
from tests.support.fleet import Fleet, dispatching_check


def test_a_job_runs_where_there_is_room_and_is_collected():
    fleet = running(job("train", cpu=6, spec={"ttlSecondsAfterFinished": 0}))
    spec = fleet["west"]["train"]["spec"]
    assert not spec["suspend"]
    assert not fleet["east"].workloads
    assert spec.keys().isdisjoint({"managedBy", "ttlSecondsAfterFinished"})
    assert spec["template"]["spec"]["nodeSelector"] == {"pool": "green"}, "the worker's flavor, not the manager's"
    fleet["west"].patch("train", status=COMPLETE)
    fleet.settle()
    assert fleet.manager.state("train") == "Succeeded"
    assert not fleet["west"].docs
    assert not fleet["west"].workloads


def test_the_copy_is_made_once_and_only_after_the_choice_is_stored():
    fleet = Fleet()
    fleet.manager.submit(job("train", spec={"managedBy": keys.MULTIKUEUE_CONTROLLER}))
    while fleet.step():
        assert fleet.holders("train") in ([], [worker_of(fleet)])
    assert len([write for write in fleet.writes if write[1:] == (CreateOnWorker, "Job")]) == 1


@pytest.mark.parametrize("cause", ["preemption", "deletion", "edit"])
def test_the_managers_quota_goes_last(cause):
    fleet = running()
    key = fleet.manager.workload("train").key
    fleet["west"].patch("train", metadata={"finalizers": ["example.com/pods-are-stopping"]})
    if cause == "deletion":
        fleet.manager.delete("train")
    elif cause == "edit":
        fleet.manager.patch("train", spec={"parallelism": 2, "completions": 2})
    else:
        fleet.manager.apply(objects.build(WorkloadPriorityClass, "high", value=9))
        fleet.submit(job("urgent", cpu=4, labels={keys.PRIORITY_CLASS: "high"}))
    fleet.settle()
    assert "deletionTimestamp" in fleet["west"]["train"]["metadata"]
    assert holds_quota(fleet.manager.workloads[key])
    fleet["west"].patch("train", metadata={"finalizers": None})
    fleet.settle()
    assert not holds_quota(fleet.manager.workloads[key])
    assert len(fleet.holders("urgent")) == (cause == "preemption")


def test_a_job_that_ends_as_it_is_evicted_does_not_run_again():
    fleet = running()
    fleet["west"].patch("train", status=COMPLETE)
    fleet.manager.edit_workload("train", "spec", active=False)
    fleet.settle()
    assert fleet.manager.state("train") == "Succeeded"


def test_a_short_outage_evicts_nothing():
    fleet = running()
    fleet.cut("west")
    fleet["west"].patch("train", status=COMPLETE)
    fleet.advance(LOST - 2)
    fleet.mend("west")
    assert (fleet.manager.state("train"), evictions(fleet)) == ("Succeeded", 0)


def test_a_lost_workers_job_moves_though_the_manager_restarts_and_the_stale_copy_says_nothing():
    fleet = running()
    fleet["east"].sim.queue("q", cpu=8)
    fleet.cut("west")
    fleet.advance(LOST)
    assert worker_of(fleet) == "east"
    fleet["west"].patch("train", status={"failed": 1, "conditions": [{"type": "Failed", "status": "True"}]})
    fleet.mend("west")
    assert (fleet.holders("train"), fleet.manager.state("train")) == (["east"], "admitted")


def test_a_stale_copy_is_not_adopted_even_where_the_job_runs_next():
    fleet = running()
    stale = fleet["west"]["train"]["metadata"]["uid"]
    fleet.cut("west")
    fleet.advance(LOST)
    fleet.mend("west")
    assert worker_of(fleet) == "west"
    assert fleet["west"]["train"]["metadata"]["uid"] != stale


def test_a_workload_that_ends_out_of_sync_is_dispatched_again():
    fleet = running()
    fleet["west"].patch("train", spec={"parallelism": 2, "completions": 2})
    fleet.settle()
    assert (fleet.manager.state("train"), evictions(fleet)) == ("admitted", 1)
    assert fleet["west"]["train"]["spec"]["parallelism"] == 1


def test_events_tell_of_each_choice_and_warn_of_a_return_unless_the_worker_evicted_it():
    fleet = running()
    fleet["west"].edit_workload("train", "spec", active=False)
    fleet.settle()
    fleet["west"].patch("train", spec={"parallelism": 2, "completions": 2})
    fleet.settle()
    fleet.advance(2)
    fleet.manager.edit_workload("train", "spec", active=False)
    fleet.settle()
    chosen, evicted, chosen_again, out_of_sync, _ = fleet.events
    assert chosen == chosen_again == ('The workload was admitted on "west"', False)
    assert ('Evicted on "west"' in evicted.note, evicted.warning) == (True, False)
    assert ("OutOfSync" in out_of_sync.note, out_of_sync.warning) == (True, True)


def test_a_second_copy_lowers_no_counter_and_is_charged_in_full():
    fleet = running(job("train", pods=3, cpu=2))
    fleet["west"].patch("train", status={"active": 1, "succeeded": 2})
    fleet.settle()
    assert fleet.manager.workload("train").status.reclaimable_pods
    fleet["west"].edit_workload("train", "spec", active=False)
    fleet.settle()
    fleet["west"].patch("train", status={"active": 3})
    fleet.settle()
    assert (fleet.manager["train"]["status"]["succeeded"], fleet.manager["train"]["status"]["active"]) == (2, 3)
    assert not fleet.manager.workload("train").status.reclaimable_pods


def test_a_status_from_before_the_managers_job_was_started_arrives():
    fleet = running()
    fleet["west"].patch("train", status={"active": 1})
    fleet.manager.patch("train", spec={"suspend": True})
    fleet.settle()
    assert fleet.manager["train"]["status"]["active"] == 1


@pytest.mark.parametrize("labels", [{}, {keys.ORIGIN: "another"}])
def test_anothers_job_of_the_same_name_is_left_alone(labels):
    fleet = Fleet({"east": 8, "west": 8})
    fleet["east"].submit(job("train", queue=None, labels=labels))
    theirs = fleet["east"]["train"]
    fleet.submit(job("train"))
    assert worker_of(fleet) == "west"
    fleet.manager.delete("train")
    fleet.settle()
    assert fleet["east"]["train"] == theirs
    assert not fleet["west"].docs


def test_two_names_for_one_cluster_leave_each_others_objects_alone():
    fleet = Fleet()
    fleet.workers["east"] = fleet["west"]
    fleet.configs["fleet"] = objects.build(MultiKueueConfig, "fleet", spec={"clusters": ["west"]})
    fleet.submit(job("train"))
    assert (fleet["west"].state("train"), evictions(fleet)) == ("admitted", 0)


def test_priority_follows_and_settled_annotations_do_not():
    fleet = Fleet()
    fleet.submit(job("first"))
    fleet[worker_of(fleet, "first")].patch("first", status=COMPLETE)
    fleet.submit(job("train", cpu=6, annotations={AFTER: "first", ARRAY_LIMIT: "sweep=1"}))
    assert fleet["west"].state("train") == "admitted"
    fleet.manager.edit_workload("train", "spec", priority=7)
    fleet.settle()
    assert (fleet["west"].workload("train").spec.priority, evictions(fleet)) == (7, 0)


def test_the_manager_applies_its_time_limit_but_not_its_pods_ready_timeout():
    fleet = running(job("train", cpu=6, labels={keys.MAX_EXEC_TIME: "7200"}))
    fleet.manager.sim.advance(3600)
    assert evictions(fleet) == 0
    fleet.manager.sim.advance(3600)
    fleet.settle()
    assert not fleet.manager.workload("train").spec.active
    assert not fleet.holders("train")


def test_a_worker_leaves_the_spec_of_a_kueue_managers_workload_alone():
    worker = Fleet()["west"]
    worker.apply(objects.queue_policy("q", runTime={"default": "1h"}))
    for name, labels in (("sent", {keys.ORIGIN: "kueue"}), ("own", {})):
        pod_sets = [objects.pod_set({"cpu": 1})]
        worker.sim.driver.create(objects.workload(name, "q", worker.sim.now, pod_sets, metadata={"labels": labels}))
    worker.settle()
    assert [worker.workload(name).spec.maximum_execution_time_seconds for name in ("sent", "own")] == [None, 3600]


def test_a_worker_gets_no_more_pods_than_the_manager_admitted():
    fleet = Fleet({"west": 20}, manager_cpu=4)
    fleet.submit(job("train", pods=10, annotations={keys.MIN_PARALLELISM: "4"}))
    spec = fleet["west"]["train"]["spec"]
    assert (spec["parallelism"], spec["suspend"], evictions(fleet)) == (4, False, 0)


def test_topology_is_left_to_the_worker():
    fleet = Fleet()
    racks = objects.build(Topology, "racks", spec={"levels": [{"nodeLabel": "rack"}]})
    fleet.manager.apply(racks, objects.flavor("default", nodeLabels={"site": "any"}, topologyName="racks"))
    fleet.submit(job("train", cpu=6))
    [given] = fleet.manager.workload("train").status.admission.pod_set_assignments
    assert (given.delayed_topology_request, given.topology_assignment, worker_of(fleet)) == ("Ready", None, "west")


def test_what_cannot_be_dispatched_is_rejected_by_name():
    fleet = Fleet()
    fleet.submit(job("train", spec={"managedBy": "example.com/other"}))
    del fleet.kinds["v1, Kind=Pod"]
    fleet.submit(pod("probe"))
    assert "spec.managedBy must be" in fleet.manager.workload("train").condition(EVICTED).message
    assert '"v1, Kind=Pod"' in fleet.manager.workload("probe").condition(EVICTED).message
    assert not fleet.writes


def test_the_check_stays_rejected_until_the_job_is_reactivated():
    fleet = Fleet()
    kind = fleet.kinds.pop("batch/v1, Kind=Job")
    fleet.submit(job("train"))
    fleet.advance(60)
    workload = fleet.manager.workload("train")
    [check] = workload.status.admission_checks
    assert (workload.spec.active, holds_quota(workload), check.state) == (False, False, "Rejected")
    assert check.message.startswith("No multikueue adapter found")
    fleet.kinds["batch/v1, Kind=Job"] = kind
    fleet.manager.edit_workload("train", "spec", active=True)
    fleet.settle()
    assert fleet.holders("train") == [worker_of(fleet)]


def test_a_rejected_job_can_be_reactivated_once_its_queue_has_no_such_check():
    fleet = Fleet()
    del fleet.kinds["batch/v1, Kind=Job"]
    fleet.submit(job("train"))
    manager = fleet.manager
    manager.sim.queue("q", cpu=8)
    manager.settle()
    manager.sim.driver.delete(fleet.check)
    manager.edit_workload("train", "spec", active=True)
    manager.settle()
    assert manager.workload("train").holds(ADMITTED)


def test_the_incremental_dispatcher_asks_more_workers_every_five_minutes():
    step = IncrementalDispatcherConfig(step_size=1)
    fleet = Fleet(multi_kueue=MultiKueueSettings(dispatcher_name=keys.INCREMENTAL, incremental_dispatcher_config=step))
    fleet.submit(job("train", cpu=6))
    fleet.advance(299)
    assert fleet.manager.workload("train").status.nominated_cluster_names == ("east",)
    fleet.advance(1)
    assert worker_of(fleet) == "west"


def test_an_external_dispatcher_nominates():
    fleet = Fleet(multi_kueue=MultiKueueSettings(dispatcher_name="example.com/mine"))
    fleet.submit(job("train"))
    assert not fleet.writes
    fleet.manager.edit_workload("train", "status", nominated_cluster_names=("west",))
    fleet.settle()
    assert fleet.holders("train") == ["west"]


@pytest.mark.parametrize(
    ("controller", "reason"),
    [
        (keys.MULTIKUEUE_CONTROLLER, "MultipleMultiKueueAdmissionChecks"),
        (keys.PROVISIONING_CONTROLLER, "MultiKueueWithProvisioningRequest"),
    ],
)
def test_a_queue_that_misuses_the_check_is_inactive(controller, reason):
    manager = Fleet().manager
    manager.apply(dispatching_check("second", controller))
    manager.sim.queue(
        "q", cpu=1, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}, {"name": "second"}]}}
    )
    assert (
        find_condition(manager.sim.driver.engine.status_of("ClusterQueue", "q").conditions, "Active").reason == reason
    )
