"""The /metrics endpoint."""

import asyncio
import contextlib
import platform
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from importlib.metadata import version

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from kwota.kube.access import Access
from kwota.kube.listening import ServerTls, listening, respond_in_chunks, split_address
from kwota.kube.pacing import paced

SlowCollector = Callable[[], AsyncIterator[Metric]]

_LAG_PERIOD = 0.1
_LAG_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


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


async def measure_lag(registry: CollectorRegistry) -> None:
    text = "How late the event loop runs a timer. Webhooks and the Lease wait as long."
    lag = Histogram("kwota_event_loop_lag_seconds", text, buckets=_LAG_BUCKETS, registry=registry)
    while True:
        due = time.perf_counter() + _LAG_PERIOD
        await asyncio.sleep(_LAG_PERIOD)
        lag.observe(max(0, time.perf_counter() - due))


class _Piece(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterator[Metric]:
        yield self._family


async def exposition(registry: CollectorRegistry, *slow: SlowCollector) -> list[bytearray]:
    """The text of each family. A collector yields a large family in pieces, between which other tasks may run."""
    texts: dict[str, bytearray] = {}
    for source in (paced(registry.collect()), *(collect() for collect in slow)):
        async for piece in source:
            text = generate_latest(_Piece(piece))
            if piece.name in texts:
                texts[piece.name] += text.split(b"\n", 2)[2]  # without HELP and TYPE
            else:
                texts[piece.name] = bytearray(text)
    return list(texts.values())


@contextlib.asynccontextmanager
async def serve_metrics(
    address: str, registry: CollectorRegistry, access: Access, tls: ServerTls, *slow: SlowCollector
) -> AsyncIterator[None]:
    """For those whom RBAC lets get /metrics. The address "0" or "" serves nothing."""
    if address in ("", "0"):
        yield
        return

    async def scrape(request: web.Request) -> web.StreamResponse:
        await access.require(request)
        return await respond_in_chunks(request, await exposition(registry, *slow), CONTENT_TYPE_PLAIN_0_0_4)

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    setting = "metrics.bindAddress"
    async with listening(app, *split_address(address, setting), setting, tls):
        yield
