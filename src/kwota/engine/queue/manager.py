"""Which Workloads belong to each queue, which of them are pending, and which stand in line."""

from collections import Counter
from collections.abc import Iterable

from kwota.api.status import time_left
from kwota.api.workload import Workload
from kwota.engine.cache.objects import Cache
from kwota.engine.cache.statuses import pending_in
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, LocalQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.classes import class_for, line_up, min_size
from kwota.engine.queue.scan import within
from kwota.engine.quota.measures import HELD, PLANNED, Measure
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.views import Place


class QueueManager:
    """Puts Workloads in line and takes them out, and wakes the queues whose order that changes."""

    def __init__(self, cache: Cache, agenda: Agenda, policies: PolicySet) -> None:
        self._cache, self._agenda, self._policies = cache, agenda, policies

    def join(self, info: WorkloadInfo, local_queue: LocalQueueInfo | None) -> None:
        """Make it a member of this LocalQueue and of no other. It must not be pending."""
        if info.local_queue is local_queue:
            return
        if info.local_queue:
            del info.local_queue.members[info.key]
            self._cache.forget_if_unnamed(info.local_queue)
        if local_queue:
            local_queue.members[info.key] = info
        info.local_queue = local_queue

    def count_as_pending(self, info: WorkloadInfo) -> None:
        self._count(info, 1)

    def note_blocker(self, info: WorkloadInfo, code: str) -> None:
        if info.pending and info.local_queue and code != info.blocked_by:
            info.local_queue.blocked_by[info.blocked_by] -= 1
            info.local_queue.blocked_by[code] += 1
        info.blocked_by = code

    def push(self, info: WorkloadInfo, queue: ClusterQueueInfo, workload: Workload) -> None:
        """Put it in line, in the place that its `order` gives it."""
        policy_key = self._policies.class_key(info, queue)
        eq_class = info.eq_class = class_for(queue, info.demand, policy_key, self._cache.flavors, self._cache.config)
        info.min_size = min_size(eq_class, info.demand, time_left(workload))
        if eq_class.key not in queue.classes:
            eq_class.screen = self._policies.screen(eq_class)
        eq_class.members.add(info)
        if info.local_queue:
            info.local_queue.in_line += 1
        queue.classes[eq_class.key] = eq_class
        self._agenda.arrived(info, eq_class)

    def expect_back(self, info: WorkloadInfo, queue: ClusterQueueInfo | None) -> None:
        """It is preempted and will queue here again. With None, nobody is to wait for that any longer."""
        if before := info.returns_to:
            del before.queue.returning[info]
            info.returns_to = None
            if queue is None:
                self._agenda.wake_nominees(before.queue)
        if queue:
            info.returns_to = class_for(queue, info.demand, None, self._cache.flavors, self._cache.config)
            queue.returning[info] = None

    def pop(self, info: WorkloadInfo) -> None:
        """It leaves the line with a quota reservation. It is pending until that is confirmed."""
        if eq_class := info.eq_class:
            eq_class.members.remove(info)
            if info.local_queue:
                info.local_queue.in_line -= 1
            info.eq_class = None
            if not eq_class.members.count:
                eq_class.screen = None  # or the two would end as a reference cycle
                del eq_class.queue.classes[eq_class.key]

    def remove(self, info: WorkloadInfo) -> None:
        """It is no longer pending. If it stood in line, it may have kept others waiting."""
        self._count(info, -1)
        if eq_class := info.eq_class:
            if eq_class.queue.strict or eq_class.queue.tree.looks_ahead:
                self._agenda.wake(eq_class.queue)
            self.pop(info)

    def _count(self, info: WorkloadInfo, sign: int) -> None:
        if info.pending != (sign > 0) and (local_queue := info.local_queue):
            info.pending = sign > 0
            local_queue.pending += sign
            local_queue.blocked_by[info.blocked_by] += sign
            self._agenda.outdate(local_queue.stale)
            if local_queue.queue:
                self._agenda.outdate(local_queue.queue.stale)


def pending_infos(queue: ClusterQueueInfo) -> list[WorkloadInfo]:
    return [info for local_queue in _open_local_queues(queue) for info in local_queue.members.values() if info.pending]


def place_in_line(info: WorkloadInfo) -> Place:
    """Nominees come first. An inadmissible Workload has the place that it would return to."""
    return info.reservation is None, line_up(info)


def pending_counts(holder: ClusterQueueInfo | LocalQueueInfo, nominees: Iterable[QuotaReservation]) -> tuple[int, int]:
    """Kueue's active and inadmissible counts: those that still await their turn, and those that have had it."""
    queue = holder if isinstance(holder, ClusterQueueInfo) else holder.queue
    if queue is None:
        return 0, pending_in(holder)
    active = sum(holder is queue or holder is each.info.local_queue for each in queue.nominations.values())
    # Kueue would be trying them over and over.
    is_contending = queue.nominations or queue.tree.has_yielded or (queue.preempts and _awaits_stops(queue))
    if queue.strict or is_contending or _fits_but_for(queue, nominees):
        active += holder.in_line if isinstance(holder, LocalQueueInfo) else sum(c.count for c in queue.classes.values())
    return active, pending_in(holder) - active


def _awaits_stops(queue: ClusterQueueInfo) -> bool:
    """Whether some Workload in line lacks only the quota of evicted jobs that are still stopping."""

    def fits(eq_class: EquivalenceClass, measure: Measure) -> bool:
        return bool(eq_class.first((), within(eq_class, lambda account: max(0, account.free(measure)))))

    return any(fits(each, PLANNED) and not fits(each, HELD) for each in queue.classes.values())


def _fits_but_for(queue: ClusterQueueInfo, nominees: Iterable[QuotaReservation]) -> bool:
    """Whether some Workload in line would fit in the idle quota that is kept for them."""
    kept = queue.classes and [
        each.held for each in nominees if each.queue.tree is queue.tree and any(each.held.values())
    ]
    if not kept:
        return False
    with WhatIf() as what_if:
        for usage in kept:
            what_if.add_usage(usage, HELD, -1)
        return any(
            each.first((), within(each, lambda account: max(0, account.free(HELD)))) for each in queue.classes.values()
        )


def pending_by_blocker(local_queues: Iterable[LocalQueueInfo]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for local_queue in local_queues:
        counts.update(local_queue.blocked_by)
    return +counts


def _open_local_queues(queue: ClusterQueueInfo) -> list[LocalQueueInfo]:
    return [local_queue for local_queue in queue.local_queues.values() if pending_in(local_queue)]
