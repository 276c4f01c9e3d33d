"""The arithmetic of quota and of fair shares, as the manual gives it, for queues that are alone or in one cohort."""

from fractions import Fraction
from math import inf


class Quota:
    def __init__(self, objects):
        self.queues = {obj.key: obj for obj in objects if obj.kind == "ClusterQueue"}
        self.nominal, self._kept, self._most, self._pool = {}, {}, {}, {}
        for obj in objects:
            if obj.kind in ("ClusterQueue", "Cohort"):
                for flavor in (flavor for group in obj.spec.resource_groups for flavor in group.flavors):
                    for limits in flavor.resources:
                        self._add((obj.key, flavor.name, limits.name), limits)

    def _add(self, account, limits):
        nominal = self.nominal[account] = int(limits.nominal_quota)
        lent = nominal if limits.lending_limit is None else int(limits.lending_limit)
        self._kept[account] = nominal - lent
        self._most[account] = inf if limits.borrowing_limit is None else nominal + int(limits.borrowing_limit)
        self._pool[account[1:]] = self._pool.get(account[1:], 0) + lent

    def short(self, usage, extra):
        """The accounts that have no room for `extra` beside `usage`."""
        both = usage + extra
        return [account for account in extra if not self._allows(both, account)]

    def fits(self, usage, extra):
        return not self.short(usage, extra)

    def _allows(self, usage, account):
        if account not in self.nominal or usage[account] > self._most[account]:
            return False
        drawn = sum(max(0, usage[each] - kept) for each, kept in self._kept.items() if each[1:] == account[1:])
        return usage[account] <= self._kept[account] or drawn <= self._pool[account[1:]]

    def borrows(self, usage, queue, accounts):
        """Whether the queue borrows any flavor and resource that one of these accounts is for."""
        own = [(queue, *account[1:]) for account in accounts]
        return any(usage[account] > self.nominal.get(account, 0) for account in own)

    def share(self, usage, queue):
        shares = [0]
        for resource in {resource for _, resource in self._pool}:
            lendable = sum(amount for (_, name), amount in self._pool.items() if name == resource)
            own = [account for account in self.nominal if (account[0], account[2]) == (queue, resource)]
            borrowed = sum(max(0, usage[account] - self.nominal[account]) for account in own)
            shares.append(Fraction(borrowed, lendable) if lendable else 0)
        return Fraction(max(shares), int(self.queues[queue].spec.fair_sharing.weight))
