"""What the server's answers come from. Its API and its dashboard share one of each."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace

import structlog

from kwota.api.cluster import Namespace
from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.unstructured import Doc
from kwota.history.store.database import Database
from kwota.history.store.listing import recorded_namespaces
from kwota.kube.access import Access
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.resources import NAMESPACES
from kwota.server.rights import Viewers
from kwota.state_reader import StateReader
from kwota.web.live_cluster import LiveCluster

log = structlog.get_logger()

_RECORDED_SECONDS = 30
_ASSUMED = (
    "kwota server has not been given the controller's Configuration, and assumes the default one. "
    "An administrator can give it with --config."
)
_LACKING = "There is something that kwota server cannot read, and leaves out. Its log says what."


class WholeCluster(LiveCluster):
    """It watches whatever it has read. A missing right is an ApiError, and the next look tries again."""

    def __init__(self, client: Client, config: Configuration | None, tasks: asyncio.TaskGroup) -> None:
        """`config` counts while Kwota's controller publishes no rules, so a take-over leaves nothing to change here."""
        super().__init__(client, "", "", None)
        self._reader = StateReader(client, [""], assumed=config)
        self._tasks = tasks
        self._included: set[type[Object]] = set()
        self._logged: set[str] = set()

    async def include(self, kinds: Iterable[type[Object]]) -> None:
        """In every look from now on."""
        if missing := set(kinds) - self._included:
            async with self._lock:
                await self._reader.look(missing)
            self._included |= missing

    async def look(self) -> tuple[ClusterState, list[Doc]]:
        try:
            state, unqueued = await super().look()
        finally:
            self.watch(self._tasks)
        # The reader's notes are about the server's own rights, and may name anybody's objects.
        for note in set(state.notes) - self._logged:
            log.warning("answers may lack something", note=note)
        self._logged = set(state.notes)
        # With nothing hidden, the cause is worked out even where the controller's words differ, as Kueue's do.
        notes = [_ASSUMED] if "Configuration" in state.hidden else []
        notes += [_LACKING] if len(state.notes) > len(notes) else []
        return replace(state, hidden=frozenset(), notes=notes, public_notes=notes), unqueued


class Sources:
    """It reads nothing until it is asked. Its watches run in `tasks`, and never fail."""

    def __init__(
        self, client: Client, database: Database, config: Configuration | None, tasks: asyncio.TaskGroup
    ) -> None:
        self.client, self.database, self.tasks = client, database, tasks
        self.cluster = WholeCluster(client, config, tasks)
        self.access = Access(client)
        self.viewers = Viewers(self.access, self._namespaces)
        self._present = Informer(client, NAMESPACES, Namespace)
        self._recorded: set[str] = set()
        self._recorded_expires = 0.0
        self._lock = asyncio.Lock()

    async def _namespaces(self) -> set[str]:
        async with self._lock:
            if not self._present.synced.is_set():
                await self._present.relist()
                self.tasks.create_task(self._present.run())
            if time.monotonic() >= self._recorded_expires:
                self._recorded = await asyncio.to_thread(recorded_namespaces, self.database)
                self._recorded_expires = time.monotonic() + _RECORDED_SECONDS
            return self._recorded | self._present.objects.keys()
