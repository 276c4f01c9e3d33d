"""The labels, annotations, finalizers and scheduling gates that jobs share with Kueue."""

from kwota.api.pods import POD_SET_LABEL, WORKLOAD_ANNOTATION

_PREFIX = "kueue.x-k8s.io/"

QUEUE = _PREFIX + "queue-name"
PRIORITY_CLASS = _PREFIX + "priority-class"
MAX_EXEC_TIME = _PREFIX + "max-exec-time-seconds"
PREBUILT_WORKLOAD = _PREFIX + "prebuilt-workload-name"
ELASTIC = _PREFIX + "elastic-job"
STOPPING = _PREFIX + "stopping"
IN_USE = _PREFIX + "resource-in-use"

MIN_PARALLELISM = _PREFIX + "job-min-parallelism"
COMPLETIONS_EQUAL_PARALLELISM = _PREFIX + "job-completions-equal-parallelism"

# On the pods of a started job.
WORKLOAD = WORKLOAD_ANNOTATION
POD_SET = POD_SET_LABEL
LOCAL_QUEUE = _PREFIX + "local-queue-name"
CLUSTER_QUEUE = _PREFIX + "cluster-queue-name"
TOPOLOGY_GATE = _PREFIX + "topology"

# On pods that are queued themselves. MANAGED is both a label and a finalizer.
MANAGED = _PREFIX + "managed"
ADMISSION_GATE = _PREFIX + "admission"
SUSPENDING_PARENT = _PREFIX + "pod-suspending-parent"
ROLE_HASH = _PREFIX + "role-hash"
GROUP_NAME = _PREFIX + "pod-group-name"
GROUP_SIZE = _PREFIX + "pod-group-total-count"
GROUP_FAST_ADMISSION = _PREFIX + "pod-group-fast-admission"
GROUP_SERVING = _PREFIX + "pod-group-serving"
GROUP_POD_INDEX = _PREFIX + "pod-group-pod-index"
GROUP_POD_INDEX_LABEL = _PREFIX + "pod-group-pod-index-label"
RETRIABLE_IN_GROUP = _PREFIX + "retriable-in-group"

# On the Workload of a pod group.
IS_GROUP_WORKLOAD = _PREFIX + "is-group-workload"
OWNER_KIND = _PREFIX + "job-owner-gvk"
OWNER_NAME = _PREFIX + "job-owner-name"

REQUIRED_TOPOLOGY = _PREFIX + "podset-required-topology"
PREFERRED_TOPOLOGY = _PREFIX + "podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = _PREFIX + "podset-unconstrained-topology"
POD_SET_GROUP = _PREFIX + "podset-group-name"
SLICE_TOPOLOGY = _PREFIX + "podset-slice-required-topology"
POD_INDEX_OFFSET = _PREFIX + "pod-index-offset"
SLICE_SIZE = _PREFIX + "podset-slice-size"
SLICE_CONSTRAINTS = _PREFIX + "podset-slice-required-topology-constraints"
