"""The parts of pods' volumes and of the storage kinds that decide where a pod can run."""

from collections.abc import Mapping
from typing import ClassVar

from kwota.api.meta import Model, Object
from kwota.api.quantity import Quantity, ResourceList, amount_of
from kwota.api.selectors import LabelSelector, NodeSelector

STORAGE_VERSION = "storage.k8s.io/v1"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"  # it still wins over the field


def _size(quantity: Quantity) -> int:
    try:
        return amount_of("storage", quantity)
    except ValueError:  # the API server takes numbers such as 1e1000, and Go reads them as its largest
        return 2**63 - 1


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


class VolumeResources(Model, frozen=True, kw_only=True):
    requests: ResourceList = {}


class VolumeClaimSpec(Model, frozen=True, kw_only=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    resources: VolumeResources = VolumeResources()
    selector: LabelSelector | None = None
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

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return _size(self.spec.resources.requests.get("storage", 0))


class VolumeAffinity(Model, frozen=True, kw_only=True):
    required: NodeSelector | None = None


class CsiSource(Model, frozen=True, kw_only=True):
    driver: str


class ClaimRef(Model, frozen=True, kw_only=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class PersistentVolumeSpec(Disks, frozen=True, kw_only=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    capacity: ResourceList = {}
    claim_ref: ClaimRef | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None


class PersistentVolumeStatus(Model, frozen=True, kw_only=True):
    phase: str = ""


class PersistentVolume(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "PersistentVolume"
    plural: ClassVar[str] = "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: PersistentVolumeStatus = PersistentVolumeStatus()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return _size(self.spec.capacity.get("storage", 0))

    def names(self, claim: PersistentVolumeClaim) -> bool:
        """Whether it is kept for this claim. One that a person has set aside has no uid to go by."""
        ref = self.spec.claim_ref
        return ref is not None and ref.key == claim.key and ref.uid in ("", claim.metadata.uid)


class TopologyRequirement(Model, frozen=True, kw_only=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Model, frozen=True, kw_only=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        requirements = self.match_label_expressions
        return bool(requirements) and all(labels.get(each.key) in each.values for each in requirements)


class StorageClass(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = STORAGE_VERSION
    kind: ClassVar[str] = "StorageClass"
    plural: ClassVar[str] = "storageclasses"

    provisioner: str
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class CsiDriverSpec(Model, frozen=True, kw_only=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = STORAGE_VERSION
    kind: ClassVar[str] = "CSIDriver"
    plural: ClassVar[str] = "csidrivers"

    spec: CsiDriverSpec = CsiDriverSpec()


class CSIStorageCapacity(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = STORAGE_VERSION
    kind: ClassVar[str] = "CSIStorageCapacity"
    plural: ClassVar[str] = "csistoragecapacities"
    namespaced: ClassVar[bool] = True

    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None

    @property
    def largest(self) -> int:
        """The largest volume that could be made there now."""
        return _size(self.capacity if self.maximum_volume_size is None else self.maximum_volume_size)

    def serves(self, labels: Mapping[str, str]) -> bool:
        return self.node_topology is not None and self.node_topology.matches(labels)


class VolumeLimit(Model, frozen=True, kw_only=True):
    count: int | None = None


class CsiNodeDriver(Model, frozen=True, kw_only=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Model, frozen=True, kw_only=True):
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CSINode(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = STORAGE_VERSION
    kind: ClassVar[str] = "CSINode"
    plural: ClassVar[str] = "csinodes"

    spec: CsiNodeSpec = CsiNodeSpec()
