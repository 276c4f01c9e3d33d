"""Moves running Workloads to a flavor that their queue prefers: evicts them, keeps the room, and starts them first."""

from collections.abc import Hashable

from kwota.api import keys
from kwota.api.annotations import MIGRATES
from kwota.api.concurrent_admission import FLAVOR_MIGRATION, is_migrating, migration_targets
from kwota.api.slices import is_marked_elastic
from kwota.api.status import admitted_pods, is_one_pod
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger, count_as_planned
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment, Mode
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import class_for, head_of
from kwota.engine.quota.measures import HELD, NOW, PLANNED
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.charges import InvalidPodSpec, demand_of
from kwota.engine.workload.inadmissible import blockers_of
from kwota.engine.workload.tracker import WorkloadTracker


class Migrations:
    """A Workload moves only into room that nobody in line can use, and preempts nobody for it."""

    def __init__(
        self,
        agenda: Agenda,
        policies: PolicySet,
        cache: Cache,
        nodes: NodeCache,
        ledger: Ledger,
        tracker: WorkloadTracker,
    ) -> None:
        self._agenda, self._policies, self._cache = agenda, policies, cache
        self._nodes, self._ledger, self._tracker = nodes, ledger, tracker
        self._moving: dict[WorkloadInfo, QuotaReservation | None] = {}  # each with the reservation that keeps its room
        self._is_first_step = True
        self._looked_at: dict[str, Hashable] = {}  # by ClusterQueue: how things stood then
        self._in_doubt: set[str] = set()  # queues in which one was kept back by something that `_standing` misses

    def follow(self) -> Work:
        """Before the scheduler runs, or it would give away the room of those that are on the move."""
        if self._is_first_step:
            self._is_first_step = False
            for info in self._tracker.infos.values():
                if is_migrating(info.workload):
                    self._moving[info] = None
                yield
        for info in sorted(self._moving, key=lambda info: info.order):
            self._tracker.guarded(info, self._follow, info, self._moving.pop(info))
            yield

    def begin(self) -> Work:
        """Once the scheduler is at rest."""
        if self._tracker.awaits_jobs:  # one may have yet to say that it cannot move
            return
        looked_at = {name: standing for name, standing in self._looked_at.items() if name not in self._in_doubt}
        self._looked_at, self._in_doubt = {}, set()
        for queue in [each for each in self._cache.queues.values() if each.spec.concurrent_admission_policy]:
            if not self._may_move_any(queue):
                continue
            if looked_at.get(queue.name) != self._standing(queue) and (targets := migration_targets(queue.spec)):
                for reservation in queue.planned[::-1]:  # by priority, and then the longest running
                    if _may_move(reservation) and _may_fit(reservation, _better_flavors(reservation, targets)):
                        self._tracker.guarded(reservation.info, self._begin, reservation)
                    yield
            self._looked_at[queue.name] = self._standing(queue)

    def _may_move_any(self, queue: ClusterQueueInfo) -> bool:
        """Not while it could not start again at once, or the room may be kept for a strict lender."""
        return not (queue.inactive or self._ledger.unready or any(map(head_of, queue.tree.strict_lenders)))

    def _standing(self, queue: ClusterQueueInfo) -> Hashable:
        """Differs after any change to quota, nodes or protection that could let one of its Workloads move."""
        tree, room = queue.tree, tuple([account.free(HELD) for account in queue.accounts.values()])
        return tree, tree.revision, tree.woken_at, queue.admitted.count, room, self._nodes.gains

    def _follow(self, info: WorkloadInfo, keeps_room: QuotaReservation | None) -> None:
        if self._tracker.infos.get(info.key) is not info or not is_migrating(info.workload):
            return
        if info.eq_class:
            self._tracker.set_nominated(info, True)
            self._agenda.to_nominate[info] = None
        elif (reservation := info.reservation) and reservation.stage is Stage.RELEASING:
            if reservation is not keeps_room and (target := self._target(reservation)):
                self._ledger.keep_room(reservation, target.usage, target.node_usage)
            self._moving[info] = reservation

    def _begin(self, reservation: QuotaReservation) -> None:
        if (target := self._target(reservation)) is None:
            return
        info, flavors = reservation.info, ", ".join(dict.fromkeys(option.flavor for option in target.options))
        draft = self._tracker.draft(info)
        draft.evict(FLAVOR_MIGRATION, f"Evicted due to migration to more favorable resource flavor {flavors}")
        self._tracker.update(info, draft)
        self._ledger.keep_room(reservation, target.usage, target.node_usage)
        self._moving[info] = reservation

    def _target(self, reservation: QuotaReservation) -> Assignment | None:
        """How it would start if it were in line now, provided that this is at once, no smaller and better placed."""
        info, queue, cache = reservation.info, reservation.queue, self._cache
        if not self._could_queue(info, queue):
            self._in_doubt.add(queue.name)
            return None
        eq_class = class_for(queue, info.demand, self._policies.class_key(info, queue), cache.flavors, cache.config)
        with WhatIf() as what_if:
            _release(reservation, what_if)
            target = FlavorAssigner(info, eq_class, cache.config, self._policies, VictimFinder(cache.config)).assign()
        better = _better_flavors(reservation, migration_targets(queue.spec))
        is_better = target.options and all(option.flavor in better for option in target.options)
        is_no_smaller = sum(target.counts) >= min(admitted_pods(info.workload), sum(each.count for each in info.demand))
        return target if target.mode is Mode.FIT and is_better and is_no_smaller else None

    def _could_queue(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> bool:
        """It also works out the Workload's demand."""
        local_queue, workload = info.local_queue, info.workload
        if not local_queue or local_queue.queue is not queue or any(blockers_of(workload, local_queue, self._cache)):
            return False
        try:
            info.demand = demand_of(workload, self._cache)
        except InvalidPodSpec:
            return False
        return self._policies.hold(info, queue) is None


def _may_move(reservation: QuotaReservation) -> bool:
    """An eviction can end plain pods for good. An elastic job keeps its flavors."""
    workload = reservation.info.workload
    annotations = workload.metadata.annotations
    is_tied = is_one_pod(workload) or keys.IS_GROUP_WORKLOAD in annotations
    is_tied |= is_marked_elastic(workload.metadata) or MIGRATES in annotations
    is_ending = any(pods.count for pods in workload.status.reclaimable_pods)  # it would fit just as it is nearly done
    return reservation.admitted and not (reservation.protected_until or is_tied or is_ending)


def _better_flavors(reservation: QuotaReservation, targets: list[str]) -> list[str]:
    """Than the worst that it has. None if that has been taken out of its queue."""
    listed, used = reservation.queue.flavor_names, reservation.flavors
    return targets[: max(map(listed.index, used))] if used and used.issubset(listed) else []


def _may_fit(reservation: QuotaReservation, flavors: list[str]) -> bool:
    """Rules most out by quota alone, which costs far less than a flavor assignment."""

    def room_for(resource: str) -> int:
        accounts = (reservation.queue.accounts.get((flavor, resource)) for flavor in flavors)
        return sum(max(0, account.free(PLANNED)) for account in accounts if account)

    to_move = (
        (account.key[1], amount) for account, amount in reservation.usage.items() if account.key[0] not in flavors
    )
    return bool(flavors) and all(amount <= room_for(resource) for resource, amount in to_move)


def _release(reservation: QuotaReservation, what_if: WhatIf) -> None:
    what_if.add_usage(reservation.held, HELD, sign=-1)
    if reservation.stage is Stage.RELEASING:
        what_if.occupy(reservation.node_usage, HELD, sign=-1)
    else:
        what_if.apply(count_as_planned, reservation, -1)
        what_if.occupy(reservation.node_usage, NOW, sign=-1)
