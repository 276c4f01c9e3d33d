"""Shares the server between its callers, so that none of them can hold up recording or the others."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from kwota.errors import KwotaError

T = TypeVar("T")

MOST_OPEN_REQUESTS = 8  # of one user


class TooManyRequests(KwotaError):
    pass


@dataclass
class _Line:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class Turns:
    """A user's requests are answered one after another, so each user has at most one place in line for a thread."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}

    @asynccontextmanager
    async def of(self, user: str) -> AsyncIterator[None]:
        line = self._lines.setdefault(user, _Line())
        if line.length >= MOST_OPEN_REQUESTS:
            raise TooManyRequests(f"you have {line.length} requests open already")
        line.length += 1
        try:
            async with line.lock:
                yield
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[user]


class Threads:
    """Runs at most `count` calls at once, in the order of their coming."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)

    async def run(self, call: Callable[[], T]) -> T:
        async with self._free:
            return await asyncio.to_thread(call)
