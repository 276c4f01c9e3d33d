"""Gives the engine its events and the time."""

import asyncio
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from kwota.api.workload import Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Decision, Deleted, Event, Observed, Save
from kwota.engine.views import Place
from kwota.kube.pacing import paced, time_slice

_SLICE_SECONDS = 0.02
_LONGEST_SLEEP = 60  # the wall clock may be set meanwhile


class EngineLoop:
    """Takes each step in slices, between which other tasks run. The events that they send make the next step."""

    def __init__(
        self, engine: Engine, carry_out: Callable[[Decision], None], step_taken: Callable[[float], None]
    ) -> None:
        """`step_taken` is called after each step's decisions, with the seconds that the engine spent on it."""
        self._engine, self._carry_out, self._step_taken = engine, carry_out, step_taken
        self._events: list[Event] = []
        self._overtaken: set[str] = set()  # the Workloads that `_events` observe or delete
        self._waiters: list[asyncio.Future[None]] = []  # for the end of the next step
        self._stepping = False
        self._news = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at: datetime | None = None

    def send(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, Observed | Deleted) and isinstance(event.obj, Workload):
            self._overtaken.add(event.obj.key)
        self._news.set()

    async def at_rest(self) -> None:
        """Returns once all that was sent before is decided on. No step is half done until the caller's next `await`."""
        if self._events or self._stepping:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._news.set()
            await waiter

    async def places_in_line(self, cluster_queue: str) -> Iterator[tuple[Place, Workload]]:
        await self.at_rest()
        return self._engine.places_in_line(cluster_queue)

    async def run(self) -> None:
        """Raises what the engine raises. Its ledger can no longer be trusted then, and a restart rebuilds it."""
        while True:
            await self._news.wait()
            self._news.clear()
            waiters, self._waiters = self._waiters, []
            self._stepping = True
            if self._events or self._is_due():
                await self._step()
            self._stepping = False
            self._set_timer()
            for waiter in waiters:
                if not waiter.cancelled():
                    waiter.set_result(None)
            await asyncio.sleep(0)  # they wake in this turn, before another step begins

    async def _step(self) -> None:
        events, self._events, self._overtaken = self._events, [], set()
        now, seconds = datetime.now(UTC), 0.0
        while True:
            began = time.perf_counter()
            decisions = self._engine.step(now, events, time_slice(_SLICE_SECONDS))
            seconds += time.perf_counter() - began
            async for decision in paced(decisions):
                # Such a Save would be written on top of a version that the engine has not seen.
                if not (isinstance(decision, Save) and decision.workload.key in self._overtaken):
                    self._carry_out(decision)
            if not self._engine.is_paused:
                break
            events = []
            await asyncio.sleep(0)
        self._step_taken(seconds)

    def _is_due(self) -> bool:
        wake_at = self._engine.wake_at
        return wake_at is not None and wake_at <= datetime.now(UTC)

    def _set_timer(self) -> None:
        wake_at = self._engine.wake_at
        if wake_at == self._wake_at:
            return
        self._wake_at = wake_at
        if self._timer:
            self._timer.cancel()
        if wake_at:
            seconds = (wake_at - datetime.now(UTC)).total_seconds()
            self._timer = asyncio.get_running_loop().call_later(min(max(seconds, 0.001), _LONGEST_SLEEP), self._wake)

    def _wake(self) -> None:
        self._wake_at = None
        self._news.set()
