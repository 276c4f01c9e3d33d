"""The quota tree: what each queue and cohort owns, lends and uses, one account for each flavor and resource."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from kwota.api.quantity import amount_of
from kwota.api.queues import ResourceGroup
from kwota.engine.quota.measures import HELD, PLANNED, Measure
from kwota.engine.work import Work

FlavorResource = tuple[str, str]

# A fair share: whether the weight is zero, which outranks any number, and then the share itself.
Share = tuple[bool, float]
NO_SHARE: Final[Share] = (False, 0.0)


class Account:
    """One quota node's quota and usage of one resource in one flavor."""

    __slots__ = ("by_priority", "guaranteed", "key", "limit", "max_capacity", "node", "parent", "quota", "used")

    def __init__(self, node: QuotaNode, key: FlavorResource) -> None:
        self.node, self.key = node, key
        self.parent: Account | None = None
        self.quota = 0  # its own, and what its members lend
        self.guaranteed = 0  # the part of that which it does not lend
        self.limit: int | None = None  # the quota plus the borrowing limit
        self.max_capacity = 0  # what it could use if nobody else used anything
        self.used = [0, 0]  # by measure; a cohort counts what its members use beyond their guaranteed quota
        self.by_priority: dict[int, int] = {}  # a queue's planned usage

    def free(self, measure: Measure) -> int:
        """Negative when quota has been lowered under running work."""
        used = self.used[measure]
        if self.parent is None:
            return self.quota - used
        room = self.parent.free(measure)
        if used < self.guaranteed:
            room += self.guaranteed - used
        return room if self.limit is None else min(room, self.limit - used)

    def add(self, measure: Measure, amount: int) -> None:
        account: Account | None = self
        while account is not None and amount:
            before = account.used[measure]
            after = account.used[measure] = before + amount
            if measure == PLANNED and (before > account.quota or after > account.quota):
                account.node.loan_changed()
            if guaranteed := account.guaranteed:
                amount = max(after, guaranteed) - max(before, guaranteed)
            account = account.parent

    def source(self, amount: int) -> Account:
        """The lowest account on the way to the root whose quota has room for the amount, or else the root's."""
        account = self
        while account.parent is not None and account.used[PLANNED] + amount > account.quota:
            amount -= max(0, account.guaranteed - account.used[PLANNED])
            account = account.parent
        return account

    @property
    def borrows(self) -> bool:
        return self.used[PLANNED] > self.quota

    def lineage(self) -> Iterator[Account]:
        """Itself, then that of each cohort above it."""
        account: Account | None = self
        while account is not None:
            yield account
            account = account.parent

    def link(self) -> None:
        parent = self.node.parent
        self.parent = parent.account(self.key) if parent else None

    def find_max_capacity(self) -> None:
        self.max_capacity = self.guaranteed + self.parent.max_capacity if self.parent else self.quota
        if self.limit is not None:
            self.max_capacity = min(self.max_capacity, self.limit)


Usage = dict[Account, int]


def add_usage(usage: Usage, measure: Measure, sign: int = 1) -> None:
    for account, amount in usage.items():
        account.add(measure, sign * amount)


def larger_of(first: Usage, second: Usage) -> Usage:
    return first | {account: amount for account, amount in second.items() if amount > first.get(account, 0)}


def has_room(usage: Usage, measure: Measure) -> bool:
    for account, amount in usage.items():  # noqa: SIM110 (a generator would cost more than the test)
        if amount > account.free(measure):
            return False
    return True


class QuotaNode:
    """A cohort, or what a ClusterQueue has in common with one."""

    leaf = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: QuotaNode | None = None
        self.root: QuotaNode = self
        self.children: list[QuotaNode] = []
        self.height = 0
        self.groups: tuple[ResourceGroup, ...] = ()
        self.weight = 1.0
        self.accounts: dict[FlavorResource, Account] = {}
        self._lendable: dict[str, int] = {}
        self._share: Share | None = None
        self._borrowers: dict[QuotaNode, None] = {}
        self._unsorted: dict[QuotaNode, None] = {}  # children that may have begun or ceased to borrow

    def account(self, key: FlavorResource) -> Account:
        account = self.accounts.get(key)
        if account is None:
            account = self.accounts[key] = Account(self, key)
            account.link()
            account.find_max_capacity()
        return account

    def lineage(self) -> Iterator[QuotaNode]:
        """Itself, then each cohort above it."""
        node: QuotaNode | None = self
        while node is not None:
            yield node
            node = node.parent

    def subtree(self) -> Iterator[QuotaNode]:
        """Parents come before their children."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children)
        return iter(nodes)

    @property
    def path(self) -> str:
        return "".join(f"/{node.name}" for node in reversed(list(self.lineage())))

    @property
    def borrows(self) -> bool:
        return any(account.used[PLANNED] > account.quota for account in self.accounts.values())

    def loan_changed(self) -> None:
        self._share = None
        if self.parent is not None:
            self.parent._unsorted[self] = None

    def borrowers(self) -> dict[QuotaNode, None]:
        """The children that use more than their quota of anything."""
        for child in self._unsorted:
            if child.borrows:
                self._borrowers[child] = None
            else:
                self._borrowers.pop(child, None)
        self._unsorted.clear()
        return self._borrowers

    def share(self) -> Share:
        """Its most borrowed resource, in thousandths of what its cohort can lend, over its weight."""
        if self._share is None:
            self._share = self.share_with({})
        return self._share

    def share_with(self, extra: Usage) -> Share:
        """Its share if its own accounts held so much more, or less."""
        if self.parent is None:
            return NO_SHARE
        borrowed: dict[str, int] = {}
        for (_, resource), account in self.accounts.items():
            if (over := account.used[PLANNED] + extra.get(account, 0) - account.quota) > 0:
                borrowed[resource] = borrowed.get(resource, 0) + over
        ratio = 0.0
        for resource, over in borrowed.items():
            if lendable := self.parent._lendable.get(resource):
                ratio = max(ratio, over * 1000 / lendable)
        if not ratio:
            return NO_SHARE
        return (False, ratio / self.weight) if self.weight else (True, ratio)

    def total_up(self) -> Work:
        """Work out the quota and usage of a root's whole tree, once its shape or its limits have changed."""
        nodes = list(self.subtree())
        for node in nodes:
            node.root = self
            for account in node.accounts.values():
                account.quota, account.guaranteed, account.limit = 0, 0, None
                account.link()
                if not node.leaf:
                    account.used = [0, 0]
            yield
        for node in reversed(nodes):
            node._pass_up()
            yield
        for node in nodes:
            node._lendable, node._share = {}, None
            node._borrowers, node._unsorted = {}, dict.fromkeys(node.children)
            # A cohort gets an account for all that the tree has, since its members' shares are relative to that.
            for key in node.accounts if node.leaf else self.accounts:
                account = node.account(key)
                account.find_max_capacity()
                node._lendable[key[1]] = node._lendable.get(key[1], 0) + account.max_capacity
            yield

    def _pass_up(self) -> None:
        self.height = 1 + max((child.height for child in self.children), default=-1)
        for group in self.groups:
            for flavor in group.flavors:
                for limits in flavor.resources:
                    account = self.account((flavor.name, limits.name))
                    account.quota += amount_of(limits.name, limits.nominal_quota)
                    if limits.lending_limit is not None:
                        account.guaranteed = max(0, account.quota - amount_of(limits.name, limits.lending_limit))
                    if limits.borrowing_limit is not None:
                        account.limit = account.quota + amount_of(limits.name, limits.borrowing_limit)
        for account in self.accounts.values():
            if account.parent is not None:
                account.parent.quota += account.quota - account.guaranteed
                for measure in (PLANNED, HELD):
                    account.parent.used[measure] += max(0, account.used[measure] - account.guaranteed)


def passed_up(usage: Usage) -> Usage:
    """What a change to one node's planned usage would do to its cohort's."""
    result: Usage = {}
    for account, amount in usage.items():
        if account.parent is not None:
            used = account.used[PLANNED]
            result[account.parent] = max(used + amount, account.guaranteed) - max(used, account.guaranteed)
    return result


def passed_up_to(branch: QuotaNode, queue: QuotaNode, usage: Usage) -> Usage:
    """What a change to a queue's planned usage would do to that of a branch that it is in."""
    node: QuotaNode | None = queue
    while node is not None and node is not branch:
        node, usage = node.parent, passed_up(usage)
    return usage


def by_resource(usage: Usage) -> dict[str, int]:
    """Summed over all flavors."""
    amounts: dict[str, int] = {}
    for account, amount in usage.items():
        amounts[account.key[1]] = amounts.get(account.key[1], 0) + amount
    return amounts


def grown(before: Usage, after: Usage) -> dict[str, int]:
    """The new sum of each resource of which there is more."""
    had = by_resource(before)
    return {resource: amount for resource, amount in by_resource(after).items() if amount > had.get(resource, 0)}
