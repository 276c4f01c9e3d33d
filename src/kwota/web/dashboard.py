"""`kwota dashboard`. It holds the user's credentials, so it answers only that user's browser, and only reads."""

import asyncio
import secrets
import socket
from collections.abc import Callable

from aiohttp import web

from kwota.api.viewer import Viewer
from kwota.errors import KwotaError
from kwota.kube.loopback import only_as_loopback
from kwota.web.feed import Feed
from kwota.web.live_cluster import LiveCluster
from kwota.web.past import PastReader
from kwota.web.routes import dashboard_routes

_LOOPBACK = "127.0.0.1"


def at_a_secret_address(feed: Feed, user: str, command: str) -> tuple[web.Application, str]:
    """For loopback, which the machine's other users share. Whoever has the path sees all that the feed reads."""
    root = f"/{secrets.token_urlsafe(16)}/"

    async def viewer_of(_: web.Request) -> Viewer:
        return Viewer(user)

    async def lost(_: web.Request) -> web.Response:
        return web.Response(status=404, text=f"Open the whole address that kwota {command} printed.")

    app = web.Application(middlewares=[only_as_loopback("dashboard")])
    app.add_routes([*dashboard_routes(feed, root, viewer_of), web.get("/", lost)])
    return app, root


async def serve_dashboard(
    cluster: LiveCluster, past: PastReader, user: str, port: int, announce: Callable[[str], None]
) -> None:
    """Until it is cancelled."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise KwotaError(f"--port: cannot listen on {_LOOPBACK}:{port}: {error.strerror}") from error
    with listener:
        await cluster.look()  # so that a cluster out of reach is an error here, and not on a page
        async with asyncio.TaskGroup() as tasks:
            cluster.watch(tasks)
            app, root = at_a_secret_address(Feed(cluster, past, tasks), user, "dashboard")
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}{root}")
                await asyncio.Future()
            finally:
                await runner.cleanup()
