"""Which RayClusters and Workloads each RayService has."""

from collections.abc import Mapping

from kwota.api.meta import ObjectMeta
from kwota.api.status import Phase, phase_of
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import Action
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import LONE_WORKLOAD, JobKey, ReverseIndex, Stored
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.ray import RAY_CLUSTER
from kwota.jobs.kinds.rayservice import RAY_SERVICE, cleans_up_redis
from kwota.jobs.ray_services.job import RayServiceJob, ServiceCluster


class ServiceDirectory:
    """A part of the `Directory`, whose indexes of `children` and `controlled` Workloads it reads."""

    def __init__(
        self,
        cluster: ClusterFacts,
        objects: Mapping[Kind, Mapping[str, Stored]],
        workloads: Mapping[str, Workload],
        children: ReverseIndex[str, JobKey],
        controlled: ReverseIndex[str, str],
    ) -> None:
        self._cluster, self._objects, self._workloads = cluster, objects, workloads
        self._children, self._controlled = children, controlled

    def concerned_by(self, kind: Kind, *versions: Stored | None) -> list[JobKey]:
        """A service, its clusters and its Workloads each depend on all the others."""
        job_keys: list[JobKey] = []
        for stored in filter(None, versions):
            if kind is RAY_SERVICE:
                job_keys += self._children[stored.uid]
            elif self.is_cluster_of_a_service(kind, stored) and (service := stored.controller):
                job_keys.append(JobKey(RAY_SERVICE.framework, f"{stored.namespace}/{service.name}"))
                job_keys += self._children[service.uid]
                job_keys += (JobKey(LONE_WORKLOAD, key) for key in self._controlled[service.uid])
        return job_keys

    def is_cluster_of_a_service(self, kind: Kind, stored: Stored) -> bool:
        maker = stored.controller
        return bool(kind is RAY_CLUSTER and maker and RAY_SERVICE in self._objects and RAY_SERVICE.is_target_of(maker))

    def job(self, service: Stored) -> RayServiceJob:
        return RayServiceJob(service.read(), self._clusters_of(service.uid), self._cluster)

    def plan_cluster(self, cluster: Stored, owner: ObjectMeta) -> list[Action]:
        """For one that has no Workload of its own."""
        stored = self._objects[RAY_SERVICE].get(f"{owner.namespace}/{owner.name}")
        if stored is None or stored.uid != owner.uid:  # its arrival brings the cluster back
            return []
        service = self.job(stored)
        return service.plan_cluster(cluster.read(), self._workloads_of(stored.uid)) if service.managed else []

    def awaits_cleanup(self, kind: Kind, uid: str) -> bool:
        """Whether a deleted service has a cluster left whose Redis clean-up needs the service's quota."""
        if kind is not RAY_SERVICE or not self._cluster.config.enabled("DeferRayServiceFinalizationForRedisCleanup"):
            return False
        admitted = any(phase_of(workload) is Phase.ADMITTED for workload in self._workloads_of(uid))
        return admitted and any(cleans_up_redis(each.doc) and not each.is_upgrade for each in self._clusters_of(uid))

    def _workloads_of(self, uid: str) -> list[Workload]:
        return [self._workloads[key] for key in self._controlled[uid]]

    def _clusters_of(self, uid: str) -> list[ServiceCluster]:
        children = (child for child in self._children[uid] if child.sort == RAY_CLUSTER.framework)
        stored = filter(None, (self._objects[RAY_CLUSTER].get(child.key) for child in children))
        return [ServiceCluster(each.read(), bool(self._controlled[each.uid])) for each in stored]
