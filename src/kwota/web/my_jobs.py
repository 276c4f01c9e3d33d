"""The page of one user's jobs, limits and budgets."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.meta import ObjectMeta
from kwota.api.status import run_deadline
from kwota.api.unstructured import Doc, metadata_of
from kwota.api.users import UserRecords
from kwota.api.workload import ADMITTED, FINISHED, Workload
from kwota.explain.phrases import job_name
from kwota.explain.visible import own_standings, visible_notes
from kwota.history.questions import JobView
from kwota.history.rules.lives import holdings_of, job_id, outcome_of
from kwota.history.rules.records import RecordedState
from kwota.web.overview import standing_rows
from kwota.web.scope import Scope
from kwota.web.timeline import amounts_text, spelt
from kwota.web.waiting import EVERY_JOB, MOST_JOBS, WaitingJobs, is_waiting

RECENT = timedelta(days=7)
MOST_ENDED = 50
ENDED_STATES = (RecordedState.SUCCEEDED, RecordedState.FAILED, RecordedState.DELETED)


class _Row(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    job: str
    job_id: str
    cluster_queue: str
    worker: str | None


class RunningRow(_Row, frozen=True, kw_only=True):
    holds: str
    since: datetime
    ends_by: datetime | None


class EndedRow(_Row, frozen=True, kw_only=True):
    outcome: RecordedState
    ended: datetime
    queued_seconds: int | None = None  # only the history knows these
    run_seconds: int | None = None


class OwnJobs(NamedTuple):
    """As far as the cluster shows them."""

    page: dict[str, object]
    ended: list[EndedRow]


def own_jobs(state: ClusterState, unqueued: Sequence[Doc], scope: Scope, users: UserRecords | None) -> OwnJobs:
    """Without `users` no job's user is known. Then, and for a viewer with no name, all in the scope count."""
    users = users if scope.viewer.user else None

    def is_own(meta: ObjectMeta) -> bool:
        return users is None or users.user_of(meta) == scope.viewer.user

    workloads = [each for each in scope.workloads(state) if is_own(each.metadata)]
    waiting = WaitingJobs(state, workloads, [doc for doc in scope.jobs(unqueued) if is_own(metadata_of(doc))])
    unfinished = [each for each in workloads if not each.holds(FINISHED)]
    running = [row for each in unfinished if not is_waiting(each) and (row := _running(each))]
    going_on = {job_id(each.metadata) for each in unfinished}  # an elastic job outlives its slices
    ended = (each for each in map(_ended, workloads) if each and each.job_id not in going_on)
    standings = (each for each in own_standings(state) if users or each.per != "User")
    page = {
        **scope.heading(state.now, visible_notes(state)),
        "knowsUsers": users is not None,
        "standings": list(standing_rows(standings)),
        "waitingCount": waiting.count,
        **waiting.listing(EVERY_JOB),
        "runningCount": len(running),
        "running": sorted(running, key=lambda row: row.since, reverse=True)[:MOST_JOBS],
    }
    return OwnJobs(page, [each for each in ended if each.ended >= state.now - RECENT])


def ended_jobs(shown: Sequence[EndedRow], recorded: Sequence[JobView]) -> list[EndedRow]:
    """The last to end come first."""
    rows = {row.job_id: row for row in shown} | {
        job.id: EndedRow(
            job=f"{job.namespace}/{job.name}",
            job_id=job.id,
            cluster_queue=job.cluster_queue,
            worker=job.worker or None,
            outcome=job.state,
            ended=job.ended,
            queued_seconds=job.queued_seconds,
            run_seconds=job.run_seconds,
        )
        for job in recorded
        if job.ended
    }
    return sorted(rows.values(), key=lambda row: row.ended, reverse=True)[:MOST_ENDED]


def _running(workload: Workload) -> RunningRow | None:
    admission, admitted = workload.status.admission, workload.condition(ADMITTED)
    if admission is None or admitted is None:
        return None
    try:
        holds = amounts_text(spelt(holdings_of(workload, admission)))
    except ValueError as error:
        holds = str(error)
    return RunningRow(
        job=job_name(workload),
        job_id=job_id(workload.metadata),
        cluster_queue=admission.cluster_queue,
        worker=workload.status.cluster_name,
        holds=holds,
        since=admitted.last_transition_time,
        ends_by=run_deadline(workload),
    )


def _ended(workload: Workload) -> EndedRow | None:
    finished, admission = workload.condition(FINISHED), workload.status.admission
    if finished is None or not finished.holds:
        return None
    return EndedRow(
        job=job_name(workload),
        job_id=job_id(workload.metadata),
        cluster_queue=admission.cluster_queue if admission else "",
        worker=workload.status.cluster_name,
        outcome=outcome_of(workload),
        ended=finished.last_transition_time,
    )
