"""How many pods of one shape fit in each domain. Only the domains that have changed are counted again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import cast

from kwota.engine.quota.measures import Measure
from kwota.engine.topology.domains import Domain, FlavorTree
from kwota.engine.topology.rules import SliceLayer
from kwota.engine.topology.shapes import NodeFilter, PodShape

_SHAPES_KEPT = 128  # for each flavor tree, however long ago they were used
_MOST_LEAF_COUNTS = 4_000_000  # of all shapes together, at about 30 bytes each
_IN_USE = 20_000  # a shape that was asked for within so many lookups belongs to a Workload that still waits


class FitCounts:
    """How many pods of one shape fit in each domain of a flavor tree, alone and beside their leader."""

    def __init__(
        self,
        flavor_tree: FlavorTree,
        measure: Measure,
        shape: PodShape,
        leader: PodShape | None,
        layers: tuple[SliceLayer, ...],
    ) -> None:
        self.flavor_tree, self.measure, self.shape, self.leader = flavor_tree, measure, shape, leader
        self.bottom = len(flavor_tree.levels)
        self.slice_depth = layers[0].depth if layers else self.bottom
        # By depth: a domain takes pods only in multiples of this.
        self.units = [next((size for at, size in layers if at >= depth), 1) for depth in range(self.bottom + 1)]
        self.room: list[dict[Domain, int]] = [{} for _ in self.units]  # by depth, in whole slices
        self.beside_leader: list[dict[Domain, int]] = [{} for _ in self.units]  # likewise, where the leader fits
        self.remainders: dict[Domain, int] = {}  # the pods that would fit besides, but make no whole slice
        self._filter = NodeFilter(flavor_tree, shape.constraints)
        self._version = flavor_tree.version
        self._excluded = -1, ""
        self.last_lookup = 0
        for depth in range(self.bottom, -1, -1):
            self._recount(depth, list(flavor_tree.domains[depth].values()))

    @staticmethod
    def of(
        flavor_tree: FlavorTree,
        measure: Measure,
        shape: PodShape,
        leader: PodShape | None,
        layers: tuple[SliceLayer, ...],
    ) -> FitCounts:
        key = measure, shape, leader, layers
        kept = cast("dict[object, FitCounts]", flavor_tree.fit_counts)
        counts = kept.pop(key, None)
        if counts is None:
            _make_room(kept, flavor_tree)
            counts = FitCounts(flavor_tree, *key)
        flavor_tree.lookups += 1
        kept[key], counts.last_lookup = counts, flavor_tree.lookups
        counts._catch_up()
        return counts

    def offers(self, depth: int) -> Mapping[Domain, int]:
        """What each domain could take if it alone took the whole group."""
        return self.beside_leader[depth] if self.leader else self.room[depth]

    def forget(self, domain: Domain) -> None:
        for counts in (self.room[len(domain.path)], self.beside_leader[len(domain.path)], self.remainders):
            counts.pop(domain, None)

    def exclusions(self) -> str:
        """How many leaves take no pod at all, for each reason."""
        if self._excluded[0] != self._version:
            causes = Counter(self._cause(leaf) for leaf, count in self.room[-1].items() if not count)
            self._excluded = self._version, ", ".join(sorted(f"{why}: {n}" for why, n in causes.items() if why))
        return self._excluded[1]

    def _cause(self, leaf: Domain) -> str | None:
        spare = leaf.capacity.spare(self.measure)
        lacking = (f'resource "{name}"' for name, amount in self.shape.requests if amount > spare.get(name, 0))
        return self._filter.objection(leaf) or next(lacking, None)

    def _catch_up(self) -> None:
        if self._version == self.flavor_tree.version:
            return
        stale: list[dict[Domain, None]] = [{} for _ in self.units]
        for touched in self.flavor_tree.touched_since(self._version):
            domain: Domain | None = touched
            while domain and domain not in stale[len(domain.path)]:
                stale[len(domain.path)][domain] = None
                domain = domain.parent
        for depth in range(self.bottom, -1, -1):
            self._recount(depth, list(stale[depth]))
        self._version = self.flavor_tree.version

    def _recount(self, depth: int, domains: list[Domain]) -> None:
        room, beside_leader, unit = self.room[depth], self.beside_leader[depth], self.units[depth]
        counts, besides = self._count_leaves(domains) if depth == self.bottom else self._add_up(depth + 1, domains)
        if unit > 1 and depth < self.slice_depth:
            self.remainders.update(
                (domain, sum(map(self.remainders.__getitem__, domain.children))) for domain in domains
            )
        elif unit > 1:
            self.remainders.update(zip(domains, [count % unit for count in counts], strict=True))
            counts = [count - count % unit for count in counts]
        room.update(zip(domains, counts, strict=True))
        for domain, beside in zip(domains, besides, strict=False):
            if beside < 0:
                beside_leader.pop(domain, None)
            else:
                beside_leader[domain] = beside - beside % unit

    def _count_leaves(self, leaves: list[Domain]) -> tuple[list[int], list[int]]:
        """The pods that fit alone, and those that fit beside the leader, or -1 where it does not fit itself."""
        where, shape, leader = (self.flavor_tree, leaves, self.measure), self.shape, self.leader
        welcome = self._filter.admits(leaves)
        counts = [n if n > 0 and allowed else 0 for n, allowed in zip(shape.counts_in(*where), welcome, strict=True)]
        if not leader:
            return counts, []
        if leader.constraints != shape.constraints:
            welcome = NodeFilter(self.flavor_tree, leader.constraints).admits(leaves)
        besides = []
        for alone, beside, leaders, allowed in zip(
            counts, shape.counts_in(*where, leader), leader.counts_in(*where), welcome, strict=True
        ):
            if leaders > 0 and allowed:
                besides.append(beside if alone and beside > 0 else 0)
            else:
                besides.append(-1)
        return counts, besides

    def _add_up(self, below: int, domains: list[Domain]) -> tuple[list[int], list[int]]:
        """A leader goes where it displaces the fewest pods."""
        room, beside_leader = self.room[below], self.beside_leader[below]
        counts = [sum(map(room.__getitem__, domain.children)) for domain in domains]
        if not self.leader:
            return counts, []
        costs = [
            [room[child] - beside_leader[child] for child in domain.children if child in beside_leader]
            for domain in domains
        ]
        return counts, [count - min(cost) if cost else -1 for count, cost in zip(counts, costs, strict=True)]


def _make_room(kept: dict[object, FitCounts], flavor_tree: FlavorTree) -> None:
    """Shapes in use are asked for in a circle, so if they are too many the newest goes, and the others stay of use."""
    while len(kept) >= _SHAPES_KEPT and kept[oldest := next(iter(kept))].last_lookup < flavor_tree.lookups - _IN_USE:
        del kept[oldest]
    if len(kept) >= _SHAPES_KEPT and len(kept) * len(flavor_tree.domains[-1]) > _MOST_LEAF_COUNTS:
        kept.popitem()
