"""Serves the controller's metrics and the visibility API."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime

from kwota.api.config import Configuration
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue
from kwota.api.workload import Workload
from kwota.controller.metrics.allowance import OwnAllowance
from kwota.controller.metrics.gauges import gauges
from kwota.controller.metrics.known_queues import KnownQueues, Line
from kwota.controller.metrics.replica import ReplicaMetrics
from kwota.controller.metrics.transitions import Transitions
from kwota.controller.metrics.visibility import visibility_app
from kwota.controller.queue_objects import policy_informer
from kwota.engine.core import Engine
from kwota.install.aggregation import VISIBILITY_API
from kwota.install.registration import Registration
from kwota.kube.access import Access
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.listening import ServerTls, listening
from kwota.kube.manager import Manager
from kwota.kube.metrics import measure_lag, serve_metrics
from kwota.kube.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES


class Observability:
    """A standby serves both too. `client` must not be fenced, as checking a token is a write."""

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        client: Client,
        registration: Registration,
        replica: ReplicaMetrics,
    ) -> None:
        self._config, self._tasks, self._workloads = config, manager.tasks, workloads
        self._client, self._registration = client.unthrottled(), registration
        cluster_queues = manager.informers.of(CLUSTER_QUEUES, ClusterQueue)
        local_queues = manager.informers.of(LOCAL_QUEUES, LocalQueue)
        cohorts = manager.informers.of(COHORTS, Cohort)
        caches = cluster_queues.objects, local_queues.objects, cohorts.objects, workloads.objects
        self._queues, self._registry = (
            KnownQueues(config, *caches, policies=policy_informer(manager).objects),
            replica.registry,
        )
        self._is_leader = replica.is_leader
        self.transitions = Transitions(self._queues, self._registry)
        cluster_queues.subscribe(self.transitions.queue_changed)
        local_queues.subscribe(self.transitions.queue_changed)
        cohorts.subscribe(self.transitions.queue_changed)
        self._stack = contextlib.AsyncExitStack()
        self._visibility_access = Access(self._client)

    @contextlib.asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        config, client, share = self._config, self._client, self._registration.share
        address, collect = config.metrics.bind_address, lambda: gauges(self._queues, datetime.now(UTC))
        metrics = serve_metrics(address, self._registry, Access(client), share(ServerTls(config.tls)), collect)
        async with metrics, self._stack:
            self._stack.callback(self._tasks.create_task(measure_lag(self._registry)).cancel)
            if config.enabled("VisibilityOnDemand"):
                tls = share(ServerTls(config.tls, asks_clients=True))
                front_proxy = await VISIBILITY_API.follow_front_proxy(client, tls, self._visibility_access)
                self._stack.callback(self._tasks.create_task(front_proxy.run()).cancel)
                app = visibility_app(self._queues, self._visibility_access, OwnAllowance(client, self._queues))
                server = config.visibility_server
                await self._stack.enter_async_context(
                    listening(app, server.bind_address, server.bind_port, "visibilityServer", tls)
                )
            yield

    def lead(self, engine: Engine, line: Line) -> None:
        """Only the leader counts, or a sum over replicas would be too high."""
        self._queues.engine, self._queues.engines_line = engine, line
        self._is_leader.set(1)
        self._workloads.subscribe(self._workload_changed)
        config, client, here = self._config, self._client, self._registration.here
        if here and not self._visibility_access.proxy:  # any APIServices there are Kueue's, and dead now
            self._tasks.create_task(VISIBILITY_API.unregister(client))
        elif here and here.host:
            address = replace(here, port=config.visibility_server.bind_port)
            self._stack.push_async_callback(_unregister_soon, client)
            registering = VISIBILITY_API.register_outside(client, config.namespace, address)
            self._stack.callback(self._tasks.create_task(registering).cancel)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if before and after:
            self.transitions.workload_changed(before, after, datetime.now(UTC))


async def _unregister_soon(client: Client) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(VISIBILITY_API.unregister(client), 2)
