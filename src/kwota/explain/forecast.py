"""Runs the engine forward: nothing arrives, jobs use all of their limits, and pods start and stop at once."""

import heapq
import time
from collections.abc import Callable, Collection
from datetime import datetime

from kwota.api import keys
from kwota.api.dependencies import Ending, ending_of
from kwota.api.slices import JOB_RUNNING, replaces
from kwota.api.status import Phase, phase_of, run_deadline
from kwota.api.workload import FINISHED, Workload
from kwota.engine.views import WorkloadView
from kwota.explain.predecessors import ForecastEndings
from kwota.offline.memory.bare_jobs import BareJob, PodSetTemplate
from kwota.offline.memory.cluster import InMemoryCluster
from kwota.offline.memory.driver import InMemoryDriver


class Forecast:
    """It stops once all the `wanted` have started, nothing more can happen, or it has worked for `seconds`."""

    def __init__(self, driver: InMemoryDriver, wanted: Collection[WorkloadView], seconds: float) -> None:
        self.starts: dict[str, datetime] = {}
        self.reservations: dict[str, datetime] = {}  # when each first held quota
        self.cut_short = False
        self._driver, self._inspector = driver, driver.engine.inspector
        self._awaited = {view.workload.key for view in wanted}
        self._give_up_at = time.monotonic() + seconds
        self._ends: dict[str, datetime | None] = {}  # of all that run
        self._coming_ends: list[tuple[datetime, int, str]] = []
        self._successors = {
            named: key
            for key, each in driver.workloads.items()
            if (named := each.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR))
        }
        self._cluster = InMemoryCluster(driver, knows_endings=True)
        self._endings = ForecastEndings(driver)
        driver.watch(self._workload_changed)
        self._attach_jobs(self._relevant_queues(wanted))
        self._run()

    def _relevant_queues(self, wanted: Collection[WorkloadView]) -> set[str | None] | None:
        """Their cohort trees, and those of all that jobs there wait for. None stands for all, where trees meet."""
        rules = self._driver.config.wait_for_pods_ready
        if rules and rules.block_admission:
            return None
        awaited = self._endings.awaited_queues()
        relevant: set[str | None] = set()
        unvisited = [view.cluster_queue for view in wanted]
        while unvisited:
            if (name := unvisited.pop()) in relevant:
                continue
            queue = None if name is None else self._inspector.queue(name)
            if queue and queue.tree_has_topology:
                return None
            tree = {name, *(queue.tree if queue else ())}
            relevant |= tree
            unvisited += (other for member in tree for other in awaited.get(member, ()))
        return relevant

    def _attach_jobs(self, relevant: set[str | None] | None) -> None:
        for view in self._inspector.workloads():
            workload = self._driver.workloads[view.workload.key]
            self._cluster.attach(
                BareJob(workload, _InstantPods(workload.key, self._start, self._stop), self._cluster.facts)
            )
            if relevant is not None and view.cluster_queue not in relevant and workload.key not in self._awaited:
                self._driver.delete(workload)
            elif view.stage:
                self._workload_changed(None, workload, urgent=True)

    def _settle(self) -> None:
        self._endings.record()
        self._cluster.settle()
        while self._endings.record():
            self._cluster.settle()

    def _run(self) -> None:
        self._settle()
        while self._awaited and (now := self._next_instant()):
            if time.monotonic() >= self._give_up_at:
                self.cut_short = True
                return
            self._driver.now = now
            while self._coming_ends and self._coming_ends[0][0] <= now:
                end, _, key = heapq.heappop(self._coming_ends)
                if self._ends.get(key) == end:
                    self._end_job(self._driver.workloads[key])
            self._settle()

    def _end_job(self, workload: Workload) -> None:
        """A growth that it was waiting for goes with it."""
        self._endings.note(workload, Ending.SUCCEEDED)
        self._driver.delete(workload)
        successor = self._driver.workloads.get(self._successors.get(workload.key, ""))
        if successor and replaces(successor, workload):
            self._awaited.discard(successor.key)
            self._driver.delete(successor)

    def _next_instant(self) -> datetime | None:
        coming, engine = self._coming_ends, self._driver.engine
        while coming and self._ends.get(coming[0][2]) != coming[0][0]:
            heapq.heappop(coming)
        if not coming and not engine.has_deadline:
            return None
        return min(filter(None, (coming[0][0] if coming else None, engine.wake_at)))

    def _workload_changed(self, before: Workload | None, after: Workload | None, urgent: bool) -> None:
        if after and urgent and self._endings:
            self._endings.note(after, ending_of(after))
        if after is None:
            assert before
            self._stop(before.key)
        elif urgent and (after.holds(FINISHED) or after.metadata.deletion_timestamp):
            self._driver.delete(after)
        elif phase_of(after) in (Phase.QUOTA_RESERVED, Phase.ADMITTED):
            self.reservations.setdefault(after.key, self._driver.now)

    def _start(self, key: str) -> None:
        workload = self._driver.workloads[key]
        self.starts.setdefault(key, self._driver.now)
        self._awaited.discard(key)
        # One that starts over has less time than it asked for, so it is left for the engine to stop.
        starts_over = workload.status.accumulated_past_execution_time_seconds and not workload.holds(JOB_RUNNING)
        end = self._ends[key] = None if starts_over else run_deadline(workload)
        if end:
            heapq.heappush(self._coming_ends, (end, self._inspector.workload(key).arrival, key))

    def _stop(self, key: str) -> None:
        self._ends.pop(key, None)


class _InstantPods:
    """They are ready as soon as they start, and gone as soon as they are stopped."""

    active = ready = 0

    def __init__(self, key: str, on_start: Callable[[str], None], on_stop: Callable[[str], None]) -> None:
        self._key, self._on_start, self._on_stop = key, on_start, on_stop

    def start(self, count: int, templates: Callable[[], list[PodSetTemplate]]) -> None:
        self._on_start(self._key)

    def stop(self) -> None:
        self._on_stop(self._key)
