"""The podset-* annotations, by which a pod template asks for a place in the topology."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.names import at, label_key_problem
from kwota.api.unstructured import Doc, annotations_of, dig, parse_bool, parse_count, path_text
from kwota.api.workload import SliceConstraint, TopologyRequest
from kwota.jobs.framework.cluster import CannotQueue
from kwota.jobs.kind import Role

Annotations = Mapping[str, str]

_MODES = (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.UNCONSTRAINED_TOPOLOGY)
_SLICING = (keys.SLICE_TOPOLOGY, keys.SLICE_SIZE, keys.SLICE_CONSTRAINTS)
_ALL = frozenset((*_MODES, *_SLICING, keys.POD_SET_GROUP))
_MAX_LAYERS = 3


def topology_request(annotations: Annotations, role: Role, config: Configuration) -> TopologyRequest | None:
    if not config.enabled("TopologyAwareScheduling"):
        return None
    if problem := next(request_problems(annotations, _annotations_path(role), config), None):
        raise CannotQueue(problem)
    request = TopologyRequest(
        required=annotations.get(keys.REQUIRED_TOPOLOGY),
        preferred=annotations.get(keys.PREFERRED_TOPOLOGY),
        unconstrained=parse_bool(annotations.get(keys.UNCONSTRAINED_TOPOLOGY, "")),
        pod_index_label=role.index_label,
        sub_group_index_label=role.subgroup_label,
        sub_group_count=role.subgroup_count,
        pod_set_group_name=annotations.get(keys.POD_SET_GROUP),
        pod_set_slice_required_topology=annotations.get(keys.SLICE_TOPOLOGY),
        pod_set_slice_size=parse_count(annotations[keys.SLICE_SIZE]) if keys.SLICE_SIZE in annotations else None,
        podset_slice_required_topology_constraints=_layers(annotations),
    )
    return None if request == TopologyRequest() else request


def _annotations_path(role: Role) -> str:
    return path_text(role.annotations_path or (*role.path, "metadata", "annotations"))


def _layers(annotations: Annotations) -> tuple[SliceConstraint, ...]:
    if keys.SLICE_CONSTRAINTS not in annotations:
        return ()
    return msgspec.json.decode(annotations[keys.SLICE_CONSTRAINTS], type=tuple[SliceConstraint, ...])


def request_problems(
    annotations: Annotations, path: str, config: Configuration, count: int | None = None
) -> Iterator[str]:
    """Check one template's annotations, which are at `path`. With `count`, its slices must not exceed it."""
    if _ALL.isdisjoint(annotations):
        return
    if len(modes := [key for key in _MODES if key in annotations]) > 1:
        yield f"{path}: must not contain more than one topology annotation, but has {' and '.join(modes)}"
    for key in (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.SLICE_TOPOLOGY):
        if key in annotations:
            yield from at(f"{path}[{key}]", label_key_problem(annotations[key]))
    if parse_bool(annotations.get(keys.UNCONSTRAINED_TOPOLOGY, "true")) is None:
        yield f'{path}[{keys.UNCONSTRAINED_TOPOLOGY}]: must be "true" or "false"'
    if keys.POD_SET_GROUP in annotations:
        yield from at(f"{path}[{keys.POD_SET_GROUP}]", _group_name_problem(annotations))
    if keys.SLICE_TOPOLOGY in annotations or keys.SLICE_SIZE in annotations:
        yield from at(f"{path}[{keys.SLICE_SIZE}]", _slice_problem(annotations, count))
    if keys.SLICE_CONSTRAINTS in annotations:
        if config.enabled("TopologyAwareScheduling") and not config.enabled("TASMultiLayerTopology"):
            yield f"{path}[{keys.SLICE_CONSTRAINTS}]: the TASMultiLayerTopology feature gate must be enabled"
        yield from at(f"{path}[{keys.SLICE_CONSTRAINTS}]", _layers_problem(annotations, count))


def _group_name_problem(annotations: Annotations) -> str | None:
    if annotations[keys.POD_SET_GROUP].isdecimal():
        return "must not be a number"
    if slicing := next((key for key in _SLICING if key in annotations), None):
        return f"cannot be used with {slicing}"
    if keys.REQUIRED_TOPOLOGY not in annotations and keys.PREFERRED_TOPOLOGY not in annotations:
        return f"needs {keys.REQUIRED_TOPOLOGY} or {keys.PREFERRED_TOPOLOGY}"
    return None


def _slice_problem(annotations: Annotations, count: int | None) -> str | None:
    if keys.SLICE_TOPOLOGY not in annotations or keys.SLICE_SIZE not in annotations:
        return f"must be set together with {keys.SLICE_TOPOLOGY}"
    size = parse_count(annotations[keys.SLICE_SIZE])
    return "must be a whole number of at least 1" if size is None else _oversize(size, count)


def _oversize(size: int, count: int | None) -> str | None:
    return f"must not be greater than the pod set's count, {count}" if count is not None and size > count else None


def _layers_problem(annotations: Annotations, count: int | None) -> str | None:
    if keys.SLICE_TOPOLOGY in annotations or keys.SLICE_SIZE in annotations:
        return f"cannot be used with {keys.SLICE_TOPOLOGY} or {keys.SLICE_SIZE}"
    try:
        layers = _layers(annotations)
    except msgspec.DecodeError as error:
        return f'must be a JSON list of {{"topology": LABEL, "size": NUMBER}}: {error}'
    if not 1 <= len(layers) <= _MAX_LAYERS:
        return f"must have between 1 and {_MAX_LAYERS} entries"
    if problem := next(filter(None, (label_key_problem(layer.topology) for layer in layers)), None):
        return problem
    if len({layer.topology for layer in layers}) < len(layers):
        return "names a topology level twice"
    if any(layer.size < 1 for layer in layers):
        return "each size must be at least 1"
    if any(outer.size % inner.size for outer, inner in pairwise(layers)):
        return "each size must divide the one before it"
    return _oversize(layers[0].size, count)


def role_problems(doc: Doc, roles: Iterable[Role], config: Configuration, *, sized: bool) -> Iterator[str]:
    """Check all of a job's templates. Counts are left out unless `sized`, since partial admission lowers them."""
    groups: dict[str, list[tuple[Role, str, Annotations]]] = defaultdict(list)
    for role in roles:
        annotations = annotations_of(role.template or dig(doc, *role.path, default={}))
        path = _annotations_path(role)
        yield from request_problems(annotations, path, config, role.count if sized else None)
        if keys.POD_SET_GROUP in annotations:
            groups[annotations[keys.POD_SET_GROUP]].append((role, f"{path}[{keys.POD_SET_GROUP}]", annotations))
    for name, members in groups.items():
        path = members[0][1]
        if len(members) != 2:
            yield f"{path}: group {name!r} must have exactly 2 pod sets, but has {len(members)}"
        elif all(role.count != 1 for role, _, _ in members):
            yield f"{path}: one pod set of group {name!r} must have a single pod"
        elif len({tuple(map(annotations.get, _MODES)) for _, _, annotations in members}) > 1:
            yield f"{path}: the pod sets of group {name!r} must ask for the same topology"
