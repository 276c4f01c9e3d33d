"""What can be asked of the history, and the answers. As JSON they are what the commands and the server give."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from kwota.history.rules.prices import PriceList
from kwota.history.rules.records import FOREVER, JobRecord, RecordedState, WaitCause

Grouping = Literal["user", "namespace", "queue", "cohort", "flavor"]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]

Readable = frozenset[str] | None
"""The namespaces that the caller may read. No others are counted or named in an answer."""
EVERY_NAMESPACE: Readable = None
Covered = list[str] | msgspec.UnsetType
"""Set by the server where an answer covers only these namespaces, since the caller may read no others."""


class Period(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    since: Moment | None = None
    until: Moment | None = None

    def __post_init__(self) -> None:
        if any(moment and not 1970 < moment.year < 9999 for moment in (self.since, self.until)):
            raise ValueError("since and until must lie between the years 1971 and 9998")
        if self.since and self.until and self.since >= self.until:
            raise ValueError("since must be before until")

    def seconds(self) -> tuple[int, int]:
        return int(self.since.timestamp()) if self.since else 0, int(self.until.timestamp()) if self.until else FOREVER


class JobsQuestion(Period, frozen=True, kw_only=True):
    """The jobs that waited or ran at some time in the period. Of more than `limit`, the last submitted."""

    id: str = ""
    namespace: str = ""
    name: str = ""
    user: str = ""
    local_queue: str = ""
    cluster_queue: str = ""
    states: tuple[RecordedState, ...] = ()
    limit: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 100


class UsageQuestion(Period, frozen=True, kw_only=True):
    by: Grouping = "user"
    namespace: str = ""
    resource: str = ""


class PricedQuestion(UsageQuestion, frozen=True, kw_only=True):
    prices: PriceList | None = None


class HistoryView(msgspec.Struct, kw_only=True, rename="camel"):
    pass


class GapView(HistoryView, kw_only=True):
    start: datetime | None  # None for all time before its end
    end: datetime
    reason: str


class StretchView(HistoryView, kw_only=True):
    start: datetime
    end: datetime | None
    flavors: dict[str, dict[str, str]]


class PreemptorView(HistoryView, kw_only=True):
    namespace: str
    name: str


class EvictionView(HistoryView, kw_only=True):
    at: datetime
    reason: str
    preemptor: PreemptorView | None


class RunView(HistoryView, kw_only=True):
    start: datetime
    admitted: datetime | None
    end: datetime | None
    cluster_queue: str
    stretches: list[StretchView]
    hours: dict[str, float]
    borrowed_hours: dict[str, float]
    eviction: EvictionView | None
    worker: str = ""


class WaitView(HistoryView, kw_only=True):
    start: datetime
    end: datetime | None
    held: bool
    causes: list[WaitCause]


class JobView(HistoryView, kw_only=True):
    id: str
    namespace: str
    name: str
    kind: str
    user: str
    user_unverified: bool
    local_queue: str
    cluster_queue: str
    priority: int
    state: RecordedState
    reason: str
    submitted: datetime
    ended: datetime | None
    queued_seconds: int
    held_seconds: int
    run_seconds: int
    evictions: int  # some may lie in a gap, and have no run
    runs: list[RunView]
    waits: list[WaitView]
    worker: str = ""  # of its last run


class JobsAnswer(HistoryView, kw_only=True):
    jobs: list[JobView]
    more: bool
    gaps: list[GapView]
    namespaces: Covered = msgspec.UNSET


class ResourceUse(HistoryView, kw_only=True):
    resource: str
    unit: str
    used_hours: float = 0
    borrowed_hours: float = 0
    lost_hours: float = 0
    quota_hours: float | None = None
    cost: float | None = None


class WaitSummary(HistoryView, kw_only=True):
    starts: int
    mean_wait_seconds: float | None
    longest_wait_seconds: int | None
    queued_hours: float
    held_hours: float


class GroupUse(HistoryView, kw_only=True):
    name: str
    unverified: bool
    resources: list[ResourceUse] = []
    waits: WaitSummary | None = None


class UsageAnswer(HistoryView, kw_only=True):
    by: Grouping
    since: datetime
    until: datetime
    complete: bool
    gaps: list[GapView]
    groups: list[GroupUse]
    currency: str = ""
    unpriced: list[str] = []  # as FLAVOR:RESOURCE
    unknown_flavors: list[str] = []  # of the price list, which no queue had in the period
    namespaces: Covered = msgspec.UNSET


class RecordsAnswer(msgspec.Struct, rename="camel"):
    """What `kwota simulate --history` plays."""

    jobs: list[JobRecord]
    recorded_until: int
    gaps: list[GapView]
    namespaces: Covered = msgspec.UNSET


def as_time(moment: int) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
