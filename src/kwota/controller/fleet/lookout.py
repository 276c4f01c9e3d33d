"""Reads all that one worker's engine decides by, for the dispatcher that estimates starts."""

import asyncio
from collections.abc import Callable, Container, Iterable
from typing import Any

from kwota.api.config import Configuration
from kwota.api.devices import DEVICE_KINDS
from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.spending import QueueSpending
from kwota.api.workload import Workload
from kwota.checks.multikueue.soonest.contents import SETTINGS, WorkerContents, WorkerExtract
from kwota.controller.compact import compact_workload
from kwota.errors import KwotaError
from kwota.install.published_rules import published_rules
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.resources import WORKLOADS, Resource

_LOOK_SECONDS = 10
_MAY_BE_ABSENT = (QueuePolicy, QueueSpending, *DEVICE_KINDS)


class WorkerLookout:
    """Its trouble costs only the estimates. `complain` is told of each new one."""

    def __init__(self, client: Client, assumed: Configuration, complain: Callable[[str], None]) -> None:
        """The rules that are `assumed` serve for a worker that publishes none, as Kueue does not."""
        self._client, self._assumed, self._complain = client, assumed, complain
        self._config: Configuration | None = None  # set while the rest is up to date
        self._settings: list[Informer[Any]] = []
        self._contents = WorkerContents()
        self.workloads: Container[str] = ()

    def extract(self, jobs: Iterable[Workload]) -> WorkerExtract | None:
        if self._config is None:
            return None
        settings = [obj for informer in self._settings for obj in informer.objects.values()]
        return self._contents.extract(self._config, settings, jobs)

    async def run(self) -> None:
        """Until it is cancelled."""
        told = ""
        while True:
            try:
                await self._follow()
                told = ""
            except Exception as error:  # an unexpected one might quote a secret
                why = str(error) if isinstance(error, KwotaError) else f"Unexpected {type(error).__name__}"
                if why != told:
                    self._complain(told := why)
                await asyncio.sleep(_LOOK_SECONDS)

    async def _follow(self) -> None:
        """Returns once the worker's rules have changed, or a watch has broken."""
        config = await self._rules()
        self._contents, self.workloads = WorkerContents(), ()
        self._settings = [self._informer(kind) for kind in (*SETTINGS, *(DEVICE_KINDS * config.counts_devices))]
        workloads = Informer(self._client, WORKLOADS, Workload, decode=compact_workload)
        workloads.subscribe(self._contents.note)
        informers = [*self._settings, workloads]
        for informer in informers:
            await informer.relist()
        tasks = [asyncio.create_task(informer.run(listed=True)) for informer in informers]
        try:
            self._config, self.workloads = config, workloads.objects
            while config == await self._rules() and not any(each.problem and each.is_served for each in informers):
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._config = None
            for task in tasks:
                task.cancel()
        await asyncio.sleep(1)

    async def _rules(self) -> Configuration:
        return await published_rules(self._client) or self._assumed

    def _informer(self, kind: type[Object]) -> Informer[Any]:
        resource = Resource.of(kind)
        return Informer(self._client, resource, kind, optional=kind in _MAY_BE_ABSENT)
