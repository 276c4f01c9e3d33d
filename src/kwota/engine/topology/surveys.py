"""How many pods of one shape fit in each domain. Once made, a survey recounts only the domains that have changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kwota.api.quantity import Amounts
from kwota.api.selectors import untolerated
from kwota.engine.demand import Constraints
from kwota.engine.topology.cells import on_a_node
from kwota.engine.topology.layouts import Domain, Layout
from kwota.engine.topology.rules import Layer

SURVEYS_KEPT = 48  # for each layout


class Shape(NamedTuple):
    requests: tuple[tuple[str, int], ...]
    constraints: Constraints

    @staticmethod
    def of(requests: Amounts, constraints: Constraints) -> Shape:
        return Shape(tuple(sorted(on_a_node(requests).items())), constraints)

    def count_in(self, spare: Amounts) -> int:
        fewest = spare.get("pods", 0)
        for resource, amount in self.requests:
            if (count := spare.get(resource, 0) // amount) < fewest:
                fewest = count
        return fewest if fewest > 0 else 0


class Gate:
    """Tells which leaves of a layout a pod may use, whatever room they have."""

    def __init__(self, layout: Layout, constraints: Constraints) -> None:
        self.layout, self.affinity = layout, constraints.affinity
        self.selector = dict(constraints.node_selector).items()
        self.tolerations = constraints.tolerations + layout.spec.tolerations
        terms = self.affinity.node_selector_terms if self.affinity else ()
        self._by_name = any(term.match_fields for term in terms)
        self._keys = [requirement.key for term in terms for requirement in term.match_expressions]
        self._attracted: dict[tuple[str | None, ...], bool] = {}  # by the values of those labels

    def objection(self, leaf: Domain) -> str | None:
        if not self.layout.by_host:  # its nodes differ, so only its own labels can be judged
            own = dict(zip(self.layout.levels, leaf.path, strict=True))
            return None if all(own.get(key, value) == value for key, value in self.selector) else "nodeSelector"
        node = leaf.nodes[0]
        if node.spec.taints and (taint := untolerated(node.spec.taints, self.tolerations)):
            return f'taint "{taint}"'
        labels = node.metadata.labels
        if self.selector and not self.selector <= labels.items():
            return "nodeSelector"
        if self.affinity:
            values = tuple(map(labels.get, self._keys))
            if self._by_name or values not in self._attracted:
                self._attracted[values] = self.affinity.matches(labels, node.metadata.name)
            if not self._attracted[values]:
                return "affinity"
        return None


class Survey:
    def __init__(
        self, layout: Layout, ledger: int, shape: Shape, leader: Shape | None, layers: tuple[Layer, ...]
    ) -> None:
        self.layout, self.ledger, self.shape, self.leader = layout, ledger, shape, leader
        self.bottom = len(layout.levels)
        self.slice_depth = layers[0].depth if layers else self.bottom
        # By depth: a domain takes pods only in multiples of this.
        self.units = [next((size for at, size in layers if at >= depth), 1) for depth in range(self.bottom + 1)]
        self.room: list[dict[Domain, int]] = [{} for _ in self.units]  # by depth, in whole slices
        self.led: list[dict[Domain, int]] = [{} for _ in self.units]  # likewise beside the leader, where that fits
        self.crumbs: dict[Domain, int] = {}  # the pods that would fit besides, but make no whole slice
        self._gate = Gate(layout, shape.constraints)
        self._leader_gate = Gate(layout, leader.constraints) if leader else self._gate
        self._version = layout.version
        self._excluded = -1, ""
        for depth in range(self.bottom, -1, -1):
            self._recount(depth, layout.domains[depth].values())

    @staticmethod
    def of(layout: Layout, ledger: int, shape: Shape, leader: Shape | None, layers: tuple[Layer, ...]) -> Survey:
        key = ledger, shape, leader, layers
        survey = layout.surveys.pop(key, None) or Survey(layout, *key)
        layout.surveys[key] = survey
        if len(layout.surveys) > SURVEYS_KEPT:
            del layout.surveys[next(iter(layout.surveys))]
        survey._catch_up()
        return survey

    def offers(self, depth: int) -> Mapping[Domain, int]:
        """What each domain could take if it alone took the whole group."""
        return self.led[depth] if self.leader else self.room[depth]

    def forget(self, domain: Domain) -> None:
        for counts in (self.room[len(domain.path)], self.led[len(domain.path)], self.crumbs):
            counts.pop(domain, None)

    def exclusions(self) -> str:
        """How many leaves take no pod at all, for each reason."""
        if self._excluded[0] != self._version:
            causes = Counter(self._cause(leaf) for leaf, count in self.room[-1].items() if not count)
            self._excluded = self._version, ", ".join(sorted(f"{why}: {n}" for why, n in causes.items() if why))
        return self._excluded[1]

    def _cause(self, leaf: Domain) -> str | None:
        spare = leaf.cell.spare(self.ledger)
        lacking = (f'resource "{name}"' for name, amount in self.shape.requests if amount > spare.get(name, 0))
        return self._gate.objection(leaf) or next(lacking, None)

    def _catch_up(self) -> None:
        if self._version == self.layout.version:
            return
        stale: list[dict[Domain, None]] = [{} for _ in self.units]
        for touched in self.layout.touched_since(self._version):
            domain: Domain | None = touched
            while domain and domain not in stale[len(domain.path)]:
                stale[len(domain.path)][domain] = None
                domain = domain.parent
        for depth in range(self.bottom, -1, -1):
            self._recount(depth, stale[depth])
        self._version = self.layout.version

    def _recount(self, depth: int, domains: Iterable[Domain]) -> None:
        room, unit, crumbs = self.room[depth], self.units[depth], self.crumbs
        if depth == self.bottom:
            count_in, objection, ledger = self.shape.count_in, self._gate.objection, self.ledger
            for leaf in domains:
                count = count_in(leaf.cell.spare(ledger))
                room[leaf] = 0 if not count or objection(leaf) else count
        else:
            room_in = self.room[depth + 1].__getitem__
            for domain in domains:
                room[domain] = sum(map(room_in, domain.children))
        for domain in domains if self.leader else ():
            if (beside := self._beside_leader(domain)) is None:
                self.led[depth].pop(domain, None)
            else:
                self.led[depth][domain] = beside - beside % unit
        for domain in domains if unit > 1 else ():
            if depth < self.slice_depth:
                crumbs[domain] = sum(map(crumbs.__getitem__, domain.children))
            else:
                crumbs[domain] = room[domain] % unit
                room[domain] -= crumbs[domain]

    def _beside_leader(self, domain: Domain) -> int | None:
        assert self.leader
        depth = len(domain.path)
        if depth < self.bottom:
            room, led = self.room[depth + 1], self.led[depth + 1]
            costs = [room[child] - led[child] for child in domain.children if child in led]
            return self.room[depth][domain] - min(costs) if costs else None
        spare = domain.cell.spare(self.ledger)
        if not self.leader.count_in(spare) or self._leader_gate.objection(domain):
            return None
        if not self.room[depth][domain]:
            return 0
        rest = dict(spare)
        for resource, amount in self.leader.requests:
            rest[resource] -= amount
        return self.shape.count_in(rest)
