"""The /metrics endpoint."""

import contextlib
import platform
import sys
from collections.abc import AsyncIterator
from importlib.metadata import version

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from kwota.kube.access import Access
from kwota.kube.listening import ServerTls, listening, split_address


def new_registry() -> CollectorRegistry:
    """Holds the process's own figures and `kueue_build_info`."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    build = {
        "git_version": f"kwota-{version('kwota')}",
        "git_commit": "",
        "build_date": "",
        "go_version": "",
        "compiler": f"{sys.implementation.name}{platform.python_version()}",
        "platform": f"{sys.platform}/{platform.machine()}",
    }
    Gauge("kueue_build_info", "Always 1; the labels name this program.", build, registry=registry).labels(**build).set(
        1
    )
    return registry


@contextlib.asynccontextmanager
async def serve_metrics(
    address: str, registry: CollectorRegistry, access: Access, tls: ServerTls
) -> AsyncIterator[None]:
    """For those whom RBAC lets get /metrics. The address "0" or "" serves nothing."""
    if address in ("", "0"):
        yield
        return

    async def scrape(request: web.Request) -> web.Response:
        await access.require(request)
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    setting = "metrics.bindAddress"
    async with listening(app, *split_address(address, setting), setting, tls):
        yield
