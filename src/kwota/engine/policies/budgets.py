"""`budgets` of a QueuePolicy: how much quota, times hours, an account may hold in a day, a week or a month.

What was spent up to some moment is in the queue's QueueSpending, and what was spent since is in the Workloads.
"""

from collections.abc import Collection, Hashable, Mapping
from datetime import datetime

from msgspec.structs import replace

from kwota.api.allowances import Allowance
from kwota.api.budget_periods import Span
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.api.queue_policy import QueuePolicyStatus
from kwota.api.spending import QueueSpending, QueueSpendingSpec
from kwota.api.workload import Workload
from kwota.engine.blockers import PolicyBlocker, UncoveredBlocker
from kwota.engine.messages import Warn
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo, Effect, QuotaReservation, WorkloadInfo
from kwota.engine.policies import budget_holds as holds
from kwota.engine.policies import budget_wording as wording
from kwota.engine.policies.budget_book import Book
from kwota.engine.policies.budget_recovery import stretches_of
from kwota.engine.policies.budget_watch import Watch
from kwota.engine.policy import Policy, Stop, Veto
from kwota.engine.queue.classes import head_of
from kwota.engine.quota.tree import Usage, by_resource, grown
from kwota.engine.views import Stage
from kwota.engine.work import Work


class Budgets(Policy):
    """Quota costs hours for as long as the ledger counts it as held."""

    def start(self) -> None:
        self._watches: dict[str, Watch] = {}  # by ClusterQueue, of all that have or have had a budget
        self._in_force: dict[ClusterQueueInfo, Watch] = {}
        self._to_recover: dict[str, QueueSpendingSpec] | None = {}  # None after the first step

    def _watch(self, name: str) -> Watch:
        if name not in self._watches:
            self._watches[name] = Watch(Book(name, self.clock), self.clock, self.agenda)
        return self._watches[name]

    # Settings, and what is stored.

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        budgets = queue.policy.budgets if queue.policy else ()
        if not budgets and queue.name not in self._watches:
            return Effect.NONE
        watch = self._watch(queue.name)
        watch.book.configure(queue)
        self._in_force.pop(queue, None)
        if budgets:
            self._in_force[queue] = watch
        if self._to_recover is None:
            self._count_afresh(watch)
        return Effect.NONE

    def _count_afresh(self, watch: Watch) -> None:
        queue, meters, now = watch.book.queue, watch.book.meters, self.clock.now
        resources = tuple(sorted({budget.resource for budget in watch.book.budgets}))
        if resources != meters.resources:
            meters.resources = resources
            for run in (*(info.reservation for info in queue.holders.values()), *queue.nominations.values()):
                assert run
                is_held = run.stage is not Stage.NOMINATED
                watch.to_review.update(dict.fromkeys(meters.close(run, now, is_held) + meters.open(run, now, is_held)))
            watch.have_stored()
        watch.turn()

    def observe_spending(self, record: QueueSpending) -> None:
        watch = self._watch(record.key)
        if self._to_recover is None:
            watch.sample()
        else:
            self._to_recover[record.key] = record.spec

    def recover(self, stored: Mapping[str, Workload]) -> Work:
        records, self._to_recover = self._to_recover or {}, None
        for name, record in records.items():
            self._load(self._watches[name], record)
            yield
        for workload in stored.values() if records else ():
            assert workload.status.admission
            if (name := workload.status.admission.cluster_queue) in records:
                self._charge_for_the_gap(self._watches[name].book, records[name], workload, stored)
            yield
        for watch in self._watches.values():
            self._count_afresh(watch)
            if watch.book.budgets:
                watch.have_stored()

    def _load(self, watch: Watch, record: QueueSpendingSpec) -> None:
        try:
            watch.book.meters.load(record)
        except ValueError as error:
            if policy := watch.book.queue.policy_obj:
                message = f"QueueSpending {policy.key}: {error}. Every account starts again from nothing"
                self.agenda.warnings.append(Warn(policy, "SpendingUnreadable", message))

    def _charge_for_the_gap(
        self, book: Book, record: QueueSpendingSpec, workload: Workload, stored: Mapping[str, Workload]
    ) -> None:
        for amounts, held in stretches_of(workload, stored, Span(record.until, book.now), self.config):
            for resource in record.resources:
                if amounts[resource]:
                    book.meters.charge(workload, resource, amounts[resource], held, book.now)

    def spending(self, queue: str, now: datetime) -> QueueSpendingSpec | None:
        return self._watches[queue].book.meters.record(now) if queue in self._watches else None

    # Who may start, and who must stop.

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        watch = self._in_force.get(queue)
        return holds.blocker(watch.book, info, holds.least_asked(watch.book, info)) if watch else None

    def class_key(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Hashable:
        watch = self._in_force.get(queue)
        if watch is None or not _may_shrink(info):
            return None
        return tuple([account_of(budget.per, info.workload) for budget in watch.book.budgets if budget.strict]) or None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        """Only of more pods than the hours cover. If even the fewest are too many, it is held instead."""
        watch = self._in_force.get(queue := assignment.eq_class.queue)
        if watch is None or not _may_shrink(info):
            return None
        blocker = holds.blocker(watch.book, info, by_resource(assignment.usage))
        return Veto(replace(blocker, until=None)) if blocker and not self.hold(info, queue) else None

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        watch = self._in_force.get(reservation.queue)
        return watch is None or not holds.is_uncovered(watch.book, reservation.info, grown(reservation.usage, usage))

    def eviction(self, reservation: QuotaReservation) -> Stop | None:
        if (watch := self._in_force.get(reservation.queue)) is None:
            return None
        for meter in watch.book.meters.of(reservation):
            for budget in watch.book.budgets_of(meter):
                if budget.when_spent == "Evict" and watch.book.left(budget, meter) <= 0:
                    return wording.eviction(watch.book.allowance(budget, meter))
        return None

    # News.

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        if self._in_force:
            self._count(reservation, sign, is_held=True)

    def on_nominated(self, reservation: QuotaReservation, sign: int) -> None:
        """Its victims would stop in vain if another job took its hours meanwhile."""
        if self._in_force:
            self._count(reservation, sign, is_held=False)

    def _count(self, reservation: QuotaReservation, sign: int, is_held: bool) -> None:
        if watch := self._in_force.get(reservation.queue):
            meters = watch.book.meters
            for meter in (meters.open if sign > 0 else meters.close)(reservation, self.clock.now, is_held):
                watch.book.note_change(meter, reservation if sign > 0 else None)
                watch.to_review[meter] = None

    def on_set_aside(self, info: WorkloadInfo) -> None:
        blocker, queue = info.set_aside_for, info.local_queue.queue if info.local_queue else None
        if isinstance(blocker, UncoveredBlocker) and queue:
            watch, budget = self._in_force[queue], blocker.budget
            meter = watch.book.meters.keep(account_of(budget.per, info.workload), budget.resource)
            watch.await_cover(meter, info, holds.least_asked(watch.book, info)[budget.resource])

    def before_scheduling(self) -> None:
        self._review(sparingly=True)

    def after_scheduling(self) -> None:
        self._review(sparingly=False)

    def _review(self, sparingly: bool) -> None:
        """Others that have come to be held leave the line at their turn. Only a head is in anybody's way till then."""
        for queue, watch in self._in_force.items():
            if watch.to_review:
                watch.review(sparingly)
            if (queue.strict or queue.tree.looks_ahead) and (head := head_of(queue)) and self.hold(head, queue):
                self.agenda.reconsider(head)

    # What people see.

    def policy_status(self, queue: ClusterQueueInfo, status: QueuePolicyStatus) -> QueuePolicyStatus:
        return replace(status, budgets=self._in_force[queue].statuses) if queue in self._in_force else status

    def allowances(self, queue: str, accounts: Collection[PolicyAccount] | None) -> list[Allowance]:
        if queue not in self._watches:
            return []
        book, found = self._watches[queue].book, []
        for budget in book.budgets:
            named = [book.meters.find(each, budget.resource) for each in accounts or () if each.per == budget.per]
            for meter in book.spenders(budget) if accounts is None else named:
                found.append(book.allowance(budget, meter)._replace(runs_out_at=book.runs_out_at(budget, meter)))
        return found


def _may_shrink(info: WorkloadInfo) -> bool:
    return any(pod_set.min_count < pod_set.count for pod_set in info.demand)
