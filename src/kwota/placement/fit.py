"""Where one pod can go as things stand, and why not elsewhere."""

from collections import Counter
from collections.abc import Iterator

from kwota.placement.cluster import SchedulerCache
from kwota.placement.demand import PodDemand
from kwota.placement.devices.allocator import Allocator
from kwota.placement.messages import Placement
from kwota.placement.nodes import Host
from kwota.placement.refusals import Refusal, Unplaceable, refuse_unsupported
from kwota.placement.volumes.mounts import Mounts


class Fit:
    """`refusers` gathers the plugins that refuse something for a reason beyond the node's own state."""

    def __init__(self, cluster: SchedulerCache, demand: PodDemand, refusers: set[str]) -> None:
        self.demand = demand
        self._cluster, self._refusers = cluster, refusers
        self._refused: Counter[Refusal] = Counter()
        self._blocked: Refusal | None = None
        self._allocator: Allocator | None = None
        self._mounts: Mounts | None = None
        try:
            refuse_unsupported(demand.pod)
            if demand.assigned.volume_claims:
                self._mounts = Mounts(demand.pod, cluster.storage)
            self._by_neighbours = cluster.neighbours.filter_for(demand)
            if demand.pod.spec.resource_claims:
                self._allocator = Allocator(demand.pod, cluster.ledger, cluster.inventory, cluster.device_classes)
        except Unplaceable as blocked:
            self._blocked = blocked.refusal
            refusers.add(blocked.refusal.plugin)

    def placements(self, prefer: str | None = None) -> Iterator[Placement]:
        """The best first. Whatever is booked on trying one must be unbooked before asking for the next."""
        if self._blocked:
            return
        nodes, shape = self._cluster.nodes, self.demand.shape
        preferred = nodes.present.get(prefer) if prefer else None
        if preferred and not preferred.refuses(shape) and (placement := self._on(preferred)):
            yield placement
        claims = self.demand.assigned.volume_claims
        for host in self._cluster.storage.least_tried_first(claims, nodes.best_first(shape)):
            if host is not preferred and (placement := self._on(host)):
                yield placement

    def explain(self) -> tuple[str, frozenset[str]]:
        """kube-scheduler's message and the plugins behind it, once `placements` has given nothing."""
        nodes = self._cluster.nodes
        opening = f"0/{len(nodes.present)} nodes are available:"
        if self._blocked:
            return f"{opening} {self._blocked.reasons[0]}.", frozenset({self._blocked.plugin})
        if not nodes.present:
            return "no nodes available to schedule pods", frozenset()
        refusals = nodes.refusals(self.demand.shape) + self._refused
        reasons: Counter[str] = Counter()
        for refusal, count in refusals.items():
            reasons.update(dict.fromkeys(refusal.reasons, count))
        counted = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
        return f"{opening} {counted}.", frozenset(refusal.plugin for refusal in refusals)

    def _on(self, host: Host) -> Placement | None:
        outcome = self._check(host)
        if not isinstance(outcome, Refusal):
            return outcome
        self._refused[outcome] += 1
        self._refusers.add(outcome.plugin)
        return None

    def _check(self, host: Host) -> Placement | Refusal:
        volumes = self._mounts.bind_on(host) if self._mounts else ()
        if isinstance(volumes, Refusal):
            return volumes
        if self._by_neighbours and (refusal := self._by_neighbours(host)):
            return refusal
        devices = self._allocator.reserve_on(host) if self._allocator else ()
        return devices if isinstance(devices, Refusal) else Placement(self.demand.pod, host.name, devices, volumes)
