"""`--install`, and what follows it, on a real API server."""

import asyncio
import base64
import contextlib
import ssl
from datetime import UTC, datetime

import pytest

from kwota.errors import KwotaError
from kwota.install.certificates import LIFETIME, KeyPair
from kwota.install.endpoint import Endpoint, service_names
from kwota.install.serving import serve_webhooks
from kwota.kube.errors import NotFound
from kwota.kube.objects import CRDS, MUTATING, SECRETS, VALIDATING
from tests.support.controller import eventually
from tests.support.webhooks import configuration, in_force, job, remove_hooks, try_out

SECRET = SECRETS.at("kueue-system/kueue-webhook-server-cert")
HOOKS = MUTATING.at("kueue-mutating-webhook-configuration")
WORKLOAD_CRD = CRDS.at("workloads.kueue.x-k8s.io")
HOSTS = {"127.0.0.1", *service_names("kueue-system")}


@pytest.fixture(autouse=True)
async def no_controller(run_controller, client):
    run_controller(None)
    yield
    await remove_hooks(client)


async def presented(config):
    return (await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", config.webhook.port))).encode()


async def registered(client):
    hook = (await client.get(HOOKS, dict))["webhooks"][0]
    conversion = (await client.get(WORKLOAD_CRD, dict))["spec"]["conversion"]["webhook"]
    return {Endpoint.parse(each["clientConfig"]) for each in (hook, conversion)}


async def test_a_restart_writes_nothing(client, monkeypatch):
    config, writes, request = configuration(), [], type(client).request
    async with serve_webhooks(client, config, install=True):
        pass

    async def recording(self, method, path, *args, **options):
        writes.extend([path] if method != "GET" else [])
        return await request(self, method, path, *args, **options)

    monkeypatch.setattr(type(client), "request", recording)
    async with serve_webhooks(client, config, install=True):
        assert writes == ["/apis/authentication.k8s.io/v1/selfsubjectreviews"]


async def test_replicas_that_start_together_agree_and_the_leader_gets_the_calls(client, namespace):
    with contextlib.suppress(NotFound):
        await client.delete(SECRET)
    configs = configuration(), configuration()
    servers = [serve_webhooks(client, config, install=True) for config in configs]
    replicas = await asyncio.gather(*(server.__aenter__() for server in servers))
    try:
        assert await presented(configs[0]) == await presented(configs[1])
        elsewhere = Endpoint.parse((await client.get(HOOKS, dict))["webhooks"][0]["clientConfig"]).port
        leader = 1 if configs[0].webhook.port == elsewhere else 0
        replicas[leader].lead()

        async def points_at_leader():
            return {endpoint.port for endpoint in await registered(client)} == {configs[leader].webhook.port}

        await eventually(points_at_leader)
        await in_force(client, namespace)
    finally:
        for server in servers:
            await server.__aexit__(None, None, None)


async def test_a_certificate_near_its_end_is_renewed_without_a_failed_call(client, namespace):
    config = configuration()
    async with serve_webhooks(client, config, install=True) as registration:
        await in_force(client, namespace)
        first = await presented(config)
        aged = KeyPair(trusted=first).renewed(HOSTS, datetime.now(UTC) - LIFETIME * 0.9)
        texts = {"tls.crt": aged.certificate, "tls.key": aged.key, "ca.crt": aged.trusted}
        await client.merge(SECRET, {"data": {name: base64.b64encode(pem).decode() for name, pem in texts.items()}})
        registration.lead()
        async with asyncio.timeout(30):
            while (second := await presented(config)) == first:
                assert (await try_out(client, namespace, job(queue="main")))["spec"]["suspend"]
                await asyncio.sleep(0.1)
        assert {each.trusted for each in await registered(client)} == {second + aged.certificate + first}
        assert (await try_out(client, namespace, job(queue="main")))["spec"]["suspend"]


async def test_a_certificate_can_come_from_files(client, namespace, tmp_path):
    config = configuration(internalCertManagement={"enable": False}, webhook={"certDir": str(tmp_path)})
    with pytest.raises(KwotaError, match=r"webhook\.certDir: cannot read .*tls\.crt"):
        await serve_webhooks(client, config, install=True).__aenter__()
    given = KeyPair().renewed(HOSTS, datetime.now(UTC))
    for name, pem in {"tls.crt": given.certificate, "tls.key": given.key, "ca.crt": given.trusted}.items():
        (tmp_path / name).write_bytes(pem)
    async with serve_webhooks(client, config, install=True):
        await in_force(client, namespace)
        assert await presented(config) == given.certificate


async def test_what_another_installer_left_is_replaced(client):
    config, path = configuration(), VALIDATING.at("kueue-validating-webhook-configuration")
    async with serve_webhooks(client, config, install=True):
        ours = (await client.get(path, dict))["webhooks"]
    await client.merge(path, {"webhooks": [*ours, ours[0] | {"name": "vappwrapper.kb.io"}]})
    async with serve_webhooks(client, config, install=True):
        assert (await client.get(path, dict))["webhooks"] == ours


async def test_without_install_nothing_is_created(client):
    await remove_hooks(client)
    with pytest.raises(KwotaError, match="use --install"):
        await serve_webhooks(client, configuration(), install=False).__aenter__()


def test_a_remote_cluster_is_never_pointed_at_its_own_loopback():
    config = configuration(webhook={"host": ""})
    assert Endpoint.outside(config, "https://localhost:6443").host == "127.0.0.1"
    with pytest.raises(KwotaError, match=r"webhook\.host"):
        Endpoint.outside(config, "https://cluster.example.com")


async def test_deleted_hooks_come_back_unless_the_replica_is_stopping(client, namespace):
    async with serve_webhooks(client, configuration(), install=True) as registration:
        await eventually(lambda: all(informer.synced.is_set() for informer in registration.informers))
        await remove_hooks(client)
        await eventually(lambda: client.get(HOOKS, dict), seconds=10)  # sooner than the next recheck
        await in_force(client, namespace)
        await eventually(lambda: registration.in_force)
        registration.retire()
        await remove_hooks(client)
        await eventually(lambda: not registration.in_force)
        await asyncio.sleep(1)
        assert not registration.in_force
        with pytest.raises(NotFound):
            await client.get(HOOKS, dict)


async def test_a_deleted_secret_comes_back_as_it_was(client, namespace):
    async with serve_webhooks(client, configuration(), install=True) as registration:
        before, endpoints = await client.get(SECRET, dict), await registered(client)
        await client.delete(SECRET)
        registration.lead()
        assert (await eventually(lambda: client.get(SECRET, dict)))["data"] == before["data"]
        assert await registered(client) == endpoints
        await in_force(client, namespace)


async def test_a_replica_that_starts_without_the_secret_keeps_the_others_trusted(client):
    config = configuration()
    async with serve_webhooks(client, config, install=True):
        earlier = await presented(config)
    await client.delete(SECRET)
    async with serve_webhooks(client, config, install=True):
        assert all(earlier in endpoint.trusted for endpoint in await registered(client))


async def test_expressions_that_aks_adds_to_every_webhook_are_kept(client):
    config, added = configuration(), {"key": "control-plane", "operator": "NotIn", "values": ["true"]}
    async with serve_webhooks(client, config, install=True):
        hooks = (await client.get(HOOKS, dict))["webhooks"]
    for hook in hooks:
        hook["namespaceSelector"].setdefault("matchExpressions", []).append(added)
    await client.merge(HOOKS, {"webhooks": hooks})
    edited = await client.get(HOOKS, dict)
    async with serve_webhooks(client, config, install=True):
        assert await client.get(HOOKS, dict) == edited
