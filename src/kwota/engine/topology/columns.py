"""One fact about every leaf of a layout, kept side by side. Surveying from these is several times quicker."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from kwota.engine.topology.layouts import Domain, Layout

_COLUMNS_KEPT = 64  # for each layout; workloads choose the resources and labels

T = TypeVar("T")
Reader = Callable[..., Any]


class Column:
    def __init__(self, layout: Layout, read: Reader, *args: object) -> None:
        self.layout, self.read, self.args = layout, read, args
        self.values = {leaf: read(leaf, *args) for leaf in layout.domains[-1].values()}
        self._version = layout.version

    def forget(self, domain: Domain) -> None:
        self.values.pop(domain, None)

    def catch_up(self) -> None:
        for domain in self.layout.touched_since(self._version):
            if domain.nodes:
                self.values[domain] = self.read(domain, *self.args)
        self._version = self.layout.version


def column(layout: Layout, leaves: list[Domain], read: Reader, *args: object) -> Iterator[Any]:
    """`read(leaf, *args)` for each of the leaves."""
    found = recall(layout.columns, (read, args), lambda: Column(layout, read, *args), _COLUMNS_KEPT)
    found.catch_up()
    return map(found.values.__getitem__, leaves)


def recall(kept: dict[object, T], key: object, make: Callable[[], T], most: int) -> T:
    """Drops the least recently used to make room."""
    found = kept[key] = kept.pop(key, None) or make()
    if len(kept) > most:
        del kept[next(iter(kept))]
    return found


def spare(leaf: Domain, ledger: int, resource: str) -> int:
    return leaf.cell.spare(ledger).get(resource, 0)


def label(leaf: Domain, key: str) -> str | None:
    return leaf.nodes[0].metadata.labels.get(key)


def taints(leaf: Domain) -> str:
    return sys.intern(" ".join(map(str, leaf.nodes[0].spec.taints)))
