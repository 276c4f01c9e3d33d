"""The Workloads of an elastic job. Each growth is a new one, a slice, which replaces its predecessor."""

from contextlib import suppress
from datetime import datetime

from kwota.api import annotations, keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.workload import ADMITTED, FINISHED, Workload

REPLACED = "WorkloadSliceReplaced"  # a reason of Finished
# A condition of a slice: true since its job was started under an earlier one, and false once its own run has stopped.
JOB_RUNNING = "JobRunning"


def are_enabled(config: Configuration) -> bool:
    return config.enabled("ElasticJobsViaWorkloadSlices")


def is_marked_elastic(metadata: ObjectMeta) -> bool:
    return metadata.annotations.get(keys.ELASTIC) == "true"


def is_elastic(metadata: ObjectMeta, config: Configuration) -> bool:
    """For a job or a Workload."""
    return is_marked_elastic(metadata) and are_enabled(config)


def is_elastic_copy(metadata: ObjectMeta, config: Configuration) -> bool:
    """For a job on a worker, whose slices its manager makes."""
    return keys.ORIGIN in metadata.labels and is_elastic(metadata, config)


def name_on_pods(workload: Workload) -> str:
    """A running job's templates cannot change, so its pods know all of its slices by the name of the first."""
    return workload.metadata.annotations.get(keys.SLICE_NAME) or workload.metadata.name


def key_on_pods(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{name_on_pods(workload)}"


def named_by_pod(pod: ObjectMeta) -> str:
    """The `name_on_pods` of the pod's Workload. Empty if it has none."""
    return pod.annotations.get(keys.SLICE_NAME) or pod.annotations.get(keys.WORKLOAD, "")


def replaces(successor: Workload, predecessor: Workload) -> bool:
    """Only an earlier Workload of the same job can be replaced, whatever the annotation says."""
    ours, theirs = successor.metadata, predecessor.metadata
    if ours.annotations.get(keys.SLICE_REPLACEMENT_FOR) != predecessor.key or ours.name == theirs.name:
        return False
    if ours.creation_timestamp and theirs.creation_timestamp and ours.creation_timestamp < theirs.creation_timestamp:
        return False  # another has taken its predecessor's name
    same_job = (ours.controller and ours.controller.uid) == (theirs.controller and theirs.controller.uid)
    # A manager sends a slice to its worker before the job's copy names it.
    origin = None if ours.controller else ours.labels.get(keys.ORIGIN)
    sent_ahead = origin is not None and origin == theirs.labels.get(keys.ORIGIN)
    return (same_job or sent_ahead) and ours.namespace == theirs.namespace


def furthest_first(workload: Workload) -> tuple[bool, bool, bool, str]:
    """Sorts the successors of one slice, of which only the first may replace it. Timestamps could tie."""
    meta = workload.metadata
    return not workload.holds(ADMITTED), not workload.status.admission, bool(meta.deletion_timestamp), meta.name


def is_growth(workload: Workload) -> bool:
    """Whether it has yet to take its job over from a predecessor. That one may have been evicted meanwhile."""
    if keys.SLICE_REPLACEMENT_FOR not in workload.metadata.annotations:
        return False
    return not workload.holds(ADMITTED) and workload.condition(JOB_RUNNING) is None


def was_replaced(workload: Workload) -> bool:
    finished = workload.condition(FINISHED)
    return finished is not None and finished.holds and finished.reason == REPLACED


def may_have_spare_places(workload: Workload) -> bool:
    """In a topology: some of its pods have finished, or its job can shrink."""
    return bool(workload.status.reclaimable_pods) or is_marked_elastic(workload.metadata)


def despite_a_shrink(live: dict[str, int], workload: Workload) -> dict[str, int]:
    """A count and its reclaimable pods take a write each. Between the two, their difference is too low."""
    if annotations.LIVE_PODS in workload.metadata.annotations:
        with suppress(ValueError):  # it has passed no webhook
            least = annotations.live_pods(workload.metadata.annotations)
            return {name: max(count, least.get(name, 0)) for name, count in live.items()}
    return live


def running_since(workload: Workload) -> datetime | None:
    """When its job's present run began. A growth does not begin another."""
    since = workload.condition(JOB_RUNNING if workload.holds(JOB_RUNNING) else ADMITTED)
    return since.last_transition_time if since and since.holds else None
