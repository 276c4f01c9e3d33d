"""Builds the server's parts, and runs them until it is told to stop."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from datetime import timedelta

import structlog

from kwota.api.config import Configuration
from kwota.api.queue_policy import QueuePolicy
from kwota.api.workload import Workload
from kwota.errors import KwotaError
from kwota.history.rules.setups import SETUP_KINDS
from kwota.history.store.database import Database, DatabaseError
from kwota.history.store.days import expire_some, sum_a_day
from kwota.history.store.recording import HistoryRecorder
from kwota.kube.client import Client
from kwota.kube.credentials import Credentials
from kwota.kube.errors import NotFound
from kwota.kube.health import serve_health
from kwota.kube.identity import cluster_uid
from kwota.kube.process import Stopped
from kwota.server.api import serve_api
from kwota.server.feed import ChangeFeed
from kwota.server.hosting import HostedDashboard, Hosting
from kwota.server.sources import Sources
from kwota.state_reader import users_guarded_since

log = structlog.get_logger()

_UPKEEP_SECONDS = 10


@dataclass(frozen=True)
class ServerSettings:
    retention: timedelta = timedelta()  # zero keeps everything
    user_label: str = ""
    config: Configuration | None = None  # counts while Kwota's controller publishes no rules
    address: tuple[str, int] | None = None  # of its API
    register: bool = False
    health_address: str = ""
    hosting: Hosting | None = None


async def run_server(
    credentials: Credentials, database: Database, settings: ServerSettings, stop: asyncio.Event
) -> None:
    dashboard = HostedDashboard(settings.hosting) if settings.hosting else None
    feeds: list[ChangeFeed] = []

    def is_ready() -> bool:
        return bool(feeds) and all(feed.is_recording for feed in feeds)

    health = serve_health(settings.health_address, is_ready, setting="--health-address")
    async with Client(credentials) as client, health:
        recorder = HistoryRecorder(database)
        feeds += [ChangeFeed(client, recorder, kind, optional=kind is QueuePolicy) for kind in SETUP_KINDS]
        feeds.append(ChangeFeed(client, recorder, Workload, user_label=settings.user_label))
        # A missing right or CRD is an error now, and not a warning for ever.
        cluster = await cluster_uid(client)
        await users_guarded_since(client)
        try:
            for feed in feeds:
                await feed.present_position()
        except NotFound:
            raise KwotaError("the cluster does not serve Kueue's API v1beta2: install Kwota or Kueue first") from None
        await asyncio.to_thread(database.migrate)  # which may take longer than a liveness probe waits
        recorder.claim(cluster)
        try:
            async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as serving:
                sources = Sources(client, database, settings.config, tasks)
                if settings.address:
                    await serving.enter_async_context(serve_api(sources, *settings.address, register=settings.register))
                if dashboard:
                    await serving.enter_async_context(dashboard.serving(sources))
                log.info("recording", database=database.name)
                for feed in feeds:
                    tasks.create_task(feed.run())
                tasks.create_task(_keep_up(database, settings.retention))
                await stop.wait()
                raise Stopped  # what is not yet written, the next start gets from the API server again
        except* Stopped:
            pass


async def _keep_up(database: Database, retention: timedelta) -> None:
    """A little at a time, and with rests, since recording waits meanwhile."""

    def do_some() -> bool:
        expired = bool(retention) and expire_some(database, int(time.time() - retention.total_seconds()))
        return sum_a_day(database) or expired

    while True:
        try:
            has_more = await asyncio.to_thread(do_some)
        except DatabaseError as error:
            log.warning("cannot sum up or expire", error=str(error))
            has_more = False
        await asyncio.sleep(0.2 if has_more else _UPKEEP_SECONDS)
