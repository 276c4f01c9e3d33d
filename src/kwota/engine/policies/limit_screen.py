"""Sorts the Workloads of one equivalence class into the sieves of their accounts."""

from collections import Counter
from functools import partial

from kwota.api.limits import JOBS
from kwota.api.policy_accounts import PolicyAccount
from kwota.engine.blockers import LimitBlocker
from kwota.engine.model.index import Size
from kwota.engine.model.infos import EquivalenceClass, Screen, WorkloadInfo
from kwota.engine.policies.limit_accounts import LimitAccounts, Needs, jobs_added
from kwota.engine.policies.limit_sieves import Outlet, Sieve


class LimitScreen(Screen):
    """Keeps the sieves of one equivalence class."""

    def __init__(self, eq_class: EquivalenceClass, accounts: LimitAccounts) -> None:
        super().__init__()
        self._eq_class, self._accounts = eq_class, accounts
        self._resources = [resource for request in eq_class.requests for resource in request.resources]
        self._jobs = 1  # that each of its Workloads adds
        self._places = 0  # of a size, that can give a later Workload a chance that an earlier one lacks
        self._sieves: dict[tuple[PolicyAccount, ...], Sieve] = {}  # each by its account and all the wider ones
        self._members: Counter[tuple[PolicyAccount, ...]] = Counter()  # likewise

    def add(self, entry: WorkloadInfo) -> None:
        if not self.count:
            self._jobs = jobs_added(entry)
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
        paths = self._paths(entry)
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

    def _paths(self, info: WorkloadInfo) -> list[tuple[PolicyAccount, ...]]:
        accounts = self._accounts.of(info)
        return [accounts[:length] for length in range(1, len(accounts) + 1)]

    def _new_sieve(self, path: tuple[PolicyAccount, ...], outlet: Outlet) -> Sieve:
        holdings = self._accounts.holdings(path[-1])
        places = [
            (resource, [place for place, name in enumerate(self._resources) if name == resource])
            for resource in holdings.ceiling
            if resource in self._resources
        ]
        fits = partial(_fits, holdings.room, self._jobs > 0 and JOBS in holdings.ceiling, places)
        sieve = self._sieves[path] = Sieve(fits, outlet, self._places)
        holdings.sieves[sieve] = None
        return sieve


def _fits(room: Needs, adds_a_job: bool, places: list[tuple[str, list[int]]], size: Size) -> bool:
    if adds_a_job and room[JOBS] < 1:
        return False
    for resource, where in places:
        amount = size[where[0]] if len(where) == 1 else sum([size[place] for place in where])
        if amount and amount > room[resource]:
            return False
    return True
