"""Turns a cluster's objects into input for the simulator, which replays each Workload from its creation.

Only listed fields are copied, so commands, environment, volumes and free-form annotations stay behind.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import durationpy
import msgspec

from kwota.api import annotations, keys, slices
from kwota.api.concurrent_admission import is_variant
from kwota.api.config import Configuration
from kwota.api.device_claims import claimed_templates
from kwota.api.devices import DeviceClass, ResourceClaimTemplate
from kwota.api.pods import PodTemplate
from kwota.api.run_time import SERVING_KINDS
from kwota.api.unstructured import Doc, annotations_of, dig, metadata_of, put, true_condition
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, FINISHED, PODS_READY
from kwota.config_file import CONFIG_GROUP
from kwota.offline.snapshot_checks import with_playable_checks
from kwota.offline.snapshot_dependencies import with_dependencies
from kwota.offline.wording import counted, some_of

_OF_OBJECT = ("apiVersion", "kind", "spec", "value", "globalDefault", "overhead")
_OF_POD = (
    *("resources", "overhead", "runtimeClassName", "priorityClassName"),
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "resourceClaims"),
)
_OF_CONTAINER = ("name", "resources", "restartPolicy")
_OF_WORKLOAD = ("queueName", "priority", "priorityClassRef", "maximumExecutionTimeSeconds")
_TYPICAL_SECONDS = 3600


class Copies(NamedTuple):
    docs: list[Doc]
    notes: list[str]


def copy_setup(objects: Iterable[Doc], workloads: Iterable[Doc] = ()) -> Copies:
    docs = [_copy(obj) for obj in objects]
    return Copies(*with_playable_checks(docs, workloads))


def copy_workloads(workloads: Iterable[Doc], now: datetime) -> Copies:
    everything = sorted(workloads, key=_created)
    running = {_key(each) for each in everything if not true_condition(each, FINISHED)}
    growths = {_key(each) for each in everything if _predecessor(each) in running and not _since(each, ADMITTED)}
    kept = [workload for workload in everything if _counts(workload) and _key(workload) not in growths]
    typical = _typical_durations(kept)
    start = _created(kept[0]) if kept else now
    docs = []
    guessed = 0
    for workload in kept:
        ready_after, ran = _history(workload, now)
        limit = dig(workload, "spec", "maximumExecutionTimeSeconds")
        if true_condition(workload, FINISHED):
            duration = ran
        elif limit:
            duration = max(limit - ready_after - _earlier_slices_ran(workload), 0)
        else:
            duration = ran + typical.get(_queue(workload), typical[None])
            guessed += 1
        docs.append(_copy_workload(workload, (_submitted(workload) - start).total_seconds(), ready_after, duration))
    docs, notes = with_dependencies(docs, kept)
    if guessed:
        notes.append(f"{annotations.DURATION} is a guess for {counted(guessed, 'unfinished workload')} with no limit")
    if growths or any(true_condition(each, slices.JOB_RUNNING) for each in kept):
        notes.append("Each size that an elastic job has had is a job of its own. A growth that still waits is left out")
    if left_out := len(everything) - len(kept) - len(growths):
        notes.append(
            f"Left out {counted(left_out, 'workload')} that ended without running, are deactivated or are malformed"
        )
    return Copies(docs, notes)


def claims_devices(workload: Doc) -> bool:
    """Like `copy_devices`, it takes what `copy_workloads` has made."""
    return bool(_templates_of(workload))


def copy_devices(objects: Iterable[Doc], workloads: Iterable[Doc]) -> Copies:
    """Without the parameters for drivers."""
    docs = []
    for obj in objects:
        doc = _copy(obj)
        if obj["kind"] == DeviceClass.kind:  # of two that declare one extended resource, the newer counts
            doc = put(doc, ("metadata", "creationTimestamp"), obj["metadata"].get("creationTimestamp"))
            doc["spec"] = _only(obj.get("spec") or {}, ("selectors", "extendedResourceName"))
        elif obj["kind"] == ResourceClaimTemplate.kind:
            requests = dig(obj, "spec", "spec", "devices", "requests") or []
            doc["spec"] = {"spec": {"devices": {"requests": requests}}}
        docs.append(doc)
    known = {_key(doc) for doc in docs if doc["kind"] == ResourceClaimTemplate.kind}
    lost = [_key(workload) for workload in workloads if not _templates_of(workload) <= known]
    return Copies(
        docs, [f"These will never start, for lack of a ResourceClaimTemplate: {some_of(lost)}"] if lost else []
    )


def _key(doc: Doc) -> str:
    return f"{doc['metadata']['namespace']}/{doc['metadata']['name']}"


def _templates_of(workload: Doc) -> set[str]:
    names = (name for each in workload["spec"]["podSets"] for name in claimed_templates(each["template"]))
    return {f"{workload['metadata']['namespace']}/{name}" for name in names if name}


def copy_rules(config: Configuration) -> Doc:
    """A Configuration file that resolves to these rules."""
    doc = msgspec.to_builtins(config, builtin_types=[timedelta])
    if rules := config.wait_for_pods_ready:  # in a file, its default follows the timeout
        doc = put(doc, ("waitForPodsReady", "recoveryTimeout"), rules.recovery_timeout)
    else:
        doc = put(put(doc, ("waitForPodsReady",), None), ("featureGates", "DisableWaitForPodsReady"), True)
    return {"apiVersion": f"{CONFIG_GROUP}/v1beta2", "kind": "Configuration", **_with_durations_spelt(doc)}


def _with_durations_spelt(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_durations_spelt(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_durations_spelt, value))
    return durationpy.to_str(value) if isinstance(value, timedelta) else value


def _only(doc: Mapping[str, object], names: Iterable[str]) -> Doc:
    return {name: doc[name] for name in names if doc.get(name) not in (None, {}, [])}


def _copy(obj: Doc) -> Doc:
    ours = {key: value for key, value in annotations_of(obj).items() if key.startswith("kwota/")}
    metadata = _only(obj["metadata"] | {"annotations": ours}, ("name", "namespace", "labels", "annotations"))
    doc = _only(obj, ("apiVersion", "kind")) | {"metadata": metadata} | _only(obj, _OF_OBJECT)
    if obj["kind"] == "Node":
        ready = [_only(each, ("type", "status")) for each in dig(obj, "status", "conditions", default=())]
        doc["spec"] = _only(obj.get("spec", {}), ("taints", "unschedulable"))
        doc["status"] = {"allocatable": dig(obj, "status", "allocatable", default={}), "conditions": ready}
    return put(doc, ("spec",), None) if obj["kind"] == "Namespace" else doc


def _created(workload: Doc) -> datetime:
    return datetime.fromisoformat(workload["metadata"]["creationTimestamp"])


def _predecessor(workload: Doc) -> str | None:
    return annotations_of(workload).get(keys.SLICE_REPLACEMENT_FOR)


def _submitted(workload: Doc) -> datetime:
    """A slice comes as its predecessor ends, or the two would be charged side by side."""
    is_grown = _predecessor(workload) and true_condition(workload, slices.JOB_RUNNING)
    return (_since(workload, ADMITTED) if is_grown else None) or _created(workload)


def _earlier_slices_ran(workload: Doc) -> float:
    since, admitted = _since(workload, slices.JOB_RUNNING), _since(workload, ADMITTED)
    return (admitted - since).total_seconds() if since and admitted else 0


def _queue(workload: Doc) -> str:
    return f"{workload['metadata']['namespace']}/{dig(workload, 'spec', 'queueName')}"


def _since(workload: Doc, condition: str) -> datetime | None:
    found = true_condition(workload, condition)
    return datetime.fromisoformat(found["lastTransitionTime"]) if found else None


def _counts(workload: Doc) -> bool:
    try:
        msgspec.convert([pod_set["template"] for pod_set in workload["spec"]["podSets"]], list[PodTemplate])
    except msgspec.ValidationError:  # the API server leaves templates unchecked
        return False
    if is_variant(metadata_of(workload)):
        return False
    if true_condition(workload, FINISHED):
        return true_condition(workload, ADMITTED) is not None
    return bool(dig(workload, "spec", "active", default=True))


def _history(workload: Doc, now: datetime) -> tuple[float, float]:
    """Of its latest run: the seconds until its pods were ready, and the seconds after that."""
    admitted = _since(workload, ADMITTED)
    if admitted is None:
        return 0, 0
    end = max(_since(workload, FINISHED) or now, admitted)
    ready = min(max(_since(workload, PODS_READY) or admitted, admitted), end)
    return (ready - admitted).total_seconds(), (end - ready).total_seconds()


def _typical_durations(workloads: Iterable[Doc]) -> dict[str | None, float]:
    """The median of each LocalQueue's finished Workloads and, under None, of all."""
    durations: dict[str | None, list[float]] = defaultdict(list)
    for workload in workloads:
        is_an_end = dig(true_condition(workload, FINISHED), "reason") != slices.REPLACED
        if is_an_end and (finished := _since(workload, FINISHED)):
            for queue in (_queue(workload), None):
                durations[queue].append(_history(workload, finished)[1])
    typical: dict[str | None, float] = {None: _TYPICAL_SECONDS}
    return typical | {queue: statistics.median(seconds) for queue, seconds in durations.items()}


def _copy_workload(workload: Doc, submit: float, ready_after: float, duration: float) -> Doc:
    times = {annotations.SUBMIT_AT: submit, annotations.READY_AFTER: ready_after, annotations.DURATION: duration}
    notes = {key: f"{seconds:.0f}s" for key, seconds in times.items()}
    notes |= _only(annotations_of(workload), [annotations.SERVING, annotations.MIGRATES, USER])
    if any(owner.kind in SERVING_KINDS for owner in metadata_of(workload).owner_references):  # a copy has no owners
        notes[annotations.SERVING] = "true"
    if annotations.DEFAULT_TIME_LIMIT in annotations_of(workload):  # the snapshot's own QueuePolicy is to give it
        workload = put(workload, ("spec", "maximumExecutionTimeSeconds"), None)
    pod_sets = [each | {"template": _copy_template(each["template"])} for each in workload["spec"]["podSets"]]
    return {
        **_only(workload, ("apiVersion", "kind")),
        "metadata": _only(workload["metadata"], ("name", "namespace")) | {"annotations": notes},
        "spec": _only(workload["spec"], _OF_WORKLOAD) | {"podSets": pod_sets},
    }


def _copy_template(template: Doc) -> Doc:
    spec = _only(template.get("spec") or {}, _OF_POD)
    for field in ("initContainers", "containers"):
        if containers := dig(template, "spec", field):
            spec[field] = [_only(container, _OF_CONTAINER) for container in containers]
    steering = {key: value for key, value in annotations_of(template).items() if key.startswith(keys.PREFIX)}
    metadata = _only((template.get("metadata") or {}) | {"annotations": steering}, ("labels", "annotations"))
    return _only({"metadata": metadata, "spec": spec}, ("metadata", "spec"))
