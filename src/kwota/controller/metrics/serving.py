"""Serves the controller's metrics and the visibility API."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime

import structlog

from kwota.api.config import Configuration
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue
from kwota.api.workload import Workload
from kwota.controller.metrics.gauges import gauges
from kwota.controller.metrics.known_queues import KnownQueues, Line
from kwota.controller.metrics.transitions import Transitions
from kwota.controller.metrics.visibility import visibility_app
from kwota.engine.core import Engine
from kwota.install.aggregation import register_outside, unregister
from kwota.install.registration import Registration
from kwota.kube.access import Access, FrontProxy
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.kube.informer import Informer
from kwota.kube.listening import ServerTls, listening
from kwota.kube.manager import Manager
from kwota.kube.metrics import measure_lag, new_registry, serve_metrics
from kwota.kube.objects import CONFIG_MAPS, read
from kwota.kube.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES

log = structlog.get_logger()


class Observability:
    """A standby serves both too. `client` must not be fenced, as checking a token is a write."""

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        client: Client,
        registration: Registration,
    ) -> None:
        self._config, self._tasks, self._workloads = config, manager.tasks, workloads
        self._client, self._registration = client.unthrottled(), registration
        cluster_queues = manager.informers.of(CLUSTER_QUEUES, ClusterQueue)
        local_queues = manager.informers.of(LOCAL_QUEUES, LocalQueue)
        cohorts = manager.informers.of(COHORTS, Cohort)
        caches = cluster_queues.objects, local_queues.objects, cohorts.objects, workloads.objects
        self._queues, self._registry = KnownQueues(config, *caches), new_registry()
        self.transitions = Transitions(self._queues, self._registry)
        cluster_queues.subscribe(self.transitions.queue_changed)
        local_queues.subscribe(self.transitions.queue_changed)
        cohorts.subscribe(self.transitions.queue_changed)
        self._stack = contextlib.AsyncExitStack()
        self._proxy: FrontProxy | None = None

    @contextlib.asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        config, client, share = self._config, self._client, self._registration.share
        address, collect = config.metrics.bind_address, functools.partial(gauges, self._queues)
        metrics = serve_metrics(address, self._registry, Access(client), share(ServerTls(config.tls)), collect)
        async with metrics, self._stack:
            self._stack.callback(self._tasks.create_task(measure_lag(self._registry)).cancel)
            if config.enabled("VisibilityOnDemand"):
                self._proxy = proxy = await _front_proxy(client)
                tls = share(ServerTls(config.tls, proxy.authority if proxy else ""))
                app, server = visibility_app(self._queues, Access(client, proxy)), config.visibility_server
                await self._stack.enter_async_context(
                    listening(app, server.bind_address, server.bind_port, "visibilityServer", tls)
                )
            yield

    def lead(self, engine: Engine, line: Line) -> None:
        """Only the leader counts, or a sum over replicas would be too high."""
        self._queues.engine, self._queues.engines_line = engine, line
        self._workloads.subscribe(self._workload_changed)
        config, client, here = self._config, self._client, self._registration.here
        if here and not self._proxy:  # any APIServices there are Kueue's, and dead now
            self._tasks.create_task(unregister(client))
        elif here and here.host:
            address = replace(here, port=config.visibility_server.bind_port)
            self._stack.push_async_callback(_unregister_soon, client)
            self._stack.callback(self._tasks.create_task(register_outside(client, config.namespace, address)).cancel)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if before and after:
            self.transitions.workload_changed(before, after, datetime.now(UTC))


async def _unregister_soon(client: Client) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(unregister(client), 2)


async def _front_proxy(client: Client) -> FrontProxy | None:
    try:
        settings = await read(client, CONFIG_MAPS, "kube-system/extension-apiserver-authentication") or {}
    except ApiError as error:
        log.warning("the visibility API will take bearer tokens only", error=str(error))
        return None
    return FrontProxy.parse(settings.get("data", {}))
