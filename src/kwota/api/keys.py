"""Kueue's labels, annotations, finalizers and scheduling gates. Each is spelt here and nowhere else."""

GROUP = "kueue.x-k8s.io"
PREFIX = f"{GROUP}/"

QUEUE = PREFIX + "queue-name"
PRIORITY_CLASS = PREFIX + "priority-class"
MAX_EXEC_TIME = PREFIX + "max-exec-time-seconds"
PREBUILT_WORKLOAD = PREFIX + "prebuilt-workload-name"
ELASTIC = PREFIX + "elastic-job"
STOPPING = PREFIX + "stopping"
ADMISSION_GATED_BY = PREFIX + "admission-gated-by"
CHECK_PARAMETERS_PREFIX = f"provreq.{PREFIX}"

# The `controllerName` of the AdmissionChecks that Kwota answers itself.
PROVISIONING_CONTROLLER = PREFIX + "provisioning-request"
MULTIKUEUE_CONTROLLER = PREFIX + "multikueue"  # also the `managedBy` of a job that runs on a worker

# On what a manager makes on a worker: its own name, and the UID of the job that was copied.
ORIGIN = PREFIX + "multikueue-origin"
ORIGIN_UID = PREFIX + "multikueue-origin-uid"
WORKER_POD = PREFIX + "multikueue-worker-workload-pod"
ALL_AT_ONCE = PREFIX + "multikueue-dispatcher-all-at-once"
INCREMENTAL = PREFIX + "multikueue-dispatcher-incremental"
SOONEST_START = "kwota/soonest-start"  # Kwota's own dispatcher

# On a Workload. IN_USE is also a finalizer of the administrator's objects.
JOB_UID = PREFIX + "job-uid"
IN_USE = PREFIX + "resource-in-use"
ALLOWED_FLAVORS = PREFIX + "workload-allowed-resource-flavors"

MIN_PARALLELISM = PREFIX + "job-min-parallelism"
COMPLETIONS_EQUAL_PARALLELISM = PREFIX + "job-completions-equal-parallelism"

# The name of our entry in a TrainJob's `runtimePatches`.
RUNTIME_PATCH_MANAGER = PREFIX + "manager"

# On the pods of a started job.
WORKLOAD = PREFIX + "workload"
POD_SET = PREFIX + "podset"
LOCAL_QUEUE = PREFIX + "local-queue-name"
CLUSTER_QUEUE = PREFIX + "cluster-queue-name"
TOPOLOGY_GATE = PREFIX + "topology"
ELASTIC_GATE = ELASTIC

# On the Workloads of an elastic job. Its pods have the first too.
SLICE_NAME = PREFIX + "workload-slice-name"
SLICE_REPLACEMENT_FOR = PREFIX + "workload-slice-replacement-for"

# On pods that are queued themselves. MANAGED is both a label and a finalizer.
MANAGED = PREFIX + "managed"
ADMISSION_GATE = PREFIX + "admission"
SUSPENDING_PARENT = PREFIX + "pod-suspending-parent"
ROLE_HASH = PREFIX + "role-hash"
GROUP_NAME = PREFIX + "pod-group-name"
GROUP_SIZE = PREFIX + "pod-group-total-count"
GROUP_FAST_ADMISSION = PREFIX + "pod-group-fast-admission"
GROUP_SERVING = PREFIX + "pod-group-serving"
GROUP_POD_INDEX = PREFIX + "pod-group-pod-index"
GROUP_POD_INDEX_LABEL = PREFIX + "pod-group-pod-index-label"
RETRIABLE_IN_GROUP = PREFIX + "retriable-in-group"

# On any pod.
SAFE_TO_FORCE = PREFIX + "safe-to-forcefully-delete"

# On the Workload of a pod group.
IS_GROUP_WORKLOAD = PREFIX + "is-group-workload"
OWNER_KIND = PREFIX + "job-owner-gvk"
OWNER_NAME = PREFIX + "job-owner-name"
COMPONENT_INDEX = PREFIX + "component-workload-index"

REQUIRED_TOPOLOGY = PREFIX + "podset-required-topology"
PREFERRED_TOPOLOGY = PREFIX + "podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = PREFIX + "podset-unconstrained-topology"
POD_SET_GROUP = PREFIX + "podset-group-name"
SLICE_TOPOLOGY = PREFIX + "podset-slice-required-topology"
POD_INDEX_OFFSET = PREFIX + "pod-index-offset"
SLICE_SIZE = PREFIX + "podset-slice-size"
SLICE_CONSTRAINTS = PREFIX + "podset-slice-required-topology-constraints"
# A pod that has any of these was placed by topology.
TOPOLOGY_REQUESTS = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, UNCONSTRAINED_TOPOLOGY, SLICE_TOPOLOGY, SLICE_CONSTRAINTS)
