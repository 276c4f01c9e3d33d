"""What an explanation says of the budgets that a job spends from."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from kwota.api.allowances import Allowance
from kwota.api.policy_accounts import account_of
from kwota.api.quantity import parse_quantity
from kwota.api.queue_policy import PERS
from kwota.api.status import END_OF_TIME, run_deadline, time_left
from kwota.engine.views import WorkloadView
from kwota.explain.nameless import ViewersInspector
from kwota.explain.phrases import when
from kwota.offline.wording import span


def budget_facts(view: WorkloadView, inspector: ViewersInspector) -> Iterator[str]:
    """For one that runs or is in line. One that a budget holds has the figures in its cause."""
    if view.cluster_queue is None or not (view.stage or view.in_line):
        return
    for allowance in inspector.allowances(view.cluster_queue, [account_of(per, view.workload) for per in PERS]):
        if units := _units(view, allowance.budget.resource):
            yield f"Budget of {allowance.account}: {allowance}."
            if allowance.budget.when_spent == "Evict":
                yield from _warning(view, allowance, units, inspector.now)


def _warning(view: WorkloadView, allowance: Allowance, units: float, now: datetime) -> Iterator[str]:
    if view.stage:
        if allowance.runs_out_at and allowance.runs_out_at < (run_deadline(view.workload) or END_OF_TIME):
            yield f"The hours will not last: it is evicted at {when(allowance.runs_out_at, now)} if it still runs."
        return
    lasts, limit = allowance.left / units * 3600, time_left(view.workload)
    if (limit is None or lasts < limit) and lasts < (allowance.renews_at - now) / timedelta(seconds=1):
        yield f"The hours will not last: started now, it would be evicted within {span(lasts)}."


def _units(view: WorkloadView, resource: str) -> float:
    status = view.workload.status
    given = [each.resource_usage for each in status.admission.pod_set_assignments] if status.admission else None
    asked = given or [each.resources for each in status.resource_requests]
    return float(sum(parse_quantity(amounts.get(resource, 0)) for amounts in asked))
