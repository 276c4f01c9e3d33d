"""Jobs among the manifests that have run before, as kubectl prints them, are played by the dates that they bear."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from kwota.api.annotations import DURATION, ENDS, SUBMIT_AT
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, annotations_of, dig, metadata_of, put
from kwota.api.workload import Workload
from kwota.jobs.kinds.batch import JOB
from kwota.manifests import Manifest
from kwota.offline.pasts import (
    Durations,
    arrival_order,
    guess_notes,
    latest_time,
    naming,
    past_of,
    without_twins,
)
from kwota.offline.setup import is_job, is_other_job
from kwota.offline.simulate.early_snapshots import with_endings
from kwota.offline.snapshot import copy_workloads
from kwota.offline.wording import counted


class DatedManifests(NamedTuple):
    manifests: list[Manifest]
    notes: list[str]
    start: datetime | None  # second 0, if any job has a date


def with_own_times(manifests: Sequence[Manifest], config: Configuration, start: datetime | None) -> DatedManifests:
    """Each job's past becomes the annotations that it lacks. Second 0 is the first job, or an earlier `start`."""
    mended, notes = with_endings(manifests, config)
    dated = [
        each
        for each in mended
        if (is_job(each) or is_other_job(each)) and dig(each.body, "metadata", "creationTimestamp")
    ]
    if not dated:
        return DatedManifests(mended, notes, None)
    times: list[datetime] = []
    for job in dated:
        with naming(str(job)):
            times += filter(None, [latest_time(_readable(job))])
    now, start = max(times), min([_created(job.body) for job in dated] + ([start] if start else []))
    docs = without_twins(job.body for job in dated)
    if twins := len(dated) - len(docs):
        notes.append(f"Played {counted(twins, 'job')} by the Workloads that are among the files too")
    workloads = [doc for doc in docs if doc["kind"] == Workload.kind and DURATION not in annotations_of(doc)]
    copies, remarks = copy_workloads(workloads, now, start)
    copied = set(map(_identity, workloads))
    timed, more = _timed([doc for doc in docs if _identity(doc) not in copied], now, start)
    notes += [
        *remarks,
        *more,
        f"Took the times of {counted(len(copies) + len(timed), 'job')} from the dates that they bear",
    ]

    bodies, known = {_identity(doc): doc for doc in (*copies, *timed)}, {_identity(job.body) for job in dated}
    in_order = sorted(dated, key=lambda job: arrival_order(_readable(job)))
    kept = [each for each in mended if _identity(each.body) not in known]
    kept += [replace(job, body=body) for job in in_order if (body := bodies.get(_identity(job.body)))]
    return DatedManifests(kept, notes, start)


def _readable(job: Manifest) -> Doc:
    """Each other kind has a status of its own shape."""
    return job.body if is_job(job) else put(job.body, ("status",), None)


def _identity(doc: Doc) -> tuple[str, str, str, str]:
    return doc["apiVersion"], doc["kind"], dig(doc, "metadata", "namespace"), dig(doc, "metadata", "name")


def _created(doc: Doc) -> datetime:
    created = metadata_of(doc).creation_timestamp
    assert created
    return created


def _timed(docs: list[Doc], now: datetime, start: datetime) -> tuple[list[Doc], list[str]]:
    """Of a job of another kind than batch/v1 Job, only the creation is known."""
    jobs = [
        (doc, past_of(doc, now))
        for doc in docs
        if doc["apiVersion"] == JOB.api_version and DURATION not in annotations_of(doc)
    ]
    durations, pasts = Durations(jobs), {_identity(doc): past for doc, past in jobs}
    timed = []
    for doc in docs:
        own = {SUBMIT_AT: f"{(_created(doc) - start).total_seconds():.0f}s"}
        if past := pasts.get(_identity(doc)):
            if past.is_over and past.ran is None:
                continue
            seconds, ends = durations.of(doc, past)
            own |= {DURATION: f"{seconds:.0f}s", ENDS: ends.value}
        timed.append(put(put(doc, ("status",), None), ("metadata", "annotations"), own | annotations_of(doc)))
    notes = guess_notes(jobs)
    if left_out := len(docs) - len(timed):
        notes.append(f"Left out {counted(left_out, 'Job')} that ended without running")
    return timed, notes
