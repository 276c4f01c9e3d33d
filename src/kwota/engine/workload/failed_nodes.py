"""When a node fails under an admitted workload, its pods there get another node, or else the workload is evicted.

The places of pods that have finished are given back here too.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from kwota.api.slices import key_on_pods, may_have_spare_places
from kwota.api.status import is_one_pod
from kwota.api.topology import HOSTNAME, Shares, assignment_of, shares_of
from kwota.api.workload import PodSetAssignment, UnhealthyNode, Workload
from kwota.engine.cache.nodes import NodeCache, host_of
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.model.clock import Clock, Timer
from kwota.engine.model.infos import QuotaReservation, WorkloadInfo
from kwota.engine.quota.capacity import LeafCapacity
from kwota.engine.quota.demand import PodSetDemand
from kwota.engine.topology.domains import FlavorTree, Path
from kwota.engine.topology.replacement import refill
from kwota.engine.topology.requests import PodSetGroup, PodSetShape, TopologyPlacement
from kwota.engine.topology.rules import Inapplicable
from kwota.engine.topology.shapes import PodShape
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.admissions import constraints_of, node_usage_of
from kwota.engine.workload.charges import InvalidPodSpec, demand_of, live_counts
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.node_health import NodeHealth
from kwota.engine.workload.tracker import WorkloadTracker

# How long a Workload with no replacement runs on. Its node may come back, or a job on the same node may end.
_GRACE = timedelta(seconds=2)


@dataclass(slots=True)
class _PlacedPodSet:
    """One pod set that is placed on hosts."""

    pod_set: PodSetDemand
    flavor_tree: FlavorTree
    member: PodSetShape
    kept: Shares
    lost: dict[str, int]  # by host

    @property
    def missing(self) -> int:
        """None, if so many pods are done for good that the other hosts have a place for all the rest."""
        return 0 if self.kept and sum(self.kept.values()) >= self.pod_set.count else sum(self.lost.values())


class FailedNodes:
    """Looks into each Workload that the node cache suspects of having lost a node."""

    def __init__(self, clock: Clock, cache: Cache, nodes: NodeCache, ledger: Ledger, tracker: WorkloadTracker) -> None:
        self._cache, self._nodes, self._ledger, self._tracker = cache, nodes, ledger, tracker
        self._clock, self._health = clock, NodeHealth(cache.config, clock, nodes)
        self._graces: dict[QuotaReservation, Timer] = {}
        self._replaces = cache.config.enabled("TASFailedNodeReplacement")

    def repair(self) -> Work:
        suspects = self._nodes.take_suspects()
        for ended in [each for each in self._graces if not _is_running(each)]:
            self._end_grace(ended)
        for reservation in sorted(suspects, key=lambda reservation: reservation.info.order):
            flagged = reservation.info.workload.status.unhealthy_nodes
            running = _is_running(reservation)
            if running and (flagged or (self._replaces and not all(map(_is_sound, reservation.node_usage)))):
                self._tracker.guarded(reservation.info, self._examine, reservation, suspects[reservation])
            elif running and may_have_spare_places(reservation.info.workload):
                self._tracker.guarded(reservation.info, self._give_back_places, reservation.info)
            yield

    def _give_back_places(self, info: WorkloadInfo) -> None:
        """Once all the pods that a pod set still needs are on nodes, its other places are those of finished pods."""
        workload, draft = info.workload, self._tracker.draft(info)
        assert workload.status.admission
        live, present = live_counts(workload, self._cache.config), workload.status.admission.pod_set_assignments
        assignments = tuple(self._narrowed(info, given, live.get(given.name, 0)) for given in present)
        if assignments != present:
            draft.change(admission=replace(workload.status.admission, pod_set_assignments=assignments))
            self._tracker.update(info, draft)

    def _narrowed(self, info: WorkloadInfo, given: PodSetAssignment, live: int) -> PodSetAssignment:
        if (places := given.topology_assignment) is None:
            return given
        shares, in_use = shares_of(places), Counter[Path]()
        for node, pod_set, count in self._nodes.pods_of(key_on_pods(info.workload)):
            if pod_set == given.name:
                labels = {HOSTNAME: host_of(node)} | node.metadata.labels
                in_use[tuple(labels.get(level, "") for level in places.levels)] += count
        kept = {path: min(count, in_use[path]) for path, count in shares.items() if in_use[path]}
        if not 0 < live <= sum(kept.values()) < sum(shares.values()):
            return given
        return replace(given, topology_assignment=assignment_of(places.levels, kept))

    def _examine(self, reservation: QuotaReservation, vacated: set[str]) -> None:
        """Failed nodes are named in at least one stored status, for those who watch it."""
        info, draft = reservation.info, self._tracker.draft(reservation.info)
        named = [node.name for node in draft.status.unhealthy_nodes]
        try:
            parts = list(self._parts(info.workload, vacated.union(named)))
        except InvalidPodSpec:  # no new pod of it could be created anywhere
            return
        failed = sorted({host for part in parts for host in part.lost})
        if failed != named and (failed or not info.urgent):
            draft.change(unhealthy_nodes=tuple(UnhealthyNode(name=host) for host in failed))
        if not failed:
            self._end_grace(reservation)
        elif not is_one_pod(info.workload):
            if placement := self._replacement(parts):
                self._end_grace(reservation)
                self._move(reservation, draft, parts, placement)
            elif not self._cache.config.enabled("TASFailedNodeReplacementFailFast") or self._has_grace(reservation):
                self._nodes.suspect_on_new_room(reservation)
            elif failed == named and not info.urgent:
                hosts = ",".join(failed)
                draft.evict("NodeFailures", f"Evicted as there was no replacement for unhealthy node(s): {hosts}")
        if draft.is_edited:
            self._tracker.update(info, draft)

    def _has_grace(self, reservation: QuotaReservation) -> bool:
        """It begins with the first call. The Workload is looked at again when it is over."""
        if reservation not in self._graces:
            look_again = partial(self._suspect, reservation)
            self._graces[reservation] = self._clock.set_timer(self._clock.now + _GRACE, look_again)
        return self._clock.now < self._graces[reservation].due

    def _suspect(self, reservation: QuotaReservation) -> None:
        if _is_running(reservation):
            self._nodes.suspect(reservation)

    def _end_grace(self, reservation: QuotaReservation) -> None:
        if timer := self._graces.pop(reservation, None):
            self._clock.cancel(timer)

    def _move(
        self, reservation: QuotaReservation, draft: Draft, parts: list[_PlacedPodSet], placement: TopologyPlacement
    ) -> None:
        """It holds both the old places and the new until the store says which are its own."""
        admission = draft.status.admission
        assert admission
        moved = {part.pod_set.name: _shares(part, placement) for part in parts if part.lost}
        given = tuple(_reassigned(each, moved.get(each.name)) for each in admission.pod_set_assignments)
        draft.change(admission=replace(admission, pod_set_assignments=given))
        self._ledger.widen(reservation, {}, node_usage_of(draft.result(), self._cache, self._nodes))

    def _parts(self, workload: Workload, vacated: set[str]) -> Iterator[_PlacedPodSet]:
        assert workload.status.admission
        demand = {pod_set.name: pod_set for pod_set in demand_of(workload, self._cache)}
        for position, given in enumerate(workload.status.admission.pod_set_assignments):
            pod_set, places = demand.get(given.name), given.topology_assignment
            flavor_tree = next(filter(None, map(self._nodes.flavor_trees.get, given.flavors.values())), None)
            if not (pod_set and pod_set.count and places and flavor_tree and flavor_tree.by_host):
                continue
            constraints = constraints_of(workload, given, pod_set.constraints, self._cache)
            # A node whose taint its pods bear only for a while is no better than the one that they are leaving.
            lasting = tuple(each for each in constraints.tolerations if each.toleration_seconds is None)
            shape = PodShape.of(pod_set.requests, replace(constraints, tolerations=lasting))
            part = _PlacedPodSet(pod_set, flavor_tree, PodSetShape(position, shape), {}, {})
            on_hosts = shares_of(places) if places.levels[-1] == HOSTNAME else {}
            for (*_, host), count in on_hosts.items():
                tolerations = lasting if host in vacated else constraints.tolerations
                if self._health.has_failed(host, key_on_pods(workload), tolerations):
                    part.lost[host] = count
                else:
                    part.kept[self._path(flavor_tree, host)] = count
            yield part

    def _path(self, flavor_tree: FlavorTree, host: str) -> Path:
        return next(filter(None, map(flavor_tree.path_of, self._nodes.hosts[host])), (host,))

    def _replacement(self, parts: list[_PlacedPodSet]) -> TopologyPlacement | None:
        groups: dict[object, list[_PlacedPodSet]] = {}
        for part in parts:
            request = part.pod_set.topology
            groups.setdefault((request and request.pod_set_group_name) or part.member.pod_set, []).append(part)
        placement = TopologyPlacement()
        for members in groups.values():
            lost = {part.member: part.missing for part in members if part.missing}
            kept = {part.member: part.kept for part in members}
            try:
                if lost and not refill(_group(members), kept, lost, placement):
                    return None
            except Inapplicable:  # the Topology has been edited
                return None
        return placement


def _is_running(reservation: QuotaReservation) -> bool:
    return reservation.info.reservation is reservation and reservation.admitted and reservation.stage is Stage.RESERVED


def _is_sound(capacity: LeafCapacity) -> bool:
    return bool(capacity.leaves) and not capacity.leaves[0].nodes[0].spec.taints


def _group(parts: list[_PlacedPodSet]) -> PodSetGroup:
    workers, *leaders = sorted(parts, key=lambda part: -sum([*part.kept.values(), *part.lost.values()]))
    rule = workers.flavor_tree.rule_for(workers.pod_set.topology)
    return PodSetGroup(
        workers.flavor_tree, rule, workers.missing, workers.member, leaders[0].member if leaders else None
    )


def _shares(part: _PlacedPodSet, placement: TopologyPlacement) -> Shares:
    shares = Counter(part.kept)
    shares.update({leaf.path: count for leaf, count in placement.pods.get(part.member, {}).items()})
    return dict(sorted(shares.items()))


def _reassigned(given: PodSetAssignment, shares: Shares | None) -> PodSetAssignment:
    return given if shares is None else replace(given, topology_assignment=assignment_of((HOSTNAME,), shares))
