"""Answers a `SeriesQuestion`. Each bucket is summed as `kwota usage` sums a period, so the two always agree."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from kwota.errors import KwotaError
from kwota.history.questions import GroupUse, Readable, UsageQuestion, as_time
from kwota.history.rules.prices import hours_of, unit_of
from kwota.history.rules.records import DAY, FOREVER
from kwota.history.rules.setups import Quota, Setups
from kwota.history.series import Bucket, GroupSeries, SeriesAnswer, SeriesPoint, SeriesQuestion, buckets_of, step_for
from kwota.history.store.coverage import gaps_within, kept_since
from kwota.history.store.database import Database
from kwota.history.store.days import recorded_period, stored_setups
from kwota.history.store.schema import jobs, setups
from kwota.history.store.usage import Group, UsageSums, narrowed


def series_of(database: Database, readable: Readable, question: SeriesQuestion, now: int) -> SeriesAnswer:
    """Somebody who reads only some namespaces gets the quota of the ClusterQueues that those lead to."""
    until = min(now, question.seconds()[1])
    since = question.seconds()[0] or until - 7 * DAY
    if since > until:
        raise KwotaError("since: must not lie in the future")
    try:
        step = step_for(until - since)
    except ValueError as error:
        raise KwotaError(f"since: {error}") from None
    readable = narrowed(readable, question.namespace)
    edges, uses = buckets_of(since, until, step), []
    with database.reading() as connection:
        known, first, last = stored_setups(connection), _first_record(connection), recorded_period(connection)[1]
        reached = [(max(start, first), min(end, last)) for start, end in edges]
        for start, end in reached:
            sums = UsageSums(UsageQuestion(by=question.by), readable)
            sums.add_period(connection, known, start, end)
            uses.append(sums.groups(None)[0])
        gaps = gaps_within(connection, since, until, now)
    quotas = _readable_quotas(known, readable, max(since, first), min(until, last))
    resources = {use.resource for groups in uses for group in groups for use in group.resources}
    resources |= {resource for quota in quotas for _, resource in quota.nominal}
    chart = _Chart(question, question.resource or _foremost(resources))
    buckets = []
    for index, ((start, end), (opens, closes)) in enumerate(zip(edges, reached, strict=True)):
        chart.add_use(index, uses[index])
        hours, quota_hours = max(0, closes - opens) / 3600, chart.add_quota(index, quotas, opens, closes)
        buckets.append(Bucket(start=as_time(start), end=as_time(end), hours=hours, quota_hours=quota_hours))
    return SeriesAnswer(
        by=question.by,
        resource=chart.resource,
        unit=unit_of(chart.resource),
        resources=sorted(resources),
        step_seconds=step,
        buckets=buckets,
        groups=chart.groups(),
        gaps=gaps,
    )


def _first_record(connection: Connection) -> int:
    firsts = (connection.scalar(select(func.min(column))) for column in (jobs.c.submitted, setups.c.since))
    return max(kept_since(connection), min(filter(None, firsts), default=FOREVER))


def _readable_quotas(known: Setups, readable: Readable, since: int, until: int) -> list[Quota]:
    quotas = list(known.quotas(since, until))
    if readable is None:
        return quotas
    queues = {quota.cluster_queue for quota in quotas} - {""}
    own = {name for name in queues if any(namespace in readable for namespace, _ in known.local_queues_of(name))}
    return [quota for quota in quotas if quota.cluster_queue in own]


def _foremost(resources: Collection[str]) -> str:
    return min(resources, key=lambda name: ("gpu" not in name.lower(), name != "cpu", name), default="")


class _Chart:
    """The points of one resource."""

    def __init__(self, question: SeriesQuestion, resource: str) -> None:
        self._by, self.resource = question.by, resource
        self._points: dict[Group, dict[int, SeriesPoint]] = defaultdict(dict)

    def add_use(self, bucket: int, groups: Iterable[GroupUse]) -> None:
        for group in groups:
            for use in group.resources:
                if use.resource == self.resource:
                    point = self._point((group.name, group.unverified), bucket)
                    point.used_hours, point.borrowed_hours = use.used_hours, use.borrowed_hours
            if waits := group.waits:
                point = self._point((group.name, group.unverified), bucket)
                point.queued_hours, point.starts = waits.queued_hours, waits.starts
                point.waited_seconds = round((waits.mean_wait_seconds or 0) * waits.starts)
                point.longest_wait_seconds = waits.longest_wait_seconds or 0

    def add_quota(self, bucket: int, quotas: Iterable[Quota], since: int, until: int) -> float | None:
        """Returns that of all groups, or None if there was none."""
        parts = []
        for quota in quotas:
            seconds = min(until, quota.end) - max(since, quota.start)
            for (flavor, resource), amount in quota.nominal.items() if seconds > 0 else ():
                if resource == self.resource:
                    parts.append(hours := hours_of(resource, amount * seconds))
                    if (name := quota.group(self._by, flavor)) is not None:
                        point = self._point((name, False), bucket)
                        point.quota_hours = (point.quota_hours or 0) + hours
        return sum(parts) if parts else None

    def groups(self) -> list[GroupSeries]:
        return [
            GroupSeries(name=name, unverified=unverified, points=list(points.values()))
            for (name, unverified), points in sorted(self._points.items())
        ]

    def _point(self, group: Group, bucket: int) -> SeriesPoint:
        return self._points[group].setdefault(bucket, SeriesPoint(bucket=bucket))
