"""The objects that administrators write: flavors, queues, cohorts, checks and priority classes."""

from datetime import datetime
from typing import ClassVar, Literal

from kwota.api.meta import Conditions, Model, Object
from kwota.api.quantity import Quantity, ResourceList
from kwota.api.selectors import LabelSelector, Taint, Toleration

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
FungibilityPolicy = Literal["MayStopSearch", "TryNextFlavor"]


class ResourceFlavorSpec(Model, frozen=True, kw_only=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "ResourceFlavor"
    plural: ClassVar[str] = "resourceflavors"

    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class TopologyLevel(Model, frozen=True, kw_only=True):
    node_label: str


class TopologySpec(Model, frozen=True, kw_only=True):
    levels: tuple[TopologyLevel, ...]


class Topology(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "Topology"
    plural: ClassVar[str] = "topologies"

    spec: TopologySpec


class ResourceQuota(Model, frozen=True, kw_only=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Model, frozen=True, kw_only=True):
    name: str
    resources: tuple[ResourceQuota, ...]


class ResourceGroup(Model, frozen=True, kw_only=True):
    covered_resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class FairSharing(Model, frozen=True, kw_only=True):
    weight: Quantity = 1


class FlavorFungibility(Model, frozen=True, kw_only=True):
    when_can_borrow: FungibilityPolicy = "MayStopSearch"
    when_can_preempt: FungibilityPolicy = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class BorrowWithinCohort(Model, frozen=True, kw_only=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class Preemption(Model, frozen=True, kw_only=True):
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"


class AdmissionCheckRule(Model, frozen=True, kw_only=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Model, frozen=True, kw_only=True):
    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class AdmissionScope(Model, frozen=True, kw_only=True):
    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(Model, frozen=True, kw_only=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    namespace_selector: LabelSelector | None = None
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: Preemption = Preemption()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()
    admission_scope: AdmissionScope | None = None


class ResourceUsage(Model, frozen=True, kw_only=True):
    name: str
    total: Quantity | None = None
    borrowed: Quantity | None = None


class FlavorUsage(Model, frozen=True, kw_only=True):
    name: str
    resources: tuple[ResourceUsage, ...]


class AdmissionFairSharingStatus(Model, frozen=True, kw_only=True):
    consumed_resources: ResourceList
    last_update: datetime


class FairSharingStatus(Model, frozen=True, kw_only=True):
    weighted_share: int
    admission_fair_sharing_status: AdmissionFairSharingStatus | None = None


class QueueStatus(Model, frozen=True, kw_only=True, omit_defaults=False):
    """Of a ClusterQueue or a LocalQueue. Counts of zero are written too, for `kubectl get` to show."""

    conditions: Conditions = ()
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    flavors_usage: tuple[FlavorUsage, ...] = ()
    pending_workloads: int = 0
    reserving_workloads: int = 0
    admitted_workloads: int = 0
    fair_sharing: FairSharingStatus | None = None


class ClusterQueue(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "ClusterQueue"
    plural: ClassVar[str] = "clusterqueues"

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: QueueStatus = QueueStatus()


class LocalQueueSpec(Model, frozen=True, kw_only=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


class LocalQueue(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "LocalQueue"
    plural: ClassVar[str] = "localqueues"
    namespaced: ClassVar[bool] = True

    spec: LocalQueueSpec = LocalQueueSpec()
    status: QueueStatus = QueueStatus()


class CohortSpec(Model, frozen=True, kw_only=True):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()


class CohortStatus(Model, frozen=True, kw_only=True):
    fair_sharing: FairSharingStatus | None = None


class Cohort(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "Cohort"
    plural: ClassVar[str] = "cohorts"

    spec: CohortSpec = CohortSpec()
    status: CohortStatus = CohortStatus()


class AdmissionCheckParameters(Model, frozen=True, kw_only=True):
    api_group: str
    kind: str
    name: str


class AdmissionCheckSpec(Model, frozen=True, kw_only=True):
    controller_name: str
    parameters: AdmissionCheckParameters | None = None


class AdmissionCheckStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()


class AdmissionCheck(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "AdmissionCheck"
    plural: ClassVar[str] = "admissionchecks"

    spec: AdmissionCheckSpec
    status: AdmissionCheckStatus = AdmissionCheckStatus()


class WorkloadPriorityClass(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "WorkloadPriorityClass"
    plural: ClassVar[str] = "workloadpriorityclasses"

    value: int
    description: str = ""
