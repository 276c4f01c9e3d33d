"""What happens to one Workload by itself: checks, timeouts, back-off, deactivation and stopped queues."""

from datetime import datetime, timedelta

from kwota.api.config import Configuration, WaitForPodsReady
from kwota.api.status import after, readiness_deadline, run_deadline, time_left
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    QUOTA_RESERVED,
    REQUEUED,
    AdmissionCheckState,
    RequeueState,
)
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, LocalQueueInfo
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.inadmissible import takes_back_reservations


class Lifecycle:
    """Brings a status up to date with the time and its queues, from the objects alone, so a restart loses nothing."""

    def __init__(
        self,
        draft: Draft,
        local_queue: LocalQueueInfo,
        queue: ClusterQueueInfo | None,
        config: Configuration,
        clock: Clock,
    ) -> None:
        self._draft, self._local_queue, self._queue = draft, local_queue, queue
        self._config, self._clock = config, clock
        self.due: datetime | None = None  # when to look again
        self.expired = False  # its retention is over

    def advance(self, holds_quota: bool) -> None:
        draft, retention = self._draft, self._config.object_retention_policies.workloads
        if draft.holds(FINISHED):
            self._expire(FINISHED, retention.after_finished)
            return
        if not holds_quota and (draft.status.admission or draft.holds(QUOTA_RESERVED) or draft.holds(ADMITTED)):
            self._complete_release()
        if not draft.workload.spec.active:
            self._deactivate()
        elif not holds_quota:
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
        """If not, the Workload is looked at again then."""
        if moment > self._draft.now:
            self.due = min(moment, self.due or moment)
        return moment <= self._draft.now

    def _expire(self, kind: str, retention: timedelta | None) -> None:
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
        draft = self._draft
        waiting = draft.status.admission is None and draft.holds(REQUEUED)
        return waiting and draft.conditions[REQUEUED].reason == "Reactivated"

    def _requeue(self) -> None:
        draft = self._draft
        if (state := draft.status.requeue_state) and state.requeue_at:
            if not self._reached(state.requeue_at):
                return
            draft.change(requeue_state=RequeueState(count=state.count) if state.count else None)
        requeued = draft.conditions.get(REQUEUED)
        if requeued is None or requeued.holds:
            return
        if requeued.reason.startswith("Deactivated"):
            draft.set(REQUEUED, True, "Reactivated", "The workload was reactivated")
            if time_left(draft.result()) == 0:  # or it would stop as soon as it ran
                draft.change(accumulated_past_execution_time_seconds=None)
        elif requeued.reason == "LocalQueueStopped":
            if self._local_queue.obj and self._local_queue.stop_policy == "None":
                draft.set(REQUEUED, True, "LocalQueueRestarted", "The LocalQueue is no longer stopped")
        elif requeued.reason == "ClusterQueueStopped":
            if self._queue and self._queue.obj and self._queue.spec.stop_policy == "None":
                draft.set(REQUEUED, True, "ClusterQueueRestarted", "The ClusterQueue is no longer stopped")
        else:
            draft.set(REQUEUED, True, "BackoffFinished", "The back-off is over")

    def _supervise(self) -> None:
        draft = self._draft
        self._list_checks()
        checks = draft.status.admission_checks
        if (checks and self._obey_checks()) or self._obey_queues():
            return
        if not draft.holds(ADMITTED):
            if checks and any(check.state != "Ready" for check in checks):
                return
            draft.set(ADMITTED, True, "Admitted", "The workload is admitted")
        workload, rules = draft.result(), self._config.wait_for_pods_ready
        if (end := run_deadline(workload)) and self._reached(end):
            draft.set(DEACTIVATION_TARGET, True, "MaximumExecutionTimeExceeded", "exceeding the maximum execution time")
        elif rules and (deadline := readiness_deadline(workload, rules)) and self._reached(deadline.due):
            self._give_up_on_pods(rules, deadline.cause)

    def _list_checks(self) -> None:
        """Until flavors are chosen, only the checks that apply to all of them are listed."""
        draft, queue = self._draft, self._queue
        if queue is None or queue.obj is None:
            return
        rules = queue.spec.admission_checks_strategy.admission_checks
        if not rules and not draft.status.admission_checks:
            return
        if admission := draft.status.admission:
            chosen = {flavor for pod_set in admission.pod_set_assignments for flavor in pod_set.flavors.values()}
            names = {rule.name for rule in rules if not rule.on_flavors or not chosen.isdisjoint(rule.on_flavors)}
        else:
            offered = set(queue.flavor_names)
            names = {rule.name for rule in rules if not rule.on_flavors or offered.issubset(rule.on_flavors)}
        listed = {check.name: check for check in draft.status.admission_checks}
        if listed.keys() != names:
            checks = tuple(
                listed.get(name)
                or AdmissionCheckState(name=name, state="Pending", message="", last_transition_time=draft.now)
                for name in sorted(names)
            )
            draft.change(admission_checks=checks)

    def _obey_checks(self) -> bool:
        """Whether a check has ended this reservation."""
        draft = self._draft
        if rejected := [check for check in draft.status.admission_checks if check.state == "Rejected"]:
            draft.set(DEACTIVATION_TARGET, True, "AdmissionCheck", _answers(rejected))
        elif retried := [check for check in draft.status.admission_checks if check.state == "Retry"]:
            until = max(map(_retry_time, retried))
            if any(check.requeue_after_seconds for check in retried) and until > draft.now:
                count = draft.status.requeue_state.count if draft.status.requeue_state else None
                draft.change(requeue_state=RequeueState(count=count, requeue_at=until))
            draft.evict("AdmissionCheck", f"Evicted due to {_answers(retried)}")
        return draft.holds(EVICTED) or draft.holds(DEACTIVATION_TARGET)

    def _obey_queues(self) -> bool:
        """Draining stops what runs. Any stop or deletion takes back a reservation that has not started."""
        draft = self._draft
        if draft.holds(ADMITTED):
            if self._local_queue.stop_policy == "HoldAndDrain":
                draft.evict("LocalQueueStopped", "The LocalQueue is stopped")
            elif self._queue and self._queue.spec.stop_policy == "HoldAndDrain":
                draft.evict("ClusterQueueStopped", "The ClusterQueue is stopped")
            return draft.holds(EVICTED)
        if blocker := takes_back_reservations(self._local_queue, self._queue):
            draft.release(blocker.reason, blocker.message)
        return blocker is not None

    def _give_up_on_pods(self, rules: WaitForPodsReady, cause: str) -> None:
        draft, strategy = self._draft, rules.requeuing_strategy
        count = ((draft.status.requeue_state and draft.status.requeue_state.count) or 0) + 1
        if strategy.backoff_limit_count is not None and count > strategy.backoff_limit_count:
            draft.set(DEACTIVATION_TARGET, True, "RequeuingLimitExceeded", "running out of requeuing retries")
            return
        wait = strategy.backoff_base_seconds
        if count > 1:  # as in Kueue, the first wait is not capped
            wait = min(wait * 2 ** min(count - 1, 32), strategy.backoff_max_seconds)
        until = self._clock.about(wait, f"{draft.workload.key} {count}")
        draft.change(requeue_state=RequeueState(count=count, requeue_at=until))
        draft.evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {draft.workload.key}", cause)


def _retry_time(check: AdmissionCheckState) -> datetime:
    return after(check.last_transition_time, timedelta(seconds=check.requeue_after_seconds or 0))


def _answers(checks: list[AdmissionCheckState]) -> str:
    named = "; ".join(f'"{check.name}" ({check.message})' if check.message else f'"{check.name}"' for check in checks)
    return f"AdmissionCheck in {checks[0].state} state: {named}"
