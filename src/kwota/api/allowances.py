"""One account's standing under one budget, and the words for it."""

from datetime import datetime
from typing import NamedTuple

from kwota.api.policy_accounts import PolicyAccount
from kwota.api.queue_policy import Budget

_UNITS = {"cpu": "CPU", "gpu": "GPU"}


class Allowance(NamedTuple):
    """In the current period, and in hours of one unit of the resource."""

    budget: Budget
    account: PolicyAccount
    hours: float  # with its grants
    spent: float
    renews_at: datetime
    runs_out_at: datetime | None = None  # before then, if its running jobs use all of their time limits

    @property
    def left(self) -> float:
        return max(0, self.hours - self.spent)

    @property
    def renewal(self) -> str:
        """As in "renews on Monday"."""
        if self.budget.period == "Month":
            return f"on 1 {self.renews_at:%B}"
        return "on Monday" if self.budget.period == "Week" else "at midnight UTC"

    def __str__(self) -> str:
        """Such as "203 of 200 GPU-hours spent, renews on Monday"."""
        return f"{_figure(self.spent)} of {hours_of(self.budget.resource, self.hours)} spent, renews {self.renewal}"


def hours_of(resource: str, hours: float) -> str:
    """Such as "200 GPU-hours"."""
    return f"{_figure(hours)} {_UNITS.get(resource.rpartition('/')[2], resource)}-hours"


def _figure(hours: float) -> str:
    decimals = 1 if hours >= 10 else 2 if hours >= 1 else 4
    return f"{hours:,.{decimals}f}".rstrip("0").rstrip(".")
