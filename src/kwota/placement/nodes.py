"""Nodes and their free room: the filters that need one node alone, and the order that packs nodes tightly."""

import contextlib
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kwota.api.cluster import Node, NodeSpec
from kwota.api.quantity import Amounts, amount_of
from kwota.api.selectors import Taint, untolerated
from kwota.api.topology import HOSTNAME
from kwota.placement.demand import ANY_ADDRESS, AssignedPod, Port, Shape
from kwota.placement.refusals import Refusal, refusal

RANKINGS_KEPT = 64

_CORDON = (Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule"),)
_CORDONED = refusal("NodeUnschedulable", "node(s) were unschedulable")
_TAINTED = refusal("TaintToleration", "node(s) had untolerated taint(s)")
_UNSELECTED = refusal("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
_PORT_TAKEN = refusal("NodePorts", "node(s) didn't have free ports for the requested pod ports")
# Their extended resources are network interfaces, device files or CPU by another name, and come by the hundred.
_NO_ACCELERATORS = ("vpc.amazonaws.com", "networking.gke.io", "kubernetes.io", "kubevirt.io", "rdma", "smarter-devices")

# Lowest is best: distaste, spare wanted accelerators, idle accelerators, spare cpu, memory and pod slots, name.
Score = tuple[int, int, int, int, int, int, str]


@dataclass(slots=True, eq=False)
class Host:
    """A node and the pods on it. The pods may be heard of before the node is, and may outlast it."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    spec: NodeSpec = field(default_factory=NodeSpec)
    allocatable: Amounts = field(default_factory=dict)
    extended: tuple[str, ...] = ()
    spare_devices: int = 0
    free: Amounts = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    assigned_pods: dict[str, AssignedPod] = field(default_factory=dict)

    def refuses(self, shape: Shape) -> Refusal | None:
        spec, free = self.spec, self.free
        if spec.unschedulable and untolerated(_CORDON, shape.tolerations):
            return _CORDONED
        if spec.taints and untolerated(spec.taints, shape.tolerations):
            return _TAINTED
        if not shape.node_selector.items() <= self.labels.items():
            return _UNSELECTED
        required = shape.node_affinity.required_during_scheduling_ignored_during_execution
        if required is not None and not required.matches(self.labels, self.name):
            return _UNSELECTED
        if shape.ports and any(_clash(wanted, taken) for wanted in shape.ports for taken in self.ports):
            return _PORT_TAKEN
        if short := [resource for resource, amount in shape.requests.items() if amount > free.get(resource, 0)]:
            reasons = ("Too many pods" if resource == "pods" else f"Insufficient {resource}" for resource in short)
            return Refusal("NodeResourcesFit", tuple(reasons))
        return None

    def score(self, shape: Shape) -> Score:
        """The tightest fit wins, and a pod that needs no accelerator keeps off the nodes that have some to offer."""
        free = self.free
        wanted, idle = 0, self.spare_devices
        for resource in self.extended:
            idle += free[resource]
            wanted += free[resource] if resource in shape.requests else 0
        return self._distaste(shape), wanted, idle, free.get("cpu", 0), free.get("memory", 0), free["pods"], self.name

    def copies(self, shape: Shape) -> int:
        """For how many such pods it has room, given that it takes one."""
        return 1 if shape.ports else min(self.free[resource] // amount for resource, amount in shape.requests.items())

    def add(self, amounts: Amounts, sign: int) -> None:
        for resource, amount in amounts.items():
            self.free[resource] = self.free.get(resource, 0) + sign * amount

    def _distaste(self, shape: Shape) -> int:
        """A PreferNoSchedule taint counts for as much as the strongest preference."""
        distaste = 0
        for taint in self.spec.taints:
            distaste += 0 if any(toleration.tolerates(taint) for toleration in shape.tolerations) else 100
        for term in shape.node_affinity.preferred_during_scheduling_ignored_during_execution:
            distaste -= term.weight if term.preference.matches(self.labels, self.name) else 0
        return distaste


def _allocatable(node: Node) -> Amounts:
    """A quantity too large to read counts as none, and stops nothing else."""
    amounts = {}
    for resource, quantity in node.status.allocatable.items():
        with contextlib.suppress(ValueError):
            amounts[resource] = amount_of(resource, quantity)
    return amounts


def _clash(one: Port, other: Port) -> bool:
    return one[:2] == other[:2] and (one.address == other.address or ANY_ADDRESS in (one.address, other.address))


@dataclass(slots=True)
class Ranking:
    """Every node's answer to one shape, as of the change numbered `seen`."""

    seen: int = 0
    scores: dict[str, Score] = field(default_factory=dict)
    order: list[Score] = field(default_factory=list)  # the scores, sorted
    refusals: dict[str, Refusal] = field(default_factory=dict)

    def drop(self, name: str) -> None:
        self.refusals.pop(name, None)
        if score := self.scores.pop(name, None):
            del self.order[bisect_left(self.order, score)]


class Nodes:
    """Every node, with the room that its pods leave."""

    def __init__(self) -> None:
        self.present: dict[str, Host] = {}
        self._hosts: dict[str, Host] = {}
        self._by_hostname: dict[str | None, list[Host]] = {}
        self._changes = 0
        self._changed_at: OrderedDict[str, int] = OrderedDict()
        self._rankings: OrderedDict[bytes, Ranking] = OrderedDict()

    def observe(self, node: Node) -> str | None:
        """Returns kube-scheduler's name for the change, or None if nothing has changed that a filter reads."""
        host, allocatable = self._host(node.key), _allocatable(node)
        differences = {
            "NodeAdd": node.key not in self.present,
            "NodeUpdateNodeLabel": host.labels != node.metadata.labels,
            "NodeUpdateNodeTaint": host.spec != node.spec,
            "NodeUpdateNodeAllocatable": host.allocatable != allocatable,
        }
        event = next((event for event, differs in differences.items() if differs), None)
        if event:
            self._unlist(host)
            self._by_hostname.setdefault(node.metadata.labels.get(HOSTNAME), []).append(host)
            host.add(host.allocatable, -1)
            host.add(allocatable, +1)
            host.labels, host.spec, host.allocatable = node.metadata.labels, node.spec, allocatable
            host.extended = tuple(resource for resource in allocatable if _is_accelerator(resource))
            self.present[host.name] = host
            self._touch(host)
        return event

    def delete(self, name: str) -> None:
        if host := self.present.get(name):
            self._unlist(host)
            del self.present[name], self._changed_at[name]
            for ranking in self._rankings.values():
                ranking.drop(name)
            self._touch(host)

    def set_spare_devices(self, name: str, count: int) -> None:
        host = self._host(name)
        host.spare_devices = count
        self._touch(host)

    def book(self, assigned: AssignedPod, name: str) -> None:
        host = self._host(name)
        host.assigned_pods[assigned.key] = assigned
        host.add(assigned.requests, -1)
        host.ports += assigned.ports
        self._touch(host)

    def unbook(self, assigned: AssignedPod, name: str) -> None:
        host = self._hosts[name]
        del host.assigned_pods[assigned.key]
        host.add(assigned.requests, +1)
        for port in assigned.ports:
            host.ports.remove(port)
        self._touch(host)

    def count_free_slots(self) -> int:
        return sum(max(host.free.get("pods", 0), 0) for host in self.present.values())

    def count_takers(self, shape: Shape) -> int:
        return len(self._order(shape))

    def best_first(self, shape: Shape) -> Iterator[Host]:
        """The nodes that take the shape. Bookings made between two of them must be undone before asking for more."""
        if order := self._order(shape):
            yield self.present[order[0][-1]]
            for score in self._order(shape)[1:]:
                yield self.present[score[-1]]

    def refusals(self, shape: Shape) -> Counter[Refusal]:
        return Counter(self._ranking(shape).refusals.values())

    def _order(self, shape: Shape) -> list[Score]:
        """Pods that a topology has pinned to a node each have a shape of their own, which is not worth a ranking."""
        if (hostname := shape.node_selector.get(HOSTNAME)) is None:
            return self._ranking(shape).order
        return sorted(host.score(shape) for host in self._by_hostname.get(hostname, ()) if not host.refuses(shape))

    def _ranking(self, shape: Shape) -> Ranking:
        """Only the nodes that have changed since this shape was last asked about are checked again."""
        ranking = self._rankings.get(shape.identity) or self._rankings.setdefault(shape.identity, Ranking())
        self._rankings.move_to_end(shape.identity)
        if len(self._rankings) > RANKINGS_KEPT:
            self._rankings.popitem(last=False)
        for name, changed_at in reversed(self._changed_at.items()):
            if changed_at <= ranking.seen:
                break
            host = self.present[name]
            ranking.drop(name)
            if refused := host.refuses(shape):
                ranking.refusals[name] = refused
            else:
                ranking.scores[name] = host.score(shape)
                insort(ranking.order, ranking.scores[name])
        ranking.seen = self._changes
        return ranking

    def _unlist(self, host: Host) -> None:
        if host.name in self.present:
            hostname = host.labels.get(HOSTNAME)
            self._by_hostname[hostname].remove(host)
            if not self._by_hostname[hostname]:
                del self._by_hostname[hostname]

    def _host(self, name: str) -> Host:
        if name not in self._hosts:
            self._hosts[name] = Host(name)
        return self._hosts[name]

    def _touch(self, host: Host) -> None:
        if host.name in self.present:
            self._changes += 1
            self._changed_at[host.name] = self._changes
            self._changed_at.move_to_end(host.name)
        elif not host.assigned_pods and not host.spare_devices:
            del self._hosts[host.name]


def _is_accelerator(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    return bool(slash) and not any(f".{known}." in f".{domain}." for known in _NO_ACCELERATORS)
