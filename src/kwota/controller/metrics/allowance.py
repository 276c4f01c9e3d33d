"""A user's own standings, for the visibility API. Tenants may read neither the policies nor each other's Workloads."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime

from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import LocalQueue
from kwota.api.spending import QueueSpending
from kwota.api.standings import Standing
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import QUEUE_SPENDINGS
from kwota.offline.standings import Standings, has_standings

_FRESH_SECONDS = 1.0
_REST_FACTOR = 20  # however often it is asked, one queue takes at most a twentieth of the time


class OwnAllowance:
    """It goes by the stored objects, so a standby answers as the leader does."""

    def __init__(self, client: Client, queues: KnownQueues) -> None:
        self._client, self._queues = client, queues
        self._lock = asyncio.Lock()
        self._latest: dict[str, Standings] = {}  # by ClusterQueue, while they are fresh

    async def of(self, user: str, local_queue: LocalQueue) -> list[Standing]:
        policy = self._queues.policies.get(name := local_queue.spec.cluster_queue)
        if policy is None or not has_standings(policy):
            return []
        async with self._lock:
            standings = self._latest.get(name) or await self._work_out(policy)
        return standings.of_user(user, local_queue.key, name)

    async def _work_out(self, policy: QueuePolicy) -> Standings:
        began, queues = time.monotonic(), self._queues
        objects: list[Object] = [policy, *queues.cluster_queues.values(), *queues.workloads.values()]
        if policy.spec.budgets:  # last, so that it has each run that a Workload has forgotten
            with contextlib.suppress(NotFound):
                objects.append(await self._client.get(QUEUE_SPENDINGS.at(policy.key), QueueSpending))
        standings = await asyncio.to_thread(Standings, queues.config, datetime.now(UTC), objects)
        self._latest[policy.key] = standings
        fresh_for = max(_FRESH_SECONDS, _REST_FACTOR * (time.monotonic() - began))
        asyncio.get_running_loop().call_later(fresh_for, self._latest.pop, policy.key)
        return standings
