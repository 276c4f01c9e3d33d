"""Usable API objects from few words, so that a test states only what matters to it."""

import msgspec

from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from kwota.api.workload import Workload


def build(kind, name, namespace="", metadata=None, **fields):
    meta = {"name": name, "namespace": namespace, "uid": name, **(metadata or {})}
    return msgspec.json.decode(msgspec.json.encode({"metadata": meta, **fields}), type=kind)


def resource_groups(quota):
    """From {flavor: {resource: nominal or {nominal, borrow, lend}}}. Flavors with the same resources share a group."""
    names = {"nominal": "nominalQuota", "borrow": "borrowingLimit", "lend": "lendingLimit"}
    groups = {}
    for name, resources in quota.items():
        limits = {resource: n if isinstance(n, dict) else {"nominal": n} for resource, n in resources.items()}
        listed = [{"name": resource} | {names[word]: n for word, n in of.items()} for resource, of in limits.items()]
        groups.setdefault(tuple(resources), []).append({"name": name, "resources": listed})
    return [{"coveredResources": covered, "flavors": flavors} for covered, flavors in groups.items()]


def flavor(name, **spec):
    return build(ResourceFlavor, name, spec=spec)


def cohort(name, quota=None, parent="", **spec):
    return build(Cohort, name, spec={"resourceGroups": resource_groups(quota or {}), "parentName": parent, **spec})


def cluster_queue(name, quota, cohort="", metadata=None, **spec):
    spec = {"resourceGroups": resource_groups(quota), "cohortName": cohort, "namespaceSelector": {}, **spec}
    return build(ClusterQueue, name, metadata=metadata, spec=spec)


def local_queue(name, cluster_queue=None, namespace="default", **spec):
    return build(LocalQueue, name, namespace, spec={"clusterQueue": cluster_queue or name, **spec})


def queue_policy(name, metadata=None, **spec):
    return build(QueuePolicy, name, metadata=metadata, spec=spec)


def pod_set(requests, pods=1, pod=None, **fields):
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}], **(pod or {})}}
    return {"count": pods, "template": template, **fields}


def workload(name, queue, created, pod_sets, priority=0, namespace="default", metadata=None, **spec):
    spec = {"queueName": queue, "priority": priority, "podSets": pod_sets, **spec}
    return build(Workload, name, namespace, {"creationTimestamp": created, **(metadata or {})}, spec=spec)


def admission_check(name):
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Up",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    return build(AdmissionCheck, name, spec={"controllerName": "example.com/gate"}, status={"conditions": [active]})
