"""The parts that Kwota reads of Kubernetes' own kinds, pods and jobs aside."""

from datetime import datetime
from typing import ClassVar

from kwota.api.meta import Model, Object
from kwota.api.quantity import ResourceList
from kwota.api.selectors import Taint


class Namespace(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "Namespace"
    plural: ClassVar[str] = "namespaces"


class LimitRangeItem(Model, frozen=True, kw_only=True):
    type: str
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}


class LimitRangeSpec(Model, frozen=True, kw_only=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "LimitRange"
    plural: ClassVar[str] = "limitranges"
    namespaced: ClassVar[bool] = True

    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Model, frozen=True, kw_only=True):
    pod_fixed: ResourceList = {}


class RuntimeClass(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "node.k8s.io/v1"
    kind: ClassVar[str] = "RuntimeClass"
    plural: ClassVar[str] = "runtimeclasses"

    overhead: Overhead = Overhead()


class PriorityClass(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "scheduling.k8s.io/v1"
    kind: ClassVar[str] = "PriorityClass"
    plural: ClassVar[str] = "priorityclasses"

    value: int = 0
    global_default: bool = False


class NodeSpec(Model, frozen=True, kw_only=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str
    last_transition_time: datetime | None = None


class NodeStatus(Model, frozen=True, kw_only=True):
    allocatable: ResourceList = {}
    conditions: tuple[NodeCondition, ...] = ()


class Node(Object, frozen=True, kw_only=True):
    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "Node"
    plural: ClassVar[str] = "nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
