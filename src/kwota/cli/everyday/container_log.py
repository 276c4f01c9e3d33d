"""Reads the log of one run of a container through an API server, which may restart or be cut off meanwhile."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable

from kwota.kube.errors import ApiError, Forbidden

_PAUSE_SECONDS = 2  # a stream ends a moment before the pod's status says so
_BEGINNING_BYTES = 4096


class ContainerLog:
    """A stream that was cut may end as if the log had. So it is read again, and what has been written is skipped."""

    def __init__(
        self,
        title: str,
        stream: Callable[[dict[str, str]], AsyncGenerator[bytes, None]],
        write: Callable[[bytes], None],
        tell: Callable[[str], None],
    ) -> None:
        self._title, self._stream, self._write, self._tell = title, stream, write, tell
        self._task: asyncio.Task[None] | None = None
        self._written, self._beginning = 0, b""
        self._stopped_at: float | None = None
        self._is_whole = self._is_broken = False

    def catch_up(self, *, has_ended: bool) -> None:
        """Starts to read, unless it is reading or has read all. `has_ended` is what the pod's status says."""
        if self._is_whole or (self._task and (not self._task.done() or self._task.exception())):
            return
        if self._stopped_at is None:
            self._task = asyncio.create_task(self._read(has_ended, expects_more=True))
        elif (has_ended and not self._is_broken) or time.monotonic() - self._stopped_at > _PAUSE_SECONDS:
            self._task = asyncio.create_task(self._read(has_ended, expects_more=self._is_broken or not has_ended))

    async def finish(self) -> None:
        if self._task:
            await self._task

    async def _read(self, has_ended: bool, *, expects_more: bool) -> None:
        try:
            if not await self._read_from_the_start() and expects_more:
                self._tell(f"The log of {self._title} has been rotated meanwhile, so a part of it may be missing.")
                async for chunk in self._stream({"tailLines": "0"}):
                    self._write(chunk)
            self._is_whole, self._is_broken = has_ended, False
        except Forbidden:
            raise
        except ApiError as error:
            if expects_more and not self._is_broken:
                self._tell(f"The log of {self._title} breaks off: {error}")
            self._is_whole, self._is_broken = not expects_more, True
        self._stopped_at = time.monotonic()

    async def _read_from_the_start(self) -> bool:
        """False if the log no longer begins as it did."""
        position = 0
        async with contextlib.aclosing(self._stream({})) as chunks:
            async for chunk in chunks:
                if not chunk.startswith(self._beginning[position : position + len(chunk)]):
                    return False
                if news := chunk[max(self._written - position, 0) :]:
                    self._write(news)
                    self._beginning = (self._beginning + news)[:_BEGINNING_BYTES]
                    self._written, self._is_broken = self._written + len(news), False
                position += len(chunk)
        return True
