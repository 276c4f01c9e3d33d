"""The parts of pods' volumes and of the storage kinds that decide where a pod can run."""

from typing import ClassVar

from kwota.api.meta import Model, Object
from kwota.api.selectors import NodeSelector


class Unread(Model, frozen=True, kw_only=True):
    """A field of which only the presence matters."""


class Disks(Model, frozen=True, kw_only=True):
    """Kubernetes' built-in kinds of disk, which are attached to a node before they are mounted."""

    aws_elastic_block_store: Unread | None = None
    azure_disk: Unread | None = None
    cinder: Unread | None = None
    gce_persistent_disk: Unread | None = None
    iscsi: Unread | None = None
    portworx_volume: Unread | None = None
    rbd: Unread | None = None
    vsphere_volume: Unread | None = None

    @property
    def disk(self) -> str | None:
        """The name of the field that is set, as it is spelt in JSON."""
        fields = zip(Disks.__struct_fields__, Disks.__struct_encode_fields__, strict=True)
        return next((spelling for name, spelling in fields if getattr(self, name) is not None), None)


class ClaimSource(Model, frozen=True, kw_only=True):
    claim_name: str = ""


class Volume(Disks, frozen=True, kw_only=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Unread | None = None


class VolumeClaimSpec(Model, frozen=True, kw_only=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "PersistentVolumeClaim"
    plural: ClassVar[str] = "persistentvolumeclaims"
    namespaced: ClassVar[bool] = True

    spec: VolumeClaimSpec = VolumeClaimSpec()

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and "pv.kubernetes.io/bind-completed" in self.metadata.annotations


class VolumeAffinity(Model, frozen=True, kw_only=True):
    required: NodeSelector | None = None


class CsiSource(Model, frozen=True, kw_only=True):
    driver: str


class PersistentVolumeSpec(Disks, frozen=True, kw_only=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "PersistentVolume"
    plural: ClassVar[str] = "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class VolumeLimit(Model, frozen=True, kw_only=True):
    count: int | None = None


class CsiNodeDriver(Model, frozen=True, kw_only=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Model, frozen=True, kw_only=True):
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CSINode(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "storage.k8s.io/v1"
    kind: ClassVar[str] = "CSINode"
    plural: ClassVar[str] = "csinodes"

    spec: CsiNodeSpec = CsiNodeSpec()
