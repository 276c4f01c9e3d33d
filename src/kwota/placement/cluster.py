"""All that the filters read, and the news of what has changed in it."""

from typing import TypeVar

from kwota.api.cluster import Namespace, Node
from kwota.api.devices import DeviceClass, ResourceClaim, ResourceSlice
from kwota.api.meta import Object
from kwota.api.volumes import CSINode, PersistentVolume, PersistentVolumeClaim
from kwota.placement.affinity import Neighbours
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
from kwota.placement.demand import AssignedPod
from kwota.placement.devices.inventory import Inventory
from kwota.placement.devices.ledger import DeviceLedger
from kwota.placement.nodes import Nodes
from kwota.placement.volumes import Volumes

T = TypeVar("T", bound=Object)
PodOnNode = tuple[AssignedPod, str]  # who, and on which node


class SchedulerCache:
    """The cluster as the pod scheduler knows it, with the pods that it has placed but not yet seen bound."""

    def __init__(self) -> None:
        self.booked: dict[str, PodOnNode] = {}
        self.nodes = Nodes()
        self.neighbours = Neighbours(self.nodes.present, self.booked)
        self.volumes = Volumes()
        self.inventory = Inventory()
        self.ledger = DeviceLedger(lambda pool: self._count_spare_devices(self.inventory.nodes_of(pool)))
        self.device_classes: dict[str, DeviceClass] = {}
        self.news: list[ClusterChange] = []

    def put(self, obj: Object, exists: bool) -> None:
        """Take in an object other than a pod."""
        event = f"{obj.kind}{'Update' if exists else 'Delete'}"
        match obj:
            case Node() if exists:
                if changed := self.nodes.observe(obj):
                    self.news.append(ClusterChange(NODE, changed, obj.key))
            case Node():
                self.nodes.delete(obj.key)
                self.news.append(ClusterChange(NODE, event, obj.key))
            case Namespace():
                if self.neighbours.label_namespace(obj.key, obj.metadata.labels if exists else {}):
                    self.news.append(ClusterChange(NAMESPACE, event))
            case PersistentVolumeClaim():
                self._keep(self.volumes.claims, obj, exists, about(obj.kind, obj.key), ATTACHMENTS)
            case PersistentVolume():
                self._keep(self.volumes.volumes, obj, exists, about(obj.kind, obj.key), ATTACHMENTS)
            case CSINode():
                self._keep(self.volumes.csi_nodes, obj, exists, ATTACHMENTS)
            case DeviceClass():
                self._keep(self.device_classes, obj, exists, DEVICE_SUPPLY)
            case ResourceSlice():
                self._count_spare_devices(self.inventory.put(obj.key, obj if exists else None))
                self.news.append(ClusterChange(DEVICE_SUPPLY, event))
            case ResourceClaim():
                if self.ledger.put(obj.key, obj if exists else None):
                    self.news.append(ClusterChange(DEVICE_SUPPLY, event))
                self.news.append(ClusterChange(about(obj.kind, obj.key), event))

    def settle(self, assigned: AssignedPod, node: str) -> None:
        """The pod is on this node now, wherever and however it was booked before."""
        if self.booked.get(assigned.key) != (assigned, node):
            self.vacate(assigned.key)
            self.book(assigned, node)
            self.announce_arrival(assigned, node)

    def vacate(self, key: str) -> None:
        if key in self.booked:
            self.announce_departure(*self.unbook(key))

    def withdraw_promises(self, pod_uid: str) -> None:
        for reservation in self.ledger.withdraw(pod_uid):
            self.news.append(ClusterChange(about(ResourceClaim.kind, reservation.claim.key), "ResourceClaimUpdate"))
            results = reservation.allocation.devices.results
            if any((result.driver, result.pool, result.device) not in self.ledger.taken for result in results):
                self.news.append(ClusterChange(DEVICE_SUPPLY, "ResourceClaimUpdate"))

    def book(self, assigned: AssignedPod, node: str) -> None:
        """Like `unbook`, it makes no news, so that a what-if wakes nobody."""
        self.booked[assigned.key] = assigned, node
        self.nodes.book(assigned, node)
        self.neighbours.count(assigned, node, +1)
        self.volumes.count(assigned, +1)

    def unbook(self, key: str) -> PodOnNode:
        assigned, node = self.booked.pop(key)
        self.nodes.unbook(assigned, node)
        self.neighbours.count(assigned, node, -1)
        self.volumes.count(assigned, -1)
        return assigned, node

    def announce_arrival(self, assigned: AssignedPod, node: str) -> None:
        self.news.append(ClusterChange(POD_ARRIVED, "AssignedPodAdd", node, assigned))

    def announce_departure(self, assigned: AssignedPod, node: str) -> None:
        self.news.append(ClusterChange(POD_LEFT, "AssignedPodDelete", node, assigned))

    def _count_spare_devices(self, nodes: set[str]) -> None:
        for node in sorted(nodes):
            spare = sum(offer.id not in self.ledger.taken for offer in self.inventory.local_to(node))
            self.nodes.set_spare_devices(node, spare)

    def _keep(self, store: dict[str, T], obj: T, exists: bool, *topics: str) -> None:
        action = "Delete" if not exists else "Update" if obj.key in store else "Add"
        store[obj.key] = obj
        if not exists:
            del store[obj.key]
        self.news += [ClusterChange(topic, f"{obj.kind}{action}") for topic in topics]
