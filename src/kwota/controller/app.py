"""The controller from start to end: serve, fill the caches, lead, hand over."""

import asyncio
import contextlib
import math
import time

import structlog

from kwota.api.config import Configuration
from kwota.api.queues import LocalQueue
from kwota.controller.driver import EngineDriver, workload_informer
from kwota.controller.failure_recovery import FailureRecovery
from kwota.controller.fleet.runner import FleetRunner
from kwota.controller.jobs.runner import JobRunner
from kwota.controller.metrics.replica import ReplicaMetrics
from kwota.controller.metrics.serving import Observability
from kwota.controller.provisioning import ProvisioningRunner
from kwota.controller.queue_objects import policy_informer
from kwota.engine.core import Engine
from kwota.errors import KwotaError
from kwota.install.registration import Registration
from kwota.install.serving import serve_webhooks
from kwota.jobs.run_time import RunTimeCheck
from kwota.kube.client import Client
from kwota.kube.credentials import Credentials
from kwota.kube.election import Election
from kwota.kube.health import serve_health
from kwota.kube.heap import collect_garbage
from kwota.kube.informer import Informers
from kwota.kube.manager import Manager
from kwota.kube.process import Stopped
from kwota.kube.resources import LOCAL_QUEUES
from kwota.kube.writer import Writer
from kwota.webhooks.dispatching import DispatchingQueues

_LAST_WRITES_SECONDS = 3
_SYNC_SECONDS = 120

log = structlog.get_logger()


class Controller:
    """Wires the parts together. Each fills its caches at once, and acts only from `lead`. Losing the lead ends it."""

    def __init__(self, config: Configuration, credentials: Credentials, *, install: bool) -> None:
        self._config, self._credentials, self._install = config, credentials, install
        self._serving = False
        self._registration: Registration | None = None
        self._writer: Writer | None = None
        self._driver: EngineDriver | None = None
        self._fleet: FleetRunner | None = None
        self._election: Election | None = None
        self._renewing: asyncio.Task[None] | None = None

    async def run(self, stop: asyncio.Event) -> None:
        limits = self._config.client_connection
        async with Client(self._credentials, qps=limits.qps, burst=limits.burst) as client:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._serve(client, tasks))
                    await stop.wait()
                    await self._hand_over()
                    raise Stopped
            except* Stopped:
                log.info("stopped")

    async def _serve(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        config, health = self._config, self._config.health
        async with contextlib.AsyncExitStack() as stack:
            address = health.health_probe_bind_address
            endpoints = health.liveness_endpoint_name, health.readiness_endpoint_name
            await stack.enter_async_context(serve_health(address, self._is_ready, *endpoints))
            replica = ReplicaMetrics(client)
            run_times = RunTimeCheck(config)  # the webhooks must answer before anything can be listed
            routes = DispatchingQueues() if config.enabled("MultiKueue") else None
            webhooks = serve_webhooks(
                client, config, replica.time_webhook, install=self._install, run_times=run_times, dispatching=routes
            )
            registration = await stack.enter_async_context(webhooks)
            self._registration = registration
            election = self._election = _election(client, config)
            manager = Manager(client.fenced(election.seconds_left) if election else client, tasks)
            engine, workloads = Engine(config, whole_seconds=True), workload_informer(manager)
            run_times.local_queues = manager.informers.of(LOCAL_QUEUES, LocalQueue).objects
            run_times.policies = policy_informer(manager).objects
            observability = Observability(config, manager, workloads, client, registration, replica)
            driver = self._driver = EngineDriver(engine, manager, observability.transitions)
            jobs = JobRunner(
                config,
                manager,
                workloads,
                driver.report,
                observability.transitions,
                driver.holds_back,
                registration.users,
            )
            provisioning = ProvisioningRunner(config, manager, workloads, driver.report)
            if routes:
                routes.watch(manager.informers)
                lease_left = election.seconds_left if election else lambda: math.inf
                self._fleet = FleetRunner(
                    config, manager, workloads, driver.report, observability.transitions, lease_left
                )
            recovery = FailureRecovery(manager) if config.enabled("FailureRecoveryPolicy") else None
            await stack.enter_async_context(observability.serve())
            self._serving = True
            await self._fill(manager.informers)
            tasks.create_task(collect_garbage(driver.cached_objects))
            if election:
                log.info("standing by")
                await election.acquire()
                self._renewing = tasks.create_task(election.hold())
                await manager.informers.relist()  # the last leader's writes may not have reached our watches
            await driver.lead()
            registration.lead()
            observability.lead(engine, driver.places_in_line)
            manager.start_writing()
            self._writer = manager.writer
            tasks.create_task(provisioning.lead())
            if self._fleet:
                tasks.create_task(self._fleet.lead())
            await jobs.lead()
            driver.all_jobs_heard()
            if recovery:
                await recovery.lead()
            log.info("deciding", workloads=len(workloads.objects))
            await asyncio.Future()

    def _is_ready(self) -> bool:
        return self._serving and self._registration is not None and self._registration.in_force

    async def _fill(self, informers: Informers) -> None:
        nanoseconds = self._config.controller.cache_sync_timeout
        try:
            await asyncio.wait_for(informers.synced(), nanoseconds / 1e9 if nanoseconds else _SYNC_SECONDS)
        except TimeoutError:
            missing = "; ".join(f"{each.resource.plural}: {each.problem}" for each in informers.unsynced())
            raise KwotaError(f"cannot list within controller.cacheSyncTimeout: {missing}") from None

    async def _hand_over(self) -> None:
        self._serving = False
        if self._registration:
            self._registration.retire()
        if self._fleet:
            self._fleet.stop()
        deadline = time.monotonic() + _LAST_WRITES_SECONDS
        settled = not self._driver or await self._driver.stop(_LAST_WRITES_SECONDS)
        if self._writer:
            await self._writer.send_last_events(deadline - time.monotonic())
        if self._election and self._renewing:
            self._renewing.cancel()
            if settled:
                await self._election.release()
            else:
                log.warning("leaving the lease to run out, as a write may still land")


def _election(client: Client, config: Configuration) -> Election | None:
    settings = config.leader_election
    if not settings.leader_elect:
        return None
    return Election(
        client,
        settings.resource_namespace or config.namespace,
        settings.resource_name,
        duration=settings.lease_duration.total_seconds(),
        renew_deadline=settings.renew_deadline.total_seconds(),
        retry_period=settings.retry_period.total_seconds(),
    )
