"""The operators of the one-cluster simulation, at work on the copies that a manager has made."""

import dataclasses

from tests.cluster import gated_kinds, suspended_kinds
from tests.cluster.elastic import ElasticJob, ElasticRayCluster
from tests.cluster.layered_kinds import LeaderWorkerSet
from tests.cluster.operators import slot_of
from tests.cluster.reading import is_deleted, name_of


class OnAWorker:
    """It goes by its stored object, and by the pods that it owns. An earlier copy had the same name."""

    @property
    def pods(self):
        return [pod for pod in self.server.pods(self.name) if owner_uid(pod) == self.uid]

    def work(self):
        if self.doc is None:
            del self.server.operators[self.uid]
            return
        self.is_deleted, spec = is_deleted(self.doc), self.doc["spec"]
        if isinstance(self, ElasticJob):
            self._parallelism = spec["parallelism"]
        elif isinstance(self, ElasticRayCluster):
            self.roles["workers"] = spec["workerGroupSpecs"][0]["replicas"], self.roles["workers"][1]
        elif isinstance(self, LeaderWorkerSet):
            self._replicas = spec["replicas"]
        super().work()

    def make_pod(self, slot, template):
        if not (self.keeps_names and self.server.find("Pod", f"{self.name}-{slot[1]}")):
            super().make_pod(slot, template)


class PodGroup(gated_kinds.PodGroup):
    """Its owner knows only what the manager's pods show."""

    def work(self):
        self.done |= {slot_of(pod) for pod in self.pods if pod["status"]["phase"] == "Succeeded"}
        super().work()


Pod, StatefulSet, Job = gated_kinds.Pod, gated_kinds.StatefulSet, suspended_kinds.Job
_COPIED = (
    Job,
    ElasticJob,
    ElasticRayCluster,
    suspended_kinds.JobSet,
    suspended_kinds.PyTorchJob,
    StatefulSet,
    LeaderWorkerSet,
)
KINDS = (*_COPIED, Job, ElasticJob, Pod, PodGroup, PodGroup)
_ON_A_WORKER = {kind: type(kind.__name__, (OnAWorker, kind), {}) for kind in _COPIED}


def operator_on(worker, kind, order, pick):
    operator = _ON_A_WORKER[kind](worker, dataclasses.replace(order), pick)
    operator._serials = worker.pod_serials
    return operator


def take_up(worker, copy, job, pick):
    """`job` is the manager's."""
    operator = operator_on(worker, type(job), job.order, pick)
    operator.uid = copy["metadata"]["uid"]
    assert name_of(copy) == operator.name
    worker.operators[operator.uid] = operator


def owner_uid(pod):
    return next((owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())), None)
