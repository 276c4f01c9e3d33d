"""Words for a Workload on a MultiKueue manager. They go by what is stored there, since no worker can be asked."""

import shlex
from datetime import datetime

from kwota.api.status import Phase, phase_of
from kwota.api.worker_notes import WorkerNote, WorkerState, notes_of, outage_of
from kwota.api.workload import Workload
from kwota.explain.answers import Cause
from kwota.explain.phrases import sentence, when
from kwota.offline.wording import some_of

AWAITING_WORKER, NO_WORKER_CAN = "AwaitingWorker", "NoWorkerCanAdmit"

_REMEDIES = {
    WorkerState.UNREACHABLE: "An administrator sees why with: kubectl describe multikueuecluster {worker}",
    WorkerState.REFUSED: "Once the cause is gone on {worker}, it is asked again by itself.",
}
_WORKERS_OWN_ANSWER = (
    "To learn what would help on a worker, ask it through your own context for that cluster: "
    "kwota explain {workload.name} -n {workload.namespace} --context {worker}"
)
_HAS_THE_OFFER = (WorkerState.ASKED, WorkerState.PENDING, WorkerState.SHUT_OUT, WorkerState.QUOTA_RESERVED)


def worker_notes(workload: Workload) -> list[WorkerNote]:
    """Of each worker that has not taken it, or else of an outage of its own. Nominations are newer than any note."""
    if workload.status.cluster_name:
        return [outage] if phase_of(workload) is not Phase.FINISHED and (outage := outage_of(workload)) else []
    if phase_of(workload) is not Phase.QUOTA_RESERVED:
        return []
    stored = notes_of(workload)
    notes = {each.worker: each for each in stored.workers} if stored else {}
    for worker in workload.status.nominated_cluster_names:
        if worker not in notes or notes[worker].state is WorkerState.NOT_ASKED:
            notes[worker] = WorkerNote(worker, WorkerState.ASKED)
    return list(notes.values())


def awaiting_worker(workload: Workload, now: datetime) -> Cause:
    notes, stored = worker_notes(workload), notes_of(workload)
    details = [sentence(f"Worker {each.worker} {_predicate(each, now)}") for each in notes]
    if stored:
        details.append(f"That was noted at {when(stored.written, now)}.")
    else:
        details += [] if notes else ["No worker has been asked yet."]
        details.append("The manager has noted no reasons yet. That takes 10 seconds, and Kueue notes none.")
    remedies = [_REMEDIES[each.state].format(worker=each.worker) for each in notes if each.state in _REMEDIES]
    if worker := next((each.worker for each in notes if each.state in _HAS_THE_OFFER), None):
        remedies.append(_WORKERS_OWN_ANSWER.format(workload=workload.metadata, worker=shlex.quote(worker)))
    if notes and all(each.state in (WorkerState.SHUT_OUT, WorkerState.REFUSED) for each in notes):
        summary = "It holds quota on the manager, but no worker can admit it as things stand."
        return Cause(NO_WORKER_CAN, summary, details, remedies)
    summary = "It has quota on the manager, and waits for a worker to admit it."
    return Cause(AWAITING_WORKER, summary, details, remedies or ["It starts once a worker admits it."])


def whereabouts(workload: Workload, now: datetime) -> list[str]:
    """For one that has, or had, a worker."""
    if not (worker := workload.status.cluster_name):
        return []
    if phase_of(workload) is Phase.FINISHED:
        return [f"It ran on worker {worker}."]
    lines = [f"It is on worker {worker}, and so are its pods."]
    if outage := outage_of(workload):
        lines.append(f"That worker {_predicate(outage, now)}.")
        lines.append("If that lasts for multiKueue.workerLostTimeout, the job starts over on another.")
    return lines


def _predicate(note: WorkerNote, now: datetime) -> str:
    match note.state:
        case WorkerState.NOT_ASKED:
            return "has not been asked yet"
        case WorkerState.UNREACHABLE:
            return f"has been unreachable since {when(note.since, now)}" if note.since else "is unreachable"
        case WorkerState.REFUSED:
            return f"refuses it: {note.message}"
        case WorkerState.ASKED:
            return "has been asked"
        case WorkerState.PENDING:
            return f"has not admitted it: {note.message or note.reason}"
        case WorkerState.SHUT_OUT:
            return f"cannot admit it: {note.message or note.reason}"
        case WorkerState.QUOTA_RESERVED:
            awaited = f"its AdmissionCheck {some_of(note.checks)}" if note.checks else "nodes"
            return f"has given it quota, and waits for {awaited}"
