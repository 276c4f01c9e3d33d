"""Which LocalQueues lead to MultiKueue. A job's `managedBy` can be set only as it is created."""

import asyncio
from collections.abc import Mapping
from typing import TypeVar

from kwota.api import keys
from kwota.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from kwota.checks.multikueue.activity import dispatches
from kwota.kube.informer import Informer, Informers
from kwota.kube.resources import ADMISSION_CHECKS, CLUSTER_QUEUES, LOCAL_QUEUES

T = TypeVar("T")


class DispatchingQueues:
    """It reads the controller's caches, and makes no request in a cluster that has no MultiKueue check."""

    def __init__(self) -> None:
        self._watching = asyncio.Event()

    def watch(self, informers: Informers) -> None:
        self._checks = informers.of(ADMISSION_CHECKS, AdmissionCheck)
        self._cluster_queues = informers.of(CLUSTER_QUEUES, ClusterQueue)
        self._local_queues = informers.of(LOCAL_QUEUES, LocalQueue)
        self._watching.set()

    async def has(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether the queue that a job's labels name is one of them."""
        if not labels.get(keys.QUEUE):
            return False
        await self._watching.wait()
        await self._checks.synced.wait()
        checks = {name for name, check in self._checks.objects.items() if dispatches(check)}
        if not checks or not (local := await _find(self._local_queues, f"{namespace}/{labels[keys.QUEUE]}")):
            return False
        queue = await _find(self._cluster_queues, local.spec.cluster_queue)
        rules = queue.spec.admission_checks_strategy.admission_checks if queue else ()
        return any(rule.name in checks for rule in rules)


async def _find(informer: Informer[T], key: str) -> T | None:
    if key and key not in informer.objects:  # it may have been applied together with the job
        await informer.refresh(key)
    return informer.objects.get(key)
