"""The quota tree: what each queue and cohort owns, lends and uses, one account for each flavor and resource."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from kwota.api.quantity import amount_of
from kwota.api.queues import ResourceGroup

FlavorResource = tuple[str, str]

# Usage is kept twice. PLANNED is how things will stand once every evicted job has stopped and every preemptor
# has started. HELD is what must not be handed out now. An admission has to fit both.
PLANNED: Final = 0
HELD: Final = 1

# A fair share: whether the weight is zero, which outranks any number, and then the share itself.
Share = tuple[bool, float]
NO_SHARE: Final[Share] = (False, 0.0)


class Account:
    __slots__ = ("by_priority", "cap", "kept", "key", "most", "node", "parent", "quota", "used")

    def __init__(self, node: Node, key: FlavorResource) -> None:
        self.node, self.key = node, key
        self.parent: Account | None = None
        self.quota = 0  # its own, and what its members lend
        self.kept = 0  # the part of that which it does not lend
        self.cap: int | None = None  # the quota plus the borrowing limit
        self.most = 0  # what it could use if nobody else used anything
        self.used = [0, 0]  # by ledger; a cohort counts what its members use beyond what they keep
        self.by_priority: dict[int, int] = {}  # a queue's planned usage

    def free(self, ledger: int) -> int:
        """Negative when quota has been lowered under running work."""
        used = self.used[ledger]
        if self.parent is None:
            return self.quota - used
        room = self.parent.free(ledger)
        if used < self.kept:
            room += self.kept - used
        return room if self.cap is None else min(room, self.cap - used)

    def add(self, ledger: int, amount: int) -> None:
        account: Account | None = self
        while account is not None and amount:
            before = account.used[ledger]
            after = account.used[ledger] = before + amount
            if ledger == PLANNED and (before > account.quota or after > account.quota):
                account.node.loan_changed()
            if kept := account.kept:
                amount = max(after, kept) - max(before, kept)
            account = account.parent

    def lender(self, amount: int) -> Account:
        """The lowest account on the way to the root whose quota has room for the amount, or else the root's."""
        account = self
        while account.parent is not None and account.used[PLANNED] + amount > account.quota:
            amount -= max(0, account.kept - account.used[PLANNED])
            account = account.parent
        return account

    @property
    def borrows(self) -> bool:
        return self.used[PLANNED] > self.quota

    def link(self) -> None:
        parent = self.node.parent
        self.parent = parent.account(self.key) if parent else None

    def find_most(self) -> None:
        self.most = self.kept + self.parent.most if self.parent else self.quota
        if self.cap is not None:
            self.most = min(self.most, self.cap)


Usage = dict[Account, int]


def book(usage: Usage, ledger: int, sign: int = 1) -> None:
    for account, amount in usage.items():
        account.add(ledger, sign * amount)


def has_room(usage: Usage, ledger: int) -> bool:
    return all(amount <= account.free(ledger) for account, amount in usage.items())


class Node:
    """A cohort, or what a ClusterQueue has in common with one."""

    leaf = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Node | None = None
        self.root: Node = self
        self.children: list[Node] = []
        self.height = 0
        self.groups: tuple[ResourceGroup, ...] = ()
        self.weight = 1.0
        self.accounts: dict[FlavorResource, Account] = {}
        self.stale = False  # the driver has been told that its status changed
        self._lendable: dict[str, int] = {}
        self._share: Share | None = None
        self._borrowers: dict[Node, None] = {}
        self._unsorted: dict[Node, None] = {}  # children that may have begun or ceased to borrow

    def account(self, key: FlavorResource) -> Account:
        account = self.accounts.get(key)
        if account is None:
            account = self.accounts[key] = Account(self, key)
            account.link()
            account.find_most()
        return account

    def lineage(self) -> Iterator[Node]:
        """Itself, then each cohort above it."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def subtree(self) -> Iterator[Node]:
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

    def borrowers(self) -> dict[Node, None]:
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

    def total_up(self) -> None:
        """Work out the quota and usage of a root's whole tree, once its shape or its limits have changed."""
        nodes = list(self.subtree())
        for node in nodes:
            node.root = self
            for account in node.accounts.values():
                account.quota, account.kept, account.cap = 0, 0, None
                account.link()
                if not node.leaf:
                    account.used = [0, 0]
        for node in reversed(nodes):
            node._pass_up()
        for node in nodes:
            node._lendable, node._share = {}, None
            node._borrowers, node._unsorted = {}, dict.fromkeys(node.children)
            for key in node.accounts if node.leaf else self.accounts:
                account = node.account(key)
                account.find_most()
                node._lendable[key[1]] = node._lendable.get(key[1], 0) + account.most

    def _pass_up(self) -> None:
        self.height = 1 + max((child.height for child in self.children), default=-1)
        for group in self.groups:
            for flavor in group.flavors:
                for limits in flavor.resources:
                    account = self.account((flavor.name, limits.name))
                    account.quota += amount_of(limits.name, limits.nominal_quota)
                    if limits.lending_limit is not None:
                        account.kept = max(0, account.quota - amount_of(limits.name, limits.lending_limit))
                    if limits.borrowing_limit is not None:
                        account.cap = account.quota + amount_of(limits.name, limits.borrowing_limit)
        for account in self.accounts.values():
            if account.parent is not None:
                account.parent.quota += account.quota - account.kept
                for ledger in (PLANNED, HELD):
                    account.parent.used[ledger] += max(0, account.used[ledger] - account.kept)


def passed_up(usage: Usage) -> Usage:
    """What a change to one node's planned usage would do to its cohort's."""
    result: Usage = {}
    for account, amount in usage.items():
        if account.parent is not None:
            used = account.used[PLANNED]
            result[account.parent] = max(used + amount, account.kept) - max(used, account.kept)
    return result
