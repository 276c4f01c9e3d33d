"""One walk down a queue, which visits only the Workloads that have a chance."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import ge

from kwota.engine.model.agenda import Cursors
from kwota.engine.model.index import Order, Size, covers
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.queue.classes import head_of, line_up
from kwota.engine.queue.loans import Loans
from kwota.engine.quota.measures import HELD, PLANNED
from kwota.engine.quota.tree import Account, Usage

# A Workload that cannot start still uses up its queue's entry in a cycle, as in Kueue, but only this often in a scan.
IDLE_CYCLES = 16
_FAILURES_COMPARED = 16

SizeTest = Callable[[Size], bool]


def within(eq_class: EquivalenceClass, reach: Callable[[Account], int]) -> SizeTest:
    """Whether each group request of the class has a flavor whose accounts reach as far as a size asks."""
    if eq_class.only_accounts is not None:
        reaches = list(map(reach, eq_class.only_accounts))
        return partial(covers, reaches)
    requests, start = [], 0
    for request in eq_class.requests:
        end = start + len(request.resources)
        requests.append((start, end, [list(map(reach, option.accounts)) for option in request.options]))
        start = end

    def fits(size: Size) -> bool:
        for start, end, options in requests:
            amounts = size[start:end]
            for option in options:
                if all(map(ge, option, amounts)):
                    break
            else:
                return False
        return True

    return fits


def fits_planned(eq_class: EquivalenceClass) -> SizeTest:
    return within(eq_class, lambda account: max(0, account.free(PLANNED)))


class _Failures:
    """Sizes that could not start. Only the latest are compared with larger ones, or a scan would be quadratic."""

    def __init__(self) -> None:
        self._amounts: dict[Size, int] = {}  # with the shortest run-time limit that failed
        self._latest: list[Size] = []

    def add(self, failed: Size) -> None:
        self._amounts[failed[:-1]] = failed[-1]
        self._latest = [failed, *[size for size in self._latest if not covers(size, failed)]][:_FAILURES_COMPARED]

    def rule_out(self, size: Size) -> bool:
        if (limit := self._amounts.get(size[:-1])) is not None and size[-1] >= limit:
            return True
        for failed in self._latest:  # noqa: SIM110 (a generator would cost more than the test)
            if covers(size, failed):
                return True
        return False


class QueueScan:
    """How far the scheduler has come in one woken queue, and which sizes it has seen fail."""

    def __init__(self, queue: ClusterQueueInfo, cursors: Cursors) -> None:
        self.queue = queue
        self.covers_the_queue = cursors is None  # it has left nobody behind
        self._cursors: dict[EquivalenceClass, Order] = (
            dict.fromkeys(queue.classes.values(), ()) if cursors is None else cursors
        )
        self.has_met_held_quota = False  # which may be all that made it skip a Workload
        self.idle_cycles_left = IDLE_CYCLES
        self.has_yielded = False  # one that fits has left the room to a strict lender, so later borrowers must too
        self._failed: dict[EquivalenceClass, _Failures] = {}

    def head(self) -> WorkloadInfo | None:
        """The first Workload still to come."""
        if self.queue.strict:
            head = head_of(self.queue)
            behind_a_nominee = head and any(each.info.order < head.order for each in self.queue.nominations.values())
            return None if behind_a_nominee else head
        heads = [head for eq_class, cursor in self._cursors.items() if (head := eq_class.first(cursor))]
        return heads[0] if len(heads) == 1 else min(heads, key=line_up, default=None)

    def first_with_a_chance(self, loans: Loans) -> WorkloadInfo | None:
        """The first Workload still to come that could fit, or preempt, as far as amounts alone can tell."""
        if self.queue.strict:
            head = self.head() if self._cursors else None
            if head is None or head.eq_class is None:
                return None
            if _fits_outright(head.eq_class, head.min_size):
                return head
            return head if self._has_a_chance(head.eq_class, head.priority, loans)(head.min_size) else None
        best = None
        for eq_class, cursor in self._cursors.items():
            found = self._first_in(eq_class, cursor, loans)
            if found and (best is None or line_up(found) < line_up(best)):
                best = found
        return best

    def can_only_borrow(self) -> bool:
        """Without fair sharing: whether its entry is sure to come after all that stay within their own quota."""
        if self.queue.strict or self.queue.preempts or self.queue.parent is None:
            return False
        return all(map(_must_borrow, self._cursors))

    def move_past(self, info: WorkloadInfo, failed: Size | None) -> None:
        """All behind it in its class that ask for as much as `failed`, or more, would fail as it did."""
        self.idle_cycles_left -= 1
        self.covers_the_queue = False
        if self.queue.strict:
            self._cursors = {}
        elif (eq_class := info.eq_class) is not None:
            self._cursors[eq_class] = (*info.order, 0)
            if failed is not None:
                self._failed.setdefault(eq_class, _Failures()).add(failed)

    def skip_those_that_fit(self) -> bool:
        """Move each class on to its first Workload that lacks quota. False if there is none."""
        firsts = [each.first_beyond(cursor, fits_planned(each)) for each, cursor in self._cursors.items()]
        self._cursors = {info.eq_class: info.order for info in firsts if info and info.eq_class}
        return bool(self._cursors)

    def yield_room(self, info: WorkloadInfo, failed: Size | None) -> None:
        self.has_yielded = True
        self.move_past(info, failed)

    def _first_in(self, eq_class: EquivalenceClass, cursor: Order, loans: Loans) -> WorkloadInfo | None:
        found = eq_class.first(cursor) if cursor else eq_class.head()
        if found is None or (not self._failed and _fits_outright(eq_class, found.min_size)):
            return found
        if not self.queue.preempts:
            return eq_class.first(cursor, self._has_a_chance(eq_class, 0, loans))
        # Those further down have no higher priority, so no better chance. Each lower one narrows the search.
        while True:
            priority = found.priority
            found = eq_class.first(found.order, self._has_a_chance(eq_class, priority, loans))
            if found is None or found.priority == priority:
                return found

    def _has_a_chance(self, eq_class: EquivalenceClass, priority: int, loans: Loans) -> SizeTest:
        queue, failed = self.queue, self._failed.get(eq_class)
        if not queue.preempts:
            fits = within(eq_class, self._free)
        elif not (queue.reclaims and loans.has_candidates(queue, priority)):
            fits = within(eq_class, lambda account: self._with_own_victims(account, priority, account.free(PLANNED)))
        elif loans.by_share and not queue.flavor_trees:
            fits = self._by_share(eq_class, priority, loans)
        else:
            fits = within(eq_class, lambda account: self._by_reclaiming(account, priority, loans))
        if not failed:
            return fits
        return lambda size: fits(size) and not failed.rule_out(size)

    # Each of these is no less than the most that a Workload could get of the account in that way.

    def _free(self, account: Account) -> int:
        planned, held = account.free(PLANNED), account.free(HELD)
        if held < planned and planned > 0:
            self.has_met_held_quota = True
        return max(0, min(planned, held))

    def _with_own_victims(self, account: Account, priority: int, free: int) -> int:
        return max(0, free + self._own_victims(account, priority))

    def _as_an_owner(self, account: Account, priority: int) -> int:
        return self._with_own_victims(
            account, priority, max(account.free(PLANNED), account.quota - account.used[PLANNED])
        )

    def _by_reclaiming(self, account: Account, priority: int, loans: Loans) -> int:
        queue = self.queue
        preempts_to_borrow = loans.by_share or queue.spec.preemption.borrow_within_cohort.policy != "Never"
        if preempts_to_borrow or queue.parent is not queue.root:
            return account.max_capacity
        return self._as_an_owner(account, priority)

    def _own_victims(self, account: Account, priority: int) -> int:
        setting = self.queue.spec.preemption.within_cluster_queue
        if setting == "Never":
            return 0
        highest = priority if setting == "LowerOrNewerEqualPriority" else priority - 1
        return sum([amount for level, amount in account.by_priority.items() if level <= highest])

    def _by_share(self, eq_class: EquivalenceClass, priority: int, loans: Loans) -> SizeTest:
        """Beyond what it owns, it has a chance only if some other branch's share is high enough."""
        queue, as_an_owner = self.queue, within(eq_class, lambda account: self._as_an_owner(account, priority))

        def shares_allow(added: Iterable[tuple[Account, int]]) -> bool:
            change: Usage = {}
            if queue.spec.preemption.within_cluster_queue != "Never":
                change = {account: -self._own_victims(account, priority) for account in queue.accounts.values()}
            for account, amount in added:
                if amount > account.max_capacity:
                    return False
                change[account] = change.get(account, 0) + amount
            return loans.shares_allow(queue, priority, change)

        def fits(size: Size) -> bool:
            if as_an_owner(size):
                return True
            if eq_class.only_accounts is not None:
                return shares_allow(zip(eq_class.only_accounts, size, strict=False))
            # Each request needs a flavor, and the others can only raise its share.
            start = 0
            for request in eq_class.requests:
                amounts, start = size[start:], start + len(request.resources)
                if not any(
                    all(self._as_an_owner(account, priority) >= amount for account, amount in pairs)
                    or shares_allow(pairs)
                    for option in request.options
                    for pairs in [list(zip(option.accounts, amounts, strict=False))]
                ):
                    return False
            return True

        return fits


def _must_borrow(eq_class: EquivalenceClass) -> bool:
    """False where there is a flavor to choose."""
    for account, amount in zip(eq_class.only_accounts or (), eq_class.smallest, strict=False):
        if amount and account.used[PLANNED] + amount > account.quota:
            return True
    return False


def _fits_outright(eq_class: EquivalenceClass, size: Size) -> bool:
    """A short cut, which is False where there is a flavor to choose."""
    if eq_class.only_accounts is None:
        return False
    for account, amount in zip(eq_class.only_accounts, size, strict=False):
        if amount > account.free(PLANNED) or amount > account.free(HELD):
            return False
    return True
