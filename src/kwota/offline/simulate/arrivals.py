"""The jobs of manifests and traces, as arrivals."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from kwota.api import annotations, keys
from kwota.api.job_names import AFTER, AFTER_ANY
from kwota.api.meta import ObjectMeta
from kwota.api.run_time import SERVING_KINDS
from kwota.api.unstructured import annotations_of
from kwota.api.users import USER
from kwota.api.workload import PodSet, Workload, WorkloadSpec
from kwota.jobs.kinds.ray import RAY_CLUSTER
from kwota.jobs.kinds.serving import DEPLOYMENT
from kwota.manifests import Manifest, refuse
from kwota.offline.pasts import limit_of
from kwota.offline.simulate.pods import Arrival
from kwota.offline.simulate.row_links import RowLinks, workload_name
from kwota.offline.traces.rows import Row

# Of a Workload's annotations.
_KEPT = (keys.ADMISSION_GATED_BY, USER, AFTER, AFTER_ANY, annotations.SERVING, annotations.MIGRATES)
_NEVER_END = (*SERVING_KINDS, DEPLOYMENT.kind, RAY_CLUSTER.kind)


def arrivals(
    jobs: Sequence[Manifest], rows: Sequence[Row], priorities: Mapping[str, int], start: datetime
) -> Iterator[Arrival]:
    """In order of time, then in file order. A trace's Workloads are made only as they are needed."""
    problem = f"metadata.annotations[{annotations.DURATION}]: a simulation needs it, to know how long the job runs"
    refuse([f"{job}: {problem}" for job in jobs if duration_of(job) is None])
    problem = f"metadata.annotations[{keys.SLICE_REPLACEMENT_FOR}]: a simulated job keeps one size, so remove this"
    refuse([f"{job}: {problem}" for job in jobs if keys.SLICE_REPLACEMENT_FOR in annotations_of(job.body)])
    when, links = attrgetter("at"), RowLinks(rows)
    traced = (_of_row(row, position, priorities, start, links) for position, row in enumerate(rows))
    return heapq.merge(sorted((_of_manifest(job, priorities, start) for job in jobs), key=when), traced, key=when)


def duration_of(job: Manifest) -> timedelta | None:
    """A job that states only its limit is taken to use all of it."""
    stated = annotations_of(job.body)
    if annotations.DURATION in stated:
        return annotations.duration(stated)
    if limit := limit_of(job.body):
        return timedelta(seconds=limit)
    is_endless = job.kind in _NEVER_END or annotations.ready_after(stated) == annotations.NEVER
    return annotations.NEVER if is_endless else None


def ends_of(job: Manifest) -> annotations.Ends:
    """A duration that was only taken from the limit must not doom a job that is preempted."""
    stated = annotations_of(job.body)
    is_guess = annotations.DURATION not in stated and limit_of(job.body)
    return annotations.ends(stated) or (annotations.Ends.AT_LIMIT if is_guess else annotations.Ends.SUCCEEDED)


def _of_manifest(job: Manifest, priorities: Mapping[str, int], start: datetime) -> Arrival:
    stated = annotations_of(job.body)
    return Arrival(
        name=job.key.partition("/")[2],
        at=start + (annotations.submit_at(stated) or timedelta()),
        job=job.body if job.kind == "Job" else _afresh(job, priorities),
        duration=duration_of(job) or timedelta(),
        ready_after=annotations.ready_after(stated) or timedelta(),
        ends=ends_of(job),
    )


def _afresh(job: Manifest, priorities: Mapping[str, int]) -> Workload:
    """With no past, and with the value that its priority class has in this set-up."""
    workload = msgspec.json.decode(msgspec.json.encode(job.body), type=Workload)
    meta, spec = workload.metadata, workload.spec
    if (reference := spec.priority_class_ref) and reference.kind == "WorkloadPriorityClass":
        spec = replace(spec, priority=priorities.get(reference.name, spec.priority))
    kept = {key: value for key, value in meta.annotations.items() if key in _KEPT}
    fresh = ObjectMeta(name=meta.name, namespace=meta.namespace, annotations=kept)
    if job.kind != Workload.kind:  # it was drafted from a job among the files, which others may name
        fresh = replace(fresh, labels=meta.labels, owner_references=meta.owner_references)
    return Workload(metadata=fresh, spec=spec)


def _of_row(row: Row, position: int, priorities: Mapping[str, int], start: datetime, links: RowLinks) -> Arrival:
    shape, notes = row.shape, {USER: row.user} if row.user else {}
    if row.after:
        notes[AFTER] = links.annotation(position)
    name = workload_name(row, position)
    workload = Workload(
        metadata=ObjectMeta(name=name, uid=name, namespace=shape.namespace, annotations=notes),
        spec=WorkloadSpec(
            pod_sets=_pod_sets(shape.pods, shape.requests),
            queue_name=shape.queue,
            priority=priorities[shape.priority] if isinstance(shape.priority, str) else shape.priority,
            maximum_execution_time_seconds=row.limit,
        ),
    )
    return Arrival(
        row.name, start + timedelta(seconds=row.submit), workload, timedelta(seconds=row.duration), ends=row.ends
    )


@lru_cache(maxsize=4096)
def _pod_sets(count: int, requests: tuple[tuple[str, str], ...]) -> tuple[PodSet, ...]:
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": dict(requests)}}]}}
    return (PodSet(count=count, template=msgspec.Raw(msgspec.json.encode(template))),)
