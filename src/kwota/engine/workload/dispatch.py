"""How what MultiKueue reports shows in a Workload's status."""

from collections.abc import Mapping

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.queues import AdmissionCheck
from kwota.api.reports import (
    Answer,
    CheckAnswered,
    DispatchFailed,
    DispatchReport,
    WorkerChosen,
    WorkerLeft,
    WorkersNominated,
)
from kwota.api.status import Phase, dispatch_of, holds_quota, phase_of
from kwota.api.workload import ADMITTED, AdmissionCheckState
from kwota.engine.workload.checks import note_answer
from kwota.engine.workload.draft import Draft

_LONGEST_WAIT = 300


def note_dispatch(draft: Draft, report: DispatchReport) -> None:
    """One that an unsaved decision has overtaken is dropped, so a worker is chosen once for each reservation."""
    workload = draft.result()
    if not holds_quota(workload) or dispatch_of(workload) != report.dispatch:
        return
    phase, chosen = phase_of(workload), draft.status.cluster_name
    is_open = phase is Phase.QUOTA_RESERVED and not chosen
    match report:
        case WorkersNominated() if is_open and report.workers != draft.status.nominated_cluster_names:
            draft.change(nominated_cluster_names=report.workers)
        case WorkerChosen() if is_open and report.worker in draft.status.nominated_cluster_names:
            _choose(draft, report)
        case DispatchFailed() if phase is not Phase.STOPPING:
            _fail(draft, report)
        case WorkerLeft() if chosen:
            draft.change(cluster_name=None)


def is_undispatchable(draft: Draft, checks: Mapping[str, AdmissionCheck]) -> bool:
    """MultiKueue has rejected it before any start."""
    rejecting = (checks.get(each.name) for each in draft.status.admission_checks if each.state == "Rejected")
    is_rejected = any(each and each.spec.controller_name == keys.MULTIKUEUE_CONTROLLER for each in rejecting)
    return is_rejected and not draft.holds(ADMITTED)


def _choose(draft: Draft, report: WorkerChosen) -> None:
    check, admission = _listed(draft, report.check), draft.status.admission
    if admission is None or check is None or check.state != "Pending":
        return
    _answer(draft, check, Answer("Ready", f'The workload was admitted on "{report.worker}"'))
    placed_by_the_worker = tuple(
        replace(given, delayed_topology_request="Ready") if given.delayed_topology_request else given
        for given in admission.pod_set_assignments
    )
    admission = replace(admission, pod_set_assignments=placed_by_the_worker)
    draft.change(cluster_name=report.worker, nominated_cluster_names=(), admission=admission)


def _fail(draft: Draft, report: DispatchFailed) -> None:
    if (check := _listed(draft, report.check)) is None:
        draft.evict("AdmissionCheck", report.message)
    elif report.for_good:
        _answer(draft, check, Answer("Rejected", report.message))
    elif check.state != "Rejected":
        wait = min(2 ** min(check.retry_count or 0, 10) - 1, _LONGEST_WAIT)  # or a job that cannot start would spin
        _answer(draft, check, Answer("Retry", report.message, wait or None))


def _listed(draft: Draft, name: str) -> AdmissionCheckState | None:
    return next((check for check in draft.status.admission_checks if check.name == name), None)


def _answer(draft: Draft, check: AdmissionCheckState, answer: Answer) -> None:
    note_answer(draft, CheckAnswered(draft.workload.key, check.name, answer, check.state, draft.holds(ADMITTED)))
