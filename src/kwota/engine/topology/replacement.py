"""Finds other nodes for the pods that a pod set group has lost, and leaves the rest where they are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kwota.api.topology import Shares
from kwota.engine.quota.measures import NOW
from kwota.engine.topology.domains import Path
from kwota.engine.topology.requests import PodSetGroup, PodSetShape, TopologyPlacement


def refill(
    group: PodSetGroup, kept: dict[PodSetShape, Shares], lost: dict[PodSetShape, int], placement: TopologyPlacement
) -> bool:
    """Adds the new places to `placement`. `kept` has full paths, except for nodes that have left the flavor."""
    if not any(kept.values()):
        return placement.add(group, NOW)
    flavor_tree, rule = group.flavor_tree, group.rule
    anchor: Path | None = ()
    if rule.required:
        located = (path for shares in kept.values() for path in shares if len(path) == len(flavor_tree.levels))
        anchor = next((path[: rule.depth] for path in located), None)
    for member, count in lost.items():
        alone = replace(group, workers=member, leader=None)
        if member != group.workers:
            alone = replace(alone, rule=rule._replace(layers=()))
        for part, path in _parts(alone, kept[member], count, anchor):
            within = None if path is None else flavor_tree.find(path)
            if within is None or not placement.add(part, NOW, within):
                return False
    return True


def _parts(
    group: PodSetGroup, kept: Shares, lost: int, anchor: Path | None
) -> Iterator[tuple[PodSetGroup, Path | None]]:
    """Broken slices are made whole in their own domains, the narrowest first. What is left is whole slices."""
    layers, pods = group.rule.layers, Counter(kept)
    for position, (depth, size) in reversed(list(enumerate(layers))):
        wider: Counter[Path] = Counter()
        for path, count in pods.items():
            wider[path[:depth]] += count
        for path, count in list(wider.items()):
            if missing := min(lost, -count % size):
                yield replace(group, count=missing, rule=group.rule._replace(layers=layers[position + 1 :])), path
                wider[path] += missing
                lost -= missing
        pods = wider
    if lost:
        yield replace(group, count=lost), anchor
