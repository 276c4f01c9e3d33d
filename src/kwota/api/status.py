"""The one reader of a Workload's status: its phase, and the times and counts that follow from it."""

from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from kwota.api import keys
from kwota.api.config import Configuration, WaitForPodsReady
from kwota.api.topology import shares_of
from kwota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PODS_READY,
    QUOTA_RESERVED,
    REQUEUED,
    WAITING_FOR_REPLACEMENT_PODS,
    PodSetAssignment,
    Workload,
)

ON_HOLD = "OnHold"  # the reason of QuotaReserved
START_REFUSED = "StartRefused"  # a reason of Evicted
BY_QUEUE_POLICY = "QueuePolicy"  # likewise. Its underlying cause names the rule.
END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


class Phase(Enum):
    """Where a Workload is in its life."""

    PENDING = auto()  # it holds no quota, whether or not it is `withheld`
    QUOTA_RESERVED = auto()  # it waits for admission checks
    ADMITTED = auto()
    STOPPING = auto()  # evicted, but its quota is not released yet
    FINISHED = auto()


class Withheld(Enum):
    """Why a Workload without quota does not count as pending."""

    DEACTIVATED = auto()
    DELETING = auto()
    REPLACING_PODS = auto()
    ON_HOLD = auto()
    GATED = auto()


class ReadinessDeadline(NamedTuple):
    """When a Workload is evicted unless its pods are ready, and the underlying cause that the eviction will name."""

    due: datetime
    cause: str


def phase_of(workload: Workload) -> Phase:
    if not holds_quota(workload):
        return Phase.FINISHED if workload.holds(FINISHED) else Phase.PENDING
    if workload.holds(EVICTED):
        return Phase.STOPPING
    return Phase.ADMITTED if workload.holds(ADMITTED) else Phase.QUOTA_RESERVED


def holds_quota(workload: Workload) -> bool:
    """Another controller may have left the admission in place, and only have turned QuotaReserved false."""
    if workload.status.admission is None:
        return False
    for condition in workload.status.conditions:
        if condition.type == FINISHED and condition.status == "True":
            return False
        if condition.type == QUOTA_RESERVED and condition.status != "True":
            return False
    return True


def is_on_hold(workload: Workload) -> bool:
    condition = workload.condition(QUOTA_RESERVED)
    return condition is not None and condition.reason == ON_HOLD


def is_one_pod(workload: Workload) -> bool:
    """Such a Workload ends with its pod, which cannot move."""
    owners = workload.metadata.owner_references
    grouped = keys.IS_GROUP_WORKLOAD in workload.metadata.annotations
    return len(owners) == 1 and (owners[0].api_version, owners[0].kind) == ("v1", "Pod") and not grouped


def is_unmended(workload: Workload) -> bool:
    """The API server refused to start its job at the last try, and its spec has not changed since."""
    evicted = workload.condition(EVICTED)
    if evicted is None or not evicted.holds or evicted.reason != START_REFUSED:
        return False
    return (evicted.observed_generation or 0) == workload.metadata.generation


def withheld(workload: Workload, config: Configuration) -> Withheld | None:
    has_conditions = bool(workload.status.conditions)  # a new one has none
    if not workload.spec.active or (has_conditions and workload.holds(DEACTIVATION_TARGET)):
        return Withheld.DEACTIVATED
    if workload.metadata.deletion_timestamp:
        return Withheld.DELETING
    if has_conditions and workload.holds(WAITING_FOR_REPLACEMENT_PODS):
        return Withheld.REPLACING_PODS
    if has_conditions and is_on_hold(workload):
        return Withheld.ON_HOLD
    if workload.metadata.annotations.get(keys.ADMISSION_GATED_BY) and config.enabled("AdmissionGatedBy"):
        return Withheld.GATED
    return None


def queued_since(workload: Workload, config: Configuration) -> datetime | None:
    """The time that gives it its place among Workloads of its priority."""
    evicted, rules = workload.condition(EVICTED), config.wait_for_pods_ready
    if evicted and evicted.holds:
        by_eviction = rules is None or rules.requeuing_strategy.timestamp == "Eviction"
        if evicted.reason == "AdmissionCheck" or (evicted.reason == "PodsReadyTimeout" and by_eviction):
            return evicted.last_transition_time
    return workload.metadata.creation_timestamp


def waiting_since(workload: Workload) -> datetime | None:
    """When its latest wait for quota began."""
    requeued = workload.condition(REQUEUED)
    return requeued.last_transition_time if requeued else workload.metadata.creation_timestamp


def admitted_count(workload: Workload, given: PodSetAssignment) -> int:
    """An assignment that states no count is for all the pods of its pod set."""
    if given.count is not None:
        return given.count
    return next((pod_set.count for pod_set in workload.spec.pod_sets if pod_set.name == given.name), 0)


def admitted_pods(workload: Workload) -> int:
    admission = workload.status.admission
    return sum([admitted_count(workload, given) for given in admission.pod_set_assignments]) if admission else 0


def is_active(workload: Workload) -> bool:
    """It is neither deactivated nor about to be."""
    return workload.spec.active and not workload.holds(DEACTIVATION_TARGET)


def awaits_placement(workload: Workload) -> bool:
    """It has quota, but its pods get their places in a topology only once their nodes have been provisioned."""
    admission = workload.status.admission
    return admission is not None and any(map(is_delayed, admission.pod_set_assignments))


def is_delayed(given: PodSetAssignment) -> bool:
    """The slice of an elastic job begins with the places of the pods that run."""
    if given.delayed_topology_request != "Pending":
        return False
    places = given.topology_assignment
    return places is None or sum(shares_of(places).values()) < (given.count or 0)


def dispatch_of(workload: Workload) -> str:
    """Names its present quota reservation, and so tells what MultiKueue did for it from what it did for an earlier one.

    Two may begin within a second, so the evictions count too, but for the one that is ending this reservation.
    """
    reserved, stats = workload.condition(QUOTA_RESERVED), workload.status.scheduling_stats
    evictions = sum(each.count for each in stats.evictions) if stats else 0
    began = int(reserved.last_transition_time.timestamp()) if reserved else 0
    return f"{workload.metadata.uid}/{began}/{evictions - workload.holds(EVICTED)}"


def time_left(workload: Workload) -> int | None:
    """Seconds of its run-time limit that earlier runs have not used."""
    limit = workload.spec.maximum_execution_time_seconds
    return None if limit is None else max(0, limit - (workload.status.accumulated_past_execution_time_seconds or 0))


def run_deadline(workload: Workload) -> datetime | None:
    """When its limit ends its present run."""
    left = time_left(workload)
    admitted = None if left is None else workload.condition(ADMITTED)
    if left is None or admitted is None or not admitted.holds:
        return None
    return after(admitted.last_transition_time, timedelta(seconds=left))


def readiness_deadline(workload: Workload, rules: WaitForPodsReady) -> ReadinessDeadline | None:
    admitted, readiness = workload.condition(ADMITTED), workload.condition(PODS_READY)
    if admitted is None or not admitted.holds or (readiness and readiness.holds):
        return None
    if workload.status.cluster_name:  # its worker sees the pods, and has a timeout of its own
        return None
    if readiness is None or readiness.reason != "WaitForRecovery":
        return ReadinessDeadline(after(admitted.last_transition_time, rules.timeout), "WaitForStart")
    if rules.recovery_timeout:
        return ReadinessDeadline(after(readiness.last_transition_time, rules.recovery_timeout), "WaitForRecovery")
    return None


def after(moment: datetime, length: timedelta) -> datetime:
    """Never overflows, although another controller may have stored any time at all."""
    return moment + length if length < END_OF_TIME - moment else END_OF_TIME
