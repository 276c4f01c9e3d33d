"""Shares out the work behind the pages, so that no number of readers takes over the process."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from kwota.api.viewer import Viewer
from kwota.kube.turns import Turns

T = TypeVar("T")

_FRESH_SECONDS = 1.0
_KEEP_FACTOR = 3  # on a large cluster, one view takes at most a quarter of the time


class _Answer(NamedTuple):
    value: Any
    stale_at: float


class SharedAnswers:
    """It works out one answer at a time, and then rests for as long. Users take turns, however much each one asks."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Viewer, Hashable], _Answer] = {}
        self._worker, self._rested_at = asyncio.Lock(), 0.0
        self._turns = Turns()

    async def get(self, viewer: Viewer, question: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """An answer is kept for a moment, for the same question from the same user with the same rights."""
        key = viewer, question
        if (answer := self._fresh(key)) is None:
            async with self._turns.of(viewer.user), self._worker:
                answer = self._fresh(key) or await self._work_out(key, work)
        return cast(T, answer.value)

    def _fresh(self, key: tuple[Viewer, Hashable]) -> _Answer | None:
        answer = self._answers.get(key)
        return answer if answer and answer.stale_at > time.monotonic() else None

    async def _work_out(self, key: tuple[Viewer, Hashable], work: Callable[[], Awaitable[object]]) -> _Answer:
        await asyncio.sleep(max(0, self._rested_at - time.monotonic()))
        began = time.monotonic()
        value = await work()
        ended = time.monotonic()
        self._rested_at = ended + (ended - began)
        self._answers = {each: answer for each, answer in self._answers.items() if answer.stale_at > ended}
        self._answers[key] = _Answer(value, ended + max(_FRESH_SECONDS, _KEEP_FACTOR * (ended - began)))
        return self._answers[key]
