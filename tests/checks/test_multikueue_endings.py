"""A job that has ended on its worker does not run again, though its copy goes before the manager has seen that."""

import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import ENDED_COPIES
from kwota.api.config import RetentionPolicies, WorkloadRetention
from kwota.api.unstructured import merge_patch
from kwota.api.workload import FINISHED
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import sort_of
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.checks.multikueue.on_worker import CreateOnWorker
from kwota.checks.multikueue.statuses import ended, mirrored
from kwota.jobs.framework.actions import PatchJob, UpdateWorkload
from kwota.jobs.kind import Outcome
from kwota.kube.resources import JOBS, PODS
from tests.checks.dispatched import COMPLETE, evictions, running
from tests.controller.objects import template
from tests.jobs.world import member, pod
from tests.support.fleet import Fleet
from tests.support.sim import minutes

FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
AT_ONCE = RetentionPolicies(workloads=WorkloadRetention(after_finished=minutes(0)))
KINDS = Fleet().kinds
ADAPTERS = [kind.adapter for kind in KINDS.values() if kind.adapter]


def tidy_away(world, *names):
    """The garbage collector then takes what they alone have owned."""
    world.remove_pods(*names)
    present = {doc["metadata"]["uid"] for doc in world.docs.values()}
    for workload in list(world.workloads.values()):
        if (owners := workload.metadata.owner_references) and not any(owner.uid in present for owner in owners):
            world.sim.driver.delete(workload)
    world.settle()


def copies_made(fleet):
    return sum(write is CreateOnWorker and kind != "Workload" for _, write, kind in fleet.writes)


def phases(fleet, *names):
    return [fleet.manager[name]["status"]["phase"] for name in names]


def cut_off(*docs):
    fleet = Fleet({"west": 8})
    fleet.submit(*docs)
    fleet.cut("west")
    return fleet


@pytest.mark.parametrize(("status", "ending"), [(COMPLETE, "Complete"), (FAILED, "Failed")])
def test_a_job_shows_its_ending_and_so_outlasts_its_workload(status, ending):
    fleet = running(object_retention_policies=AT_ONCE)
    fleet["west"].patch("train", status={"active": 1})
    fleet.settle()
    fleet.cut("west")
    fleet["west"].patch("train", status=status | {"active": None})
    tidy_away(fleet["west"], "train")
    fleet.mend("west")
    fleet.advance(60)
    shown = fleet.manager["train"]["status"]
    assert (copies_made(fleet), fleet.manager.workloads, fleet["west"].workloads) == (1, {}, {})
    assert (shown["conditions"][-1]["type"], shown["active"]) == (ending, 0)


def test_a_kueue_workers_offer_tells_by_its_condition_while_it_lasts():
    fleet = running(object_retention_policies=AT_ONCE)
    fleet["west"].patch("train", status=COMPLETE)
    [offer] = fleet["west"].workloads.values()
    notes = {key: value for key, value in offer.metadata.annotations.items() if key != ENDED_COPIES}
    fleet["west"].delete("train")
    fleet["west"].sim.driver.update(replace(offer, metadata=replace(offer.metadata, annotations=notes)))
    fleet.advance(60)
    assert (copies_made(fleet), fleet.manager.workloads) == (1, {})


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_pod_that_has_come_and_gone_unseen(phase):
    fleet = cut_off(pod("a"))
    fleet["west"].run_pod("a", phase=phase)
    tidy_away(fleet["west"], "a")
    fleet.mend("west")
    assert (copies_made(fleet), phases(fleet, "a"), fleet.manager.state("a")) == (1, [phase], phase)
    assert not fleet["west"].workloads


@pytest.mark.parametrize("gone", ["a", "ab"])
def test_each_pod_of_a_group_gets_its_own_ending(gone):
    final = {keys.RETRIABLE_IN_GROUP: "false"}
    fleet = cut_off(member("a"), member("b", annotations=final))
    fleet["west"].run_pod("a", phase="Succeeded")
    fleet["west"].run_pod("b", phase="Failed")
    tidy_away(fleet["west"], *gone)
    fleet.mend("west")
    assert (copies_made(fleet), phases(fleet, "a", "b"), evictions(fleet, "crew")) == (2, ["Succeeded", "Failed"], 0)
    assert (fleet["west"].docs, fleet["west"].workloads) == ({}, {})


def test_a_later_pod_of_the_same_name_does_not_get_the_ending_of_the_one_before():
    fleet = cut_off(member("a"), member("b"))
    fleet["west"].run_pod("a", "b", phase="Succeeded")
    tidy_away(fleet["west"], "a", "b")
    fleet.manager.delete("a")
    fleet.manager.patch("a", metadata={"finalizers": None})
    fleet.submit(member("a"))
    fleet.mend("west")
    assert (list(fleet["west"].docs), fleet["west"].gated("a"), phases(fleet, "b")) == (["a"], False, ["Succeeded"])


def test_a_pod_that_is_deleted_as_it_runs_has_not_ended_though_it_exits_with_0():
    fleet = cut_off(pod("a"))
    fleet["west"].run_pod("a")
    fleet["west"].delete("a")
    fleet["west"].run_pod("a", phase="Succeeded")
    tidy_away(fleet["west"], *fleet["west"].docs)
    fleet.mend("west")
    assert (copies_made(fleet), fleet.manager.state("a")) == (2, "admitted")


def test_copies_that_have_yet_to_be_listed_do_not_count_as_deleted():
    fleet = running()
    fleet.cut("west")
    fleet["west"].patch("train", status=COMPLETE)
    facts, [key] = fleet._facts()
    facts.note_offer("west", None, *fleet["west"].workloads.values())
    assert not ManagerSteps(FleetJob(key, facts, fleet.manager.sim.now)).writes


@pytest.mark.parametrize("lost_write", [UpdateWorkload, PatchJob])
def test_a_worker_that_is_killed_as_it_lets_a_group_go_loses_no_ending(lost_write, monkeypatch):
    fleet = cut_off(member("a"), member("b"))
    west, carry_out = fleet["west"], fleet["west"].cluster.carry_out
    west.run_pod("a", "b")
    state = {"terminated": {"finishedAt": west.sim.now.isoformat()}}
    west.patch("a", status={"phase": "Succeeded", "containerStatuses": [{"state": state}]})
    west.sim.advance(120)
    west.remove_pods("a")

    def until_killed(action):
        if isinstance(action, lost_write) and west.workload("crew").holds(FINISHED):
            raise SystemExit
        carry_out(action)

    monkeypatch.setattr(west.cluster, "carry_out", until_killed)
    with pytest.raises(SystemExit):
        west.run_pod("b", phase="Succeeded")
    monkeypatch.undo()
    west.restart()
    fleet.mend("west")
    assert (copies_made(fleet), phases(fleet, "a", "b"), west.docs) == (2, ["Succeeded", "Succeeded"], {})


@pytest.mark.parametrize("adapter", [each for each in ADAPTERS if each.ends], ids=lambda each: each.kind)
@pytest.mark.parametrize("succeeded", [True, False])
def test_each_kind_reads_back_the_ending_that_is_written_for_it(adapter, succeeded):
    busy = [{"type": kind, "status": "True"} for kind in ("Running", "ResourcesDeployed")]
    status = adapter.with_outcome({"conditions": busy}, Outcome(succeeded, "so it went"), "2026-01-01T00:00:00Z")
    assert adapter.outcome({"status": status}).succeeded is succeeded


BUSY = {"startTime": "2026-01-01T00:00:00Z", "active": 1, "ready": 1, "uncountedTerminatedPods": {"failed": ["uid"]}}
RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.mark.parametrize("succeeded", [True, False])
@pytest.mark.parametrize(("resource", "before"), [(JOBS, {}), (JOBS, BUSY), (PODS, {}), (PODS, RUNNING)])
async def test_the_api_server_takes_such_an_ending(client, namespace, resource, before, succeeded):
    kind = KINDS[sort_of(resource.api_version, resource.kind)]
    spec = {"managedBy": keys.MULTIKUEUE_CONTROLLER, "template": template(1)}
    if resource is PODS:
        spec = template(1)["spec"] | {"schedulingGates": [{"name": "example.com/gate"}]}
    await client.create(resource.path(namespace), {"metadata": {"name": "train"}, "spec": spec})
    path = resource.path(namespace, "train", "status")
    doc = json.loads(await client.merge(path, {"status": before}))
    status = ended(kind, doc, Outcome(succeeded, "so it went"), datetime.now(UTC))
    assert kind.has_ended(json.loads(await client.merge(path, {"status": merge_patch(doc["status"], status)})))


def job_status(start, *kinds):
    status = {"startTime": start, "conditions": [{"type": kind, "status": "True"} for kind in kinds]}
    return status | ({"completionTime": start} if "Complete" in kinds else {})


@pytest.mark.parametrize("verdict", ["FailureTarget", "SuccessCriteriaMet"])
@pytest.mark.parametrize("ending", [("FailureTarget", "Failed"), ("SuccessCriteriaMet", "Complete")])
async def test_the_api_server_takes_any_ending_of_a_second_copy_whose_clock_is_behind(
    client, namespace, verdict, ending
):
    kind, spec = KINDS["batch/v1, Kind=Job"], {"managedBy": keys.MULTIKUEUE_CONTROLLER, "template": template(1)}
    doc = json.loads(await client.create(JOBS.path(namespace), {"metadata": {"name": "train"}, "spec": spec}))
    first, second = "2026-01-01T00:01:00Z", "2026-01-01T00:00:00Z"
    for status in (job_status(first, verdict), job_status(second), job_status(second, *ending)):
        patch = merge_patch(doc["status"], mirrored(kind, doc, {"status": status}))
        doc = json.loads(await client.merge(JOBS.path(namespace, "train", "status"), {"status": patch}))
    assert tuple(each["type"] for each in doc["status"]["conditions"]) == ending
