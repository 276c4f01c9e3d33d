"""What happens to one Workload by itself: checks, timeouts, back-off, deactivation and stopped queues."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from kwota.api import keys
from kwota.api.concurrent_admission import is_variant
from kwota.api.config import Configuration, WaitForPodsReady
from kwota.api.queues import AdmissionCheck
from kwota.api.status import after, awaits_placement, readiness_deadline, run_deadline, time_left
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    QUOTA_RESERVED,
    REQUEUED,
    RequeueState,
    WorkloadStatus,
)
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, LocalQueueInfo
from kwota.engine.workload.checks import forget_retries, list_checks, obey_checks
from kwota.engine.workload.dispatch import is_undispatchable
from kwota.engine.workload.draft import ANSWERS, INADMISSIBLE, Draft
from kwota.engine.workload.inadmissible import takes_back_reservations

_NO_STATUS = WorkloadStatus()


class Lifecycle:
    """Brings a status up to date with the time and its queues, from the objects alone, so a restart loses nothing."""

    def __init__(
        self,
        draft: Draft,
        local_queue: LocalQueueInfo,
        queue: ClusterQueueInfo | None,
        checks: Mapping[str, AdmissionCheck],
        config: Configuration,
        clock: Clock,
    ) -> None:
        self._draft, self._local_queue, self._queue = draft, local_queue, queue
        self._checks, self._config, self._clock = checks, config, clock
        self.due: datetime | None = None  # when to look again
        self.expired = False  # its retention is over

    def advance(self, holds_quota: bool, excused_until: datetime | None) -> None:
        draft = self._draft
        if is_variant(draft.workload.metadata):  # it would be charged beside its original
            draft.set(FINISHED, True, "VariantRetired", "Kwota moves a Workload between flavors without copies of it")
            self.expired = True
            return
        if not draft.conditions and draft.workload.spec.active and draft.status == _NO_STATUS:  # a newcomer
            list_checks(draft, self._queue)
            return
        retention = self._config.object_retention_policies.workloads
        if draft.holds(FINISHED):
            self._expire(FINISHED, retention.after_finished)
            return
        if not holds_quota and (draft.status.admission or draft.holds(QUOTA_RESERVED) or draft.holds(ADMITTED)):
            self._complete_release()
        if not draft.workload.spec.active:
            self._deactivate()
        elif not draft.holds(DEACTIVATION_TARGET):
            if draft.status.admission_checks:
                if self._is_being_reactivated():
                    draft.reset_checks(("Rejected",))
                obey_checks(draft)
            if not holds_quota:
                self._requeue()
                self._await_quota()
            elif not draft.holds(EVICTED) and not draft.holds(DEACTIVATION_TARGET):
                self._supervise(excused_until)
        if draft.status.admission:
            if draft.holds(EVICTED) and not draft.holds(ADMITTED):  # it never started, so there is nothing to stop
                draft.finish_eviction()
        elif not draft.workload.spec.active and draft.conditions[EVICTED].reason.startswith("DeactivatedDueTo"):
            self._expire(EVICTED, retention.after_deactivated_by_kueue)

    def _reached(self, moment: datetime) -> bool:
        """If not, the Workload is looked at again then."""
        if moment > self._draft.now:
            self.due = min(moment, self.due or moment)
        return moment <= self._draft.now

    def _expire(self, kind: str, retention: timedelta | None) -> None:
        if keys.ORIGIN in self._draft.workload.metadata.labels:  # its manager has yet to read it, and deletes it then
            return
        since = self._draft.conditions[kind].last_transition_time
        self.expired = retention is not None and self._reached(after(since, retention))

    def _complete_release(self) -> None:
        """Another controller has taken back part of the reservation."""
        given = self._draft.conditions.get(QUOTA_RESERVED)
        if given and not given.holds:
            self._draft.release(given.reason, given.message)
        else:
            self._draft.release("Pending", "The reservation was withdrawn")

    def _deactivate(self) -> None:
        draft, message = self._draft, "The workload is deactivated"
        # As in Kueue, the check goes on saying why it cannot be dispatched.
        resets = ("Ready", "Retry") if is_undispatchable(draft, self._checks) else ANSWERS
        if target := draft.conditions.get(DEACTIVATION_TARGET):
            draft.evict("Deactivated", f"{message} due to {target.message}", target.reason, resets=resets)
            draft.drop(DEACTIVATION_TARGET)
            if not draft.status.admission:  # so that a reactivation is known for one
                evicted = draft.conditions[EVICTED]
                draft.set(REQUEUED, False, evicted.reason, evicted.message)
        elif not draft.holds(EVICTED):
            draft.evict("Deactivated", message, resets=resets)
        elif self._was_reactivated():  # so this time it is a user's doing, which retention must spare
            draft.set(EVICTED, True, "Deactivated", message)
        if draft.status.requeue_state:
            draft.change(requeue_state=None)
        draft.reset_checks(resets)

    def _is_being_reactivated(self) -> bool:
        requeued = self._draft.conditions.get(REQUEUED)
        return requeued is not None and not requeued.holds and requeued.reason.startswith("Deactivated")

    def _was_reactivated(self) -> bool:
        draft = self._draft
        waiting = draft.status.admission is None and draft.holds(REQUEUED)
        return waiting and draft.conditions[REQUEUED].reason == "Reactivated"

    def _requeue(self) -> None:
        draft, requeued = self._draft, self._draft.conditions.get(REQUEUED)
        reactivated = self._is_being_reactivated()
        if reactivated and time_left(draft.result()) == 0:  # or it would stop as soon as it ran
            draft.change(accumulated_past_execution_time_seconds=None)
        if (state := draft.status.requeue_state) and state.requeue_at:
            if not self._reached(state.requeue_at):
                return
            draft.change(requeue_state=RequeueState(count=state.count) if state.count else None)
        if requeued is None or requeued.holds or requeued.reason == INADMISSIBLE:
            return
        if reactivated:
            draft.set(REQUEUED, True, "Reactivated", "The workload was reactivated")
            forget_retries(draft)
        elif requeued.reason == "LocalQueueStopped":
            if self._local_queue.obj and self._local_queue.stop_policy == "None":
                draft.set(REQUEUED, True, "LocalQueueRestarted", "The LocalQueue was restarted after being stopped")
        elif requeued.reason == "ClusterQueueStopped":
            if self._queue and self._queue.obj and self._queue.spec.stop_policy == "None":
                draft.set(REQUEUED, True, "ClusterQueueRestarted", "The ClusterQueue was restarted after being stopped")
        else:
            draft.set(REQUEUED, True, "BackoffFinished", "The workload backoff was finished")

    def _await_quota(self) -> None:
        draft = self._draft
        list_checks(draft, self._queue)
        if PODS_READY in draft.conditions:
            draft.set_readiness("WaitForStart")
        if draft.status.accumulated_past_execution_time_seconds and time_left(draft.result()) == 0:
            self._out_of_time()  # it would preempt, start and stop at once

    def _out_of_time(self) -> None:
        if not self._draft.holds(DEACTIVATION_TARGET):
            message = "exceeding the maximum execution time"
            self._draft.set(DEACTIVATION_TARGET, True, "MaximumExecutionTimeExceeded", message)

    def _supervise(self, excused_until: datetime | None) -> None:
        draft = self._draft
        list_checks(draft, self._queue)
        checks = draft.status.admission_checks
        all_ready = not checks or all(check.state == "Ready" for check in checks)
        if self._obey_queues(all_ready):
            return
        if not draft.holds(ADMITTED):
            if not all_ready or awaits_placement(draft.result()):
                return
            draft.set(ADMITTED, True, "Admitted", "The workload is admitted")
        workload, rules = draft.result(), self._config.wait_for_pods_ready
        if (end := run_deadline(workload)) and self._reached(end):
            self._out_of_time()
        elif rules and (deadline := readiness_deadline(workload, rules)):
            due = max(deadline.due, excused_until) if excused_until else deadline.due
            if self._reached(due):
                self._give_up_on_pods(rules, deadline.cause)

    def _obey_queues(self, all_ready: bool) -> bool:
        """Draining stops what runs. Any stop or deletion takes back a reservation that has not started."""
        draft = self._draft
        if draft.holds(ADMITTED):
            if self._local_queue.stop_policy == "HoldAndDrain":
                draft.evict("LocalQueueStopped", "The LocalQueue is stopped")
            elif self._queue and self._queue.spec.stop_policy == "HoldAndDrain":
                draft.evict("ClusterQueueStopped", "The ClusterQueue is stopped")
            return draft.holds(EVICTED)
        if all_ready and self._local_queue.obj is None:  # an importer has admitted it, and needs no LocalQueue
            return False
        if blocker := takes_back_reservations(self._local_queue, self._queue):
            draft.release(draft.reason_of(blocker), blocker.message)
        return blocker is not None

    def _give_up_on_pods(self, rules: WaitForPodsReady, cause: str) -> None:
        draft, strategy = self._draft, rules.requeuing_strategy
        count = ((draft.status.requeue_state and draft.status.requeue_state.count) or 0) + 1
        if strategy.backoff_limit_count is not None and count > strategy.backoff_limit_count:
            draft.set(
                DEACTIVATION_TARGET,
                True,
                "RequeuingLimitExceeded",
                "exceeding the maximum number of re-queuing retries",
            )
            return
        wait = strategy.backoff_base_seconds
        if count > 1:  # as in Kueue, the first wait is not capped
            wait = min(wait * 2 ** min(count - 1, 32), strategy.backoff_max_seconds)
        until = self._clock.about(wait, f"{draft.workload.key} {count}")
        draft.change(requeue_state=RequeueState(count=count, requeue_at=until))
        draft.evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {draft.workload.key}", cause)
