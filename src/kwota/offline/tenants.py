"""The jobs that live in a `World`, each standing in for the controller that would run its pods on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from kwota.api.reports import JobFinished, JobStopped, PodsReadiness
from kwota.api.unstructured import Doc, dig, patched
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, Workload
from kwota.jobs.framework.actions import Action
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.lifecycle import reconcile
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.framework.templates import CannotStart, placed, pod_set_infos, template_of
from kwota.jobs.kind import Outcome
from kwota.jobs.kinds.batch import JOB, pods_at_once


class PodSetTemplate(NamedTuple):
    """The pods of one pod set, as admission has steered them."""

    name: str
    count_at_once: int
    template: Doc


class Pods(Protocol):
    """All the pods of one job. When they change by themselves, the job must be `touch`ed."""

    outcome: Outcome | None

    @property
    def active(self) -> int: ...

    @property
    def ready(self) -> int: ...

    @property
    def succeeded(self) -> int: ...

    def start(self, count: int, groups: Callable[[], list[PodSetTemplate]]) -> None:
        """`groups` is a function because most simulated jobs never need their templates."""

    def stop(self) -> None: ...


class Tenant(ABC):
    def __init__(self, pods: Pods, workload: Workload | None) -> None:
        self.pods = pods
        self.workload = workload
        self.started = False
        self.warning = ""  # the life cycle's latest

    @abstractmethod
    def reconcile(self, cluster: ClusterFacts) -> Sequence[Action]: ...

    def patch(self, patch: Doc) -> None:
        raise NotImplementedError

    def hindrance(self) -> str:
        """Why it is not running, in the words of the engine or the life cycle."""
        workload = self.workload
        if workload is None:
            return self.warning or "It is suspended and names no queue, so nothing starts it"
        if (finished := workload.condition(FINISHED)) and finished.holds:
            return finished.message
        if not workload.spec.active and (evicted := workload.condition(EVICTED)):
            return evicted.message
        unanswered = [check.name for check in workload.status.admission_checks if check.state != "Ready"]
        if workload.status.admission and unanswered:
            return f"It waits for AdmissionCheck {', '.join(unanswered)}, which only a cluster can answer"
        reserved = workload.condition(QUOTA_RESERVED)
        return self.warning or (reserved.message if reserved else "The engine has not come to it")


class JobTenant(Tenant):
    """A batch/v1 Job. The life cycle edits it, and its pods follow `spec.suspend`."""

    def __init__(self, doc: Doc, pods: Pods) -> None:
        super().__init__(pods, None)
        self.doc = doc

    def reconcile(self, cluster: ClusterFacts) -> Sequence[Action]:
        self._follow_spec()
        pods = self.pods
        doc = self.doc | {"status": {"active": pods.active, "ready": pods.ready, "succeeded": pods.succeeded}}
        return reconcile(SuspendableJob(JOB, doc, cluster), [self.workload] if self.workload else [])

    def patch(self, patch: Doc) -> None:
        self.doc = patched(self.doc, patch)

    def _follow_spec(self) -> None:
        spec = self.doc["spec"]
        if self.started == bool(dig(spec, "suspend")):
            self.started = not self.started
            if self.started:
                count = pods_at_once(spec)
                self.pods.start(count, lambda: [PodSetTemplate("main", count, spec["template"])])
            else:
                self.pods.stop()


class WorkloadTenant(Tenant):
    """A job known only by its Workload: a row of a trace, or a job of any kind from a cluster.

    The life cycle has no object to edit, so this does what is expected of such a Workload's own controller.
    """

    def reconcile(self, cluster: ClusterFacts) -> Sequence[Action]:
        workload = self.workload
        if workload is None or (admission := workload.status.admission) is None:
            return ()
        if workload.holds(EVICTED):
            if self.started:
                self.started = False
                self.pods.stop()
            return [JobStopped(workload.key)]
        if not self.started and workload.holds(ADMITTED):
            count = sum(1 if each.count is None else each.count for each in admission.pod_set_assignments)
            try:
                self.pods.start(count, lambda: _groups(workload, cluster))
            except CannotStart as conflict:
                return [JobFinished(workload.key, "FailedToStart", str(conflict))]
            self.started = True
        ready = self.started and self.pods.ready == self.pods.active
        if cluster.config.wait_for_pods_ready and ready != workload.holds(PODS_READY):
            return [PodsReadiness(workload.key, ready)]
        return ()


def _groups(workload: Workload, cluster: ClusterFacts) -> list[PodSetTemplate]:
    where = pod_set_infos(workload, cluster)
    return [
        PodSetTemplate(each.name, where[each.name].count, placed(template_of(each), where[each.name]))
        for each in workload.spec.pod_sets
    ]
