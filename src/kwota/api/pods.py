"""The parts of a pod that Kwota reads, and what a pod requests."""

from typing import ClassVar

from kwota.api.meta import Model, Object
from kwota.api.quantity import Amounts, ResourceList, amounts_of
from kwota.api.selectors import NodeSelector, Toleration


class Resources(Model, frozen=True, kw_only=True):
    requests: ResourceList = {}
    limits: ResourceList = {}


class Container(Model, frozen=True, kw_only=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class NodeAffinity(Model, frozen=True, kw_only=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(Model, frozen=True, kw_only=True):
    node_affinity: NodeAffinity | None = None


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


class PodStatus(Model, frozen=True, kw_only=True):
    phase: str = ""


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
