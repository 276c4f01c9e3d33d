"""Turns a cluster's objects into input for the simulator, which replays each Workload from its creation.

Only listed fields are copied, so commands, environment, volumes and free-form annotations stay behind.
"""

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
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of, metadata_of, put, true_condition
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, FINISHED
from kwota.config_file import CONFIG_GROUP
from kwota.offline.pasts import Durations, Past, arrival_order, guess_notes, past_of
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


class Copies(NamedTuple):
    docs: list[Doc]
    notes: list[str]


def copy_setup(objects: Iterable[Doc], workloads: Iterable[Doc] = ()) -> Copies:
    docs = [_copy(obj) for obj in objects]
    return Copies(*with_playable_checks(docs, workloads))


def copy_workloads(workloads: Iterable[Doc], now: datetime, start: datetime | None = None) -> Copies:
    """With no `start`, the first is at second 0."""
    everything = sorted(workloads, key=arrival_order)
    running = {_key(each) for each in everything if not true_condition(each, FINISHED)}
    growths = {_key(each) for each in everything if _predecessor(each) in running and not _since(each, ADMITTED)}
    known = [(each, past_of(each, now)) for each in everything if _is_sound(each) and _key(each) not in growths]
    played = [(workload, past) for workload, past in known if _has_a_run(workload, past)]
    kept = [workload for workload, _ in played]
    durations = Durations(
        each for each in played if dig(true_condition(each[0], FINISHED), "reason") != slices.REPLACED
    )
    start = start or (_created(kept[0]) if kept else now)
    docs = []
    for workload, past in played:
        duration, ends = durations.of(workload, past)
        if not past.is_over and ends is annotations.Ends.AT_LIMIT:
            duration = max(duration - _earlier_slices_ran(workload), 0)
        docs.append(
            _copy_workload(workload, (_submitted(workload) - start).total_seconds(), past.ready_after, duration, ends)
        )
    docs, notes = with_dependencies(docs, kept)
    notes += guess_notes(played)
    if growths or any(true_condition(each, slices.JOB_RUNNING) for each in kept):
        notes.append("Each size that an elastic job has had is a job of its own. A growth that still waits is left out")
    if offers := sum(keys.ORIGIN in labels_of(each) and not _since(each, ADMITTED) for each in kept):
        notes.append(f"Played here, though another worker may take them: {counted(offers, 'MultiKueue offer')}")
    if left_out := len(everything) - len(kept) - len(growths):
        notes.append(
            f"Left out {counted(left_out, 'workload')} that ended without running, are stopped or are malformed"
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


def _since(workload: Doc, condition: str) -> datetime | None:
    found = true_condition(workload, condition)
    return datetime.fromisoformat(found["lastTransitionTime"]) if found else None


def _is_sound(workload: Doc) -> bool:
    try:
        msgspec.convert([pod_set["template"] for pod_set in workload["spec"]["podSets"]], list[PodTemplate])
    except msgspec.ValidationError:  # the API server leaves templates unchecked
        return False
    return not is_variant(metadata_of(workload))


def _has_a_run(workload: Doc, past: Past) -> bool:
    """Behind it or ahead."""
    return past.ran is not None if past.is_over else bool(dig(workload, "spec", "active", default=True))


def _copy_workload(workload: Doc, submit: float, ready_after: float, duration: float, ends: annotations.Ends) -> Doc:
    times = {annotations.SUBMIT_AT: submit, annotations.READY_AFTER: ready_after, annotations.DURATION: duration}
    notes = {key: f"{seconds:.0f}s" for key, seconds in times.items()} | {annotations.ENDS: ends.value}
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
