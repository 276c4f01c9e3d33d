"""Objects that are nested about as deeply as the API server allows."""

import subprocess
import sys

import msgspec
import pytest

from kwota.api import keys
from kwota.install.release import DEFAULT_CONFIGURATION
from kwota.kube.objects import CRDS, manifest
from kwota.kube.resources import WORKLOADS, Resource
from tests.controller.objects import template
from tests.support.controller import eventually

JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
OLD_WORKLOADS = WORKLOADS._replace(api_version="kueue.x-k8s.io/v1beta1")


def nested(levels):
    return msgspec.Raw(b"[" * levels + b"]" * levels)


def kwota(plane, *args):
    command = [sys.executable, "-c", "from kwota.cli.main import main; main()", *args]
    done = subprocess.run([*command, "--kubeconfig", plane.kubeconfig], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
async def job_sets(client, run_controller):
    """A stand-in for their CRD, whose schema is open."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha2", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": "jobset.x-k8s.io", "scope": "Namespaced", "names": {"kind": "JobSet", "plural": "jobsets"}}
    name = "jobsets.jobset.x-k8s.io"
    await client.create(CRDS.path(), manifest(CRDS, name, spec=spec | {"versions": [version]}))
    await eventually(lambda: client.request("GET", JOB_SETS.path()))
    yield
    run_controller(None)
    await client.delete(CRDS.at(name))


async def test_a_job_that_is_deepened_can_still_be_stopped(job_sets, run_controller, team):
    controller = run_controller({"integrations": DEFAULT_CONFIGURATION["integrations"]})

    async def suspended(value):
        return (await team.get("deep", JOB_SETS))["spec"]["suspend"] == value

    await team.flavor()
    await team.queue(cpu=1, preemption={"withinClusterQueue": "LowerPriority"})
    await team.create(JOB_SETS, "unqueued", team.name, spec={"x": nested(1100)})
    spec = {"suspend": True, "replicatedJobs": [{"name": "main", "template": {"spec": {"template": template(1)}}}]}
    await team.create(JOB_SETS, "deep", team.name, {keys.QUEUE: team.name}, spec=spec)
    await eventually(lambda: suspended(False))
    await team.client.merge(JOB_SETS.path(team.name, "deep"), {"spec": {"x": nested(3000)}})
    assert controller.process.poll() is None
    controller.stop()
    controller.start()
    controller.ready()
    await team.workload("urgent", cpu=1, priority=10)
    await team.wait("urgent", "Admitted")
    assert await suspended(True)


async def test_a_deep_workload_is_queued_converted_and_explained(controller, control_plane, team, tmp_path):
    await team.flavor()
    await team.queue(cpu=2)
    for levels in (600, 3000):
        pods = template(1)
        pods["spec"] |= {"x": nested(levels), "affinity": None}
        body = {"apiVersion": OLD_WORKLOADS.api_version, "kind": "Workload", "metadata": {"name": f"w{levels}"}}
        body["spec"] = {"queueName": team.name, "podSets": [{"template": pods}]}
        await team.client.request("POST", OLD_WORKLOADS.path(team.name), body, query={"fieldManager": "kubectl"})
        await team.wait(f"w{levels}", "Admitted")
        for resource in (WORKLOADS, OLD_WORKLOADS):
            stored = control_plane.kubectl("get", "--raw", resource.path(team.name, f"w{levels}")).stdout
            assert bytes(nested(levels)).decode() in stored
    deepest = template(0)
    deepest["spec"]["x"] = nested(9994)
    await team.create(
        WORKLOADS, "deepest", team.name, spec={"queueName": team.name, "podSets": [{"template": deepest}]}
    )
    await team.wait("deepest", "Admitted")
    assert len(await team.client.list(OLD_WORKLOADS.path(team.name), dict)) == 3
    assert "w3000" in kwota(control_plane, "explain", "workload/w3000", "-n", team.name)
    assert "w3000" in kwota(control_plane, "list", "workloads", "-n", team.name, "-o", "yaml")
    kwota(control_plane, "snapshot", tmp_path / "snapshot")
    await team.client.request("DELETE", WORKLOADS.path(team.name))
