"""The room in the leaves of a topology, and what Workloads take of it."""

from typing import Protocol

from kwota.api.cluster import Node
from kwota.api.quantity import Amounts
from kwota.engine.quota.measures import EMPTY, HELD, NOW, PLANNED, Measure

# A host is ("", its name), whichever flavors select it. A wider leaf is a flavor's name and a value for each level.
LeafKey = tuple[str, ...]


class Leaf(Protocol):
    """A domain of the lowest level, in one flavor."""

    nodes: list[Node]

    @property
    def flavor(self) -> str: ...

    def touch(self) -> None:
        """Its capacity has changed."""


class LeafCapacity:
    """The free room of one leaf, shared by all flavors that select it. It lasts while it has a node or a user."""

    __slots__ = ("free", "key", "leaves")

    def __init__(self, key: LeafKey) -> None:
        self.key = key
        self.free: tuple[Amounts, Amounts, Amounts] = ({}, {}, {})  # by measure
        self.leaves: list[Leaf] = []  # what stands for it in each flavor

    def spare(self, measure: Measure) -> Amounts:
        if measure != NOW:
            return self.free[measure]
        planned, held = self.free[PLANNED], self.free[HELD]
        return planned if planned == held else {name: min(n, held.get(name, 0)) for name, n in planned.items()}

    def add(self, measure: Measure, amounts: Amounts, sign: int) -> None:
        free = self.free[measure]
        for resource, amount in amounts.items():
            free[resource] = free.get(resource, 0) + sign * amount
        for leaf in self.leaves:
            leaf.touch()

    def resize(self, amounts: Amounts, sign: int) -> None:
        for measure in (PLANNED, HELD, EMPTY):
            self.add(measure, amounts, sign)


NodeUsage = dict[LeafCapacity, Amounts]


def occupy(node_usage: NodeUsage, measure: Measure, sign: int = 1) -> None:
    measures = (PLANNED, HELD) if measure == NOW else (measure,)
    for capacity, amounts in node_usage.items():
        for each in measures:
            capacity.add(each, amounts, -sign)


def has_space(node_usage: NodeUsage, measure: Measure) -> bool:
    for capacity, amounts in node_usage.items():
        spare = capacity.spare(measure)
        if any(amount > spare.get(resource, 0) for resource, amount in amounts.items()):
            return False
    return True


def add_pods(node_usage: NodeUsage, capacity: LeafCapacity, requests: Amounts, count: int) -> None:
    amounts = node_usage.setdefault(capacity, {})
    for resource, amount in requests.items():
        amounts[resource] = amounts.get(resource, 0) + amount * count


def covering(first: NodeUsage, second: NodeUsage) -> NodeUsage:
    """The least that holds either."""
    both = {capacity: dict(amounts) for capacity, amounts in first.items()}
    for capacity, amounts in second.items():
        most = both.setdefault(capacity, {})
        most.update({resource: max(amount, most.get(resource, 0)) for resource, amount in amounts.items()})
    return both
