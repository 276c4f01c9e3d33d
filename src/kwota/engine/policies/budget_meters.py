"""What each account of one ClusterQueue has spent. Spending is an amount of quota times microseconds."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from kwota.api.budget_periods import PERIODS, Span, span_of
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.api.quantity import to_amount
from kwota.api.queue_policy import PERS, Grant, Period
from kwota.api.spending import QueueSpendingSpec, SpendingRow, pack, unpack
from kwota.api.workload import Workload
from kwota.engine.model.infos import QuotaReservation
from kwota.engine.quota.tree import by_resource

MICROSECOND = timedelta(microseconds=1)
_SECOND = 1_000_000
_HOUR = 3600 * _SECOND


def cost(amount: int, held: Span, within: Span) -> int:
    return amount * max(0, (min(held.end, within.end) - max(held.start, within.start)) // MICROSECOND)


@lru_cache(maxsize=1024)
def from_hours(resource: str, hours: float) -> int:
    return to_amount(resource, Fraction(str(hours)) * _HOUR)


def in_hours(resource: str, spending: int) -> float:
    return spending / from_hours(resource, 1)


class Meter:
    """One account's spending of one resource. It needs no ticks: its totals are as of its last change."""

    __slots__ = ("_as_of", "_totals", "account", "rate", "resource", "runs")

    def __init__(self, account: PolicyAccount, resource: str, now: datetime) -> None:
        self.account, self.resource = account, resource
        self.rate = 0  # the quota that it holds
        self.runs: dict[QuotaReservation, int] = {}  # with each one's amount. Those of nominees cost nothing yet.
        self._as_of = now
        self._totals = dict.fromkeys(PERIODS, 0)

    def spent(self, period: Period, now: datetime) -> int:
        start = span_of(period, now).start
        if self._as_of < start:
            return self.rate * ((now - start) // MICROSECOND)
        return self._totals[period] + self.rate * ((now - self._as_of) // MICROSECOND)

    def change_rate(self, change: int, now: datetime) -> None:
        self._catch_up(now)
        self.rate += change

    def add(self, spending: Mapping[Period, int], now: datetime) -> None:
        self._catch_up(now)
        for period, more in spending.items():
            self._totals[period] = max(0, self._totals[period] + more)

    def _catch_up(self, now: datetime) -> None:
        if now != self._as_of:
            self._totals, self._as_of = {period: self.spent(period, now) for period in PERIODS}, now


class MeterSet:
    """It counts every user, LocalQueue and period, whichever the budgets name, so that an edit finds its figures."""

    def __init__(self) -> None:
        self.resources: tuple[str, ...] = ()  # those that are being counted
        self._meters: dict[tuple[PolicyAccount, str], Meter] = {}
        self._counted: dict[QuotaReservation, list[Meter]] = {}  # so that each gives back exactly what it added
        self._resets: list[Grant] = []  # that have been carried out
        self._latest = datetime.min.replace(tzinfo=UTC)

    def __iter__(self) -> Iterator[Meter]:
        return iter(self._meters.values())

    def time(self, now: datetime) -> datetime:
        """It stands still while a clock that was set back, or a new leader's, catches up. No moment counts twice."""
        return max(now, self._latest)

    def find(self, account: PolicyAccount, resource: str) -> Meter:
        """For reading. An account that has spent nothing gets one that is not kept."""
        return self._meters.get((account, resource)) or Meter(account, resource, self._latest)

    def keep(self, account: PolicyAccount, resource: str) -> Meter:
        return self._meters.setdefault((account, resource), self.find(account, resource))

    def of(self, reservation: QuotaReservation) -> list[Meter]:
        return self._counted.get(reservation, [])

    def open(self, reservation: QuotaReservation, now: datetime, is_held: bool) -> list[Meter]:
        now, meters = self._move_to(now), []
        for resource, amount in by_resource(reservation.usage).items():
            for meter in self._all_for(reservation.info.workload, resource) if resource in self.resources else ():
                meter.runs[reservation] = amount
                meter.change_rate(amount * is_held, now)
                meters.append(meter)
        if meters:
            self._counted[reservation] = meters
        return meters

    def close(self, reservation: QuotaReservation, now: datetime, is_held: bool) -> list[Meter]:
        now, meters = self._move_to(now), self._counted.pop(reservation, [])
        for meter in meters:
            meter.change_rate(-meter.runs.pop(reservation) * is_held, now)
        return meters

    def charge(self, workload: Workload, resource: str, amount: int, held: Span, now: datetime) -> None:
        """For quota that was held in the past."""
        now = self._move_to(now)
        spending = {period: cost(amount, held, Span(span_of(period, now).start, now)) for period in PERIODS}
        for meter in self._all_for(workload, resource):
            meter.add(spending, now)

    def reset(self, reset: Grant, now: datetime) -> Meter | None:
        """Forgive what was spent so far in the periods that it falls in. None if that has been done before."""
        now = self._move_to(now)
        periods = _periods_of(reset, now)
        if not periods or reset in self._resets:
            return None
        self._resets.append(reset)
        meter = self.keep(PolicyAccount(reset.per, reset.account), reset.resource)
        meter.add({period: -meter.spent(period, now) for period in periods}, now)
        return meter

    def drop_idle(self, now: datetime, in_use: Iterable[Meter]) -> None:
        now, kept = self._move_to(now), set(in_use)
        self._resets = [reset for reset in self._resets if _periods_of(reset, now)]
        self._meters = {
            key: meter
            for key, meter in self._meters.items()
            if meter.runs or meter in kept or meter.spent("Week", now) or meter.spent("Month", now)
        }

    def record(self, now: datetime) -> QueueSpendingSpec:
        now = self.time(now)
        rows = []
        for meter in self:
            day, week, month = [(meter.spent(period, now) + _SECOND // 2) // _SECOND for period in PERIODS]
            if week or month:
                rows.append(SpendingRow(*meter.account, meter.resource, day, week, month))
        return QueueSpendingSpec(until=now, resources=self.resources, accounts=pack(rows), resets=tuple(self._resets))

    def load(self, record: QueueSpendingSpec) -> None:
        """Before anything else is counted. Raises ValueError, with all but the totals loaded."""
        self._latest, self._resets, self.resources = record.until, list(record.resets), record.resources
        for row in unpack(record.accounts):
            totals = zip(PERIODS, (row.day, row.week, row.month), strict=True)
            meter = self.keep(PolicyAccount(row.per, row.name), row.resource)
            meter.add({period: seconds * _SECOND for period, seconds in totals}, record.until)

    def _move_to(self, now: datetime) -> datetime:
        self._latest = self.time(now)
        return self._latest

    def _all_for(self, workload: Workload, resource: str) -> list[Meter]:
        return [self.keep(account_of(per, workload), resource) for per in PERS]


def _periods_of(grant: Grant, now: datetime) -> list[Period]:
    return [period for period in PERIODS if span_of(period, now).has(grant.at)]
