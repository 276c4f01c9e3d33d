"""The scheduler from start to end: serve, lead, fill the caches, place pods, hand over."""

import asyncio
import contextlib
import gc
import time
from dataclasses import dataclass

import structlog

from kwota.api.config import TlsOptions
from kwota.errors import KwotaError
from kwota.kube.access import Access
from kwota.kube.client import Client
from kwota.kube.credentials import Credentials
from kwota.kube.election import Election
from kwota.kube.health import serve_health
from kwota.kube.informer import Informers
from kwota.kube.listening import ServerTls, split_address
from kwota.kube.metrics import new_registry, serve_metrics
from kwota.kube.process import Stopped
from kwota.scheduler.driver import SchedulerDriver

LEASE = "kwota-scheduler"
_LISTING_SECONDS = 300
_LAST_WRITES_SECONDS = 10

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    """The flags of `kwota scheduler`."""

    leader_elect: bool = False
    health_address: str = ""
    metrics_address: str = ""
    all_pods: bool = False

    def __post_init__(self) -> None:
        for flag, address in (("--health-address", self.health_address), ("--metrics-address", self.metrics_address)):
            if address not in ("", "0"):
                split_address(address, flag)


async def run_scheduler(credentials: Credentials, settings: Settings, stop: asyncio.Event) -> None:
    registry = new_registry()
    async with Client(credentials) as client, contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(serve_health(settings.health_address, lambda: True))
        if settings.metrics_address not in ("", "0"):
            await stack.enter_async_context(serve_metrics(settings.metrics_address, registry, Access(client), _tls()))
        election = Election(client, credentials.namespace, LEASE) if settings.leader_elect else None
        writing = client.fenced(election.seconds_left) if election else client
        driver = SchedulerDriver(writing, registry, all_pods=settings.all_pods)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_lead(driver, Informers(client, tasks), election, tasks))
                await stop.wait()
                deadline = time.monotonic() + _LAST_WRITES_SECONDS
                last_writes = tasks.create_task(driver.writer.finish())  # so that no gang is left half bound
                settled, _ = await asyncio.wait([last_writes], timeout=_LAST_WRITES_SECONDS)
                await driver.writer.send_last_events(deadline - time.monotonic())
                raise Stopped
        except* Stopped:
            log.info("stopped")
        if election and settled:
            await election.release()


async def _lead(
    driver: SchedulerDriver, informers: Informers, election: Election | None, tasks: asyncio.TaskGroup
) -> None:
    if election:
        log.info("standing by")
        await election.acquire()
        tasks.create_task(election.hold())
    driver.watch(informers)  # only now, so that the lists hold every binding of the last leader
    try:
        await asyncio.wait_for(informers.synced(), _LISTING_SECONDS)
    except TimeoutError:
        missing = "; ".join(f"{each.resource.plural}: {each.problem}" for each in informers.unsynced())
        raise KwotaError(f"cannot list within {_LISTING_SECONDS} s: {missing}") from None
    driver.step()
    gc.freeze()  # what is loaded by now mostly stays, so the collector need not walk it again and again
    log.info("placing pods")
    tasks.create_task(driver.writer.run())
    await driver.run()


def _tls() -> ServerTls:
    from kwota.install.certificates import self_signed

    return self_signed(ServerTls(TlsOptions()))
