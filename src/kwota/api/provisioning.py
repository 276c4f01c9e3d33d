"""Asking a cluster autoscaler for nodes: the administrator's settings, and what Kwota reads of its own requests."""

from typing import Annotated, ClassVar, Literal

from kwota.api.fields import Int32, LabelKey, Message, ObjectName, about, distinct, keyed
from kwota.api.meta import Model, Object

# The autoscaler's annotations, on the pods that a request was made for.
CONSUMES_REQUEST = "autoscaling.x-k8s.io/consume-provisioning-request"
PROVISIONING_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"

# The autoscaler's conditions.
PROVISIONED = "Provisioned"
FAILED = "Failed"
BOOKING_EXPIRED = "BookingExpired"
CAPACITY_REVOKED = "CapacityRevoked"


class RetryStrategy(Model, frozen=True, kw_only=True):
    """How often a request that fails is made again, and how long the job waits in between."""

    backoff_limit_count: Int32 = 3
    backoff_base_seconds: Int32 = 60
    backoff_max_seconds: Int32 = 1800


class ProvisionedNodeLabel(Model, frozen=True, kw_only=True):
    key: LabelKey
    value_from_provisioning_class_detail: Annotated[Message, about(minLength=1)]


class ProvisionedUpdates(Model, frozen=True, kw_only=True):
    node_selector: Annotated[tuple[ProvisionedNodeLabel, ...], keyed("key", most=8)] = ()


class ProvisioningRequestConfigSpec(Model, frozen=True, kw_only=True):
    provisioning_class_name: ObjectName
    parameters: Annotated[dict[str, Annotated[str, about(maxLength=255)]], about(maxProperties=100)] = {}
    managed_resources: Annotated[tuple[str, ...], distinct(most=100)] = ()
    retry_strategy: Annotated[RetryStrategy, about(default={})] = RetryStrategy()
    pod_set_updates: ProvisionedUpdates | None = None
    pod_set_merge_policy: Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None = None


class ProvisioningRequestConfig(Object, frozen=True, kw_only=True):
    """How to ask a cluster autoscaler for nodes."""

    kind: ClassVar[str] = "ProvisioningRequestConfig"
    plural: ClassVar[str] = "provisioningrequestconfigs"

    spec: ProvisioningRequestConfigSpec | None = None


class RequestSpec(Model, frozen=True, kw_only=True):
    provisioning_class_name: str = ""
    parameters: dict[str, str] = {}


class RequestCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str
    message: str = ""


class RequestStatus(Model, frozen=True, kw_only=True):
    conditions: tuple[RequestCondition, ...] = ()
    provisioning_class_details: dict[str, str] | None = None  # the autoscaler's client sends null for none


class ProvisioningRequest(Object, frozen=True, kw_only=True):
    """Asks for the nodes of some pods, all at once. Its CRD comes with the autoscaler, and its spec is immutable."""

    api_version: ClassVar[str] = "autoscaling.x-k8s.io/v1"
    kind: ClassVar[str] = "ProvisioningRequest"
    plural: ClassVar[str] = "provisioningrequests"
    namespaced: ClassVar[bool] = True

    spec: RequestSpec = RequestSpec()
    status: RequestStatus = RequestStatus()

    def holds(self, kind: str) -> bool:
        return any(each.type == kind and each.status == "True" for each in self.status.conditions)

    def message(self, kind: str) -> str:
        return next((each.message for each in self.status.conditions if each.type == kind), "")


class PodTemplateObject(Object, frozen=True, kw_only=True):
    """Shows the autoscaler the pods of a request. Only its metadata is ever read."""

    api_version: ClassVar[str] = "v1"
    kind: ClassVar[str] = "PodTemplate"
    plural: ClassVar[str] = "podtemplates"
    namespaced: ClassVar[bool] = True
