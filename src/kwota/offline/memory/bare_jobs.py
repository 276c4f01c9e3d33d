"""A job that is known only by its Workload: a row of a trace, or a job of any kind from a cluster."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from kwota.api.meta import OwnerReference
from kwota.api.status import admitted_pods, is_on_hold
from kwota.api.unstructured import Doc
from kwota.api.workload import PodSet, Workload
from kwota.jobs.framework.actions import Action, Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import Job
from kwota.jobs.framework.templates import placed, pod_set_infos, template_of
from kwota.jobs.kind import Kind


class PodSetTemplate(NamedTuple):
    """The pods of one pod set, as admission has steered them."""

    name: str
    count_at_once: int
    template: Doc


class Pods(Protocol):
    """All the pods of one job, in place of the operator and the kubelets that would run them."""

    @property
    def active(self) -> int: ...

    @property
    def ready(self) -> int: ...

    def start(self, count: int, templates: Callable[[], list[PodSetTemplate]]) -> None:
        """`templates` is a function because most simulated jobs never need them."""

    def stop(self) -> None: ...


class _NoKind(Kind):
    kind = "job"


_NO_KIND = _NoKind()


class BareJob(Job):
    """The life cycle sees a job with a prebuilt Workload. With no object to patch, it starts and stops pods at once."""

    outcome = None  # whoever plays its pods deletes the Workload when they end
    prebuilt = ""
    queue = ""
    on_hold = False
    running = False

    def __init__(self, workload: Workload, pods: Pods, cluster: ClusterFacts) -> None:
        super().__init__(Target(_NO_KIND, workload.metadata), cluster)
        self.key, self.prebuilt, self.queue = workload.key, workload.metadata.name, workload.spec.queue_name
        self.on_hold = is_on_hold(workload)
        self._pods, self._pod_sets = pods, workload.spec.pod_sets

    @property
    def owners(self) -> list[OwnerReference]:
        return []

    def owns(self, workload: Workload) -> bool:
        return True

    @property
    def leaving(self) -> bool:
        return False

    @property
    def waiting(self) -> bool:
        return not self.running

    @property
    def active(self) -> bool:
        return self._pods.active > 0

    def is_ready(self, workload: Workload) -> bool:
        return self.running and self._pods.ready == self._pods.active

    def pod_sets(self) -> tuple[PodSet, ...]:
        return self._pod_sets

    def fits(self, workload: Workload) -> bool:
        return True

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        return {pods.name: pods.count for pods in workload.status.reclaimable_pods}

    def start(self, workload: Workload) -> list[Action]:
        self._pods.start(admitted_pods(workload), lambda: self._templates(workload))
        self.running = True
        return []

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        if self.running:
            self.running = False
            self._pods.stop()
        return []

    def _templates(self, workload: Workload) -> list[PodSetTemplate]:
        infos = pod_set_infos(workload, self.cluster)
        return [
            PodSetTemplate(each.name, infos[each.name].count, placed(template_of(each), infos[each.name]))
            for each in workload.spec.pod_sets
        ]
