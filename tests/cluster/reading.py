"""What pods and Workloads say, read without the product's help. Usage is a Counter by (queue, flavor, resource)."""

import json
import re
from collections import Counter
from functools import lru_cache

K = "kueue.x-k8s.io/"
GPU = "example.com/gpu"
CARD = "example.com/card"  # a GPU, by the name that its DeviceClass declares


class Violation(AssertionError):
    def __init__(self, invariant, details):
        super().__init__(f"{invariant}: {details}")
        self.invariant = invariant


def require(condition, invariant, details):
    if not condition:
        raise Violation(invariant, details)


def name_of(doc):
    return doc["metadata"]["name"]


def uid_of(doc):
    return doc["metadata"]["uid"]


def is_deleted(doc):
    return "deletionTimestamp" in doc["metadata"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_live(pod):
    return not has_ended(pod) and not is_deleted(pod)


def is_ready(pod):
    return pod["status"]["phase"] == "Running" and not is_deleted(pod)


def takes_room(pod):
    """It is on a node, even if it is terminating, or nothing keeps it off one."""
    return pod["status"]["phase"] == "Running" or (is_live(pod) and not pod["spec"].get("schedulingGates"))


def workload_key_of(pod):
    return "default/" + pod["metadata"].get("annotations", {}).get(K + "workload", "")


@lru_cache
def job_name_in(name):
    """Pods and Workloads are named after their jobs, which are j1, j2 and so on."""
    return re.search(r"\bj\d+\b", name)[0]


def requests_of(template):
    """Each claim is for one GPU. No queue counts memory."""
    spec = template["spec"]
    asked = spec["containers"][0]["resources"]["requests"]
    requests = {name: int(amount) for name, amount in asked.items() if name != "memory"}
    gpus = requests.pop(CARD, 0) + len(spec.get("resourceClaims", ()))
    return requests | {GPU: gpus} if gpus else requests


def placed(requests, queue, cpu_flavor):
    return Counter({(queue, "gpus" if name == GPU else cpu_flavor, name): n for name, n in requests.items()})


def usage_of(pod, queue):
    return placed(requests_of(pod), queue, pod["spec"].get("nodeSelector", {}).get("pool"))


def condition(workload, kind):
    """Only if it holds."""
    for each in workload.status.conditions:
        if each.type == kind and each.status == "True":
            return each
    return None


def has_quota(workload):
    return bool(workload and workload.status.admission and not condition(workload, "Finished"))


def keeps_quota(workload):
    return has_quota(workload) and not condition(workload, "Evicted") and not condition(workload, "DeactivationTarget")


def is_evicted_by_a_window(workload):
    evicted = condition(workload, "Evicted")
    return evicted and evicted.reason == "QueuePolicy" and evicted.message.startswith("The window")


def is_nominated(workload):
    return any("Pending the preemption" in each.message for each in workload.status.conditions)


def preemptor_uid(workload):
    preempted = condition(workload, "Preempted")
    return re.search(r"\(UID: ([^,]+),", preempted.message)[1] if preempted else None


def pods_left(workload):
    done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
    return {pod_set.name: pod_set.count - done.get(pod_set.name, 0) for pod_set in workload.spec.pod_sets}


def charge(workload):
    usage = Counter()
    if has_quota(workload):
        admission, left = workload.status.admission, pods_left(workload)
        for given in admission.pod_set_assignments:
            for resource, flavor in given.flavors.items():
                each = int(given.resource_usage[resource]) // max(1, given.count)
                usage[admission.cluster_queue, flavor, resource] += each * min(given.count, left[given.name])
    return +usage


def need(workload):
    """By resource, for all the pods that it has left."""
    total, left = Counter(), pods_left(workload)
    for pod_set in workload.spec.pod_sets:
        for resource, amount in requests_of(json.loads(bytes(pod_set.template))).items():
            total[resource] += amount * left[pod_set.name]
    return +total


def seconds_left(workload):
    limit = workload.spec.maximum_execution_time_seconds
    return float("inf") if limit is None else limit - (workload.status.accumulated_past_execution_time_seconds or 0)


def total(usages):
    result = Counter()
    for usage in usages:
        result.update(usage)
    return result
