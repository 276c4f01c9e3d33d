"""How what a job reports shows in its Workload's status."""

from datetime import datetime, timedelta

from kwota.api.config import Configuration
from kwota.api.reports import (
    CheckAnswered,
    DispatchFailed,
    JobCondition,
    JobFinished,
    JobOnHold,
    JobStopped,
    PodsReadiness,
    PodsReclaimed,
    Report,
    StartRefused,
    WorkerChosen,
    WorkerLeft,
    WorkersNominated,
)
from kwota.api.status import ON_HOLD, START_REFUSED, Phase, is_on_hold, phase_of
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, RequeueState
from kwota.engine.workload.checks import note_answer
from kwota.engine.workload.dispatch import note_dispatch
from kwota.engine.workload.draft import Draft

_FIRST_WAIT, _LONGEST_WAIT = timedelta(seconds=10), timedelta(hours=1)
_HEAD_START = timedelta(seconds=2)


def apply_report(draft: Draft, report: Report, config: Configuration) -> None:
    if draft.holds(FINISHED):
        return
    match report:
        case JobFinished():
            if report.stopped and draft.holds(EVICTED) and draft.status.admission:
                draft.finish_eviction(for_good=True)
            draft.set(FINISHED, True, report.reason, report.message)
        case JobStopped():
            if draft.holds(EVICTED) and draft.status.admission:
                draft.finish_eviction()
                let_the_blocked_go_first(draft, config)
        case StartRefused():
            if phase_of(draft.result()) is Phase.ADMITTED:
                wait = min(_FIRST_WAIT * 2 ** min(draft.evictions(START_REFUSED), 20), _LONGEST_WAIT)
                _back_off_until(draft, draft.now + wait)
                draft.evict(START_REFUSED, f"The API server refused to start the job: {report.message}")
        case PodsReadiness():
            if config.wait_for_pods_ready:
                draft.set_readiness(_readiness(draft, report.ready))
        case PodsReclaimed():
            is_heeded = config.enabled("ReclaimablePods") or draft.status.cluster_name  # so a worker tells of a shrink
            if is_heeded and report.pods != draft.status.reclaimable_pods:
                draft.change(reclaimable_pods=report.pods)
        case JobOnHold(held=True):
            if not is_on_hold(draft.result()):
                draft.release(ON_HOLD, "Job is on hold")
        case JobOnHold():
            if is_on_hold(draft.result()):
                draft.set(QUOTA_RESERVED, False, "Pending", "The job is no longer on hold")
        case JobCondition():
            draft.set(report.type, report.holds, report.reason, report.message)
        case CheckAnswered():
            note_answer(draft, report)
        case WorkersNominated() | WorkerChosen() | DispatchFailed() | WorkerLeft():
            note_dispatch(draft, report)


def _back_off_until(draft: Draft, moment: datetime) -> None:
    state = draft.status.requeue_state
    draft.change(requeue_state=RequeueState(count=state.count if state else None, requeue_at=moment))


def let_the_blocked_go_first(draft: Draft, config: Configuration) -> None:
    """If its pods took longer to stop than its back-off lasts, it would block them again at once."""
    rules, state, soonest = config.wait_for_pods_ready, draft.status.requeue_state, draft.now + _HEAD_START
    timed_out = draft.holds(EVICTED) and draft.conditions[EVICTED].reason == "PodsReadyTimeout"
    if rules and rules.block_admission and timed_out and state and state.requeue_at and state.requeue_at <= draft.now:
        _back_off_until(draft, soonest)


def _readiness(draft: Draft, ready: bool) -> str:
    if not draft.holds(ADMITTED):
        return "WaitForStart"
    before = draft.conditions.get(PODS_READY)
    if ready:
        return "Recovered" if before and before.reason in ("WaitForRecovery", "Recovered") else "Started"
    return "WaitForRecovery" if before and (before.holds or before.reason == "WaitForRecovery") else "WaitForStart"
