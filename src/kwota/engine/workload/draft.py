"""Edits to a Workload's status, in the words that Kueue's users and tools know."""

import sys
from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from kwota.api.concurrent_admission import FLAVOR_MIGRATION
from kwota.api.meta import LONGEST_MESSAGE, Condition
from kwota.api.status import BY_QUEUE_POLICY
from kwota.api.workload import (
    ADMITTED,
    EVICTED,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    Admission,
    AdmissionCheckState,
    EvictionCount,
    PodSetRequest,
    SchedulingStats,
    Workload,
)
from kwota.engine.blockers import Blocker, UncountedDevices

OUTGROWN = "Outgrown"
INADMISSIBLE = "Inadmissible"
ANSWERS = ("Ready", "Retry", "Rejected")  # a check's states, but for Pending
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures", FLAVOR_MIGRATION, OUTGROWN, BY_QUEUE_POLICY)
_PLAIN_REASON = attrgetter("reason")
_READINESS = {
    "WaitForStart": "Not all pods are ready or succeeded",
    "WaitForRecovery": "At least one pod has failed, waiting for recovery",
    "Started": "All pods reached readiness and the workload is running",
    "Recovered": "All pods reached readiness and the workload is running",
}


class Draft:
    """A Workload whose status is being edited. It is `urgent` once an edit does more than explain."""

    __slots__ = ("conditions", "now", "reason_of", "status", "urgent", "workload")

    def __init__(self, workload: Workload, now: datetime, reason_of: Callable[[Blocker], str] = _PLAIN_REASON) -> None:
        self.reason_of = reason_of  # for the QuotaReserved condition
        self.workload, self.status, self.now = workload, workload.status, now
        self.conditions = {condition.type: condition for condition in workload.status.conditions}
        self.urgent = False

    @property
    def is_edited(self) -> bool:
        return self.status is not self.workload.status

    def result(self) -> Workload:
        return self.workload if self.status is self.workload.status else replace(self.workload, status=self.status)

    def holds(self, kind: str) -> bool:
        condition = self.conditions.get(kind)
        return condition is not None and condition.status == "True"

    def change(self, **fields: Any) -> None:
        self.status, self.urgent = replace(self.status, **fields), True

    def set(self, kind: str, holds: bool, reason: str, message: str, urgent: bool = True) -> None:
        status, message = "True" if holds else "False", message[:LONGEST_MESSAGE]
        old = self.conditions.get(kind)
        if old and old.status == status and old.reason == reason and old.message == message:
            return
        self.conditions[kind] = Condition(
            type=kind,
            status=status,
            reason=reason,
            message=message,
            last_transition_time=old.last_transition_time if old and old.status == status else self.now,
            observed_generation=self.workload.metadata.generation or None,
        )
        self.status = replace(self.status, conditions=tuple(self.conditions.values()))
        self.urgent |= urgent

    def drop(self, kind: str) -> None:
        if self.conditions.pop(kind, None):
            self.change(conditions=tuple(self.conditions.values()))

    def explain(self, blocker: Blocker, urgent: bool = False) -> None:
        if message := blocker.message:
            reason = self.reason_of(blocker)
            self.set(QUOTA_RESERVED, False, reason, sys.intern(message), urgent)  # look-alikes share one

    def show_inadmissible(self, blocker: Blocker | None) -> None:
        """Requeued is false while its devices cannot be counted, unless it has an eviction to tell of."""
        requeued = self.conditions.get(REQUEUED)
        if requeued and requeued.reason != INADMISSIBLE:
            return
        if isinstance(blocker, UncountedDevices):
            self.set(REQUEUED, False, INADMISSIBLE, blocker.message, urgent=False)
        elif requeued:
            self.drop(REQUEUED)

    def show_requests(self, requests: tuple[PodSetRequest, ...]) -> None:
        if requests != self.status.resource_requests:
            self.status = replace(self.status, resource_requests=requests)

    def set_readiness(self, reason: str) -> None:
        ready = reason in ("Started", "Recovered")
        self.set(PODS_READY, ready, reason, _READINESS[reason], urgent=reason != "WaitForStart")

    def reserve(self, admission: Admission) -> None:
        self.change(admission=admission, cluster_name=None)
        if self.status.admission_checks and EVICTED in self.conditions:  # an answer may be meant for the last try
            self.reset_checks()
        self.set(QUOTA_RESERVED, True, "QuotaReserved", f"Quota reserved in ClusterQueue {admission.cluster_queue}")
        for kind in (EVICTED, PREEMPTED):
            if self.holds(kind):
                self.set(kind, False, "QuotaReserved", f"Previously: {self.conditions[kind].message}")

    def evict(self, reason: str, message: str, cause: str = "", *, resets: tuple[str, ...] = ANSWERS) -> None:
        """The Workload keeps its quota until it is released."""
        self.set(EVICTED, True, f"{reason}DueTo{cause}" if reason == "Deactivated" and cause else reason, message)
        stats = self.status.scheduling_stats or SchedulingStats()
        counts = {(count.reason, count.underlying_cause): count.count for count in stats.evictions}
        counts[reason, cause] = counts.get((reason, cause), 0) + 1
        evictions = tuple(EvictionCount(reason=r, underlying_cause=c, count=n) for (r, c), n in counts.items())
        self.change(scheduling_stats=SchedulingStats(evictions=evictions), unhealthy_nodes=())
        self.reset_checks(resets)

    def evictions(self, reason: str) -> int:
        stats = self.status.scheduling_stats
        return sum(each.count for each in stats.evictions if each.reason == reason) if stats else 0

    def reset_checks(self, states: tuple[str, ...] = ANSWERS) -> None:
        checks = self.status.admission_checks
        if any(check.state in states for check in checks):
            self.change(admission_checks=tuple(self._reset(each) if each.state in states else each for each in checks))

    def preempt(self, reason: str, message: str) -> None:
        self.evict("Preempted", message)
        self.set(PREEMPTED, True, reason, message)

    def _reset(self, check: AdmissionCheckState) -> AdmissionCheckState:
        occasion = "after eviction" if self.holds(EVICTED) else "for the next try"
        retries = {"Retry": (check.retry_count or 0) + 1, "Rejected": check.retry_count}
        return AdmissionCheckState(
            name=check.name,
            state="Pending",
            message=f"Reset to Pending {occasion}. Previously: {check.state}",
            last_transition_time=self.now,
            requeue_after_seconds=check.requeue_after_seconds,
            retry_count=retries.get(check.state),
        )

    def release(self, reason: str, message: str) -> None:
        self.change(admission=None, cluster_name=None, nominated_cluster_names=())
        self.set(QUOTA_RESERVED, False, reason, message)
        if self.holds(ADMITTED):
            ran = max(0, int((self.now - self.conditions[ADMITTED].last_transition_time).total_seconds()))
            before = self.status.accumulated_past_execution_time_seconds or 0
            self.change(accumulated_past_execution_time_seconds=min(before + ran, 2**31 - 1))
            ready = all(check.state == "Ready" for check in self.status.admission_checks)
            cause = "NoReservation" if ready else "NoReservationUnsatisfiedChecks"
            self.set(ADMITTED, False, cause, "The workload has no reservation")
        if PODS_READY in self.conditions:
            self.set_readiness("WaitForStart")
        self.reset_checks(("Ready",))  # it was for this reservation. Other answers have yet to take effect.

    def finish_eviction(self, for_good: bool = False) -> None:
        evicted = self.conditions[EVICTED]
        requeued_at_once = evicted.reason in _REQUEUED_AT_ONCE and not for_good
        self.set(REQUEUED, requeued_at_once, evicted.reason, evicted.message)
        self.release("Pending", evicted.message)
