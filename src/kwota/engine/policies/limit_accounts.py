"""What each account of a ClusterQueue holds, and how much room its limits leave it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from kwota.api.limits import JOBS, Ceilings, LimitUse, counted_as, job_of, shown
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.api.workload import Workload
from kwota.engine.blockers import AT_LIMIT, LimitBlocker
from kwota.engine.model.infos import QuotaReservation, WorkloadInfo
from kwota.engine.policies.limit_sieves import Sieve
from kwota.engine.quota.tree import by_resource, larger_of

Needs = Mapping[str, int]  # by resource, and `JOBS`


class _Charge(NamedTuple):
    """What one quota reservation was counted as, so that exactly this is given back."""

    accounts: tuple[PolicyAccount, ...]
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


class LimitAccounts:
    """All the accounts of one ClusterQueue under one set of limits."""

    def __init__(self, ceilings: Ceilings) -> None:
        self.ceilings = ceilings
        self.charges: dict[QuotaReservation, _Charge] = {}
        self._holdings: dict[PolicyAccount, _Holdings] = {}  # of those that hold or await anything
        self._latest: tuple[Workload | None, tuple[PolicyAccount, ...]] = None, ()

    def of(self, info: WorkloadInfo) -> tuple[PolicyAccount, ...]:
        """The widest first. One admission asks several times in a row."""
        workload, accounts = self._latest
        if workload is not info.workload:
            accounts = tuple([account_of(per, info.workload) for per in self.ceilings])
            self._latest = info.workload, accounts
        return accounts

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
            info, usage = reservation.info, larger_of(reservation.usage, reservation.held)  # until a shrink is stored
            self.charges[reservation] = _Charge(self.of(info), job_of(info.workload), by_resource(usage))
        charge = self.charges[reservation] if sign > 0 else self.charges.pop(reservation)
        has_moved = False
        for account in charge.accounts:
            holdings = self.holdings(account)
            holdings.count(charge, sign)
            for sieve in holdings.sieves:
                has_moved |= sieve.narrow() if sign > 0 else sieve.widen()
            self.forget_if_idle(account)
        return has_moved

    def uses(self, accounts: Collection[PolicyAccount] | None) -> Iterator[LimitUse]:
        for account in [each for each, its in self._holdings.items() if its.jobs] if accounts is None else accounts:
            ceiling = self.ceilings.get(account.per, {})
            room = self._holdings[account].room if account in self._holdings else ceiling
            for resource, most in ceiling.items():
                if room[resource] < most or accounts is not None:
                    yield LimitUse(account, resource, most, most - room[resource])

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


def jobs_added(info: WorkloadInfo) -> int:
    return 0 if info.demand and info.demand[0].inheritance else 1


def rule_text(holder: object, resource: str, most: int) -> str:
    return f"{holder} may {'run' if resource == JOBS else 'hold'} at most {counted_as(resource, most)} at once"


def _at_limit(account: PolicyAccount, resource: str, most: int, held: int, needed: int) -> LimitBlocker:
    text = f"{rule_text(account, resource, most)}, which leaves no room for it"
    remedy = "It goes on when enough of those jobs have ended, or the limit in the QueuePolicy is raised."
    figures = f"{account} {'runs' if resource == JOBS else 'holds'} {shown(resource, held)}"
    figures += f" of the {counted_as(resource, most)} that its limit allows"
    figures += "" if resource == JOBS else f", and this job needs {shown(resource, needed)}"
    return LimitBlocker(AT_LIMIT, text, remedy, figures=figures, account=account)
