"""Gives the engine its events and the time."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from kwota.engine.core import Engine
from kwota.engine.messages import Decision, Event

_LONGEST_SLEEP = 60  # the wall clock may be set meanwhile


class EngineLoop:
    """Events sent in one turn of the event loop make one step."""

    def __init__(self, engine: Engine, carry_out: Callable[[Sequence[Decision], float], None]) -> None:
        """`carry_out` gets each step's decisions, and the seconds that it took."""
        self._engine, self._carry_out = engine, carry_out
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at: datetime | None = None
        self._failure: asyncio.Future[None] = self._loop.create_future()

    def send(self, event: Event) -> None:
        if not self._events:
            self._loop.call_soon(self.flush)
        self._events.append(event)

    def flush(self) -> None:
        """Bring the engine up to date now."""
        if self._events:
            self._step()

    async def run(self) -> None:
        """Raises what the engine raises. Its ledger can no longer be trusted then, and a restart rebuilds it."""
        await self._failure

    def _step(self) -> None:
        if self._failure.done():
            return
        events, self._events = self._events, []
        began = time.perf_counter()
        try:
            decisions = self._engine.step(datetime.now(UTC), events)
            self._carry_out(decisions, time.perf_counter() - began)
            self._set_timer()
        except Exception as error:
            self._failure.set_exception(error)

    def _set_timer(self) -> None:
        wake_at = self._engine.wake_at
        if wake_at == self._wake_at:
            return
        self._wake_at = wake_at
        if self._timer:
            self._timer.cancel()
        if wake_at:
            seconds = (wake_at - datetime.now(UTC)).total_seconds()
            self._timer = self._loop.call_later(min(max(seconds, 0.001), _LONGEST_SLEEP), self._wake)

    def _wake(self) -> None:
        self._wake_at = None
        self._step()
