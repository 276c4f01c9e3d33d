"""All that topology-aware scheduling needs to know of a pod or a node."""

import sys
from functools import lru_cache

import msgspec

from kwota.api import keys
from kwota.api.cluster import Node
from kwota.api.pods import Pod, held_requests
from kwota.api.quantity import Amounts
from kwota.api.slices import named_by_pod

Requests = tuple[tuple[str, int], ...]


class NodePod(msgspec.Struct, frozen=True, gc=False):
    """A pod on a node. It has no `requests` if its `workload` placed it, whose reservation then stands for its room."""

    node: str
    requests: Requests = ()
    workload: str = ""
    pod_set: str = ""


def placed_for(pod: Pod) -> str:
    """The key of the Workload that gave the pod its place in a topology, if any."""
    return "" if pod.metadata.annotations.keys().isdisjoint(keys.TOPOLOGY_REQUESTS) else _workload_of(pod)


def _workload_of(pod: Pod) -> str:
    name = named_by_pod(pod.metadata)
    return sys.intern(f"{pod.metadata.namespace}/{name}") if name else ""


def node_pod_of(pod: Pod) -> NodePod | None:
    if not pod.spec.node_name or pod.status.finished:
        return None
    node = sys.intern(pod.spec.node_name)
    if workload := placed_for(pod):
        pod_set = sys.intern(pod.metadata.labels.get(keys.POD_SET, ""))
        return None if pod.metadata.deletion_timestamp else NodePod(node, (), workload, pod_set)
    # Whatever has become of its annotations, a pod that runs shows that its node has not failed for its Workload.
    workload = "" if pod.metadata.deletion_timestamp else _workload_of(pod)
    return NodePod(node, shared_requests(tuple(on_a_node(held_requests(pod)).items())), workload)


def on_a_node(requests: Amounts) -> Amounts:
    """A pod also takes one of the node's places for pods."""
    return {resource: amount for resource, amount in requests.items() if amount} | {"pods": 1}


def readiness(node: Node) -> bool | None:
    """None if the node has never reported."""
    return next((c.status == "True" for c in node.status.conditions if c.type == "Ready"), None)


@lru_cache(maxsize=4096)
def shared_requests(requests: Requests) -> Requests:
    return requests
