"""How what a job reports shows in its Workload's status."""

from kwota.api.config import Configuration
from kwota.api.reports import JobCondition, JobFinished, JobOnHold, JobStopped, PodsReadiness, PodsReclaimed, Report
from kwota.api.status import ON_HOLD, is_on_hold
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED
from kwota.engine.workload.draft import Draft


def apply_report(draft: Draft, report: Report, config: Configuration) -> None:
    if draft.holds(FINISHED):
        return
    match report:
        case JobFinished():
            draft.set(FINISHED, True, report.reason, report.message)
        case JobStopped():
            if draft.holds(EVICTED) and draft.status.admission:
                draft.finish_eviction()
        case PodsReadiness():
            if config.wait_for_pods_ready:
                draft.set_readiness(_readiness(draft, report.ready))
        case PodsReclaimed():
            if config.enabled("ReclaimablePods") and report.pods != draft.status.reclaimable_pods:
                draft.change(reclaimable_pods=report.pods)
        case JobOnHold(held=True):
            if not is_on_hold(draft.result()):
                draft.release(ON_HOLD, "The job is on hold")
        case JobOnHold():
            if is_on_hold(draft.result()):
                draft.set(QUOTA_RESERVED, False, "Pending", "The job is no longer on hold")
        case JobCondition():
            draft.set(report.type, report.holds, report.reason, report.message)


def _readiness(draft: Draft, ready: bool) -> str:
    if not draft.holds(ADMITTED):
        return "WaitForStart"
    before = draft.conditions.get(PODS_READY)
    if ready:
        return "Recovered" if before and before.reason in ("WaitForRecovery", "Recovered") else "Started"
    return "WaitForRecovery" if before and (before.holds or before.reason == "WaitForRecovery") else "WaitForStart"
