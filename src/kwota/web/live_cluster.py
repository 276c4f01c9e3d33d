"""A cluster that is listed once and then watched, for a process that answers many questions about it."""

import asyncio
import time
from dataclasses import replace

from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc
from kwota.api.users import UserRecords, user_of
from kwota.api.workload import Workload
from kwota.kube.client import Client
from kwota.kube.errors import Forbidden
from kwota.state_reader import StateReader, kinds_behind, users_guarded_since
from kwota.web.job_reader import JobReader

_GUARD_SECONDS = 30


class LiveCluster:
    """It covers `namespace`. Without one it covers all, or `own_namespace` if the client may not read the others."""

    def __init__(self, client: Client, namespace: str, own_namespace: str, config: Configuration | None) -> None:
        self.namespace, self._own_namespace = namespace, own_namespace
        self._reader = StateReader(client, [own_namespace], config)
        self._jobs = JobReader(client)
        self._lock = asyncio.Lock()
        self._client = client
        self._guard: tuple[float, UserRecords | None] | None = None  # with when it was read

    async def look(self) -> tuple[ClusterState, list[Doc]]:
        """The cluster, and the jobs that wait in it without a Workload."""
        async with self._lock:
            state = await self._reader.look()
            if "Workload" in state.hidden:
                self.namespace = self._own_namespace
            notes = await self._jobs.read(state.config, self.namespace, self._own_namespace)
            if unqueued := self._jobs.unqueued(state.of_type(Workload), state.config):
                state = await self._reader.look(kinds_behind(unqueued))
                unqueued = self._jobs.unqueued(state.of_type(Workload), state.config)
            return await self._reader.with_own_standings(replace(state, notes=[*state.notes, *notes])), unqueued

    async def users(self, state: ClusterState) -> UserRecords | None:
        """None where nothing guards the annotation that names a job's user, as beside Kueue."""
        if self._guard is None or time.monotonic() - self._guard[0] > _GUARD_SECONDS:
            try:
                since = await users_guarded_since(self._client)
                records = UserRecords(since) if since else None
            except Forbidden:  # most users may not read the webhooks, which leaves only the Workloads to go by
                names = [user_of(each.metadata) for each in state.of_type(Workload)]
                records = UserRecords() if any(names) or not names else None
            self._guard = time.monotonic(), records
        return self._guard[1]

    def watch(self, tasks: asyncio.TaskGroup) -> None:
        """Keeps what has been read so far up to date."""
        self._reader.watch(tasks)
        self._jobs.watch(tasks)
