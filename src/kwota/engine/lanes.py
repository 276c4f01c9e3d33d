"""A queue's waiting workloads, in lanes of those that want the same resources from the same flavors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kwota.api.config import Configuration
from kwota.api.queues import ResourceFlavor, ResourceFlavorSpec
from kwota.api.selectors import untolerated
from kwota.engine.accounts import Account
from kwota.engine.demand import Constraints, Demand, PodSetDemand
from kwota.engine.index import Index, Order, Vector
from kwota.engine.queues import Local, Queue
from kwota.engine.records import Record
from kwota.engine.topology.eligibility import placement_key, placement_size, topology_bars, unplaceable
from kwota.engine.topology.layouts import Layout
from kwota.engine.topology.rules import asks_for_topology

_ENDLESS = 2**63


@dataclass(frozen=True, slots=True)
class Option:
    flavor: str
    accounts: tuple[Account, ...]  # one for each resource of the need
    layout: Layout | None  # if the pods need places on its nodes


@dataclass(frozen=True, slots=True)
class Need:
    """Resources that some pod sets must get from one flavor."""

    pod_sets: tuple[int, ...]
    resources: tuple[str, ...]
    options: tuple[Option, ...]
    barred: tuple[str, ...]  # why each other flavor is no option

    def amounts(self, demand: Demand, counts: Sequence[int]) -> list[int]:
        amounts = [0] * len(self.resources)
        for i in self.pod_sets:
            for position, resource in enumerate(self.resources):
                amounts[position] += counts[i] * (1 if resource == "pods" else demand[i].charge.get(resource, 0))
        return amounts


class Lane(Index[Record]):
    def __init__(self, queue: Queue, key: object, needs: tuple[Need, ...], local: Local | None) -> None:
        super().__init__()
        self.queue, self.key, self.needs = queue, key, needs
        self.local = local  # set where LocalQueues take turns by past usage
        no_choice = all(len(need.options) == 1 for need in needs)
        self.only_accounts = [account for need in needs for account in need.options[0].accounts] if no_choice else None

    def least(self, demand: Demand, seconds: int | None) -> Vector:
        """The amounts of each need for the fewest pods, their size on nodes, and last how long it may run."""
        counts = [pod_set.min_count for pod_set in demand]
        amounts = [amount for need in self.needs for amount in need.amounts(demand, counts)]
        if self.queue.layouts:
            amounts += placement_size(demand)
        return (*amounts, _ENDLESS if seconds is None else seconds)


def at_any_length(record: Record) -> Vector:
    return (*record.least[:-1], -_ENDLESS)


def line_up(record: Record) -> tuple[float, Order]:
    """Sorts the waiting workloads of one queue."""
    lane = record.lane
    return lane.local.past_usage if lane and lane.local else 0.0, record.order


def head_of(queue: Queue) -> Record | None:
    heads = [head for lane in queue.lanes.values() if (head := lane.head())]
    return heads[0] if len(heads) == 1 else min(heads, key=line_up, default=None)


def lane_for(
    queue: Queue, local: Local, demand: Demand, flavors: Mapping[str, ResourceFlavor], config: Configuration
) -> Lane:
    """The queue's lane for this demand, or a new one that is not yet in the queue."""
    shapes = [
        (
            tuple([(resource, amount > 0 < pod_set.count) for resource, amount in pod_set.charge.items()]),
            tuple(_bars(queue, pod_set, flavors)),
            pod_set.topology and (pod_set.topology.pod_set_group_name, asks_for_topology(pod_set.topology)),
        )
        for pod_set in demand
    ]
    owner = local if queue.by_usage else None
    key = (owner, placement_key(demand) if queue.layouts else None, *shapes)
    return queue.lanes.get(key) or Lane(queue, key, tuple(_needs(queue, demand, flavors, config)), owner)


def _bars(queue: Queue, pod_set: PodSetDemand, flavors: Mapping[str, ResourceFlavor]) -> Iterator[tuple[str, str]]:
    for group in queue.groups:
        for flavor in group.flavors:
            if problem := _mismatch(flavor.name, flavors[flavor.name].spec, pod_set.constraints):
                yield flavor.name, problem
    if pod_set.topology or queue.layouts:
        yield from topology_bars(queue, pod_set)


def _mismatch(name: str, flavor: ResourceFlavorSpec, pod: Constraints) -> str | None:
    """A flavor is judged only on the label keys that it declares: its nodes may have any others."""
    if flavor.node_taints and (taint := untolerated(flavor.node_taints, pod.tolerations + flavor.tolerations)):
        return f"untolerated taint {taint} in flavor {name}"
    labels = flavor.node_labels
    if not labels:
        return None
    terms = pod.affinity.node_selector_terms if pod.affinity else ()
    selected = all(labels.get(key, value) == value for key, value in pod.node_selector)
    attracted = not terms or any(all(r.matches(labels) for r in t.match_expressions if r.key in labels) for t in terms)
    return None if selected and attracted else f"flavor {name} doesn't match node affinity"


def _needs(
    queue: Queue, demand: Demand, flavors: Mapping[str, ResourceFlavor], config: Configuration
) -> Iterator[Need]:
    together: dict[object, list[int]] = {}
    for i, pod_set in enumerate(demand):
        together.setdefault((pod_set.topology and pod_set.topology.pod_set_group_name) or i, []).append(i)
    covered = {resource for group in queue.groups for resource in group.covered_resources}
    lenient = config.resources.quota_check_strategy == "IgnoreUndeclared" and config.enabled("QuotaCheckStrategy")
    for members in map(tuple, together.values()):
        wanted = {"pods"}.union(*(demand[i].charge for i in members))
        for resource in () if lenient else sorted(wanted - covered):
            if any(demand[i].charge.get(resource) and demand[i].count for i in members):
                yield Need(members, (resource,), (), (f"resource {resource} unavailable in ClusterQueue",))
        bars = dict(bar for i in members for bar in _bars(queue, demand[i], flavors))
        needs = list(_from_groups(queue, members, wanted, bars))
        if all(need.options for need in needs):
            topologies = sum(any(option.layout for option in need.options) for need in needs)
            if problem := unplaceable([demand[i] for i in members], topologies):
                yield Need(members, (), (), (problem,))
        yield from needs


def _from_groups(queue: Queue, members: tuple[int, ...], wanted: set[str], bars: dict[str, str]) -> Iterator[Need]:
    for group in queue.groups:
        if resources := tuple(resource for resource in group.covered_resources if resource in wanted):
            names = [flavor.name for flavor in group.flavors]
            options = tuple(
                Option(name, tuple(queue.account((name, resource)) for resource in resources), queue.layouts.get(name))
                for name in names
                if name not in bars
            )
            yield Need(members, resources, options, tuple(bars[name] for name in names if name in bars))
