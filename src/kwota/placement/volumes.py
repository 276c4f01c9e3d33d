"""Where a pod's bound volumes can be mounted."""

from collections import Counter
from collections.abc import Callable, Iterator

from kwota.api.pods import Pod
from kwota.api.volumes import CSINode, PersistentVolume, PersistentVolumeClaim
from kwota.placement.demand import AssignedPod, PodDemand, volume_claims
from kwota.placement.nodes import Host
from kwota.placement.refusals import (
    VOLUME_BINDING,
    VOLUME_LIMITS,
    VOLUME_RESTRICTIONS,
    VOLUME_ZONE,
    Refusal,
    Unplaceable,
    refusal,
)

_OUT_OF_REACH = refusal(VOLUME_BINDING, "node(s) didn't match PersistentVolume's node affinity")
_WRONG_ZONE = refusal(VOLUME_ZONE, "node(s) had no available volume zone")
_TOO_MANY = refusal(VOLUME_LIMITS, "node(s) exceed max volume count")
_NO_VOLUME = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)

# Each label that confines a volume, with the label that stands for it on a newer node.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
_DRIVER_OF_DISK = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "azureDisk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
    "portworxVolume": "pxd.portworx.com",
    "vsphereVolume": "csi.vsphere.vmware.com",
}


class Volumes:
    """Volumes, their claims, and how many of them each node has attached."""

    def __init__(self) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.csi_nodes: dict[str, CSINode] = {}
        self._users: Counter[str] = Counter()

    def count(self, assigned: AssignedPod, sign: int) -> None:
        for key in assigned.volume_claims:
            self._users[key] += sign
            if not self._users[key]:
                del self._users[key]

    def filter_for(self, demand: PodDemand) -> Callable[[Host], Refusal | None] | None:
        if not demand.assigned.volume_claims:
            return None
        volumes = [self._volume(demand.pod, position, key) for position, key in volume_claims(demand.pod)]

        def refuses(host: Host) -> Refusal | None:
            if self._over_limit(volumes, host):
                return _TOO_MANY
            for volume in volumes:
                required = volume.spec.node_affinity.required
                if required is not None and not required.matches(host.labels, host.name):
                    return _OUT_OF_REACH
            return None if all(_in_zone(volume, host) for volume in volumes) else _WRONG_ZONE

        return refuses

    def _volume(self, pod: Pod, position: int, key: str) -> PersistentVolume:
        claim, named = self.claims.get(key), f'persistentvolumeclaim "{key.partition("/")[2]}"'
        if claim is None:
            raise Unplaceable(VOLUME_BINDING, f"{named} not found")
        if claim.metadata.deletion_timestamp:
            raise Unplaceable(VOLUME_BINDING, f"{named} is being deleted")
        owner = claim.metadata.controller
        if pod.spec.volumes[position].ephemeral is not None and (owner is None or owner.uid != pod.metadata.uid):
            raise Unplaceable(VOLUME_BINDING, f"{named} was not created for this pod")
        if not claim.bound:
            raise Unplaceable(
                VOLUME_BINDING,
                f"pod has unbound PersistentVolumeClaims: {named} of spec.volumes[{position}]. If its StorageClass has "
                "volumeBindingMode=WaitForFirstConsumer, which the kwota scheduler does not support, "
                "use default-scheduler for this pod",
            )
        if "ReadWriteOncePod" in claim.spec.access_modes and key in self._users:
            raise Unplaceable(VOLUME_RESTRICTIONS, _IN_USE)
        if claim.spec.volume_name not in self.volumes:
            raise Unplaceable(VOLUME_BINDING, _NO_VOLUME)
        return self.volumes[claim.spec.volume_name]

    def _over_limit(self, volumes: list[PersistentVolume], host: Host) -> bool:
        csi_node = self.csi_nodes.get(host.name)
        if csi_node is None:
            return False
        for driver in csi_node.spec.drivers or ():
            wanted = {volume.key for volume in volumes if _driver(volume) == driver.name}
            if wanted and driver.allocatable.count is not None:
                attached = {volume.key for volume in self._attached(host) if _driver(volume) == driver.name}
                if wanted - attached and len(wanted | attached) > driver.allocatable.count:
                    return True
        return False

    def _attached(self, host: Host) -> Iterator[PersistentVolume]:
        for assigned in host.assigned_pods.values():
            for key in assigned.volume_claims:
                if (claim := self.claims.get(key)) and (volume := self.volumes.get(claim.spec.volume_name)):
                    yield volume


def _driver(volume: PersistentVolume) -> str | None:
    return volume.spec.csi.driver if volume.spec.csi else _DRIVER_OF_DISK.get(volume.spec.disk or "")


def _in_zone(volume: PersistentVolume, host: Host) -> bool:
    """A node with no zone or region label at all is taken to be in a cluster of one zone."""
    if _ZONE_LABELS.keys().isdisjoint(host.labels):
        return True
    return all(
        host.labels.get(label, host.labels.get(newer)) in volume.metadata.labels[label].split("__")
        for label, newer in _ZONE_LABELS.items()
        if label in volume.metadata.labels
    )
