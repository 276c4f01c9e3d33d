"""What a stored Job or Workload tells of its own run. A snapshot and kubectl's output are both replayed by it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import msgspec

from kwota.api import keys, slices
from kwota.api.annotations import DURATION, READY_AFTER, Ends
from kwota.api.dependencies import Ending, ending_of
from kwota.api.meta import Condition, Model, ObjectMeta
from kwota.api.names import decoding_problem
from kwota.api.status import END_OF_TIME
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of, parse_count
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from kwota.errors import KwotaError
from kwota.jobs.kind import MALFORMED
from kwota.jobs.kinds.batch import JOB
from kwota.offline.wording import counted

_TYPICAL_SECONDS = 3600
_OUT_OF_TIME = "MaximumExecutionTimeExceeded"


class Past(NamedTuple):
    """Of a job's latest run."""

    started: datetime | None = None  # None if it holds no quota
    ready_after: float = 0
    ran: float | None = None  # from when its pods were ready. None if it has no run to show.
    is_over: bool = False
    failed: bool = False
    is_out_of_time: bool = False
    has_recovered: bool = False  # its pods were unready for a while, so nothing says when they first were ready


class _StoredCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None

    def as_condition(self, now: datetime) -> Condition:
        time = self.last_transition_time or now
        return Condition(
            type=self.type, status=self.status, reason=self.reason, message=self.message, last_transition_time=time
        )


class _StoredStatus(Model, frozen=True, kw_only=True):
    conditions: tuple[_StoredCondition, ...] = ()
    start_time: datetime | None = None
    completion_time: datetime | None = None
    accumulated_past_execution_time_seconds: int = 0


class _Stored(Model, frozen=True, kw_only=True):
    metadata: ObjectMeta
    status: _StoredStatus = _StoredStatus()

    def since(self, *kinds: str) -> datetime | None:
        found = (each for each in self.status.conditions if each.type in kinds and each.status == "True")
        return next((each.last_transition_time for each in found), None)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """No API server has checked what is in a file, so a fault is reported as that of the object at this place."""
    try:
        yield
    except MALFORMED as error:
        problem = f"{error.args[0]}: is required" if isinstance(error, KeyError) else decoding_problem(error)
        raise KwotaError(f"{place}: {problem.removeprefix('object: ')}") from None


def _stored(doc: Doc) -> _Stored:
    """Raises msgspec.ValidationError, or ValueError."""
    stored = msgspec.convert(doc, _Stored)
    if any(moment.tzinfo is None for moment in _moments(stored)):
        raise ValueError("a time lacks its zone, as the Z in 2025-03-31T14:05:00Z")
    return stored


def _moments(stored: _Stored) -> list[datetime]:
    status = stored.status
    changes = (each.last_transition_time for each in status.conditions)
    return list(filter(None, (stored.metadata.creation_timestamp, status.start_time, status.completion_time, *changes)))


def latest_time(doc: Doc) -> datetime | None:
    """That it bears. An export was taken no earlier."""
    return max(_moments(_stored(doc)), default=None)


def arrival_order(doc: Doc) -> tuple[datetime, datetime]:
    """Creation times are whole seconds. Within one, the job that started first is taken to have come first."""
    stored = _stored(doc)
    created = stored.metadata.creation_timestamp or END_OF_TIME
    has_run_before = any(each.type == EVICTED for each in stored.status.conditions)
    return created, created if has_run_before else stored.since(ADMITTED) or stored.status.start_time or END_OF_TIME


def limit_of(doc: Doc) -> int | None:
    stated = dig(doc, "spec", "maximumExecutionTimeSeconds") if doc["kind"] == Workload.kind else None
    return stated or parse_count(labels_of(doc).get(keys.MAX_EXEC_TIME, ""))


def queue_of(doc: Doc) -> str:
    name: str = dig(doc, "spec", "queueName", default="") if doc["kind"] == Workload.kind else ""
    return name or labels_of(doc).get(keys.QUEUE, "")


def without_twins(docs: Iterable[Doc]) -> list[Doc]:
    """Without the Jobs whose Workloads are there too. Those know more."""
    docs = list(docs)
    metas = [metadata_of(doc) for doc in docs if doc["kind"] == Workload.kind]
    owners = {(meta.namespace, owner.kind, owner.name) for meta in metas for owner in meta.owner_references}
    return [doc for doc in docs if (doc["metadata"]["namespace"], doc["kind"], doc["metadata"]["name"]) not in owners]


def past_of(doc: Doc, now: datetime) -> Past:
    return _of_workload(doc, now) if doc["kind"] == Workload.kind else _of_job(doc, now)


def _of_job(doc: Doc, now: datetime) -> Past:
    """Its start time is set anew whenever it is resumed."""
    stored, outcome = _stored(doc), JOB.outcome(doc)
    start, end = stored.status.start_time, stored.status.completion_time or stored.since("Complete", "Failed")
    is_over, failed = bool(end or outcome), bool(outcome and not outcome.succeeded)
    if start is None or (not is_over and dig(doc, "spec", "suspend")):
        return Past(is_over=is_over, failed=failed)
    return Past(start, 0, max(0, ((end or now) - start).total_seconds()), is_over, failed)


def _of_workload(doc: Doc, now: datetime) -> Past:
    stored = _stored(doc)
    conditions = tuple(each.as_condition(now) for each in stored.status.conditions)
    spec = WorkloadSpec(pod_sets=(), active=dig(doc, "spec", "active", default=True))
    workload = Workload(metadata=stored.metadata, spec=spec, status=WorkloadStatus(conditions=conditions))
    reasons = {each.type: each.reason for each in conditions if each.holds}
    ending = ending_of(workload)
    is_over = ending is not None
    failed = ending in (Ending.FAILED, Ending.DEACTIVATED) and reasons.get(FINISHED) not in (slices.REPLACED, "")
    is_out_of_time = any(reasons.get(kind, "").endswith(_OUT_OF_TIME) for kind in (EVICTED, DEACTIVATION_TARGET))
    admitted = stored.since(ADMITTED)
    if admitted is None:  # one that ended after an eviction has only the sum of its runs
        earlier = stored.status.accumulated_past_execution_time_seconds
        return Past(None, 0, earlier if is_over and earlier > 0 else None, is_over, failed, is_out_of_time)
    end = max(stored.since(FINISHED) or now, admitted)
    has_recovered = reasons.get(PODS_READY) == "Recovered"
    ready = admitted if has_recovered else min(max(stored.since(PODS_READY) or admitted, admitted), end)
    seconds = (ready - admitted).total_seconds(), (end - ready).total_seconds()
    return Past(admitted, *seconds, is_over, failed, is_out_of_time, has_recovered)


class Durations:
    """How long to play each job, and how it ends. Of one that has not ended, that is a guess."""

    def __init__(self, jobs: Iterable[tuple[Doc, Past]]) -> None:
        """`jobs` are those to learn from."""
        durations: dict[object, list[float]] = defaultdict(list)
        for doc, past in jobs:
            if past.is_over and past.ran is not None:
                for queue in (_queue_key(doc), None):
                    durations[queue].append(past.ran)
        self._typical = {queue: statistics.median(seconds) for queue, seconds in durations.items()}

    def of(self, doc: Doc, past: Past) -> tuple[float, Ends]:
        limit, ran = limit_of(doc), past.ran or 0
        if past.is_out_of_time and limit:  # all that is known is that it needed more
            return max(ran, limit - past.ready_after + 1), Ends.FAILED
        if past.failed:
            return ran, Ends.FAILED
        if past.is_over:
            return ran, Ends.AT_LIMIT if limit and past.ready_after + ran >= limit else Ends.SUCCEEDED
        if limit:
            return max(limit - past.ready_after, 0), Ends.AT_LIMIT
        return ran + self._typical.get(_queue_key(doc), self._typical.get(None, _TYPICAL_SECONDS)), Ends.SUCCEEDED


def guess_notes(jobs: Sequence[tuple[Doc, Past]]) -> list[str]:
    """For what `Durations` cannot know. The simulation itself notes the jobs that it plays until their limit."""
    notes = []
    if count := sum(not past.is_over and not limit_of(doc) for doc, past in jobs):
        notes.append(f"{DURATION} is a guess for {counted(count, 'unfinished workload')} with no limit")
    if count := sum(past.has_recovered for _, past in jobs):
        notes.append(f"{READY_AFTER} is a guess, 0s, for {counted(count, 'workload')} whose pods have had to recover")
    return notes


def _queue_key(doc: Doc) -> tuple[str, str]:
    return doc["metadata"]["namespace"], queue_of(doc)
