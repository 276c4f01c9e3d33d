"""What a refused or gated set of pods waits for: the topics that could help it, and which news on them does."""

from collections.abc import Hashable, Iterator, Sequence

import msgspec

from kwota.api.devices import ResourceClaim
from kwota.api.pods import Pod
from kwota.api.volumes import PersistentVolume, PersistentVolumeClaim, StorageClass
from kwota.placement.changes import (
    ATTACHMENTS,
    DEVICE_SUPPLY,
    NAMESPACE,
    NODE,
    POD_ARRIVED,
    POD_LEFT,
    ClusterChange,
    about,
)
from kwota.placement.cluster import SchedulerCache
from kwota.placement.demand import PodDemand
from kwota.placement.devices.ledger import claim_keys
from kwota.placement.queue import Wait
from kwota.placement.refusals import AFFINITY, DEVICES, UNSUPPORTED, VOLUME_BINDING, VOLUME_LIMITS, Unplaceable


def claim_gate(cluster: SchedulerCache, pod: Pod) -> Wait | None:
    """Holds a pod whose ResourceClaims are not there. The name of a generated one comes with the pod's own update."""
    if pod.spec.resource_claims:
        try:
            cluster.ledger.claims_of(pod)
        except Unplaceable:
            return Wait(frozenset({DEVICES}), own_topics=frozenset(_claim_topics(pod)))
    return None


def wait_after_refusal(
    cluster: SchedulerCache, demands: Sequence[PodDemand], refusers: set[str], plugins: frozenset[str], holds_room: bool
) -> Wait:
    """`holds_room` says that room is kept for these pods, which the nodes do not show as free."""
    if UNSUPPORTED in refusers:
        return Wait(plugins)
    # A node that refuses for one reason may have others, so room and nodes matter whoever has refused.
    topics = {NODE, POD_LEFT}
    own = frozenset(topic for each in demands for topic in (*_volume_topics(cluster, each), *_claim_topics(each.pod)))
    if VOLUME_BINDING in refusers or VOLUME_LIMITS in refusers:
        own = own.union(*(_supply_topics(cluster, each) for each in demands))
    if AFFINITY in refusers:
        topics.add(NAMESPACE)
    if VOLUME_LIMITS in refusers or (AFFINITY in refusers and any(demand.attracts for demand in demands)):
        topics.add(POD_ARRIVED)
    if VOLUME_LIMITS in refusers:
        topics.add(ATTACHMENTS)
    if DEVICES in refusers:
        topics.add(DEVICE_SUPPLY)
    hint = _Hint(cluster, demands, AFFINITY in refusers, holds_room)
    likeness = None if holds_room else _likeness(cluster, demands, bool(refusers))
    return Wait(plugins, frozenset(topics), hint, likeness, own_topics=own)


class _Hint:
    def __init__(
        self, cluster: SchedulerCache, demands: Sequence[PodDemand], by_affinity: bool, holds_room: bool
    ) -> None:
        self._cluster, self._by_affinity, self._holds_room = cluster, by_affinity, holds_room
        self._shapes = list({demand.shape.identity: demand.shape for demand in demands}.values())
        self._tenants = [demand.assigned for demand in demands]
        self._attracts = {term for demand in demands for term in demand.attracts}
        self._terms = self._attracts.union(term for assigned in self._tenants for term in assigned.repels)
        self._volume_claims = {key for assigned in self._tenants for key in assigned.volume_claims}

    def __call__(self, change: ClusterChange) -> bool:
        if change.topic == NODE:  # its labels also decide which pods share a domain with other nodes
            return self._by_affinity or self._has_room(change.node)
        other, selects = change.assigned, self._cluster.neighbours.selects
        if other is None:
            return True
        if not self._volume_claims.isdisjoint(other.volume_claims):
            return True
        if change.topic == POD_ARRIVED:
            return selects(self._attracts, other)
        return self._has_room(change.node) or (
            self._by_affinity
            and (selects(self._terms, other) or any(selects(other.repels, assigned) for assigned in self._tenants))
        )

    def _has_room(self, node: str) -> bool:
        host = self._cluster.nodes.present.get(node)
        return host is not None and (self._holds_room or any(not host.refuses(shape) for shape in self._shapes))


def _likeness(cluster: SchedulerCache, demands: Sequence[PodDemand], beyond_nodes: bool) -> Hashable | None:
    """Equal for sets of pods of which, as long as one is refused in this way, all would be."""
    first, assigned = demands[0], demands[0].assigned
    if not beyond_nodes:
        return tuple(sorted(demand.shape.identity for demand in demands))
    if len(demands) > 1 or assigned.volume_claims:
        return None
    try:
        claims = cluster.ledger.claims_of(first.pod)
    except Unplaceable:
        return None
    if any(cluster.ledger.allocation_of(claim) is not None for claim in claims):
        return None
    asked = msgspec.json.encode([claim.spec for claim in claims])
    return (
        first.shape.identity,
        first.attracts,
        assigned.repels,
        assigned.namespace,
        frozenset(assigned.labels.items()),
        asked,
    )


def _claim_topics(pod: Pod) -> Iterator[str]:
    return (about(ResourceClaim.kind, key) for key, _ in claim_keys(pod) if key)


def _volume_topics(cluster: SchedulerCache, demand: PodDemand) -> Iterator[str]:
    for key in demand.assigned.volume_claims:
        yield about(PersistentVolumeClaim.kind, key)
        if claim := cluster.storage.claims.get(key):
            yield about(PersistentVolume.kind, claim.spec.volume_name)


def _supply_topics(cluster: SchedulerCache, demand: PodDemand) -> Iterator[str]:
    for key in demand.assigned.volume_claims:
        if (claim := cluster.storage.claims.get(key)) and not claim.bound:
            yield about(StorageClass.kind, claim.storage_class)
