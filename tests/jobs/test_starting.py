"""What a start writes into a job, and which Workloads it may start on."""

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.reports import JobFinished
from kwota.api.unstructured import patched
from kwota.api.workload import (
    AdmissionCheckState,
    PodSetUpdate,
    TopologyAssignment,
)
from kwota.jobs.framework.lifecycle import reconcile
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.kinds.batch import JOB
from tests.jobs.world import World, job, pod_spec
from tests.support import objects, racks
from tests.support.sim import START


@pytest.fixture
def world():
    return World()


def started_with(world, pod=None, pod_meta=None, update=None, **assignment):
    """The actions for a suspended job whose admission has these extras."""
    world.submit(job("a"))
    doc = patched(world["a"], {"spec": {"suspend": True, "template": None}})
    doc = patched(doc, {"spec": job("a", pod=pod, pod_meta=pod_meta)["spec"]})
    status = world.workload("a").status
    assignments = (replace(status.admission.pod_set_assignments[0], **assignment),)
    updates = (PodSetUpdate(name="main", **(update or {})),)
    check = AdmissionCheckState(
        name="nodes", state="Ready", last_transition_time=START, message="", pod_set_updates=updates
    )
    status = replace(
        status, admission=replace(status.admission, pod_set_assignments=assignments), admission_checks=(check,)
    )
    return reconcile(SuspendableJob(JOB, doc, world.cluster.facts), [replace(world.workload("a"), status=status)])


def test_checks_and_a_topology_assignment_add_to_the_template(world):
    update = {"labels": {"account": "x"}, "node_selector": {"zone": "north"}}
    stale = {"annotations": {keys.WORKLOAD: "from-a-copied-job"}}
    patch, _ = started_with(
        world, pod_meta=stale, update=update, topology_assignment=TopologyAssignment(levels=(), slices=())
    )
    template = patch.patch["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"pool": "green", "zone": "north"}
    assert template["spec"]["schedulingGates"] == [{"name": keys.TOPOLOGY_GATE}]
    assert template["metadata"]["labels"]["account"] == "x"
    assert template["metadata"]["annotations"] == {
        keys.WORKLOAD: world.workload("a").metadata.name,
        keys.UNCONSTRAINED_TOPOLOGY: "true",
    }


@pytest.mark.parametrize(
    "extras", [{"update": {"node_selector": {"pool": "red"}}}, {"pod": {"nodeSelector": {"pool": "red"}}}]
)
def test_a_contradicting_placement_fails_the_workload(world, extras):
    report, _ = started_with(world, **extras)
    assert report.reason == "FailedToStart"
    assert "nodeSelector pool" in report.message


def test_a_job_that_failed_to_start_cannot_run_until_it_is_mended(world):
    world.submit(job("a", pod={"nodeSelector": {"zone": "a"}}))
    world.edit_workload("a", "spec", active=False)
    world.sim.settle(JobFinished(world.workload("a").key, "FailedToStart", "conflict"))
    world.patch("a", spec={"suspend": False})
    assert (world.state("a"), world["a"]["spec"]["suspend"]) == ("FailedToStart", True)
    world.patch("a", spec={"template": {"spec": {"nodeSelector": None}}})
    assert (world.state("a"), world["a"]["spec"]["suspend"]) == ("admitted", False)


def test_a_workload_spelt_as_kueue_stores_it_still_matches_its_running_job(world):
    resources = {"requests": {"cpu": "1000m", "memory": "1024Mi"}}
    mine = [{"name": "main", "resources": resources, "ports": [{"containerPort": 80}], "args": []}, {"name": "side"}]
    world.submit(job("a", cpu=0, pod={"containers": mine}))
    theirs = [
        {
            "name": "main",
            "resources": {"requests": {"cpu": 1, "memory": "1Gi"}},
            "ports": [{"containerPort": 80, "protocol": "TCP"}],
        },
        {"name": "side", "resources": {}},
    ]
    workload, running = world.workload("a"), SuspendableJob(JOB, world["a"], world.cluster.facts)

    def fits(containers):
        template = msgspec.Raw(msgspec.json.encode({"spec": {"containers": containers}}))
        return running.fits(
            replace(
                workload, spec=replace(workload.spec, pod_sets=(replace(workload.spec.pod_sets[0], template=template),))
            )
        )

    assert fits(theirs)
    assert not fits([theirs[0], {"name": "side", "resources": {"requests": {"cpu": "1m"}}}])


def prebuilt(world, cpu):
    pod_sets = [{"name": "all", "template": {"spec": pod_spec(cpu)}}]
    world.apply(objects.workload("ready-made", "q", world.sim.now, pod_sets))


def test_a_job_waits_for_its_prebuilt_workload_and_adopts_it(world):
    world.submit(job("a", labels={keys.PREBUILT_WORKLOAD: "ready-made"}))
    assert world.warnings("a") == ["prebuilt Workload 'ready-made' does not exist"]
    prebuilt(world, cpu=1)
    assert (world.workload("a").metadata.name, world["a"]["spec"]["suspend"]) == ("ready-made", False)

    world.submit(job("b", annotations={keys.PREBUILT_WORKLOAD: "ready-made"}))
    assert world["b"]["spec"]["suspend"] is True
    assert "belongs to something else" in world.warnings("b")[0]


def test_a_prebuilt_workload_that_differs_from_its_job_finishes(world):
    prebuilt(world, cpu=2)
    world.submit(job("a", labels={keys.PREBUILT_WORKLOAD: "ready-made"}))
    assert (world.state("a"), world["a"]["spec"]["suspend"]) == ("OutOfSync", True)


def test_a_prebuilt_workloads_topology_request_reaches_the_pods_so_that_they_are_ungated(world):
    world.apply(racks.topology(), racks.racked_flavor(), racks.node("b/r/n", 4))
    world.sim.queue("racked", {"racked": {"cpu": 4}})
    pod_set = {"count": 1, "template": {"spec": pod_spec()}, "topologyRequest": {"required": "rack"}}
    world.apply(objects.workload("made", "racked", world.sim.now, [pod_set]))
    world.submit(job("a", queue="racked", labels={keys.PREBUILT_WORKLOAD: "made"}))
    assert world["a"]["spec"]["template"]["metadata"]["annotations"][keys.REQUIRED_TOPOLOGY] == "rack"


def test_a_job_whose_template_has_no_room_for_the_annotations_of_a_start_preempts_nobody():
    world = World(cpu=1)
    world.apply(objects.build(WorkloadPriorityClass, "first", value=9))
    full = {"annotations": {"x": "y" * 262_130}}
    world.submit(job("healthy"), job("full", pod_meta=full, labels={keys.PRIORITY_CLASS: "first"}))
    assert world.state("healthy") == "admitted"
    assert "leaving no room" in world.workload("full").condition("QuotaReserved").message
