"""How many pods of one shape fit in each domain. Once made, a survey recounts only the domains that have changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from kwota.engine.topology.columns import recall
from kwota.engine.topology.layouts import Domain, Layout
from kwota.engine.topology.rules import Layer
from kwota.engine.topology.shapes import Gate, Shape

_SURVEYS_KEPT = 128  # for each layout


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
        self._version = layout.version
        self._excluded = -1, ""
        for depth in range(self.bottom, -1, -1):
            self._recount(depth, list(layout.domains[depth].values()))

    @staticmethod
    def of(layout: Layout, ledger: int, shape: Shape, leader: Shape | None, layers: tuple[Layer, ...]) -> Survey:
        key = ledger, shape, leader, layers
        survey = recall(layout.surveys, key, lambda: Survey(layout, *key), _SURVEYS_KEPT)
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
            self._recount(depth, list(stale[depth]))
        self._version = self.layout.version

    def _recount(self, depth: int, domains: list[Domain]) -> None:
        room, led, unit = self.room[depth], self.led[depth], self.units[depth]
        counts, besides = self._count_leaves(domains) if depth == self.bottom else self._add_up(depth + 1, domains)
        if unit > 1 and depth < self.slice_depth:
            self.crumbs.update((domain, sum(map(self.crumbs.__getitem__, domain.children))) for domain in domains)
        elif unit > 1:
            self.crumbs.update(zip(domains, [count % unit for count in counts], strict=True))
            counts = [count - count % unit for count in counts]
        room.update(zip(domains, counts, strict=True))
        for domain, beside in zip(domains, besides, strict=False):
            if beside < 0:
                led.pop(domain, None)
            else:
                led[domain] = beside - beside % unit

    def _count_leaves(self, leaves: list[Domain]) -> tuple[list[int], list[int]]:
        """The pods that fit alone, and those that fit beside the leader, or -1 where it does not fit itself."""
        where, shape, leader = (self.layout, leaves, self.ledger), self.shape, self.leader
        welcome = self._gate.admits(leaves)
        counts = [n if n > 0 and allowed else 0 for n, allowed in zip(shape.counts_in(*where), welcome, strict=True)]
        if not leader:
            return counts, []
        if leader.constraints != shape.constraints:
            welcome = Gate(self.layout, leader.constraints).admits(leaves)
        rows = zip(counts, shape.counts_in(*where, leader), leader.counts_in(*where), welcome, strict=True)
        return counts, [(n if alone and n > 0 else 0) if fit > 0 and allowed else -1 for alone, n, fit, allowed in rows]

    def _add_up(self, below: int, domains: list[Domain]) -> tuple[list[int], list[int]]:
        """A leader goes where it displaces the fewest pods."""
        room, led = self.room[below], self.led[below]
        counts = [sum(map(room.__getitem__, domain.children)) for domain in domains]
        if not self.leader:
            return counts, []
        costs = [[room[child] - led[child] for child in domain.children if child in led] for domain in domains]
        return counts, [count - min(cost) if cost else -1 for count, cost in zip(counts, costs, strict=True)]
