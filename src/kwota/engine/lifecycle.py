"""What happens to one Workload by itself: checks, timeouts, back-off, deactivation and stopped queues."""

from __future__ import annotations

from datetime import datetime, timedelta

from kwota.api.config import Configuration, WaitForPodsReady
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    QUOTA_RESERVED,
    REQUEUED,
    AdmissionCheckState,
    RequeueState,
)
from kwota.engine.clock import Clock, after
from kwota.engine.conditions import Draft
from kwota.engine.queues import Local, Queue
from kwota.engine.reservations import time_left


class Lifecycle:
    """Brings a status up to date with the time and its queues, from the objects alone, so a restart loses nothing."""

    def __init__(self, draft: Draft, local: Local, queue: Queue | None, config: Configuration, clock: Clock) -> None:
        self.draft, self.local, self.queue, self.config, self.clock = draft, local, queue, config, clock
        self.due: datetime | None = None  # when to look again
        self.protected_until: datetime | None = None
        self.expired = False

    def advance(self, reserved: bool) -> None:
        draft, retention = self.draft, self.config.object_retention_policies.workloads
        if draft.holds(FINISHED):
            self._expire(FINISHED, retention.after_finished)
            return
        if not reserved and (draft.status.admission or draft.holds(QUOTA_RESERVED) or draft.holds(ADMITTED)):
            self._complete_release()
        if not draft.workload.spec.active:
            self._deactivate()
        elif not reserved:
            self._requeue()
            self._list_checks()
        elif not draft.holds(EVICTED) and not draft.holds(DEACTIVATION_TARGET):
            self._supervise()
        if draft.status.admission:
            if draft.holds(EVICTED) and not draft.holds(ADMITTED):  # it never started, so there is nothing to stop
                draft.finish_eviction()
        elif not draft.workload.spec.active and draft.conditions[EVICTED].reason.startswith("DeactivatedDueTo"):
            self._expire(EVICTED, retention.after_deactivated_by_kueue)

    def _reached(self, moment: datetime) -> bool:
        if moment > self.draft.now:
            self.due = min(moment, self.due or moment)
        return moment <= self.draft.now

    def _since(self, kind: str) -> datetime:
        return self.draft.conditions[kind].last_transition_time

    def _has_lasted(self, kind: str, length: timedelta) -> bool:
        return self._reached(after(self._since(kind), length))

    def _expire(self, kind: str, retention: timedelta | None) -> None:
        self.expired = retention is not None and self._has_lasted(kind, retention)

    def _complete_release(self) -> None:
        """Another controller has taken back part of the reservation."""
        given = self.draft.conditions.get(QUOTA_RESERVED)
        if given and not given.holds:
            self.draft.release(given.reason, given.message)
        else:
            self.draft.release("Pending", "The reservation was withdrawn")

    def _deactivate(self) -> None:
        draft, message = self.draft, "The workload is deactivated"
        if target := draft.conditions.get(DEACTIVATION_TARGET):
            draft.evict("Deactivated", f"{message} due to {target.message}", target.reason)
            draft.drop(DEACTIVATION_TARGET)
        elif not draft.holds(EVICTED):
            draft.evict("Deactivated", message)
        elif self._was_reactivated():  # so this time it is a user's doing, which retention must spare
            draft.set(EVICTED, True, "Deactivated", message)
        if draft.status.requeue_state:
            draft.change(requeue_state=None)

    def _was_reactivated(self) -> bool:
        draft = self.draft
        waiting = draft.status.admission is None and draft.holds(REQUEUED)
        return waiting and draft.conditions[REQUEUED].reason == "Reactivated"

    def _requeue(self) -> None:
        draft = self.draft
        if (state := draft.status.requeue_state) and state.requeue_at:
            if not self._reached(state.requeue_at):
                return
            draft.change(requeue_state=RequeueState(count=state.count) if state.count else None)
        requeued = draft.conditions.get(REQUEUED)
        if requeued is None or requeued.holds:
            return
        if requeued.reason.startswith("Deactivated"):
            draft.set(REQUEUED, True, "Reactivated", "The workload was reactivated")
            if (left := time_left(draft.result())) is not None and left <= 0:  # or it would stop as soon as it ran
                draft.change(accumulated_past_execution_time_seconds=None)
        elif requeued.reason == "LocalQueueStopped":
            if self.local.obj and self.local.stop_policy == "None":
                draft.set(REQUEUED, True, "LocalQueueRestarted", "The LocalQueue is no longer stopped")
        elif requeued.reason == "ClusterQueueStopped":
            if self.queue and self.queue.obj and self.queue.spec.stop_policy == "None":
                draft.set(REQUEUED, True, "ClusterQueueRestarted", "The ClusterQueue is no longer stopped")
        else:
            draft.set(REQUEUED, True, "BackoffFinished", "The back-off is over")

    def _supervise(self) -> None:
        draft = self.draft
        self._list_checks()
        if self._obey_checks() or self._obey_queues():
            return
        if not draft.holds(ADMITTED):
            if any(check.state != "Ready" for check in draft.status.admission_checks):
                return
            draft.set(ADMITTED, True, "Admitted", "The workload is admitted")
        left = time_left(draft.result())
        if left is not None and self._has_lasted(ADMITTED, timedelta(seconds=left)):
            draft.set(DEACTIVATION_TARGET, True, "MaximumExecutionTimeExceeded", "exceeding the maximum execution time")
            return
        if self.queue and self.queue.min_runtime and not self._has_lasted(ADMITTED, self.queue.min_runtime):
            self.protected_until = after(self._since(ADMITTED), self.queue.min_runtime)
        if self.config.wait_for_pods_ready and not draft.holds(PODS_READY):
            self._await_pods(self.config.wait_for_pods_ready)

    def _list_checks(self) -> None:
        """Until flavors are chosen, only the checks that apply to all of them are listed."""
        draft, queue = self.draft, self.queue
        if queue is None or queue.obj is None:
            return
        rules = queue.spec.admission_checks_strategy.admission_checks
        if not rules and not draft.status.admission_checks:
            return
        if admission := draft.status.admission:
            chosen = {flavor for pod_set in admission.pod_set_assignments for flavor in pod_set.flavors.values()}
            names = [r.name for r in rules if not r.on_flavors or not chosen.isdisjoint(r.on_flavors)]
        else:
            offered = {flavor.name for group in queue.groups for flavor in group.flavors}
            names = [r.name for r in rules if not r.on_flavors or offered.issubset(r.on_flavors)]
        listed = {check.name: check for check in draft.status.admission_checks}
        if listed.keys() != set(names):
            checks = tuple(
                listed.get(name)
                or AdmissionCheckState(name=name, state="Pending", message="", last_transition_time=draft.now)
                for name in sorted(set(names))
            )
            draft.change(admission_checks=checks)

    def _obey_checks(self) -> bool:
        draft = self.draft
        if not draft.status.admission_checks:
            return False
        if rejected := [check for check in draft.status.admission_checks if check.state == "Rejected"]:
            draft.set(DEACTIVATION_TARGET, True, "AdmissionCheck", _verdicts(rejected))
        elif retried := [check for check in draft.status.admission_checks if check.state == "Retry"]:
            until = max(after(c.last_transition_time, timedelta(seconds=c.requeue_after_seconds or 0)) for c in retried)
            if any(check.requeue_after_seconds for check in retried) and until > draft.now:
                count = draft.status.requeue_state.count if draft.status.requeue_state else None
                draft.change(requeue_state=RequeueState(count=count, requeue_at=until))
            draft.evict("AdmissionCheck", f"Evicted due to {_verdicts(retried)}")
        return draft.holds(EVICTED) or draft.holds(DEACTIVATION_TARGET)

    def _obey_queues(self) -> bool:
        """Draining stops what runs. Any stop or deletion takes back a reservation that has not started."""
        if self.draft.holds(ADMITTED):
            if self.local.stop_policy == "HoldAndDrain":
                self.draft.evict("LocalQueueStopped", "The LocalQueue is stopped")
            elif self.queue and self.queue.spec.stop_policy == "HoldAndDrain":
                self.draft.evict("ClusterQueueStopped", "The ClusterQueue is stopped")
            return self.draft.holds(EVICTED)
        if problem := closed(self.local, self.queue):
            self.draft.release("Inadmissible", problem)
        return problem is not None

    def _await_pods(self, rules: WaitForPodsReady) -> None:
        draft, strategy = self.draft, rules.requeuing_strategy
        readiness = draft.conditions.get(PODS_READY)
        if readiness and readiness.reason == "WaitForRecovery":
            cause = "WaitForRecovery"
            late = bool(rules.recovery_timeout) and self._has_lasted(PODS_READY, rules.recovery_timeout)
        else:
            cause, late = "WaitForStart", self._has_lasted(ADMITTED, rules.timeout)
        if not late:
            return
        count = ((draft.status.requeue_state and draft.status.requeue_state.count) or 0) + 1
        if strategy.backoff_limit_count is not None and count > strategy.backoff_limit_count:
            draft.set(DEACTIVATION_TARGET, True, "RequeuingLimitExceeded", "running out of requeuing retries")
            return
        wait = strategy.backoff_base_seconds
        if count > 1:  # as in Kueue, the first wait is not capped
            wait = min(wait * 2 ** min(count - 1, 32), strategy.backoff_max_seconds)
        until = self.clock.about(wait, f"{draft.workload.key} {count}")
        draft.change(requeue_state=RequeueState(count=count, requeue_at=until))
        draft.evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {draft.workload.key}", cause)


def closed(local: Local, queue: Queue | None) -> str | None:
    """Why nothing may start through these queues, if either is missing, stopped or being deleted."""
    if local.obj is None or queue is None:
        return f"LocalQueue {local.name} doesn't exist" if local.name else "The workload names no LocalQueue"
    if local.stop_policy != "None" or local.fault or local.obj.metadata.deletion_timestamp:
        return f"LocalQueue {local.name} is inactive"
    if queue.obj is None:
        return f"ClusterQueue {queue.name} doesn't exist"
    if queue.spec.stop_policy != "None" or queue.obj.metadata.deletion_timestamp:
        return f"ClusterQueue {queue.name} is inactive"
    return None


def _verdicts(checks: list[AdmissionCheckState]) -> str:
    named = "; ".join(f'"{c.name}" ({c.message})' if c.message else f'"{c.name}"' for c in checks)
    return f"AdmissionCheck in {checks[0].state} state: {named}"
