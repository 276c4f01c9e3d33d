"""What the fleet's judges read of pods and Workloads, without the product's help."""

import json
from collections import Counter

from tests.cluster.reading import (
    K,
    has_quota,
    pods_left,
    requests_of,
)

OUT_OF_TIME = "DeactivatedDueToMaximumExecutionTimeExceeded"
_SLICE_NAME, ORIGIN_UID = K + "workload-slice-name", K + "multikueue-origin-uid"


def paid_by(workload):
    """CPUs. Between the two writes of a shrink, an annotation says how many pods it pays for."""
    left = Counter(pods_left(workload)) | Counter(
        json.loads(workload.metadata.annotations.get("kwota/live-pods", "{}"))
    )
    granted = (each for each in workload.status.admission.pod_set_assignments if each.count)
    return sum(int(each.resource_usage["cpu"]) // each.count * min(each.count, left[each.name]) for each in granted)


def charges(workloads):
    """CPUs by the name of the first slice. The slices of one job count as the largest of them."""
    cpus = Counter()
    for each in filter(has_quota, workloads):
        name = each.metadata.annotations.get(_SLICE_NAME, each.metadata.name)
        cpus[name] = max(cpus[name], paid_by(each))
    return cpus


def usage(pods):
    """Likewise."""
    cpus = Counter()
    for pod in pods:
        notes = pod["metadata"].get("annotations", {})
        cpus[notes.get(_SLICE_NAME) or notes.get(K + "workload")] += requests_of(pod)["cpu"]
    return cpus


def ending_of(doc):
    """True for a success, False for a failure, and None so far."""
    status = doc.get("status", {})
    words = {status.get("phase"), *(each["type"] for each in status.get("conditions", ()) if each["status"] == "True")}
    return True if words & {"Succeeded", "Complete", "Completed"} else False if "Failed" in words else None
