"""Running a long-lived command: its event loop, its signals and its errors."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine

from kwota.errors import KwotaError

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop


class Stopped(Exception):
    """Ends a program's task group, once it has handed over."""


def run_until_signalled(main: Callable[[asyncio.Event], Coroutine[None, None, None]]) -> None:
    """Run `main`, whose argument is set on SIGTERM or Ctrl-C."""

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        await main(stop)

    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(run())
    except BaseExceptionGroup as group:
        first: BaseException = group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        if isinstance(first, KwotaError):
            raise first from None
        raise
