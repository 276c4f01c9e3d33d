"""Finds a claim that waits for its first consumer a volume on one node: one that exists, or else a new one."""

from collections.abc import Container

from kwota.api import keys
from kwota.api.pods import Pod
from kwota.api.volumes import NO_PROVISIONER, PersistentVolume, PersistentVolumeClaim, StorageClass
from kwota.placement.messages import VolumeBinding
from kwota.placement.nodes import Host
from kwota.placement.refusals import VOLUME_BINDING, Refusal, refusal
from kwota.placement.volumes.reach import reaches
from kwota.placement.volumes.storage import Storage

_NO_MATCH = refusal(VOLUME_BINDING, "node(s) didn't find available persistent volumes to bind")
_NO_SPACE = refusal(VOLUME_BINDING, "node(s) did not have enough free storage")


def match(
    storage: Storage, pod: Pod, claim: PersistentVolumeClaim, host: Host, taken: Container[str]
) -> VolumeBinding | Refusal:
    """`taken` are the volumes that the pod's other claims get."""
    if begun := _begun(storage, claim):
        return begun if _can_join(storage, pod, begun, host) else _NO_MATCH
    free = (
        volume
        for volume in storage.available.near(claim.storage_class, host)
        if volume.key not in taken and volume.key not in storage.promised_volumes
        if _holds(volume, claim) and _is_wanted(volume, claim) and reaches(volume, host)
    )
    if smallest := min(free, key=lambda volume: (volume.size, volume.key), default=None):
        return VolumeBinding(claim, smallest)
    return _cannot_provision(storage, claim, host) or VolumeBinding(claim, node=host.name)


def _begun(storage: Storage, claim: PersistentVolumeClaim) -> VolumeBinding | None:
    """The choice that has been made for the claim already: for another pod, before a restart, or by a person."""
    if claim.selected_node:
        return VolumeBinding(claim, node=claim.selected_node)
    if earmarked := next((volume for volume in storage.earmarked_for(claim) if _holds(volume, claim)), None):
        return VolumeBinding(claim, earmarked)
    return next((binding for _, binding in storage.promises_for(claim)), None)


def _can_join(storage: Storage, pod: Pod, begun: VolumeBinding, host: Host) -> bool:
    if begun.volume:
        return reaches(begun.volume, host)
    if begun.node == host.name:
        return True
    # Nobody knows yet how far the new volume will reach. A stranger waits to see, but a gang cannot start without
    # all of its pods, so they take the chance.
    gang = pod.metadata.annotations.get(keys.WORKLOAD)
    askers = (other.metadata.annotations.get(keys.WORKLOAD) for other, _ in storage.promises_for(begun.claim))
    return bool(gang) and gang in askers and _allows(storage.classes[begun.claim.storage_class], host)


def _holds(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        volume.size >= claim.size
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def _is_wanted(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    selector = claim.spec.selector
    selected = selector is None or selector.matches(volume.metadata.labels)
    return selected and set(claim.spec.access_modes) <= set(volume.spec.access_modes)


def _cannot_provision(storage: Storage, claim: PersistentVolumeClaim, host: Host) -> Refusal | None:
    storage_class = storage.classes[claim.storage_class]
    if storage_class.provisioner == NO_PROVISIONER or not _allows(storage_class, host):
        return _NO_MATCH
    driver = storage.drivers.get(storage_class.provisioner)
    if driver is None or not driver.spec.storage_capacity:
        return None
    pools = storage.capacities.near(claim.storage_class, host)
    return None if any(pool.serves(host.labels) and pool.largest >= claim.size for pool in pools) else _NO_SPACE


def _allows(storage_class: StorageClass, host: Host) -> bool:
    terms = storage_class.allowed_topologies
    return not terms or any(term.matches(host.labels) for term in terms)
