"""The status that a job shows on the manager, within what the API server lets a status become."""

from datetime import datetime
from typing import Any

from kwota.api import keys
from kwota.api.meta import timestamp
from kwota.api.unstructured import Doc, annotations_of, dig, put
from kwota.checks.multikueue.kinds import DispatchedKind
from kwota.jobs.kind import Outcome
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.pod import POD
from kwota.jobs.pods.single import QueuedPod

_SCHEDULED = "PodScheduled"
_ABOUT_TO_END = ("FailureTarget", "SuccessCriteriaMet")
_POD_COUNTS = ("active", "ready", "terminating")


def mirrored(kind: DispatchedKind, original: Doc, copy: Doc) -> Doc:
    own: Doc = original.get("status") or {}
    status: Doc = copy.get("status") or {}
    # A job that shows a start cannot be edited, and so could not be started. Its start brings it back here.
    is_early = kind.adapter and kind.adapter.suspended(original) and not kind.has_ended(copy)
    if not status or is_early or kind.has_ended(original):
        return own
    if kind.built_in is JOB:
        return _of_a_job(own, status if kind.has_ended(copy) else _without_a_verdict(status))
    if kind.built_in is not POD:
        return status
    # A member that is drained may exit with 0, but its group needs another in its place.
    was_stopped = keys.GROUP_SIZE in annotations_of(copy) and not QueuedPod(copy).ended_by_itself
    return _of_a_pod(own, status | {"phase": "Failed"} if was_stopped and kind.has_ended(copy) else status)


def _of_a_job(own: Doc, status: Doc) -> Doc:
    """A second copy counts from zero, but a Job's counters may not fall, nor its start move."""
    kept = {name: own[name] for name in ("succeeded", "failed") if own.get(name, 0) > status.get(name, 0)}
    if start := own.get("startTime"):
        kept["startTime"] = start
        if end := status.get("completionTime"):  # by another worker's clock
            kept["completionTime"] = max(start, end)
    return status | kept


def _without_a_verdict(status: Doc) -> Doc:
    """It could never be taken back, and the Job may yet be evicted and end otherwise."""
    conditions = [each for each in status.get("conditions") or () if each["type"] not in _ABOUT_TO_END]
    return put(status, ("conditions",), conditions or None)


def _of_a_pod(own: Doc, status: Doc) -> Doc:
    """It stays `SchedulingGated` until it has a node, or the manager's autoscaler would add one for it."""
    conditions = status.get("conditions") or []
    if not any(each["type"] == _SCHEDULED and each["status"] == "True" for each in conditions):
        conditions = [each for each in conditions if each["type"] != _SCHEDULED] + _scheduling(own)
    status = put(status, ("conditions",), conditions)
    for name in ("qosClass", "observedGeneration", "nominatedNodeName"):
        status = put(status, (name,), own.get(name))
    return status


def _scheduling(status: Doc) -> list[Doc]:
    return [each for each in status.get("conditions") or () if each["type"] == _SCHEDULED]


def idle(kind: DispatchedKind, original: Doc, now: datetime) -> Doc:
    """For a job that has been taken off its worker. No operator would say that its pods are gone."""
    own: Doc = original.get("status") or {}
    if kind.has_ended(original):
        return own
    if kind.built_in is POD:
        bare = put({"phase": "Pending", "qosClass": own.get("qosClass")}, ("conditions",), _scheduling(own))
        return bare if own.get("phase") == "Running" else own
    status: Doc = _without_pods(own)
    if kind.built_in is JOB and JOB.suspended(original):
        others = [
            each
            for each in dig(own, "conditions", default=())
            if (each["type"], each["status"]) != ("Suspended", "False")
        ]
        if not any(each["type"] == "Suspended" for each in others):  # newer API servers want it before any edit
            others.append(
                {"type": "Suspended", "status": "True", "reason": "JobSuspended", "lastTransitionTime": timestamp(now)}
            )
        status = status | {"conditions": others}
    return status


def ended(kind: DispatchedKind, original: Doc, outcome: Outcome, now: datetime) -> Doc:
    """For a job whose copy took its last status along. Only this keeps it from running again once its Workload goes."""
    status: Doc = _without_pods(original.get("status") or {})
    if kind.adapter:
        return kind.adapter.with_outcome(status, outcome, timestamp(now))
    conditions = [each for each in status.get("conditions") or () if each["type"] not in ("Ready", "ContainersReady")]
    phase = "Succeeded" if outcome.succeeded else "Failed"
    return put(status, ("containerStatuses",), None) | {"phase": phase, "conditions": conditions}


def _without_pods(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: 0 if name in _POD_COUNTS and type(item) is int else _without_pods(item)
            for name, item in value.items()
        }
    return [_without_pods(item) for item in value] if isinstance(value, list) else value
