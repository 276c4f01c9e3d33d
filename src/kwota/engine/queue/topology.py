"""Which of a queue's flavors a pod set may use, as far as topology goes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kwota.api.workload import TopologyRequest
from kwota.engine.model.index import Size
from kwota.engine.model.infos import ClusterQueueInfo
from kwota.engine.quota.demand import Demand, PodSetDemand
from kwota.engine.topology.rules import Inapplicable, asks_for_topology


def topology_exclusions(queue: ClusterQueueInfo, pod_set: PodSetDemand) -> Iterator[tuple[str, str]]:
    """A pod set that does not ask for topology gets it only if all of its queue's flavors have one."""
    asked = asks_for_topology(pod_set.topology)
    if not asked and not queue.flavor_trees:
        return
    implied = len(queue.flavor_trees) == sum(len(group.flavors) for group in queue.groups)
    for group in queue.groups:
        names = [flavor.name for flavor in group.flavors]
        # Quota for something that is not on nodes, such as a transformation's credits, needs no topology.
        on_nodes = any(map(queue.flavor_trees.get, names)) or any(map(pod_set.requests.get, group.covered_resources))
        for name in names:
            if name not in queue.flavor_trees:
                if asked and on_nodes:
                    yield name, f'Flavor "{name}" does not support TopologyAwareScheduling'
            elif pod_set.inheritance and (mode := _closeness(pod_set.topology)):
                yield name, f"{mode} topology is not supported with ElasticJobsViaWorkloadSlices"
            elif not asked and not implied:
                yield name, f'Flavor "{name}" supports only TopologyAwareScheduling'
            else:
                try:
                    queue.flavor_trees[name].rule_for(pod_set.topology)
                except Inapplicable as problem:
                    yield name, f'Flavor "{name}" {problem}'


def _closeness(request: TopologyRequest | None) -> str:
    """How it wants its pods near one another, if at all. Pods that a growth adds are placed without regard to that."""
    if request is None:
        return ""
    sliced = request.pod_set_slice_required_topology or request.podset_slice_required_topology_constraints
    return "required" if request.required or sliced else "preferred" if request.preferred else ""


def unplaceable(pod_sets: Sequence[PodSetDemand], topologies: int) -> str | None:
    """Judges pod sets that share their flavors, given how many of their resource groups have a topology."""
    counts = sorted(pod_set.count for pod_set in pod_sets if pod_set.count)
    if not counts:
        return None
    if topologies > 1:
        return "its resources are in more than one resource group with a topology"
    if not topologies:
        asked = any(asks_for_topology(pod_set.topology) for pod_set in pod_sets)
        return "it asks for topology, but requests nothing of a flavor that has one" if asked else None
    if len(counts) > 2 or (len(counts) == 2 and counts[0] != 1):
        return "a pod set group must be two pod sets, one of them a single pod"
    return None


def placement_key(demand: Demand) -> object:
    """With `placement_size`, all that decides a placement. Of two workloads with one key, the larger fits no better."""
    if len(demand) == 1:
        return demand[0].constraints, demand[0].topology, tuple(sorted(demand[0].requests))
    # Pod sets are placed in turn, so a smaller one may take the very room that the next needs.
    return tuple((s.constraints, s.topology, s.count, s.min_count, *sorted(s.requests.items())) for s in demand)


def placement_size(demand: Demand) -> Size:
    return demand[0].min_count, *(amount for _, amount in sorted(demand[0].requests.items()))
