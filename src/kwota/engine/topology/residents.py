"""All that the engine needs to know of a pod."""

import sys
from functools import lru_cache

import msgspec

from kwota.api import keys
from kwota.api.pods import Pod, held_requests
from kwota.engine.topology.cells import on_a_node

Requests = tuple[tuple[str, int], ...]


class Resident(msgspec.Struct, frozen=True, gc=False):
    """A pod on a node. It has either `requests` or a `workload`, whose booking then stands for its room."""

    node: str
    requests: Requests = ()
    workload: str = ""


def placed_for(pod: Pod) -> str:
    """The key of the Workload that gave the pod its place in a topology, if any."""
    annotations = pod.metadata.annotations
    name = annotations.get(keys.WORKLOAD)
    placed = name and any(key.startswith("kueue.x-k8s.io/podset-") and "topology" in key for key in annotations)
    return sys.intern(f"{pod.metadata.namespace}/{name}") if placed else ""


def resident_of(pod: Pod) -> Resident | None:
    if not pod.spec.node_name or pod.status.finished:
        return None
    node = sys.intern(pod.spec.node_name)
    if workload := placed_for(pod):
        return None if pod.metadata.deletion_timestamp else Resident(node, workload=workload)
    return Resident(node, _shared(tuple(on_a_node(held_requests(pod)).items())))


@lru_cache(maxsize=4096)
def _shared(requests: Requests) -> Requests:
    return requests
