"""Sorts the Workloads of a queue into equivalence classes, and says which of them goes first."""

from collections.abc import Callable, Hashable, Iterator, Mapping

from kwota.api.charges import ignores_undeclared
from kwota.api.config import Configuration
from kwota.api.queues import ResourceFlavor, ResourceFlavorSpec
from kwota.api.selectors import untolerated
from kwota.engine.blockers import Exclusion, ExclusionKind
from kwota.engine.model.index import Order, Size, covers
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.model.requests import FlavorOption, GroupRequest
from kwota.engine.queue.topology import placement_key, placement_size, topology_exclusions, unplaceable
from kwota.engine.quota.demand import Constraints, Demand, Inheritance, PodSetDemand
from kwota.engine.topology.rules import asks_for_topology

_ENDLESS = 2**63

Flavors = Mapping[str, ResourceFlavor]


def line_up(info: WorkloadInfo) -> tuple[float, Order]:
    """Sorts the pending Workloads of one queue."""
    rank_of = info.eq_class and info.eq_class.queue.rank_of
    return rank_of(info.local_queue) if rank_of and info.local_queue else 0.0, info.order


def head_of(queue: ClusterQueueInfo) -> WorkloadInfo | None:
    first = first_in_turn if queue.tree.deferral else EquivalenceClass.head
    heads = [head for eq_class in queue.classes.values() if (head := first(eq_class))]
    return heads[0] if len(heads) == 1 else min(heads, key=line_up, default=None)


def first_in_turn(eq_class: EquivalenceClass, wanted: Callable[[Size], bool] = lambda _: True) -> WorkloadInfo | None:
    """The first of a wanted size that no policy defers."""
    defer, found = eq_class.queue.tree.deferral, eq_class.first((), wanted)
    ruled_out: list[Size] = []
    while found and defer and (deferral := defer(found, eq_class)):
        ruled_out.append(deferral.rules_out)
        found = eq_class.first(
            (*found.order, 0), lambda size: wanted(size) and not any(covers(size, each) for each in ruled_out)
        )
    return found


def min_size(eq_class: EquivalenceClass, demand: Demand, seconds: int | None) -> Size:
    """The size of a Workload with its fewest pods, if it may run for so many seconds."""
    counts = [pod_set.min_count for pod_set in demand]
    amounts = [amount for request in eq_class.requests for amount in request.amounts(demand, counts)]
    if eq_class.queue.flavor_trees:
        amounts += placement_size(demand)
    return (*amounts, _ENDLESS if seconds is None else seconds)


def at_any_length(size: Size) -> Size:
    """The same size with a run-time limit that is shorter than any."""
    return (*size[:-1], -_ENDLESS)


def class_for(
    queue: ClusterQueueInfo, demand: Demand, policy_key: Hashable, flavors: Flavors, config: Configuration
) -> EquivalenceClass:
    """The queue's class for this demand, or a new one that is not yet in the queue."""
    traits = [_traits(queue, pod_set, flavors) for pod_set in demand]
    key = (policy_key, placement_key(demand) if queue.flavor_trees else None, *traits)
    return queue.classes.get(key) or EquivalenceClass(queue, key, tuple(_requests(queue, demand, flavors, config)))


def _traits(queue: ClusterQueueInfo, pod_set: PodSetDemand, flavors: Flavors) -> Hashable:
    """All that a pod set's group requests are made from."""
    has_pods, topology = pod_set.count > 0, pod_set.topology
    return (
        tuple([(resource, has_pods and amount > 0) for resource, amount in pod_set.charge.items()]),
        tuple(_exclusions(queue, pod_set, flavors)),
        topology and (topology.pod_set_group_name, asks_for_topology(topology)),
        pod_set.inheritance and pod_set.inheritance.predecessor,  # which is a victim for others, and not for it
    )


def _exclusions(queue: ClusterQueueInfo, pod_set: PodSetDemand, flavors: Flavors) -> list[Exclusion]:
    found = list(_other_flavors(queue, pod_set.inheritance)) if pod_set.inheritance else []
    for group in queue.groups:
        for flavor in group.flavors:
            spec = flavors[flavor.name].spec
            if (spec.node_taints or spec.node_labels) and (each := _mismatch(flavor.name, spec, pod_set.constraints)):
                found.append(each)
    if pod_set.topology or queue.flavor_trees:
        found += [Exclusion(ExclusionKind.TOPOLOGY, name, text) for name, text in topology_exclusions(queue, pod_set)]
    return found


def _other_flavors(queue: ClusterQueueInfo, inheritance: Inheritance) -> Iterator[Exclusion]:
    """Running pods cannot move, so a job grows only in the flavors that it has."""
    for group in queue.groups:
        if own := next(filter(None, map(inheritance.flavors.get, group.covered_resources)), None):
            for name in (flavor.name for flavor in group.flavors if flavor.name != own):
                text = f"could not assign {name} flavor since the original workload is assigned: {own}"
                yield Exclusion(ExclusionKind.RUNS_ELSEWHERE, name, text)


def _mismatch(name: str, flavor: ResourceFlavorSpec, pod: Constraints) -> Exclusion | None:
    if flavor.node_taints and (taint := untolerated(flavor.node_taints, pod.tolerations + flavor.tolerations)):
        return Exclusion(ExclusionKind.TAINT, name, f"untolerated taint {taint} in flavor {name}")
    if flavor.node_labels and not _may_select(pod, flavor.node_labels):
        return Exclusion(ExclusionKind.NODE_AFFINITY, name, f"flavor {name} doesn't match node affinity")
    return None


def _may_select(pod: Constraints, labels: Mapping[str, str]) -> bool:
    """A flavor is judged only on the label keys that it declares: its nodes may have any others."""
    if any(labels.get(key, value) != value for key, value in pod.node_selector):
        return False
    terms = pod.affinity.node_selector_terms if pod.affinity else ()
    return not terms or any(
        all(rule.matches(labels) for rule in term.match_expressions if rule.key in labels) for term in terms
    )


def _requests(
    queue: ClusterQueueInfo, demand: Demand, flavors: Flavors, config: Configuration
) -> Iterator[GroupRequest]:
    """What can never be met is a request too: one with no option."""
    lenient = ignores_undeclared(config)
    for members in _sharing_flavors(demand):
        pod_sets = [demand[i] for i in members]
        if not lenient:
            for resource in _uncovered(queue, pod_sets):
                exclusion = Exclusion(ExclusionKind.NOT_COVERED, "", f"resource {resource} unavailable in ClusterQueue")
                yield GroupRequest(members, (resource,), (), (exclusion,))
        requests = list(_by_resource_group(queue, members, pod_sets, flavors))
        if all(request.options for request in requests):
            topologies = sum(any(option.flavor_tree for option in request.options) for request in requests)
            if text := unplaceable(pod_sets, topologies):
                yield GroupRequest(members, (), (), (Exclusion(ExclusionKind.UNPLACEABLE, "", text),))
        yield from requests


def _sharing_flavors(demand: Demand) -> list[tuple[int, ...]]:
    """The positions of the pod sets, with those of one pod set group together."""
    together: dict[str | int, list[int]] = {}
    for position, pod_set in enumerate(demand):
        group_name = pod_set.topology and pod_set.topology.pod_set_group_name
        together.setdefault(group_name or position, []).append(position)
    return [tuple(members) for members in together.values()]


def _uncovered(queue: ClusterQueueInfo, pod_sets: list[PodSetDemand]) -> list[str]:
    charged = {resource for each in pod_sets if each.count for resource, amount in each.charge.items() if amount}
    return sorted(charged.difference(*(group.covered_resources for group in queue.groups)))


def _by_resource_group(
    queue: ClusterQueueInfo, members: tuple[int, ...], pod_sets: list[PodSetDemand], flavors: Flavors
) -> Iterator[GroupRequest]:
    wanted = {"pods"}.union(*(pod_set.charge for pod_set in pod_sets))
    excluded = {each.flavor: each for pod_set in pod_sets for each in _exclusions(queue, pod_set, flavors)}
    for group in queue.groups:
        if resources := tuple(resource for resource in group.covered_resources if resource in wanted):
            names = [flavor.name for flavor in group.flavors]
            options = tuple(_option(queue, name, resources) for name in names if name not in excluded)
            yield GroupRequest(members, resources, options, tuple(excluded[name] for name in names if name in excluded))


def _option(queue: ClusterQueueInfo, flavor: str, resources: tuple[str, ...]) -> FlavorOption:
    accounts = tuple(queue.account((flavor, resource)) for resource in resources)
    return FlavorOption(flavor, accounts, queue.flavor_trees.get(flavor))
