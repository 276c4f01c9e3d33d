"""What a pod takes of the node that it is on, and what it asks of the node that it will go to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from kwota.api.pods import Affinity, NodeAffinity, Pod, PodAffinity, PodAffinityTerm, PodSpec, held_requests
from kwota.api.quantity import Amounts
from kwota.api.selectors import Toleration

ANY_ADDRESS = "0.0.0.0"


class Port(NamedTuple):
    protocol: str
    number: int
    address: str


@dataclass(frozen=True, slots=True)
class Term:
    """A required pod affinity or anti-affinity term, comparable with those of other pods."""

    identity: bytes
    spec: PodAffinityTerm = field(compare=False)

    def selects(self, assigned: "AssignedPod", namespace_labels: Mapping[str, Mapping[str, str]]) -> bool:
        spec = self.spec
        if spec.label_selector is None or not spec.label_selector.matches(assigned.labels):
            return False
        if assigned.namespace in spec.namespaces:
            return True
        labels = namespace_labels.get(assigned.namespace, {})
        return spec.namespace_selector is not None and spec.namespace_selector.matches(labels)


class AssignedPod(msgspec.Struct, frozen=True, gc=False):
    """All that other pods need to know of a pod on a node. A `tentative` one has room kept for it, but may not come."""

    key: str
    namespace: str
    labels: dict[str, str]
    requests: Amounts
    ports: tuple[Port, ...]
    repels: tuple[Term, ...]
    volume_claims: tuple[str, ...]
    tentative: bool


class Shape(msgspec.Struct, frozen=True, gc=False):
    """The needs that a node can be checked against by itself. Pods with one `identity` are checked once for all."""

    identity: bytes
    requests: Amounts
    ports: tuple[Port, ...]
    node_selector: dict[str, str]
    node_affinity: NodeAffinity
    tolerations: tuple[Toleration, ...]


class PodDemand(msgspec.Struct, frozen=True, gc=False):
    """All that the filters need to know of a pod that waits."""

    pod: Pod
    assigned: AssignedPod
    shape: Shape
    attracts: tuple[Term, ...]

    @property
    def has_claims(self) -> bool:
        return bool(self.assigned.volume_claims or self.pod.spec.resource_claims)


def tenant_of(pod: Pod, tentative: bool = False) -> AssignedPod:
    meta, spec = pod.metadata, pod.spec
    requests = _requests(pod) | {"pods": 1}
    repels = _terms(spec.affinity.pod_anti_affinity, meta.namespace) if spec.affinity else ()
    claims = tuple(key for _, key in volume_claims(pod))
    return AssignedPod(
        pod.key, meta.namespace, meta.labels, requests, tuple(_host_ports(spec)), repels, claims, tentative
    )


def demand_of(pod: Pod, tentative: bool = False) -> PodDemand:
    spec, assigned = pod.spec, tenant_of(pod, tentative)
    affinity = spec.affinity or Affinity()
    node_affinity = affinity.node_affinity or NodeAffinity()
    needs = (assigned.requests, assigned.ports, spec.node_selector, node_affinity, spec.tolerations)
    shape = Shape(msgspec.json.encode(needs), *needs)
    return PodDemand(pod, assigned, shape, _terms(affinity.pod_affinity, assigned.namespace))


def volume_claims(pod: Pod) -> Iterator[tuple[int, str]]:
    """The position in `spec.volumes` and the key of each PersistentVolumeClaim that the pod mounts."""
    meta = pod.metadata
    for position, volume in enumerate(pod.spec.volumes):
        if volume.persistent_volume_claim is not None:
            yield position, f"{meta.namespace}/{volume.persistent_volume_claim.claim_name}"
        elif volume.ephemeral is not None:
            yield position, f"{meta.namespace}/{meta.name}-{volume.name}"


def _requests(pod: Pod) -> Amounts:
    try:
        return {resource: amount for resource, amount in held_requests(pod).items() if amount}
    except ValueError as error:  # the API server takes numbers such as 1e1000, and no node has that much
        return {f"resources ({error})": 1}


def _host_ports(spec: PodSpec) -> Iterator[Port]:
    sidecars = (container for container in spec.init_containers if container.restart_policy == "Always")
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            # A template has not had this default from the API server yet.
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield Port(port.protocol, number, port.host_ip or ANY_ADDRESS)


def _terms(affinity: PodAffinity | None, namespace: str) -> tuple[Term, ...]:
    if affinity is None:
        return ()
    specs = (
        spec
        if spec.namespaces or spec.namespace_selector is not None
        else msgspec.structs.replace(spec, namespaces=(namespace,))
        for spec in affinity.required_during_scheduling_ignored_during_execution
    )
    return tuple(Term(msgspec.json.encode(spec), spec) for spec in specs)
