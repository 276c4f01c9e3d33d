"""Pod templates: copying one into a Workload, comparing two, steering one to its flavors and undoing that."""

from collections.abc import Collection, Mapping

import msgspec

from kwota.api import keys
from kwota.api.names import dns_label_problem, label_value_problem
from kwota.api.selectors import Toleration
from kwota.api.slices import is_marked_elastic, name_on_pods
from kwota.api.templates import mean_the_same
from kwota.api.unstructured import Doc, Path, annotations_of, dig, labels_of, put
from kwota.api.workload import PodSet, PodSetAssignment, PodSetUpdate, TopologyRequest, Workload
from kwota.jobs.framework.cluster import ClusterFacts, MissingObject

_LABELS: Path = ("metadata", "labels")
_ANNOTATIONS: Path = ("metadata", "annotations")
_NODE_SELECTOR: Path = ("spec", "nodeSelector")
_TOLERATIONS: Path = ("spec", "tolerations")
GATES: Path = ("spec", "schedulingGates")
_TOPOLOGY_MODES = (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.UNCONSTRAINED_TOPOLOGY)

# Ours to overwrite: a job copied from a started one carries stale values.
_OWN_KEYS = frozenset((keys.WORKLOAD, keys.POD_SET, keys.LOCAL_QUEUE, keys.CLUSTER_QUEUE, keys.WORKER_POD))


class CannotStart(Exception):
    """The job can never start as it was admitted."""


class PodSetInfo(msgspec.Struct, kw_only=True):
    """What admission adds to the pods of one pod set."""

    count: int
    labels: dict[str, str]
    annotations: dict[str, str]
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    by_topology: bool = False
    elastic: bool = False
    selected_by_checks: set[str] = set()  # keys of the node selector
    topology_annotation: dict[str, str] = {}  # for a pod that has none, since the ungater knows its pods by them


def pod_set_infos(workload: Workload, cluster: ClusterFacts) -> dict[str, PodSetInfo]:
    assignments = workload.status.admission.pod_set_assignments if workload.status.admission else ()
    by_name = {assignment.name: assignment for assignment in assignments}
    if missing := [pod_set.name for pod_set in workload.spec.pod_sets if pod_set.name not in by_name]:
        raise CannotStart(f"the admission has no assignment for pod set {missing[0]!r}")
    return {s.name: _pod_set_info(workload, s, by_name[s.name], cluster) for s in workload.spec.pod_sets}


def _pod_set_info(
    workload: Workload, pod_set: PodSet, assignment: PodSetAssignment, cluster: ClusterFacts
) -> PodSetInfo:
    info = PodSetInfo(
        count=pod_set.count if assignment.count is None else assignment.count,
        labels={keys.POD_SET: pod_set.name, **_queue_labels(workload, cluster)},
        annotations={keys.WORKLOAD: workload.metadata.name},
        by_topology=assignment.topology_assignment is not None,
    )
    if keys.ORIGIN in workload.metadata.labels:
        info.labels[keys.WORKER_POD] = "true"
    if is_marked_elastic(workload.metadata):
        info.elastic, info.annotations[keys.SLICE_NAME] = True, name_on_pods(workload)
    request = pod_set.topology_request or TopologyRequest()
    if info.by_topology and request.required:
        info.topology_annotation = {keys.REQUIRED_TOPOLOGY: request.required}
    elif info.by_topology and request.preferred:
        info.topology_annotation = {keys.PREFERRED_TOPOLOGY: request.preferred}
    elif info.by_topology:
        info.topology_annotation = {keys.UNCONSTRAINED_TOPOLOGY: "true"}
    for name in sorted(set(assignment.flavors.values())):
        if name not in cluster.flavors:
            raise MissingObject("ResourceFlavor", name)
        flavor = cluster.flavors[name].spec
        info.node_selector |= flavor.node_labels
        info.tolerations += flavor.tolerations
    for check in workload.status.admission_checks:
        for update in (update for update in check.pod_set_updates if update.name == pod_set.name):
            source = f"admission check {check.name!r}"
            info.labels = _joined(info.labels, update.labels, "label", source)
            info.annotations = _joined(info.annotations, update.annotations, "annotation", source)
            info.node_selector = _joined(info.node_selector, update.node_selector, "nodeSelector", source)
            info.selected_by_checks.update(update.node_selector)
            info.tolerations += update.tolerations
    return info


def for_template(info: PodSetInfo) -> PodSetInfo:
    """Checks may choose other nodes for each growth of an elastic job, so its pods get that choice as they start."""
    if not info.elastic:
        return info
    lasting = {key: value for key, value in info.node_selector.items() if key not in info.selected_by_checks}
    return msgspec.structs.replace(info, node_selector=lasting)


def without_update(template: Doc, update: PodSetUpdate) -> Doc:
    """Without the labels, annotations and node selector that an admission check has added."""
    additions = {_LABELS: update.labels, _ANNOTATIONS: update.annotations, _NODE_SELECTOR: update.node_selector}
    for path, added in additions.items():
        kept = {key: value for key, value in dig(template, *path, default={}).items() if added.get(key) != value}
        template = put(template, path, kept)
    return template


def _queue_labels(workload: Workload, cluster: ClusterFacts) -> dict[str, str]:
    labels = {}
    if workload.status.admission and cluster.config.enabled("AssignQueueLabelsForPods"):
        if not label_value_problem(workload.spec.queue_name):
            labels[keys.LOCAL_QUEUE] = workload.spec.queue_name
        if not dns_label_problem(workload.status.admission.cluster_queue):
            labels[keys.CLUSTER_QUEUE] = workload.status.admission.cluster_queue
    return labels


def _joined(present: Mapping[str, str], added: Mapping[str, str], what: str, source: str) -> dict[str, str]:
    for key, value in added.items():
        if present.get(key, value) != value and key not in _OWN_KEYS:
            raise CannotStart(f"{what} {key} is {present[key]!r}, but {source} needs {value!r}")
    return {**present, **added}


def placed(template: Doc, info: PodSetInfo) -> Doc:
    """A pod template, or a pod, with the placement added."""
    if keys.SLICE_NAME in annotations_of(template):  # from an earlier admission, or from a job that this one copies
        template = put(template, (*_ANNOTATIONS, keys.SLICE_NAME), None)
    template = gated(template, keys.ELASTIC_GATE, info.elastic)
    stated = not annotations_of(template).keys().isdisjoint(_TOPOLOGY_MODES)
    for path, added, what in (
        (_LABELS, info.labels, "label"),
        (_ANNOTATIONS, info.annotations if stated else info.annotations | info.topology_annotation, "annotation"),
        (_NODE_SELECTOR, info.node_selector, "nodeSelector"),
    ):
        template = put(template, path, _joined(dig(template, *path, default={}), added, what, "the admission"))
    tolerations = list(dig(template, *_TOLERATIONS, default=()))
    for toleration in msgspec.to_builtins(info.tolerations):
        if _toleration_key(toleration) not in map(_toleration_key, tolerations):
            tolerations.append(toleration)
    return gated(put(template, _TOLERATIONS, tolerations), keys.TOPOLOGY_GATE, info.by_topology)


def added_by_placement(template: Doc, placed: Doc) -> Doc:
    """A template of only what `placed` has beyond `template`, for a kind that stores that apart."""
    added: Doc = {}
    for path in (_LABELS, _ANNOTATIONS, _NODE_SELECTOR):
        before = dig(template, *path, default={})
        added = put(added, path, {k: v for k, v in dig(placed, *path, default={}).items() if before.get(k) != v})
    for path in (_TOLERATIONS, GATES):
        before = dig(template, *path, default=())
        added = put(added, path, [each for each in dig(placed, *path, default=()) if each not in before])
    return added


def _toleration_key(toleration: Doc) -> tuple[str, ...]:
    return (toleration.get("operator") or "Equal", *(toleration.get(f) or "" for f in ("key", "value", "effect")))


def has_gate(template: Doc, name: str) -> bool:
    return {"name": name} in dig(template, *GATES, default=())


def gated(template: Doc, name: str, present: bool) -> Doc:
    if has_gate(template, name) == present:
        return template
    others = [gate for gate in dig(template, *GATES, default=()) if gate != {"name": name}]
    return put(template, GATES, [*others, {"name": name}] if present else others)


def restored(template: Doc, original: Doc, identity_labels: Collection[str]) -> Doc:
    """The template with all that a placement can touch as it is in `original`."""
    for path in (_ANNOTATIONS, _NODE_SELECTOR, _TOLERATIONS, GATES):
        template = put(template, path, dig(original, *path))
    identity = {key: value for key, value in labels_of(template).items() if key in identity_labels}
    return put(template, _LABELS, labels_of(original) | identity)


def is_marked(template: Doc) -> bool:
    """Whether it has been placed. With `TopologyAwareScheduling` off, Kueue names the pod set but not the Workload."""
    return keys.WORKLOAD in annotations_of(template) or keys.POD_SET in labels_of(template)


def unmarked(template: Doc) -> Doc:
    """The template without what is sure to come from a placement, for when the original is lost."""
    template = put(template, _LABELS, {k: v for k, v in labels_of(template).items() if k not in _OWN_KEYS})
    template = put(template, _ANNOTATIONS, {k: v for k, v in annotations_of(template).items() if k not in _OWN_KEYS})
    return gated(template, keys.TOPOLOGY_GATE, False)


def for_workload(template: Doc) -> Doc:
    """Kueue's schema refuses a variable that is set twice, which Kubernetes allows. The last value counts."""
    for field in ("containers", "initContainers"):
        for index, container in enumerate(dig(template, "spec", field, default=())):
            env = container.get("env") or ()
            if len(last := {variable.get("name"): variable for variable in env}) < len(env):
                template = put(template, ("spec", field, index, "env"), list(last.values()))
    return template


def template_of(pod_set: PodSet) -> Doc:
    template: Doc = msgspec.json.decode(pod_set.template_json)
    return template


def same_fields(template: Doc, other: Doc, fields: Collection[str]) -> bool:
    """Whether two templates mean the same by these fields of their specs, however they spell it."""
    one, two = template.get("spec") or {}, other.get("spec") or {}
    return all(mean_the_same(one.get(field), two.get(field), field) for field in fields)
