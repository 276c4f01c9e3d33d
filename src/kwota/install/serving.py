"""Starting the webhooks: certificate, server, CRDs and webhook configurations."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import structlog
from aiohttp.typedefs import Middleware

from kwota.api.config import Configuration
from kwota.api.conversion import convert
from kwota.install.endpoint import Endpoint
from kwota.install.registration import Registration
from kwota.jobs.run_time import RunTimeCheck
from kwota.kube.client import Client
from kwota.kube.errors import Unavailable, UnknownFate
from kwota.kube.identity import who_am_i
from kwota.kube.listening import listening
from kwota.webhooks.dispatching import DispatchingQueues
from kwota.webhooks.draining import Drain
from kwota.webhooks.reviewers import reviewers
from kwota.webhooks.server import webhook_app

log = structlog.get_logger()
T = TypeVar("T")


@contextlib.asynccontextmanager
async def serve_webhooks(
    client: Client,
    config: Configuration,
    *middlewares: Middleware,
    install: bool,
    run_times: RunTimeCheck | None = None,
    dispatching: DispatchingQueues | None = None,
) -> AsyncIterator[Registration]:
    """Inside the block the CRDs are served and every webhook answers.

    `install` creates what is missing and points it here. Without it, the address that was installed stays.
    """
    client = client.unthrottled()
    here = None
    if install:
        credentials = client.credentials
        here = Endpoint.in_cluster(config) if credentials.in_cluster else Endpoint.outside(config, credentials.server)
    registration = Registration(client, config, await _patiently(lambda: who_am_i(client)), here)
    await _patiently(registration.prepare)
    # The server comes first, as even our own lists may need its conversion.
    app = webhook_app(
        reviewers(
            client,
            config,
            registration.default_queues,
            run_times or RunTimeCheck(config),
            registration.users,
            dispatching,
        ),
        convert,
    )
    app.middlewares.extend(middlewares)
    drain = Drain(app)
    async with listening(app, config.webhook.host, config.webhook.port, "webhook.port", registration.tls):
        await _patiently(lambda: registration.register(create=install))
        tasks = [asyncio.create_task(informer.run()) for informer in registration.informers]
        tasks += map(asyncio.create_task, (registration.keep_up(), registration.add_default_queues()))
        log.info("serving webhooks", port=config.webhook.port)
        try:
            yield registration
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            # Only then does a Service lead the callers to another replica.
            if registration.retired and client.credentials.in_cluster:
                await drain.until_quiet()


async def _patiently(step: Callable[[], Awaitable[T]], attempts: int = 60) -> T:
    """Every step can be repeated, so a busy or restarting API server only delays the start."""
    for _ in range(attempts - 1):
        try:
            return await step()
        except (Unavailable, UnknownFate) as error:
            log.warning("waiting for the API server", error=str(error))
            await asyncio.sleep(0.5)
    return await step()
