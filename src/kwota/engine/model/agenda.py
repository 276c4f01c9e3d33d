"""What the current step has still to do, and what the driver has yet to hear."""

from collections.abc import Iterable

from kwota.engine.messages import Stale
from kwota.engine.model.index import Order
from kwota.engine.model.infos import ClusterQueueInfo, CohortTree, EquivalenceClass, WorkloadInfo

# For each queue to scan: its classes, and from which place in each.
Cursors = dict[ClusterQueueInfo, dict[EquivalenceClass, Order]]


class Agenda:
    """Any part may add to it, and the step works it off. Dicts stand in for sets, whose order would vary."""

    def __init__(self) -> None:
        self.to_update: dict[WorkloadInfo, None] = {}
        self.to_nominate: dict[WorkloadInfo, None] = {}  # preemptors in line that must get their nomination back
        self.to_explain: dict[WorkloadInfo, None] = {}
        self._stale: list[Stale] = []
        self._woken: dict[ClusterQueueInfo, None] = {}
        self._reclaimable: dict[ClusterQueueInfo, None] = {}
        self._arrivals: dict[EquivalenceClass, Order] = {}  # the first newcomer in each

    @property
    def calls_for_cycles(self) -> bool:
        return bool(self.to_nominate or self._woken or self._reclaimable or self._arrivals)

    @property
    def woken_trees(self) -> set[CohortTree]:
        return {queue.tree for queue in self._woken}

    def wake(self, queue: ClusterQueueInfo) -> None:
        """Have every Workload in line in the queue's cohort tree looked at again."""
        self._woken[queue] = None

    def wake_reclaimers(self, queue: ClusterQueueInfo) -> None:
        """The queue uses more than it did, so others in its tree may have something new to reclaim."""
        self._reclaimable[queue] = None

    def arrived(self, info: WorkloadInfo, eq_class: EquivalenceClass) -> None:
        if not eq_class.queue.strict or eq_class.head() is info:  # one behind a strict queue's head changes nothing
            self._arrivals[eq_class] = min(info.order, self._arrivals.get(eq_class, info.order))
        self.to_explain[info] = None

    def yielded(self, queue: ClusterQueueInfo) -> None:
        """A Workload that fits has left the room to a strict lender's head. Any news in the tree may end that."""
        queue.tree.has_yielded = True

    def reconsider(self, info: WorkloadInfo) -> None:
        """Have the policies asked afresh whether they hold or protect this Workload."""
        self.to_update[info] = None

    def outdate(self, *stale: Stale) -> None:
        self._stale += stale

    def take_stale(self) -> Iterable[Stale]:
        stale, self._stale = self._stale, []
        return dict.fromkeys(stale)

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

    def take_cursors(self) -> Cursors:
        """Where there is cause to look. It is then off the agenda."""
        cursors: Cursors = {}
        for eq_class, order in self._arrivals.items():
            cursors.setdefault(eq_class.queue, {})[eq_class] = order
        trees = {queue.tree: None for queue in (*cursors, *self._woken, *self._reclaimable)}
        woken, reclaimable = self.woken_trees, {queue.tree for queue in self._reclaimable}
        self._arrivals, self._woken, self._reclaimable = {}, {}, {}
        for tree in trees:
            if tree in woken or tree.has_yielded or tree.looks_ahead:
                queues, tree.has_yielded = tree.queues, False
            elif tree in reclaimable:
                queues = tree.strict_lenders + tree.reclaimers
            else:
                queues = tree.strict_lenders  # a newcomer must not take the room that their heads need
            for queue in queues:
                if queue.classes:
                    cursors[queue] = dict.fromkeys(queue.classes.values(), ())
        return cursors
