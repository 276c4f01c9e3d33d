"""What a pod set's topology request means in one Topology."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from kwota.api.workload import TopologyRequest


class Inapplicable(Exception):
    """The message says why, and follows the name of a flavor."""


class SliceLayer(NamedTuple):
    """Pods come in slices of this size, each within one domain at this depth."""

    depth: int
    size: int


class TopologyRule(NamedTuple):
    """A topology request, in the depths of one Topology."""

    depth: int  # at which one domain is sought for all the pods
    required: bool
    near: bool  # where no domain of its level holds them all, one of the level above is sought
    compact: bool  # in as few domains as possible, rather than into the smallest gaps
    layers: tuple[SliceLayer, ...]  # the widest first


def asks_for_topology(request: TopologyRequest | None) -> bool:
    """Every Job has a request, if only to name the label that holds its pods' ranks."""
    return request is not None and bool(
        request.required
        or request.preferred
        or request.unconstrained is not None
        or request.pod_set_slice_required_topology
        or request.podset_slice_required_topology_constraints
    )


@lru_cache(maxsize=1024)
def rule_for(request: TopologyRequest | None, levels: tuple[str, ...], fills_gaps: bool) -> TopologyRule:
    """Raises Inapplicable. `fills_gaps` applies to pods that ask for no level."""
    request = request or TopologyRequest()
    slices = [(layer.topology, layer.size) for layer in request.podset_slice_required_topology_constraints]
    if not slices and request.pod_set_slice_required_topology:
        slices = [(request.pod_set_slice_required_topology, request.pod_set_slice_size or 0)]
    layers = tuple(SliceLayer(_depth(label, levels), size) for label, size in slices)
    label = request.required or request.preferred
    depth = _depth(label, levels) if label else 1 if layers else len(levels)
    if any(layer.size < 1 for layer in layers):
        raise Inapplicable("cannot place slices that have no size")
    if layers and layers[0].depth < depth:
        raise Inapplicable(f"has the slices' level {slices[0][0]} above the pod set's level {label}")
    if any(inner.depth <= outer.depth or outer.size % inner.size for outer, inner in pairwise(layers)):
        raise Inapplicable("needs each layer of slices at a lower level than the last, with a size that divides it")
    return TopologyRule(depth, bool(request.required), bool(label), bool(label) or not fills_gaps, layers)


def _depth(label: str, levels: tuple[str, ...]) -> int:
    if label not in levels:
        raise Inapplicable(f"does not contain the requested level {label}")
    return levels.index(label) + 1
