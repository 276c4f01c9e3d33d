"""Puts a Workload that has no quota in line, or sets it aside with a blocker."""

from datetime import datetime

from kwota.api.status import (
    is_on_hold,
)
from kwota.api.workload import Workload
from kwota.engine.blockers import Blocker, NotPending, PolicyBlocker, Unhandled
from kwota.engine.cache.objects import Cache
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import LocalQueueInfo, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager
from kwota.engine.workload.charges import InvalidPodSpec, demand_of
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.inadmissible import blockers_of
from kwota.engine.workload.slices import Slices


class PendingWorkloads:
    """The part of the `WorkloadTracker` that deals with a pending Workload."""

    def __init__(self, agenda: Agenda, policies: PolicySet, cache: Cache, queues: QueueManager, slices: Slices) -> None:
        self._agenda, self._policies, self._cache, self._queues, self._slices = agenda, policies, cache, queues, slices

    def enqueue(self, info: WorkloadInfo, local_queue: LocalQueueInfo, workload: Workload) -> Blocker | None:
        """Returns what keeps it out of line, if anything does."""
        if blocker := next(blockers_of(workload, local_queue, self._cache), None):
            return blocker
        if info.failure:
            return Unhandled(info.failure)
        try:
            info.demand = demand_of(workload, self._cache)
        except InvalidPodSpec as error:
            return error.blocker
        assert local_queue.queue
        if self._slices:
            if blocker := self._slices.blocker(info, local_queue.queue):
                return blocker
            info.demand = self._slices.with_inheritance(info, info.demand)
        if blocker := self._policies.hold(info, local_queue.queue):
            return blocker
        self._queues.count_as_pending(info)
        self._queues.push(info, local_queue.queue, workload)
        if info.nominated:
            self._agenda.to_nominate[info] = None
        return None

    def set_aside(self, info: WorkloadInfo, blocker: Blocker, draft: Draft) -> datetime | None:
        """Returns when a policy's hold ends."""
        info.set_aside_for = blocker
        self._queues.note_blocker(info, blocker.code)
        if not isinstance(blocker, NotPending):
            self._queues.count_as_pending(info)
        if not is_on_hold(draft.result()):  # that reason is all that records it
            draft.explain(blocker)
        for tell in self._policies.on_set_aside:
            tell(info)
        return blocker.until if isinstance(blocker, PolicyBlocker) else None
