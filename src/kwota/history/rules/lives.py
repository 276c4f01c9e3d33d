"""Brings a job's record up to a new version of one of its Workloads. It goes only by what Kueue writes too."""

import uuid
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.dependencies import Ending, dependencies_of, ending_of
from kwota.api.meta import Condition, ObjectMeta
from kwota.api.names import plain
from kwota.api.quantity import amounts_of
from kwota.api.slices import despite_a_shrink, name_on_pods
from kwota.api.status import admitted_count, admitted_pods, holds_quota, withheld
from kwota.api.stored_messages import last_preemptor
from kwota.api.users import UserRecords, user_of
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED, REQUEUED, Admission, Workload
from kwota.history.rules.records import (
    FOREVER,
    Eviction,
    HeldSize,
    Holdings,
    JobRecord,
    JobWait,
    RecordedState,
    RecordedUser,
    Reservation,
    Track,
    WaitCause,
)

_DEFAULTS = Configuration()
_MOST_CAUSES = 8  # of one wait
_LONGEST_MESSAGE = 400
_LONGEST_NAME = 253
_OUTCOMES = {Ending.SUCCEEDED: RecordedState.SUCCEEDED, Ending.DELETED: RecordedState.DELETED}


class Sighting(NamedTuple):
    """When a version was seen, and the time to give a change that bears none. After an outage the two differ."""

    now: int
    undated: int

    def of_deletion(self, meta: ObjectMeta) -> int:
        """An object with a finalizer tells when its deletion began, and it was not gone before then."""
        began = int(meta.deletion_timestamp.timestamp()) if meta.deletion_timestamp else 0
        return max(self.undated, min(began, self.now))


class UserRule(NamedTuple):
    """`guarded_since` is None where Kwota's webhooks do not guard the annotation."""

    guarded_since: datetime | None = None
    label: str = ""

    def user_of(self, workload: Workload) -> RecordedUser:
        if self.guarded_since and (name := UserRecords(self.guarded_since).user_of(workload.metadata)):
            return RecordedUser(as_name(name))
        name = workload.metadata.labels.get(self.label, "")
        return RecordedUser(name, unverified=bool(name))


def as_name(text: str) -> str:
    """Text that nothing has validated, made fit for an indexed column."""
    return plain(text)[:_LONGEST_NAME]


def job_id(workload: ObjectMeta) -> str:
    """The same for all the Workloads of one job. The namespace and the user are in it: anybody may name any owner."""
    owner = workload.controller
    group = workload.annotations.get(keys.COMPONENT_INDEX, "")
    parts = workload.namespace, owner.uid if owner else workload.uid, group, user_of(workload)
    return uuid.uuid5(uuid.NAMESPACE_OID, "/".join(parts)).hex


def observe(job: JobRecord, workload: Workload, seen: Sighting, users: UserRule) -> None:
    """Versions must come in order, but any may be missing or come twice. A ValueError leaves the job as it was."""
    meta, admission = workload.metadata, workload.status.admission
    holdings = holdings_of(workload, admission) if admission else {}
    track = job.tracks.get(meta.uid)
    if track is None:
        created = int(meta.creation_timestamp.timestamp()) if meta.creation_timestamp else seen.undated
        track = Track(meta.name, _chain(job, workload), created, created)
        job.tracks[meta.uid] = track
        job.user = job.user if job.user.name else users.user_of(workload)
    elif track.end != FOREVER:
        return
    owner = meta.controller
    job.name, job.kind = as_name(workload.job_key.partition("/")[2]), as_name(owner.kind) if owner else Workload.kind
    job.local_queue, job.priority = workload.spec.queue_name, workload.spec.priority or 0
    _Update(track, workload, seen).apply(holdings)


def observe_deletion(job: JobRecord, workload: ObjectMeta, seen: Sighting) -> None:
    track = job.tracks.get(workload.uid)
    if track and track.end == FOREVER:
        _end(track, max(track.changed, seen.of_deletion(workload)), RecordedState.DELETED, "")


def outcome_of(finished: Workload) -> RecordedState:
    return _OUTCOMES.get(ending_of(finished) or Ending.FAILED, RecordedState.FAILED)


def _chain(job: JobRecord, workload: Workload) -> str:
    replaced = workload.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR, "").partition("/")[2]
    return next((each.chain for each in job.tracks.values() if each.name == replaced), name_on_pods(workload))


def holdings_of(workload: Workload, admission: Admission) -> Holdings:
    """The admitted amounts, less those of pods that are done or that the job has shrunk by."""
    done = {each.name: each.count for each in workload.status.reclaimable_pods}
    live = despite_a_shrink(
        {each.name: each.count - done.get(each.name, 0) for each in workload.spec.pod_sets}, workload
    )
    holdings: Holdings = {}
    for given in admission.pod_set_assignments:
        admitted = admitted_count(workload, given)
        pods = max(0, min(admitted, live.get(given.name, admitted)))
        for resource, whole in amounts_of(given.resource_usage).items():
            amount = whole * pods // admitted if admitted else whole
            if amount > 0 and resource in given.flavors:
                amounts, name = holdings.setdefault(given.flavors[resource], {}), as_name(resource)
                amounts[name] = amounts.get(name, 0) + amount
    return holdings


def _end(track: Track, at: int, outcome: RecordedState, reason: str) -> None:
    for reservation in track.reservations[-1:]:
        reservation.end = min(reservation.end, at)
    track.waits[-1].end = min(track.waits[-1].end, at)
    track.end, track.changed, track.outcome, track.reason = at, at, outcome, reason


class _Update:
    """One version of a Workload, applied to its track."""

    def __init__(self, track: Track, workload: Workload, seen: Sighting) -> None:
        self.track, self.workload, self.seen = track, workload, seen
        self.reserved = workload.condition(QUOTA_RESERVED)
        self.finished = self._true(FINISHED)
        # A finished Workload keeps its admission, so a job that is first seen finished is recorded whole.
        is_reserved = self.reserved is None or self.reserved.holds
        self.admission = workload.status.admission if is_reserved else None
        self.stamp = int(self.reserved.last_transition_time.timestamp()) if self.reserved else 0
        self.ran = workload.status.accumulated_past_execution_time_seconds or 0
        self.evictions: dict[str, int] = {}
        for each in workload.status.scheduling_stats.evictions if workload.status.scheduling_stats else ():
            self.evictions[each.reason] = self.evictions.get(each.reason, 0) + each.count

    def apply(self, holdings: Holdings) -> None:
        track = self.track
        if not track.reservations and not track.waits:
            self._begin_wait(track.created)
        current = self._current()
        if current is None:
            self._leave_out_unseen_runs(self.ran - track.ran)
        elif not self._continues(current):
            self._release(current)
        if self.admission:
            self._hold(self.admission, holdings)
        elif not self.finished:
            self._wait()
        elif current is None:  # one write may bring both the cause and the end
            self._note_cause()
        if self.finished:
            _end(track, self._advance(self._time_of(self.finished)), outcome_of(self.workload), self.finished.reason)
        track.evictions, track.ran = self.evictions, self.ran

    def _true(self, kind: str) -> Condition | None:
        return self.workload.condition(kind) if self.workload.holds(kind) else None

    def _current(self) -> Reservation | None:
        return next((each for each in self.track.reservations[-1:] if each.end == FOREVER), None)

    def _time_of(self, condition: Condition | None) -> int:
        """Whoever may write a status may write any time, but none is believed to lie ahead."""
        if condition:
            return min(int(condition.last_transition_time.timestamp()), self.seen.now)
        return min(self.seen.undated, self._time_of(self.finished)) if self.finished else self.seen.undated

    def _advance(self, moment: int) -> int:
        self.track.changed = max(self.track.changed, moment)
        return self.track.changed

    def _continues(self, current: Reservation) -> bool:
        if self.admission is None:
            return False
        return (current.stamp, current.cluster_queue) == (self.stamp, self.admission.cluster_queue)

    def _release(self, current: Reservation) -> None:
        new = [reason for reason, count in self.evictions.items() if count > self.track.evictions.get(reason, 0)]
        missed = sum(self.evictions.values()) - sum(self.track.evictions.values())
        was_next = missed <= (0 if current.eviction else 1)  # no other run lies between that one and this version
        if self.admission is None and was_next:
            end = self._time_of(self.reserved if self.reserved and not self.reserved.holds else None)
        elif was_next and current.admitted is not None and self.ran > self.track.ran:
            end = min(current.admitted + self.ran - self.track.ran, self._time_of(self.reserved))
        else:
            end = min(self.seen.undated, self._time_of(self.reserved))
        current.end = self._advance(end)
        if current.eviction is None and was_next and (evicted := self._true(EVICTED)) and self.admission is None:
            current.eviction = self._eviction(min(current.end, self._time_of(evicted)), evicted.reason)
        elif current.eviction is None and new:
            current.eviction = self._eviction(current.end, new[0], names_preemptor=was_next)
        self._begin_wait(current.end)
        if not was_next:
            self._leave_out_unseen_runs(self.ran - self.track.ran - (current.end - current.start))

    def _leave_out_unseen_runs(self, seconds: int) -> None:
        """The status counts the time of runs that came and went in a gap. It was not spent waiting."""
        wait = self.track.waits[-1]
        if seconds > 0 and self.reserved and (turned := self._time_of(self.reserved)) > wait.start:
            wait.end = max(wait.start, turned - seconds)
            self._begin_wait(self._advance(turned))

    def _eviction(self, at: int, reason: str, names_preemptor: bool = True) -> Eviction:
        preemptor = last_preemptor(self.workload) if reason == PREEMPTED and names_preemptor else None
        return Eviction(max(at, self.track.reservations[-1].start), reason, as_name(preemptor.uid) if preemptor else "")

    def _hold(self, admission: Admission, holdings: Holdings) -> None:
        current = self._current()
        if current is None:
            start = self.track.waits[-1].end = self._advance(self._time_of(self.reserved))
            current = Reservation(
                self.stamp, admission.cluster_queue, [HeldSize(start, holdings)], pods=admitted_pods(self.workload)
            )
            self.track.reservations.append(current)
            if self.finished:  # its pods are all reclaimable by now, which says nothing of the time that it ran
                current.sizes = [HeldSize(start, holdings_of(_before_any_pod_ended(self.workload), admission))]
        elif holdings != current.sizes[-1].holdings and holds_quota(self.workload):
            current.sizes.append(HeldSize(self._advance(self.seen.undated), holdings))
        if worker := self.workload.status.cluster_name:  # it is cleared before the quota is released
            current.worker = as_name(worker)
        if current.admitted is None and (admitted := self._true(ADMITTED)):
            current.admitted = max(current.start, self._time_of(admitted))
        if current.eviction is None and (evicted := self._true(EVICTED)):
            current.eviction = self._eviction(self._time_of(evicted), evicted.reason)

    def _begin_wait(self, start: int) -> None:
        self.track.waits.append(JobWait(start, self.workload.spec.queue_name, held=self._is_held()))

    def _wait(self) -> None:
        wait = self.track.waits[-1]
        if (wait.held, wait.local_queue) != (self._is_held(), self.workload.spec.queue_name):
            wait.end = self._advance(self.seen.undated)
            self._begin_wait(wait.end)
        self._note_cause()

    def _note_cause(self) -> None:
        if self.reserved and not self.reserved.holds:
            cause = WaitCause(self.reserved.reason, self.reserved.message[:_LONGEST_MESSAGE])
            causes = self.track.waits[-1].causes
            if cause not in causes:
                causes[_MOST_CAUSES - 1 :] = [cause]

    def _is_held(self) -> bool:
        workload, requeued = self.workload, self.workload.condition(REQUEUED)
        if self.admission:
            return False
        is_backing_off = requeued is not None and not requeued.holds
        awaits_a_job = not all(each.is_met for each in dependencies_of(workload))
        return is_backing_off or awaits_a_job or withheld(workload, _DEFAULTS) is not None


def _before_any_pod_ended(workload: Workload) -> Workload:
    return replace(workload, status=replace(workload.status, reclaimable_pods=()))
