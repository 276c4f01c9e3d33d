"""Answers `kwota history`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec
from sqlalchemy import ColumnElement, Connection, select, tuple_

from kwota.api.quantity import format_amount
from kwota.history import questions as views
from kwota.history.questions import GapView, JobsAnswer, JobsQuestion, Period, Readable, as_time
from kwota.history.rules.lives import as_name
from kwota.history.rules.prices import hours_of
from kwota.history.rules.records import DAY, FOREVER, Eviction, JobRecord, day_of
from kwota.history.rules.runs import JobRun, life_of, state_of
from kwota.history.rules.setups import Setups
from kwota.history.rules.tally import Curve
from kwota.history.store.coverage import gaps_within, recorded_until
from kwota.history.store.database import Database
from kwota.history.store.days import days_summed, recorded_period, split_by_day, stored_setups, tally
from kwota.history.store.schema import daily_curves, jobs, workloads

_decode_job = msgspec.json.Decoder(JobRecord).decode
_decode_curve = msgspec.json.Decoder(Curve).decode


def list_jobs(database: Database, readable: Readable, question: JobsQuestion, now: int) -> JobsAnswer:
    """In the order of their submission."""
    since, until = question.seconds()
    with database.reading() as connection:
        known = stored_setups(connection)
        query = select(jobs.c.id, jobs.c.record).where(*_may_read(readable), *_filters(question, known))
        query = query.where(*[jobs.c.ended >= since] if since else [], jobs.c.submitted < until)
        rows = connection.execute(query.order_by(jobs.c.submitted.desc(), jobs.c.id).limit(question.limit + 1)).all()
        viewer = _Viewer(connection, known, readable)
        found = [viewer.job(row.id, _decode_job(row.record)) for row in rows[: question.limit]]
        found.sort(key=lambda job: (job.submitted, job.namespace, job.name))
        more = len(rows) > question.limit
        gaps = gaps_within(connection, since, until, now)
        if found and more:  # only the time that the list covers
            gaps = [gap for gap in gaps if gap.end > found[0].submitted]
        elif found and not since:  # that the records begin somewhere is no news, but an earlier outage is
            gaps = [gap for gap in gaps if gap.start or gap.end > found[0].submitted]
        return JobsAnswer(jobs=found, more=more, gaps=gaps)


def records_of(
    database: Database, readable: Readable, period: Period, now: int, most: int | None = None
) -> tuple[list[JobRecord], int, list[GapView]]:
    """The jobs that waited or ran in it, the time up to which they are recorded, and the gaps."""
    since, until = period.seconds()
    with database.reading() as connection:
        query = select(jobs.c.record).where(*_may_read(readable), jobs.c.ended >= since, jobs.c.submitted < until)
        found = list(map(_decode_job, connection.scalars(query.order_by(jobs.c.submitted, jobs.c.id).limit(most))))
        return found, recorded_until(connection), gaps_within(connection, since, until, now)


def recorded_namespaces(database: Database) -> set[str]:
    with database.reading() as connection:
        return set(connection.scalars(select(jobs.c.namespace).distinct()))


def _may_read(readable: Readable) -> list[ColumnElement[bool]]:
    return [] if readable is None else [jobs.c.namespace.in_(readable)]


def _filters(question: JobsQuestion, known: Setups) -> Iterator[ColumnElement[bool]]:
    exact = {
        "id": question.id,
        "namespace": question.namespace,
        "name": question.name,
        "user_name": question.user,
        "local_queue": question.local_queue,
    }
    yield from (jobs.c[column] == as_name(value) for column, value in exact.items() if value)
    if question.states:
        yield jobs.c.state.in_([state.value for state in question.states])
    if queue := as_name(question.cluster_queue):  # a job that never had quota is known only by its LocalQueue
        leads_there = tuple_(jobs.c.namespace, jobs.c.local_queue).in_(known.local_queues_of(queue))
        yield (jobs.c.cluster_queue == queue) | ((jobs.c.cluster_queue == "") & leads_there)


def _end(moment: int) -> datetime | None:
    return None if moment == FOREVER else as_time(moment)


class _Viewer:
    def __init__(self, connection: Connection, known: Setups, readable: Readable) -> None:
        self._connection, self._known, self._readable = connection, known, readable
        self._first, self._now = recorded_period(connection)
        self._summed = days_summed(connection)
        self._curves: dict[tuple[int, str], dict[tuple[str, str], Curve]] = {}  # by day and ClusterQueue
        self._tallied: set[int] = set()

    def job(self, identity: str, job: JobRecord) -> views.JobView:
        life, (state, reason) = life_of(job), state_of(job)
        intended = self._known.cluster_queue_of(job.namespace, job.local_queue, job.end)
        counted = sum(count for track in job.tracks.values() for count in track.evictions.values())
        return views.JobView(
            id=identity,
            namespace=job.namespace,
            name=job.name,
            kind=job.kind,
            user=job.user.name,
            user_unverified=job.user.unverified,
            local_queue=job.local_queue,
            cluster_queue=life.runs[-1].cluster_queue if life.runs else intended,
            priority=job.priority,
            state=state,
            reason=reason,
            submitted=as_time(job.submitted),
            ended=_end(job.end),
            queued_seconds=sum(self._seconds(wait.start, wait.end) for wait in life.waits if not wait.held),
            held_seconds=sum(self._seconds(wait.start, wait.end) for wait in life.waits if wait.held),
            run_seconds=sum(self._seconds(run.start, run.end) for run in life.runs),
            evictions=max(counted, sum(run.eviction is not None for run in life.runs)),
            worker=life.runs[-1].worker if life.runs else "",
            runs=list(map(self._run, life.runs)),
            waits=[
                views.WaitView(start=as_time(wait.start), end=_end(wait.end), held=wait.held, causes=wait.causes)
                for wait in life.waits
            ],
        )

    def _seconds(self, start: int, end: int) -> int:
        return max(0, (self._now if end == FOREVER else end) - start)

    def _run(self, run: JobRun) -> views.RunView:
        hours: dict[str, float] = defaultdict(float)
        borrowed: dict[str, float] = defaultdict(float)
        stretches = []
        for start, end, holdings in run.stretches:
            parts = split_by_day(max(start, self._first), min(end, self._now))
            days = [self._curves_of(day_of(since), run.cluster_queue) for since, _ in parts]
            flavors: dict[str, dict[str, str]] = defaultdict(dict)
            for flavor, amounts in holdings.items():
                for resource, amount in amounts.items():
                    flavors[flavor][resource] = format_amount(resource, amount)
                    hours[resource] += hours_of(resource, amount * self._seconds(start, end))
                    curves = (day[flavor, resource] for day in days if (flavor, resource) in day)
                    borrowed[resource] += hours_of(resource, amount * sum(c.between(start, end) for c in curves))
            stretches.append(views.StretchView(start=as_time(start), end=_end(end), flavors=dict(flavors)))
        return views.RunView(
            start=as_time(run.start),
            admitted=None if run.admitted is None else as_time(run.admitted),
            end=_end(run.end),
            cluster_queue=run.cluster_queue,
            stretches=stretches,
            hours=dict(hours),
            borrowed_hours=dict(borrowed),
            eviction=self._eviction(run.eviction) if run.eviction else None,
            worker=run.worker,
        )

    def _curves_of(self, day: int, queue: str) -> dict[tuple[str, str], Curve]:
        if day in self._summed and (day, queue) not in self._curves:
            stored = select(daily_curves).where(daily_curves.c.day == day, daily_curves.c.cluster_queue == queue)
            rows = self._connection.execute(stored)
            self._curves[day, queue] = {(row.flavor, row.resource): _decode_curve(row.curve) for row in rows}
        elif day not in self._summed and day not in self._tallied:
            self._tallied.add(day)
            sums = tally(self._connection, self._known, day, min(day + DAY, self._now))
            for (name, flavor, resource), curve in sums.curves.items():
                self._curves.setdefault((day, name), {})[flavor, resource] = curve
        return self._curves.get((day, queue), {})

    def _eviction(self, eviction: Eviction) -> views.EvictionView:
        query = select(jobs.c.namespace, jobs.c.name).join(workloads, workloads.c.job == jobs.c.id)
        query = query.where(workloads.c.uid == eviction.preemptor, *_may_read(self._readable))
        row = self._connection.execute(query).first() if eviction.preemptor else None
        preemptor = views.PreemptorView(namespace=row.namespace, name=row.name) if row else None
        return views.EvictionView(at=as_time(eviction.at), reason=eviction.reason, preemptor=preemptor)
