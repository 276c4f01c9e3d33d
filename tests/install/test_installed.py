"""`kwota manifests` on a control plane of its own, with the controller under the ServiceAccount that they make.

No pod can run here, so the controller is a process that listens on the cluster IP of its Service, a loopback address.
"""

import asyncio
import base64
import contextlib
import json
import signal
import ssl

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kwota.install.published_rules import published_rules
from kwota.install.release import DEFAULT_CONFIGURATION
from kwota.kube.client import Client
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.objects import API_SERVICES, CONFIG_MAPS, MUTATING, SECRETS, SERVICES, VALIDATING
from kwota.kube.resources import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    JOBS,
    NODES,
    PODS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
)
from tests.controller import autoscaler
from tests.controller.objects import Team, holds
from tests.support.authorities import Certificate
from tests.support.control_plane import Daemon, free_port
from tests.support.controller import Controller, eventually
from tests.support.installed import KWOTA, AggregatingPlane, apply_manifests
from tests.support.kubelet import kubelet_thread
from tests.support.provisioning import checked_by
from tests.support.proxy import refuse
from tests.support.webhooks import POD_SPEC, in_force, job, pod, remove_hooks, try_out

VISIBILITY = "/apis/visibility.kueue.x-k8s.io/v1beta2"


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory, port):
    with AggregatingPlane(tmp_path_factory.mktemp("installed")) as plane, kubelet_thread(plane.kubeconfig):
        plane.kubectl("create", "namespace", "kueue-system")
        apply_manifests(plane, port)
        yield plane


@pytest.fixture(scope="module")
def controller(control_plane, port):
    service = control_plane.kubectl("-n", "kueue-system", "get", "service", "kueue-webhook-service", "-o", "json")
    webhook = {"host": json.loads(service.stdout)["spec"]["clusterIP"], "port": port}
    token = control_plane.token_of("kueue-system", "kwota-controller")
    kubeconfig = control_plane.write_kubeconfig("controller", user={"token": token})
    config = DEFAULT_CONFIGURATION | {"webhook": webhook, "leaderElection": {"leaderElect": True}}
    with Controller(control_plane, config, kubeconfig=kubeconfig, args=()) as running:
        yield running
        assert "forbidden" not in running.output().lower()
        assert token not in running.output()


@pytest.fixture
async def team(client, namespace):
    team = Team(client, namespace)
    await team.flavor()
    await team.queue(1, preemption={"withinClusterQueue": "LowerPriority"})
    return team


async def ungated(team, name):
    return "schedulingGates" not in (await team.get(name, PODS))["spec"]


async def suspended(team, name, value=True):
    async def probe():
        return (await team.get(name, JOBS))["spec"]["suspend"] == value

    await eventually(probe)


async def test_the_service_account_can_run_the_queue(controller, client, namespace, team):
    await in_force(client, namespace)
    await team.create(WORKLOAD_PRIORITY_CLASSES, namespace, value=10)
    await team.job("low", 1)
    await suspended(team, "low", False)
    await team.job("high", 1, priority_class=namespace, annotations={"test/seconds": "0"})
    await suspended(team, "high", False)
    await suspended(team, "low", False)
    await client.create(PODS.path(namespace), pod("alone", namespace))
    await eventually(lambda: ungated(team, "alone"))
    await client.delete(PODS.path(namespace, "alone"))

    async def gone():
        return all(each["metadata"]["name"] != "alone" for each in await client.list(PODS.path(namespace), dict))

    await eventually(gone)


async def test_the_service_account_can_provision_nodes(controller, client, namespace, team):
    await autoscaler.install_autoscaler(client)
    await autoscaler.add_check(team)
    await client.merge(CLUSTER_QUEUES.at(namespace), {"spec": checked_by(namespace)})

    async def is_active():
        return holds(await client.get(ADMISSION_CHECKS.at(namespace), dict), "Active")

    await eventually(is_active)
    await team.wait_for_queue()
    await team.workload("a", 1)
    request = f"a-{namespace}-1"
    await eventually(lambda: autoscaler.is_owned_by(team, f"ppt-{request}-main", autoscaler.TEMPLATES, request))
    await team.add_condition("a", "Finished")
    await eventually(lambda: autoscaler.is_gone(team, request, autoscaler.REQUESTS))


async def test_the_schedulers_service_account_can_bind_pods(controller, control_plane, client, namespace):
    room = {"cpu": "1", "pods": "1"}
    status = {"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
    await client.create(NODES.path(), {"metadata": {"name": namespace}, "status": status})
    for name in ("first", "second"):
        await client.create(PODS.path(namespace), pod(name) | {"spec": POD_SPEC | {"schedulerName": "kwota"}})

    async def outcomes():
        conditions = [each["status"]["conditions"] for each in await client.list(PODS.path(namespace), dict)]
        return {c["status"] for each in conditions for c in each if c["type"] == "PodScheduled"} == {"True", "False"}

    token = control_plane.token_of("kueue-system", "kwota-scheduler")
    kubeconfig = control_plane.write_kubeconfig("scheduler", user={"token": token})
    scheduler = Daemon([*KWOTA, "scheduler", "--kubeconfig", kubeconfig], control_plane.folder / "scheduler.log")
    try:
        await eventually(outcomes)
    finally:
        scheduler.stop()
    assert "forbidden" not in scheduler.output().lower()


@pytest.mark.parametrize(
    "request_",
    [
        "get secrets -n default",
        "list secrets --all-namespaces",
        "create pods",
        "update crd/other.example.com",
        "update mutatingwebhookconfigurations/other",
        "delete clusterqueues",
    ],
)
def test_the_service_account_can_do_little_else(control_plane, request_):
    user = "--as=system:serviceaccount:kueue-system:kwota-controller"
    assert control_plane.kubectl("auth", "can-i", user, *request_.split(), check=False).stdout.strip() == "no"


async def test_applying_again_disturbs_nothing(controller, control_plane, port, client, namespace):
    await in_force(client, namespace)
    apply_manifests(control_plane, port)
    assert (await try_out(client, namespace, job(queue="main")))["spec"]["suspend"]


async def readiness(controller):
    async with aiohttp.ClientSession() as session:
        return (await session.get(f"http://127.0.0.1:{controller.health_port}/readyz")).status


async def test_deleted_hooks_come_back_as_part_of_their_release(controller, client, namespace):
    async def ready(status):
        return await readiness(controller) == status

    release = {"annotations": {"meta.helm.sh/release-name": "kwota"}}
    await client.merge(SERVICES.at("kueue-system/kueue-webhook-service"), {"metadata": release})
    await remove_hooks(client)
    await eventually(lambda: ready(503), seconds=10)
    await eventually(lambda: ready(200), seconds=12)
    await in_force(client, namespace)
    stored = await client.get(MUTATING.at("kueue-mutating-webhook-configuration"), dict)
    assert release["annotations"].items() <= stored["metadata"]["annotations"].items()

    controller.stop(signal.SIGTERM)
    await remove_hooks(client)
    controller.start()
    controller.ready()
    await in_force(client, namespace)


async def test_an_uninstall_leaves_no_hooks_behind(controller, client, namespace):
    path = SERVICES.at("kueue-system/kueue-webhook-service")
    service = await client.get(path, dict)
    await remove_hooks(client)
    await asyncio.sleep(1)
    await client.delete(path)
    await eventually(lambda: "counts as uninstalled" in controller.output())
    assert await readiness(controller) == 503
    assert not [each for kind in (MUTATING, VALIDATING) for each in await client.list(kind.path(), dict)]
    await client.create(SERVICES.path("kueue-system"), service | {"metadata": {"name": service["metadata"]["name"]}})
    await in_force(client, namespace)


async def test_users_submit_jobs_and_administrators_edit_queues(controller, control_plane, namespace, team):
    def connect(who):
        token = control_plane.account(who, f"kueue-batch-{who}-role")
        return Client.connect(control_plane.write_kubeconfig(f"batch-{who}", user={"token": token}))

    hold = {"spec": {"stopPolicy": "Hold"}}
    async with connect("user") as user, connect("admin") as admin:
        await eventually(lambda: user.create(JOBS.path(namespace), job(queue=namespace)))
        (workload,) = await eventually(lambda: user.list(WORKLOADS.path(namespace), dict))
        with pytest.raises(Forbidden):
            await user.merge(WORKLOADS.path(namespace, workload["metadata"]["name"]), {"spec": {"priority": 99}})
        with pytest.raises(Forbidden):
            await user.merge(CLUSTER_QUEUES.at(namespace), hold)
        await eventually(lambda: admin.merge(CLUSTER_QUEUES.at(namespace), hold))
        await eventually(lambda: published_rules(user))


async def test_a_deleted_secret_fails_no_call(controller, client, namespace):
    path = SECRETS.at("kueue-system/kueue-webhook-server-cert")
    before = await client.get(path, dict)
    await client.delete(path)
    await client.create(SECRETS.path("kueue-system"), {"metadata": {"name": before["metadata"]["name"]}})
    async with asyncio.timeout(30):
        while (await client.get(path, dict)).get("data") != before["data"]:
            assert (await try_out(client, namespace, job(queue="main")))["spec"]["suspend"]
            await asyncio.sleep(0.5)


async def test_metrics_need_the_reader_role(controller, control_plane, client, namespace, team):
    await client.create(PODS.path(namespace), pod("alone", namespace))
    await eventually(lambda: ungated(team, "alone"))
    secret = await client.get(SECRETS.at("kueue-system/kueue-webhook-server-cert"), dict)
    trust = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())

    async def scrape(token):
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"} if token else {}) as session:
            name = "kueue-controller-manager-metrics-service.kueue-system.svc"
            url = f"https://127.0.0.1:{controller.metrics_port}/metrics"
            async with session.get(url, ssl=trust, server_hostname=name) as reply:
                return reply.status, await reply.text()

    stranger = control_plane.account("stranger", "view")
    assert [(await scrape(token))[0] for token in ("", "made-up", stranger)] == [401, 401, 403]
    _, text = await scrape(control_plane.account("prometheus", "kueue-metrics-reader"))
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert any(sample.name == "kwota_event_loop_lag_seconds_count" and sample.value for sample in samples)
    ours = {sample.name: sample for sample in samples if sample.labels.get("cluster_queue") == namespace}
    for name in ("kueue_admitted_workloads_total", "kueue_admitted_active_workloads"):
        assert (ours[name].value, ours[name].labels["replica_role"]) == (1, "leader")
    removal = ours["kueue_pod_scheduling_gate_removal_seconds_count"]
    assert (removal.value, removal.labels["is_group"]) == (1, "false")
    created = (sample for sample in samples if sample.name == "kueue_workload_creation_latency_seconds_count")
    assert {sample.labels["job_kind"]: sample.value for sample in created}["Pod"] >= 1


async def believes(replica, certificate, queue):
    """Whether the visibility API takes the word of a client with this certificate."""
    port = replica.config["visibilityServer"]["bindPort"]
    url = f"https://127.0.0.1:{port}{VISIBILITY}/clusterqueues/{queue}/pendingworkloads"
    headers = {"X-Remote-User": "tester", "X-Remote-Group": "system:masters"}
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.ClientSession(headers=headers) as session, session.get(url, ssl=certificate) as reply:
            return reply.status == 200


async def test_a_front_proxy_authority_that_cannot_be_read_at_the_start_is_trusted_later(
    controller, control_plane, proxy, namespace, team
):
    proxy.fault = lambda seen: refuse(403) if seen.path.endswith("/kube-system/configmaps") else None
    user = {"token": control_plane.token_of("kueue-system", "kwota-controller")}
    kubeconfig = control_plane.write_kubeconfig("standby", user=user, cluster={"server": proxy.url})
    config = DEFAULT_CONFIGURATION | {"leaderElection": {"leaderElect": True}}
    certificate = ssl.create_default_context()
    certificate.check_hostname, certificate.verify_mode = False, ssl.CERT_NONE
    certificate.load_cert_chain(control_plane.folder / "proxy.crt", control_plane.folder / "proxy.key")
    standby = Controller(control_plane, config, kubeconfig=kubeconfig, args=())
    try:
        await asyncio.to_thread(standby.ready)
        assert not await believes(standby, certificate, namespace)
        proxy.fault = lambda seen: None
        await eventually(lambda: believes(standby, certificate, namespace))
    finally:
        standby.stop()


async def test_a_new_front_proxy_authority_is_trusted_without_a_restart(controller, client, namespace, team):
    authority = Certificate("renewed", signs=True)
    proxy = Certificate("front-proxy", authority).shown_by_a_client()
    assert not await believes(controller, proxy, namespace)
    path, field = CONFIG_MAPS.at("kube-system/extension-apiserver-authentication"), "requestheader-client-ca-file"
    await client.merge(path, {"data": {field: (await client.get(path, dict))["data"][field] + authority.pem.decode()}})
    await eventually(lambda: believes(controller, proxy, namespace))


async def test_the_visibility_api_is_registered_only_while_it_answers(
    controller, control_plane, client, namespace, team
):
    await team.workload("running", 1, priority=9)
    await team.wait("running", "Admitted")
    for name, priority in (("low", 1), ("high", 3), ("middle", 2)):
        await team.workload(name, 1, priority)
    controller.stop(signal.SIGTERM)
    of_cluster_queue = f"{VISIBILITY}/clusterqueues/{namespace}/pendingworkloads"
    of_local_queue = f"{VISIBILITY}/namespaces/{namespace}/localqueues/{namespace}/pendingworkloads"
    viewer = control_plane.write_kubeconfig("viewer", user={"token": control_plane.account("viewer", "view")})

    with Controller(control_plane) as outside:
        items = (await eventually(lambda: client.get(of_cluster_queue, dict)))["items"]
        assert [(item["metadata"]["name"], item["priority"]) for item in items] == [
            ("high", 3),
            ("middle", 2),
            ("low", 1),
        ]
        async with Client.connect(viewer) as user:
            (item,) = (await user.get(of_local_queue, dict, {"offset": "1", "limit": "1"}))["items"]
            assert (item["metadata"]["name"], item["positionInClusterQueue"], item["positionInLocalQueue"]) == (
                "middle",
                1,
                1,
            )
            with pytest.raises(Forbidden):
                await user.get(of_cluster_queue, dict)
        with pytest.raises(NotFound, match="none"):
            await client.get(f"{VISIBILITY}/clusterqueues/none/pendingworkloads", dict)
        assert "visibility.kueue.x-k8s.io/v1beta2" in control_plane.kubectl("api-versions").stdout

        direct = f"https://127.0.0.1:{outside.config['visibilityServer']['bindPort']}{of_cluster_queue}"
        unproven = {"X-Remote-User": "tester", "X-Remote-Group": "system:masters"}
        async with aiohttp.ClientSession() as session, session.get(direct, headers=unproven, ssl=False) as reply:
            assert reply.status == 401
        outside.stop(signal.SIGTERM)
    assert "visibility" not in str(await client.list(API_SERVICES.path(), dict))
