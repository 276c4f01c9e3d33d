"""When to note on a Workload why its workers have not taken it. A job that starts promptly costs no write."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from kwota.api.status import dispatch_of, holds_quota
from kwota.api.stored_messages import is_shut_out, is_too_large, preemptor_in
from kwota.api.worker_notes import WorkerNote, WorkerNotes, WorkerState, notes_of, outage_of
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.checks.multikueue.job import FleetJob

PROMPTLY = timedelta(seconds=10)  # before the first write, and between two
REWORDING = timedelta(minutes=10)  # a message may hold figures that change with every job there
SHORT_OUTAGE = timedelta(seconds=30)  # it is not worth a write for each job of the worker
_LONGEST_MESSAGE = 400


class StoreNotes(NamedTuple):
    """The annotation's new value, on condition that the Workload is still as given."""

    workload: Workload
    value: str


class NoteSteps:
    """Ask again whenever `ManagerSteps` is, and at `again_at`."""

    def __init__(self, job: FleetJob) -> None:
        self._job, self._facts = job, job.facts
        self.writes: list[StoreNotes] = []
        self.again_at: datetime | None = None
        for workload in filter(holds_quota, job.workloads):
            if worker := workload.status.cluster_name:
                self._on_its_worker(workload, worker)
            elif self._has_waited(workload) and job.is_ready_to_offer(workload) and job.is_wanted(workload):
                self._waiting(workload)

    def _has_come(self, moment: datetime) -> bool:
        if moment > self._job.now:
            self.again_at = min(moment, self.again_at or moment)
        return moment <= self._job.now

    def _store(self, workload: Workload, workers: tuple[WorkerNote, ...]) -> None:
        notes = WorkerNotes(dispatch_of(workload), self._job.now.replace(microsecond=0), workers)
        self.writes.append(StoreNotes(workload, msgspec.json.encode(notes).decode()))

    def _on_its_worker(self, workload: Workload, worker: str) -> None:
        if outage_of(workload):
            if worker in self._facts.connected:
                self._store(workload, ())
        elif (since := self._facts.unreachable_since(worker)) and self._has_come(since + SHORT_OUTAGE):
            self._store(workload, (_outage(worker, since),))

    def _has_waited(self, workload: Workload) -> bool:
        reserved = workload.condition(QUOTA_RESERVED)
        return reserved is None or self._has_come(reserved.last_transition_time + PROMPTLY)

    def _waiting(self, workload: Workload) -> None:
        stored = notes_of(workload)
        old = stored.workers if stored else ()
        known = {each.worker: each for each in old}
        new = tuple(self._note(workload, name, known.get(name)) for name in self._job.workers_allowed(workload))
        is_news = list(map(_gist, new)) != list(map(_gist, old))
        if new != old and (not stored or self._has_come(stored.written + (PROMPTLY if is_news else REWORDING))):
            self._store(workload, new)

    def _note(self, workload: Workload, worker: str, known: WorkerNote | None) -> WorkerNote:
        if worker not in self._facts.connected:
            since = self._facts.unreachable_since(worker)
            if known and not (since and known.since is None and self._has_come(since + SHORT_OUTAGE)):
                return known
            if since:
                return _outage(worker, since)
        if worker not in workload.status.nominated_cluster_names:
            return WorkerNote(worker, WorkerState.NOT_ASKED)
        if offer := self._job.offer_of(workload, worker):
            return _from_offer(worker, offer)
        if refusal := self._job.refusal_by(worker):
            return WorkerNote(worker, WorkerState.REFUSED, message=refusal.message)
        is_asked_again = known is not None and known.state is WorkerState.REFUSED
        return known if known and is_asked_again else WorkerNote(worker, WorkerState.ASKED)


def _gist(note: WorkerNote) -> object:
    return note.worker, note.state, note.reason, note.checks


def _outage(worker: str, since: datetime) -> WorkerNote:
    return WorkerNote(worker, WorkerState.UNREACHABLE, since.replace(microsecond=0))


def _from_offer(worker: str, offer: Workload) -> WorkerNote:
    if holds_quota(offer):
        checks = tuple(each.name for each in offer.status.admission_checks if each.state != "Ready")
        return WorkerNote(worker, WorkerState.QUOTA_RESERVED, checks=checks)
    if (condition := offer.condition(QUOTA_RESERVED)) is None:
        return WorkerNote(worker, WorkerState.ASKED)
    # A preemption's message has the UIDs of the preemptor, which may be anybody's.
    message = "it was preempted there" if preemptor_in(condition.message) else condition.message
    state = WorkerState.SHUT_OUT if is_shut_out(offer) or is_too_large(offer) else WorkerState.PENDING
    return WorkerNote(worker, state, reason=condition.reason, message=message[:_LONGEST_MESSAGE])
