"""The dashboard's server. It holds the user's credentials, so it answers only that user's browser, and only reads."""

import asyncio
import secrets
import socket
import time
from collections.abc import Callable

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kwota.errors import KwotaError
from kwota.state_reader import StateReader
from kwota.web.overview import Overview
from kwota.web.page import asset, render_page

_LOOPBACK = "127.0.0.1"
_OWN_NAMES = (_LOOPBACK, "localhost", "::1")
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_FRESH_SECONDS = 1.0
_REST_FACTOR = 3  # on a large cluster it works for at most a quarter of the time


class _Feed:
    """One overview at a time, shared by all open pages. With none open it only watches."""

    def __init__(self, reader: StateReader, namespace: str, tasks: asyncio.TaskGroup) -> None:
        self._reader, self._overview, self._tasks = reader, Overview(namespace), tasks
        self._lock = asyncio.Lock()
        self._latest, self._stale_at = b"", 0.0

    async def latest(self) -> bytes:
        async with self._lock:
            if (began := time.monotonic()) >= self._stale_at:
                state = await self._reader.with_own_standings(await self._reader.look())
                self._reader.watch(self._tasks)
                self._latest = msgspec.json.encode(await asyncio.to_thread(self._overview.of, state))
                ended = time.monotonic()
                self._stale_at = ended + max(_FRESH_SECONDS, _REST_FACTOR * (ended - began))
            return self._latest

    async def answer(self, _: web.Request) -> web.Response:
        try:
            return web.Response(body=await self.latest(), content_type="application/json")
        except KwotaError as error:
            return web.Response(status=502, text=str(error))


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A site that points its own name at 127.0.0.1 still sends that name. The port may be a tunnel's."""
    name = request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdecimal() else request.host
    if name.strip("[]").lower() not in _OWN_NAMES:
        raise web.HTTPForbidden(text=f"The dashboard answers only as {_LOOPBACK} or localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


def _app(feed: _Feed, root: str) -> web.Application:
    body = f"<style>{asset('dashboard.css')}</style>{asset('dashboard.html')}"
    page = render_page("Kwota dashboard", "Connecting", body, asset("dashboard.js"), None, plots=False)

    async def front(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html")

    async def lost(_: web.Request) -> web.Response:
        return web.Response(status=404, text="Open the whole address that kwota dashboard printed.")

    app = web.Application(middlewares=[_guard])
    app.add_routes([web.get(root, front), web.get(f"{root}overview", feed.answer), web.get("/", lost)])
    return app


async def serve_dashboard(reader: StateReader, namespace: str, port: int, announce: Callable[[str], None]) -> None:
    """Until it is cancelled. The address has a secret in it, since other users of the machine share its loopback."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise KwotaError(f"--port: cannot listen on {_LOOPBACK}:{port}: {error.strerror}") from error
    with listener:
        await reader.look()  # so that a cluster out of reach is an error here, and not on a page
        root = f"/{secrets.token_urlsafe(16)}/"
        async with asyncio.TaskGroup() as tasks:
            reader.watch(tasks)
            runner = web.AppRunner(_app(_Feed(reader, namespace, tasks), root), access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}{root}")
                await asyncio.Future()
            finally:
                await runner.cleanup()
