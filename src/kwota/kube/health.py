"""The liveness and readiness endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from kwota.kube.listening import listening, split_address


@asynccontextmanager
async def serve_health(
    address: str,
    ready: Callable[[], bool],
    liveness: str = "healthz",
    readiness: str = "readyz",
    setting: str = "health.healthProbeBindAddress",
) -> AsyncIterator[None]:
    """Alive means that the event loop answers. The address "0" or "" serves nothing."""
    if address in ("", "0"):
        yield
        return

    async def answer_alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def answer_ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if ready() else web.Response(status=503, text="not ready")

    app = web.Application()
    app.router.add_get(f"/{readiness.lstrip('/')}", answer_ready)
    if liveness != readiness:
        app.router.add_get(f"/{liveness.lstrip('/')}", answer_alive)
    async with listening(app, *split_address(address, setting), setting):
        yield
