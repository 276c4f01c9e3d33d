"""An elastic job grows by a slice, which asks only for what its predecessor lacks and takes over once it is admitted.

The store takes that in two writes: the successor is admitted, and then the predecessor is finished. At every moment,
and so after a restart at any, the two together are charged as the larger of them.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from kwota.api import keys, slices
from kwota.api.status import END_OF_TIME, Phase, holds_quota, is_active, phase_of
from kwota.api.workload import ADMITTED, FINISHED, Admission, Workload
from kwota.engine.blockers import Blocker, PolicyBlocker
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.quota.demand import Demand
from kwota.engine.views import Stage
from kwota.engine.workload.admissions import node_usage_of, usage_of
from kwota.engine.workload.charges import live_counts
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.inheritance import has_moved, inherit_evictions, inherit_run, inheriting, with_places_of

_CODE = "AwaitsPredecessor"


class Slices:
    """Knows which Workloads replace which. It is false while none does, and then needs no asking."""

    def __init__(
        self, agenda: Agenda, cache: Cache, nodes: NodeCache, ledger: Ledger, infos: Mapping[str, WorkloadInfo]
    ) -> None:
        self._config, self._agenda, self._cache = cache.config, agenda, cache
        self._nodes, self._ledger, self._infos = nodes, ledger, infos
        self._named: dict[WorkloadInfo, str] = {}  # the key that each unfinished successor names
        self._successors: dict[str, dict[WorkloadInfo, None]] = {}  # the same, the other way round
        self._stored_as_admitted: set[WorkloadInfo] = set()

    def __bool__(self) -> bool:
        return bool(self._named)

    # What is stored.

    def note_stored(self, info: WorkloadInfo, stored: Workload | None) -> None:
        """None if it has been deleted."""
        named = stored.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR) if stored else None
        if not (named or self._named):
            return
        if stored is None or stored.holds(FINISHED) or not slices.are_enabled(self._config):
            named = None
        is_admitted = bool(named and stored and holds_quota(stored) and stored.holds(ADMITTED))
        if (named, is_admitted) == (self._named.get(info), info in self._stored_as_admitted):
            return
        self._unlink(info)
        if named:
            self._named[info] = named
            self._successors.setdefault(named, {})[info] = None
            if is_admitted:
                self._stored_as_admitted.add(info)
            self._reconsider(named)

    def _unlink(self, info: WorkloadInfo) -> None:
        if named := self._named.pop(info, None):
            self._stored_as_admitted.discard(info)
            del self._successors[named][info]
            if not self._successors[named]:
                del self._successors[named]
            self._reconsider(named)
            for each in (info, self._infos.get(named)):
                if each:
                    self._share(each)

    def _reconsider(self, key: str) -> None:
        if info := self._infos.get(key):
            self._agenda.reconsider(info)

    # Who replaces whom.

    def predecessor(self, info: WorkloadInfo) -> WorkloadInfo | None:
        """Unless that one is finished and has given up its quota."""
        found = self._ever_replaced(info)
        return found if found and (found.reservation or not found.workload.holds(FINISHED)) else None

    def _ever_replaced(self, info: WorkloadInfo) -> WorkloadInfo | None:
        found = self._infos.get(self._named.get(info, ""))
        return found if found and slices.replaces(info.workload, found.workload) else None

    def _successor(self, info: WorkloadInfo) -> WorkloadInfo | None:
        """There should be one at most. If there are more, the others wait until their job finishes them."""
        rivals = [each for each in self._successors.get(info.key, ()) if slices.replaces(each.workload, info.workload)]
        unfinished = [each for each in rivals if each.reservation or not each.workload.holds(FINISHED)]
        return min(unfinished, key=lambda each: slices.furthest_first(each.workload), default=None)

    # A successor that waits.

    def blocker(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        """It can count on its predecessor's quota only while that one runs."""
        if (predecessor := self.predecessor(info)) is None:
            return None
        name, held = predecessor.workload.metadata.name, predecessor.reservation
        if self._successor(predecessor) is not info:
            return PolicyBlocker(_CODE, f"another slice replaces {name}", "Delete this Workload.")
        if held is None or not _runs(held):
            remedy = f"It goes on once {name} is admitted, or would queue again. Have that Workload explained."
            return PolicyBlocker(_CODE, f"the slice that it replaces, {name}, is not running", remedy)
        if held.queue is not queue:
            text = f"the slice that it replaces, {name}, runs in ClusterQueue {held.queue.name}"
            return PolicyBlocker(_CODE, text, "Have its LocalQueue lead there again.")
        return None

    def has_lost_its_predecessor(self, info: WorkloadInfo) -> bool:
        """Whether the predecessor that its demand counts on has been preempted since."""
        if not info.demand or info.demand[0].inheritance is None:
            return False
        predecessor = self.predecessor(info)
        return not (predecessor and predecessor.reservation and _runs(predecessor.reservation))

    def with_inheritance(self, info: WorkloadInfo, demand: Demand) -> Demand:
        """For one that has no blocker."""
        predecessor = self.predecessor(info)
        if predecessor is None or predecessor.reservation is None:
            return demand
        held = predecessor.reservation
        return tuple(inheriting(each, held, self._config) for each in demand)

    def reserve(self, reservation: QuotaReservation, draft: Draft, admission: Admission) -> None:
        """A successor was given only what its predecessor lacks. Its admission is for all of its job."""
        if (predecessor := reservation.info.predecessor_in(reservation.queue)) is None:
            draft.reserve(admission)
            return
        draft.reserve(admission := with_places_of(predecessor.info.workload, admission))
        workload = draft.result()
        usage = usage_of(reservation.queue, workload, admission, live_counts(workload, self._config))
        self._ledger.widen(reservation, usage, node_usage_of(workload, self._cache, self._nodes))

    # Statuses.

    def prepare(self, info: WorkloadInfo, draft: Draft) -> None:
        """Before its life cycle advances, which could admit it."""
        successor = self._successor(info)
        if successor and successor in self._stored_as_admitted and not draft.holds(FINISHED):
            _finish(draft, successor.workload)
        elif (held := info.reservation) and phase_of(draft.result()) is Phase.QUOTA_RESERVED:
            if blocker := self.blocker(info, held.queue):
                draft.release(blocker.reason, blocker.message)
            elif (predecessor := self.predecessor(info)) and has_moved(predecessor.workload, draft.result()):
                draft.release("Pending", "Pods of the slice that it replaces have moved to other nodes")
        elif slices.is_growth(info.workload) and (predecessor := self._ever_replaced(info)):
            inherit_evictions(draft, predecessor.workload)

    def conclude(self, info: WorkloadInfo, draft: Draft, blockers: Iterator[Blocker]) -> None:
        """After its life cycle has advanced. An evicted slice sits out its back-off or stop, and then gives way."""
        predecessor = self.predecessor(info)
        if not draft.holds(ADMITTED):
            if draft.holds(slices.JOB_RUNNING) or (info in self._named and info.workload.holds(ADMITTED)):
                draft.set(slices.JOB_RUNNING, False, "Stopped", "The job has run under this slice, and was stopped")
        elif not draft.holds(slices.JOB_RUNNING):
            draft.drop(slices.JOB_RUNNING)
            if predecessor and predecessor.workload.holds(ADMITTED):
                inherit_run(draft, predecessor.workload)
        if predecessor or info.reservation or draft.holds(FINISHED) or not (successor := self._successor(info)):
            return
        if _is_to_run(successor.workload) and next(blockers, None) is None:
            _finish(draft, successor.workload)
            self._agenda.reconsider(info)  # for its retention

    # The ledger.

    def follow(self, info: WorkloadInfo) -> None:
        """Its quota reservation or its status may have changed."""
        self._share(info)
        if predecessor := self._ever_replaced(info):
            self._share(predecessor)
        for successor in self._successors.get(info.key, ()):
            self._share(successor)
            if not self._closes_a_ring(successor, info):  # or they would have each other looked at for ever
                self._agenda.reconsider(successor)

    def _closes_a_ring(self, successor: WorkloadInfo, info: WorkloadInfo) -> bool:
        """Workloads made by hand may name themselves, or each other. In such a ring, one is no newer than the next."""
        if _age_order(successor) > _age_order(info):
            return False
        each = info
        for _ in self._named:
            if (earlier := self._infos.get(self._named.get(each, ""))) is None or earlier is successor:
                return earlier is successor
            each = earlier
        return False

    def _share(self, info: WorkloadInfo) -> None:
        if held := _held_by(info):
            self._ledger.share(held, self._payer(info, held.queue))

    def _payer(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> QuotaReservation | None:
        """What two slices have in common is charged to the one that the pods run under."""
        successor, predecessor = self._successor(info), self.predecessor(info)
        if successor and successor.workload.holds(ADMITTED):
            held = _held_by(successor)
        elif predecessor and not info.workload.holds(ADMITTED) and self._successor(predecessor) is info:
            held = _held_by(predecessor)
        else:
            return None
        return held if held and held.queue is queue else None


def _age_order(info: WorkloadInfo) -> tuple[datetime, int]:
    return info.workload.metadata.creation_timestamp or END_OF_TIME, info.arrival


def _held_by(info: WorkloadInfo) -> QuotaReservation | None:
    held = info.reservation
    return held if held and held.stage in (Stage.RESERVED, Stage.RELEASING) else None


def _runs(held: QuotaReservation) -> bool:
    return held.stage is Stage.RESERVED and held.admitted and not held.info.workload.metadata.deletion_timestamp


def _is_to_run(successor: Workload) -> bool:
    """A growth that a check has rejected must not take its job down with it."""
    return is_active(successor) and not successor.metadata.deletion_timestamp


def _finish(draft: Draft, successor: Workload) -> None:
    job_uid = successor.metadata.labels.get(keys.JOB_UID, "")
    whose = f"(UID: {successor.metadata.uid}, JobUID: {job_uid})"
    message = f"Replaced to accommodate a workload {whose} due to workload slice aggregation"
    draft.set(FINISHED, True, slices.REPLACED, message)
