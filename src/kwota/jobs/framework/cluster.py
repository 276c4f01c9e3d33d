"""What the life cycle needs to know of the cluster, beside the job and its Workloads."""

from kwota.api.cluster import Namespace, PriorityClass
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queues import ResourceFlavor, WorkloadPriorityClass
from kwota.api.runtimes import Runtime
from kwota.api.users import UserRecords
from kwota.api.workload import PriorityClassRef
from kwota.jobs.framework.job_pods import JobPodIndex


class CannotQueue(Exception):
    """The job cannot go on until somebody changes it or the cluster. The message says what is missing."""


class MissingObject(CannotQueue):
    """The job names an object that does not exist."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(f"{kind} {name!r} does not exist")
        self.kind = kind


class ClusterFacts:
    """The Configuration, namespaces, flavors, priority classes, runtimes and started jobs' pods, as last observed."""

    def __init__(self, config: Configuration, users: UserRecords | None = None) -> None:
        self.config, self.users = config, users or UserRecords()
        self.namespaces: dict[str, Namespace] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.runtimes: dict[tuple[str, str], Runtime] = {}  # by kind and key
        self.job_pods = JobPodIndex()
        self._workload_classes: dict[str, WorkloadPriorityClass] = {}
        self._pod_classes: dict[str, PriorityClass] = {}

    def observe(self, obj: Object) -> None:
        """Take note of an object. Kinds that jobs do not depend on are passed over."""
        match obj:
            case Namespace():
                self.namespaces[obj.key] = obj
            case ResourceFlavor():
                self.flavors[obj.key] = obj
            case WorkloadPriorityClass():
                self._workload_classes[obj.key] = obj
            case PriorityClass():
                self._pod_classes[obj.key] = obj
            case Runtime():
                self.runtimes[obj.kind, obj.key] = obj

    def forget(self, obj: Object) -> None:
        match obj:
            case Namespace():
                self.namespaces.pop(obj.key, None)
            case ResourceFlavor():
                self.flavors.pop(obj.key, None)
            case WorkloadPriorityClass():
                self._workload_classes.pop(obj.key, None)
            case PriorityClass():
                self._pod_classes.pop(obj.key, None)
            case Runtime():
                self.runtimes.pop((obj.kind, obj.key), None)

    def manages_namespace(self, name: str) -> bool:
        labels = self.namespaces[name].metadata.labels if name in self.namespaces else {}
        return self.config.managed_jobs_namespace_selector.matches({**labels, "kubernetes.io/metadata.name": name})

    def workload_priority(self, name: str) -> tuple[PriorityClassRef, int]:
        if name not in self._workload_classes:
            raise MissingObject("WorkloadPriorityClass", name)
        reference = PriorityClassRef(group="kueue.x-k8s.io", kind="WorkloadPriorityClass", name=name)
        return reference, self._workload_classes[name].value

    def pod_priority(self, name: str) -> tuple[PriorityClassRef | None, int]:
        """Without a name: the lowest global default, which is the one the API server would give the pods."""
        if not name:
            defaults = [(found.value, found.key) for found in self._pod_classes.values() if found.global_default]
            if not defaults:
                return None, 0
            name = min(defaults)[1]
        if name not in self._pod_classes:
            raise MissingObject("PriorityClass", name)
        reference = PriorityClassRef(group="scheduling.k8s.io", kind="PriorityClass", name=name)
        return reference, self._pod_classes[name].value
