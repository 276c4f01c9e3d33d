"""Reads all that the engine decides by, or as much of it as the user's rights allow."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from kwota.api.cluster import LimitRange, Namespace, Node, PriorityClass, RuntimeClass
from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.devices import DEVICE_KINDS
from kwota.api.meta import Object
from kwota.api.pods import Pod
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    Topology,
    WorkloadPriorityClass,
)
from kwota.api.runtimes import Runtime
from kwota.api.spending import QueueSpending
from kwota.api.unstructured import Doc
from kwota.api.workload import Workload
from kwota.install.published_rules import PUBLISHED, published_rules
from kwota.install.user_hooks import guarded_since
from kwota.jobs.catalogue import kind_of
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Forbidden, NotFound
from kwota.kube.informer import Informer
from kwota.kube.objects import MUTATING
from kwota.kube.resources import Resource
from kwota.standings_reader import ask_for_own

_QUEUEING = (Workload, LocalQueue, ClusterQueue, Cohort, ResourceFlavor, AdmissionCheck, Topology, QueuePolicy)
_CONTEXT = (Namespace, LimitRange, RuntimeClass)
_PLACEMENT = (Node, Pod)
PRIORITIES = (WorkloadPriorityClass, PriorityClass)


def kinds_behind(jobs: Iterable[Doc]) -> list[type[Object]]:
    """What the Workloads of these jobs would be made from."""
    kinds = filter(None, {kind_of(job["apiVersion"], job["kind"]) for job in jobs})
    return [*PRIORITIES, *(runtime for kind in kinds for runtime in kind.runtime_kinds)]


async def users_guarded_since(client: Client) -> datetime | None:
    """The name of Kwota's webhook configuration depends on the controller's Configuration, so it looks at all."""
    return max(filter(None, map(guarded_since, await client.list(MUTATING.path(), dict))), default=None)


class StateReader:
    """Where a kind cannot be listed everywhere, it reads what is in `namespaces`, or what their queues name.

    If one of them is "", which means all, that is an error.
    """

    def __init__(
        self,
        client: Client,
        namespaces: Iterable[str],
        config: Configuration | None = None,
        assumed: Configuration | None = None,
    ) -> None:
        """`config` goes before the rules that the controller publishes, and `assumed` stands in where it has none."""
        self._assumed = assumed
        self._client, self._namespaces, self._config = client, sorted(set(namespaces)), config
        self._informers: dict[type[Object], list[Informer[Any]]] = {}
        self._hidden: set[type[Object]] = set()
        self._watched: set[Informer[Any]] = set()

    async def look(self, also: Iterable[type[Object]] = ()) -> ClusterState:
        """The first look lists everything. Later ones list only what no watch keeps up to date."""
        await self._read([*_QUEUEING, *_CONTEXT, *also])
        if any(flavor.spec.topology_name for flavor in self._objects(ResourceFlavor)):
            await self._read(_PLACEMENT)
        if any(policy.spec.budgets for policy in self._objects(QueuePolicy)):
            await self._read([QueueSpending])  # after the Workloads, so that it has every run that they have forgotten
        rules_notes: list[str] = []
        config = self._config or await self._rules(rules_notes)
        if config and config.counts_devices:
            await self._read(DEVICE_KINDS)
        objects = [obj for kind in self._informers if kind is not Workload for obj in self._objects(kind)]
        objects += await self._by_name(Namespace, self._namespaces)
        objects += await self._by_name(ClusterQueue, {local.spec.cluster_queue for local in self._objects(LocalQueue)})
        objects += sorted(self._objects(Workload), key=arrival)
        hidden, notes = {kind.kind for kind in self._hidden}, self._notes() + rules_notes
        if config is None:
            hidden.add("Configuration")
        return ClusterState(config or Configuration(), objects, datetime.now(UTC), frozenset(hidden), notes)

    async def with_own_standings(self, state: ClusterState) -> ClusterState:
        """If they cannot be worked out from it. Where the visibility API does not answer, there are none."""
        if not state.hides_standings:
            return state
        try:
            own = [each for each in state.of_type(LocalQueue) if each.metadata.namespace in self._namespaces]
            return replace(state, own_standings=await ask_for_own(self._client, own))
        except ApiError:
            return state

    def watch(self, tasks: asyncio.TaskGroup) -> None:
        """Keep what has been read up to date."""
        for informer in (each for informers in self._informers.values() for each in informers):
            if informer not in self._watched:
                self._watched.add(informer)
                tasks.create_task(informer.run())

    def _objects(self, kind: type[Object]) -> list[Any]:
        return [obj for informer in self._informers[kind] for obj in informer.objects.values()]

    async def _read(self, kinds: Iterable[type[Object]]) -> None:
        for outcome in await asyncio.gather(*map(self._read_kind, kinds), return_exceptions=True):
            if outcome:
                raise outcome

    async def _read_kind(self, kind: type[Object]) -> None:
        if kind in self._informers:
            for informer in self._informers[kind]:
                if informer.problem or informer not in self._watched:
                    await informer.relist()
        elif everywhere := await self._listed(kind, ""):
            self._informers[kind] = [everywhere]
        else:
            self._hidden.add(kind)
            own = [await self._listed(kind, namespace) for namespace in self._namespaces if kind.namespaced]
            self._informers[kind] = [informer for informer in own if informer]

    async def _listed(self, kind: type[Object], namespace: str) -> Informer[Any] | None:
        optional = kind in (QueuePolicy, QueueSpending, *DEVICE_KINDS) or issubclass(kind, Runtime)
        informer = Informer(self._client, Resource.of(kind), kind, namespace=namespace, optional=optional)
        try:
            await informer.relist()
        except Forbidden as error:
            if error.status == 401 or "" in self._namespaces or (namespace and kind in (Workload, LocalQueue)):
                raise  # without these there is nothing to say
            return None
        return informer

    async def _by_name(self, kind: type[Object], names: Iterable[str]) -> list[Object]:
        if kind not in self._hidden:
            return []
        found = []
        for name in sorted(filter(None, names)):
            with contextlib.suppress(Forbidden, NotFound):
                found.append(await self._client.get(Resource.of(kind).path("", name), kind))
        return found

    async def _rules(self, notes: list[str]) -> Configuration | None:
        try:
            config, why = await published_rules(self._client) or self._assumed, "The controller has not published"
        except Forbidden:
            config, why = self._assumed, "You may not read"
        if config is None:
            notes.append(
                f"{why} ConfigMap {PUBLISHED}, so the default Configuration is assumed. --config gives another."
            )
        return config

    def _notes(self) -> list[str]:
        hidden = [kind for kind in self._informers if kind in self._hidden]
        notes = []
        if partly := sorted(kind.plural for kind in hidden if self._informers[kind]):
            notes.append(f"You may list {', '.join(partly)} only in namespace {', '.join(self._namespaces)}.")
        if wholly := sorted(kind.plural for kind in hidden if not self._informers[kind]):
            notes.append(f"You may not list {', '.join(wholly)}.")
        return notes + [
            f"Left out {kind.kind} {key}, which Kwota cannot read: {found.why}."
            for kind, informers in self._informers.items()
            for informer in informers
            for key, found in informer.undecodable.items()
        ]


def arrival(workload: Workload) -> tuple[datetime | None, int]:
    """Creation times have whole seconds. Within one, the order of the last writes is the best clue that is stored."""
    return workload.metadata.creation_timestamp, int(workload.metadata.resource_version)
