"""Reads the standings under limits and budgets: everybody's for an administrator, and a user's own for anybody."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue, LocalQueue
from kwota.api.spending import QueueSpending
from kwota.api.standings import OwnStandings, Standing, without_repeats
from kwota.api.workload import Workload
from kwota.install.aggregation import GROUP, VERSIONS
from kwota.install.published_rules import published_rules
from kwota.kube.client import Client
from kwota.kube.errors import Forbidden
from kwota.kube.informer import Informer
from kwota.kube.resources import CLUSTER_QUEUES, QUEUE_POLICIES, QUEUE_SPENDINGS, WORKLOADS, Resource
from kwota.offline.standings import Standings, has_standings

_ASKED = Resource(f"{GROUP}/{VERSIONS[0]}", LocalQueue.kind, LocalQueue.plural)


async def read_policies(client: Client) -> list[QueuePolicy]:
    return await _listed(Informer(client, QUEUE_POLICIES, QueuePolicy, optional=True))


async def read_standings(client: Client) -> Standings:
    """Raises Forbidden unless the user may list the policies and, where one counts anything, every Workload."""
    config, policies = None, await read_policies(client)
    objects: list[Object] = [*policies]
    if counting := list(filter(has_standings, policies)):
        objects += await _listed(Informer(client, CLUSTER_QUEUES, ClusterQueue))
        for policy in counting:
            fields = f"status.admission.clusterQueue={policy.key}"
            objects += await _listed(Informer(client, WORKLOADS, Workload, fields=fields))
        if any(policy.spec.budgets for policy in counting):  # last, so that it has each run that a Workload forgot
            objects += await _listed(Informer(client, QUEUE_SPENDINGS, QueueSpending, optional=True))
        with suppress(Forbidden):
            config = await published_rules(client)
    return Standings(config or Configuration(), datetime.now(UTC), objects)


async def ask_for_own(client: Client, local_queues: Iterable[LocalQueue]) -> list[Standing]:
    """The controller answers, since only it may read what the figures come from."""
    found = []
    for local_queue in local_queues:
        found += (await client.get(_ASKED.at(local_queue.key, "allowance"), OwnStandings)).items
    return without_repeats(found)


async def _listed(informer: Informer[Any]) -> list[Any]:
    """An informer leaves out an object that cannot be read, where a plain list would fail."""
    await informer.relist()
    return list(informer.objects.values())
