"""`kwota take-over` and `kwota hand-back --restore`, with both controllers as pods and Kueue installed by Helm.

Kueue is a stand-in, unless KWOTA_TEST_KUEUE names its program and KWOTA_TEST_KUEUE_CHART its chart.
"""

import contextlib
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
import yaml

from kwota.api.unstructured import dig
from kwota.errors import KwotaError
from kwota.install.release import DEFAULT_CONFIGURATION
from kwota.kube.errors import NotFound
from kwota.kube.objects import CONFIG_MAPS, CRDS, SECRETS, SERVICES, read
from kwota.kube.resources import CLUSTER_QUEUES, DEPLOYMENTS, JOBS, LIMIT_RANGES, LOCAL_QUEUES, PODS, WORKLOADS
from kwota.switch.objects import copies_of
from kwota.switch.probe import Probe, remove_probe, run_probe
from tests.controller.objects import Team, holds, template
from tests.support import kueue
from tests.support.control_plane import helm_folder, programs
from tests.support.controller import eventually
from tests.support.installed import KWOTA
from tests.support.kubelet import set_phase
from tests.support.kueue import HOME, MANAGER
from tests.support.pods.images import IDLE, kwota_image, program_image
from tests.support.pods.plane import PodPlane

TAKE_OVER = "take-over", "--image=kwota:new", "--yes"
HAND_BACK = "hand-back", "--restore", "--yes"
CHART = Path(__file__).parents[2] / "chart"
LONG_AGO = "2025-01-01T00:00:00Z"
POD_SET = {"name": "main", "count": 1, "template": template(1)}
FINISHED = {"type": "Finished", "status": "True", "reason": "Succeeded", "message": ""}
FINISHED |= {"lastTransitionTime": LONG_AGO}
REAL_VALUES = (
    "controllerManager.manager.image.repository=example.com/kueue,controllerManager.manager.image.tag=v0.19.2,"
    "controllerManager.readinessProbe.periodSeconds=1,controllerManager.readinessProbe.initialDelaySeconds=0"
)


def helm(plane, *args):
    command = [
        helm_folder() / "helm",
        f"--kubeconfig={plane.kubeconfig}",
        "-n",
        HOME,
        *args,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """Each test leaves Kueue in place, but for the last."""
    folder = tmp_path_factory.mktemp("switch")
    ours, real = kwota_image(folder), os.environ.get("KWOTA_TEST_KUEUE")
    theirs = program_image(real, "/manager") if real else ours
    chart = (
        [os.environ["KWOTA_TEST_KUEUE_CHART"], "--set", REAL_VALUES] if real else [kueue.write_chart(folder / "chart")]
    )
    with PodPlane(folder, {kueue.IMAGE: theirs, "kwota:new": ours, "kwota:broken": IDLE}) as plane:
        helm(plane, "install", "kueue", *chart, "--create-namespace")
        plane.rolled_out(MANAGER)
        yield plane


class Jobs(Team):
    """Two jobs that run and four that wait. Their LocalQueue and an old Workload are stored as v1beta1."""

    def __init__(self, plane, client, name):
        super().__init__(client, name)
        self.plane, self.running, self.waiting = plane, {}, ["c", "d", "e", "f"]

    async def set_up(self):
        await eventually(self._make_flavor)  # the webhooks' Service may not have its endpoint yet
        await self.queue(2)
        for name in "ab":
            await self.job(name, 1)
            self.running[name] = await eventually(lambda name=name: self._started(name), 60)
        for rank, name in enumerate(self.waiting):
            await self.job(name, 1)
            workload = await eventually(lambda name=name: self._workload_of(name))
            await eventually(lambda key=workload["metadata"]["name"], rank=rank: self._edit(key, priority=-rank))
        for resource in (LOCAL_QUEUES, WORKLOADS):
            versions = {"status": {"storedVersions": ["v1beta1", "v1beta2"]}}
            await self.client.merge(CRDS.at(f"{resource.plural}.kueue.x-k8s.io", "status"), versions)
        metadata = {"name": "old", "namespace": self.name, "uid": str(uuid.uuid4()), "creationTimestamp": LONG_AGO}
        self._store_as_v1beta1(
            WORKLOADS, "old", metadata=metadata, spec={"podSets": [POD_SET]}, status={"conditions": [FINISHED]}
        )
        self.workloads = {name: (await self._workload_of(name))["metadata"]["uid"] for name in "abcdef"}

    def kwota(self, *args, killed_at=None):
        """The exit status and the output. With `killed_at`, it is killed as soon as it prints a line that begins so."""
        command, lines = [*KWOTA, *args, f"--kubeconfig={self.plane.kubeconfig}"], []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            for line in process.stdout:
                print(line, end="")
                lines.append(line)
                if killed_at and line.startswith(killed_at):
                    process.kill()
                elif line.startswith("Writing"):  # at any other time, a controller would store the LocalQueue anew
                    process.send_signal(signal.SIGSTOP)
                    queue = json.loads(self._etcd("get", LOCAL_QUEUES, self.name, "--print-value-only"))
                    self._store_as_v1beta1(LOCAL_QUEUES, self.name, metadata=queue["metadata"], spec=queue["spec"])
                    process.send_signal(signal.SIGCONT)
        assert not killed_at or process.returncode < 0
        return process.returncode, "".join(lines)

    async def are_untouched(self):
        for name, before in self.running.items():
            assert await self._started(name) == before
        for name in self.waiting:
            assert (await self.get(name, JOBS))["metadata"]["generation"] == 1
        for name in (*self.running, *self.waiting):
            assert (await self._workload_of(name))["metadata"]["uid"] == self.workloads[name]

    async def move_on(self, *, evict):
        """End the newest job by eviction, or the oldest by its success. The next in line must get its quota."""
        name = [*self.running][-1 if evict else 0]
        del self.running[name]
        if evict:
            key = (await self._workload_of(name))["metadata"]["name"]
            await self._edit(key, active=False)
            await eventually(lambda: self._is_released(key), 60)
        else:
            await set_phase(self.client, *await self._pods(name), "Succeeded")
        following = self.waiting.pop(0)
        self.running[following] = await eventually(lambda: self._started(following), 60)
        await self.are_untouched()

    async def _make_flavor(self):
        await self.flavor()
        return True

    def _edit(self, workload, **spec):
        return self.client.merge(WORKLOADS.path(self.name, workload), {"spec": spec})

    def _pods(self, job):
        return self.client.list(PODS.path(self.name), dict, {"labelSelector": f"job-name={job}"})

    async def _started(self, name):
        """What would change if the job were stopped and started again."""
        pods = await self._pods(name)
        assert [pod["status"]["phase"] for pod in pods] == ["Running"]
        return pods[0]["metadata"]["uid"], (await self.get(name, JOBS))["metadata"]["generation"]

    async def _workload_of(self, job):
        workloads = await self.client.list(WORKLOADS.path(self.name), dict)
        return {dig(each, "metadata", "ownerReferences", 0, "name"): each for each in workloads}[job]

    async def _is_released(self, name):
        workload = await self.get(name)
        return "admission" not in workload["status"] and not holds(workload, "QuotaReserved")

    def _store_as_v1beta1(self, resource, name, **fields):
        """As Kueue up to v0.15 did. The fields must be alike in both versions."""
        old = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": resource.kind, **fields}
        self._etcd("put", resource, name, json.dumps(old))

    def _etcd(self, verb, resource, name, argument):
        key = f"/registry/kueue.x-k8s.io/{resource.plural}/{self.name}/{name}"
        return subprocess.check_output(
            [programs() / "etcdctl", f"--endpoints={self.plane.etcd_url}", verb, key, argument]
        )


@pytest.fixture
async def jobs(control_plane, client, namespace):
    jobs = Jobs(control_plane, client, namespace)
    await jobs.set_up()
    yield jobs
    with contextlib.suppress(NotFound):
        await client.delete(WORKLOADS.path(namespace, "old"))


async def kueues_objects(client):
    """Without what Kubernetes or the running controller keeps up by itself."""
    copies = await copies_of(client, kueue.shared_objects())
    return [(obj["metadata"].get("labels"), obj.get("spec"), obj.get("webhooks"), obj.get("data")) for obj in copies]


async def in_charge(client):
    """The Deployments that have replicas, and the name of the pods that the webhooks lead to."""
    running = [each for each in await client.list(DEPLOYMENTS.path(HOME), dict) if each["spec"]["replicas"]]
    selector = (await client.get(SERVICES.path(HOME, "kueue-webhook-service"), dict))["spec"]["selector"]
    return [each["metadata"]["name"] for each in running], selector["app.kubernetes.io/name"]


async def nothing_is_left(plane, client):
    assert await in_charge(client) == ([MANAGER], "kueue")
    assert not await read(client, SECRETS, f"{HOME}/kwota-way-back")
    assert "resource-policy" not in helm(plane, "get", "manifest", "kueue")
    kinds = "deployments,serviceaccounts,clusterroles,rolebindings,jobs,workloads,localqueues,clusterqueues"
    await eventually(lambda: "kwota" not in plane.kubectl("get", kinds, "-A", "-o", "name").stdout, 60)


@pytest.mark.parametrize("as_job", [True, False])
async def test_the_probe_needs_no_quota_where_requests_have_defaults(control_plane, client, namespace, as_job):
    limits = {"limits": [{"type": "Container", "min": {"cpu": "1"}, "default": {"cpu": "2", "memory": "1Gi"}}]}
    await client.create(LIMIT_RANGES.path(namespace), {"metadata": {"name": "defaults"}, "spec": limits})
    probe = Probe(namespace=namespace, as_job=as_job, may_be_blocked=False)
    assert (await run_probe(client, probe, 60)).endswith("was accepted and admitted")
    await remove_probe(client, probe)
    assert await client.list(PODS.path(namespace), dict) == []


async def test_the_probe_fails_where_jobs_are_not_held(control_plane, client):
    probe = Probe(namespace="kube-system", as_job=True, may_be_blocked=False)
    with pytest.raises(KwotaError, match="no webhook suspends"):
        await run_probe(client, probe, 0)
    await remove_probe(client, probe)


async def test_there_and_back_again(control_plane, client, jobs):
    await client.delete(WORKLOADS.path(jobs.name, "old"))
    status, output = jobs.kwota(*TAKE_OVER)
    assert status == 0
    assert "was accepted and admitted" in output
    assert "already" in jobs.kwota(*TAKE_OVER)[1]
    await jobs.move_on(evict=True)  # one that Kueue admitted

    assert "Nothing was changed" in jobs.kwota("hand-back", "--restore")[1]
    assert await in_charge(client) == (["kwota-controller"], "kwota")
    status, output = jobs.kwota(*HAND_BACK)
    assert status == 0
    assert "kept from leading" not in output
    await nothing_is_left(control_plane, client)
    await jobs.move_on(evict=True)  # one that Kwota admitted


async def test_a_kwota_that_never_becomes_ready_leaves_kueue_as_it_was(control_plane, client, jobs):
    before = await kueues_objects(client)
    status, report = jobs.kwota("take-over")
    assert status == 0
    assert "Helm release: kueue" in report
    assert "stored as v1beta1: LocalQueue, Workload" in report
    assert "with quota, it evicts none" in report
    await nothing_is_left(control_plane, client)

    status, output = jobs.kwota("take-over", "--image=kwota:broken", "--yes", "--timeout=2")
    assert status == 1
    assert "Kueue is back in place, since Kwota failed" in output
    assert "Kueue is kept from leading" in output
    assert await kueues_objects(client) == before
    await nothing_is_left(control_plane, client)
    await jobs.move_on(evict=True)


async def test_both_commands_can_be_killed_and_repeated(control_plane, client, jobs):
    before = await kueues_objects(client)
    for line in ("Stopping", "Starting Kwota", "Probing"):
        jobs.kwota(*TAKE_OVER, killed_at=line)
    assert "stopped half-way" in jobs.kwota("take-over")[1]
    assert jobs.kwota(*TAKE_OVER)[0] == 0
    assert await in_charge(client) == (["kwota-controller"], "kwota")
    await jobs.move_on(evict=False)

    for line in ("Signing", "Starting Kueue", "Deleting"):
        jobs.kwota(*HAND_BACK, killed_at=line)
    assert jobs.kwota(*HAND_BACK)[0] == 0
    assert await kueues_objects(client) == before
    await nothing_is_left(control_plane, client)
    await jobs.move_on(evict=True)  # one that Kwota admitted


async def test_the_chart_keeps_the_copied_configuration_and_must_be_uninstalled_after_a_hand_back(
    control_plane, client
):
    def kwota(*args):
        return subprocess.run(
            [*KWOTA, *args, f"--kubeconfig={control_plane.kubeconfig}"], capture_output=True, text=True
        )

    async def configuration():
        return yaml.safe_load((await read(client, CONFIG_MAPS, f"{HOME}/kwota-controller"))["data"]["config.yaml"])

    assert kwota(*TAKE_OVER).returncode == 0
    copied = await configuration()
    assert "no Configuration" not in kwota("check").stdout
    helm(
        control_plane,
        "install",
        "kwota",
        CHART,
        "--take-ownership",
        "--force-conflicts",
        "--set=image=kwota:new,replicas=1",
    )
    assert await configuration() == copied != DEFAULT_CONFIGURATION
    control_plane.rolled_out("kwota-controller")
    assert "Helm release kwota will be left over" in kwota(*HAND_BACK).stdout
    assert "Helm release kwota of Kwota is left over" in kwota(*TAKE_OVER).stdout
    helm(control_plane, "uninstall", "kwota")
    await nothing_is_left(control_plane, client)


async def test_kwota_stays_when_kueue_fails_and_when_helm_uninstalls_it(control_plane, client, jobs):
    values = "--set=serverOnly=true,image=kwota:new,serverConfigMap=kueue-manager-config"
    helm(control_plane, "install", "kwota-server", CHART, values)
    await eventually(lambda: jobs.kwota("history", "-n", jobs.name)[1].count(" Running ") == 2, 120)
    assert jobs.kwota(*TAKE_OVER)[0] == 0
    control_plane.images[kueue.IMAGE] = None
    status, output = jobs.kwota(*HAND_BACK, "--timeout=2")
    assert status == 1
    assert "Kwota is back in place, since Kueue failed" in output

    before = await kueues_objects(client)
    helm(control_plane, "uninstall", "kueue")
    assert not await read(client, DEPLOYMENTS, f"{HOME}/{MANAGER}")
    assert await kueues_objects(client) == before
    assert await read(client, CLUSTER_QUEUES, jobs.name)
    await jobs.move_on(evict=False)
    await eventually(lambda: "Succeeded" in jobs.kwota("history", "a", "-n", jobs.name)[1], 60)
    assert [pod.exits for pod in control_plane.pods("kwota-server")] == [[]]
    assert "--config" not in control_plane.pods("kwota-server")[0].output()
    assert f"Kueue's Deployment {HOME}/{MANAGER} is gone" in jobs.kwota(*HAND_BACK)[1]
