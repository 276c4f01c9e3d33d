"""Has each dependent's record of its predecessors written."""

import functools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from kwota.api.workload import Workload
from kwota.controller.jobs.writes import JobWrites
from kwota.jobs.dependencies.finder import JobFinder
from kwota.jobs.dependencies.handover import Handover
from kwota.jobs.dependencies.resolver import Resolver
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import Action
from kwota.jobs.framework.stored import Stored
from kwota.jobs.kind import Kind
from kwota.kube.errors import Forbidden, Invalid
from kwota.kube.informer import Informer
from kwota.kube.reconciler import Plan, Reconciler
from kwota.kube.writer import Priority, Writer


class DependencyRecords:
    """A part of the `JobRunner`. `look_again` has the life cycle of a Workload's job run."""

    def __init__(
        self,
        writer: Writer,
        writes: JobWrites,
        directory: Directory,
        jobs: Mapping[Kind, Informer[Stored]],
        workloads: Informer[Workload],
        look_again: Callable[[Workload, Workload], None],
    ) -> None:
        self._writes, self._jobs, self._workloads, self._look_again = writes, jobs, workloads, look_again
        objects = {kind: informer.objects for kind, informer in jobs.items()}
        self._resolver = Resolver(JobFinder(directory, objects, workloads.objects))
        self._handover = Handover(self._resolver, workloads.objects)
        self._informers: dict[str, Informer[Any]] = {kind.kind: informer for kind, informer in jobs.items()}
        self._informers[Workload.kind] = workloads
        self._reconciler = Reconciler("dependencies", writer, self._write, self._plan)

    async def lead(self) -> None:
        """After the directory knows of everything, and before any life cycle runs."""
        await self._workloads.replay_and_subscribe(self._workload_changed)
        for kind, informer in self._jobs.items():
            await informer.replay_and_subscribe(functools.partial(self._object_changed, kind))

    def amend(self, actions: list[Action]) -> list[Action]:
        return self._handover.amend(actions, _now()) if actions else actions

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        self._resolver.workload_changed(before, after)
        self._follow_up()

    def _object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> None:
        self._resolver.object_changed(kind, before, after)
        self._follow_up()

    def _follow_up(self) -> None:
        for uid in self._resolver.take_due():
            self._reconciler.mark(uid)
        for workload in self._handover.take_released():
            self._look_again(workload, workload)

    def _plan(self, uid: str) -> Plan | None:
        if not self._resolver.doubts(uid):
            self._resolver.settle_doubts(uid)
        has_work = self._resolver.doubts(uid) or self._resolver.plan(uid, _now())
        self._follow_up()
        return Plan(Priority.URGENT) if has_work else None

    async def _write(self, uid: str) -> None:
        try:
            for kind, key in self._resolver.doubts(uid):
                await self._informers[kind].refresh(key)
            self._resolver.settle_doubts(uid)
            for write in self._resolver.plan(uid, _now()):
                await self._writes.perform(write)
        except (Invalid, Forbidden):
            self._resolver.excuse(uid)  # it is tried again, but must not keep another job's quota meanwhile
            raise
        finally:
            self._follow_up()


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
