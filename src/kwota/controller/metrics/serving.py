"""Plugging the metrics and the visibility API into the controller."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime

import structlog
from prometheus_client import CollectorRegistry

from kwota.api import keys
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue
from kwota.api.workload import Workload
from kwota.controller.metrics.gauges import Gauges
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.controller.metrics.transitions import Transitions
from kwota.controller.metrics.visibility import visibility_app
from kwota.controller.runtime import Runtime
from kwota.install.aggregation import register_outside, unregister
from kwota.install.registration import Registration
from kwota.kube.access import Access, FrontProxy
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.kube.listening import ServerTls, listening
from kwota.kube.metrics import new_registry, serve_metrics
from kwota.kube.objects import CONFIG_MAPS, read
from kwota.kube.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serve_observability(runtime: Runtime, client: Client, registration: Registration) -> AsyncIterator[None]:
    """For a standby too. `client` must not be fenced, as checking a token is a write."""
    client, config, registry = client.unthrottled(), runtime.config, new_registry()
    queues = _measure(runtime, registry)
    tls = registration.share(ServerTls(config.tls))
    async with (
        serve_metrics(config.metrics.bind_address, registry, Access(client), tls),
        _serve_visibility(runtime, client, queues, registration),
    ):
        yield


def _measure(runtime: Runtime, registry: CollectorRegistry) -> KnownQueues:
    cluster_queues = runtime.informers.of(CLUSTER_QUEUES, ClusterQueue)
    local_queues = runtime.informers.of(LOCAL_QUEUES, LocalQueue)
    cohorts = runtime.informers.of(COHORTS, Cohort)
    caches = cluster_queues.objects, local_queues.objects, cohorts.objects, runtime.workloads.objects
    queues = KnownQueues(runtime.config, *caches)
    registry.register(Gauges(queues))
    transitions = Transitions(queues, registry)

    def workload_changed(before: Workload | None, after: Workload | None) -> None:
        if before and after:
            transitions.workload_changed(before, after, datetime.now(UTC))

    def queue_changed(before: ClusterQueue | LocalQueue | Cohort | None, after: object) -> None:
        if before and not after:
            transitions.forget(before)

    def lead() -> None:  # only the leader counts, or a sum over replicas would be too high
        queues.engine = runtime.engine
        runtime.workloads.subscribe(workload_changed, replay=False)
        runtime.on_step.append(transitions.step_taken)
        runtime.on_steered.append(lambda owner: transitions.ungated(keys.TOPOLOGY_GATE, owner, datetime.now(UTC)))
        runtime.on_job_write.append(lambda write, job: transitions.job_written(write, job, datetime.now(UTC)))

    cluster_queues.subscribe(queue_changed)
    local_queues.subscribe(queue_changed)
    cohorts.subscribe(queue_changed)
    runtime.on_lead.append(lead)
    return queues


@contextlib.asynccontextmanager
async def _serve_visibility(
    runtime: Runtime, client: Client, queues: KnownQueues, registration: Registration
) -> AsyncIterator[None]:
    config, here = runtime.config, registration.here
    async with contextlib.AsyncExitStack() as stack:
        proxy = None
        if config.enabled("VisibilityOnDemand"):
            proxy = await _front_proxy(client)
            tls = registration.share(ServerTls(config.tls, proxy.authority if proxy else ""))
            app, server = visibility_app(queues, Access(client, proxy)), config.visibility_server
            await stack.enter_async_context(
                listening(app, server.bind_address, server.bind_port, "visibilityServer", tls)
            )

        def lead() -> None:
            if here and not proxy:  # any APIServices there are Kueue's, and dead now
                runtime.tasks.create_task(unregister(client))
            elif here and here.host:
                address = replace(here, port=config.visibility_server.bind_port)
                stack.push_async_callback(_unregister_soon, client)
                stack.callback(runtime.tasks.create_task(register_outside(client, config.namespace, address)).cancel)

        runtime.on_lead.append(lead)
        yield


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
