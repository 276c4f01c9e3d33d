"""Kwota's own settings: the annotations under `kwota/`. A parser raises ValueError on a bad value."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import durationpy
import msgspec

from kwota.api.job_names import AFTER, AFTER_ANY, check_names
from kwota.api.names import suggestion
from kwota.api.quantity import Amounts, ResourceList, amounts_of
from kwota.api.users import USER

BACKFILL = "kwota/backfill"
MIN_RUNTIME = "kwota/min-runtime"
SUBMIT_AT = "kwota/submit-at"
DURATION = "kwota/duration"
READY_AFTER = "kwota/ready-after"
ENDS = "kwota/ends"
POD_REQUESTS = "kwota/pod-requests"
ARRAY_LIMIT = "kwota/array-limit"
LIVE_PODS = "kwota/live-pods"
DEFAULT_TIME_LIMIT = "kwota/default-time-limit"
ACCOUNT_METRICS = "kwota/account-metrics"
SERVING = "kwota/serving"
DEPENDENCIES = "kwota/dependencies"
MIGRATES = "kwota/migrates"
PART_OF = "kwota/part-of"
DISPATCH = "kwota/dispatch"
WORKER = "kwota/worker"
WORKER_NOTES = "kwota/worker-notes"
ENDED_COPIES = "kwota/ended-copies"

# Labels of an offer.
FOLLOWS_PODS = "kwota/follows-pods"  # its worker makes it smaller as the pods go
UNCHOSEN = "kwota/unchosen"  # its set may have a copy there already, and must not start this group yet

NEVER = timedelta.max
# Keeps a time plus a duration within what a datetime holds.
_LONGEST = timedelta(days=36500)

Annotations = Mapping[str, str]


class Ends(StrEnum):
    """How a simulated job ends."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    AT_LIMIT = "at-limit"  # it succeeds as its time limit is used up, if its duration is not over by then


class ArrayLimit(NamedTuple):
    """So many jobs of the array with this name may hold quota at once."""

    array: str
    most: int

    def __str__(self) -> str:
        return f"{self.array}={self.most}"


class PartOf(NamedTuple):
    """The job that made this Workload's job: an upgrade cluster's RayService. It is still known when both are gone."""

    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.name}/{self.uid}"


def length_of(text: str) -> timedelta:
    """Go's units, and days, weeks and years."""
    if "mm" in text:  # durationpy would take this slip of the finger for months
        raise ValueError(text)
    length: timedelta = durationpy.from_str(text)
    return length


def parse_go_duration(text: str) -> timedelta:
    """For the Configuration, which Kueue must be able to read too."""
    length = parse_duration(text)
    if not set(text).isdisjoint("dwy"):
        raise ValueError(
            f"{text!r} has a unit above hours, which Kueue would refuse: write {durationpy.to_str(length)}"
        )
    return length


def parse_duration(text: str) -> timedelta:
    try:
        length = length_of(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m or 1h30m") from None
    if not timedelta() <= length <= _LONGEST:
        raise ValueError(f"{text!r} must be between 0s and 100 years")
    return length


def backfill(annotations: Annotations) -> bool:
    return _switch_at(annotations, BACKFILL)


def account_metrics(annotations: Annotations) -> bool:
    return _switch_at(annotations, ACCOUNT_METRICS)


def _switch_at(annotations: Annotations, key: str) -> bool:
    text = annotations.get(key, "false")
    if text not in ("true", "false"):
        raise ValueError(f'{text!r} must be "true" or "false"')
    return text == "true"


def _only_false(annotations: Annotations) -> None:
    if annotations[MIGRATES] != "false":
        raise ValueError('can only be "false"')


def min_runtime(annotations: Annotations) -> timedelta | None:
    return _duration_at(annotations, MIN_RUNTIME)


def submit_at(annotations: Annotations) -> timedelta | None:
    return _duration_at(annotations, SUBMIT_AT)


def duration(annotations: Annotations) -> timedelta | None:
    return _duration_at(annotations, DURATION)


def ready_after(annotations: Annotations) -> timedelta | None:
    return NEVER if annotations.get(READY_AFTER) == "never" else _duration_at(annotations, READY_AFTER)


def ends(annotations: Annotations) -> Ends | None:
    if ENDS in annotations and annotations[ENDS] not in tuple(Ends):
        raise ValueError(f"{annotations[ENDS]!r:.100} must be one of {', '.join(Ends)}")
    return Ends(annotations[ENDS]) if ENDS in annotations else None


def array_limit(annotations: Annotations) -> ArrayLimit | None:
    if ARRAY_LIMIT not in annotations:
        return None
    if not (found := re.fullmatch(r"([-.\w]{1,63})=([1-9]\d{0,8})", annotations[ARRAY_LIMIT], re.ASCII)):
        raise ValueError(f"{annotations[ARRAY_LIMIT]!r:.100} must be a name and a number above 0, such as sweep=8")
    return ArrayLimit(found[1], int(found[2]))


def part_of(annotations: Annotations) -> PartOf | None:
    name, _, uid = annotations.get(PART_OF, "").partition("/")
    return PartOf(name, uid) if name and uid else None


def _check_part_of(annotations: Annotations) -> None:
    if part_of(annotations) is None:
        raise ValueError("must be NAME/UID")


def own_settings(annotations: Annotations) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key.startswith("kwota/")}


def pod_requests(annotations: Annotations) -> dict[str, Amounts]:
    """For each pod set whose pods have turned out larger than its template, what they request."""
    if POD_REQUESTS not in annotations:
        return {}
    try:
        sizes = msgspec.json.decode(annotations[POD_REQUESTS], type=dict[str, ResourceList])
    except msgspec.DecodeError:
        raise ValueError('must be JSON such as {"main": {"cpu": "1100m"}}') from None
    return {pod_set: amounts_of(requests) for pod_set, requests in sizes.items()}


def live_pods(annotations: Annotations) -> dict[str, int]:
    """For each pod set that has just shrunk, how many pods it needs, until `status.reclaimablePods` has caught up."""
    try:
        return msgspec.json.decode(annotations.get(LIVE_PODS, "{}"), type=dict[str, int])
    except msgspec.DecodeError:
        raise ValueError('must be JSON such as {"main": 3}') from None


def _duration_at(annotations: Annotations, key: str) -> timedelta | None:
    return parse_duration(annotations[key]) if key in annotations else None


_ANY_JOB = "job of any kind"
_NO_JOBS = (
    *("ClusterQueue", "LocalQueue", "Cohort", "ResourceFlavor", "Topology", "WorkloadPriorityClass", "QueuePolicy"),
    *("AdmissionCheck", "ProvisioningRequestConfig", "MultiKueueCluster", "MultiKueueConfig"),
)
_SETTINGS: dict[str, tuple[tuple[str, ...], Callable[[Annotations], object]]] = {
    BACKFILL: (("ClusterQueue",), backfill),
    ACCOUNT_METRICS: (("QueuePolicy",), account_metrics),
    MIN_RUNTIME: (("ClusterQueue",), min_runtime),
    SUBMIT_AT: ((_ANY_JOB,), submit_at),
    DURATION: ((_ANY_JOB,), duration),
    READY_AFTER: ((_ANY_JOB, "ProvisioningRequestConfig"), ready_after),
    ENDS: ((_ANY_JOB,), ends),
    POD_REQUESTS: (("Workload",), pod_requests),
    LIVE_PODS: (("Workload",), live_pods),
    DEFAULT_TIME_LIMIT: (("Workload",), lambda annotations: None),
    SERVING: (("Workload",), lambda annotations: None),
    MIGRATES: (("Workload",), _only_false),
    PART_OF: (("Workload",), _check_part_of),
    ARRAY_LIMIT: (("Job", "Workload"), array_limit),
    USER: ((_ANY_JOB,), str),
    AFTER: ((_ANY_JOB,), partial(check_names, key=AFTER)),
    AFTER_ANY: ((_ANY_JOB,), partial(check_names, key=AFTER_ANY)),
    DISPATCH: ((_ANY_JOB,), str),
    WORKER: ((_ANY_JOB,), str),
    WORKER_NOTES: (("Workload",), str),
    ENDED_COPIES: (("Workload",), str),
    DEPENDENCIES: (("Workload",), str),
}


def annotation_problems(kind: str, annotations: Annotations) -> list[str]:
    """What is misspelt, misplaced or malformed among an object's `kwota/` annotations."""
    return [
        f"metadata.annotations[{key}]: {problem}"
        for key in annotations
        if key.lower().startswith("kwota/") and (problem := _problem(kind, key, annotations))
    ]


def _problem(kind: str, key: str, annotations: Annotations) -> str | None:
    if key not in _SETTINGS:
        return f"unknown annotation{suggestion(key, _SETTINGS)}"
    homes, parse = _SETTINGS[key]
    if kind not in homes and (_ANY_JOB not in homes or kind in _NO_JOBS):
        return f"has an effect only on a {' or a '.join(homes)}"
    try:
        parse(annotations)
    except ValueError as error:
        return str(error)
    return None
