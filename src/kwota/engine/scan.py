"""One walk down a queue, which visits only the workloads that have a chance."""

from __future__ import annotations

from collections.abc import Callable
from operator import ge

from kwota.engine.accounts import HELD, PLANNED, Account
from kwota.engine.index import Order, Vector
from kwota.engine.lanes import Lane, head_of, line_up
from kwota.engine.queues import Queue
from kwota.engine.records import Record

# A workload that cannot start still uses up its queue's turn, as in Kueue, but only this often in a walk.
IDLE_TURNS = 16


def within(lane: Lane, reach: Callable[[Account], int]) -> Callable[[Vector], bool]:
    """A test of whether each of the lane's needs has a flavor whose accounts reach as far as a vector asks."""
    if lane.only_accounts is not None:
        reaches = list(map(reach, lane.only_accounts))
        return lambda least: all(map(ge, reaches, least))
    needs, start = [], 0
    for need in lane.needs:
        end = start + len(need.resources)
        needs.append((start, end, [list(map(reach, option.accounts)) for option in need.options]))
        start = end

    def fits(least: Vector) -> bool:
        for start, end, options in needs:
            amounts = least[start:end]
            for option in options:
                if all(map(ge, option, amounts)):
                    break
            else:
                return False
        return True

    return fits


class Scan:
    def __init__(self, queue: Queue, cursors: dict[Lane, Order], fair: bool) -> None:
        self.queue, self.cursors, self.fair = queue, cursors, fair
        self.idle_turns = IDLE_TURNS
        self.yielded = False  # one that fits has left the room to another queue's head, so later borrowers must too
        self._failed: dict[Lane, list[Vector]] = {}

    def hopeful(self) -> Record | None:
        """The first workload still to come that could fit, or preempt, as far as amounts alone can tell."""
        if self.queue.strict:
            head = self.head() if self.cursors else None
            return head if head and head.lane and self._chance(head.lane, head.priority)(head.least) else None
        best = None
        for lane, cursor in self.cursors.items():
            if (found := self._first_hopeful(lane, cursor)) and (best is None or line_up(found) < line_up(best)):
                best = found
        return best

    def can_only_borrow(self) -> bool:
        """True only if it is sure that the queue's turn comes after all who stay within their own quota."""
        if self.fair or self.queue.strict or self.queue.preempts:
            return False
        for lane in self.cursors:
            for account, amount in zip(lane.only_accounts or (), lane.smallest, strict=False):
                if amount and account.used[PLANNED] + amount > account.quota:
                    break
            else:
                return False
        return self.queue.parent is not None

    def head(self) -> Record | None:
        """The first workload still to come."""
        if self.queue.strict:
            head = head_of(self.queue)
            overtakes = head and any(claim.record.order < head.order for claim in self.queue.claims.values())
            return None if overtakes else head
        heads = [head for lane, cursor in self.cursors.items() if (head := lane.first(cursor))]
        return min(heads, key=line_up, default=None)

    def move_past(self, record: Record, failed: Vector | None) -> None:
        """All behind it in its lane that ask for as much as `failed`, or more, would fail as it did."""
        self.idle_turns -= 1
        if self.queue.strict:
            self.cursors = {}
        elif (lane := record.lane) is not None:
            self.cursors[lane] = (*record.order, 0)
            if failed is not None:
                others = self._failed.get(lane, ())
                self._failed[lane] = [failed, *(vector for vector in others if not all(map(ge, vector, failed)))]

    def _first_hopeful(self, lane: Lane, cursor: Order) -> Record | None:
        if not self.queue.preempts:
            return lane.first(cursor, self._chance(lane, 0))
        found, priority = lane.first(cursor), None
        # Those further down have no higher priority, so no better chance. Each lower one narrows the search.
        while found and found.priority != priority:
            priority = found.priority
            found = lane.first(found.order, self._chance(lane, priority))
        return found

    def _chance(self, lane: Lane, priority: int) -> Callable[[Vector], bool]:
        fits, failed = within(lane, lambda account: self._reach(account, priority)), self._failed.get(lane)
        if not failed:
            return fits
        return lambda least: fits(least) and not any(all(map(ge, least, vector)) for vector in failed)

    def _reach(self, account: Account, priority: int) -> int:
        """No less than the most that a workload of this priority could get of the account."""
        queue, free = self.queue, account.free(PLANNED)
        if not queue.preempts:
            return max(0, min(free, account.free(HELD)))
        policy, own = queue.spec.preemption, 0
        if policy.within_cluster_queue != "Never":
            below = priority + (policy.within_cluster_queue == "LowerOrNewerEqualPriority")
            for level, amount in account.by_priority.items():
                if level < below:
                    own += amount
        if queue.reclaims:
            if self.fair or policy.borrow_within_cohort.policy != "Never" or queue.parent is not queue.root:
                return account.most
            free = max(free, account.quota - account.used[PLANNED])
        return max(0, free + own)
