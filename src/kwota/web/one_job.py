"""The page of one job: what the cluster shows of it now, joined with its history."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.unstructured import Doc
from kwota.api.users import UserRecords
from kwota.api.workload import FINISHED, Workload
from kwota.explain.inquiry import Inquiry
from kwota.explain.phrases import job_name
from kwota.history.questions import GapView, JobsAnswer, JobView
from kwota.history.rules.lives import job_id
from kwota.web.scope import Scope
from kwota.web.timeline import Timeline, recorded_timeline, shown_timeline
from kwota.web.waiting import JobRow, explained_rows, unqueued_rows


class JobAddress(NamedTuple):
    """Without an `id`, it is the newest job of that name."""

    namespace: str
    name: str
    id: str = ""


class JobFacts(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    job: str
    job_id: str
    kind: str
    user: str
    local_queue: str | None
    cluster_queue: str | None
    priority: int | None
    submitted: datetime | None
    timeline: Timeline | None
    worker: str | None = None
    answers: Sequence[JobRow] = ()  # as `kwota explain` gives them: two for an elastic job that grows, none once gone


def present_jobs(
    state: ClusterState, unqueued: Sequence[Doc], scope: Scope, address: JobAddress, users: UserRecords | None
) -> list[JobFacts]:
    """Those of that name in the cluster, newest first. Only the one that the address means is explained."""
    if not scope.covers(address.namespace):
        return []
    there, name = Scope(scope.viewer, address.namespace), f"{address.namespace}/{address.name}"
    by_job = defaultdict(list)
    for workload in there.workloads(state):
        if job_name(workload) == name or (address.id and job_id(workload.metadata) == address.id):
            by_job[job_id(workload.metadata)].append(workload)
    found = [_unqueued(row) for row in unqueued_rows(state, there.jobs(unqueued)) if row.job == name]
    for identity, workloads in reversed(by_job.items()):
        is_meant = identity == address.id if address.id else not found
        found.append(_queued(state, workloads, users, _explained(state, workloads) if is_meant else []))
    return found


def job_page(address: JobAddress, present: Sequence[JobFacts], recorded: JobsAnswer | None) -> dict[str, object]:
    """A job that is hidden and one that is absent give the same page."""
    jobs = {job.job_id: job for job in present}
    past = {job.id: _recorded(job, recorded.gaps) for job in reversed(recorded.jobs)} if recorded else {}
    for identity, job in past.items():
        now = jobs.get(identity)
        jobs[identity] = msgspec.structs.replace(now, timeline=job.timeline, user=job.user) if now else job
    meant = jobs.get(address.id) if address.id else next(iter(jobs.values()), None)
    namesakes = [
        {"job": job.job, "jobId": job.job_id, "kind": job.kind, "submitted": job.submitted}
        for job in jobs.values()
        if job is not meant
    ]
    return {"found": meant, "isRecorded": bool(meant and meant.job_id in past), "namesakes": namesakes}


def _explained(state: ClusterState, workloads: Sequence[Workload]) -> list[JobRow]:
    current = [each for each in workloads if not each.holds(FINISHED)] or workloads[-1:]
    inquiry = Inquiry(state)
    briefs = inquiry.briefs(each.key for each in current)
    return explained_rows(inquiry, current, {key: brief.is_stuck for key, brief in briefs.items()})


def _queued(
    state: ClusterState, workloads: Sequence[Workload], users: UserRecords | None, answers: Sequence[JobRow]
) -> JobFacts:
    def name_of(uid: str) -> str | None:
        return next((job_name(each) for each in Scope(state.viewer).workloads(state) if each.metadata.uid == uid), None)

    last = workloads[-1]
    admitted_to = last.status.admission.cluster_queue if last.status.admission else None
    return JobFacts(
        job=job_name(last),
        job_id=job_id(last.metadata),
        kind=last.job_owner.kind if last.job_owner else Workload.kind,
        user=users.user_of(last.metadata) if users else "",
        local_queue=last.spec.queue_name,
        cluster_queue=admitted_to or (answers[-1].cluster_queue if answers else None),
        priority=last.spec.priority or 0,
        submitted=workloads[0].metadata.creation_timestamp,
        timeline=shown_timeline(workloads, state.now, name_of) if answers else None,
        worker=next(filter(None, (each.status.cluster_name for each in reversed(workloads))), None),
        answers=answers,
    )


def _unqueued(row: JobRow) -> JobFacts:
    return JobFacts(
        job=row.job,
        job_id="",
        kind=row.id.partition("/")[0],
        user="",
        local_queue=row.local_queue,
        cluster_queue=None,
        priority=None,
        submitted=row.created,
        timeline=None,
        answers=[row],
    )


def _recorded(job: JobView, gaps: Sequence[GapView]) -> JobFacts:
    return JobFacts(
        job=f"{job.namespace}/{job.name}",
        job_id=job.id,
        kind=job.kind,
        user=f"{job.user} (unverified)" if job.user_unverified else job.user,
        local_queue=job.local_queue,
        cluster_queue=job.cluster_queue,
        priority=job.priority,
        submitted=job.submitted,
        timeline=recorded_timeline(job, gaps),
        worker=job.worker or None,
    )
