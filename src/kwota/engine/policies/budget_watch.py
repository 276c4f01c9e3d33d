"""Follows each account of one ClusterQueue through time: it warns, stops what must stop, and lets go what may start."""

from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta
from functools import partial

from kwota.api.budget_periods import span_of
from kwota.api.queue_policy import Budget, BudgetStatus
from kwota.api.spending import QueueSpending
from kwota.engine.messages import Stale, Warn
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock, Timer
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policies import budget_wording as wording
from kwota.engine.policies.budget_book import Book
from kwota.engine.policies.budget_cover import WaitingRoom
from kwota.engine.policies.budget_meters import MICROSECOND, Meter
from kwota.engine.views import Stage

_WARNING_PARTS = 10  # it warns when one part in so many is left
_RUNNERS_UP = 32


class Watch:
    """An account is reviewed when what it holds changes, and at the next time that matters to it."""

    def __init__(self, book: Book, clock: Clock, agenda: Agenda) -> None:
        self.book, self._clock, self._agenda = book, clock, agenda
        self.to_review: dict[Meter, None] = {}
        self.statuses: tuple[BudgetStatus, ...] = ()
        self._rooms: dict[Meter, WaitingRoom] = {}
        self._timers: dict[Meter | None, Timer] = {}  # None is for the queue's own
        self._warned: dict[Hashable, datetime] = {}  # with the end of the period that each warning was for

    def turn(self) -> None:
        """After an edit or a start, when a period ends and when a reset is due."""
        book, now = self.book, self.book.now
        for reset in book.resets:
            if reset.at <= now and (meter := book.meters.reset(reset, now)):
                book.note_change(meter)
                self.have_stored()
                self._reconsider_held()
        self._rooms = {meter: room for meter, room in self._rooms.items() if room.amounts and book.budgets_of(meter)}
        self._warned = {warning: end for warning, end in self._warned.items() if end > now}
        book.meters.drop_idle(now, self._rooms)
        self.to_review.update((meter, None) for meter in book.meters if meter.runs or meter in self._rooms)
        renewals = [span_of(budget.period, now).end for budget in book.budgets]
        resets = [reset.at for reset in book.resets if reset.at > now]
        self._set_timer(None, min(renewals + resets, default=None), background=True)
        self.sample()

    def _reconsider_held(self) -> None:
        for local_queue in self.book.queue.local_queues.values():
            for info in local_queue.members.values():
                if info.set_aside_for:
                    self._agenda.reconsider(info)

    def sample(self) -> None:
        """The status would otherwise differ at every look, and be written without end."""
        self.statuses = tuple(map(self.book.status, self.book.budgets))
        self._agenda.outdate(self.book.queue.policy_stale)

    def have_stored(self) -> None:
        self._agenda.outdate(Stale(QueueSpending.kind, self.book.queue.name))

    def await_cover(self, meter: Meter, info: WorkloadInfo, amount: int) -> None:
        if meter not in self._rooms:
            self._rooms[meter] = WaitingRoom()
        self._rooms[meter].add(info, amount, self.book.end_of(info) - self.book.now)

    def review(self, sparingly: bool) -> None:
        """`sparingly`, it lets few go beyond those that the hours cover together, and leaves the rest for next time."""
        meters, self.to_review = self.to_review, {}
        for meter in meters:
            budgets = self.book.budgets_of(meter)
            if meter in self._rooms and not self._let_go(meter, [each for each in budgets if each.strict], sparingly):
                self.to_review[meter] = None
            if budgets or meter in self._timers:
                moments = [moment for budget in budgets for moment in self._follow(budget, meter)]
                due = min((moment for moment in moments if moment > self.book.now), default=None)
                self._set_timer(meter, due, background=not any(self._may_evict(each, meter) for each in budgets))

    def _let_go(self, meter: Meter, strict: list[Budget], sparingly: bool) -> bool:
        """Most that are covered alone would be held again once the first had started. False if it has spared any."""
        covers = together = [self.book.cover(budget, meter) for budget in strict]
        runners_up = 0
        for info, amount, length in self._rooms[meter].take(lambda *job: all(each.covers(*job) for each in covers)):
            self._agenda.reconsider(info)
            if all(each.covers(amount, length) for each in together):
                together = [each.with_run(amount, self.book.now + length) for each in together]
            elif sparingly and (runners_up := runners_up + 1) == _RUNNERS_UP:
                return False
        return True

    def _follow(self, budget: Budget, meter: Meter) -> Iterator[datetime]:
        """Acts on how the account stands, and gives the times at which that changes by itself."""
        book, left = self.book, self.book.left(budget, meter)
        yield span_of(budget.period, book.now).end
        if budget.strict and meter in self._rooms:
            yield from map(book.cover(budget, meter).lasts_out_from, self._rooms[meter].amounts)
        if not meter.rate:
            return
        yield self._after(left, meter.rate)
        if left <= 0:
            self._reconsider_runs(meter, admitted_too=budget.when_spent == "Evict")
        if (until_warning := left - book.allowed(budget, meter) // _WARNING_PARTS) > 0:
            yield self._after(until_warning, meter.rate)
        elif left > 0:
            self._warn_of_the_end(budget, meter)
        if budget.when_spent == "Evict":
            self._warn_of_evictions(budget, meter)
        if budget.strict:
            yield from self._follow_unstarted(budget, meter)

    def _follow_unstarted(self, budget: Budget, meter: Meter) -> Iterator[datetime]:
        """Waiting for admission checks costs hours, and uses up none of a time limit."""
        if rate := sum(amount for run, amount in meter.runs.items() if not run.admitted):
            spare = self.book.cover(budget, meter).spare[0]
            if spare < 0:
                self._reconsider_runs(meter, admitted_too=False)
            yield self._after(spare, rate) + timedelta(seconds=spare >= 0)

    def _reconsider_runs(self, meter: Meter, admitted_too: bool) -> None:
        for run in meter.runs:
            if run.stage is Stage.RESERVED and (admitted_too or not run.admitted):
                self._agenda.reconsider(run.info)

    def _warn_of_the_end(self, budget: Budget, meter: Meter) -> None:
        """Users cannot read the Events of a QueuePolicy, so the account's oldest running Workload gets one too."""
        policy = self.book.queue.policy_obj
        if policy and self._is_news(budget, meter.account):
            message = wording.nearly_spent(self.book.allowance(budget, meter))
            for about in (policy, next(iter(meter.runs)).info.workload):
                self._agenda.warnings.append(Warn(about, "BudgetNearlySpent", message, f"{meter.account} {budget}"))

    def _warn_of_evictions(self, budget: Budget, meter: Meter) -> None:
        if (end := self.book.runs_out_at(budget, meter)) is None:
            return
        message = wording.will_not_last(self.book.allowance(budget, meter), end)
        for run in meter.runs:
            if run.stage is Stage.RESERVED and self.book.end_of(run.info) > end and self._is_news(budget, run.info.uid):
                self._agenda.warnings.append(Warn(run.info.workload, "BudgetWillNotLast", message))

    def _is_news(self, budget: Budget, subject: Hashable) -> bool:
        warning = budget, subject
        if self._warned.get(warning, self.book.now) > self.book.now:
            return False
        self._warned[warning] = span_of(budget.period, self.book.now).end
        return True

    def _may_evict(self, budget: Budget, meter: Meter) -> bool:
        """In this period or the next. A simulation must then go on, even if no job would ever end."""
        if budget.when_spent != "Evict" or not meter.rate:
            return False
        start, end = span_of(budget.period, self.book.now)
        return meter.rate * ((end - start) // MICROSECOND) >= self.book.left(budget, meter)

    def _after(self, spending: int, rate: int) -> datetime:
        """When so much will have been spent. It looks no further than a period can last."""
        return self.book.now + min(-(-max(0, spending) // rate), timedelta(days=32) // MICROSECOND) * MICROSECOND

    def _set_timer(self, meter: Meter | None, due: datetime | None, background: bool) -> None:
        if before := self._timers.pop(meter, None):
            self._clock.cancel(before)
        if due and (meter is None or meter.runs or meter in self._rooms):
            action = partial(self._mark, meter) if meter else self.turn
            self._timers[meter] = self._clock.set_timer(due, action, background=background)

    def _mark(self, meter: Meter) -> None:
        self.to_review[meter] = None
