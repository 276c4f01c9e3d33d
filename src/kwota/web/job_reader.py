"""Finds the jobs that wait without a Workload, of every kind that is queued."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, metadata_of
from kwota.api.workload import Workload
from kwota.jobs.catalogue import is_queueable, watched_kinds
from kwota.jobs.framework.stored import Stored
from kwota.jobs.framework.templates import has_gate
from kwota.jobs.kind import MALFORMED, Adapter, Kind
from kwota.jobs.kinds.serving import Serving, replicas_of
from kwota.kube.client import Client
from kwota.kube.errors import Forbidden
from kwota.kube.informer import Informer
from kwota.kube.resources import Resource


class _Seen(NamedTuple):
    uid: str
    waiting: Stored | None  # the rest of a job that runs or has ended is of no use


class JobReader:
    """Where a kind cannot be listed in the namespaces asked for, it reads the user's own."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[Kind, Informer[_Seen] | None] = {}  # None if it may not be listed at all
        self._only_own: set[Kind] = set()
        self._watched: set[Informer[_Seen]] = set()

    async def read(self, config: Configuration, namespace: str, own_namespace: str) -> list[str]:
        """Lists what no watch keeps up to date. Returns notes on what is hidden."""
        for kind in watched_kinds(config):
            if kind not in self._informers:
                informer = await self._listed(kind, config, namespace)
                if informer is None and not namespace and (informer := await self._listed(kind, config, own_namespace)):
                    self._only_own.add(kind)
                self._informers[kind] = informer
            elif (informer := self._informers[kind]) and informer.problem:
                await informer.relist()
        hidden = [kind.plural for kind, informer in self._informers.items() if informer is None]
        hidden += [f"{kind.plural} outside namespace {own_namespace}" for kind in self._only_own]
        note = f"You may not list {', '.join(sorted(hidden))}, so any of those that has no Workload is left out."
        return [note] if hidden else []

    def watch(self, tasks: asyncio.TaskGroup) -> None:
        for informer in filter(None, self._informers.values()):
            if informer not in self._watched:
                self._watched.add(informer)
                tasks.create_task(informer.run())

    def unqueued(self, workloads: Sequence[Workload], config: Configuration) -> list[Doc]:
        """Leaves out the parts of another job, which that job stands for."""
        seen = [(kind, job) for kind, each in self._informers.items() if each for job in each.objects.values()]
        queued = {owner.uid for each in workloads for owner in each.metadata.owner_references}
        queued |= {each.metadata.labels.get(keys.JOB_UID, "") for each in workloads}
        names, jobs = {each.key for each in workloads}, queued | {job.uid for _, job in seen}

        def has_workload(job: Stored) -> bool:
            return job.uid in queued or f"{job.namespace}/{job.prebuilt or job.group}" in names

        def is_part(kind: Kind, job: Stored) -> bool:
            owner = job.controller
            return owner is not None and (
                owner.uid in jobs or (not isinstance(kind, Adapter) and is_queueable(owner, config))
            )

        waiting = ((kind, job.waiting) for kind, job in seen if job.waiting)
        return [job.read() for kind, job in waiting if not has_workload(job) and not is_part(kind, job)]

    async def _listed(self, kind: Kind, config: Configuration, namespace: str) -> Informer[_Seen] | None:
        label = kind.watch_labels or ("" if config.manage_jobs_without_queue_name else keys.QUEUE)
        resource, decode = Resource.of(kind), partial(_seen, kind)
        informer = Informer(
            self._client, resource, _Seen, namespace=namespace, labels=label, optional=True, decode=decode
        )
        try:
            await informer.relist()
        except Forbidden:
            return None
        return informer


def _seen(kind: Kind, document: bytes) -> _Seen:
    doc = msgspec.json.decode(document) | {"apiVersion": kind.api_version, "kind": kind.kind}  # a list leaves them out
    meta = metadata_of(doc)
    return _Seen(meta.uid, Stored.of(doc) if not meta.deletion_timestamp and _waits(kind, doc) else None)


def _waits(kind: Kind, doc: Doc) -> bool:
    try:
        if kind.exempt(doc) or not kind.suspended(doc):
            return False
        if isinstance(kind, Adapter):
            return not kind.outcome(doc) and not kind.on_hold(doc)
        return bool(replicas_of(doc)) if isinstance(kind, Serving) else has_gate(doc, keys.ADMISSION_GATE)
    except MALFORMED:
        return True  # its cause will say what is wrong with it
