"""Valid objects as JSON, and a way to spoil them."""

import copy

V1, V2 = "kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2"
NOON = "2026-01-01T12:00:00Z"
TEMPLATE = {"spec": {"containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "1"}}}]}}


def ours(kind, version=V2, **parts):
    return copy.deepcopy({"apiVersion": version, "kind": kind, "metadata": {"name": "sample"}} | parts)


def group(flavor, *resources):
    quotas = [{"name": name, "nominalQuota": "4"} for name in resources]
    return {"coveredResources": list(resources), "flavors": [{"name": flavor, "resources": quotas}]}


def condition(kind, status="True"):
    return {"type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": NOON}


def edited(obj, changes):
    """A copy with each dotted path set, or removed for None."""
    obj = copy.deepcopy(obj)
    for path, value in changes.items():
        *parents, last = (int(step) if step.isdecimal() else step for step in path.split("."))
        holder = obj
        for step in parents:
            holder = holder[step] if isinstance(step, int) else holder.setdefault(step, {})
        if value is None:
            del holder[last]
        else:
            holder[last] = copy.deepcopy(value)
    return obj


QUEUE = ours("ClusterQueue", spec={"cohortName": "lab", "resourceGroups": [group("a", "cpu"), group("b", "gpu")]})
COHORT = ours("Cohort", spec={"parentName": "top", "resourceGroups": [group("a", "cpu")]})
FLAVOR = ours("ResourceFlavor", spec={"nodeLabels": {"pool": "a"}})
TOPOLOGY = ours("Topology", spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]})
WORKLOAD = ours("Workload", spec={"queueName": "q", "podSets": [{"name": "main", "count": 2, "template": TEMPLATE}]})
ADMITTED = WORKLOAD | {
    "status": {
        "conditions": [condition("QuotaReserved"), condition("Admitted")],
        "admission": {
            "clusterQueue": "q",
            "podSetAssignments": [{"name": "main", "count": 2, "flavors": {"cpu": "a"}, "resourceUsage": {"cpu": "2"}}],
        },
    }
}
REMOTE_CLUSTER = ours("MultiKueueCluster", spec={"clusterSource": {"kubeConfig": {"location": "worker"}}})
REMOTE_CLUSTERS = ours("MultiKueueConfig", spec={"clusters": ["worker"]})
ONE_OF_EACH = [
    QUEUE,
    COHORT,
    FLAVOR,
    TOPOLOGY,
    WORKLOAD,
    REMOTE_CLUSTER,
    ours("LocalQueue", spec={"clusterQueue": "q", "fairSharing": {}}),
    ours("AdmissionCheck", spec={"controllerName": "example.com/check"}),
    ours("WorkloadPriorityClass", value=5),
    REMOTE_CLUSTERS,
    ours("ProvisioningRequestConfig", spec={"provisioningClassName": "queued.example.com"}),
]

_QUOTA = "spec.resourceGroups.0.flavors.0.resources.0"
_SET = "spec.podSets.0"
_RESOURCES = f"{_SET}.template.spec.containers.0.resources"
_POD_CLASS = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "p"}
# (a valid object, what spoils it, the field that the refusal names)
REFUSED = [
    (QUEUE, {f"{_QUOTA}.nominalQuota": "-1"}, "resources[0].nominalQuota"),
    (QUEUE, {f"{_QUOTA}.nominalQuota": "4GB"}, "resources[0].nominalQuota"),
    (QUEUE, {f"{_QUOTA}.nominalQuota": "1e999999"}, "resources[0].nominalQuota"),
    (QUEUE, {f"{_QUOTA}.nominalQuota": None}, "resources[0].nominalQuota"),
    (QUEUE, {f"{_QUOTA}.borrowingLimit": -1}, "resources[0].borrowingLimit"),
    (QUEUE, {f"{_QUOTA}.borrowingLimit": 0, "spec.cohortName": None}, "resources[0].borrowingLimit"),
    (QUEUE, {f"{_QUOTA}.lendingLimit": "4001m"}, "resources[0].lendingLimit"),
    (QUEUE, {f"{_QUOTA}.name": "memory"}, "flavors[0].resources"),
    (QUEUE, {"spec.resourceGroups.1": group("b", "cpu")}, "resourceGroups[1].coveredResources[0]"),
    (QUEUE, {"spec.resourceGroups.1": group("a", "gpu")}, "resourceGroups[1].flavors[0].name"),
    (QUEUE, {"spec.resourceGroups.1": group("b", "two words")}, "coveredResources[0]"),
    (QUEUE, {"spec.cohortName": "Big_Lab"}, "spec.cohortName"),
    (QUEUE, {"spec.cohort": "lab"}, "spec.cohort"),
    (QUEUE, {"spec.stopPolicy": "Pause"}, "spec.stopPolicy"),
    (QUEUE, {"spec.fairSharing.weight": "1n"}, "fairSharing.weight"),
    (QUEUE, {"spec.preemption.borrowWithinCohort.policy": "LowerPriority"}, "spec.preemption"),
    (QUEUE, {"spec.flavorFungibility.preference": "PreemptionOverBorrowing"}, "flavorFungibility.preference"),
    (QUEUE, {"spec.namespaceSelector.matchExpressions": [{"key": "a", "operator": "In"}]}, "[0].values"),
    (QUEUE, {"spec.namespaceSelector.matchExpressions": [{"key": "a", "operator": "Gt"}]}, "[0].operator"),
    (QUEUE, {"spec.admissionChecksStrategy.admissionChecks": [{"name": "c", "onFlavors": ["z"]}]}, "onFlavors"),
    (QUEUE, {"spec.admissionChecksStrategy.admissionChecks": [{"name": "c"}] * 2}, "admissionChecks"),
    (QUEUE, {"metadata.annotations": {"kwota/backfil": "true"}}, "annotations[kwota/backfil]"),
    (QUEUE, {"metadata.annotations": {"kwota/backfill": "yes"}}, "annotations[kwota/backfill]"),
    (QUEUE, {"metadata.annotations": {"kwota/min-runtime": "10"}}, "annotations[kwota/min-runtime]"),
    (QUEUE, {"metadata.annotations": {"kwota/min-runtime": "-1m"}}, "annotations[kwota/min-runtime]"),
    (COHORT, {"metadata.annotations": {"kwota/backfill": "true"}}, "annotations[kwota/backfill]"),
    (COHORT, {f"{_QUOTA}.lendingLimit": 1, "spec.parentName": None}, "resources[0].lendingLimit"),
    (FLAVOR, {"spec.nodeLabels.pool": "a,b"}, "spec.nodeLabels"),
    (FLAVOR, {"spec.nodeLabels.pool": True}, "spec.nodeLabels"),
    (FLAVOR, {"spec.nodeLabels": None, "spec.topologyName": "racks"}, "spec.nodeLabels"),
    (FLAVOR, {"spec.nodeTaints": [{"key": "spot", "effect": "NoSchedule"}] * 2}, "nodeTaints[1]"),
    (FLAVOR, {"spec.tolerations": [{"value": "a"}]}, "tolerations[0].operator"),
    (FLAVOR, {"spec.tolerations": [{"key": "a", "tolerationSeconds": 5}]}, "tolerations[0].tolerationSeconds"),
    (TOPOLOGY, {"spec.levels.1.nodeLabel": "rack"}, "spec.levels"),
    (TOPOLOGY, {"spec.levels": TOPOLOGY["spec"]["levels"][::-1]}, "spec.levels"),
    (REMOTE_CLUSTER, {"spec.clusterSource.clusterProfileRef.name": "p"}, "spec.clusterSource"),
    (REMOTE_CLUSTER, {"spec.clusterSource.kubeConfig.location": "x" * 257}, "kubeConfig.location"),
    (REMOTE_CLUSTER, {"spec.clusterSource": {"clusterProfileRef": {"name": "x" * 257}}}, "clusterProfileRef.name"),
    (REMOTE_CLUSTERS, {"spec.clusters": ["x" * 257]}, "spec.clusters[0]"),
    (REMOTE_CLUSTERS, {"spec.clusters": ["east", "west", "east"]}, "spec.clusters"),
    (WORKLOAD, {f"{_SET}.topologyRequest.podSetGroupName": "x" * 257}, "podSetGroupName"),
    (WORKLOAD, {"spec.podSets": []}, "spec.podSets"),
    (WORKLOAD, {"spec.podSets": [{"template": TEMPLATE}] * 2}, "spec.podSets"),
    (WORKLOAD, {"spec.priority": 2**31}, "spec.priority"),
    (WORKLOAD, {"spec.priorityClassRef": _POD_CLASS}, "spec.priority"),
    (WORKLOAD, {f"{_SET}.minCount": 3}, "podSets[0].minCount"),
    (WORKLOAD, {f"{_SET}.topologyRequest.podSetSliceSize": 2}, "podSets[0].topologyRequest"),
    (WORKLOAD, {f"{_SET}.template.spec": {"container": []}}, "template.spec.containers"),
    (WORKLOAD, {f"{_SET}.template.spec.containers": "many"}, "template.spec.containers"),
    (WORKLOAD, {f"{_RESOURCES}.requests.pods": 1}, "requests[pods]"),
    (WORKLOAD, {f"{_RESOURCES}.limits.memory": "lots"}, "limits[memory]"),
    (WORKLOAD, {"metadata.annotations": {"kueue.x-k8s.io/admission-gated-by": "nodomain"}}, "admission-gated-by"),
]
