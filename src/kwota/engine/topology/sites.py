"""The cluster's nodes and what runs on them, seated in the layout of each flavor that selects them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from kwota.api.cluster import Node
from kwota.api.pods import Pod
from kwota.api.quantity import Amounts, amounts_of
from kwota.api.queues import ResourceFlavor, Topology
from kwota.api.topology import HOSTNAME
from kwota.engine.topology.cells import Cell, CellKey
from kwota.engine.topology.layouts import Layout, Path, host_key
from kwota.engine.topology.residents import Resident, resident_of

if TYPE_CHECKING:
    from kwota.engine.agenda import Agenda
    from kwota.engine.records import Booking


class Sites:
    def __init__(self, agenda: Agenda) -> None:
        self.agenda = agenda
        self.layouts: dict[str, Layout] = {}  # by flavor
        self.cells: dict[CellKey, Cell] = {}
        self.nodes: dict[str, Node] = {}
        self.hosts: dict[str, list[Node]] = {}  # by hostname label, which a node may share with its successor
        self.pods: Counter[Resident] = Counter()  # those of workloads that were placed by topology
        self.suspects: dict[Booking, set[str]] = {}  # may have lost a node; with the hosts that their pods just left
        self._taken: dict[str, Amounts] = {}  # by all other pods, for each node
        self._observed: dict[str, Resident] = {}  # of the pods that came whole

    def arrange(self, flavors: Mapping[str, ResourceFlavor], topologies: Mapping[str, Topology]) -> set[str]:
        """Gives a layout to each flavor that has a Topology. Returns the flavors whose layout came, went or changed."""
        wanted = {
            name: (flavor.spec, tuple(level.node_label for level in topology.spec.levels))
            for name, flavor in flavors.items()
            if (topology := topologies.get(flavor.spec.topology_name))
        }
        old = [name for name, layout in self.layouts.items() if wanted.get(name) != (layout.spec, layout.levels)]
        for name in old:
            self._seat_all(self.layouts.pop(name), -1)
        new = [name for name in wanted if name not in self.layouts]
        for name in new:
            self.layouts[name] = Layout(flavors[name], wanted[name][1])
            self._seat_all(self.layouts[name], 1)
        return {*old, *new}

    def observe(self, node: Node, present: bool) -> None:
        before = self.nodes.get(node.key)
        if before and present and _traits(before) == _traits(node):
            return
        if before:
            del self.nodes[node.key]
            self._rehouse(host_of(before), [n for n in self.hosts[host_of(before)] if n is not before])
        if present:
            self.nodes[node.key] = node
            self._rehouse(host_of(node), [*self.hosts.get(host_of(node), ()), node])

    def observe_pod(self, pod: Pod, present: bool) -> None:
        before, after = self._observed.pop(pod.key, None), resident_of(pod) if present else None
        if after:
            self._observed[pod.key] = after
        self.move(before, after)

    def move(self, before: Resident | None, after: Resident | None) -> None:
        if before == after:
            return
        for pod, sign in ((after, 1), (before, -1)):
            if pod and pod.workload:
                self._count_placed(pod, sign)
            elif pod:
                self._count_other(pod, sign)

    def cell(self, key: CellKey) -> Cell:
        if key not in self.cells:
            self.cells[key] = Cell(key)
        return self.cells[key]

    def enter(self, booking: Booking) -> None:
        for cell in booking.footprint:
            cell.bookings[booking] = None

    def leave(self, booking: Booking) -> None:
        self.suspects.pop(booking, None)
        layouts = {leaf.layout: None for cell in booking.footprint for leaf in cell.leaves}
        for cell in booking.footprint:
            del cell.bookings[booking]
            self._tidy(cell)
        for layout in layouts:
            self._wake(layout, gained=True)

    def _rehouse(self, host: str, nodes: list[Node]) -> None:
        before, after = _serving(self.hosts.pop(host, [])), _serving(nodes)
        if nodes:
            self.hosts[host] = nodes
        for node, sign in ((before, -1), (after, 1)) if before is not after else ():
            for layout, path in self._seats(node):
                assert node
                self._seat(node, layout, path, sign)
                self._wake(layout, gained=sign > 0)
        if cell := self.cells.get(host_key(host)):
            for booking in cell.bookings:
                self.suspects.setdefault(booking, set())

    def _seats(self, node: Node | None) -> Iterator[tuple[Layout, Path]]:
        for layout in self.layouts.values():
            if node and (path := layout.path_of(node)):
                yield layout, path

    def _seat_all(self, layout: Layout, sign: int) -> None:
        for nodes in self.hosts.values():
            if (node := _serving(nodes)) and (path := layout.path_of(node)):
                self._seat(node, layout, path, sign)

    def _seat(self, node: Node, layout: Layout, path: Path, sign: int) -> None:
        cell = self.cell(layout.cell_key(path))
        if sign < 0:
            layout.remove(node, path)
        if not (layout.by_host and cell.leaves):  # or another flavor counts this very node
            cell.resize(amounts_of(node.status.allocatable), sign)
            cell.resize(self._taken.get(node.key, {}), -sign)
        if sign > 0:
            layout.add(node, path, cell)
        self._tidy(cell)

    def _count_other(self, pod: Resident, sign: int) -> None:
        taken = self._taken.setdefault(pod.node, {})
        for resource, amount in pod.requests:
            taken[resource] = taken.get(resource, 0) + sign * amount
        if not taken["pods"]:
            del self._taken[pod.node]
        node = self.nodes.get(pod.node)
        if node and _serving(self.hosts[host_of(node)]) is node:
            seats = dict(self._seats(node))
            for key in {layout.cell_key(path) for layout, path in seats.items()}:
                self.cells[key].resize(dict(pod.requests), -sign)
            for layout in seats:
                self._wake(layout, gained=sign < 0)

    def _count_placed(self, pod: Resident, sign: int) -> None:
        self.pods[pod] += sign
        if self.pods[pod]:
            return
        del self.pods[pod]
        if (node := self.nodes.get(pod.node)) and (cell := self.cells.get(host_key(host_of(node)))):
            for booking in cell.bookings:
                if booking.record.key == pod.workload:
                    self.suspects.setdefault(booking, set()).add(host_of(node))

    def _wake(self, layout: Layout, gained: bool) -> None:
        """Lost room helps nobody who waits, but it may have been promised."""
        for queue in layout.queues:
            if queue.claims or (gained and queue.lanes):
                self.agenda.freed[queue] = None

    def _tidy(self, cell: Cell) -> None:
        if not cell.leaves and not cell.bookings:
            del self.cells[cell.key]


def host_of(node: Node) -> str:
    return node.metadata.labels.get(HOSTNAME, node.metadata.name)


def readiness(node: Node) -> bool | None:
    """None if the node has never reported."""
    return next((c.status == "True" for c in node.status.conditions if c.type == "Ready"), None)


def _serving(nodes: list[Node]) -> Node | None:
    """The node that offers a host's room."""
    usable = [node for node in nodes if readiness(node) and not node.spec.unschedulable]
    return min(usable, key=lambda node: node.key, default=None)


def _traits(node: Node) -> object:
    return node.metadata.labels, node.spec, node.status.allocatable, readiness(node)
