"""Gauges of limits and budgets. There is one series for each account only where a QueuePolicy asks for that."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from kwota.api.annotations import ACCOUNT_METRICS
from kwota.api.limits import JOBS, LimitUse
from kwota.api.meta import holds
from kwota.api.quantity import from_amount
from kwota.api.queue_policy import ACTIVE, VALID, Budget, BudgetStatus, QueuePolicy
from kwota.api.standings import own_accounts
from kwota.controller.metrics.series import gauge
from kwota.engine.core import Engine

_SOUND = "kwota_queue_policy_in_force", "1 if all of the QueuePolicy is in force, and 0 if any of it has no effect."
_LIMIT = "kwota_limit", "The most that one account may hold at once."
_HIGHEST = "kwota_limit_highest_usage", "The most that any one account holds."
_FULL = "kwota_limit_full_accounts", "Accounts that hold all that the limit allows."
_USAGE = "kwota_limit_usage", "What one account holds."
_HOURS = "kwota_budget_hours", "What one account may spend in a period, without grants."
_SPENT = "kwota_budget_spent_hours", "What all accounts together have spent in this period."
_SPENT_ACCOUNTS = "kwota_budget_spent_accounts", "Accounts that have no hours left."
_ACCOUNT_SPENT = "kwota_budget_account_spent_hours", "What one account has spent in this period."


def policy_gauges(policy: QueuePolicy, engine: Engine) -> Iterator[GaugeMetricFamily]:
    queue, conditions = {"cluster_queue": policy.key}, policy.status.conditions
    by_account = policy.metadata.annotations.get(ACCOUNT_METRICS) == "true"
    yield gauge(*_SOUND, queue, holds(conditions, ACTIVE) and holds(conditions, VALID))
    yield from _limit_gauges(policy, engine, by_account)
    yield from _budget_gauges(policy)
    for each in engine.inspector.allowances(policy.key) if by_account else ():
        yield gauge(*_ACCOUNT_SPENT, _budget_labels(policy, each.budget) | {"account": each.account.name}, each.spent)


def _limit_gauges(policy: QueuePolicy, engine: Engine, by_account: bool) -> Iterator[GaugeMetricFamily]:
    queue = {"cluster_queue": policy.key}
    holding: dict[tuple[str, str], list[LimitUse]] = defaultdict(list)
    for use in engine.inspector.limit_uses(policy.key):
        holding[use.account.per, use.resource].append(use)
    for limit in engine.inspector.limit_uses(policy.key, own_accounts("", "")):  # one for each, whoever holds what
        resource, uses = limit.resource, holding[limit.account.per, limit.resource]
        labels = queue | {"per": limit.account.per, "resource": "jobs" if resource == JOBS else resource}
        yield gauge(*_LIMIT, labels, _number(resource, limit.most))
        yield gauge(*_HIGHEST, labels, _number(resource, max((use.held for use in uses), default=0)))
        yield gauge(*_FULL, labels, sum(use.held >= use.most for use in uses))
        for use in uses if by_account else ():
            yield gauge(*_USAGE, labels | {"account": use.account.name}, _number(resource, use.held))


def _budget_gauges(policy: QueuePolicy) -> Iterator[GaugeMetricFamily]:
    """From the status, so that a scrape does not visit every account."""
    for status in policy.status.budgets:
        labels = _budget_labels(policy, status)
        if budget := next((each for each in policy.spec.budgets if _budget_labels(policy, each) == labels), None):
            yield gauge(*_HOURS, labels, budget.hours)
            yield gauge(*_SPENT, labels, status.spent_hours)
            yield gauge(*_SPENT_ACCOUNTS, labels, status.spent_accounts)


def _budget_labels(policy: QueuePolicy, budget: Budget | BudgetStatus) -> dict[str, str]:
    return {"cluster_queue": policy.key, "per": budget.per, "resource": budget.resource, "period": budget.period}


def _number(resource: str, amount: int) -> float:
    return float(from_amount(resource, amount))
