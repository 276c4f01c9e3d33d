"""The operators of jobs that have a field to suspend them. Only Job's status counts pods that are terminating.

They make their pods themselves, where the real JobSet and RayJob go through child objects.
"""

from kwota.api.unstructured import patched
from tests.cluster.operators import Operator, is_terminating
from tests.cluster.reading import K, has_ended, is_live, is_ready, uid_of


class Suspendable(Operator):
    is_suspendable = True
    _has_told_its_end = False

    @property
    def is_suspended(self):
        return self.doc["spec"]["suspend"]

    @property
    def is_idle(self):
        return self.is_deleted or self._has_told_its_end

    @property
    def is_all_ready(self):
        return self.count(is_ready) + len(self.done) >= len(self.slots)

    def stored_template(self, role):
        raise NotImplementedError

    def wanted(self):
        if self.is_suspended or self.is_over:
            return {}
        return {slot: self.stored_template(slot[0]) for slot in self.slots if slot not in self.done}

    def fills_its_slot(self, pod):
        return not has_ended(pod)

    def write_status(self):
        self._has_told_its_end = self.has_failed or self.is_complete
        super().write_status()

    def conditions(self, success, **others):
        holding = {success: self.is_complete, "Failed": self.has_failed and not self.is_complete, **others}
        return [{"type": kind, "status": "True"} for kind, holds in holding.items() if holds]


class Job(Suspendable):
    def manifest(self):
        count = len(self.slots)
        doc = self.document("batch/v1", "Job", parallelism=count, completions=count, template=self.template("main"))
        if self.order.is_partial and count > 1:
            return patched(doc, {"metadata": {"annotations": {K + "job-min-parallelism": "1"}}})
        return doc

    def stored_template(self, role):
        return self.doc["spec"]["template"]

    def wanted(self):
        return dict(list(super().wanted().items())[: self.doc["spec"]["parallelism"]])

    def work(self):
        super().work()
        if self.is_deleted and self.doc:  # it leaves the pods alone then, even if it is suspended
            self.write_status()

    def status(self):
        started = self.doc.get("status", {}).get("startTime")
        return {
            "startTime": started if started or self.is_suspended else self.server.driver.now.isoformat(),
            "active": self.count(is_live),
            "ready": self.count(is_ready),
            "terminating": self.count(is_terminating),
            "succeeded": len(self.done),
            "conditions": self.conditions("Complete"),
        }


class JobSet(Suspendable):
    """Each of its Jobs has one pod. When one fails, its failure policy starts them all over."""

    role_names = ("lead", "crunch")
    _must_restart = False

    def manifest(self):
        jobs = [
            {"name": role, "replicas": count, "template": {"spec": {"template": self.template(role)}}}
            for role, (count, _) in self.roles.items()
        ]
        return self.document("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)

    def stored_template(self, role):
        return self.doc["spec"]["replicatedJobs"][self.role_names.index(role)]["template"]["spec"]["template"]

    def pod_fails(self):
        self._must_restart = True

    def work(self):
        if self._must_restart and not self.is_over:
            self.server.story.tell(f"  {self.name} starts over")
            self._must_restart, self.restarts, self.done = False, self.restarts + 1, set()
            for pod in self.pods:
                self.server.delete(uid_of(pod))
        super().work()

    def status(self):
        jobs = [
            {
                "name": role,
                "active": self.count(is_live, role),
                "ready": self.count(is_ready, role),
                "succeeded": sum(slot[0] == role for slot in self.done),
            }
            for role in self.roles
        ]
        return {"restarts": self.restarts, "replicatedJobsStatus": jobs, "conditions": self.conditions("Completed")}


class PyTorchJob(Suspendable):
    role_names = ("Master", "Worker")

    def manifest(self):
        specs = {role: {"replicas": count, "template": self.template(role)} for role, (count, _) in self.roles.items()}
        return self.document("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=specs)

    @property
    def is_suspended(self):
        return self.doc["spec"]["runPolicy"]["suspend"]

    def stored_template(self, role):
        return self.doc["spec"]["pytorchReplicaSpecs"][role]["template"]

    def status(self):
        return {
            "replicaStatuses": {role: {"active": self.count(is_live, role)} for role in self.roles},
            "conditions": self.conditions("Succeeded", Running=self.is_all_ready),
        }


class RayCluster(Suspendable):
    role_names = ("head", "workers")
    is_serving = True

    def __init__(self, server, order, pick):
        super().__init__(server, order, pick)
        self.roles["head"] = 1, self.roles["head"][1]

    def manifest(self):
        return self.document("ray.io/v1", "RayCluster", **self.cluster_spec())

    def cluster_spec(self):
        groups = [
            {"groupName": role, "replicas": count, "template": self.template(role)}
            for role, (count, _) in self.roles.items()
            if role != "head"
        ]
        return {"headGroupSpec": {"template": self.template("head")}, "workerGroupSpecs": groups}

    def stored_template(self, role):
        spec = self.doc["spec"].get("rayClusterSpec", self.doc["spec"])
        return (spec["headGroupSpec"] if role == "head" else spec["workerGroupSpecs"][0])["template"]

    def status(self):
        is_down = self.is_suspended and all(map(has_ended, self.pods))
        conditions = [{"type": "RayClusterSuspended", "status": str(is_down)}]
        return {"state": "ready" if self.is_all_ready else "suspended" if is_down else None, "conditions": conditions}


class RayJob(RayCluster):
    is_serving = False

    def manifest(self):
        spec = {"rayClusterSpec": self.cluster_spec(), "shutdownAfterJobFinishes": True, "submissionMode": "HTTPMode"}
        return self.document("ray.io/v1", "RayJob", **spec)

    def status(self):
        if self.is_complete:
            return {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
        if self.has_failed:
            return {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED"}
        cluster = {"state": "ready"} if self.is_all_ready else None
        return {"jobDeploymentStatus": "Suspended" if self.is_suspended else "Running", "rayClusterStatus": cluster}
