"""Sums of whole days, which spare a question about a month from reading a month of jobs; and retention."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, func, insert, select

from kwota.history.rules.records import DAY, FOREVER, Gap, JobRecord, day_of
from kwota.history.rules.setups import Setups, Version
from kwota.history.rules.tally import PeriodTally
from kwota.history.store.coverage import EXPIRED, kept_since, mark_gap, recorded_until
from kwota.history.store.database import Database
from kwota.history.store.schema import daily_curves, daily_use, daily_waits, gaps, jobs, setups, summed_days, workloads

_SUMS = (daily_use, daily_waits, daily_curves)
_EXPIRED_AT_ONCE = 5000


def stored_setups(connection: Connection) -> Setups:
    columns = select(setups.c.kind, setups.c.key, setups.c.since, setups.c.until, setups.c.spec)
    return Setups(Version(*row) for row in connection.execute(columns))


def tally(connection: Connection, known: Setups, since: int, until: int) -> PeriodTally:
    """From the jobs themselves."""
    # The sum makes SQLite go by the index of ends. By the other, each recent hour would cost a walk over all jobs.
    records = connection.scalars(select(jobs.c.record).where(jobs.c.ended >= since, jobs.c.submitted + 0 < until))
    return PeriodTally(map(msgspec.json.Decoder(JobRecord).decode, records), known, since, until)


def recorded_period(connection: Connection) -> tuple[int, int]:
    """Outside it there is nothing to count."""
    until = recorded_until(connection)
    first = connection.scalar(select(func.min(jobs.c.submitted))) or until
    return max(kept_since(connection), day_of(first)), until


def days_summed(connection: Connection) -> set[int]:
    return set(connection.scalars(select(summed_days.c.day)))


def split_by_day(since: int, until: int) -> Iterator[tuple[int, int]]:
    days = range(day_of(since), until, DAY) if since < until else ()
    return ((max(since, day), min(until, day + DAY)) for day in days)


def forget_sums(connection: Connection, changed_from: int) -> None:
    """Whatever changes the past calls this, in the same transaction."""
    if changed_from != FOREVER:
        connection.execute(delete(summed_days).where(summed_days.c.day >= day_of(changed_from)))


def sum_a_day(database: Database) -> bool:
    """The latest that is over and lacks its sums. False if there is none."""
    with database.writing() as connection:
        since, until = recorded_period(connection)
        lacking = set(range(since, day_of(until), DAY)) - days_summed(connection)
        if not lacking:
            return False
        day = max(lacking)
        sums = tally(connection, stored_setups(connection), day, day + DAY)
        uses = [
            party._asdict() | {"flavor": flavor, "resource": resource} | asdict(use)
            for (party, flavor, resource), use in sums.uses.items()
        ]
        waits = [party._asdict() | asdict(waiting) for party, waiting in sums.waits.items()]
        curves = [
            {"cluster_queue": queue, "flavor": flavor, "resource": resource, "curve": msgspec.json.encode(c).decode()}
            for (queue, flavor, resource), c in sums.curves.items()
        ]
        for table, rows in zip(_SUMS, (uses, waits, curves), strict=True):
            connection.execute(delete(table).where(table.c.day == day))
            if rows:
                connection.execute(insert(table), [row | {"day": day} for row in rows])
        connection.execute(insert(summed_days).values(day=day))
    return True


def expire_some(database: Database, before: int) -> bool:
    """Drops what had ended when the day of `before` began, a part at a time. False once no job is left to drop."""
    before = day_of(before)
    with database.writing() as connection:
        if before > kept_since(connection):
            connection.execute(delete(gaps).where(gaps.c.until <= before))
            mark_gap(connection, Gap(0, before, EXPIRED))
            for table in (summed_days, *_SUMS):
                connection.execute(delete(table).where(table.c.day < before))
            oldest = connection.scalar(select(func.min(jobs.c.submitted)).where(jobs.c.ended >= before))
            connection.execute(delete(setups).where(setups.c.until < min(before, oldest or before)))
        old = list(connection.scalars(select(jobs.c.id).where(jobs.c.ended < before).limit(_EXPIRED_AT_ONCE)))
        connection.execute(delete(workloads).where(workloads.c.job.in_(old)))
        connection.execute(delete(jobs).where(jobs.c.id.in_(old)))
    return bool(old)
