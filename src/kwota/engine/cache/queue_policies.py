"""How much of a ClusterQueue's QueuePolicy is in force, and the conditions that say so."""

from datetime import datetime

from kwota.api.meta import LONGEST_MESSAGE, Condition, Conditions, with_condition
from kwota.api.queue_policy import ACTIVE, VALID, QueuePolicySpec
from kwota.api.queue_policy_rules import vet
from kwota.engine.cache.bad_settings import MISCONFIGURED
from kwota.engine.model.infos import ClusterQueueInfo


def policy_in_force(queue: ClusterQueueInfo) -> QueuePolicySpec | None:
    return vet(queue.policy_obj.spec, queue.spec).in_force if queue.obj and queue.policy_obj else None


def policy_conditions(queue: ClusterQueueInfo, now: datetime) -> Conditions:
    if (obj := queue.policy_obj) is None:
        return ()
    problems = vet(obj.spec, queue.spec if queue.obj else None).problems
    conditions = queue.policy_conditions or obj.status.conditions
    for kind, status, reason, message in (_activity(queue), _validity(problems)):
        condition = Condition(
            type=kind, status=str(status), reason=reason, message=message[:LONGEST_MESSAGE], last_transition_time=now
        )
        conditions = with_condition(conditions, condition)
    return conditions


def _activity(queue: ClusterQueueInfo) -> tuple[str, bool, str, str]:
    if queue.obj is None:
        return ACTIVE, False, "ClusterQueueDoesNotExist", f"Not in force: there is no ClusterQueue {queue.name}"
    return ACTIVE, True, "InForce", f"In force for ClusterQueue {queue.name}"


def _validity(problems: list[str]) -> tuple[str, bool, str, str]:
    if problems:
        return VALID, False, MISCONFIGURED, f"These parts have no effect: {'; '.join(problems)}"
    return VALID, True, "Valid", "No part is faulty"
