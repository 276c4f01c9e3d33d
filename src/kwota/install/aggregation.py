"""The APIs that the API server passes on to us: the controller's visibility API, and that of `kwota server`.

An APIService that nobody answers breaks discovery and stalls the deletion of namespaces. In a cluster the manifests
hold them. Outside one, we register them only while the API server finds that it can reach us.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from aiohttp import web

from kwota.api.unstructured import Doc, dig
from kwota.install.endpoint import Endpoint
from kwota.kube.access import Access, FrontProxy
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, NotFound
from kwota.kube.informer import Informer
from kwota.kube.listening import ServerTls
from kwota.kube.objects import API_SERVICES, CONFIG_MAPS, SERVICES, ensure, holds, manifest

GROUP = "visibility.kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")
_AVAILABLE_SECONDS = 10

log = structlog.get_logger()


@dataclass(frozen=True)
class AggregatedApi:
    """`outside_service` names the Service that leads to a process outside the cluster."""

    title: str
    group: str
    versions: tuple[str, ...]  # the preferred one first
    outside_service: str

    @property
    def names(self) -> list[str]:
        """Of its APIServices."""
        return [f"{version}.{self.group}" for version in self.versions]

    def api_services(self, service: str, namespace: str, port: int = 443) -> list[Doc]:
        common = {"group": self.group, "groupPriorityMinimum": 100, "versionPriority": 100}
        common |= {"insecureSkipTLSVerify": True, "service": {"name": service, "namespace": namespace, "port": port}}
        return [
            manifest(API_SERVICES, name, spec=common | {"version": version})
            for name, version in zip(self.names, self.versions, strict=True)
        ]

    def add_discovery(self, app: web.Application, resources: Sequence[Doc]) -> str:
        """It is the same for everybody, and needs no credentials. Returns the pattern under which the routes go."""

        async def group(_: web.Request) -> web.Response:
            versions = [{"groupVersion": f"{self.group}/{version}", "version": version} for version in self.versions]
            found = {"name": self.group, "versions": versions, "preferredVersion": versions[0]}
            return web.json_response({"apiVersion": "v1", "kind": "APIGroup", **found})

        async def listing(request: web.Request) -> web.Response:
            found = {"groupVersion": f"{self.group}/{request.match_info['version']}", "resources": resources}
            return web.json_response({"apiVersion": "v1", "kind": "APIResourceList", **found})

        root = f"/apis/{self.group}/{{version:{'|'.join(self.versions)}}}"
        app.router.add_get(f"/apis/{self.group}", group)
        app.router.add_get(root, listing)
        return root

    async def follow_front_proxy(self, client: Client, tls: ServerTls, access: Access) -> Informer[Doc]:
        """The caller runs the informer, since some clusters replace the proxy's authority every few weeks."""

        def changed(_: Doc | None, settings: Doc | None) -> None:
            proxy = FrontProxy.parse(dig(settings, "data", default={}))
            tls.trust(proxy.authority if proxy else "")
            access.proxy = proxy

        name = "metadata.name=extension-apiserver-authentication"
        informer = Informer(client, CONFIG_MAPS, Doc, namespace="kube-system", fields=name)
        informer.subscribe(changed)
        try:
            await informer.relist()
        except ApiError as error:
            log.warning(f"for now, the {self.title} API takes bearer tokens only", error=str(error))
        return informer

    async def register_outside(self, client: Client, namespace: str, address: Endpoint) -> None:
        alias = {"spec": {"type": "ExternalName", "externalName": address.host}}
        try:
            await ensure(client, SERVICES, f"{namespace}/{self.outside_service}", lambda _: alias, create=True)
            async with asyncio.timeout(_AVAILABLE_SECONDS):
                for wanted in self.api_services(self.outside_service, namespace, address.port):
                    await _register(client, wanted)
        except (ApiError, TimeoutError) as error:
            why = str(error) or "the API server cannot reach it"
            log.warning(f"the {self.title} API stays unregistered", error=why)
            await self.unregister(client)

    async def unregister(self, client: Client) -> None:
        try:
            for name in self.names:
                with contextlib.suppress(NotFound):
                    await client.delete(API_SERVICES.at(name))
        except ApiError as error:
            log.warning(f"cannot remove the {self.title} APIServices", error=str(error))


VISIBILITY_API = AggregatedApi("visibility", GROUP, VERSIONS, "kwota-visibility-outside")
SERVER_API = AggregatedApi("server", "server.kwota", ("v1",), "kwota-server-outside")
ANSWERS = "answers"  # the one resource of the server's API


async def _register(client: Client, wanted: Doc) -> None:
    name = wanted["metadata"]["name"]
    stored = await ensure(client, API_SERVICES, name, lambda _: {"spec": wanted["spec"]}, create=True)
    while not holds(stored, "Available"):
        await asyncio.sleep(0.2)
        stored = await client.get(API_SERVICES.at(name), Doc)
