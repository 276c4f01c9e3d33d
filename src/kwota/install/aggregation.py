"""The APIServices of the visibility API.

One that nobody answers breaks discovery and stalls the deletion of namespaces. In a cluster the manifests hold
them. Outside one, we register them only while the API server finds that it can reach us.
"""

import asyncio
import contextlib

import structlog

from kwota.api.unstructured import Doc
from kwota.install.endpoint import Endpoint
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, NotFound
from kwota.kube.objects import API_SERVICES, SERVICES, ensure, holds, manifest

GROUP = "visibility.kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")
_OUTSIDE_SERVICE = "kwota-visibility-outside"
_AVAILABLE_SECONDS = 10

log = structlog.get_logger()


def api_services(service: str, namespace: str, port: int = 443) -> list[Doc]:
    common = {"group": GROUP, "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": True}
    common["service"] = {"name": service, "namespace": namespace, "port": port}
    return [manifest(API_SERVICES, f"{version}.{GROUP}", spec=common | {"version": version}) for version in VERSIONS]


async def register_outside(client: Client, namespace: str, address: Endpoint) -> None:
    alias = {"spec": {"type": "ExternalName", "externalName": address.host}}
    try:
        await ensure(client, SERVICES, f"{namespace}/{_OUTSIDE_SERVICE}", lambda _: alias, create=True)
        async with asyncio.timeout(_AVAILABLE_SECONDS):
            for wanted in api_services(_OUTSIDE_SERVICE, namespace, address.port):
                await _register(client, wanted)
    except (ApiError, TimeoutError) as error:
        log.warning("the visibility API stays unregistered", error=str(error) or "the API server cannot reach it")
        await unregister(client)


async def _register(client: Client, wanted: Doc) -> None:
    name = wanted["metadata"]["name"]
    stored = await ensure(client, API_SERVICES, name, lambda _: {"spec": wanted["spec"]}, create=True)
    while not holds(stored, "Available"):
        await asyncio.sleep(0.2)
        stored = await client.get(API_SERVICES.at(name), Doc)


async def unregister(client: Client) -> None:
    try:
        for version in VERSIONS:
            with contextlib.suppress(NotFound):
                await client.delete(API_SERVICES.at(f"{version}.{GROUP}"))
    except ApiError as error:
        log.warning("cannot remove the visibility APIServices", error=str(error))
