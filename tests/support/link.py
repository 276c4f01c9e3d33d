"""A TCP proxy on loopback between a manager and one worker, which fails as networks do."""

import asyncio
import contextlib

from tests.support.control_plane import free_port

RESET = "reset"
"""Every connection is ended at once, and so is each new one."""
STALL = "stall"
"""Nothing arrives until the link is back. Then everything does, even what its sender has given up on."""
BLACK_HOLE = "black hole"
"""A stall, but the connections that were open stay silent for good, as when a gateway has forgotten them."""


class Link:
    def __init__(self, plane):
        self._plane, self._port = plane, free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self._open, self._forgotten, self._refuses = set(), set(), False  # the sets hold both ends' writers
        self._passes = asyncio.Event()
        self._passes.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut(RESET)
        self._passes.set()

    def cut(self, how):
        self._refuses = how == RESET
        self._passes.clear()
        if how == BLACK_HOLE:
            self._forgotten |= self._open
        for writer in self._open if how == RESET else ():
            writer.transport.abort()

    def mend(self):
        self._refuses = False
        self._passes.set()

    async def _serve(self, reader, writer):
        if self._refuses:
            writer.transport.abort()
            return
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await self._passes.wait()
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._plane.port)
            self._open |= (ends := {writer, far_writer})
            with contextlib.closing(far_writer):
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
            self._open -= ends

    async def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := await source.read(1 << 16):
                await self._passes.wait()
                if sink not in self._forgotten:
                    sink.write(data)
                    await sink.drain()
        await self._passes.wait()
        if sink not in self._forgotten:
            sink.close()
