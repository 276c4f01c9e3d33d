"""What a manager notes of its workers, and how `explain`, the pages, the history and a take-over show it."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import WORKER_NOTES
from kwota.api.cluster_state import ClusterState
from kwota.api.config import IncrementalDispatcherConfig, MultiKueueSettings
from kwota.api.stored_messages import IN_QUEUE, preemption_message
from kwota.api.viewer import READS_ALL, Viewer
from kwota.api.worker_loads import WorkerLoad
from kwota.checks.multikueue.facts import WorkerRefusal
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import job_of_workload
from kwota.checks.multikueue.notes import NoteSteps
from kwota.explain.holding import PodNews
from kwota.explain.inquiry import Inquiry
from kwota.history.rules.lives import Sighting, UserRule, observe
from kwota.history.rules.records import JobRecord
from kwota.history.rules.runs import life_of
from kwota.switch.findings import Findings
from kwota.switch.fleet import note_fleet
from kwota.web.my_jobs import own_jobs
from kwota.web.one_job import JobAddress, present_jobs
from kwota.web.overview import Overview
from kwota.web.scope import Scope
from tests.jobs.world import job
from tests.support.fleet import Fleet


def state_of(world, viewer=READS_ALL, hidden=()):
    visible = [obj for obj in world.sim.store.values() if obj.kind not in hidden]
    return ClusterState(world.sim.config, visible, world.sim.now, frozenset(hidden), viewer=viewer)


class NotingFleet(Fleet):
    noted = 0

    def settle(self):
        super().settle()
        facts, jobs = self._facts()
        for key in jobs:
            for workload, value in NoteSteps(FleetJob(key, facts, self.manager.sim.now)).writes:
                self.noted += 1
                self.annotate(workload, value)

    def annotate(self, workload, value):
        meta = replace(workload.metadata, annotations=workload.metadata.annotations | {WORKER_NOTES: value})
        self.manager.sim.driver.update(replace(workload, metadata=meta))
        self.manager.settle()

    def explain(self, news=None, **limits):
        key = self.manager.workload("train").key
        return Inquiry(state_of(self.manager, **limits)).explain([key], {key: news} if news else None)[0]

    def reword(self, worker, message):
        [offer] = self[worker].workloads.values()
        conditions = tuple(replace(each, message=message) for each in offer.status.conditions)
        self[worker].workloads[offer.key] = replace(offer, status=replace(offer.status, conditions=conditions))


def waiting(**cpus):
    fleet = NotingFleet(cpus or {"east": 1})
    fleet.submit(job("train", cpu=2))
    return fleet


@pytest.mark.parametrize(
    "limits", [{}, {"hidden": ["AdmissionCheck"], "viewer": Viewer("ann", frozenset(["default"]))}]
)
def test_each_worker_has_its_reason(limits):
    two = MultiKueueSettings(
        dispatcher_name=keys.INCREMENTAL, incremental_dispatcher_config=IncrementalDispatcherConfig(step_size=2)
    )
    fleet = NotingFleet({"cut": 9, "small": 1, "strict": 1, "next": 1, "spare": 9}, multi_kueue=two)
    fleet.cut("cut")
    fleet.submit(job("train", cpu=2))
    workload, now = fleet.manager.workload("train"), fleet.manager.sim.now
    fleet.refusals[job_of_workload(workload), "strict"] = WorkerRefusal("no namespace", now + timedelta(seconds=30))
    fleet["strict"].sim.driver.delete(fleet["strict"].workloads[workload.key])
    fleet.advance(10)
    answer = fleet.explain(**limits)
    assert (answer.cause.code, answer.estimate.start, fleet.noted) == ("AwaitingWorker", None, 1)
    assert [each.state for each in answer.worker_notes] == ["Unreachable", "ShutOut", "Refused", "ShutOut", "NotAsked"]
    cut, small, strict, _, spare = answer.cause.details[:5]
    assert cut.startswith("Worker cut has been unreachable since 00:00:0")
    assert small.startswith("Worker small cannot admit it: ")
    assert "cpu" in small
    assert (strict, spare) == ("Worker strict refuses it: no namespace.", "Worker spare has not been asked yet.")
    assert f"kwota explain {workload.metadata.name} -n default --context small" in answer.cause.remedies[-1]


def test_a_job_is_stuck_only_if_no_worker_can_admit_it():
    def verdict(fleet):
        fleet.advance(10)
        key = fleet.manager.workload("train").key
        brief = Inquiry(state_of(fleet.manager)).briefs([key])[key]
        return brief.code, brief.is_stuck

    fleet = NotingFleet({"east": 1, "west": 2})
    fleet.submit(job("first", cpu=2), job("train", cpu=2))
    assert verdict(fleet) == ("AwaitingWorker", False)
    assert fleet.explain().cause.details[1].startswith("Worker west has not admitted it: ")
    fleet = waiting(east=1, west=1)
    assert verdict(fleet) == ("NoWorkerCanAdmit", True)
    assert fleet.explain().estimate.reason == "It cannot start unless the job or a worker is changed."
    too_small = "insufficient quota for cpu in flavor a, 2 requested > maximum capacity (1), " * 9
    for other_flavor in ("insufficient unused quota for cpu in flavor b", 'topology "racks" allows to fit only 1'):
        fleet.reword("west", too_small + other_flavor)
        assert verdict(fleet) == ("AwaitingWorker", False)


def test_without_notes_the_nominations_are_told():
    fleet = waiting()
    assert fleet.explain().cause.details[0] == "Worker east has been asked."
    for junk in ("[", '{"dispatch": "an earlier one", "written": "2026-01-01T00:00:00Z", "workers": []}'):
        fleet.annotate(fleet.manager.workload("train"), junk)
        assert "has noted no reasons" in fleet.explain().cause.details[1]


def test_a_prompt_start_costs_no_write_and_changing_figures_cost_few():
    prompt = waiting(east=4)
    prompt.advance(3600)
    assert prompt.noted == 0
    fleet = waiting()
    for second in range(0, 1200, 30):
        fleet.reword("east", f"{second} more needed")
        fleet.advance(30)
    assert fleet.noted == 2
    assert "600 more needed" in fleet.explain().cause.details[0]


def test_a_preemptor_on_a_worker_is_not_named_and_notes_stay_on_the_manager():
    fleet = waiting()
    fleet.reword("east", preemption_message("zebra-uid", "zebra-job", IN_QUEUE, "/a", "/b"))
    fleet.advance(10)
    workload = fleet.manager.workload("train")
    assert "preempted there" in workload.metadata.annotations[WORKER_NOTES]
    assert "zebra" not in workload.metadata.annotations[WORKER_NOTES]
    fleet["east"].sim.driver.delete(fleet["east"].workloads[workload.key])
    fleet.settle()
    assert WORKER_NOTES not in fleet["east"].workloads[workload.key].metadata.annotations


def test_a_running_job_names_its_worker_and_only_an_outage_that_lasts():
    fleet = waiting(east=4)
    answer = fleet.explain(PodNews([], []))
    assert (answer.worker, answer.cause.details[0]) == ("east", "It is on worker east, and so are its pods.")
    assert "not created" not in str(answer.cause)
    fleet.cut("east")
    fleet.advance(20)
    assert fleet.noted == 0
    fleet.advance(20)
    assert fleet.explain().cause.details[1].startswith("That worker has been unreachable since")
    assert Overview("").of(state_of(fleet.manager))["workers"] == [WorkerLoad("q", "east", 1, 0, unreachable=True)]
    fleet.mend("east")
    assert Overview("").of(state_of(fleet.manager))["workers"] == [WorkerLoad("q", "east", 1, 0, unreachable=False)]
    assert (fleet.explain().worker_notes, fleet.noted) == ([], 2)


def test_the_pages_show_workers_only_of_queues_that_the_viewer_reaches():
    fleet = NotingFleet({"east": 1, "west": 2})
    fleet.submit(job("train", cpu=2), job("next", cpu=2))
    fleet["west"].patch("train", status={"active": 1, "ready": 1})
    fleet.settle()
    state = state_of(fleet.manager)
    assert Overview("").of(state)["workers"] == [WorkerLoad("q", "east", 0, 1), WorkerLoad("q", "west", 1, 1)]
    assert Overview("").of(state_of(fleet.manager, Viewer("bob", frozenset(["speech"]), False)))["workers"] == []
    assert [row.worker for row in own_jobs(state, [], Scope(READS_ALL), None).page["running"]] == ["west"]
    [facts] = present_jobs(state, [], Scope(READS_ALL), JobAddress("default", "train"), None)
    assert (facts.worker, facts.timeline.steps[-1].title) == ("west", "Running in ClusterQueue q, on worker west")


def test_the_history_keeps_each_runs_worker():
    fleet, record = Fleet({"east": 4, "west": 4}), JobRecord("default")

    def follow(before, after, urgent):
        second = int(fleet.manager.sim.now.timestamp())
        observe(record, after, Sighting(second, second), UserRule())

    fleet.manager.sim.driver.watch(follow)
    fleet.submit(job("train"))
    fleet.cut("east")
    fleet.advance(16 * 60)
    fleet.advance(60)
    stored = msgspec.json.decode(msgspec.json.encode(record), type=JobRecord)
    assert [run.worker for run in life_of(stored).runs] == ["east", "west"]


def test_a_take_over_warns_of_offers_and_not_of_jobs_that_run():
    def findings(world, **workers):
        note_fleet(found := Findings(), state_of(world), workers)
        return found

    fleet = Fleet()
    assert findings(fleet["east"]) == Findings()
    idle = findings(fleet.manager, east="", west="its kubeconfig runs a program")
    assert idle.problems == ["MultiKueueCluster west: its kubeconfig runs a program"]
    assert "--worker-rbac" in idle.warnings[0]
    fleet.submit(job("train"))
    assert findings(fleet.manager) == findings(fleet["east"]) == Findings()
    [warning] = findings(waiting().manager).warnings
    assert "offers for default/train" in warning
    assert "kwota stop clusterqueue q --keep-already-running" in warning
    workload = fleet.manager.workload("train")
    elastic = replace(workload.metadata, annotations=workload.metadata.annotations | {keys.ELASTIC: "true"})
    state = ClusterState(fleet.manager.sim.config, [replace(workload, metadata=elastic)], fleet.manager.sim.now)
    note_fleet(found := Findings(), state, {})
    assert "default/train might start over" in found.warnings[0]


def test_a_take_over_names_a_job_whose_worker_kueue_never_recorded():
    manager = waiting().manager
    workload = manager.workload("train")
    unrecorded = replace(workload, status=replace(workload.status, nominated_cluster_names=()))
    others = [obj for obj in manager.sim.store.values() if obj.kind != "Workload"]
    note_fleet(found := Findings(), ClusterState(manager.sim.config, [*others, unrecorded], manager.sim.now), {})
    [warning] = found.warnings
    assert "no worker is recorded or nominated for default/train" in warning
