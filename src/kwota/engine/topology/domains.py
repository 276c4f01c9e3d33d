"""The nodes of one flavor, as the tree of domains that its Topology describes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from kwota.api.cluster import Node
from kwota.api.queues import ResourceFlavor
from kwota.api.topology import HOSTNAME
from kwota.api.workload import TopologyRequest
from kwota.engine.quota.capacity import LeafCapacity, LeafKey
from kwota.engine.topology.rules import TopologyRule, rule_for

Path = tuple[str, ...]  # label values, from the widest level down


class DomainCache(Protocol):
    """Something worked out for each domain, which catches up by `FlavorTree.touched_since`."""

    def forget(self, domain: Domain) -> None: ...


class Domain:
    """A block, rack or host: the nodes that share the labels of a Topology down to some level."""

    __slots__ = ("capacity", "children", "flavor_tree", "nodes", "parent", "path")

    capacity: LeafCapacity  # of a leaf

    def __init__(self, flavor_tree: FlavorTree, parent: Domain | None, path: Path) -> None:
        self.flavor_tree, self.parent, self.path = flavor_tree, parent, path
        self.children: list[Domain] = []
        self.nodes: list[Node] = []  # of a leaf

    def touch(self) -> None:
        self.flavor_tree.touch(self)

    @property
    def flavor(self) -> str:
        return self.flavor_tree.flavor


class FlavorTree:
    """The domains of one flavor's nodes. The root has depth 0, and the domains of the first level have depth 1."""

    def __init__(self, flavor: ResourceFlavor, levels: tuple[str, ...], fills_gaps: bool) -> None:
        self.flavor, self.spec, self.levels, self._fills_gaps = flavor.key, flavor.spec, levels, fills_gaps
        self.by_host = levels[-1] == HOSTNAME
        self.root = Domain(self, None, ())
        self.domains: list[dict[Path, Domain]] = [{(): self.root}, *({} for _ in levels)]  # by depth
        self.fit_counts: dict[object, DomainCache] = {}  # the least recently used first
        self.columns: dict[object, DomainCache] = {}  # likewise
        self.lookups = 0  # of fit counts
        self.version = 0
        self._touched: dict[Domain, int] = {}  # with the version of its last change, in that order

    def path_of(self, node: Node) -> Path | None:
        """None for a node that the flavor does not select, or that lacks a level's label."""
        labels = node.metadata.labels
        if self.spec.node_labels.items() <= labels.items() and all(level in labels for level in self.levels):
            return tuple([labels[level] for level in self.levels])
        return None

    def rule_for(self, request: TopologyRequest | None) -> TopologyRule:
        """Raises Inapplicable."""
        return rule_for(request, self.levels, self._fills_gaps)

    def leaf_key(self, path: Path) -> LeafKey:
        return leaf_key(self.flavor, self.levels, path)

    def find(self, path: Path) -> Domain | None:
        return self.domains[len(path)].get(path)

    def add(self, node: Node, path: Path, capacity: LeafCapacity) -> None:
        leaf = self._domain(path)
        if not leaf.nodes:
            leaf.capacity = capacity
            capacity.leaves.append(leaf)
        leaf.nodes.append(node)
        self.touch(leaf)

    def remove(self, node: Node, path: Path) -> None:
        domain = self.domains[-1][path]
        domain.nodes.remove(node)
        if not domain.nodes:
            domain.capacity.leaves.remove(domain)
        while domain.parent and not domain.nodes and not domain.children:
            del self.domains[len(domain.path)][domain.path]
            self._touched.pop(domain, None)
            for cache in (*self.fit_counts.values(), *self.columns.values()):
                cache.forget(domain)
            domain.parent.children.remove(domain)
            domain = domain.parent
        self.touch(domain)

    def drop_caches(self) -> None:
        """They refer back to the tree, so they would not go with its last reference."""
        self.fit_counts.clear()
        self.columns.clear()

    def touch(self, domain: Domain) -> None:
        self.version += 1
        self._touched.pop(domain, None)
        self._touched[domain] = self.version

    def touched_since(self, version: int) -> Iterator[Domain]:
        for domain, changed in reversed(self._touched.items()):
            if changed <= version:
                return
            yield domain

    def _domain(self, path: Path) -> Domain:
        domain = self.find(path)
        if domain is None:
            parent = self._domain(path[:-1])
            domain = self.domains[len(path)][path] = Domain(self, parent, path)
            parent.children.append(domain)
        return domain


def leaf_key(flavor: str, levels: tuple[str, ...], path: Path) -> LeafKey:
    return host_key(path[-1]) if levels[-1] == HOSTNAME else (flavor, *path)


def host_key(host: str) -> LeafKey:
    return "", host
