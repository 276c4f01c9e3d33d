"""The loop that keeps one sort of thing as it should be: mark a key, plan, write, retry."""

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

import structlog

from kwota.kube.writer import Priority, Request, Writer

K = TypeVar("K", bound=Hashable)

_PLANS_AT_ONCE = 100  # then the event loop gets back to its other work, such as webhooks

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
        self._planned: dict[K, Plan | None] = {}  # with the writer; None once it has been marked again
        self._paused: dict[K, Priority | None] = {}  # with the priority of a mark that came meanwhile

    def mark(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        """A `plan` sets the priority by itself."""
        if key in self._paused:
            self._paused[key] = priority
        elif self._plan is None:
            self._writer.submit((self._name, key), priority, functools.partial(self._write, key))
        elif key in self._planned:
            self._planned[key] = None
        else:
            if not self._to_plan:
                asyncio.get_running_loop().call_soon(self._plan_some, self._plan)
            self._to_plan[key] = None

    def unmark(self, key: K) -> None:
        """Drop a write that has not begun. It is not for a reconciler with a `plan`."""
        self._writer.cancel((self._name, key))

    def pause(self, key: K, seconds: float) -> None:
        """Marks of this key take effect only after so long."""
        if key not in self._paused:
            self._paused[key] = None
            asyncio.get_running_loop().call_later(seconds, self._resume, key)

    def _resume(self, key: K) -> None:
        if (priority := self._paused.pop(key)) is not None:
            self.mark(key, priority)

    def _plan_some(self, plan_for: Callable[[K], Plan | None]) -> None:
        keys = [self._to_plan.popitem(last=False)[0] for _ in range(min(_PLANS_AT_ONCE, len(self._to_plan)))]
        if self._to_plan:
            asyncio.get_running_loop().call_soon(self._plan_some, plan_for)
        for key in keys:
            if key in self._planned:
                self._planned[key] = None
                continue
            try:
                plan = plan_for(key)
            except Exception:  # one bad object must not stop the others
                log.exception("cannot plan", reconciler=self._name, key=key)
                continue
            if plan:
                self._planned[key] = plan
                self._writer.submit((self._name, key), plan.priority, functools.partial(self._follow_plan, key))

    async def _follow_plan(self, key: K) -> None:
        plan, self._planned[key] = self._planned[key], Plan(Priority.NORMAL)  # so a retry takes no shortcut
        await (plan.shortcut() if plan and plan.shortcut else self._write(key))
        if self._planned.pop(key) is None:
            self.mark(key)
