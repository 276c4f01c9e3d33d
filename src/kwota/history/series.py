"""The question behind the dashboard's charts: a period's usage, bucket by bucket."""

from datetime import datetime
from itertools import pairwise

from kwota.history.questions import GapView, Grouping, HistoryView, Period
from kwota.history.rules.records import DAY

_HOUR, _WEEK = 3600, 7 * DAY
_FIRST_MONDAY = 4 * DAY
# By the longest period that each is for. Only whole days have stored sums, so a shorter step is for a day or two.
_STEPS = {2 * _HOUR: 300, 12 * _HOUR: 900, 2 * DAY: _HOUR, 120 * DAY: DAY, 800 * DAY: _WEEK}


class SeriesQuestion(Period, frozen=True, kw_only=True):
    """By default the last week, and a GPU if there is any."""

    by: Grouping = "queue"
    namespace: str = ""
    resource: str = ""


class Bucket(HistoryView, kw_only=True):
    start: datetime
    end: datetime
    hours: float  # those of them that the records reach. Divided by this, a sum is a mean.
    quota_hours: float | None  # of all groups


class SeriesPoint(HistoryView, kw_only=True, omit_defaults=True):
    """One group in one bucket, which it names by its index."""

    bucket: int
    used_hours: float = 0
    borrowed_hours: float = 0
    quota_hours: float | None = None
    queued_hours: float = 0
    starts: int = 0
    waited_seconds: float = 0  # by all those starts
    longest_wait_seconds: int = 0


class GroupSeries(HistoryView, kw_only=True):
    name: str
    unverified: bool
    points: list[SeriesPoint]  # only for the buckets in which it has anything


class SeriesAnswer(HistoryView, kw_only=True):
    by: Grouping
    resource: str
    unit: str
    resources: list[str]  # all that were used or had quota
    step_seconds: int
    buckets: list[Bucket]
    groups: list[GroupSeries]
    gaps: list[GapView]
    namespaces: list[str] | None = None  # if the server has counted only these


def step_for(seconds: int) -> int:
    """The length of a bucket in a period so long. Raises ValueError if that is too long."""
    for longest, step in _STEPS.items():
        if seconds <= longest:
            return step
    raise ValueError(f"the period must not be longer than {max(_STEPS) // DAY} days")


def next_edge(moment: int, step: int) -> int:
    """Days and weeks are UTC's, and a week begins on Monday."""
    return moment + step - (moment - _FIRST_MONDAY) % step


def buckets_of(since: int, until: int, step: int) -> list[tuple[int, int]]:
    return list(pairwise([since, *range(next_edge(since, step), until, step), until])) if since < until else []
