"""The kinds of MultiKueue."""

from typing import Annotated, ClassVar, Literal

from kwota.api.fields import EXACTLY_ONE, ClusterName, about, rules, sized
from kwota.api.meta import Conditions, Model, Object

# Not a set, which server-side apply would merge: a cluster that was taken out would stay, and the order counts.
_EACH_ONCE = rules(("self.all(a, self.exists_one(b, a == b))", "must be unique"))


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
    clusters: Annotated[tuple[ClusterName, ...], sized(least=1, most=20), _EACH_ONCE]
    quota_management: Literal["Manual", "Automated"] | None = None


class MultiKueueConfig(Object, frozen=True, kw_only=True):
    """A set of worker clusters for MultiKueue."""

    kind: ClassVar[str] = "MultiKueueConfig"
    plural: ClassVar[str] = "multikueueconfigs"

    spec: MultiKueueConfigSpec | None = None
