"""The few condition messages that carry state, since Kueue's schema has no field for it.

They are a stored format, and Kueue writes them alike. This is the only module that reads a message.
"""

import re
from typing import NamedTuple

from kwota.api.meta import Condition
from kwota.api.workload import PREEMPTED, QUOTA_RESERVED, Workload

IN_QUEUE = "InClusterQueue"
RECLAIM = "InCohortReclamation"
FAIR_SHARING = "InCohortFairSharing"
RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"

NAMESPACE_MISMATCH = "workload namespace doesn't match ClusterQueue selector"
ADMISSION_REFUSED = "The API server refused the admission"
OVER_CAPACITY, LACKS_UNUSED_QUOTA = "> maximum capacity", "insufficient unused quota"

_GROUNDS = {
    IN_QUEUE: "prioritization in the ClusterQueue",
    RECLAIM: "reclamation within the cohort",
    FAIR_SHARING: "Fair Sharing within the cohort",
    RECLAIM_WHILE_BORROWING: "reclamation within the cohort while borrowing",
}
_PREEMPTED = "Preempted to accommodate"
_NOMINATED = "Pending the preemption of"
_SHUT_OUT = ("Inadmissible", "Misconfigured", "Suspended", "NoMatchingFlavor")  # reasons of QuotaReserved
_PREEMPTION = re.compile(r"\(UID: ([^,]+),(?:.*? due to ([^;]+))?(?:.*?preemptor path: \S*/([^/;\s]+))?")


class Preemptor(NamedTuple):
    """Who preempted a Workload, and why. Older messages lack the last two."""

    uid: str
    grounds: str
    cluster_queue: str


def preemption_message(uid: str, job_uid: str, reason: str, preemptor_path: str, victim_path: str) -> str:
    return (
        f"{_PREEMPTED} a workload (UID: {uid}, JobUID: {job_uid}) due to {_GROUNDS[reason]}; "
        f"preemptor path: {preemptor_path}; preemptee path: {victim_path}"
    )


def last_preemptor(workload: Workload) -> Preemptor | None:
    """Even if the Workload has got quota again since."""
    condition = workload.condition(PREEMPTED)
    found = _PREEMPTION.search(condition.message) if condition else None
    return Preemptor(*found.groups(default="")) if found else None


def preemptor_in(message: str) -> Preemptor | None:
    """If it tells of a preemption. Conditions other than Preempted repeat that message."""
    if _PREEMPTED not in message:
        return None
    found = _PREEMPTION.search(message)
    return Preemptor(*found.groups(default="")) if found else Preemptor("", "", "")


def preemptor_uid(workload: Workload) -> str:
    """Empty unless the Workload stands preempted now."""
    preemptor = last_preemptor(workload) if workload.holds(PREEMPTED) else None
    return preemptor.uid if preemptor else ""


def nomination_message(lack: str, victims: int) -> str:
    return f"{lack and f'{lack}. '}{_NOMINATED} {victims} workload(s)"


def is_nominated(workload: Workload) -> bool:
    return _NOMINATED in waiting_message(workload)


def group_outcome_message(succeeded: int, size: int) -> str:
    return f"Pods succeeded: {succeeded}/{size}."


def has_failed_pods(finished: Condition) -> bool:
    """A pod group that may not be retried finishes with the reason Succeeded, however its pods have ended."""
    found = re.fullmatch(r"Pods succeeded: (\d+)/(\d+)\.", finished.message)
    return found is not None and int(found[1]) < int(found[2])


def is_refused(workload: Workload) -> bool:
    return waiting_message(workload).startswith(ADMISSION_REFUSED)


def is_outside_namespace_selector(workload: Workload) -> bool:
    return NAMESPACE_MISMATCH in waiting_message(workload)


def is_shut_out(workload: Workload) -> bool:
    """Its queue does not take it, whatever its size."""
    condition = workload.condition(QUOTA_RESERVED)
    return condition is not None and (condition.reason in _SHUT_OUT or is_outside_namespace_selector(workload))


def is_too_large(workload: Workload) -> bool:
    """For every flavor. False also where the message leaves that open."""
    message = waiting_message(workload)
    may_fit_later = any(words in message for words in (LACKS_UNUSED_QUOTA, _NOMINATED, "topology"))
    return OVER_CAPACITY in message and not may_fit_later


def waiting_message(workload: Workload) -> str:
    """What a controller last wrote of why it waits."""
    condition = workload.condition(QUOTA_RESERVED)
    return condition.message if condition else ""
