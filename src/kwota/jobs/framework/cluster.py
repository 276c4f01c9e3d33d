"""What the life cycle needs to know of the cluster, beside the job and its Workloads."""

from kwota.api import keys
from kwota.api.cluster import Namespace, PriorityClass
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queues import AdmissionCheck, ResourceFlavor, WorkloadPriorityClass
from kwota.api.runtimes import Runtime
from kwota.api.users import UserRecords
from kwota.api.workload import PriorityClassRef, Workload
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

    def __init__(self, config: Configuration, users: UserRecords | None = None, *, dispatches: bool = False) -> None:
        """`dispatches` says that the driver also carries out the rules of MultiKueue."""
        self.dispatches, self._multikueue_checks = dispatches, set[str]()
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
            case AdmissionCheck() if obj.spec.controller_name == keys.MULTIKUEUE_CONTROLLER:
                self._multikueue_checks.add(obj.key)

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
            case AdmissionCheck():
                self._multikueue_checks.discard(obj.key)

    def is_on_a_worker(self, workload: Workload) -> bool:
        """Its pods may run there until MultiKueue takes the worker's name off it."""
        return self.dispatches and workload.status.cluster_name is not None

    def is_admitted_for_a_worker(self, workload: Workload) -> bool:
        """So none of its pods may start here, not even once it has left that worker."""
        passed = (check.name for check in workload.status.admission_checks if check.state == "Ready")
        return self.is_on_a_worker(workload) or (self.dispatches and not self._multikueue_checks.isdisjoint(passed))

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
