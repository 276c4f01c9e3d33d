"""When a node fails under an admitted workload, its pods there get another node, or else the workload is evicted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from kwota.api.selectors import Toleration, untolerated
from kwota.api.topology import HOSTNAME, Shares, assignment_of, shares_of
from kwota.api.workload import PodSetAssignment, UnhealthyNode, Workload
from kwota.engine.demand import Constraints, PodSetDemand, Unfit
from kwota.engine.records import Booking, Stage
from kwota.engine.topology.cells import Cell
from kwota.engine.topology.footprints import footprint_of
from kwota.engine.topology.layouts import Layout, Path
from kwota.engine.topology.replacement import refill
from kwota.engine.topology.residents import Resident
from kwota.engine.topology.rules import Inapplicable, rule_for
from kwota.engine.topology.shapes import Shape
from kwota.engine.topology.sites import readiness
from kwota.engine.topology.wishes import Group, Member, Placement
from kwota.engine.workloads import Workloads


@dataclass(slots=True)
class _Part:
    """One pod set that is placed on hosts."""

    pod_set: PodSetDemand
    layout: Layout
    member: Member
    kept: Shares
    lost: dict[str, int]  # by host

    @property
    def missing(self) -> int:
        """None, if so many pods are done for good that the other hosts have a place for all the rest."""
        return 0 if self.kept and sum(self.kept.values()) >= self.pod_set.count else sum(self.lost.values())


class Repairs:
    def __init__(self, workloads: Workloads) -> None:
        self.workloads, self.setup, self.sites = workloads, workloads.setup, workloads.setup.sites

    def run(self) -> None:
        suspects, self.sites.suspects = self.sites.suspects, {}
        for booking in sorted(suspects, key=lambda booking: booking.record.order):
            flagged = booking.record.workload.status.unhealthy_nodes
            running = booking.admitted and booking.stage is Stage.RESERVED
            if running and (flagged or not all(map(_sound, booking.footprint))):
                self._examine(booking, suspects[booking])

    def _examine(self, booking: Booking, vacated: set[str]) -> None:
        record = booking.record
        try:
            parts = list(self._parts(record.workload, vacated))
        except Unfit:  # no new pod of it could be created anywhere
            return
        failed = sorted({host for part in parts for host in part.lost})
        draft = self.workloads.draft(record)
        flagged = tuple(UnhealthyNode(name=host) for host in failed) if _is_one_pod(record.workload) else ()
        if flagged != draft.status.unhealthy_nodes:
            draft.change(unhealthy_nodes=flagged)
        if failed and not flagged:
            if (placement := self._replacement(parts)) is None:
                hosts = ",".join(failed)
                draft.evict("NodeFailures", f"Evicted as there was no replacement for unhealthy node(s): {hosts}")
            elif admission := draft.status.admission:
                moved = {part.pod_set.name: _shares(part, placement) for part in parts if part.lost}
                given = tuple(_reassigned(each, moved.get(each.name)) for each in admission.pod_set_assignments)
                draft.change(admission=replace(admission, pod_set_assignments=given))
                # It holds both the old places and the new until the store says which are its own.
                self.workloads.books.widen(booking, footprint_of(draft.result(), self.setup))
                booking.basis = None
        if draft.status is not record.workload.status:
            self.workloads.update(record, draft)

    def _parts(self, workload: Workload, vacated: set[str]) -> Iterator[_Part]:
        assert workload.status.admission
        demand = {pod_set.name: pod_set for pod_set in self.setup.demand_of(workload)}
        for position, given in enumerate(workload.status.admission.pod_set_assignments):
            pod_set, places = demand.get(given.name), given.topology_assignment
            layout = next(filter(None, map(self.sites.layouts.get, given.flavors.values())), None)
            if not (pod_set and pod_set.count and places and layout and layout.by_host):
                continue
            constraints = self._constraints(workload, given, pod_set.constraints)
            # A node whose taint its pods bear only for a while is no better than the one that they are leaving.
            lasting = tuple(each for each in constraints.tolerations if each.toleration_seconds is None)
            shape = Shape.of(pod_set.requests, replace(constraints, tolerations=lasting))
            part = _Part(pod_set, layout, Member(position, shape), {}, {})
            for (*_, host), count in shares_of(places).items() if places.levels[-1] == HOSTNAME else ():
                if self._failed(host, workload, lasting if host in vacated else constraints.tolerations):
                    part.lost[host] = count
                else:
                    part.kept[self._path(layout, host)] = count
            yield part

    def _constraints(self, workload: Workload, given: PodSetAssignment, own: Constraints) -> Constraints:
        """With what its flavors and admission checks have added to its pods."""
        flavors = [self.setup.flavors[name] for name in given.flavors.values() if name in self.setup.flavors]
        checks = workload.status.admission_checks
        updates = [update for check in checks for update in check.pod_set_updates if update.name == given.name]
        tolerations = [*(flavor.spec.tolerations for flavor in flavors), *(update.tolerations for update in updates)]
        selector = own.node_selector + tuple(pair for update in updates for pair in update.node_selector.items())
        return Constraints(selector, own.affinity, sum(tolerations, own.tolerations))

    def _failed(self, host: str, workload: Workload, tolerations: tuple[Toleration, ...]) -> bool:
        """A node that is unready or tainted may yet recover, so it has not failed while a pod still runs on it."""
        return not any(
            (ready and not untolerated(node.spec.taints, tolerations))
            or Resident(node.key, workload=workload.key) in self.sites.pods
            for node in self.sites.hosts.get(host, ())
            if (ready := readiness(node)) is not None
        )

    def _path(self, layout: Layout, host: str) -> Path:
        return next(filter(None, map(layout.path_of, self.sites.hosts[host])), (host,))

    def _replacement(self, parts: list[_Part]) -> Placement | None:
        groups: dict[object, list[_Part]] = {}
        for part in parts:
            request = part.pod_set.topology
            groups.setdefault((request and request.pod_set_group_name) or part.member.pod_set, []).append(part)
        placement = Placement()
        for members in groups.values():
            lost = {part.member: part.missing for part in members if part.missing}
            kept = {part.member: part.kept for part in members}
            try:
                if lost and not refill(_group(members), kept, lost, placement):
                    return None
            except Inapplicable:  # the Topology has been edited
                return None
        return placement


def _sound(cell: Cell) -> bool:
    return bool(cell.leaves) and not cell.leaves[0].nodes[0].spec.taints


def _is_one_pod(workload: Workload) -> bool:
    """Such a Workload ends with its pod, which cannot move."""
    owners = workload.metadata.owner_references
    grouped = "kueue.x-k8s.io/is-group-workload" in workload.metadata.annotations
    return len(owners) == 1 and (owners[0].api_version, owners[0].kind) == ("v1", "Pod") and not grouped


def _group(parts: list[_Part]) -> Group:
    workers, *leaders = sorted(parts, key=lambda part: -sum([*part.kept.values(), *part.lost.values()]))
    rule = rule_for(workers.pod_set.topology, workers.layout.levels)
    return Group(workers.layout, rule, workers.missing, workers.member, leaders[0].member if leaders else None)


def _shares(part: _Part, placement: Placement) -> Shares:
    shares = Counter(part.kept)
    shares.update({leaf.path: count for leaf, count in placement.pods.get(part.member, {}).items()})
    return dict(sorted(shares.items()))


def _reassigned(given: PodSetAssignment, shares: Shares | None) -> PodSetAssignment:
    return given if shares is None else replace(given, topology_assignment=assignment_of((HOSTNAME,), shares))
