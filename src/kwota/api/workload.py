"""A Workload: what one job asks for, and what it has been given."""

from datetime import datetime
from typing import ClassVar, Literal

import msgspec

from kwota.api.meta import Condition, Conditions, Model, Object, find_condition, holds
from kwota.api.pods import PodTemplate
from kwota.api.quantity import ResourceList
from kwota.api.selectors import Toleration

QUOTA_RESERVED = "QuotaReserved"
ADMITTED = "Admitted"
PODS_READY = "PodsReady"
EVICTED = "Evicted"
PREEMPTED = "Preempted"
REQUEUED = "Requeued"
DEACTIVATION_TARGET = "DeactivationTarget"
FINISHED = "Finished"
WAITING_FOR_REPLACEMENT_PODS = "WaitingForReplacementPods"

JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
ADMISSION_GATED_BY = "kueue.x-k8s.io/admission-gated-by"

_template_decoder = msgspec.json.Decoder(PodTemplate)


class SliceConstraint(Model, frozen=True, kw_only=True):
    topology: str
    size: int


class TopologyRequest(Model, frozen=True, kw_only=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str | None = None
    sub_group_index_label: str | None = None
    sub_group_count: int | None = None
    pod_set_group_name: str | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: int | None = None
    podset_slice_required_topology_constraints: tuple[SliceConstraint, ...] = ()


class PodSet(Model, frozen=True, kw_only=True):
    name: str = "main"
    template: msgspec.Raw
    count: int = 1
    min_count: int | None = None
    topology_request: TopologyRequest | None = None

    def read_template(self) -> PodTemplate:
        """Raises msgspec.ValidationError if the template, which the API server leaves unchecked, is malformed."""
        return _template_decoder.decode(self.template)


class PriorityClassRef(Model, frozen=True, kw_only=True):
    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: str


class WorkloadSpec(Model, frozen=True, kw_only=True):
    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority_class_ref: PriorityClassRef | None = None
    priority: int | None = None
    active: bool = True
    maximum_execution_time_seconds: int | None = None


class IndividualValues(Model, frozen=True, kw_only=True):
    prefix: str | None = None
    suffix: str | None = None
    roots: tuple[str, ...]


class LevelValues(Model, frozen=True, kw_only=True):
    universal: str | None = None
    individual: IndividualValues | None = None


class PodCounts(Model, frozen=True, kw_only=True):
    universal: int | None = None
    individual: tuple[int, ...] = ()


class TopologySlice(Model, frozen=True, kw_only=True):
    domain_count: int
    values_per_level: tuple[LevelValues, ...]
    pod_counts: PodCounts


class TopologyAssignment(Model, frozen=True, kw_only=True):
    levels: tuple[str, ...]
    slices: tuple[TopologySlice, ...]


class PodSetAssignment(Model, frozen=True, kw_only=True):
    name: str
    flavors: dict[str, str] = {}
    resource_usage: ResourceList = {}
    count: int | None = None
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: Literal["Pending", "Ready"] | None = None


class Admission(Model, frozen=True, kw_only=True):
    cluster_queue: str
    pod_set_assignments: tuple[PodSetAssignment, ...]


class RequeueState(Model, frozen=True, kw_only=True):
    count: int | None = None
    requeue_at: datetime | None = None


class ReclaimablePod(Model, frozen=True, kw_only=True):
    name: str
    count: int


class PodSetUpdate(Model, frozen=True, kw_only=True):
    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class AdmissionCheckState(Model, frozen=True, kw_only=True):
    name: str
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    last_transition_time: datetime
    message: str
    requeue_after_seconds: int | None = None
    retry_count: int | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class PodSetRequest(Model, frozen=True, kw_only=True):
    name: str
    resources: ResourceList = {}


class EvictionCount(Model, frozen=True, kw_only=True):
    reason: str
    underlying_cause: str
    count: int


class SchedulingStats(Model, frozen=True, kw_only=True):
    evictions: tuple[EvictionCount, ...] = ()


class UnhealthyNode(Model, frozen=True, kw_only=True):
    name: str


class WorkloadStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()
    admission: Admission | None = None
    requeue_state: RequeueState | None = None
    reclaimable_pods: tuple[ReclaimablePod, ...] = ()
    admission_checks: tuple[AdmissionCheckState, ...] = ()
    resource_requests: tuple[PodSetRequest, ...] = ()
    accumulated_past_execution_time_seconds: int | None = None
    scheduling_stats: SchedulingStats | None = None
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()


class Workload(Object, frozen=True, kw_only=True):
    kind: ClassVar[str] = "Workload"
    plural: ClassVar[str] = "workloads"
    namespaced: ClassVar[bool] = True

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.status.conditions, kind)

    def holds(self, kind: str) -> bool:
        return holds(self.status.conditions, kind)
