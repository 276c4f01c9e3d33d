"""The kinds of MultiKueue and of provisioning requests. Kwota stores them and does not act on them."""

from typing import Annotated, ClassVar, Literal

from kwota.api.fields import EXACTLY_ONE, LabelKey, Message, ObjectName, Text, about, distinct, keyed
from kwota.api.meta import Conditions, Model, Object


class KubeConfigSource(Model, frozen=True, kw_only=True):
    """Where a worker cluster's kubeconfig is kept."""

    location: Text
    location_type: Literal["Secret", "Path"] = "Secret"


class ClusterProfileRef(Model, frozen=True, kw_only=True):
    name: Text


class ClusterSource(Model, frozen=True, kw_only=True):
    """The one way to reach the cluster."""

    kube_config: KubeConfigSource | None = None
    cluster_profile_ref: ClusterProfileRef | None = None


class MultiKueueClusterSpec(Model, frozen=True, kw_only=True):
    cluster_source: Annotated[ClusterSource, EXACTLY_ONE]


class MultiKueueClusterStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()


class MultiKueueCluster(Object, frozen=True, kw_only=True):
    """A worker cluster for MultiKueue. Kwota stores it and does not act on it."""

    kind: ClassVar[str] = "MultiKueueCluster"
    plural: ClassVar[str] = "multikueueclusters"

    spec: MultiKueueClusterSpec | None = None
    status: MultiKueueClusterStatus = MultiKueueClusterStatus()


class MultiKueueConfigSpec(Model, frozen=True, kw_only=True):
    clusters: Annotated[tuple[Text, ...], distinct(least=1, most=20)]
    quota_management: Literal["Manual", "Automated"] | None = None


class MultiKueueConfig(Object, frozen=True, kw_only=True):
    """A set of worker clusters for MultiKueue. Kwota stores it and does not act on it."""

    kind: ClassVar[str] = "MultiKueueConfig"
    plural: ClassVar[str] = "multikueueconfigs"

    spec: MultiKueueConfigSpec | None = None


class RetryStrategy(Model, frozen=True, kw_only=True):
    backoff_limit_count: int = 3
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 1800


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
    """How to ask a cluster autoscaler for nodes. Kwota stores it and does not act on it."""

    kind: ClassVar[str] = "ProvisioningRequestConfig"
    plural: ClassVar[str] = "provisioningrequestconfigs"

    spec: ProvisioningRequestConfigSpec | None = None
