"""What a manager stores on a Workload about its workers, for those who have no credentials there."""

from datetime import datetime
from enum import StrEnum

import msgspec

from kwota.api.annotations import WORKER_NOTES
from kwota.api.meta import Model
from kwota.api.status import dispatch_of
from kwota.api.workload import Workload


class WorkerState(StrEnum):
    """Why a worker has not taken a Workload."""

    NOT_ASKED = "NotAsked"
    UNREACHABLE = "Unreachable"
    REFUSED = "Refused"
    ASKED = "Asked"  # and it has said nothing yet
    PENDING = "Pending"
    SHUT_OUT = "ShutOut"  # pending, until somebody changes the job or its queue there
    QUOTA_RESERVED = "QuotaReserved"


class WorkerNote(Model, frozen=True):
    """`reason` and `message` are the worker's own. They name nothing of another namespace."""

    worker: str
    state: WorkerState
    since: datetime | None = None  # of an outage
    reason: str = ""
    message: str = ""
    checks: tuple[str, ...] = ()  # that it has yet to pass there


class WorkerNotes(Model, frozen=True):
    """The annotation's value, as JSON."""

    dispatch: str
    written: datetime
    workers: tuple[WorkerNote, ...]


def notes_of(workload: Workload) -> WorkerNotes | None:
    """None unless they are about its present quota reservation."""
    try:
        notes = msgspec.json.decode(workload.metadata.annotations[WORKER_NOTES], type=WorkerNotes)
    except (KeyError, msgspec.DecodeError):
        return None
    times = notes.written, *(each.since for each in notes.workers if each.since)
    is_sound = all(each.tzinfo and 1970 <= each.year < 9999 for each in times)
    return notes if is_sound and notes.dispatch == dispatch_of(workload) else None


def outage_of(workload: Workload) -> WorkerNote | None:
    """Of the worker that it runs on."""
    notes, worker = notes_of(workload), workload.status.cluster_name
    outages = (each for each in notes.workers if each.state is WorkerState.UNREACHABLE) if notes else ()
    return next((each for each in outages if each.worker == worker), None)
