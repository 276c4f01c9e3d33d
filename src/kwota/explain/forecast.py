"""Runs a replica forward: nothing arrives, jobs use all of their limits, and pods start and stop at once."""

import heapq
import time
from collections.abc import Collection
from datetime import datetime, timedelta

from kwota.api.reports import JobStopped, PodsReadiness
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, Workload
from kwota.engine.messages import Deleted, Event
from kwota.engine.records import Record
from kwota.engine.reservations import time_left
from kwota.explain.replica import Replica


def deadline(workload: Workload) -> datetime | None:
    """When its limit ends its present run."""
    admitted, left = workload.condition(ADMITTED), time_left(workload)
    if admitted is None or not admitted.holds or left is None:
        return None
    return admitted.last_transition_time + timedelta(seconds=left)


class Forecast:
    """It stops once all the `wanted` have started, nothing more can happen, or it has worked for `seconds`."""

    def __init__(self, replica: Replica, wanted: Collection[Record], seconds: float) -> None:
        self.starts: dict[str, datetime] = {}
        self.reservations: dict[str, datetime] = {}  # when each first held quota
        self.cut_short = False
        self._replica, self._config = replica, replica.engine.config
        self._awaited = {record.key for record in wanted}
        self._give_up_at = time.monotonic() + seconds
        self._ends: dict[str, datetime | None] = {}  # of all that run
        self._agenda: list[tuple[datetime, int, str]] = []
        self._run(self._bystanders(wanted))

    def _bystanders(self, wanted: Collection[Record]) -> set[Record]:
        """Those in other quota trees, unless trees meet on nodes or in waiting for ready pods."""
        rules, setup = self._config.wait_for_pods_ready, self._replica.engine.setup
        queues = [record.local.queue for record in wanted if record.local and record.local.queue]
        trees = {queue.tree for queue in queues}
        if (rules and rules.block_admission) or any(queue.layouts for tree in trees for queue in tree.queues):
            return set()
        others = [queue for queue in setup.queues.values() if queue.tree not in trees]
        waiting = {record for queue in others for lane in queue.lanes.values() for record in lane}
        return waiting.union(*(queue.holders.values() for queue in others)).difference(wanted)

    def _run(self, bystanders: set[Record]) -> None:
        replica = self._replica
        events: list[Event] = []
        for record in replica.records.values():
            if record in bystanders:
                events.append(Deleted(record.workload))
            elif record.booking:
                replica.note_preemption(record.workload)
                events += self._react(record.workload)
        replica.settle(replica.now, events, self._react)
        while self._awaited and (now := self._next_instant()):
            if time.monotonic() >= self._give_up_at:
                self.cut_short = True
                return
            replica.settle(now, self._endings(now), self._react)

    def _next_instant(self) -> datetime | None:
        agenda, engine = self._agenda, self._replica.engine
        while agenda and self._ends.get(agenda[0][2]) != agenda[0][0]:
            heapq.heappop(agenda)
        if not agenda and not engine.clock.next_timer():  # sampling usage goes on for ever, but ends no job
            return None
        return min(filter(None, (agenda[0][0] if agenda else None, engine.wake_at)))

    def _endings(self, now: datetime) -> list[Event]:
        events: list[Event] = []
        while self._agenda and self._agenda[0][0] <= now:
            end, _, key = heapq.heappop(self._agenda)
            if self._ends.get(key) == end:
                del self._ends[key]
                events.append(Deleted(self._replica.records[key].workload))
        return events

    def _react(self, workload: Workload) -> list[Event]:
        key = workload.key
        if workload.holds(FINISHED) or workload.metadata.deletion_timestamp:
            self._ends.pop(key, None)
            return [Deleted(workload)]
        if not workload.status.admission or workload.holds(EVICTED):
            self._ends.pop(key, None)
            return [JobStopped(key)] if workload.status.admission else []
        self.reservations.setdefault(key, self._replica.now)
        if key in self._ends or not workload.holds(ADMITTED):
            return []
        self._start(workload)
        return [PodsReadiness(key, True)] if self._config.wait_for_pods_ready and not workload.holds(PODS_READY) else []

    def _start(self, workload: Workload) -> None:
        key = workload.key
        self.starts.setdefault(key, self._replica.now)
        self._awaited.discard(key)
        # One that starts over has less time than it asked for, so it is left for the engine to stop.
        end = self._ends[key] = None if workload.status.accumulated_past_execution_time_seconds else deadline(workload)
        if end:
            heapq.heappush(self._agenda, (end, self._replica.records[key].arrival, key))
