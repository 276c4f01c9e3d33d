"""The days, weeks and months of UTC by which budgets renew."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from kwota.api.queue_policy import Period

PERIODS: tuple[Period, ...] = ("Day", "Week", "Month")


class Span(NamedTuple):
    """From `start` up to, but without, `end`."""

    start: datetime
    end: datetime

    def has(self, moment: datetime) -> bool:
        return self.start <= moment < self.end


def span_of(period: Period, moment: datetime) -> Span:
    return _span(period, moment.astimezone(UTC).date())


@lru_cache(maxsize=64)
def _span(period: Period, day: date) -> Span:
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    if period == "Day":
        return Span(midnight, midnight + timedelta(days=1))
    if period == "Week":
        monday = midnight - timedelta(days=day.weekday())
        return Span(monday, monday + timedelta(days=7))
    first = midnight.replace(day=1)
    return Span(first, (first + timedelta(days=31)).replace(day=1))
