"""One walk down a queue, which visits only the Workloads that have a chance."""

from collections.abc import Callable
from operator import ge

from kwota.engine.model.index import Order, Size
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.queue.classes import head_of, line_up
from kwota.engine.quota.measures import HELD, PLANNED
from kwota.engine.quota.tree import Account

# A Workload that cannot start still uses up its queue's entry in a cycle, as in Kueue, but only this often in a scan.
IDLE_CYCLES = 16

SizeTest = Callable[[Size], bool]


def within(eq_class: EquivalenceClass, reach: Callable[[Account], int]) -> SizeTest:
    """Whether each group request of the class has a flavor whose accounts reach as far as a size asks."""
    if eq_class.only_accounts is not None:
        reaches = list(map(reach, eq_class.only_accounts))
        return lambda size: all(map(ge, reaches, size))
    requests, start = [], 0
    for request in eq_class.requests:
        end = start + len(request.resources)
        requests.append((start, end, [list(map(reach, option.accounts)) for option in request.options]))
        start = end

    def fits(size: Size) -> bool:
        for start, end, options in requests:
            amounts = size[start:end]
            for option in options:
                if all(map(ge, option, amounts)):
                    break
            else:
                return False
        return True

    return fits


class QueueScan:
    """How far the scheduler has come in one woken queue, and which sizes it has seen fail."""

    def __init__(self, queue: ClusterQueueInfo, cursors: dict[EquivalenceClass, Order], fair_sharing: bool) -> None:
        self.queue, self._cursors, self._fair_sharing = queue, cursors, fair_sharing
        self.idle_cycles_left = IDLE_CYCLES
        self.has_yielded = False  # one that fits has left the room to a strict lender, so later borrowers must too
        self._failed: dict[EquivalenceClass, list[Size]] = {}

    def head(self) -> WorkloadInfo | None:
        """The first Workload still to come."""
        if self.queue.strict:
            head = head_of(self.queue)
            behind_a_nominee = head and any(each.info.order < head.order for each in self.queue.nominations.values())
            return None if behind_a_nominee else head
        heads = [head for eq_class, cursor in self._cursors.items() if (head := eq_class.first(cursor))]
        return min(heads, key=line_up, default=None)

    def first_with_a_chance(self) -> WorkloadInfo | None:
        """The first Workload still to come that could fit, or preempt, as far as amounts alone can tell."""
        if self.queue.strict:
            head = self.head() if self._cursors else None
            if head is None or head.eq_class is None:
                return None
            return head if self._has_a_chance(head.eq_class, head.priority)(head.min_size) else None
        best = None
        for eq_class, cursor in self._cursors.items():
            found = self._first_in(eq_class, cursor)
            if found and (best is None or line_up(found) < line_up(best)):
                best = found
        return best

    def can_only_borrow(self) -> bool:
        """True only if its entry is sure to come after those of all queues that stay within their own quota."""
        if self._fair_sharing or self.queue.strict or self.queue.preempts or self.queue.parent is None:
            return False
        return all(map(_must_borrow, self._cursors))

    def move_past(self, info: WorkloadInfo, failed: Size | None) -> None:
        """All behind it in its class that ask for as much as `failed`, or more, would fail as it did."""
        self.idle_cycles_left -= 1
        if self.queue.strict:
            self._cursors = {}
        elif (eq_class := info.eq_class) is not None:
            self._cursors[eq_class] = (*info.order, 0)
            if failed is not None:
                not_implied = [size for size in self._failed.get(eq_class, ()) if not all(map(ge, size, failed))]
                self._failed[eq_class] = [failed, *not_implied]

    def yield_room(self, info: WorkloadInfo, failed: Size | None) -> None:
        self.has_yielded = True
        self.move_past(info, failed)

    def _first_in(self, eq_class: EquivalenceClass, cursor: Order) -> WorkloadInfo | None:
        if not self.queue.preempts:
            return eq_class.first(cursor, self._has_a_chance(eq_class, 0))
        found, priority = eq_class.first(cursor), None
        # Those further down have no higher priority, so no better chance. Each lower one narrows the search.
        while found and found.priority != priority:
            priority = found.priority
            found = eq_class.first(found.order, self._has_a_chance(eq_class, priority))
        return found

    def _has_a_chance(self, eq_class: EquivalenceClass, priority: int) -> SizeTest:
        fits, failed = within(eq_class, lambda account: self._reach(account, priority)), self._failed.get(eq_class)
        if not failed:
            return fits
        return lambda size: fits(size) and not any(all(map(ge, size, other)) for other in failed)

    def _reach(self, account: Account, priority: int) -> int:
        """No less than the most that a Workload of this priority could get of the account."""
        queue, free = self.queue, account.free(PLANNED)
        if not queue.preempts:
            return max(0, min(free, account.free(HELD)))
        preemption, own_victims = queue.spec.preemption, 0
        if preemption.within_cluster_queue != "Never":
            highest = priority if preemption.within_cluster_queue == "LowerOrNewerEqualPriority" else priority - 1
            for level, amount in account.by_priority.items():
                if level <= highest:
                    own_victims += amount
        if queue.reclaims:
            preempts_to_borrow = self._fair_sharing or preemption.borrow_within_cohort.policy != "Never"
            if preempts_to_borrow or queue.parent is not queue.root:
                return account.max_capacity
            free = max(free, account.quota - account.used[PLANNED])
        return max(0, free + own_victims)


def _must_borrow(eq_class: EquivalenceClass) -> bool:
    """False where there is a flavor to choose."""
    for account, amount in zip(eq_class.only_accounts or (), eq_class.smallest, strict=False):
        if amount and account.used[PLANNED] + amount > account.quota:
            return True
    return False
