"""The room in the narrowest domains of a topology, and what workloads take of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from kwota.api.quantity import Amounts
from kwota.engine.accounts import HELD, PLANNED

if TYPE_CHECKING:
    from kwota.engine.records import Booking
    from kwota.engine.topology.layouts import Domain

# Room is kept in the two ledgers of quota, except that a claim is only PLANNED, and in a third.
EMPTY: Final = 2  # with no workload at all, but with the pods that no queue placed
NOW: Final = 3  # not kept: the lesser of PLANNED and HELD

# A host is ("", its name), whichever flavors select it. A wider cell is a flavor's name and a value for each level.
CellKey = tuple[str, ...]


class Cell:
    """It exists as long as it has a node or a booking."""

    __slots__ = ("bookings", "free", "key", "leaves")

    def __init__(self, key: CellKey) -> None:
        self.key = key
        self.free: tuple[Amounts, Amounts, Amounts] = ({}, {}, {})  # by ledger
        self.leaves: list[Domain] = []  # what stands for it in each layout
        self.bookings: dict[Booking, None] = {}

    def spare(self, ledger: int) -> Amounts:
        if ledger != NOW:
            return self.free[ledger]
        planned, held = self.free[PLANNED], self.free[HELD]
        return planned if planned == held else {name: min(n, held.get(name, 0)) for name, n in planned.items()}

    def add(self, ledger: int, amounts: Amounts, sign: int) -> None:
        free = self.free[ledger]
        for resource, amount in amounts.items():
            free[resource] = free.get(resource, 0) + sign * amount
        for leaf in self.leaves:
            leaf.layout.touch(leaf)

    def resize(self, amounts: Amounts, sign: int) -> None:
        for ledger in (PLANNED, HELD, EMPTY):
            self.add(ledger, amounts, sign)


Footprint = dict[Cell, Amounts]


def occupy(footprint: Footprint, ledger: int, sign: int = 1) -> None:
    for cell, amounts in footprint.items():
        for kept in (PLANNED, HELD) if ledger == NOW else (ledger,):
            cell.add(kept, amounts, -sign)


def has_space(footprint: Footprint, ledger: int) -> bool:
    for cell, amounts in footprint.items():
        spare = cell.spare(ledger)
        if any(amount > spare.get(resource, 0) for resource, amount in amounts.items()):
            return False
    return True


def add_pods(footprint: Footprint, cell: Cell, requests: Amounts, count: int) -> None:
    amounts = footprint.setdefault(cell, {})
    for resource, amount in requests.items():
        amounts[resource] = amounts.get(resource, 0) + amount * count


def covering(first: Footprint, second: Footprint) -> Footprint:
    """The least that holds either."""
    both = {cell: dict(amounts) for cell, amounts in first.items()}
    for cell, amounts in second.items():
        most = both.setdefault(cell, {})
        most.update({resource: max(amount, most.get(resource, 0)) for resource, amount in amounts.items()})
    return both


def on_a_node(requests: Amounts) -> Amounts:
    """A pod also takes one of the node's places for pods."""
    return {resource: amount for resource, amount in requests.items() if amount} | {"pods": 1}
