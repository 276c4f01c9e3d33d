"""The cluster's nodes and what runs on them, in the tree of each flavor that selects them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from kwota.api.cluster import Node
from kwota.api.config import Configuration
from kwota.api.node_pods import NodePod, node_pod_of, readiness
from kwota.api.pods import Pod
from kwota.api.quantity import Amounts, amounts_of
from kwota.api.queues import ResourceFlavor, Topology
from kwota.api.slices import key_on_pods, may_have_spare_places
from kwota.api.topology import HOSTNAME
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation
from kwota.engine.quota.capacity import LeafCapacity, LeafKey
from kwota.engine.topology.domains import FlavorTree, Path, host_key
from kwota.engine.work import Work


class NodeCache:
    """Keeps each leaf's capacity true to its nodes and their pods, and wakes the queues that gain or lose by it."""

    def __init__(self, config: Configuration, agenda: Agenda) -> None:
        self._agenda, self._fills_gaps = agenda, config.enabled("TASProfileMixed")
        self.flavor_trees: dict[str, FlavorTree] = {}  # by flavor
        self.capacities: dict[LeafKey, LeafCapacity] = {}
        self.users: dict[LeafCapacity, dict[QuotaReservation, None]] = {}
        self.hosts: dict[str, list[Node]] = {}  # by hostname label, which a node may share with its successor
        self._placed_pods: dict[str, Counter[NodePod]] = {}  # by their Workload
        self._by_workload: dict[str, dict[QuotaReservation, None]] = {}  # all users, by the key on their pods
        self._keys: dict[QuotaReservation, str] = {}  # under which each is filed there
        self._nodes: dict[str, Node] = {}
        self._queues: dict[str, list[ClusterQueueInfo]] = {}  # that use each flavor tree
        self.suspects: dict[QuotaReservation, set[str]] = {}
        self.gains = 0  # counts the times that some room has come free
        self._short_of_nodes: dict[QuotaReservation, None] = {}  # that run on, with a node yet to be replaced
        self._taken: dict[str, Amounts] = {}  # by all other pods, for each node
        self._observed: dict[str, NodePod] = {}  # of the pods that came whole

    def arrange(
        self, flavors: Mapping[str, ResourceFlavor], topologies: Mapping[str, Topology], changed: set[str]
    ) -> Work:
        """Gives a tree to each flavor that has a Topology. Adds those whose tree came, went or `changed`."""
        wanted = {
            name: (flavor.spec, tuple(level.node_label for level in topology.spec.levels))
            for name, flavor in flavors.items()
            if (topology := topologies.get(flavor.spec.topology_name))
        }
        old = [name for name, tree in self.flavor_trees.items() if wanted.get(name) != (tree.spec, tree.levels)]
        for name in old:
            dropped = self.flavor_trees.pop(name)
            dropped.drop_caches()
            yield from self._count_all_nodes(dropped, -1)
            self._queues.pop(name, None)
        new = [name for name in wanted if name not in self.flavor_trees]
        for name in new:
            self.flavor_trees[name] = FlavorTree(flavors[name], wanted[name][1], self._fills_gaps)
            yield from self._count_all_nodes(self.flavor_trees[name], 1)
        changed.update(old, new)

    def serve(self, queues: Collection[ClusterQueueInfo]) -> None:
        """Take note of which queues use which flavor trees."""
        self._queues = {name: [queue for queue in queues if name in queue.flavor_trees] for name in self.flavor_trees}

    def observe(self, node: Node, present: bool) -> None:
        before = self._nodes.get(node.key)
        if before and present and _traits(before) == _traits(node):
            return
        if before:
            del self._nodes[node.key]
            self._set_host(host_of(before), [each for each in self.hosts[host_of(before)] if each is not before])
        if present:
            self._nodes[node.key] = node
            self._set_host(host_of(node), [*self.hosts.get(host_of(node), ()), node])

    def observe_pod(self, pod: Pod, present: bool) -> None:
        before, after = self._observed.pop(pod.key, None), node_pod_of(pod) if present else None
        if after:
            self._observed[pod.key] = after
        self.move_pod(before, after)

    def move_pod(self, before: NodePod | None, after: NodePod | None) -> None:
        if before == after:
            return
        for pod, sign in ((after, 1), (before, -1)):
            if pod and pod.workload:
                self._count_placed_pod(pod, sign)
            if pod and pod.requests:
                self._count_other_pod(pod, sign)

    def capacity(self, key: LeafKey) -> LeafCapacity:
        if key not in self.capacities:
            self.capacities[key] = LeafCapacity(key)
        return self.capacities[key]

    def add_user(self, reservation: QuotaReservation) -> None:
        if reservation.node_usage:
            key = self._keys.setdefault(reservation, key_on_pods(reservation.info.workload))
            self._by_workload.setdefault(key, {})[reservation] = None
        for capacity in reservation.node_usage:
            self.users.setdefault(capacity, {})[reservation] = None

    def remove_user(self, reservation: QuotaReservation) -> None:
        self.suspects.pop(reservation, None)
        self._short_of_nodes.pop(reservation, None)
        del self._by_workload[key := self._keys.pop(reservation)][reservation]
        if not self._by_workload[key]:
            del self._by_workload[key]
        flavors = {leaf.flavor: None for capacity in reservation.node_usage for leaf in capacity.leaves}
        for capacity in reservation.node_usage:
            del self.users[capacity][reservation]
            if not self.users[capacity]:
                del self.users[capacity]
                self._drop_if_unused(capacity)
        self._wake(flavors, gained=True)

    def suspect(self, reservation: QuotaReservation) -> set[str]:
        """It may have lost a node. Returns the hosts that its pods have just left, to add to."""
        return self.suspects.setdefault(reservation, set())

    def suspect_users_of(self, host: str) -> None:
        for reservation in self._users_of(host):
            self.suspect(reservation)

    def suspect_on_new_room(self, reservation: QuotaReservation) -> None:
        self._short_of_nodes[reservation] = None

    def take_suspects(self) -> dict[QuotaReservation, set[str]]:
        suspects, self.suspects = self.suspects, {}
        return suspects

    def _users_of(self, host: str) -> Iterable[QuotaReservation]:
        capacity = self.capacities.get(host_key(host))
        return self.users.get(capacity, ()) if capacity else ()

    def _set_host(self, host: str, nodes: list[Node]) -> None:
        before, after = _serving(self.hosts.pop(host, [])), _serving(nodes)
        if nodes:
            self.hosts[host] = nodes
        if before is not after:
            if before:
                self._count_node(before, -1)
            if after:
                self._count_node(after, 1)
        self.suspect_users_of(host)

    def _places(self, node: Node) -> Iterator[tuple[FlavorTree, Path]]:
        for flavor_tree in self.flavor_trees.values():
            if path := flavor_tree.path_of(node):
                yield flavor_tree, path

    def _count_node(self, node: Node, sign: int) -> None:
        for flavor_tree, path in self._places(node):
            self._count_node_in(flavor_tree, path, node, sign)
            self._wake([flavor_tree.flavor], gained=sign > 0)

    def _count_all_nodes(self, flavor_tree: FlavorTree, sign: int) -> Work:
        for nodes in self.hosts.values():
            if (node := _serving(nodes)) and (path := flavor_tree.path_of(node)):
                self._count_node_in(flavor_tree, path, node, sign)
            yield

    def _count_node_in(self, flavor_tree: FlavorTree, path: Path, node: Node, sign: int) -> None:
        capacity = self.capacity(flavor_tree.leaf_key(path))
        if sign < 0:
            flavor_tree.remove(node, path)
        counted_by_another_flavor = flavor_tree.by_host and capacity.leaves
        if not counted_by_another_flavor:
            capacity.resize(amounts_of(node.status.allocatable), sign)
            capacity.resize(self._taken.get(node.key, {}), -sign)
        if sign > 0:
            flavor_tree.add(node, path, capacity)
        self._drop_if_unused(capacity)

    def _count_other_pod(self, pod: NodePod, sign: int) -> None:
        taken = self._taken.setdefault(pod.node, {})
        for resource, amount in pod.requests:
            taken[resource] = taken.get(resource, 0) + sign * amount
        if not taken["pods"]:
            del self._taken[pod.node]
        node = self._nodes.get(pod.node)
        if node and _serving(self.hosts[host_of(node)]) is node:
            places = dict(self._places(node))
            for key in {flavor_tree.leaf_key(path) for flavor_tree, path in places.items()}:
                self.capacities[key].resize(dict(pod.requests), -sign)
            self._wake([flavor_tree.flavor for flavor_tree in places], gained=sign < 0)

    def pods_of(self, workload_key: str) -> Iterator[tuple[Node, str, int]]:
        """The nodes that its pods are on, with the pod set and how many."""
        for pod, count in self._placed_pods.get(workload_key, {}).items():
            if node := self._nodes.get(pod.node):
                yield node, pod.pod_set, count

    def _count_placed_pod(self, pod: NodePod, sign: int) -> None:
        pods = self._placed_pods.setdefault(pod.workload, Counter())
        pods[pod] += sign
        if not pods[pod]:
            del pods[pod]
        if not pods:
            del self._placed_pods[pod.workload]
        for reservation in self._by_workload.get(pod.workload, ()):
            if (node := self._nodes.get(pod.node)) and not any(each.node == pod.node for each in pods):
                self.suspect(reservation).add(host_of(node))
            elif may_have_spare_places(reservation.info.workload):  # it may now be clear which places it can give back
                self.suspect(reservation)

    def _wake(self, flavors: Iterable[str], gained: bool) -> None:
        """Lost room may have been promised to a nominee, or kept from those in line by a backfill reservation."""
        self.gains += gained
        while gained and self._short_of_nodes:
            self.suspect(self._short_of_nodes.popitem()[0])
        for flavor in flavors:
            for queue in self._queues.get(flavor, ()):
                if queue.nominations or (queue.classes and (gained or queue.tree.looks_ahead)):
                    self._agenda.wake(queue)

    def _drop_if_unused(self, capacity: LeafCapacity) -> None:
        if not capacity.leaves and capacity not in self.users:
            del self.capacities[capacity.key]


def host_of(node: Node) -> str:
    return node.metadata.labels.get(HOSTNAME, node.metadata.name)


def _serving(nodes: list[Node]) -> Node | None:
    """The node that offers a host's room."""
    usable = [node for node in nodes if readiness(node) and not node.spec.unschedulable]
    return min(usable, key=lambda node: node.key, default=None)


def _traits(node: Node) -> object:
    return node.metadata.labels, node.spec, node.status.allocatable, readiness(node)
