"""The parts of a pod that Kwota reads, and what a pod requests."""

from datetime import datetime
from typing import ClassVar

import msgspec

from kwota.api.meta import Model, Object
from kwota.api.quantity import Amounts, ResourceList, amounts_of, parse_quantity
from kwota.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Toleration
from kwota.api.volumes import Volume


class Resources(Model, frozen=True, kw_only=True):
    requests: ResourceList = {}
    limits: ResourceList = {}


class ContainerPort(Model, frozen=True, kw_only=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Model, frozen=True, kw_only=True):
    action: str = ""


class Container(Model, frozen=True, kw_only=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    ports: tuple[ContainerPort, ...] = ()


class NodePreference(Model, frozen=True, kw_only=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Model, frozen=True, kw_only=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[NodePreference, ...] = ()


class PodAffinityTerm(Model, frozen=True, kw_only=True):
    """The API server folds `matchLabelKeys` and `mismatchLabelKeys` into the label selector."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Model, frozen=True, kw_only=True):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()


class Affinity(Model, frozen=True, kw_only=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Model, frozen=True, kw_only=True):
    when_unsatisfiable: str = "DoNotSchedule"


class SchedulingGroup(Model, frozen=True, kw_only=True):
    pod_group_name: str = ""


class SchedulingGate(Model, frozen=True, kw_only=True):
    name: str


class PodResourceClaim(Model, frozen=True, kw_only=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Model, frozen=True, kw_only=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: ResourceList | None = None
    runtime_class_name: str = ""
    priority_class_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduler_name: str = ""
    priority: int | None = None
    host_network: bool = False
    host_users: bool | None = None
    volumes: tuple[Volume, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_group: SchedulingGroup | None = None

    @property
    def required_node_affinity(self) -> NodeSelector | None:
        if self.affinity and self.affinity.node_affinity:
            return self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        return None


class TemplateMeta(Model, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Model, frozen=True, kw_only=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: PodSpec = PodSpec()


class PodCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class ContainerStatus(Model, frozen=True, kw_only=True):
    name: str = ""
    allocated_resources: ResourceList = {}
    resources: Resources = Resources()


class PodClaimStatus(Model, frozen=True, kw_only=True):
    name: str
    resource_claim_name: str = ""


class PodStatus(Model, frozen=True, kw_only=True):
    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    nominated_node_name: str = ""
    allocated_resources: ResourceList = {}
    resources: Resources = Resources()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def condition(self, kind: str) -> PodCondition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class Pod(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "Pod"
    plural: ClassVar[str] = "pods"
    namespaced: ClassVar[bool] = True

    spec: PodSpec
    status: PodStatus = PodStatus()


def container_requests(container: Container, defaults: ResourceList) -> Amounts:
    """As the API server fills them in: a limit stands in for a missing request before any LimitRange default does."""
    return amounts_of(defaults | container.resources.limits | container.resources.requests)


def pod_requests(spec: PodSpec, defaults: ResourceList | None = None) -> Amounts:
    """What a node must have free for the pod. `defaults` are its namespace's default requests for a container."""
    defaults = defaults or {}
    total: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        requests = container_requests(container, defaults)
        if container.restart_policy == "Always":  # a sidecar runs beside all that starts after it
            _add(total, requests)
        else:
            for resource, amount in requests.items():
                peak[resource] = max(peak.get(resource, 0), total.get(resource, 0) + amount)
    for container in spec.containers:
        _add(total, container_requests(container, defaults))
    for resource, amount in peak.items():
        total[resource] = max(total.get(resource, 0), amount)
    if spec.resources:
        total.update(_pod_level_requests(spec, spec.resources))
    if spec.overhead:
        _add(total, amounts_of(spec.overhead))
    return total


def held_requests(pod: Pod) -> Amounts:
    """What a bound pod takes of its node. While it is being resized, that is the larger of its two sizes."""
    statuses = {status.name: status for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    if not statuses and not pod.spec.resources:
        return pod_requests(pod.spec)
    resize = pod.status.condition("PodResizePending")
    refused = resize is not None and resize.reason == "Infeasible"  # the kubelet will never grant the size in the spec

    def largest(asked: ResourceList, status: ContainerStatus | PodStatus) -> ResourceList:
        granted = (*status.allocated_resources.items(), *status.resources.requests.items())
        requests = {} if refused and granted else dict(asked)
        for resource, quantity in granted:
            requests[resource] = max(requests.get(resource, 0), quantity, key=parse_quantity)
        return requests

    def at_its_largest(container: Container) -> Container:
        asked = container.resources.limits | container.resources.requests
        requests = largest(asked, statuses.get(container.name, ContainerStatus()))
        return Container(resources=Resources(requests=requests), restart_policy=container.restart_policy)

    containers = tuple(map(at_its_largest, pod.spec.containers))
    init_containers = tuple(map(at_its_largest, pod.spec.init_containers))
    spec = msgspec.structs.replace(pod.spec, containers=containers, init_containers=init_containers)
    if own := spec.resources:  # the pod's status also sums up resources that only its containers state
        sizes = own.requests | largest(own.requests, pod.status)
        held = Resources(requests={resource: sizes[resource] for resource in own.requests}, limits=own.limits)
        spec = msgspec.structs.replace(spec, resources=held)
    return pod_requests(spec)


def _pod_level_requests(spec: PodSpec, resources: Resources) -> Amounts:
    """A pod's limit stands in for its request unless its containers state that resource. Huge pages always do."""
    stated = {
        resource
        for container in (*spec.containers, *spec.init_containers)
        for resource in container.resources.limits | container.resources.requests
        if not resource.startswith("hugepages-")
    }
    limits = {resource: limit for resource, limit in resources.limits.items() if resource not in stated}
    return amounts_of(limits | resources.requests)


def _add(total: Amounts, more: Amounts) -> None:
    for resource, amount in more.items():
        total[resource] = total.get(resource, 0) + amount
