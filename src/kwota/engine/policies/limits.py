"""`limits` of a QueuePolicy: the most that one user, one LocalQueue or the whole queue may hold at once."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from kwota.api.limits import JOBS, Ceilings, ceilings_of, counted_as, job_of, shown
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.engine.blockers import AT_LIMIT, EXCEEDS_LIMIT, LimitBlocker, PolicyBlocker
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.index import Size
from kwota.engine.model.infos import ClusterQueueInfo, Effect, EquivalenceClass, QuotaReservation, Screen, WorkloadInfo
from kwota.engine.policies.limit_sieves import Outlet, Sieve
from kwota.engine.policy import Policy, Veto
from kwota.engine.quota.tree import Usage
from kwota.engine.views import Stage

_HOLDER = {"User": "a user", "LocalQueue": "a LocalQueue", "ClusterQueue": "the ClusterQueue"}
Needs = Mapping[str, int]  # by resource, and `JOBS`


class _Charge(NamedTuple):
    """What one quota reservation was counted as, so that exactly this is given back."""

    accounts: list[PolicyAccount]
    job: Hashable
    amounts: Needs


class _Holdings:
    """What one account holds or has been promised, and where its Workloads wait."""

    __slots__ = ("ceiling", "jobs", "room", "sieves")

    def __init__(self, ceiling: Needs) -> None:
        self.ceiling = ceiling
        self.room = dict(ceiling)  # negative if a limit was lowered under running work
        self.jobs: Counter[Hashable] = Counter()  # the slices of an elastic job are one
        self.sieves: dict[Sieve, None] = {}

    def count(self, charge: _Charge, sign: int) -> None:
        self.jobs[charge.job] += sign
        if not self.jobs[charge.job]:
            del self.jobs[charge.job]
        for resource, most in self.ceiling.items():
            if resource == JOBS:
                self.room[JOBS] = most - len(self.jobs)
            else:
                self.room[resource] -= sign * charge.amounts.get(resource, 0)


class _Accounts:
    """All the accounts of one ClusterQueue under one set of limits."""

    def __init__(self, ceilings: Ceilings) -> None:
        self.ceilings = ceilings
        self.charges: dict[QuotaReservation, _Charge] = {}
        self._holdings: dict[PolicyAccount, _Holdings] = {}  # of those that hold or await anything

    def of(self, info: WorkloadInfo) -> list[PolicyAccount]:
        """The widest first."""
        return [account_of(per, info.workload) for per in self.ceilings]

    def holdings(self, account: PolicyAccount) -> _Holdings:
        if account not in self._holdings:
            self._holdings[account] = _Holdings(self.ceilings[account.per])
        return self._holdings[account]

    def forget_if_idle(self, account: PolicyAccount) -> None:
        holdings = self._holdings[account]
        if not holdings.jobs and not holdings.sieves:
            del self._holdings[account]

    def count(self, reservation: QuotaReservation, sign: int) -> bool:
        """Returns whether the scheduler now sees other Workloads than before."""
        if sign > 0:
            info = reservation.info
            self.charges[reservation] = _Charge(self.of(info), job_of(info.workload), _by_resource(reservation.usage))
        charge = self.charges[reservation] if sign > 0 else self.charges.pop(reservation)
        has_moved = False
        for account in charge.accounts:
            holdings = self.holdings(account)
            holdings.count(charge, sign)
            for sieve in holdings.sieves:
                has_moved |= sieve.narrow() if sign > 0 else sieve.let_pass()
            self.forget_if_idle(account)
        return has_moved

    def blocker(self, info: WorkloadInfo, needs: Needs) -> LimitBlocker | None:
        """The narrowest limit that has no room for this, in place of what the Workload itself may have."""
        own = self.charges.get(info.reservation) if info.reservation else None
        for account in reversed(self.of(info)):
            holdings = self._holdings.get(account)
            for resource, most in self.ceilings[account.per].items():
                room = holdings.room[resource] if holdings else most
                if own and account in own.accounts:
                    room += 1 if resource == JOBS else own.amounts.get(resource, 0)
                if needs.get(resource, 0) > max(0, room):
                    return _at_limit(account, resource, most, most - room, needs[resource])
        return None


class _LimitScreen(Screen):
    """Keeps the sieves of one equivalence class."""

    def __init__(self, eq_class: EquivalenceClass, accounts: _Accounts) -> None:
        super().__init__()
        self._eq_class, self._accounts = eq_class, accounts
        self._resources = [resource for request in eq_class.requests for resource in request.resources]
        self._jobs = 1  # that each of its Workloads adds
        self._places = 0  # of a size, that can give a later Workload a chance that an earlier one lacks
        self._sieves: dict[tuple[PolicyAccount, ...], Sieve] = {}  # each by its account and all the wider ones
        self._members: Counter[tuple[PolicyAccount, ...]] = Counter()  # likewise

    def add(self, entry: WorkloadInfo) -> None:
        if not self.count:
            self._jobs = _jobs_added(entry)
            self._places = len(entry.min_size) - 1  # all but the run-time limit
            if self._eq_class.queue.tree.deferral:  # for which one may be deferred without ever being vetoed
                self._places += 1
        super().add(entry)
        outlet: Outlet = self._eq_class
        for path in self._paths(entry):
            outlet = self._sieves.get(path) or self._new_sieve(path, outlet)
            self._members[path] += 1
        outlet.add(entry)

    def remove(self, entry: WorkloadInfo) -> None:
        super().remove(entry)
        paths = list(self._paths(entry))
        self._sieves[paths[-1]].remove(entry)
        for path in paths:
            self._members[path] -= 1
            if not self._members[path]:
                del self._members[path], self._accounts.holdings(path[-1]).sieves[self._sieves.pop(path)]
                self._accounts.forget_if_idle(path[-1])

    def blocker(self, info: WorkloadInfo) -> LimitBlocker | None:
        needs = {JOBS: self._jobs}
        for resource, amount in zip(self._resources, info.min_size, strict=False):
            needs[resource] = needs.get(resource, 0) + amount
        return self._accounts.blocker(info, needs)

    def mind_time_limits(self) -> None:
        if self._places == len(self.smallest) - 1:
            self._places += 1
            for sieve in self._sieves.values():
                sieve.places = self._places
            for sieve in self._sieves.values():
                sieve.let_pass()

    def _paths(self, info: WorkloadInfo) -> Iterator[tuple[PolicyAccount, ...]]:
        accounts = tuple(self._accounts.of(info))
        return (accounts[:length] for length in range(1, len(accounts) + 1))

    def _new_sieve(self, path: tuple[PolicyAccount, ...], outlet: Outlet) -> Sieve:
        holdings = self._accounts.holdings(path[-1])
        places = {
            resource: [place for place, name in enumerate(self._resources) if name == resource]
            for resource in holdings.ceiling
            if resource in self._resources
        }
        fits = partial(_fits, holdings.room, self._jobs > 0 and JOBS in holdings.ceiling, places)
        sieve = self._sieves[path] = Sieve(fits, outlet, self._places)
        holdings.sieves[sieve] = None
        return sieve


class Limits(Policy):
    """A Workload at its limit stays in line behind a screen, so that neither its status nor its place changes."""

    def start(self) -> None:
        self._accounts: dict[ClusterQueueInfo, _Accounts] = {}

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        ceilings = ceilings_of(queue.policy.limits) if queue.policy else {}
        if not ceilings:
            self._accounts.pop(queue, None)
        elif queue not in self._accounts or self._accounts[queue].ceilings != ceilings:
            accounts = self._accounts[queue] = _Accounts(ceilings)
            for reservation in (*(info.reservation for info in queue.holders.values()), *queue.nominations.values()):
                assert reservation
                accounts.count(reservation, 1)
        return Effect.NONE

    def screen(self, eq_class: EquivalenceClass) -> Screen | None:
        accounts = self._accounts.get(eq_class.queue)
        return _LimitScreen(eq_class, accounts) if accounts else None

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        if (accounts := self._accounts.get(queue)) is None:
            return None
        if info.reservation is None:
            return _never_allowed(info, accounts.ceilings)
        if info.reservation.stage is Stage.NOMINATED:  # running work may have grown since
            return accounts.blocker(info, _needs(info, info.reservation.usage))
        return None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        """It has passed the screen with its fewest pods, which says nothing of more."""
        accounts = self._accounts.get(assignment.eq_class.queue)
        blocker = accounts.blocker(info, _needs(info, assignment.usage)) if accounts else None
        return Veto(blocker) if blocker else None

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        if (accounts := self._accounts.get(reservation.queue)) is None:
            return True
        had = _by_resource(reservation.usage)
        larger = {resource: amount for resource, amount in _by_resource(usage).items() if amount > had.get(resource, 0)}
        return accounts.blocker(reservation.info, larger) is None

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        queue = reservation.queue
        has_moved = (accounts := self._accounts.get(queue)) and accounts.count(reservation, sign)
        if has_moved and (sign < 0 or queue.strict or queue.tree.looks_ahead):  # there, one kept back made others wait
            self.agenda.wake(queue)

    def on_nominated(self, reservation: QuotaReservation, sign: int) -> None:
        self.on_reserved(reservation, sign)


def _fits(room: Needs, adds_a_job: bool, places: Mapping[str, list[int]], size: Size) -> bool:
    if adds_a_job and room[JOBS] < 1:
        return False
    for resource, where in places.items():
        amount = size[where[0]] if len(where) == 1 else sum([size[place] for place in where])
        if amount and amount > room[resource]:
            return False
    return True


def _by_resource(usage: Usage) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for account, amount in usage.items():
        amounts[account.key[1]] = amounts.get(account.key[1], 0) + amount
    return amounts


def _jobs_added(info: WorkloadInfo) -> int:
    return 0 if info.demand and info.demand[0].inheritance else 1


def _needs(info: WorkloadInfo, usage: Usage) -> Needs:
    return _by_resource(usage) | {JOBS: _jobs_added(info)}


def _never_allowed(info: WorkloadInfo, ceilings: Ceilings) -> PolicyBlocker | None:
    """With its fewest pods, and even if its account held nothing else."""
    for per, ceiling in ceilings.items():
        for resource, most in ceiling.items():
            if (least := _least(info, resource)) > most:
                text = f"it needs {counted_as(resource, least)}, and {_rule(_HOLDER[per], resource, most)}"
                return PolicyBlocker(EXCEEDS_LIMIT, text, "Ask for less, or have the limit in the QueuePolicy raised.")
    return None


def _least(info: WorkloadInfo, resource: str) -> int:
    if resource == JOBS:
        return _jobs_added(info)
    return sum([each.min_count * (1 if resource == "pods" else each.charge.get(resource, 0)) for each in info.demand])


def _rule(holder: object, resource: str, most: int) -> str:
    return f"{holder} may {'run' if resource == JOBS else 'hold'} at most {counted_as(resource, most)} at once"


def _at_limit(account: PolicyAccount, resource: str, most: int, held: int, needed: int) -> LimitBlocker:
    text = f"{_rule(account, resource, most)}, which leaves no room for it"
    remedy = "It goes on when enough of those jobs have ended, or the limit in the QueuePolicy is raised."
    figures = f"{account} {'runs' if resource == JOBS else 'holds'} {shown(resource, held)}"
    figures += f" of the {counted_as(resource, most)} that its limit allows"
    figures += "" if resource == JOBS else f", and this job needs {shown(resource, needed)}"
    return LimitBlocker(AT_LIMIT, text, remedy, figures=figures, account=account)
