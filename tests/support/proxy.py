"""A loopback proxy in front of the test control plane, to play a bad network."""

import asyncio
import contextlib
import ssl
from typing import NamedTuple

import aiohttp
from aiohttp import web

from tests.support.control_plane import free_port


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    body: bytes
    authorization: str

    @property
    def watch(self):
        return "watch" in self.query


class Proxy:
    """`fault(seen)` gives None to pass a request on, or one of the functions below to handle it."""

    def __init__(self, plane):
        self.fault = lambda seen: None
        self.seen = []
        self.muted = False
        """Open watches pass nothing on."""
        self._plane = plane
        self._port = free_port()
        self._watches = {}
        self._late = set()
        self.url = f"http://127.0.0.1:{self._port}"
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{self._port}", cluster={"server": self.url})

    async def __aenter__(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.ca), limit=0)
        self._http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        return self

    async def __aexit__(self, *_):
        self.cut_watches()
        for task in self._late:
            task.cancel()
        await self._runner.cleanup()
        await self._http.close()

    def once(self, matches, fault):
        """Handle the next request that `matches` with `fault`. The event is set when it has come."""
        struck, otherwise = asyncio.Event(), self.fault

        def choose(seen):
            if struck.is_set() or not matches(seen):
                return otherwise(seen)
            struck.set()
            return fault

        self.fault = choose
        return struck

    def cut_watches(self):
        for request in list(self._watches.values()):
            _hang_up(request)

    async def _handle(self, request):
        seen = Seen(
            request.method,
            request.path,
            dict(request.query),
            await request.read(),
            request.headers.get("Authorization", ""),
        )
        self.seen.append(seen)
        try:
            return await (self.fault(seen) or Proxy.relay)(self, request, seen)
        except (aiohttp.ClientError, OSError):
            return _hang_up(request)

    def _send(self, request, seen):
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url = self._plane.url + seen.path
        return self._http.request(seen.method, url, params=seen.query, data=seen.body or None, headers=headers)

    async def relay(self, request, seen):
        async with self._send(request, seen) as reply:
            if not seen.watch or reply.status != 200:
                return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
            response = web.StreamResponse()
            await response.prepare(request)
            self._watches[id(request)] = request
            try:
                async for chunk in reply.content.iter_any():
                    while self.muted:
                        await asyncio.sleep(3600)
                    await response.write(chunk)
            finally:
                del self._watches[id(request)]
            return response

    def deliver_later(self, request, seen, when):
        async def deliver():
            await when()
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with self._send(request, seen) as reply:
                    await reply.read()

        self._late.add(task := asyncio.create_task(deliver()))
        task.add_done_callback(self._late.discard)


def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def drop_request(proxy, request, seen):
    return _hang_up(request)


async def drop_answer(proxy, request, seen):
    if not seen.watch:
        await proxy.relay(request, seen)
    return _hang_up(request)


def refuse(status, **headers):
    async def handle(proxy, request, seen):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.json_response({"message": "refused by the proxy"}, status=status, headers=named)

    return handle


def delay(when):
    """Pass the request on after `await when()`."""

    async def handle(proxy, request, seen):
        await when()
        return await proxy.relay(request, seen)

    return handle


def land_late(when):
    """Hang up at once, yet deliver the request after `await when()`."""

    async def handle(proxy, request, seen):
        if not seen.watch:
            proxy.deliver_later(request, seen, when)
        return _hang_up(request)

    return handle
