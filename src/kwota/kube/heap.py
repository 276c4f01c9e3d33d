"""Garbage collection in short passes. Python's own full pass holds the event loop for as long as the heap is large."""

import asyncio
import gc
import sys
import time
from collections.abc import Callable

import structlog

_PERIOD = 0.25
_PASS_SECONDS = 0.01
_BLOCKS_FOR_THE_PROGRAM = 2_000_000
_BLOCKS_PER_OBJECT = 200  # about three times what a waiting Workload takes

log = structlog.get_logger()


async def collect_garbage(cached_objects: Callable[[], int]) -> None:
    """Takes the place of automatic collection. Once what has survived is slow to walk, it is frozen: no pass sees it.

    A frozen object is still freed with its last reference, but not as part of a cycle. So all is thawed, for one long
    pass, if the heap has doubled to a size that the number of cached objects cannot explain.
    """
    gc.disable()
    gc.freeze()
    spent, blocks_alive = 0.0, 0
    try:
        while True:
            await asyncio.sleep(_PERIOD)
            spent += _timed_pass(generation=1)
            if spent < _PASS_SECONDS:  # so the survivors are still few
                continue
            if spent <= 2 * _PASS_SECONDS:  # so a pass over all the survivors will be short too
                spent = _timed_pass(generation=2)
            if spent > _PASS_SECONDS:
                gc.freeze()
                explained = _BLOCKS_FOR_THE_PROGRAM + _BLOCKS_PER_OBJECT * cached_objects()
                if sys.getallocatedblocks() > max(explained, 2 * blocks_alive):
                    blocks_alive = _collect_everything()
            spent = 0
    finally:
        gc.enable()


def _timed_pass(generation: int) -> float:
    began = time.thread_time()
    gc.collect(generation)
    return time.thread_time() - began


def _collect_everything() -> int:
    gc.unfreeze()
    log.info("collected all garbage", seconds=round(_timed_pass(generation=2), 3))
    gc.freeze()
    return sys.getallocatedblocks()
