"""The collections that the API server serves, and their paths."""

from typing import NamedTuple, Protocol
from urllib.parse import quote

from kwota.api.meta import KUEUE_VERSION
from kwota.api.queue_policy import POLICY_VERSION


class _Served(Protocol):
    """The class of an API object, one such object, or a kind of job."""

    @property
    def api_version(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def plural(self) -> str: ...


class Resource(NamedTuple):
    """One collection of the API server."""

    api_version: str
    kind: str
    plural: str

    @classmethod
    def of(cls, kind: _Served) -> "Resource":
        return cls(kind.api_version, kind.kind, kind.plural)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        tail = (f"/{quote(name, safe='')}" if name else "") + (f"/{subresource}" if subresource else "")
        return f"{root}{self.api_version}{scope}/{self.plural}{tail}"

    def at(self, key: str, subresource: str = "") -> str:
        """The path of the object whose key is "namespace/name" or "name"."""
        namespace, _, name = key.rpartition("/")
        return self.path(namespace, name, subresource)


ADMISSION_CHECKS = Resource(KUEUE_VERSION, "AdmissionCheck", "admissionchecks")
CLUSTER_QUEUES = Resource(KUEUE_VERSION, "ClusterQueue", "clusterqueues")
COHORTS = Resource(KUEUE_VERSION, "Cohort", "cohorts")
LOCAL_QUEUES = Resource(KUEUE_VERSION, "LocalQueue", "localqueues")
QUEUE_POLICIES = Resource(POLICY_VERSION, "QueuePolicy", "queuepolicies")
QUEUE_SPENDINGS = Resource(POLICY_VERSION, "QueueSpending", "queuespendings")
RESOURCE_FLAVORS = Resource(KUEUE_VERSION, "ResourceFlavor", "resourceflavors")
TOPOLOGIES = Resource(KUEUE_VERSION, "Topology", "topologies")
WORKLOAD_PRIORITY_CLASSES = Resource(KUEUE_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = Resource(KUEUE_VERSION, "Workload", "workloads")

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
EVENTS = Resource("events.k8s.io/v1", "Event", "events")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
SERVICE_MONITORS = Resource("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors")
