"""Conversion between v1beta1 and v1beta2, on JSON. Whatever is not named here is the same in both."""

from collections.abc import Callable, Iterator

import msgspec

from kwota.api.domains import pack_domains, unpack_domains
from kwota.api.meta import KUEUE_GROUP
from kwota.api.unstructured import Doc

V1BETA1 = f"{KUEUE_GROUP}/v1beta1"
V1BETA2 = f"{KUEUE_GROUP}/v1beta2"

# kind -> (section, v1beta1 name, v1beta2 name)
RENAMED = {
    "ClusterQueue": ("spec", "cohort", "cohortName"),
    "LocalQueue": ("status", "flavorUsage", "flavorsUsage"),
    "Workload": ("status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds"),
}
# Fields of v1beta1 that nothing has read or written since v1beta2 came.
RETIRED = {
    "AdmissionCheck": ["spec.retryDelayMinutes"],
    "ClusterQueue": ["status.pendingWorkloadsStatus", "status.fairSharing.admissionFairSharingStatus"],
    "Cohort": ["status.fairSharing.admissionFairSharingStatus"],
    "LocalQueue": ["status.flavors"],
}
PRIORITY_SOURCES = {
    "kueue.x-k8s.io/workloadpriorityclass": {"group": KUEUE_GROUP, "kind": "WorkloadPriorityClass"},
    "scheduling.k8s.io/priorityclass": {"group": "scheduling.k8s.io", "kind": "PriorityClass"},
}
OLD_STOP_WORDS = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}


def convert(obj: Doc, api_version: str) -> Doc:
    """A copy of the object in the given version. Raises ValueError for a version that we do not serve."""
    for version in (obj.get("apiVersion"), api_version):
        if version not in (V1BETA1, V1BETA2):
            raise ValueError(f"apiVersion: {version!r} is neither {V1BETA2} nor {V1BETA1}")
    copy: Doc = msgspec.to_builtins(obj)
    if obj["apiVersion"] != api_version:
        copy["apiVersion"] = api_version
        (_upgrade if api_version == V1BETA2 else _downgrade)(copy)
    return copy


def _upgrade(obj: Doc) -> None:
    kind = obj["kind"]
    if kind in RENAMED:
        section, old, new = RENAMED[kind]
        _move(_part(obj, section), old, new)
    for path in RETIRED.get(kind, ()):
        *parents, name = path.split(".")
        _part(obj, *parents).pop(name, None)
    if kind in _UPGRADES:
        _UPGRADES[kind](obj)


def _downgrade(obj: Doc) -> None:
    kind = obj["kind"]
    if kind in RENAMED:
        section, old, new = RENAMED[kind]
        _move(_part(obj, section), new, old)
    if kind in _DOWNGRADES:
        _DOWNGRADES[kind](obj)


def _upgrade_cluster_queue(obj: Doc) -> None:
    spec = _part(obj, "spec")
    # The plain list wins: someone who edits it in v1beta1 also sends back the strategy made of its earlier value.
    if checks := spec.pop("admissionChecks", None):
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name} for name in dict.fromkeys(checks)]}
    if not _part(spec, "admissionChecksStrategy").get("admissionChecks"):
        spec.pop("admissionChecksStrategy", None)
    fungibility = _part(spec, "flavorFungibility")
    for field, word in OLD_STOP_WORDS.items():
        if fungibility.get(field) == word:
            fungibility[field] = "MayStopSearch"


def _upgrade_workload(obj: Doc) -> None:
    spec = _part(obj, "spec")
    name, source = spec.pop("priorityClassName", ""), spec.pop("priorityClassSource", "")
    if name and source in PRIORITY_SOURCES:
        spec["priorityClassRef"] = {**PRIORITY_SOURCES[source], "name": name}
    for assignment in _topology_assignments(obj):
        domains = assignment.pop("domains", ())
        assignment["slices"] = pack_domains([(domain["values"], domain["count"]) for domain in domains])


def _downgrade_workload(obj: Doc) -> None:
    spec = _part(obj, "spec")
    reference = spec.pop("priorityClassRef", {})
    for source, target in PRIORITY_SOURCES.items():
        if reference.get("kind") == target["kind"]:
            spec.update(priorityClassName=reference["name"], priorityClassSource=source)
    for assignment in _topology_assignments(obj):
        domains = unpack_domains(assignment.pop("slices", ()))
        assignment["domains"] = [{"values": list(values), "count": count} for values, count in domains]


def _topology_assignments(workload: Doc) -> Iterator[Doc]:
    for pod_set in _part(workload, "status", "admission").get("podSetAssignments") or ():
        if assignment := pod_set.get("topologyAssignment"):
            yield assignment


def _upgrade_remote_cluster(obj: Doc) -> None:
    spec = _part(obj, "spec")
    kubeconfig, profile = spec.pop("kubeConfig", {}), spec.pop("clusterProfileRef", None)
    source = spec["clusterSource"] = {}
    if kubeconfig.get("location"):
        source["kubeConfig"] = kubeconfig
    if profile:
        source["clusterProfileRef"] = profile


def _downgrade_remote_cluster(obj: Doc) -> None:
    spec = _part(obj, "spec")
    spec.update(spec.pop("clusterSource", {}))


_UPGRADES: dict[str, Callable[[Doc], None]] = {
    "ClusterQueue": _upgrade_cluster_queue,
    "MultiKueueCluster": _upgrade_remote_cluster,
    "Workload": _upgrade_workload,
}
_DOWNGRADES: dict[str, Callable[[Doc], None]] = {
    "MultiKueueCluster": _downgrade_remote_cluster,
    "Workload": _downgrade_workload,
}


def _part(obj: Doc, *path: str) -> Doc:
    """The mapping at the path, or a loose empty one."""
    for name in path:
        obj = obj.get(name) or {}
    return obj


def _move(section: Doc, source: str, target: str) -> None:
    if source in section:
        section[target] = section.pop(source)
