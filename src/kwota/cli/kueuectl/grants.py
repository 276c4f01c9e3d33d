"""Adds a grant to a QueuePolicy, and drops those whose periods are over."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from kwota.api.budget_periods import PERIODS, span_of
from kwota.api.names import suggestion
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.queue_policy import Grant, QueuePolicy
from kwota.api.unstructured import Doc
from kwota.cli.files import print_notes
from kwota.cli.kueuectl.changes import Change
from kwota.cli.kueuectl.printing import print_change
from kwota.cli.kueuectl.session import Session
from kwota.cli.options import DryRunMode
from kwota.errors import KwotaError
from kwota.kube.errors import Conflict, Forbidden, NotFound
from kwota.kube.patches import if_unchanged
from kwota.kube.resources import QUEUE_POLICIES
from kwota.standings_reader import read_standings

_TRIES = 5


class Wish(NamedTuple):
    """The flags of `kwota grant`."""

    user: str | None
    local_queue: str | None
    resource: str
    hours: float
    reset: bool


def add_grant(change: Change, name: str, wish: Wish) -> None:
    if wish.user is not None and wish.local_queue is not None:
        raise KwotaError("name a --user or a --localqueue, not both")
    if not (wish.hours or wish.reset) or not math.isfinite(wish.hours):
        raise KwotaError("say how many --hours to grant, or --reset")

    async def send(session: Session) -> Doc:
        doubts = await _doubts(session, name, _account(wish, session.namespace))  # before a reset wipes the evidence
        policy = await add(session)
        print_notes(doubts)
        return policy

    async def add(session: Session) -> Doc:
        for _ in range(_TRIES - 1):
            try:
                return await _add(session, name, wish, change.rehearsal)
            except Conflict:  # the controller writes its status
                continue
        return await _add(session, name, wish, change.rehearsal)

    print_change(change.place.run(send), "granted", change.form, change.rehearsal)


async def _add(session: Session, name: str, wish: Wish, rehearsal: DryRunMode) -> Doc:
    path, now = QUEUE_POLICIES.path("", name), datetime.now(UTC)
    try:
        doc = await session.client.get(path, Doc)
    except NotFound:
        raise KwotaError(f"there is no QueuePolicy {name}") from None
    policy = msgspec.convert(doc, QueuePolicy)
    oldest = min(span_of(period, now).start for period in PERIODS)
    grants = [*(each for each in policy.spec.grants if each.at >= oldest), _grant(policy, wish, session.namespace, now)]
    spec = {"grants": msgspec.to_builtins(grants)}
    if rehearsal is DryRunMode.CLIENT:
        return doc | {"spec": doc["spec"] | spec}
    return await session.write("PATCH", path, if_unchanged(policy, spec=spec), rehearsal)


def _account(wish: Wish, namespace: str) -> PolicyAccount:
    if wish.user is not None:
        return PolicyAccount("User", wish.user)
    if (name := wish.local_queue) is not None:
        return PolicyAccount("LocalQueue", name if "/" in name else f"{namespace}/{name}")
    return PolicyAccount("ClusterQueue", "")


async def _doubts(session: Session, queue: str, account: PolicyAccount) -> list[str]:
    """There is no list of users, and hours may be granted ahead of a first job, so an unknown name is not refused."""
    if account.per == "ClusterQueue":
        return []
    try:
        standings = (await read_standings(session.client)).of_everybody()
    except Forbidden:
        return []
    alike = (each for each in standings if (each.cluster_queue, each.per) == (queue, account.per))
    known = [each.account for each in alike if each.account is not None]
    if account.name in known:
        return []
    same_login = [name for name in known if name.partition("@")[0] == account.name]
    hint = suggestion(same_login[0] if same_login else account.name, known)
    return [f"Nothing is held or spent by {account} in ClusterQueue {queue}, so check the name{hint}"]


def _grant(policy: QueuePolicy, wish: Wish, namespace: str, now: datetime) -> Grant:
    per, account = _account(wish, namespace)
    budgets = [each for each in policy.spec.budgets if each.per == per]
    resources = {each.resource for each in budgets if wish.resource in ("", each.resource)}
    if not resources:
        raise KwotaError(f"QueuePolicy {policy.key} has no budget{wish.resource and f' of {wish.resource}'} per {per}")
    if len(resources) > 1:
        raise KwotaError(f"QueuePolicy {policy.key} has budgets of {', '.join(sorted(resources))}; name one --resource")
    at = now.replace(microsecond=0)
    return Grant(per=per, account=account, resource=resources.pop(), at=at, hours=wish.hours, reset=wish.reset)
