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

    def head(self) -> Record | None:
        """The first workload still to come."""
        if self.queue.strict:
            head = head_of(self.queue)
            overtakes = head and any(claim.record.order < head.order for claim in self.queue.claims.values())
            return None if overtakes else head
        heads = [head for lane, cursor in self.cursors.items() if (head := lane.first(cursor))]
        return min(heads, key=line_up, default=None)

    def move_past(self, record: Record, for_size: bool) -> None:
        """If it failed `for_size`, so would all behind it in its lane that ask for as much or more."""
        self.idle_turns -= 1
        if self.queue.strict:
            self.cursors = {}
        elif (lane := record.lane) is not None:
            self.cursors[lane] = (*record.order, 0)
            if for_size:
                others = self._failed.get(lane, ())
                self._failed[lane] = [record.least, *(v for v in others if not all(map(ge, v, record.least)))]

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
        needs, start = [], 0
        for need in lane.needs:
            end = start + len(need.resources)
            needs.append((start, end, [[self._reach(a, priority) for a in o.accounts] for o in need.options]))
            start = end
        failed = self._failed.get(lane, ())

        def has_chance(least: Vector) -> bool:
            for start, end, options in needs:
                amounts = least[start:end]
                for reach in options:
                    if all(map(ge, reach, amounts)):
                        break
                else:
                    return False
            return not (failed and any(all(map(ge, least, vector)) for vector in failed))

        return has_chance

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
