"""Long work in short slices. The same event loop answers webhooks and renews the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.005  # several tasks may each take a slice in one turn, and a webhook's answer needs several turns


def time_slice(seconds: float | None = None) -> Callable[[], bool]:
    """A function that tells whether any of the slice that begins now is left."""
    end = time.perf_counter() + (SLICE_SECONDS if seconds is None else seconds)
    return lambda: time.perf_counter() < end


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other tasks run after each slice of the caller's work. Pass a copy of whatever they may change."""
    has_time = time_slice()
    for item in items:
        if not has_time():
            await asyncio.sleep(0)
            has_time = time_slice()
        yield item
