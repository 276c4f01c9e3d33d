"""The server's HTTP routes. There is no sign-in, so they are for loopback only."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kwota.errors import KwotaError
from kwota.history.questions import EVERY_NAMESPACE, HistoryView, JobsQuestion, Readable, UsageQuestion
from kwota.history.store.database import Database, DatabaseError
from kwota.history.store.listing import list_jobs
from kwota.history.store.usage import usage_of
from kwota.kube.listening import split_address
from kwota.kube.loopback import LOOPBACK_NAMES, only_as_loopback

Rights = Callable[[web.Request], Awaitable[Readable]]


async def anybody_reads_all(_: web.Request) -> Readable:
    return EVERY_NAMESPACE


def loopback_address(address: str) -> tuple[str, int]:
    host, port = split_address(address, "--address")
    if host not in LOOPBACK_NAMES:
        raise KwotaError(
            f"--address: {address!r} must be on {' or '.join(LOOPBACK_NAMES)}, since sign-in is not supported"
        )
    return host, port


def routes(database: Database, is_ready: Callable[[], bool], rights: Rights) -> web.Application:
    """`rights` says which namespaces a request may read."""

    def answering(kind: type[Any], ask: Callable[[Database, Readable, Any, int], HistoryView]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            readable = await rights(request)
            given: dict[str, object] = dict(request.query)
            if "states" in given:
                given["states"] = request.query.getall("states")
            try:
                question = msgspec.convert(given, kind, strict=False)
                found = await asyncio.to_thread(ask, database, readable, question, int(time.time()))
            except (msgspec.ValidationError, KwotaError) as error:
                return web.Response(status=503 if isinstance(error, DatabaseError) else 400, text=str(error))
            return web.Response(body=msgspec.json.encode(found), content_type="application/json")

        return answer

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_ready() else web.Response(status=503, text="not recording")

    app = web.Application(middlewares=[only_as_loopback("server")])
    app.router.add_get("/healthz", alive)
    app.router.add_get("/readyz", ready)
    app.router.add_get("/history", answering(JobsQuestion, list_jobs))
    app.router.add_get("/usage", answering(UsageQuestion, usage_of))
    return app
