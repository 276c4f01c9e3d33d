"""Pods that are queued themselves, held back by a scheduling gate."""

import hashlib
from collections.abc import Iterator

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.names import at, subdomain_problem
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of, metadata_of, parse_count, put
from kwota.jobs.framework.job import named_by, path_of_name
from kwota.jobs.framework.templates import gated, has_gate
from kwota.jobs.framework.topology import request_problems
from kwota.jobs.kind import Kind

_SHAPE = (
    "affinity",
    "nodeSelector",
    "overhead",
    "priority",
    "resourceClaims",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
)


def shape(spec: Doc) -> Doc:
    """All in a pod's spec that bears on where it fits. Pods of one shape are one role of their group."""
    fields = {field: spec.get(field) for field in _SHAPE}
    for field in ("containers", "initContainers"):
        fields[field] = [
            {"ports": container.get("ports"), "resources": {"requests": dig(container, "resources", "requests")}}
            for container in spec.get(field) or ()
        ] or None
    if spec.get("resources") is not None:
        fields["resources"] = spec["resources"].get("requests")
    return dict(sorted(fields.items()))


def role_hash(pod: Doc) -> str:
    """Equal to Kueue's, provided that the pod's fields are in the order in which the API server sends them."""
    if stated := annotations_of(pod).get(keys.ROLE_HASH):
        return stated
    return hashlib.sha256(msgspec.json.encode({"spec": shape(pod.get("spec") or {})})).hexdigest()[:8]


class PodKind(Kind):
    """A pod cannot be suspended, so a scheduling gate holds it back."""

    framework = "pod"
    api_version = "v1"
    kind = "Pod"
    plural = "pods"
    watch_labels = f"{keys.MANAGED}=true"
    follows_owner = False

    def held_for_owner(self, metadata: ObjectMeta) -> bool:
        return keys.SUSPENDING_PARENT in metadata.annotations

    def has_own_settings(self, metadata: ObjectMeta) -> bool:
        """A job's own pods only carry what its template says, and must not be held up for it."""
        return keys.MANAGED in metadata.labels

    def held(self, doc: Doc, config: Configuration) -> Doc:
        annotations, finalizers = annotations_of(doc), dig(doc, "metadata", "finalizers", default=[])
        # A Deployment or StatefulSet replaces its pods, and must be able to delete them first.
        if keys.SUSPENDING_PARENT not in annotations and keys.MANAGED not in finalizers:
            doc = put(doc, ("metadata", "finalizers"), [*finalizers, keys.MANAGED])
        doc = gated(put(doc, ("metadata", "labels", keys.MANAGED), "true"), keys.ADMISSION_GATE, True)
        if config.enabled("TopologyAwareScheduling"):
            doc = gated(doc, keys.TOPOLOGY_GATE, True)
            if index_label := annotations.get(keys.GROUP_POD_INDEX_LABEL):
                doc = put(doc, ("metadata", "labels", keys.GROUP_POD_INDEX), labels_of(doc).get(index_label))
        return put(doc, ("metadata", "annotations", keys.ROLE_HASH), role_hash(doc))

    def suspended(self, doc: Doc) -> bool:
        return has_gate(doc, keys.ADMISSION_GATE) or dig(doc, "status", "phase") in ("Succeeded", "Failed")

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        meta = metadata_of(doc)
        if meta.labels.get(keys.MANAGED, "true") != "true":
            yield f'metadata.labels[{keys.MANAGED}]: can only be "true"'
        yield from request_problems(meta.annotations, "metadata.annotations", config)
        yield from _group_problems(doc)
        if old is not None:
            before = metadata_of(old)
            if keys.MANAGED in before.labels and keys.MANAGED not in meta.labels and _in_our_hands(doc):
                yield f"metadata.labels[{keys.MANAGED}]: cannot be removed from a pod that is queued or holds quota"
            if group := named_by(before, keys.GROUP_NAME):
                if named_by(meta, keys.GROUP_NAME) != group:
                    yield f"{path_of_name(before, keys.GROUP_NAME)}: cannot change"
                retriable = keys.RETRIABLE_IN_GROUP
                if before.annotations.get(retriable) == "false" and meta.annotations.get(retriable) != "false":
                    yield f"metadata.annotations[{retriable}]: a pod group cannot be made retriable again"


def _in_our_hands(pod: Doc) -> bool:
    ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
    return not ended or keys.MANAGED in dig(pod, "metadata", "finalizers", default=())


def _group_problems(doc: Doc) -> Iterator[str]:
    meta = metadata_of(doc)
    name, size = named_by(meta, keys.GROUP_NAME), meta.annotations.get(keys.GROUP_SIZE)
    name_path = path_of_name(meta, keys.GROUP_NAME)
    if not name:
        if size is not None:
            yield f"{name_path}: must be set together with {keys.GROUP_SIZE}"
        return
    yield from at(name_path, subdomain_problem(name))
    if size is None:
        yield f"metadata.annotations[{keys.GROUP_SIZE}]: must be set together with {keys.GROUP_NAME}"
    elif parse_count(size) is None:
        yield f"metadata.annotations[{keys.GROUP_SIZE}]: {size!r} must be a whole number of at least 1"
    if named_by(meta, keys.PREBUILT_WORKLOAD) not in ("", name):
        yield f"{path_of_name(meta, keys.PREBUILT_WORKLOAD)}: must equal the pod group's name, {name!r}"


POD = PodKind()
