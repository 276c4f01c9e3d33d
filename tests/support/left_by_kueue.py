"""Jobs and Workloads as Kueue v0.19.2 leaves them. None of Kwota's code shapes them."""

import hashlib

from kwota.api.unstructured import patched
from kwota.api.workload import Workload
from tests.jobs.world import owned_by
from tests.support import objects

K = "kueue.x-k8s.io/"
CREATED = "2025-12-31T23:00:00Z"
GREEN = {"nodeSelector": {"pool": "green"}, "tolerations": [{"key": "green", "operator": "Exists"}]}


def stored(doc, **status):
    identity = {"namespace": "default", "uid": f"uid-{doc['metadata']['name']}", "creationTimestamp": CREATED}
    return patched(doc, {"metadata": identity, "status": status})


def name_for(doc, suffix=""):
    name, group = doc["metadata"]["name"] + suffix, doc["apiVersion"].partition("/")[0]
    digest = hashlib.sha1("\n".join((doc["kind"], group, name, doc["metadata"]["uid"])).encode()).hexdigest()
    return f"{doc['kind'].lower()}-{name}-{digest[:5]}"


def marks(workload, pod_set, topology_gate=True):
    """The metadata that an admission adds. The Workload's name is there only with `TopologyAwareScheduling` on."""
    labels = {f"{K}podset": pod_set, f"{K}local-queue-name": "q", f"{K}cluster-queue-name": "q"}
    return {"labels": labels, "annotations": {f"{K}workload": workload} if topology_gate else {}}


def started(template, *admission):
    return patched(template, {"metadata": marks(*admission), "spec": GREEN})


def condition(kind, status="True", reason=None):
    return {"type": kind, "status": status, "reason": reason or kind, "message": "", "lastTransitionTime": CREATED}


def workload_for(doc, pod_sets, usage=None, suffix="", metadata=None, **status):
    """`pod_sets` has a count and a template for each name. With `usage`, by the same names, it is admitted."""
    own = {
        "uid": f"uid-{name_for(doc, suffix)}",
        "creationTimestamp": CREATED,
        "labels": {f"{K}job-uid": doc["metadata"]["uid"]},
        "finalizers": [f"{K}resource-in-use"],
        "ownerReferences": owned_by(doc),
    }
    listed = [{"name": name, "count": count, "template": pod} for name, (count, pod) in pod_sets.items()]
    usual = {"conditions": [condition("QuotaReserved", "False", "Pending")]}
    if usage:
        assignments = [
            {"name": name, "count": pod_sets[name][0], "flavors": dict.fromkeys(used, "default"), "resourceUsage": used}
            for name, used in usage.items()
        ]
        admission = {"clusterQueue": "q", "podSetAssignments": assignments}
        usual = {"admission": admission, "conditions": [condition("QuotaReserved"), condition("Admitted")]}
    spec = {"queueName": "q", "active": True, "priority": 0, "podSets": listed}
    return objects.build(
        Workload, name_for(doc, suffix), "default", own | (metadata or {}), spec=spec, status=usual | status
    )


def take_over(world, *left):
    """Kwota starts, and finds these manifests and Workloads."""
    for obj in left:
        if isinstance(obj, Workload):
            world.sim.driver.apply(obj)
        else:
            world.cluster.store(obj)
    world.sim.driver.restart()
    world.restart()
