"""Gauges of the limits of QueuePolicies. There is one series for each account only where a policy asks for that."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from kwota.api.annotations import ACCOUNT_METRICS
from kwota.api.limits import JOBS, LimitUse
from kwota.api.meta import holds
from kwota.api.quantity import from_amount
from kwota.api.queue_policy import ACTIVE, VALID, QueuePolicy
from kwota.api.standings import own_accounts
from kwota.controller.metrics.series import gauge
from kwota.engine.core import Engine

_SOUND = "kwota_queue_policy_in_force", "1 if all of the QueuePolicy is in force, and 0 if any of it has no effect."
_LIMIT = "kwota_limit", "The most that one account may hold at once."
_HIGHEST = "kwota_limit_highest_usage", "The most that any one account holds."
_FULL = "kwota_limit_full_accounts", "Accounts that hold all that the limit allows."
_USAGE = "kwota_limit_usage", "What one account holds."


def policy_gauges(policy: QueuePolicy, engine: Engine) -> Iterator[GaugeMetricFamily]:
    queue, conditions = {"cluster_queue": policy.key}, policy.status.conditions
    yield gauge(*_SOUND, queue, holds(conditions, ACTIVE) and holds(conditions, VALID))
    holding: dict[tuple[str, str], list[LimitUse]] = defaultdict(list)
    for use in engine.inspector.limit_uses(policy.key):
        holding[use.account.per, use.resource].append(use)
    for limit in engine.inspector.limit_uses(policy.key, own_accounts("", "")):  # one for each, whoever holds what
        resource, uses = limit.resource, holding[limit.account.per, limit.resource]
        labels = queue | {"per": limit.account.per, "resource": "jobs" if resource == JOBS else resource}
        yield gauge(*_LIMIT, labels, _number(resource, limit.most))
        yield gauge(*_HIGHEST, labels, _number(resource, max((use.held for use in uses), default=0)))
        yield gauge(*_FULL, labels, sum(use.held >= use.most for use in uses))
        for use in uses if policy.metadata.annotations.get(ACCOUNT_METRICS) == "true" else ():
            yield gauge(*_USAGE, labels | {"account": use.account.name}, _number(resource, use.held))


def _number(resource: str, amount: int) -> float:
    return float(from_amount(resource, amount))
