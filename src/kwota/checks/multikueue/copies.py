"""What is made on a worker, and which later edits follow it there. The conventions are Kueue's."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from kwota.api import annotations, keys, slices
from kwota.api.config import Configuration
from kwota.api.job_names import AFTER, AFTER_ANY
from kwota.api.names import label_value_problem
from kwota.api.run_time import own_limit
from kwota.api.status import admitted_count, dispatch_of
from kwota.api.unstructured import Doc, Path, annotations_of, dig, labels_of, merge_patch, put
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, PodSet, Workload
from kwota.checks.multikueue.kinds import DispatchedKind, job_of_workload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import POD_GROUP
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.ray import RAY_JOB
from kwota.jobs.kinds.rayservice import RAY_SERVICE

# The manager has acted on these. A worker would wait for jobs that it has never heard of, or apply a limit twice.
_SETTLED = frozenset(
    (
        *(AFTER, AFTER_ANY, USER, annotations.DEPENDENCIES, annotations.ARRAY_LIMIT),
        *(annotations.DEFAULT_TIME_LIMIT, annotations.LIVE_PODS, annotations.PART_OF, annotations.WORKER_NOTES),
        annotations.ENDED_COPIES,
    )
)
# By these a copy could delete itself before the manager has seen how it ended.
_SELF_DELETION: tuple[Path, ...] = (
    ("spec", "ttlSecondsAfterFinished"),
    ("spec", "runPolicy", "ttlSecondsAfterFinished"),
)
_DISPATCH = ("metadata", "annotations", annotations.DISPATCH)
_JOBS_OWN_LABELS = (*JOB.identity_labels, "batch.kubernetes.io/job-name")


def offer_for(workload: Workload, config: Configuration) -> Doc:
    """The Workload that asks a worker for quota. It has no job there, so its admission starts nothing."""
    meta = workload.metadata
    labels = {key: value for key, value in meta.labels.items() if key != keys.JOB_UID}
    if keys.COMPONENT_INDEX in meta.annotations:
        labels[annotations.UNCHOSEN] = "true"
    notes = {**meta.annotations, annotations.DISPATCH: dispatch_of(workload)}
    spec = replace(workload.spec, pod_sets=_as_admitted(workload), maximum_execution_time_seconds=own_limit(workload))
    metadata = _metadata(meta.namespace, meta.name, labels, notes, config)
    if keys.SLICE_REPLACEMENT_FOR in notes:  # once admitted it pays for pods that run, before any copy names it
        metadata["finalizers"] = [keys.IN_USE]
    return {"apiVersion": Workload.api_version, "kind": Workload.kind, "metadata": metadata, "spec": _plain(spec)}


def _as_admitted(workload: Workload) -> tuple[PodSet, ...]:
    """A worker gets no more pods than the manager has charged for."""
    assignments = workload.status.admission.pod_set_assignments if workload.status.admission else ()
    granted = {given.name: admitted_count(workload, given) for given in assignments}
    is_a_group = job_of_workload(workload).sort == POD_GROUP  # any other job starts over in full
    done = {pods.name: pods.count for pods in workload.status.reclaimable_pods if is_a_group}
    pod_sets = []
    for each in workload.spec.pod_sets:
        count = each.count - done.get(each.name, 0) if each.min_count is None else granted.get(each.name, each.count)
        least = each.min_count if each.min_count and each.min_count < count else None
        pod_sets.append(replace(each, count=count, min_count=least, template=msgspec.Raw(each.template_json)))
    return tuple(pod_sets)


def _plain(value: object) -> Doc:
    return msgspec.json.decode(msgspec.json.encode(value), type=Doc)


def _metadata(
    namespace: str, name: str, labels: Mapping[str, str], notes: Mapping[str, str], config: Configuration
) -> Doc:
    return {
        "namespace": namespace,
        "name": name,
        "labels": {**labels, keys.ORIGIN: config.multi_kueue.origin},
        "annotations": {key: value for key, value in notes.items() if key not in _SETTLED},
    }


def has_another_limit(workload: Workload, offer: Workload) -> bool:
    """The worker may give its default to an offer that has none."""
    return own_limit(workload) not in (own_limit(offer), offer.spec.maximum_execution_time_seconds)


def offer_edits(workload: Workload, offer: Workload, counts: Mapping[str, int]) -> Doc:
    """A merge patch for its spec: a new priority or time limit, or the fewer pods of an elastic job."""
    ours, theirs, patch = workload.spec, offer.spec, {}
    if (ours.priority, ours.priority_class_ref) != (theirs.priority, theirs.priority_class_ref):
        patch = {"priority": ours.priority, "priorityClassRef": msgspec.to_builtins(ours.priority_class_ref)}
    if has_another_limit(workload, offer) and not offer.holds(ADMITTED):  # from then on it is immutable
        patch["maximumExecutionTimeSeconds"] = own_limit(workload)
    if any(counts.get(each.name, each.count) < each.count for each in theirs.pod_sets):
        patch["podSets"] = [
            _plain(
                replace(each, count=min(each.count, counts.get(each.name, 0)), template=msgspec.Raw(each.template_json))
            )
            for each in theirs.pod_sets
        ]
    return patch


def copy_of(kind: DispatchedKind, original: Doc, workload: Workload, config: Configuration) -> Doc:
    """It has no owner and no finalizer, and takes the offer as its prebuilt Workload."""
    doc, meta = original, original["metadata"]
    if kind.adapter:
        doc = SuspendableJob(kind.adapter, doc, ClusterFacts(config)).for_a_worker(workload)
    for path in _left_behind(kind, doc):
        doc = put(doc, path, None)
    notes = annotations_of(doc) | {keys.ORIGIN_UID: meta["uid"]}
    metadata = _metadata(meta["namespace"], meta["name"], labels_of(doc), notes, config)
    copy = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": doc.get("spec", {})}
    return copy if kind.built_in is LEADER_WORKER_SET else _naming(copy, workload, config)


def _left_behind(kind: DispatchedKind, doc: Doc) -> list[Path]:
    paths = [*_SELF_DELETION, *filter(None, [kind.managed_by_path])]
    if kind.built_in is JOB and not dig(doc, "spec", "manualSelector"):  # the worker's API server makes its own
        paths += [("spec", "selector"), *(("spec", "template", "metadata", "labels", key) for key in _JOBS_OWN_LABELS)]
    elif kind.built_in is POD:  # likewise
        paths += [("spec", "priority"), ("spec", "preemptionPolicy")]
    elif kind.built_in is RAY_JOB:
        paths.append(("spec", "deletionStrategy"))
    return paths


def _naming(copy: Doc, workload: Workload, config: Configuration) -> Doc:
    name, copy = workload.metadata.name, put(copy, _DISPATCH, dispatch_of(workload))
    as_label = not config.enabled("WorkloadIdentifierAnnotations") and not label_value_problem(name)
    return put(copy, ("metadata", "labels" if as_label else "annotations", keys.PREBUILT_WORKLOAD), name)


def copy_edits(
    kind: DispatchedKind, original: Doc, copy: Doc, workload: Workload, sizes: Sequence[Path], config: Configuration
) -> Doc:
    """A merge patch. `workload` is the one that the job now runs under."""
    edited, paths = copy, list(sizes)
    if keys.PRIORITY_CLASS in labels_of(copy) and keys.PRIORITY_CLASS in labels_of(original):
        paths.append(("metadata", "labels", keys.PRIORITY_CLASS))
    if kind.built_in is LEADER_WORKER_SET:  # a new group stays gated until its own offer is admitted
        paths.append(("spec", "replicas"))
    if kind.built_in is RAY_SERVICE and config.enabled("MultiKueueRemoteSpecSync"):
        paths.append(("spec", "serveConfigV2"))
    if slices.is_marked_elastic(workload.metadata):
        edited = _naming(copy, workload, config)
    elif dig(copy, *_DISPATCH):  # one that was sent for an earlier dispatch, and came late, has never started
        edited = put(copy, _DISPATCH, dispatch_of(workload))
    for path in paths:
        edited = put(edited, path, dig(original, *path))
    return merge_patch(copy, edited)
