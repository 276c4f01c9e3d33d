"""The budgets of one ClusterQueue: what each account may spend, what it has left, and what its jobs will still take."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from kwota.api import keys
from kwota.api.allowances import Allowance
from kwota.api.budget_periods import span_of
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.api.queue_policy import Budget, BudgetStatus, Grant, QueuePolicySpec
from kwota.api.status import END_OF_TIME, after, run_deadline, time_left
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policies.budget_cover import Cover
from kwota.engine.policies.budget_meters import MICROSECOND, Meter, MeterSet, from_hours, in_hours

_WHOLE_QUEUE = PolicyAccount("ClusterQueue", "")
_MONTHS = 12


class Book:
    """It outlives its QueuePolicy, so that deleting one and applying it again forgives nothing."""

    def __init__(self, name: str, clock: Clock) -> None:
        self.queue = ClusterQueueInfo(name)  # until it is configured
        self.meters = MeterSet()
        self.budgets: tuple[Budget, ...] = ()
        self.resets: list[Grant] = []
        self._clock = clock
        self._grants: dict[tuple[PolicyAccount, str], list[Grant]] = {}
        self._covers: dict[Meter, dict[Budget, Cover]] = {}  # as of `_covered_at`
        self._covered_at = clock.now

    @property
    def now(self) -> datetime:
        return self.meters.time(self._clock.now)

    def configure(self, queue: ClusterQueueInfo) -> None:
        spec = queue.policy or QueuePolicySpec()
        self.queue, self.budgets, self._grants, self._covers = queue, spec.budgets, {}, {}
        self.resets = [grant for grant in spec.grants if grant.reset]
        for grant in spec.grants:
            self._grants.setdefault((PolicyAccount(grant.per, grant.account), grant.resource), []).append(grant)

    def budgets_of(self, meter: Meter) -> list[Budget]:
        return [each for each in self.budgets if each.per == meter.account.per and each.resource == meter.resource]

    def meter_for(self, budget: Budget, info: WorkloadInfo) -> Meter:
        return self.meters.find(account_of(budget.per, info.workload), budget.resource)

    # Hours.

    def allowed(self, budget: Budget, meter: Meter) -> int:
        allowed = from_hours(budget.resource, budget.hours)
        for grant in self._grants.get((meter.account, meter.resource), ()):
            if span_of(budget.period, self.now).has(grant.at):
                allowed += from_hours(grant.resource, grant.hours)
        return allowed

    def left(self, budget: Budget, meter: Meter) -> int:
        return self.allowed(budget, meter) - meter.spent(budget.period, self.now)

    def has_a_grant_to_come(self, meter: Meter) -> bool:
        return any(grant.at > self.now for grant in self._grants.get((meter.account, meter.resource), ()))

    def runs_out_at(self, budget: Budget, meter: Meter) -> datetime | None:
        """If its jobs use all of their time limits. None if the hours last until they renew, or have run out."""
        moment, renewal = self.now, span_of(budget.period, self.now).end
        left, rate = self.left(budget, meter), sum(meter.runs.values())
        if left <= 0 or rate * ((renewal - moment) // MICROSECOND) <= left:
            return None
        ending: Counter[datetime] = Counter()
        for reservation, amount in meter.runs.items():
            ending[min(self.end_of(reservation.info), renewal)] += amount
        for end, amount in sorted(ending.items()):
            if (spending := rate * ((end - moment) // MICROSECOND)) > left:
                return moment + left // rate * MICROSECOND
            moment, left, rate = end, left - spending, rate - amount
        return None

    # Time limits.

    def predecessor_of(self, info: WorkloadInfo) -> QuotaReservation | None:
        """What its job runs on, if it is a slice that is to let that job grow."""
        named = self.queue.holders.get(info.workload.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR, ""))
        return named.reservation if named and named is not info else None

    def end_of(self, info: WorkloadInfo) -> datetime:
        """By its time limit, if it runs or were to start now. Growing does not renew a job's time limit."""
        predecessor = self.predecessor_of(info)
        if deadline := run_deadline(info.workload) or (predecessor and run_deadline(predecessor.info.workload)):
            return max(deadline, self.now)
        seconds = time_left(info.workload)
        return END_OF_TIME if seconds is None else after(self.now, timedelta(seconds=seconds))

    def cover(self, budget: Budget, meter: Meter) -> Cover:
        """It is worked out once for each instant, however many jobs ask or start."""
        if self._covered_at != self.now:
            self._covers, self._covered_at = {}, self.now
        covers = self._covers.setdefault(meter, {}) if meter.runs else {}
        if budget not in covers:
            cover = Cover.of(
                budget.period, self.now, self.left(budget, meter), from_hours(budget.resource, budget.hours)
            )
            for reservation, amount in meter.runs.items():
                cover = cover.with_run(amount, self.end_of(reservation.info))
            covers[budget] = cover
        return covers[budget]

    def note_change(self, meter: Meter, added: QuotaReservation | None = None) -> None:
        covers = self._covers.pop(meter, None)
        if covers and added and self._covered_at == self.now:
            amount, end = meter.runs[added], self.end_of(added.info)
            self._covers[meter] = {budget: cover.with_run(amount, end) for budget, cover in covers.items()}

    def could_ever_cover(self, budget: Budget, amount: int, length: timedelta) -> bool:
        """With no grant, in a period in which its account runs nothing else."""
        hours, start = from_hours(budget.resource, budget.hours), self.now
        for _ in range(_MONTHS if budget.period == "Month" else 1):
            start = span_of(budget.period, start).end
            if Cover.of(budget.period, start, hours, hours).earliest_start(amount, length):
                return True
        return False

    # What people see.

    def allowance(self, budget: Budget, meter: Meter) -> Allowance:
        hours = in_hours(budget.resource, self.allowed(budget, meter))
        spent = in_hours(budget.resource, meter.spent(budget.period, self.now))
        return Allowance(budget, meter.account, hours, spent, span_of(budget.period, self.now).end)

    def spenders(self, budget: Budget) -> Iterator[Meter]:
        for meter in self.meters:
            is_its_own = meter.account.per == budget.per and meter.resource == budget.resource
            if is_its_own and (meter.rate or meter.spent(budget.period, self.now)):
                yield meter

    def status(self, budget: Budget) -> BudgetStatus:
        total = self.allowance(budget, self.meters.find(_WHOLE_QUEUE, budget.resource))
        return BudgetStatus(
            per=budget.per,
            resource=budget.resource,
            period=budget.period,
            spent_hours=round(total.spent, 4),
            spent_accounts=sum(self.left(budget, meter) <= 0 for meter in self.spenders(budget)),
            renews_at=total.renews_at,
        )
