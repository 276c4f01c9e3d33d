"""What one pod needs of a node. Both tests take many leaves at once, since Python is far quicker by columns."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from operator import floordiv, sub
from typing import NamedTuple

from kwota.api.node_pods import on_a_node
from kwota.api.quantity import Amounts
from kwota.api.selectors import untolerated
from kwota.engine.quota.demand import Constraints
from kwota.engine.quota.measures import Measure
from kwota.engine.topology.columns import column, label, spare, taints
from kwota.engine.topology.domains import Domain, FlavorTree


class PodShape(NamedTuple):
    """All that decides where one pod fits."""

    requests: tuple[tuple[str, int], ...]
    constraints: Constraints

    @staticmethod
    def of(requests: Amounts, constraints: Constraints) -> PodShape:
        return PodShape(tuple(sorted(on_a_node(requests).items())), constraints)

    def counts_in(
        self, flavor_tree: FlavorTree, leaves: list[Domain], measure: Measure, beside: PodShape | None = None
    ) -> list[int]:
        """How many such pods fit in each, which is negative where it is overbooked."""
        taken, fewest = dict(beside.requests) if beside else {}, None
        for resource, amount in self.requests:
            spares = column(flavor_tree, leaves, spare, measure, resource)
            if resource in taken:
                spares = map(sub, spares, repeat(taken[resource]))
            counts = spares if amount == 1 else map(floordiv, spares, repeat(amount))
            fewest = [a if a < b else b for a, b in zip(fewest, counts, strict=True)] if fewest else list(counts)
        return fewest or []


class NodeFilter:
    """Tells which leaves of a flavor tree a pod may use, whatever room they have."""

    def __init__(self, flavor_tree: FlavorTree, constraints: Constraints) -> None:
        self.flavor_tree, self.selector, self.affinity = flavor_tree, constraints.node_selector, constraints.affinity
        self.tolerations = constraints.tolerations + flavor_tree.spec.tolerations

    def objection(self, leaf: Domain) -> str | None:
        if not self.flavor_tree.by_host:  # its nodes differ, so only its own labels can be judged
            own = dict(zip(self.flavor_tree.levels, leaf.path, strict=True))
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
        if not self.flavor_tree.by_host or any(term.match_fields for term in terms):
            return leaves
        keys = {key for key, _ in self.selector} | {each.key for term in terms for each in term.match_expressions}
        labels = [column(self.flavor_tree, leaves, label, key) for key in sorted(keys)]
        return zip(column(self.flavor_tree, leaves, taints), *labels, strict=True)
