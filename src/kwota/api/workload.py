"""A Workload: what one job asks for, and what it has been given."""

import zlib
from datetime import datetime
from typing import Annotated, ClassVar, Literal

import msgspec

from kwota.api import keys
from kwota.api.fields import (
    ATOMIC,
    EXACTLY_ONE,
    ClusterName,
    Count,
    DnsLabel,
    Int32,
    Message,
    ObjectName,
    Positive,
    ShortText,
    Text,
    about,
    keyed,
    sized,
)
from kwota.api.meta import Condition, Conditions, Model, Object, OwnerReference, without_nulls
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


_template_decoder = msgspec.json.Decoder(PodTemplate)
_LONGEST_PLAIN = 1024
_ZLIB_HEADER = b"\x78\x01"
# Only lengths are checked here. The API server would run a pattern on every status write.
_LabelName = Annotated[str, about(maxLength=317)]
_Cause = Annotated[str, about(maxLength=316)]


class SliceConstraint(Model, frozen=True, kw_only=True):
    topology: Annotated[ShortText, about(minLength=1)]
    size: Positive


class TopologyRequest(Model, frozen=True, kw_only=True):
    """How close together the pods must be, by the node labels of a Topology."""

    required: ShortText | None = None
    preferred: ShortText | None = None
    unconstrained: bool | None = None
    pod_index_label: _LabelName | None = None
    sub_group_index_label: _LabelName | None = None
    sub_group_count: int | None = None
    pod_set_group_name: Annotated[str, about(maxLength=256)] | None = None
    pod_set_slice_required_topology: ShortText | None = None
    pod_set_slice_size: int | None = None
    podset_slice_required_topology_constraints: Annotated[tuple[SliceConstraint, ...], sized(most=3)] = ()


def packed(template: bytes) -> msgspec.Raw:
    """A long template is compressed. That is no JSON, so it cannot be written anywhere by mistake."""
    return msgspec.Raw(zlib.compress(template, level=1) if len(template) > _LONGEST_PLAIN else template)


def unpacked(template: bytes) -> bytes:
    return zlib.decompress(template) if template.startswith(_ZLIB_HEADER) else template


class PodSet(Model, frozen=True, kw_only=True):
    """Pods that are all alike."""

    name: DnsLabel = "main"
    template: msgspec.Raw
    count: Count = 1
    min_count: Annotated[Positive | None, about("The fewest pods that it may be admitted with.")] = None
    topology_request: TopologyRequest | None = None

    @property
    def template_json(self) -> bytes:
        return unpacked(bytes(self.template))

    def read_template(self) -> PodTemplate:
        """Raises msgspec.ValidationError if the template, which the API server leaves unchecked, is malformed."""
        try:
            return _template_decoder.decode(self.template_json)
        except msgspec.ValidationError:  # nor does it prune the template's nulls
            return msgspec.convert(without_nulls(msgspec.json.decode(self.template_json)), PodTemplate)


class PriorityClassRef(Model, frozen=True, kw_only=True):
    """The class that the priority came from."""

    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: ObjectName


class PreemptionGate(Model, frozen=True, kw_only=True):
    """Kwota stores it and does not act on it."""

    name: Annotated[ShortText, about(minLength=1)]


class WorkloadSpec(Model, frozen=True, kw_only=True):
    pod_sets: Annotated[tuple[PodSet, ...], sized(least=1, most=18)]
    queue_name: Annotated[ObjectName, about("A LocalQueue in the same namespace.")] = ""
    priority_class_ref: PriorityClassRef | None = None
    priority: Annotated[Int32 | None, about("Higher goes first.")] = None
    active: Annotated[bool, about("False evicts it and keeps it out of the queue.")] = True
    maximum_execution_time_seconds: Annotated[Positive | None, about("Deactivate it after running this long.")] = None
    preemption_gates: Annotated[tuple[PreemptionGate, ...], keyed("name", most=8)] = ()


class IndividualValues(Model, frozen=True, kw_only=True):
    """One value for each domain: prefix, root and suffix joined."""

    prefix: ShortText | None = None
    suffix: ShortText | None = None
    roots: Annotated[tuple[ShortText, ...], sized(least=1, most=100_000)]


class LevelValues(Model, frozen=True, kw_only=True):
    universal: ShortText | None = None
    individual: IndividualValues | None = None


class PodCounts(Model, frozen=True, kw_only=True):
    universal: Positive | None = None
    individual: Annotated[tuple[Positive, ...], sized(least=1, most=100_000)] = ()


class TopologySlice(Model, frozen=True, kw_only=True):
    domain_count: Positive
    values_per_level: Annotated[tuple[Annotated[LevelValues, EXACTLY_ONE], ...], sized(least=1, most=16)]
    pod_counts: Annotated[PodCounts, EXACTLY_ONE]


class TopologyAssignment(Model, frozen=True, kw_only=True):
    """How many pods go to each domain, in order of rank."""

    levels: Annotated[tuple[_LabelName, ...], sized(least=1, most=16)]
    slices: Annotated[tuple[TopologySlice, ...], sized(most=1000)]


class PodSetAssignment(Model, frozen=True, kw_only=True):
    name: Annotated[DnsLabel, about(default="main")]
    flavors: dict[str, ObjectName] = {}
    resource_usage: ResourceList = {}
    count: Count | None = None
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: Literal["Pending", "Ready"] | None = None


class Admission(Model, frozen=True, kw_only=True):
    """The quota that it holds."""

    cluster_queue: ObjectName
    pod_set_assignments: Annotated[tuple[PodSetAssignment, ...], keyed("name", most=18)]


class RequeueState(Model, frozen=True, kw_only=True):
    """How often it has backed off, and when the present back-off ends."""

    count: Count | None = None
    requeue_at: datetime | None = None


class ReclaimablePod(Model, frozen=True, kw_only=True):
    """Pods of a pod set that are done, whose quota is free again."""

    name: DnsLabel
    count: Count


class PodSetUpdate(Model, frozen=True, kw_only=True):
    """What a check adds to the pods when they start."""

    name: DnsLabel
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: Annotated[tuple[Toleration, ...], sized(most=8)] = ()


class AdmissionCheckState(Model, frozen=True, kw_only=True):
    name: Text
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    last_transition_time: datetime
    message: Message
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None
    pod_set_updates: Annotated[tuple[PodSetUpdate, ...], sized(most=18)] = ()


class PodSetRequest(Model, frozen=True, kw_only=True):
    """What a waiting pod set would be charged."""

    name: DnsLabel
    resources: ResourceList = {}


class EvictionCount(Model, frozen=True, kw_only=True):
    reason: _Cause
    underlying_cause: _Cause
    count: Count


class SchedulingStats(Model, frozen=True, kw_only=True):
    evictions: Annotated[tuple[EvictionCount, ...], keyed("reason", "underlyingCause", most=256)] = ()


class UnhealthyNode(Model, frozen=True, kw_only=True):
    name: ShortText


class PreemptionGateState(Model, frozen=True, kw_only=True):
    name: Annotated[ShortText, about(minLength=1)]
    position: Literal["Closed", "Open"]
    last_transition_time: datetime


class WorkloadStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()
    admission: Annotated[Admission | None, ATOMIC] = None
    requeue_state: RequeueState | None = None
    reclaimable_pods: Annotated[tuple[ReclaimablePod, ...], keyed("name", most=18)] = ()
    admission_checks: Annotated[tuple[AdmissionCheckState, ...], keyed("name", most=64)] = ()
    resource_requests: Annotated[tuple[PodSetRequest, ...], sized(most=18)] = ()
    accumulated_past_execution_time_seconds: int | None = None
    scheduling_stats: Annotated[SchedulingStats | None, ATOMIC] = None
    unhealthy_nodes: Annotated[tuple[UnhealthyNode, ...], keyed("name", most=8)] = ()
    preemption_gates: Annotated[tuple[PreemptionGateState, ...], keyed("name", most=8)] = ()
    cluster_name: ClusterName | None = None
    nominated_cluster_names: Annotated[tuple[ClusterName, ...], sized(most=20)] = ()


class Workload(Object, frozen=True, kw_only=True):
    """What one job asks for, and what it has been given."""

    kind: ClassVar[str] = "Workload"
    plural: ClassVar[str] = "workloads"
    namespaced: ClassVar[bool] = True

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def job_owner(self) -> OwnerReference | None:
        """None for the Workload of a pod group, and for one made by hand."""
        meta = self.metadata
        return meta.controller or next((each for each in meta.owner_references if each.kind != "Pod"), None)

    @property
    def job_key(self) -> str:
        """Users know a Workload by its job's namespace and name. A pod group's has the group's name."""
        meta, owner = self.metadata, self.job_owner
        if owner and (number := meta.annotations.get(keys.COMPONENT_INDEX)):  # as the group's leader is called
            return f"{meta.namespace}/{owner.name}-{number}"
        return f"{meta.namespace}/{owner.name if owner else meta.name}"

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None

    def holds(self, kind: str) -> bool:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition.status == "True"
        return False
