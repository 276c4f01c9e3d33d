"""For `strict`: whether the hours left cover a job, and where those wait that they do not."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from kwota.api.budget_periods import Span, span_of
from kwota.api.queue_policy import Period
from kwota.api.status import after
from kwota.engine.model.index import Index, Order, Size
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policies.budget_meters import MICROSECOND, cost


@dataclass(frozen=True, slots=True)
class Cover:
    """What an account has to spare once its jobs have used all of their time limits.

    That is for the rest of this period and for the next two. Jobs only end, so no later one can be worse off, and of
    two months one is as long as any.
    """

    spans: tuple[Span, ...]
    spare: tuple[int, ...]

    @classmethod
    def of(cls, period: Period, now: datetime, left: int, renewed: int) -> Self:
        """For an account that runs nothing."""
        second = span_of(period, span_of(period, now).end)
        return cls((Span(now, second.start), second, span_of(period, second.end)), (left, renewed, renewed))

    def with_run(self, amount: int, end: datetime) -> Self:
        """A negative amount takes one out."""
        held = Span(self.spans[0].start, end)
        pairs = zip(self.spans, self.spare, strict=True)
        return replace(self, spare=tuple([spare - cost(amount, held, span) for span, spare in pairs]))

    def need(self, amount: int, length: timedelta) -> int:
        """In this period, of a job that starts now."""
        return cost(amount, _from(self.spans[0].start, length), self.spans[0])

    def covers(self, amount: int, length: timedelta, start: datetime | None = None) -> bool:
        held = _from(start or self.spans[0].start, length)
        return all(
            cost(amount, held, span) <= max(0, spare) for span, spare in zip(self.spans, self.spare, strict=True)
        )

    def lasts_out_from(self, amount: int) -> datetime:
        """From when this much can be held until the period ends."""
        now, end = self.spans[0]
        return end - min(max(0, self.spare[0]) // amount, (end - now) // MICROSECOND) * MICROSECOND

    def earliest_start(self, amount: int, length: timedelta) -> datetime | None:
        """In this period. The later a long job starts, the more of it falls in the next."""
        now, end = self.spans[0]
        starts = (now, self.lasts_out_from(amount))
        return next((start for start in starts if start < end and self.covers(amount, length, start)), None)


def _from(start: datetime, length: timedelta) -> Span:
    return Span(start, after(start, length))


@dataclass(slots=True)
class _Waiter:
    info: WorkloadInfo
    order: Order
    min_size: Size  # its amount, and its time limit in seconds


class WaitingRoom:
    """The Workloads that one account's hours do not cover. It finds those that are covered without visiting the rest.

    One that has gone meanwhile stays until it is covered, and is then reconsidered in vain.
    """

    def __init__(self) -> None:
        self._index: Index[_Waiter] = Index()
        self._waiters: dict[WorkloadInfo, _Waiter] = {}
        self.amounts: Counter[int] = Counter()

    def add(self, info: WorkloadInfo, amount: int, length: timedelta) -> None:
        if info in self._waiters:
            self._remove(self._waiters[info])
        waiter = self._waiters[info] = _Waiter(info, info.order, (amount, int(length.total_seconds())))
        self._index.add(waiter)
        self.amounts[amount] += 1

    def take(self, is_covered: Callable[[int, timedelta], bool]) -> Iterator[tuple[WorkloadInfo, int, timedelta]]:
        """In the order of the line, for as long as the caller goes on."""
        since: Order = ()
        while waiter := self._index.first(since, lambda size: is_covered(size[0], timedelta(seconds=size[1]))):
            self._remove(waiter)
            since, (amount, seconds) = waiter.order, waiter.min_size
            yield waiter.info, amount, timedelta(seconds=seconds)

    def _remove(self, waiter: _Waiter) -> None:
        del self._waiters[waiter.info]
        self._index.remove(waiter)
        self.amounts -= Counter(waiter.min_size[:1])
