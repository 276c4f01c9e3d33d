"""The collections that the API server serves, and their paths."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        tail = (f"/{quote(name, safe='')}" if name else "") + (f"/{subresource}" if subresource else "")
        return f"{root}{self.api_version}{scope}/{self.plural}{tail}"

    def at(self, key: str, subresource: str = "") -> str:
        """The path of the object whose key is "namespace/name" or "name"."""
        namespace, _, name = key.rpartition("/")
        return self.path(namespace, name, subresource)


_KUEUE = "kueue.x-k8s.io/v1beta2"
ADMISSION_CHECKS = Resource(_KUEUE, "AdmissionCheck", "admissionchecks")
CLUSTER_QUEUES = Resource(_KUEUE, "ClusterQueue", "clusterqueues")
COHORTS = Resource(_KUEUE, "Cohort", "cohorts")
LOCAL_QUEUES = Resource(_KUEUE, "LocalQueue", "localqueues")
RESOURCE_FLAVORS = Resource(_KUEUE, "ResourceFlavor", "resourceflavors")
TOPOLOGIES = Resource(_KUEUE, "Topology", "topologies")
WORKLOAD_PRIORITY_CLASSES = Resource(_KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = Resource(_KUEUE, "Workload", "workloads")

EVENTS = Resource("events.k8s.io/v1", "Event", "events")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
