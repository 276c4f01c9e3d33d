"""Answers `kwota usage`: whole days come from their sums, and the rest of the period from the jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, select

from kwota.errors import KwotaError
from kwota.history.questions import GroupUse, Readable, ResourceUse, UsageAnswer, UsageQuestion, WaitSummary, as_time
from kwota.history.rules.lives import as_name
from kwota.history.rules.prices import PriceList, hours_of, unit_of
from kwota.history.rules.records import DAY
from kwota.history.rules.setups import Setups
from kwota.history.rules.tally import Party, UseSum, WaitSum
from kwota.history.store.coverage import gaps_within, kept_since
from kwota.history.store.database import Database
from kwota.history.store.days import days_summed, recorded_period, split_by_day, stored_setups, tally
from kwota.history.store.schema import daily_use, daily_waits

Group = tuple[str, bool]  # its name, and whether that is unverified

_COLUMNS = {"user": "user_name", "namespace": "namespace", "queue": "cluster_queue", "cohort": "cohort"}


def usage_of(
    database: Database, readable: Readable, question: UsageQuestion, now: int, prices: PriceList | None = None
) -> UsageAnswer:
    """By default, from the start of this month in UTC."""
    until = min(now, question.seconds()[1])
    month = as_time(until - 1).replace(day=1, hour=0, minute=0, second=0)
    since = int((question.since or month).timestamp())
    if since > until:
        raise KwotaError("since: must not lie in the future")
    readable = narrowed(readable, question.namespace)
    sums = UsageSums(question, readable)
    with database.reading() as connection:
        known, (first, last) = stored_setups(connection), recorded_period(connection)
        sums.add_period(connection, known, max(since, first), min(until, last))
        if readable is None:  # one namespace's use says nothing of how full a queue was
            sums.add_quota(known, max(since, kept_since(connection)), min(until, last))
        gaps = gaps_within(connection, since, until, now)
    if not gaps:  # nothing is known of the seconds since the server's last look, so they are not called complete
        until = max(since, min(until, last))
    groups, unpriced = sums.groups(prices)
    return UsageAnswer(
        by=question.by,
        since=as_time(since),
        until=as_time(until),
        complete=not gaps,
        gaps=gaps,
        groups=groups,
        currency=prices.currency if prices else "",
        unpriced=unpriced,
        unknown_flavors=_unknown_flavors(prices, known, since, until) if prices else [],
    )


def _unknown_flavors(prices: PriceList, known: Setups, since: int, until: int) -> list[str]:
    """The use of a flavor that the list misspells would be charged at the general price."""
    flavors = {flavor for quota in known.quotas(since, until) for flavor, _ in quota.nominal}
    return sorted({each.flavor for each in prices.prices} - flavors - {""})


def narrowed(readable: Readable, namespace: str) -> Readable:
    if not (name := as_name(namespace)):
        return readable
    return frozenset([name] if readable is None or name in readable else [])


class UsageSums:
    """Of one period, by the question's groups."""

    def __init__(self, question: UsageQuestion, readable: Readable) -> None:
        self._by, self._resource, self._readable = question.by, question.resource, readable
        self._uses: dict[tuple[Group, str, str], UseSum] = defaultdict(UseSum)
        self._waits: dict[Group, WaitSum] = defaultdict(WaitSum)
        self._quota: dict[tuple[Group, str], int] = defaultdict(int)

    def add_period(self, connection: Connection, known: Setups, since: int, until: int) -> None:
        summed, whole_days = days_summed(connection), []
        for start, end in split_by_day(since, until):
            if end - start == DAY and start in summed:
                whole_days.append(start)
                continue
            part = tally(connection, known, start, end)
            for (party, flavor, resource), use in part.uses.items():
                if self._may_read(party):
                    self._add_use(self._group_of(party, flavor), flavor, resource, use)
            for party, waiting in part.waits.items():
                if self._may_read(party):
                    self._add_waiting(self._group_of(party, ""), waiting)
        self._add_days(connection, whole_days)

    def add_quota(self, known: Setups, since: int, until: int) -> None:
        for quota in known.quotas(since, until):
            for (flavor, resource), amount in quota.nominal.items():
                name = quota.group(self._by, flavor)
                if name is not None and self._resource in ("", resource):
                    self._quota[(name, False), resource] += amount * (quota.end - quota.start)

    def groups(self, prices: PriceList | None) -> tuple[list[GroupUse], list[str]]:
        """With what was used and has no price."""
        rows = {
            (group, resource): ResourceUse(resource=resource, unit=unit_of(resource))
            for group, resource in {(group, resource) for group, _, resource in self._uses} | self._quota.keys()
        }
        unpriced = set()
        for (group, flavor, resource), use in self._uses.items():
            row, hours = rows[group, resource], hours_of(resource, use.used)
            row.used_hours += hours
            row.borrowed_hours += hours_of(resource, use.borrowed)
            row.lost_hours += hours_of(resource, use.lost)
            if prices and (price := prices.per_hour(flavor, resource)) is not None:
                row.cost = (row.cost or 0) + hours * price
            elif prices:
                unpriced.add(f"{flavor}:{resource}")
        for (group, resource), amount in self._quota.items():
            rows[group, resource].quota_hours = hours_of(resource, amount)
        names = sorted({group for group, _ in rows} | self._waits.keys())
        groups = {group: GroupUse(name=group[0], unverified=group[1]) for group in names}
        for group, resource in sorted(rows):
            groups[group].resources.append(rows[group, resource])
        for group, waiting in self._waits.items():
            groups[group].waits = _summary(waiting)
        return list(groups.values()), sorted(unpriced)

    def _may_read(self, party: Party) -> bool:
        return self._readable is None or party.namespace in self._readable

    def _group_of(self, party: Party, flavor: str) -> Group:
        name = flavor if self._by == "flavor" else getattr(party, _COLUMNS[self._by])
        return name, self._by == "user" and party.unverified

    def _add_use(self, group: Group, flavor: str, resource: str, use: UseSum) -> None:
        if self._resource in ("", resource):
            total = self._uses[group, flavor, resource]
            total.used += use.used
            total.borrowed += use.borrowed
            total.lost += use.lost

    def _add_waiting(self, group: Group, waiting: WaitSum) -> None:
        if self._by != "flavor":  # a job that waits has none
            total = self._waits[group]
            total.queued += waiting.queued
            total.held += waiting.held
            total.starts += waiting.starts
            total.waited += waiting.waited
            total.longest = max(total.longest, waiting.longest)

    def _add_days(self, connection: Connection, days: list[int]) -> None:
        def grouped(table: Table, also: Sequence[Any], sums: Sequence[Any]) -> Iterator[Any]:
            keys = [table.c[_COLUMNS.get(self._by, "flavor")], table.c.unverified, *also]
            query = select(*keys, *sums).where(table.c.day.in_(days)).group_by(*keys)
            if self._readable is not None:
                query = query.where(table.c.namespace.in_(self._readable))
            for name, unverified, *rest in connection.execute(query):
                yield (name, self._by == "user" and unverified), *rest

        use, wait = daily_use.c, daily_waits.c
        amounts = [func.sum(use.used), func.sum(use.borrowed), func.sum(use.lost)]
        for group, flavor, resource, *sums in grouped(daily_use, [use.flavor, use.resource], amounts):
            self._add_use(group, flavor, resource, UseSum(*sums))
        if self._by != "flavor":
            times = [*map(func.sum, (wait.queued, wait.held, wait.starts, wait.waited)), func.max(wait.longest)]
            for group, *sums in grouped(daily_waits, [], times):
                self._add_waiting(group, WaitSum(*map(int, sums)))


def _summary(waiting: WaitSum) -> WaitSummary:
    return WaitSummary(
        starts=waiting.starts,
        mean_wait_seconds=waiting.waited / waiting.starts if waiting.starts else None,
        longest_wait_seconds=waiting.longest if waiting.starts else None,
        queued_hours=waiting.queued / 3600,
        held_hours=waiting.held / 3600,
    )
