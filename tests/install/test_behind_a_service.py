"""A Service leads only to replicas that are ready, so becoming ready must need no webhook."""

import asyncio
import contextlib

import aiohttp
import pytest

from kwota.kube.objects import CRDS, SERVICES
from kwota.kube.resources import LOCAL_QUEUES
from tests.support.control_plane import free_port
from tests.support.controller import Controller, eventually
from tests.support.forwarding import splice
from tests.support.installed import AggregatingPlane, apply_manifests
from tests.support.webhooks import job, try_out


@pytest.fixture
def control_plane(tmp_path):
    with AggregatingPlane(tmp_path) as plane:
        plane.kubectl("create", "namespace", "kueue-system")
        yield plane


async def store_as_v1beta1(client, namespace, name):
    """As Kueue up to v0.15 did."""
    path = CRDS.at("localqueues.kueue.x-k8s.io")
    versions = (await client.get(path, dict))["spec"]["versions"]
    old = [version | {"storage": version["name"] == "v1beta1"} for version in versions]
    await client.merge(path, {"spec": {"versions": old}})
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "LocalQueue", "metadata": {"name": name}}
    queues = f"/apis/{queue['apiVersion']}/namespaces/{namespace}/localqueues"
    await eventually(lambda: client.create(queues, queue | {"spec": {"clusterQueue": "pool"}}))
    await client.merge(path, {"spec": {"versions": versions}})


async def serve_while_ready(controller, address, port):
    async def route(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.ClientSession(raise_for_status=True) as session:
                await session.get(f"http://127.0.0.1:{controller.health_port}/readyz")
            await splice(reader, writer, "127.0.0.1", controller.config["webhook"]["port"])

    return contextlib.closing(await asyncio.start_server(route, address, port))


async def test_local_queues_stored_as_v1beta1_do_not_keep_it_from_becoming_ready(control_plane, client, namespace):
    port = free_port()
    apply_manifests(control_plane, port)
    control_plane.kubectl("delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--all")
    await store_as_v1beta1(client, namespace, "default")
    apply_manifests(control_plane, port)
    address = (await client.get(SERVICES.at("kueue-system/kueue-webhook-service"), dict))["spec"]["clusterIP"]

    async def defaulted():
        return (await try_out(client, namespace, job()))["spec"]["suspend"]

    controller = Controller(control_plane, args=())
    try:
        with await serve_while_ready(controller, address, port):
            await eventually(lambda: client.list(LOCAL_QUEUES.path(namespace), dict), seconds=60)
            await eventually(defaulted, seconds=60)
    finally:
        controller.stop()
