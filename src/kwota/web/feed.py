"""Keeps the dashboard's overviews fresh, with as little work as will do."""

import asyncio
import time
from typing import NamedTuple

import msgspec

from kwota.web.live_cluster import LiveCluster
from kwota.web.overview import Overview
from kwota.web.waiting import Choice

_FRESH_SECONDS = 1.0
_REST_FACTOR = 3  # on a large cluster, one choice of jobs takes at most a quarter of the time


class _Answer(NamedTuple):
    body: bytes
    stale_at: float


class Feed:
    """One overview at a time, shared by the open pages that chose the same jobs. With none open it only watches."""

    def __init__(self, cluster: LiveCluster) -> None:
        self.cluster = cluster
        self._overview: Overview | None = None
        self._lock = asyncio.Lock()
        self._answers: dict[Choice, _Answer] = {}

    async def latest(self, choice: Choice, tasks: asyncio.TaskGroup) -> bytes:
        """As JSON. Whatever it reads for the first time is then watched in `tasks`."""
        async with self._lock:
            began = time.monotonic()
            self._answers = {each: answer for each, answer in self._answers.items() if answer.stale_at > began}
            if choice not in self._answers:
                state, unqueued = await self.cluster.look()
                self.cluster.watch(tasks)
                self._overview = self._overview or Overview(self.cluster.namespace)
                body = msgspec.json.encode(await asyncio.to_thread(self._overview.of, state, choice, unqueued))
                ended = time.monotonic()
                self._answers[choice] = _Answer(body, ended + max(_FRESH_SECONDS, _REST_FACTOR * (ended - began)))
            return self._answers[choice].body
