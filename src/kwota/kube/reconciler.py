"""The loop that keeps one sort of thing as it should be: mark a key, plan, write, retry."""

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

import structlog

from kwota.kube.pacing import time_slice
from kwota.kube.writer import Priority, Request, Writer

K = TypeVar("K", bound=Hashable)

log = structlog.get_logger()


class Plan(NamedTuple):
    """A key needs a write. `shortcut` takes the place of `write`, if the key is not marked again before its turn."""

    priority: Priority
    shortcut: Request | None = None


class Reconciler(Generic[K]):
    """Calls `write` for each marked key, never twice at once, and again with back-off for as long as it raises.

    `write` must go by the newest state, since many marks may come to one call.
    Where most marks need no request, `plan` sorts those out first, by returning None.
    """

    def __init__(
        self,
        name: str,
        writer: Writer,
        write: Callable[[K], Awaitable[object]],
        plan: Callable[[K], Plan | None] | None = None,
    ) -> None:
        self._name, self._writer, self._write, self._plan = name, writer, write, plan
        self._to_plan: OrderedDict[K, None] = OrderedDict()
        self._planning = False  # `_plan_some` is running, or about to
        self._with_writer: set[K] = set()  # planned, and waiting for their write or in it
        self._shortcuts: dict[K, Request] = {}  # of those, if still good
        self._marked_again: set[K] = set()  # likewise, since their write began
        self._paused: dict[K, list[Priority]] = {}  # with the marks that came meanwhile

    def mark(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        """A `plan` sets the priority by itself."""
        if key in self._paused:
            self._paused[key] = [min([priority, *self._paused[key]])]
        elif self._plan is None:
            self._writer.submit((self._name, key), priority, functools.partial(self._write, key))
        elif key in self._with_writer:
            self._shortcuts.pop(key, None)
            self._marked_again.add(key)
        else:
            if not self._planning:
                self._planning = True
                asyncio.get_running_loop().call_soon(self._plan_some, self._plan)
            self._to_plan[key] = None

    def unmark(self, key: K) -> None:
        """Drop a write that has not begun."""
        assert self._plan is None, "a plan may already have acted on the mark"
        self._writer.cancel((self._name, key))

    def pause(self, key: K, seconds: float) -> None:
        """Marks of this key take effect only after so long."""
        if key not in self._paused:
            self._paused[key] = []
            asyncio.get_running_loop().call_later(seconds, self._resume, key)

    def _resume(self, key: K) -> None:
        for priority in self._paused.pop(key):
            self.mark(key, priority)

    async def all_planned(self) -> None:
        """Returns once every key that is marked now has been planned."""
        if self._to_plan:
            last = next(reversed(self._to_plan))
            while last in self._to_plan:  # planning takes a time slice in each turn of the loop
                await asyncio.sleep(0)

    def _plan_some(self, plan_for: Callable[[K], Plan | None]) -> None:
        has_time = time_slice()
        while self._to_plan:
            self._plan_one(self._to_plan.popitem(last=False)[0], plan_for)
            if not has_time():
                asyncio.get_running_loop().call_soon(self._plan_some, plan_for)
                return
        self._planning = False

    def _plan_one(self, key: K, plan_for: Callable[[K], Plan | None]) -> None:
        if key in self._with_writer:
            self.mark(key)
            return
        try:
            plan = plan_for(key)
        except Exception:  # one bad object must not stop the others
            log.exception("cannot plan", reconciler=self._name, key=key)
            return
        if plan:
            self._with_writer.add(key)
            if plan.shortcut:
                self._shortcuts[key] = plan.shortcut
            self._writer.submit((self._name, key), plan.priority, functools.partial(self._follow_plan, key))

    async def _follow_plan(self, key: K) -> None:
        self._marked_again.discard(key)
        shortcut = self._shortcuts.pop(key, None)  # so a retry takes none
        await (shortcut() if shortcut else self._write(key))
        self._with_writer.remove(key)
        if key in self._marked_again:
            self._marked_again.remove(key)
            self.mark(key)
