"""Manifests of the kinds that have no plain pod template, and what their operators make of them."""

from kwota.api import keys
from kwota.api.meta import ObjectMeta
from kwota.api.runtimes import ClusterTrainingRuntime
from kwota.api.unstructured import patched
from kwota.jobs.framework.templates import template_of
from kwota.jobs.kinds import leaderworkerset as lws
from kwota.jobs.pods.single import requests_of
from tests.jobs.world import metadata, owned_by, pod_spec

TRAINER = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}


def template(cpu=1, **fields):
    return {"spec": pod_spec(cpu, **fields)}


def make(api_version, kind, name, meta=None, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata(name, **(meta or {})), "spec": spec}


def conditions(*kinds):
    return {"conditions": [{"type": kind, "status": "True"} for kind in kinds]}


def counts(workload):
    return {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}


def requests(workload):
    return {pod_set.name: requests_of(template_of(pod_set)) for pod_set in workload.spec.pod_sets}


def replicated(name, cpu=1, labels=None, replicas=1, pod=None, **spec):
    pod = patched(template(cpu), pod or {})
    pod["spec"]["containers"][0]["name"] = "node"
    job = {"metadata": {"labels": labels or {}}, "spec": {"template": pod, **spec}}
    return {"name": name, "replicas": replicas, "template": job}


def runtime_spec(*jobs, **policy):
    jobs = jobs or (replicated("fetch"), replicated("node", labels=TRAINER))
    return {"mlPolicy": {"numNodes": 1, **policy}, "template": {"spec": {"replicatedJobs": list(jobs)}}}


def runtime(*jobs, name="torch", **policy):
    return ClusterTrainingRuntime(metadata=ObjectMeta(name=name), spec=runtime_spec(*jobs, **policy))


def train_job(name="a", **spec):
    return make("trainer.kubeflow.org/v1alpha1", "TrainJob", name, **({"runtimeRef": {"name": "torch"}} | spec))


def app_wrapper(*components, name="a", **meta):
    listed = [each if "template" in each else {"template": each} for each in components]
    return make("workload.codeflare.dev/v1beta2", "AppWrapper", name, meta, components=listed)


def spark(name="a", **spec):
    usual = {"type": "Scala", "mode": "cluster", "driver": {}, "executor": {"instances": 2}}
    return make("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, **(usual | spec))


def ray_service(name="a", cpu=1, cluster=None, **spec):
    workers = [{"groupName": "shards", "replicas": 1, "template": template(cpu)}]
    config = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": workers, **(cluster or {})}
    return make("ray.io/v1", "RayService", name, rayClusterConfig=config, **spec)


def cluster_of(service, name, **meta):
    """As KubeRay makes it, from the service as it is stored."""
    copied = {field: service["metadata"].get(field, {}) for field in ("labels", "annotations")}
    own = {"name": name, **copied, "ownerReferences": owned_by(service), **meta}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": own,
        "spec": service["spec"]["rayClusterConfig"],
    }


def leader_worker_set(name="a", replicas=1, size=2, leader=True, meta=None, **spec):
    group = {"size": size, "workerTemplate": template()} | ({"leaderTemplate": template()} if leader else {})
    api_version = "leaderworkerset.x-k8s.io/v1"
    return make(api_version, "LeaderWorkerSet", name, meta, replicas=replicas, leaderWorkerTemplate=group, **spec)


def group_pod(owner, group, rank):
    """As the set's StatefulSets make it."""
    spec, name = owner["spec"]["leaderWorkerTemplate"], owner["metadata"]["name"]
    made_from = spec["workerTemplate"] if rank else spec.get("leaderTemplate", spec["workerTemplate"])
    leader = f"{name}-{group}"
    meta = {
        "name": f"{leader}-{rank}" if rank else leader,
        "labels": {lws.SET_NAME: name, lws.GROUP_INDEX: str(group), lws.WORKER_INDEX: str(rank)},
        "annotations": {lws.GROUP_SIZE: str(spec["size"])} | ({lws.LEADER_NAME: leader} if rank else {}),
    }
    return patched(made_from, {"apiVersion": "v1", "kind": "Pod", "metadata": meta})


def group_workloads(world):
    """By the number of the group."""
    return {
        int(each.metadata.annotations[keys.COMPONENT_INDEX]): each
        for each in world.workloads.values()
        if keys.COMPONENT_INDEX in each.metadata.annotations
    }
