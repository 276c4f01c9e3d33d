"""News of the cluster, sorted into the topics that waiting pods are indexed by."""

import msgspec

from kwota.placement.demand import AssignedPod

NODE = "Node"
POD_ARRIVED = "PodArrived"
POD_LEFT = "PodLeft"
NAMESPACE = "Namespace"
ATTACHMENTS = "Attachments"  # how many volumes a node takes, or has
DEVICE_SUPPLY = "DeviceSupply"


def about(kind: str, key: str) -> str:
    """The topic of one object."""
    return f"{kind}/{key}"


class ClusterChange(msgspec.Struct, frozen=True, gc=False):
    """`event` is kube-scheduler's name for it, which the metrics use."""

    topic: str
    event: str
    node: str = ""
    assigned: AssignedPod | None = None
