"""The names by which queues and jobs refer to other objects, and which of them lead nowhere."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from kwota.api import keys
from kwota.api.admission import decode
from kwota.api.cluster import PriorityClass
from kwota.api.config import Configuration
from kwota.api.device_claims import claims_in
from kwota.api.devices import ResourceClaimTemplate
from kwota.api.kinds import is_ours
from kwota.api.meta import Object
from kwota.api.names import suggestion
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    ResourceGroup,
    Topology,
    WorkloadPriorityClass,
)
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.runtimes import ClusterTrainingRuntime, TrainingRuntime
from kwota.api.unstructured import Doc, labels_of
from kwota.api.workload import Workload
from kwota.jobs.catalogue import kind_of
from kwota.jobs.kind import MALFORMED
from kwota.jobs.kinds.trainjob import TRAIN_JOB

LEVEL = "Topology level"

_NAMESPACED = (LocalQueue.kind, Workload.kind, ResourceClaimTemplate.kind, TrainingRuntime.kind)
_IN_EVERY_CLUSTER = ("system-cluster-critical", "system-node-critical")
_MOST_HINTS = 100  # for one kind, since each compares a name with all the others
# By the field of a job that holds them, the keys whose values are names, and of what kind.
_NAMING_KEYS = {
    "labels": {
        keys.QUEUE: LocalQueue.kind,
        keys.PRIORITY_CLASS: WorkloadPriorityClass.kind,
        keys.PREBUILT_WORKLOAD: Workload.kind,
    },
    "annotations": {
        keys.PREBUILT_WORKLOAD: Workload.kind,
        **dict.fromkeys((keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.SLICE_TOPOLOGY), LEVEL),
    },
}
_HOLDERS_OF_KEYS = ("metadata", "spec.driver", "spec.executor")  # the last two are Spark's
_PRIORITY_FIELDS = ("priorityClassName", "priorityClass")  # of a pod, and of Kubeflow's scheduling policy


class Referent(NamedTuple):
    """What a reference should lead to."""

    kind: str
    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" + (f" of namespace {self.namespace}" if self.namespace else "")


class Reference(NamedTuple):
    path: str
    referent: Referent


class Names:
    """The names that exist, in some files or in a cluster."""

    def __init__(self, named: Iterable[Doc], ours: Iterable[Object], unknown_kinds: Collection[str] = ()) -> None:
        """`named` has every object, sound or not. A reference to one of `unknown_kinds` gets the benefit of doubt."""
        self._unknown_kinds = unknown_kinds
        self._names: dict[str, dict[str, set[str]]] = defaultdict(dict)  # by kind, then by namespace
        self._members: Counter[str] = Counter()  # by cohort
        self._hints: dict[str, dict[Referent, str]] = defaultdict(dict)  # by kind
        referents = [_referent(doc["kind"], doc["metadata"].get("name", ""), doc) for doc in named]
        referents += (Referent(PriorityClass.kind, name) for name in _IN_EVERY_CLUSTER)
        for obj in ours:
            if isinstance(obj, Topology):
                referents += (Referent(LEVEL, level.node_label) for level in obj.spec.levels)
            elif isinstance(obj, ClusterQueue | Cohort):
                self._members[obj.spec.cohort_name if isinstance(obj, ClusterQueue) else obj.spec.parent_name] += 1
        for kind, name, namespace in referents:
            self._names[kind].setdefault(namespace, set()).add(name)

    def lack(self, referent: Referent) -> bool:
        if referent.kind in self._unknown_kinds or referent.name in self._of(referent.kind, referent.namespace):
            return False
        if referent.kind == Cohort.kind:  # it needs no object, so only a lone member beside a like name is suspect
            return self._members[referent.name] == 1 and bool(self.hint(referent))
        return True

    def hint(self, referent: Referent) -> str:
        """The end of a message about a missing object: what may have been meant."""
        hints = self._hints[referent.kind]
        if referent not in hints and len(hints) < _MOST_HINTS:
            hints[referent] = self._find_hint(referent)
        return hints.get(referent, "")

    def _find_hint(self, referent: Referent) -> str:
        kind, name, namespace = referent
        known = self._of(kind, namespace) | (self._members.keys() - {name} if kind == Cohort.kind else set())
        if homes := [home for home, names in self._names[kind].items() if name in names]:
            return suggestion(name, known) or f" (there is one in namespace {min(homes)})"
        if kind == WorkloadPriorityClass.kind and name in self._of(PriorityClass.kind):
            return " (only a PriorityClass has that name)"
        return suggestion(name, known)

    def _of(self, kind: str, namespace: str = "") -> set[str]:
        return self._names[kind].get(namespace, set())


def references_of(doc: Doc, config: Configuration) -> list[Reference]:
    """Our kinds must be sound, and in v1beta2."""
    version, kind = doc["apiVersion"], doc["kind"]
    if is_ours(version, kind):
        found = list(_of_our_kind(decode(doc)))
    elif kind_of(version, kind) or (version, kind) == ("batch/v1", "CronJob"):
        found = [*_in_job(doc["metadata"], "metadata"), *_in_job(doc.get("spec"), "spec")]
        if not config.queues_job(labels_of(doc)) and all(named != LocalQueue.kind for _, named, _ in found):
            return []
        found += _runtime_of(doc)
    else:
        return []
    for path, claim in claims_in(doc.get("spec"), "spec") if config.counts_devices else ():
        found.append(
            (f"{path}.resourceClaimTemplateName", ResourceClaimTemplate.kind, claim.resource_claim_template_name)
        )
    unread = () if config.enabled("TopologyAwareScheduling") else (Topology.kind, LEVEL)
    return [Reference(path, _referent(named, name, doc)) for path, named, name in found if name and named not in unread]


def _referent(kind: str, name: str, beside: Doc) -> Referent:
    return Referent(kind, name, (beside["metadata"].get("namespace") or "default") if kind in _NAMESPACED else "")


def _of_our_kind(obj: Object) -> Iterator[tuple[str, str, str]]:
    """Each as its path, the kind that it names, and the name."""
    match obj:
        case LocalQueue():
            yield "spec.clusterQueue", ClusterQueue.kind, obj.spec.cluster_queue
        case ClusterQueue():
            yield "spec.cohortName", Cohort.kind, obj.spec.cohort_name
            yield from _flavors(obj.spec.resource_groups)
            for index, check in enumerate(obj.spec.admission_checks_strategy.admission_checks):
                yield f"spec.admissionChecksStrategy.admissionChecks[{index}].name", AdmissionCheck.kind, check.name
        case QueuePolicy():
            yield "metadata.name", ClusterQueue.kind, obj.key
        case Cohort():
            yield "spec.parentName", Cohort.kind, obj.spec.parent_name
            yield from _flavors(obj.spec.resource_groups)
        case AdmissionCheck():
            if (named := obj.spec.parameters) and named.api_group == keys.GROUP:
                yield "spec.parameters.name", named.kind, named.name
        case MultiKueueConfig() if obj.spec:
            yield from (
                (f"spec.clusters[{n}]", MultiKueueCluster.kind, name) for n, name in enumerate(obj.spec.clusters)
            )
        case ResourceFlavor():
            yield "spec.topologyName", Topology.kind, obj.spec.topology_name
        case Workload():
            yield "spec.queueName", LocalQueue.kind, obj.spec.queue_name
            if priority := obj.spec.priority_class_ref:
                yield "spec.priorityClassRef.name", priority.kind, priority.name
            for index, pod_set in enumerate(obj.spec.pod_sets):
                if request := pod_set.topology_request:
                    yield f"spec.podSets[{index}].topologyRequest.required", LEVEL, request.required or ""
                    yield f"spec.podSets[{index}].topologyRequest.preferred", LEVEL, request.preferred or ""


def _runtime_of(job: Doc) -> Iterator[tuple[str, str, str]]:
    if kind_of(job["apiVersion"], job["kind"]) is TRAIN_JOB:
        with suppress(*MALFORMED):  # its webhook says what is wrong with it
            named = job["spec"]["runtimeRef"]
            yield "spec.runtimeRef.name", str(named.get("kind") or ClusterTrainingRuntime.kind), str(named["name"])


def _flavors(groups: Iterable[ResourceGroup]) -> Iterator[tuple[str, str, str]]:
    for g, group in enumerate(groups):
        for f, flavor in enumerate(group.flavors):
            yield f"spec.resourceGroups[{g}].flavors[{f}].name", ResourceFlavor.kind, flavor.name


def _in_job(value: Any, path: str) -> Iterator[tuple[str, str, str]]:
    """In metadata and pod specs, wherever the kind keeps them. The job may be of any shape."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _in_job(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for field, item in value.items():
            if field in _NAMING_KEYS and isinstance(item, dict) and path.endswith(_HOLDERS_OF_KEYS):
                named = ((key, kind, item.get(key)) for key, kind in _NAMING_KEYS[field].items())
                yield from (
                    (f"{path}.{field}[{key}]", kind, name) for key, kind, name in named if isinstance(name, str)
                )
            elif field in _PRIORITY_FIELDS and isinstance(item, str):
                yield f"{path}.{field}", PriorityClass.kind, item
            elif "containers" not in value:
                yield from _in_job(item, f"{path}.{field}")
