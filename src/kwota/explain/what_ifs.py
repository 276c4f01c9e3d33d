"""Asks the engine whether a higher priority or bolder preemption settings would let a Workload start."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from kwota.api.queues import BorrowWithinCohort, Preemption
from kwota.api.workload import Workload
from kwota.engine.views import Attempt, ClusterQueueView, WorkloadView
from kwota.explain.nameless import ViewersInspector
from kwota.explain.phrases import is_stand_in, job_names


def named_victims(attempt: Attempt) -> list[WorkloadView]:
    """Hidden jobs have no known priority, so an attempt that needs one of them counts for nothing."""
    return [] if any(is_stand_in(victim.workload) for victim in attempt.victims) else list(attempt.victims)


def preemption_remedies(
    workload: Workload, queue: ClusterQueueView, inspector: ViewersInspector, fair_sharing: bool
) -> Iterator[str]:
    key = workload.key
    if queue.preempts and (priority := _lowest_winning_priority(workload, queue, inspector)) is not None:
        victims = named_victims(inspector.attempt(key, priority=priority))
        yield f"With a priority of {priority} or more, it would preempt {_names(victims)}."
    for setting, preemption in _bolder_settings(queue, fair_sharing):
        if victims := named_victims(inspector.attempt(key, preemption=preemption)):
            yield f"With {setting} in the ClusterQueue's preemption, it would preempt {_names(victims)}."
            return


def _names(victims: list[WorkloadView]) -> str:
    return job_names(victim.workload for victim in victims)


def _lowest_winning_priority(workload: Workload, queue: ClusterQueueView, inspector: ViewersInspector) -> int | None:
    own = workload.spec.priority or 0
    levels = sorted(other + 1 for other in inspector.priorities(queue.name) if own <= other < 2**31 - 1)

    def wins(priority: int) -> bool:
        return bool(named_victims(inspector.attempt(workload.key, priority=priority)))

    position = bisect_left(levels, True, key=wins)
    return levels[position] if position < len(levels) else None


def _bolder_settings(queue: ClusterQueueView, fair_sharing: bool) -> Iterator[tuple[str, Preemption]]:
    """The mildest first."""
    present = queue.preemption
    if present.within_cluster_queue == "Never":
        yield "withinClusterQueue: LowerPriority", replace(present, within_cluster_queue="LowerPriority")
    if queue.cohort is None:
        return
    if present.reclaim_within_cohort == "Never":
        yield "reclaimWithinCohort: LowerPriority", replace(present, reclaim_within_cohort="LowerPriority")
    if present.reclaim_within_cohort != "Any":
        yield "reclaimWithinCohort: Any", replace(present, reclaim_within_cohort="Any")
    freely = BorrowWithinCohort(policy="LowerPriority")
    if not fair_sharing and present.borrow_within_cohort != freely:
        bolder, setting = replace(present, borrow_within_cohort=freely), "borrowWithinCohort.policy: LowerPriority"
        if present.borrow_within_cohort.max_priority_threshold is not None:
            setting += " and no maxPriorityThreshold"
        if present.reclaim_within_cohort == "Never":
            bolder = replace(bolder, reclaim_within_cohort="LowerPriority")
            setting += " and reclaimWithinCohort: LowerPriority"
        yield setting, bolder
