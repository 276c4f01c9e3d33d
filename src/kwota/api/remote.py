"""The kinds of MultiKueue."""

from typing import Annotated, ClassVar, Literal

from kwota.api.fields import EXACTLY_ONE, ClusterName, about, distinct
from kwota.api.meta import Conditions, Model, Object


class KubeConfigSource(Model, frozen=True, kw_only=True):
    """Where a worker cluster's kubeconfig is kept."""

    location: Annotated[str, about(minLength=1, maxLength=256)]
    location_type: Literal["Secret", "Path"] = "Secret"


class ClusterProfileRef(Model, frozen=True, kw_only=True):
    name: ClusterName


class ClusterSource(Model, frozen=True, kw_only=True):
    """The one way to reach the cluster."""

    kube_config: KubeConfigSource | None = None
    cluster_profile_ref: ClusterProfileRef | None = None


class MultiKueueClusterSpec(Model, frozen=True, kw_only=True):
    cluster_source: Annotated[ClusterSource, EXACTLY_ONE]


class MultiKueueClusterStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()


class MultiKueueCluster(Object, frozen=True, kw_only=True):
    """A worker cluster for MultiKueue."""

    kind: ClassVar[str] = "MultiKueueCluster"
    plural: ClassVar[str] = "multikueueclusters"

    spec: MultiKueueClusterSpec | None = None
    status: MultiKueueClusterStatus = MultiKueueClusterStatus()


class MultiKueueConfigSpec(Model, frozen=True, kw_only=True):
    clusters: Annotated[tuple[ClusterName, ...], distinct(least=1, most=20)]
    quota_management: Literal["Manual", "Automated"] | None = None


class MultiKueueConfig(Object, frozen=True, kw_only=True):
    """A set of worker clusters for MultiKueue."""

    kind: ClassVar[str] = "MultiKueueConfig"
    plural: ClassVar[str] = "multikueueconfigs"

    spec: MultiKueueConfigSpec | None = None
