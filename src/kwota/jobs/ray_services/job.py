"""A RayService and its RayClusters.

On every change KubeRay makes a new cluster beside the old. So the webhook suspends each new cluster, and only we start
and stop them. One at a time runs on the service's Workload. One that comes while that runs is an *upgrade
cluster*: it is queued as a job of its own, and stays one.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.provisioning import CONSUMES_REQUEST, PROVISIONING_CLASS
from kwota.api.status import Phase, phase_of
from kwota.api.unstructured import Doc, dig, put
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import Action, DeleteJob, Notify
from kwota.jobs.framework.cluster import CannotQueue, ClusterFacts
from kwota.jobs.framework.lifecycle import reconcile
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.framework.templates import CannotStart, PodSetInfo, is_marked, unmarked, without_update
from kwota.jobs.framework.workloads import cannot_queue
from kwota.jobs.kind import MALFORMED, Role
from kwota.jobs.kinds.ray import RAY_CLUSTER
from kwota.jobs.kinds.rayservice import RAY_SERVICE, replaces_its_cluster, serving_cluster


class ServiceCluster(NamedTuple):
    doc: Doc
    is_upgrade: bool  # it has a Workload of its own


class RayServiceJob(SuspendableJob):
    """Once it has an upgrade cluster, its Workload stands only for the one before, and is put on hold after that."""

    def __init__(self, doc: Doc, clusters: Sequence[ServiceCluster], facts: ClusterFacts) -> None:
        super().__init__(RAY_SERVICE, doc, facts)
        self._clusters = clusters
        self._has_upgrade = any(each.is_upgrade for each in clusters)
        self._carried = [self._carrying(each.doc) for each in clusters if not each.is_upgrade]
        self._started = [each for each in self._carried if not each.halted and not each.leaving]

    def _carrying(self, cluster: Doc) -> SuspendableJob:
        """A cluster that runs on the service's Workload is elastic if the service is."""
        marked = put(cluster, ("metadata", "annotations", keys.ELASTIC), self.metadata.annotations.get(keys.ELASTIC))
        return SuspendableJob(RAY_CLUSTER, marked, self.cluster)

    @property
    def halted(self) -> bool:
        return not self._started if self._has_upgrade else super().halted

    @property
    def running(self) -> bool:
        return bool(self._started) if self._has_upgrade else super().running

    @property
    def waiting(self) -> bool:
        return not self._has_upgrade and super().waiting

    @property
    def active(self) -> bool:
        """The service's own status lags behind its clusters, and does not say which of them serves."""
        if not self._clusters:
            return super().active
        return bool(self._started) or any(each.active and not each.leaving for each in self._carried)

    @property
    def on_hold(self) -> bool:
        return super().on_hold or (self._has_upgrade and not self._started)

    @cached_property
    def elastic_roles(self) -> Sequence[Role]:
        """The autoscaler resizes the cluster. KubeRay does not pass on an edit of the service's own counts."""
        if self._started:
            return self._entitled().elastic_roles
        return () if self.on_hold else super().elastic_roles

    def start(self, workload: Workload) -> list[Action]:
        SuspendableJob(RAY_SERVICE, self._doc, self.cluster).start(workload)  # raises if its cluster could not start
        return super().start(workload)

    def _placement(self, workload: Workload) -> dict[str, PodSetInfo]:
        """Every later cluster copies the service's templates, so what checks add goes only into the cluster."""
        return super()._placement(replace(workload, status=replace(workload.status, admission_checks=())))

    def fits(self, workload: Workload) -> bool:
        """An edit of the service does not change the cluster that runs."""
        return self._entitled().fits(workload) if self._started else super().fits(workload)

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        """Any edit of the service would make KubeRay replace an upgrade cluster too."""
        if not self._has_upgrade:
            return super().stop(workload, reason, message)
        return [action for each in self._started for action in each.suspend_child()]

    def _entitled(self) -> SuspendableJob:
        """The one that may run on the service's Workload, if several were started."""
        serving = serving_cluster(self._doc)
        return max(self._started, key=lambda each: (each.metadata.name == serving, _age_order(each)))

    def plan_cluster(self, doc: Doc, workloads: Sequence[Workload]) -> list[Action]:
        """For one of its clusters that has no Workload. `workloads` are the service's."""
        cluster = self._carrying(doc)
        try:
            return [] if cluster.leaving else self._plan_cluster(cluster, doc, workloads)
        except (CannotQueue, CannotStart, *MALFORMED) as cause:
            return [cannot_queue(cluster, cause)]

    def _plan_cluster(self, cluster: SuspendableJob, doc: Doc, workloads: Sequence[Workload]) -> list[Action]:
        admitted = _admitted(workloads)
        if not cluster.halted:
            may_run = admitted and not self.halted and self._entitled().metadata.uid == cluster.metadata.uid
            return [] if may_run else cluster.suspend_child()
        if self._is_in_the_way(cluster):
            return [
                DeleteJob(cluster.target),
                Notify(self.target, "Deleted", f"Deleted the stopped RayCluster {cluster.metadata.name}"),
            ]
        if self.leaving or super().on_hold or not self._wants(cluster, doc):
            return []
        if self._has_upgrade:
            return self._queue_upgrade(doc, workloads)
        if admitted is None or self.halted:
            return []
        if self._started:
            return self._queue_upgrade(doc, workloads)
        if self.active or self.cluster.job_pods.has_any(admitted):  # the cluster before is still going
            return []
        if cluster.fits(admitted):
            return cluster.start(admitted)
        is_about_to_stop = not super().fits(admitted)
        return [] if is_about_to_stop else self._queue_upgrade(doc, workloads)

    def _is_in_the_way(self, stopped: SuspendableJob) -> bool:
        """KubeRay 1.6 does not switch to a new cluster for as long as the one that last served has no head."""
        is_replaced = any(not other.halted and _age_order(other) > _age_order(stopped) for other in self._present())
        return is_replaced and stopped.metadata.name == serving_cluster(self._doc)

    def _wants(self, cluster: SuspendableJob, doc: Doc) -> bool:
        """Whether KubeRay means to serve from it. It replaces one that it made before the service's admission."""
        if any(_age_order(other) > _age_order(cluster) for other in self._present()):
            return False
        made_since = is_marked(dig(doc, "spec", "headGroupSpec", "template", default={}))
        return made_since or self._has_upgrade or not replaces_its_cluster(self._doc)

    def _present(self) -> list[SuspendableJob]:
        jobs = (SuspendableJob(RAY_CLUSTER, each.doc, self.cluster) for each in self._clusters)
        return [job for job in jobs if not job.leaving]

    def _queue_upgrade(self, doc: Doc, workloads: Sequence[Workload]) -> list[Action]:
        """It has the marks of the service's admission, which its own life cycle then takes off."""
        for role in RAY_CLUSTER.roles(doc):
            doc = put(doc, role.path, _unchecked(unmarked(dig(doc, *role.path)), role.name, workloads))
        upgrade = SuspendableJob(RAY_CLUSTER, doc, self.cluster)
        if upgrade.prebuilt:
            raise CannotQueue("a RayService with a prebuilt Workload cannot have a second cluster")
        return reconcile(upgrade, [])


def _unchecked(template: Doc, pod_set: str, workloads: Sequence[Workload]) -> Doc:
    """An upgrade cluster passes its checks afresh. A service that Kueue started has what they added for the first."""
    checks = (check for workload in workloads for check in workload.status.admission_checks)
    for update in (each for check in checks for each in check.pod_set_updates if each.name == pod_set):
        template = without_update(template, update)
    for key in (CONSUMES_REQUEST, PROVISIONING_CLASS):
        template = put(template, ("metadata", "annotations", key), None)
    return template


def _admitted(workloads: Sequence[Workload]) -> Workload | None:
    kept = (each for each in workloads if not each.metadata.deletion_timestamp)
    return next((each for each in kept if phase_of(each) is Phase.ADMITTED), None)


def _age_order(cluster: SuspendableJob) -> str:
    """Greater for a younger one. Those of one second tie."""
    return str(cluster.metadata.creation_timestamp)
