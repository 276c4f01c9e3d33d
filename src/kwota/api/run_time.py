"""`runTime` of a QueuePolicy: the time limit of a job that names none, and the longest that one may name."""

from datetime import timedelta

import durationpy
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import DEFAULT_TIME_LIMIT, DISPATCH, SERVING, parse_duration
from kwota.api.queue_policy import RunTime
from kwota.api.slices import is_growth
from kwota.api.status import time_left
from kwota.api.workload import Workload

SERVING_KINDS = ("StatefulSet", "LeaderWorkerSet", "RayService")
_MOST_SECONDS = 2**31 - 1


def serves(workload: Workload) -> bool:
    """The Workload of a Deployment's pod is owned like any pod's, and so has to be marked."""
    meta = workload.metadata
    return SERVING in meta.annotations or any(owner.kind in SERVING_KINDS for owner in meta.owner_references)


def has_default_limit(workload: Workload) -> bool:
    """Whether its time limit is its queue's, and not of its job's choosing."""
    return workload.metadata.annotations.get(DEFAULT_TIME_LIMIT) == str(workload.spec.maximum_execution_time_seconds)


def own_limit(workload: Workload) -> int | None:
    """The seconds that its job asked for."""
    return None if has_default_limit(workload) else workload.spec.maximum_execution_time_seconds


def with_default_limit(workload: Workload, rules: RunTime) -> Workload:
    """A default stays as it was given, unless the max falls below it. Earlier runs do not count against it."""
    default = rules.default or rules.max
    is_due = workload.spec.maximum_execution_time_seconds is None or (
        has_default_limit(workload) and excess(time_left(workload), rules)
    )
    if not default or not is_due or serves(workload) or is_growth(workload):  # a growth has its predecessor's limit
        return workload
    if _is_kueues_offer(workload):
        return workload
    limit = min(_seconds(default) + (workload.status.accumulated_past_execution_time_seconds or 0), _MOST_SECONDS)
    annotations = workload.metadata.annotations | {DEFAULT_TIME_LIMIT: str(limit)}
    metadata = replace(workload.metadata, annotations=annotations)
    return replace(workload, metadata=metadata, spec=replace(workload.spec, maximum_execution_time_seconds=limit))


def _is_kueues_offer(workload: Workload) -> bool:
    """A Kueue manager deletes a Workload on its worker whose spec has changed."""
    return keys.ORIGIN in workload.metadata.labels and DISPATCH not in workload.metadata.annotations


def without_default_limit(workload: Workload) -> Workload:
    if DEFAULT_TIME_LIMIT not in workload.metadata.annotations:
        return workload
    annotations = {key: value for key, value in workload.metadata.annotations.items() if key != DEFAULT_TIME_LIMIT}
    spec = replace(workload.spec, maximum_execution_time_seconds=own_limit(workload))
    return replace(workload, metadata=replace(workload.metadata, annotations=annotations), spec=spec)


def excess(seconds: int | None, rules: RunTime) -> str:
    """Empty if a job may ask for so long. Else as in "2h is more than the runTime.max of 1h"."""
    if seconds is None or not rules.max or seconds <= (most := _seconds(rules.max)):
        return ""
    asked = durationpy.to_str(timedelta(seconds=seconds))
    return f"{asked} is more than the runTime.max of {rules.max} ({most} seconds)"


def _seconds(duration: str) -> int:
    return int(parse_duration(duration).total_seconds())
