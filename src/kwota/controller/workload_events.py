"""The Events and log lines that tell what has happened to a Workload, from its stored versions."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import structlog

from kwota.api.dependencies import DEPENDENCY_FAILED, DEPENDENCY_MISSING
from kwota.api.meta import Condition
from kwota.api.slices import REPLACED
from kwota.api.status import is_on_hold, waiting_since
from kwota.api.stored_messages import preemptor_uid
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    Workload,
)
from kwota.engine.messages import Warn
from kwota.kube.events import Recorder
from kwota.kube.resources import WORKLOADS, Resource

_LOGGED = (QUOTA_RESERVED, ADMITTED, EVICTED, REQUEUED, DEACTIVATION_TARGET, FINISHED)
_TOLD_DEACTIVATIONS = ("MaximumExecutionTimeExceeded", DEPENDENCY_FAILED, DEPENDENCY_MISSING)

log = structlog.get_logger()


class _Event(NamedTuple):
    reason: str
    note: str
    warning: bool = False


class WorkloadEvents:
    """Listens to the stored Workloads, so it tells only of what has really been written."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._by_uid: dict[str, Workload] = {}

    def changed(self, before: Workload | None, after: Workload | None) -> None:
        if after:
            self._by_uid[after.metadata.uid] = after
        elif before:
            self._by_uid.pop(before.metadata.uid, None)
        if before and after:
            self._tell(before, after)

    def _tell(self, before: Workload, after: Workload) -> None:
        key, uid = after.key, after.metadata.uid
        for condition in _turned(before, after):
            is_preemption = condition.holds and PREEMPTED in (condition.type, condition.reason)
            preemptor = self._by_uid.get(preemptor_uid(after)) if is_preemption else None
            if condition.type in _LOGGED:
                log.info(
                    f"{condition.type}={condition.status}",
                    workload=key,
                    reason=condition.reason,
                    message=condition.message,
                    **({"job": after.job_key, "preemptor": preemptor.job_key} if preemptor else {}),
                )
            if condition.type == PREEMPTED and preemptor:
                self._tell_both(after, preemptor, condition)
            elif event := _event(condition, before, after):
                note = _naming(preemptor, event.note) if preemptor else event.note
                self._recorder.record(WORKLOADS, key, uid, event.reason, note, warning=event.warning)

    def _tell_both(self, victim: Workload, preemptor: Workload, preempted: Condition) -> None:
        """Scripts match the beginning of each note, after which Kueue's go on with a semicolon too."""
        note = _naming(preemptor, preempted.message)
        self._recorder.record(WORKLOADS, victim.key, victim.metadata.uid, PREEMPTED, note)
        if job := victim.metadata.controller:  # where its owner looks
            self._recorder.record(
                Resource(job.api_version, job.kind, plural=""), victim.job_key, job.uid, PREEMPTED, note
            )
        place = f" in ClusterQueue {victim.status.admission.cluster_queue}" if victim.status.admission else ""
        note = f"Preempted workload {victim.key} (UID: {victim.metadata.uid}){place}; preemptee job: {victim.job_key}"
        uid = preemptor.metadata.uid
        self._recorder.record(WORKLOADS, preemptor.key, uid, "PreemptedWorkload", note, related=victim.key)


def record_warning(recorder: Recorder, warning: Warn) -> None:
    """One about a Workload goes to its job too, where its owner looks."""
    about = warning.about
    targets = [(Resource.of(about), about.key, about.metadata.uid)]
    if isinstance(about, Workload) and (job := about.metadata.controller):
        targets.append((Resource(job.api_version, job.kind, plural=""), about.job_key, job.uid))
    for target in targets:
        recorder.record(*target, warning.reason, warning.message, warning=True, related=warning.subject)


def _naming(preemptor: Workload, note: str) -> str:
    return f"{note}; preemptor job: {preemptor.job_key}"


def _turned(before: Workload, after: Workload) -> Iterator[Condition]:
    """A new message alone is no news: the condition shows it."""
    for condition in after.status.conditions:
        old = before.condition(condition.type)
        if old is None or (old.status, old.reason) != (condition.status, condition.reason):
            yield condition


def _event(condition: Condition, before: Workload, after: Workload) -> _Event | None:
    kind, admission = condition.type, after.status.admission
    if not condition.holds:
        return _waiting(condition, before, after) if kind == QUOTA_RESERVED else None
    if kind == QUOTA_RESERVED and admission:
        waited = _seconds(waiting_since(after), condition)
        note = f"Quota reserved in ClusterQueue {admission.cluster_queue}, wait time since queued was {waited}s"
        return _Event(kind, note)
    if kind == ADMITTED and admission and (reserved := after.condition(QUOTA_RESERVED)):
        waited = _seconds(reserved.last_transition_time, condition)
        note = f"Admitted by ClusterQueue {admission.cluster_queue}, wait time since reservation was {waited}s"
        return _Event(kind, note)
    if kind == EVICTED:
        return _Event(f"EvictedDueTo{condition.reason}", condition.message)
    if kind == FINISHED and condition.reason == REPLACED:
        return _Event(REPLACED, condition.message)
    if kind == PREEMPTED:
        return _Event(kind, condition.message)
    if kind == DEACTIVATION_TARGET and condition.reason == "AdmissionCheck":
        return _Event("AdmissionCheckRejected", f"Deactivated due to {condition.message}", warning=True)
    if kind == DEACTIVATION_TARGET and condition.reason in _TOLD_DEACTIVATIONS:
        return _Event(condition.reason, condition.message, warning=True)
    return None


def _waiting(condition: Condition, before: Workload, after: Workload) -> _Event | None:
    old = before.condition(QUOTA_RESERVED)
    if condition.reason == "AdmissionGated":
        return _Event(condition.reason, condition.message)
    if old and old.reason == "AdmissionGated":
        return _Event("AdmissionGateCleared", "No gate holds the Workload back any more")
    if after.holds(FINISHED) or (old and old.holds) or is_on_hold(after):
        return None
    return _Event("Pending", condition.message, warning=True)


def _seconds(since: datetime | None, condition: Condition) -> int:
    return max(0, round((condition.last_transition_time - since).total_seconds())) if since else 0
