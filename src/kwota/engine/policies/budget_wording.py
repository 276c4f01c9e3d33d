"""What budgets say in conditions, Events and `kwota explain`."""

from datetime import datetime

from kwota.api.allowances import Allowance, hours_of
from kwota.engine.blockers import BUDGET_NEEDS_TIME_LIMIT, EXCEEDS_BUDGET, PolicyBlocker, UncoveredBlocker
from kwota.engine.policy import Stop

_SPENT = "BudgetSpent"
_GRANT = "An administrator can grant more hours in the QueuePolicy."


def spent(allowance: Allowance, until: datetime | None) -> PolicyBlocker:
    text = f"{allowance.account} has spent {_its_budget(allowance)}"
    text += f", which renews {allowance.renewal}" if until else ""
    return PolicyBlocker(_SPENT, text, _GRANT, until, figures=_standing(allowance))


def needs_a_limit(allowance: Allowance) -> PolicyBlocker:
    text = f"it has no time limit, and {allowance.account} has a strict budget of {_size(allowance)}"
    return PolicyBlocker(BUDGET_NEEDS_TIME_LIMIT, text, "Submit it with a time limit.")


def too_costly(allowance: Allowance, whole_cost: float) -> PolicyBlocker:
    text = f"it could spend {hours_of(allowance.budget.resource, whole_cost)} by its time limit"
    text += f", and {allowance.account} has a strict budget of {_size(allowance)}"
    return PolicyBlocker(EXCEEDS_BUDGET, text, f"Ask for less, or for a shorter time. {_GRANT}")


def uncovered(allowance: Allowance, need: float, spare: float, until: datetime) -> UncoveredBlocker:
    budget = allowance.budget
    text = f"{allowance.account} has too little left of {_its_budget(allowance)} to cover this job's time limit"
    figures = f"{_standing(allowance)}. "
    if need > spare:
        figures += f"This job could spend {hours_of(budget.resource, need)} before then"
        figures += f", and {hours_of(budget.resource, max(0, spare))} are left once running jobs are allowed for"
    else:
        figures += f"This job would run on, and could overspend a later {budget.period.lower()}"
    remedy = f"Submit it with a shorter time limit. {_GRANT}"
    return UncoveredBlocker("BudgetTooLow", text, remedy, until, figures=figures, budget=budget)


def eviction(allowance: Allowance) -> Stop:
    return Stop(_SPENT, f"Evicted since {spent(allowance, allowance.renews_at).text}")


def nearly_spent(allowance: Allowance) -> str:
    then = "running jobs are evicted" if allowance.budget.when_spent == "Evict" else "no more jobs start"
    return f"The budget is nearly spent for {_standing(allowance)}. Once it is, {then}"


def will_not_last(allowance: Allowance, runs_out_at: datetime) -> str:
    when = f"{runs_out_at:%Y-%m-%d %H:%M} UTC"
    return f"This job will be evicted at about {when}, if it still runs, when hours run out for {_standing(allowance)}"


def _standing(allowance: Allowance) -> str:
    return f"{allowance.account}: {allowance}"


def _size(allowance: Allowance) -> str:
    budget = allowance.budget
    return f"{hours_of(budget.resource, budget.hours)} a {budget.period.lower()}"


def _its_budget(allowance: Allowance) -> str:
    return f"its budget of {_size(allowance)}"
