"""Asks the engine whether another policy, priority or limit would let a Workload start. Each trial is undone."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.queues import BorrowWithinCohort, Preemption
from kwota.engine.flavors import Choice, Chooser
from kwota.engine.lanes import Lane
from kwota.engine.records import Record
from kwota.engine.reservations import UNKNOWN
from kwota.engine.victims import VictimFinder
from kwota.explain.phrases import is_stand_in


@contextmanager
def _supposing(holder: object, name: str, value: object) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


class WhatIf:
    def __init__(self, record: Record, lane: Lane, config: Configuration) -> None:
        self._record, self._lane, self._config, self._queue = record, lane, config, lane.queue

    def chooser(self, moment: datetime | None = None) -> Chooser:
        """The one that its turn uses. With a `moment`, minimum run times that are over by then do not count."""
        return Chooser(self._record, self._lane, self._config, VictimFinder(self._config, moment))

    def victims(self, moment: datetime | None = None) -> list[Record]:
        """Whom it could start by preempting. Jobs out of sight have no known priority, so they are never named."""
        choice = self.chooser(moment).choose()
        found = _victims_of(choice)
        return [] if any(is_stand_in(record.workload) for record in found) else found

    def restrained(self) -> bool:
        """Whether the rules offer victims, but evicting them would go round in a circle."""
        finder = VictimFinder(self._config)
        Chooser(self._record, self._lane, self._config, finder).choose()
        return finder.restrained

    def unprotected_victims(self) -> list[Record]:
        return self.victims(UNKNOWN) if self._queue.tree.protects else []

    def policy(self) -> tuple[str, list[Record]] | None:
        """The mildest setting under `preemption` that would make room, and at whose cost."""
        spec = self._queue.spec
        for setting, policy in self._bolder_policies(spec.preemption):
            with _supposing(self._queue, "spec", replace(spec, preemption=policy)):
                if victims := self.victims():
                    return setting, victims
        return None

    def priority(self) -> tuple[int, list[Record]] | None:
        """The lowest priority that would make room under the present policy."""
        if not self._queue.preempts:
            return None
        running = (booking for queue in self._queue.tree.queues for booking in queue.running)
        levels = sorted({each.priority + 1 for each in running if each.priority >= self._record.priority})

        def victims_at(priority: int) -> list[Record]:
            with _supposing(self._record, "priority", priority):
                return self.victims()

        levels = [level for level in levels if level < 2**31]
        position = bisect_left(levels, True, key=lambda level: bool(victims_at(level)))
        return (levels[position], victims_at(levels[position])) if position < len(levels) else None

    def fits_with_limit(self, seconds: int) -> bool:
        workload = self._record.workload
        limited = replace(workload, spec=replace(workload.spec, maximum_execution_time_seconds=seconds))
        with _supposing(self._record, "workload", limited):
            return self.chooser().choose().possible

    def _bolder_policies(self, policy: Preemption) -> Iterator[tuple[str, Preemption]]:
        if policy.within_cluster_queue == "Never":
            yield "withinClusterQueue: LowerPriority", replace(policy, within_cluster_queue="LowerPriority")
        if self._queue.parent is None:
            return
        if policy.reclaim_within_cohort == "Never":
            yield "reclaimWithinCohort: LowerPriority", replace(policy, reclaim_within_cohort="LowerPriority")
        if policy.reclaim_within_cohort != "Any":
            yield "reclaimWithinCohort: Any", replace(policy, reclaim_within_cohort="Any")
        freely = BorrowWithinCohort(policy="LowerPriority")
        if self._config.fair_sharing is None and policy.borrow_within_cohort != freely:
            bolder, setting = replace(policy, borrow_within_cohort=freely), "borrowWithinCohort.policy: LowerPriority"
            if policy.borrow_within_cohort.max_priority_threshold is not None:
                setting += " and no maxPriorityThreshold"
            if policy.reclaim_within_cohort == "Never":
                bolder = replace(bolder, reclaim_within_cohort="LowerPriority")
                setting += " and reclaimWithinCohort: LowerPriority"
            yield setting, bolder


def _victims_of(choice: Choice) -> list[Record]:
    return [booking.record for booking in choice.victims] if choice.possible else []
