"""What one pod needs of a node. Both tests take many leaves at once, since Python is far quicker by columns."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from operator import floordiv, sub
from typing import NamedTuple

from kwota.api.quantity import Amounts
from kwota.api.selectors import untolerated
from kwota.engine.demand import Constraints
from kwota.engine.topology.cells import on_a_node
from kwota.engine.topology.columns import column, label, spare, taints
from kwota.engine.topology.layouts import Domain, Layout


class Shape(NamedTuple):
    requests: tuple[tuple[str, int], ...]
    constraints: Constraints

    @staticmethod
    def of(requests: Amounts, constraints: Constraints) -> Shape:
        return Shape(tuple(sorted(on_a_node(requests).items())), constraints)

    def counts_in(self, layout: Layout, leaves: list[Domain], ledger: int, beside: Shape | None = None) -> list[int]:
        """How many such pods fit in each, which is negative where it is overbooked."""
        taken, fewest = dict(beside.requests) if beside else {}, None
        for resource, amount in self.requests:
            spares = column(layout, leaves, spare, ledger, resource)
            if resource in taken:
                spares = map(sub, spares, repeat(taken[resource]))
            counts = spares if amount == 1 else map(floordiv, spares, repeat(amount))
            fewest = [a if a < b else b for a, b in zip(fewest, counts, strict=True)] if fewest else list(counts)
        return fewest or []


class Gate:
    """Tells which leaves of a layout a pod may use, whatever room they have."""

    def __init__(self, layout: Layout, constraints: Constraints) -> None:
        self.layout, self.selector, self.affinity = layout, constraints.node_selector, constraints.affinity
        self.tolerations = constraints.tolerations + layout.spec.tolerations

    def objection(self, leaf: Domain) -> str | None:
        if not self.layout.by_host:  # its nodes differ, so only its own labels can be judged
            own = dict(zip(self.layout.levels, leaf.path, strict=True))
            return None if all(own.get(key, value) == value for key, value in self.selector) else "nodeSelector"
        node = leaf.nodes[0]
        if taint := untolerated(node.spec.taints, self.tolerations):
            return f'taint "{taint}"'
        if any(node.metadata.labels.get(key) != value for key, value in self.selector):
            return "nodeSelector"
        if self.affinity and not self.affinity.matches(node.metadata.labels, node.metadata.name):
            return "affinity"
        return None

    def admits(self, leaves: list[Domain]) -> list[bool]:
        """Judges one leaf for all that look the same to the pod."""
        looks = list(self._looks(leaves))
        verdicts = {look: not self.objection(leaf) for look, leaf in dict(zip(looks, leaves, strict=True)).items()}
        return list(map(verdicts.__getitem__, looks))

    def _looks(self, leaves: list[Domain]) -> Iterable[object]:
        terms = self.affinity.node_selector_terms if self.affinity else ()
        if not self.layout.by_host or any(term.match_fields for term in terms):
            return leaves
        keys = {key for key, _ in self.selector} | {each.key for term in terms for each in term.match_expressions}
        labels = [column(self.layout, leaves, label, key) for key in sorted(keys)]
        return zip(column(self.layout, leaves, taints), *labels, strict=True)
