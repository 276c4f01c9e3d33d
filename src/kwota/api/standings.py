"""How far an account has come under a limit or a budget. Encoded, it is what the commands and the API give out."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime
from typing import Literal

import msgspec

from kwota.api.allowances import Allowance, hours_of
from kwota.api.limits import JOBS, LimitUse
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.quantity import format_amount
from kwota.api.queue_policy import Per, Period


class Standing(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One account under one rule. With no `account`, it stands for a rule under which nobody has used anything."""

    cluster_queue: str
    rule: Literal["Limit", "Budget"]
    per: Per
    account: str | None  # as in `PolicyAccount.name`
    resource: str  # or "jobs"
    used: str  # a quantity, or hours
    allowed: str
    share: float  # of what is allowed; 1 if nothing is
    summary: str
    period: Period | None = None
    renews_at: datetime | None = None

    @property
    def rule_key(self) -> Hashable:
        return self.cluster_queue, self.rule, self.per, self.resource, self.period

    @property
    def holder(self) -> str:
        return f"each {self.per}" if self.account is None else str(PolicyAccount(self.per, self.account))


class OwnStandings(msgspec.Struct, kw_only=True, rename="camel"):
    """What the visibility API answers to a user who asks about a LocalQueue."""

    api_version: str = ""
    kind: str = "Allowance"
    items: list[Standing]


def own_accounts(user: str, local_queue_key: str) -> list[PolicyAccount]:
    """Those that this user's jobs in this LocalQueue count for."""
    return [
        PolicyAccount("User", user),
        PolicyAccount("LocalQueue", local_queue_key),
        PolicyAccount("ClusterQueue", ""),
    ]


def under_limit(queue: str, use: LimitUse) -> Standing:
    resource = "jobs" if use.resource == JOBS else use.resource
    used, allowed = (str(n) if use.resource == JOBS else format_amount(resource, n) for n in (use.held, use.most))
    return Standing(
        cluster_queue=queue,
        rule="Limit",
        per=use.account.per,
        account=use.account.name,
        resource=resource,
        used=used,
        allowed=allowed,
        share=use.held / use.most if use.most else 1,
        summary=f"{used} of {allowed} {resource} at once",
    )


def under_budget(queue: str, allowance: Allowance) -> Standing:
    budget = allowance.budget
    used, allowed = (hours_of(budget.resource, n).partition(" ")[0] for n in (allowance.spent, allowance.hours))
    return Standing(
        cluster_queue=queue,
        rule="Budget",
        per=budget.per,
        account=allowance.account.name,
        resource=budget.resource,
        used=used.replace(",", ""),
        allowed=allowed.replace(",", ""),
        share=allowance.spent / allowance.hours if allowance.hours else 1,
        summary=str(allowance),
        period=budget.period,
        renews_at=allowance.renews_at,
    )


def without_repeats(standings: Iterable[Standing]) -> list[Standing]:
    """Two LocalQueues may lead to one ClusterQueue."""
    return list({(each.rule_key, each.account): each for each in standings}.values())


def by_rule(standings: Iterable[Standing]) -> list[list[Standing]]:
    """Under each, the account that has used the largest share comes first."""
    rules = defaultdict(list)
    for each in standings:
        rules[each.rule_key].append(each)
    return [sorted(alike, key=lambda each: (-each.share, each.account or "")) for alike in rules.values()]
