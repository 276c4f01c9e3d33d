"""Serves the server's API, and registers it with the API server where no manifests have."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from kwota.api.config import TlsOptions
from kwota.api.unstructured import dig
from kwota.errors import KwotaError
from kwota.install.aggregation import SERVER_API
from kwota.install.certificates import self_signed
from kwota.install.endpoint import Endpoint
from kwota.install.roles import asking_roles
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, NotFound
from kwota.kube.listening import ServerTls, listening
from kwota.kube.objects import API_SERVICES, SERVICES, read
from kwota.server.routes import routes
from kwota.server.sources import Sources
from kwota.switch.objects import key_of, resource_of

log = structlog.get_logger()

_HOME = "kube-system"  # whoever may edit the Service decides where questions go, so it is in no tenant's namespace
_LEAVING_SECONDS = 5


@contextlib.asynccontextmanager
async def serve_api(sources: Sources, host: str, port: int, *, register: bool) -> AsyncIterator[None]:
    client, tls = sources.client, self_signed(ServerTls(TlsOptions(), asks_clients=True))
    front_proxy = await SERVER_API.follow_front_proxy(client, tls, sources.access)
    sources.tasks.create_task(front_proxy.run())
    sources.tasks.create_task(_warm_up(sources))
    async with listening(routes(sources), host, port, "--address", tls), contextlib.AsyncExitStack() as stack:
        if register:
            here = Endpoint.reached_at(host, port, client.credentials.server, "--address")
            await stack.enter_async_context(_registered(sources, here))
        yield


async def _warm_up(sources: Sources) -> None:
    """So that the first caller need not wait for the lists, and a missing right is in the log at once."""
    try:
        await sources.cluster.look()
    except KwotaError as error:
        log.warning("for now, explain and top get no answer", error=str(error))


@contextlib.asynccontextmanager
async def _registered(sources: Sources, here: Endpoint) -> AsyncIterator[None]:
    client, (name,) = sources.client, SERVER_API.names
    service = dig(await read(client, API_SERVICES, name), "spec", "service", "name")
    if service not in (None, SERVER_API.outside_service):
        raise KwotaError(f"--register: APIService {name} already leads to the cluster's own server, Service {service}")
    roles = {resource_of(obj).at(key_of(obj)): obj for obj in asking_roles(SERVER_API.outside_service)}
    for path, obj in roles.items():
        await client.apply(path, obj)
    registering = sources.tasks.create_task(SERVER_API.register_outside(client, _HOME, here))
    try:
        yield
    finally:
        registering.cancel()
        await _remove(client, [*roles, SERVICES.path(_HOME, SERVER_API.outside_service)])


async def _remove(client: Client, paths: list[str]) -> None:
    try:
        async with asyncio.timeout(_LEAVING_SECONDS):
            await SERVER_API.unregister(client)
            for path in paths:
                with contextlib.suppress(NotFound):
                    await client.delete(path)
    except (ApiError, TimeoutError) as error:
        log.warning("cannot remove what --register has made", error=str(error) or "timed out")
