"""Keeps the dashboard's overviews fresh, with as little work as will do."""

import asyncio
import time
from dataclasses import replace
from typing import NamedTuple

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc
from kwota.api.workload import Workload
from kwota.kube.client import Client
from kwota.state_reader import StateReader, kinds_behind
from kwota.web.job_reader import JobReader
from kwota.web.overview import Overview
from kwota.web.waiting import Choice

_FRESH_SECONDS = 1.0
_REST_FACTOR = 3  # on a large cluster, one choice of jobs takes at most a quarter of the time


class _Answer(NamedTuple):
    body: bytes
    stale_at: float


class Feed:
    """One overview at a time, shared by the open pages that chose the same jobs. With none open it only watches.

    It covers `namespace`. Without one it covers all, or `own_namespace` if the user may not read the others.
    """

    def __init__(self, client: Client, namespace: str, own_namespace: str, config: Configuration | None) -> None:
        self._namespace, self._own_namespace = namespace, own_namespace
        self._reader = StateReader(client, [own_namespace], config)
        self._jobs = JobReader(client)
        self._overview: Overview | None = None
        self._lock = asyncio.Lock()
        self._answers: dict[Choice, _Answer] = {}

    async def look(self) -> tuple[ClusterState, list[Doc]]:
        """The cluster, and the jobs that wait in it without a Workload."""
        state = await self._reader.look()
        if "Workload" in state.hidden:
            self._namespace = self._own_namespace
        notes = await self._jobs.read(state.config, self._namespace, self._own_namespace)
        if unqueued := self._jobs.unqueued(state.of_type(Workload), state.config):
            state = await self._reader.look(kinds_behind(unqueued))
            unqueued = self._jobs.unqueued(state.of_type(Workload), state.config)
        return await self._reader.with_own_standings(replace(state, notes=[*state.notes, *notes])), unqueued

    def watch(self, tasks: asyncio.TaskGroup) -> None:
        self._reader.watch(tasks)
        self._jobs.watch(tasks)

    async def latest(self, choice: Choice, tasks: asyncio.TaskGroup) -> bytes:
        """As JSON. Whatever it reads for the first time is then watched in `tasks`."""
        async with self._lock:
            began = time.monotonic()
            self._answers = {each: answer for each, answer in self._answers.items() if answer.stale_at > began}
            if choice not in self._answers:
                state, unqueued = await self.look()
                self.watch(tasks)
                self._overview = self._overview or Overview(self._namespace)
                body = msgspec.json.encode(await asyncio.to_thread(self._overview.of, state, choice, unqueued))
                ended = time.monotonic()
                self._answers[choice] = _Answer(body, ended + max(_FRESH_SECONDS, _REST_FACTOR * (ended - began)))
            return self._answers[choice].body
