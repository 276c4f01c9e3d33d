"""The dashboard's server. It holds the user's credentials, so it answers only that user's browser, and only reads."""

import asyncio
import secrets
import socket
from collections.abc import Callable

from aiohttp import web

from kwota.errors import KwotaError
from kwota.kube.loopback import only_as_loopback
from kwota.web.feed import Feed
from kwota.web.page import asset, render_page
from kwota.web.waiting import Choice

_LOOPBACK = "127.0.0.1"
_SCRIPTS = ("patch", "tables", "address", "queues", "jobs", "freshness", "main")


def _app(feed: Feed, root: str, tasks: asyncio.TaskGroup) -> web.Application:
    body = f"<style>{asset('dashboard/page.css')}</style>{asset('dashboard/page.html')}"
    script = "\n".join(asset(f"dashboard/{name}.js") for name in _SCRIPTS)
    page = render_page("Kwota dashboard", "Connecting", body, script, None, plots=False)

    async def front(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html")

    async def overview(request: web.Request) -> web.Response:
        query = request.query
        choice = Choice(query.get("queue", ""), query.get("search", "").strip().lower(), bool(query.get("stuck")))
        try:
            return web.Response(body=await feed.latest(choice, tasks), content_type="application/json")
        except KwotaError as error:
            return web.Response(status=502, text=str(error))

    async def lost(_: web.Request) -> web.Response:
        return web.Response(status=404, text="Open the whole address that kwota dashboard printed.")

    app = web.Application(middlewares=[only_as_loopback("dashboard")])
    app.add_routes([web.get(root, front), web.get(f"{root}overview", overview), web.get("/", lost)])
    return app


async def serve_dashboard(feed: Feed, port: int, announce: Callable[[str], None]) -> None:
    """Until it is cancelled. The address has a secret in it, since other users of the machine share its loopback."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise KwotaError(f"--port: cannot listen on {_LOOPBACK}:{port}: {error.strerror}") from error
    with listener:
        await feed.cluster.look()  # so that a cluster out of reach is an error here, and not on a page
        root = f"/{secrets.token_urlsafe(16)}/"
        async with asyncio.TaskGroup() as tasks:
            feed.cluster.watch(tasks)
            runner = web.AppRunner(_app(feed, root, tasks), access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}{root}")
                await asyncio.Future()
            finally:
                await runner.cleanup()
