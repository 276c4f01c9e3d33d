"""A simulated job's pods: placed if there are nodes, ready after a while, and done after their duration."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from kwota.api.annotations import NEVER, Ends
from kwota.api.status import run_deadline
from kwota.api.unstructured import Doc, dig
from kwota.api.workload import EVICTED, Workload
from kwota.jobs.kind import Outcome
from kwota.offline.memory.bare_jobs import PodSetTemplate
from kwota.offline.memory.player import PlayedBatchJob, PlayedJob, PlayedWorkload
from kwota.offline.results import JobResult, Run
from kwota.offline.simulate.alarms import Alarms
from kwota.offline.simulate.nodes import Launch, SimulatedNodes

_SUCCESS = Outcome(True)
_FAILURE = Outcome(False, "It fails at the end of its run, as it did when it was recorded")
_TOO_LATE = Outcome(False, "It ran past its activeDeadlineSeconds")


class Arrival(NamedTuple):
    """A job to play. A Workload from a cluster keeps its age and its quota, and `duration` is what it has left."""

    name: str
    at: datetime
    job: Workload | Doc
    duration: timedelta  # from when its pods are ready, or NEVER
    ready_after: timedelta = timedelta()
    ends: Ends = Ends.SUCCEEDED


class TimedPods:
    """An evicted job stops at once, and later starts over or from a checkpoint. Each run is written to `result`."""

    done = 0

    def __init__(
        self,
        arrival: Arrival,
        result: JobResult,
        alarms: Alarms,
        nodes: SimulatedNodes | None,
        touch: Callable[[PlayedJob], None],
        checkpoint: timedelta | None = None,
    ) -> None:
        job = arrival.job
        self.played = PlayedWorkload(job, self) if isinstance(job, Workload) else PlayedBatchJob(job, self)
        self.result = result
        self.outcome: Outcome | None = None
        self.active = self.ready = 0
        self.hindrance = ""  # why its latest run has not come to an end
        self._duration, self._ready_after = arrival.duration, arrival.ready_after
        self._ends = arrival.ends
        self._deadline = None if isinstance(job, Workload) else dig(job, "spec", "activeDeadlineSeconds")
        self._alarms, self._nodes, self._touch = alarms, nodes, touch
        self._pending_alarms: list[int] = []
        self._launch: Launch | None = None
        self._checkpoint = checkpoint
        self._saved = timedelta()
        self._placed_at = 0.0  # in the latest run
        self._ready_at: datetime | None = None  # in the latest run

    @property
    def under_way(self) -> bool:
        return bool(self._pending_alarms)

    def delay(self, is_deactivated: bool) -> float:
        """By how much its last run was put off. Endless, unless that run ends as it would have anyway."""
        runs = self.result.runs
        if is_deactivated and self._ready_at:  # by its time limit, to which the runs that it lost count too
            spent = sum((run.end or 0) - run.start for run in runs)
            has_had_its_run = spent - self._ready_after.total_seconds() < self._duration.total_seconds()
        else:
            has_had_its_run = bool(self._ready_at and self.played.started) or self._has_ended_on_its_nodes
        if not has_had_its_run:
            return math.inf
        return max(0.0, self._placed_at - self.result.submitted - sum(run.saved for run in runs[:-1]))

    @property
    def _has_ended_on_its_nodes(self) -> bool:
        return self.outcome is not None and self._placed_at < math.inf

    def start(self, count: int, templates: Callable[[], list[PodSetTemplate]]) -> None:
        if self._nodes and count:
            self._launch = self._nodes.launch(self.result.namespace, self.played.workload, templates(), self._placed)
        self.active, self._placed_at, self._ready_at = count, math.inf, None
        self.result.runs += (Run(self._alarms.seconds, None),)
        if self._deadline:
            self._after(timedelta(seconds=self._deadline), lambda: self._end(_TOO_LATE))
        if not self._launch:
            self._placed(None)

    def stop(self) -> None:
        evicted = self.played.workload.condition(EVICTED) if self.played.workload else None
        self._halt(evicted.reason if evicted and evicted.holds else "Stopped")

    def _end_at_limit(self) -> None:
        if self.played.workload and (deadline := run_deadline(self.played.workload)):
            self._after(max(deadline - self._alarms.now, timedelta()), lambda: self._end(_SUCCESS))

    def _placed(self, refusal: str | None) -> None:
        if refusal is None and self._ends is Ends.AT_LIMIT and self._ready_after != NEVER:
            self._end_at_limit()
        if refusal is not None:
            self.hindrance = f"The quota fits, but the nodes do not: {refusal}"
            return
        self._placed_at = self._alarms.seconds
        if self._ready_after == NEVER:
            self.hindrance = "Its pods never become ready"
        elif self._ready_after:
            self.hindrance = "Its pods are slow to become ready"
            self._after(self._ready_after, self._become_ready)
        else:
            self._become_ready()

    def _become_ready(self) -> None:
        self.ready, self._ready_at = self.active, self._alarms.now
        if self._duration == NEVER:
            self.hindrance = "Nothing says when it ends"
        else:
            self.hindrance = ""
            self._after(
                self._duration - self._saved, lambda: self._end(_FAILURE if self._ends is Ends.FAILED else _SUCCESS)
            )
        if self.played.started and (self._launch or self._ready_after):  # otherwise the life cycle is looking now
            self._touch(self.played)

    def _after(self, delay: timedelta, call: Callable[[], None]) -> None:
        self._pending_alarms.append(self._alarms.set(delay, call))

    def _end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._halt(None)
        self._touch(self.played)

    def _halt(self, eviction: str | None) -> None:
        self.active = self.ready = 0
        while self._pending_alarms:
            self._alarms.cancel(self._pending_alarms.pop())
        if self._nodes and self._launch:
            self._nodes.clear(self._launch)
            self._launch = None
        saved = timedelta()
        if eviction and self._checkpoint and self._ready_at:
            saved = (self._alarms.now - self._ready_at) // self._checkpoint * self._checkpoint
            self._saved += saved
        *earlier, last = self.result.runs
        self.result.runs = (*earlier, Run(last.start, self._alarms.seconds, eviction, saved.total_seconds()))
