"""What the current step has still to do, and what the driver has yet to hear."""

from collections.abc import Iterable

from kwota.engine.messages import Stale, Warn
from kwota.engine.model.index import Order
from kwota.engine.model.infos import ClusterQueueInfo, CohortTree, EquivalenceClass, WorkloadInfo
from kwota.engine.quota.tree import Usage

# The classes of a queue to scan, and from which place in each. None stands for all, from their heads.
Cursors = dict[EquivalenceClass, Order] | None


class Agenda:
    """Any part may add to it, and the step works it off. Dicts stand in for sets, whose order would vary."""

    def __init__(self) -> None:
        self.to_update: dict[WorkloadInfo, None] = {}
        self.to_nominate: dict[WorkloadInfo, None] = {}  # preemptors in line that must get their nomination back
        self.to_explain: dict[WorkloadInfo, None] = {}
        self.to_place: dict[WorkloadInfo, None] = {}  # have quota, and have yet to get their places in a topology
        self.to_check_sizes: dict[ClusterQueueInfo, Usage] = {}  # whose quota was edited, with their old capacities
        self.warnings: list[Warn] = []
        self.to_configure: dict[ClusterQueueInfo, None] = {}
        self._stale: dict[Stale, None] = {}
        self._woken: dict[ClusterQueueInfo, None] = {}
        self._reclaimable: dict[ClusterQueueInfo, None] = {}
        self._nominees_woken: dict[ClusterQueueInfo, None] = {}
        self._arrivals: dict[EquivalenceClass, Order] = {}  # the first newcomer in each
        self._wakings = 0

    @property
    def calls_for_cycles(self) -> bool:
        return bool(self.to_nominate or self._woken or self._reclaimable or self._nominees_woken or self._arrivals)

    @property
    def trees_with_news(self) -> set[CohortTree]:
        """For their nominees."""
        return {queue.tree for queue in (*self._woken, *self._nominees_woken)}

    def wake(self, queue: ClusterQueueInfo) -> None:
        """Have every Workload in line in the queue's cohort tree looked at again."""
        self._woken[queue] = None
        self._wakings += 1
        queue.tree.woken_at, queue.tree.awaits_held_quota = self._wakings, False

    def wake_reclaimers(self, queue: ClusterQueueInfo) -> None:
        """The queue uses more than it did, so others in its tree may have something new to reclaim."""
        self._reclaimable[queue] = None
        self._wakings += 1
        queue.tree.woken_at = self._wakings

    def wake_nominees(self, queue: ClusterQueueInfo) -> None:
        self._nominees_woken[queue] = None

    def expect_held_quota(self, queue: ClusterQueueInfo) -> None:
        """Some Workload in line in its tree may now be waiting for nothing but held quota."""
        queue.tree.awaits_held_quota = True

    def wake_for_held_quota(self, queue: ClusterQueueInfo) -> None:
        """Quota that was planned as free is now free indeed. That helps only those who waited for just that."""
        tree = queue.tree
        if tree.awaits_held_quota or tree.has_yielded or tree.looks_ahead or tree.has_topology:
            self.wake(queue)
        else:
            self.wake_nominees(queue)

    def found_no_chance(self, queue: ClusterQueueInfo) -> None:
        """So the wakings of its tree up to now need not bring it another scan."""
        queue.scanned_at = self._wakings

    def arrived(self, info: WorkloadInfo, eq_class: EquivalenceClass) -> None:
        queue = eq_class.queue
        if not queue.strict or queue.tree.deferral or eq_class.head() is info:  # one behind a head changes nothing
            self._arrivals[eq_class] = min(info.order, self._arrivals.get(eq_class, info.order))
        self.to_explain[info] = None

    def yielded(self, queue: ClusterQueueInfo) -> None:
        """A Workload that fits has left the room to a strict lender's head. Any news in the tree may end that."""
        queue.tree.has_yielded = True

    def reconsider(self, info: WorkloadInfo) -> None:
        """Have the policies asked afresh whether they hold or protect this Workload."""
        self.to_update[info] = None

    def reconfigure(self, queue: ClusterQueueInfo) -> None:
        """For a timer: have the policies asked afresh for the queue's effects and quota."""
        self.to_configure[queue] = None

    def outdate(self, stale: Stale) -> None:
        self._stale[stale] = None

    def take_stale(self) -> Iterable[Stale]:
        stale, self._stale = self._stale, {}
        return stale

    def take_reconsidered(self) -> Iterable[WorkloadInfo]:
        infos, self.to_update = self.to_update, {}
        return infos

    def take_unexplained(self) -> Iterable[WorkloadInfo]:
        infos, self.to_explain = self.to_explain, {}
        return infos

    def take_preemptors(self) -> list[WorkloadInfo]:
        """In the order of the line."""
        infos, self.to_nominate = self.to_nominate, {}
        return sorted(infos, key=lambda info: info.order)

    def take_cursors(self) -> Iterable[tuple[ClusterQueueInfo, Cursors]]:
        """Where there is cause to look. It is then off the agenda."""
        arrivals: dict[ClusterQueueInfo, dict[EquivalenceClass, Order]] = {}
        for eq_class, order in self._arrivals.items():
            arrivals.setdefault(eq_class.queue, {})[eq_class] = order
        cursors: dict[ClusterQueueInfo, Cursors] = dict(arrivals)
        trees = {queue.tree: None for queue in (*arrivals, *self._woken, *self._reclaimable)}
        woken, reclaimable = {queue.tree for queue in self._woken}, {queue.tree for queue in self._reclaimable}
        self._arrivals, self._woken, self._reclaimable, self._nominees_woken = {}, {}, {}, {}
        for tree in trees:
            if tree.has_yielded or tree.looks_ahead:
                queues, tree.has_yielded = tree.queues, False
            elif tree in woken or tree in reclaimable:
                queues = [
                    queue
                    for queue in (tree.queues if tree in woken else tree.strict_lenders + tree.reclaimers)
                    if queue.scanned_at < tree.woken_at or queue.is_strict_lender
                ]
            else:
                queues = tree.strict_lenders  # a newcomer must not take the room that their heads need
            for queue in queues:
                if queue.classes:
                    cursors[queue] = None
        return cursors.items()
