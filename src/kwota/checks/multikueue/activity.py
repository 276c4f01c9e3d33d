"""Whether a worker and a MultiKueue check can be used, which their conditions `Active` show."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from kwota.api import keys
from kwota.api.meta import Condition, Conditions, Object, holds, with_condition
from kwota.api.queues import AdmissionCheck, ClusterQueue
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig

ACTIVE = "Active"


class Activity(NamedTuple):
    """What the condition says."""

    is_active: bool
    reason: str
    message: str


CONNECTED = Activity(True, "Active", "Connected")


def dispatches(check: AdmissionCheck) -> bool:
    return check.spec.controller_name == keys.MULTIKUEUE_CONTROLLER


def workers_of(check: AdmissionCheck, configs: Mapping[str, MultiKueueConfig]) -> tuple[str, ...]:
    config = configs.get(_config_name(check))
    return config.spec.clusters if config and config.spec else ()


def _config_name(check: AdmissionCheck) -> str:
    named = check.spec.parameters
    return named.name if named and (named.api_group, named.kind) == (keys.GROUP, MultiKueueConfig.kind) else ""


def parameters_problem(check: AdmissionCheck) -> str:
    return "" if _config_name(check) else f"spec.parameters: must name a MultiKueueConfig of apiGroup {keys.GROUP}"


def dispatching_queues(objects: Sequence[Object]) -> list[str]:
    """The ClusterQueues among them whose jobs run on workers."""
    ours = {obj.key for obj in objects if isinstance(obj, AdmissionCheck) and dispatches(obj)}
    queues = (obj for obj in objects if isinstance(obj, ClusterQueue))
    return [q.key for q in queues if any(r.name in ours for r in q.spec.admission_checks_strategy.admission_checks)]


def check_activity(
    check: AdmissionCheck, configs: Mapping[str, MultiKueueConfig], clusters: Mapping[str, MultiKueueCluster]
) -> Activity:
    if problem := parameters_problem(check):
        return Activity(False, "BadConfig", problem)
    name = _config_name(check)
    if not (workers := workers_of(check, configs)):
        return Activity(
            False, "BadConfig", f'MultiKueueConfig "{name}" {"has no spec" if name in configs else "not found"}'
        )
    missing = [each for each in workers if each not in clusters]
    inactive = [each for each in workers if each in clusters and not holds(clusters[each].status.conditions, ACTIVE)]
    if not missing and not inactive:
        return Activity(True, "Active", "The admission check is active")
    lists = {"Missing": missing, "Inactive": inactive}
    message = ", ".join(f"{word} clusters: [{' '.join(names)}]" for word, names in lists.items() if names)
    has_some = len(missing) + len(inactive) < len(workers)
    return Activity(has_some, "SomeActiveClusters" if has_some else "NoUsableClusters", message)


def showing(activity: Activity, obj: AdmissionCheck | MultiKueueCluster, now: datetime) -> Conditions:
    """Its conditions; the same tuple if they say so already."""
    condition = Condition(
        type=ACTIVE,
        status=str(activity.is_active),
        reason=activity.reason,
        message=activity.message,
        last_transition_time=now,
        observed_generation=obj.metadata.generation or None,
    )
    return with_condition(obj.status.conditions, condition)
