"""One fact about every leaf of a flavor tree, kept side by side. Counting from these is several times quicker."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

from kwota.engine.quota.measures import Measure
from kwota.engine.topology.domains import Domain, FlavorTree

_COLUMNS_KEPT = 64  # for each flavor tree; workloads choose the resources and labels

Reader = Callable[..., Any]


class LeafColumn:
    """`read(leaf, *args)` for every leaf."""

    def __init__(self, flavor_tree: FlavorTree, read: Reader, *args: object) -> None:
        self.flavor_tree, self.read, self.args = flavor_tree, read, args
        self.values = {leaf: read(leaf, *args) for leaf in flavor_tree.domains[-1].values()}
        self._version = flavor_tree.version

    def forget(self, domain: Domain) -> None:
        self.values.pop(domain, None)

    def catch_up(self) -> None:
        for domain in self.flavor_tree.touched_since(self._version):
            if domain.nodes:
                self.values[domain] = self.read(domain, *self.args)
        self._version = self.flavor_tree.version


def column(flavor_tree: FlavorTree, leaves: list[Domain], read: Reader, *args: object) -> Iterator[Any]:
    """`read(leaf, *args)` for each of the leaves."""
    kept, key = cast("dict[object, LeafColumn]", flavor_tree.columns), (read, args)
    found = kept[key] = kept.pop(key) if key in kept else LeafColumn(flavor_tree, read, *args)
    if len(kept) > _COLUMNS_KEPT:
        del kept[next(iter(kept))]  # the least recently used
    found.catch_up()
    return map(found.values.__getitem__, leaves)


def spare(leaf: Domain, measure: Measure, resource: str) -> int:
    return leaf.capacity.spare(measure).get(resource, 0)


def label(leaf: Domain, key: str) -> str | None:
    return leaf.nodes[0].metadata.labels.get(key)


def taints(leaf: Domain) -> str:
    return sys.intern(" ".join(map(str, leaf.nodes[0].spec.taints)))
