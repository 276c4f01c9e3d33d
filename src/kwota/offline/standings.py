"""Works out the standings under limits and budgets from stored objects, with an engine of its own."""

from collections.abc import Collection, Iterable
from datetime import datetime

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue
from kwota.api.spending import QueueSpending
from kwota.api.standings import Standing, own_accounts, under_budget, under_limit
from kwota.api.workload import Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Observed

_NOBODY = "\0"  # the name of an account that has used nothing


def has_standings(policy: QueuePolicy) -> bool:
    return bool(policy.spec.limits or policy.spec.budgets)


class Standings:
    """It takes only the Workloads that have had quota, so it admits nothing and costs nothing for those that wait."""

    def __init__(self, config: Configuration, now: datetime, objects: Collection[Object]) -> None:
        self._queues = sorted(obj.key for obj in objects if isinstance(obj, QueuePolicy) and has_standings(obj))
        engine = Engine(config, whole_seconds=True, terse=True)
        engine.step(now, map(Observed, _that_count(objects, set(self._queues))))
        self._inspector = engine.inspector

    def of_everybody(self) -> list[Standing]:
        """Of each account that holds or has spent anything, and one for each rule that has no such account."""
        found = []
        for queue in self._queues:
            used = self._of(queue, None)
            rules = {each.rule_key for each in used}
            unused = self._of(queue, own_accounts(_NOBODY, _NOBODY))
            found += [*used, *(_for_anybody(each) for each in unused if each.rule_key not in rules)]
        return found

    def of_user(self, user: str, local_queue_key: str, cluster_queue: str) -> list[Standing]:
        return self._of(cluster_queue, own_accounts(user, local_queue_key))

    def _of(self, queue: str, accounts: list[PolicyAccount] | None) -> list[Standing]:
        limits = (under_limit(queue, each) for each in self._inspector.limit_uses(queue, accounts))
        return [*limits, *(under_budget(queue, each) for each in self._inspector.allowances(queue, accounts))]


def _that_count(objects: Iterable[Object], queues: set[str]) -> Iterable[Object]:
    for obj in objects:
        if isinstance(obj, Workload):
            if obj.status.admission and obj.status.admission.cluster_queue in queues:
                yield obj
        elif isinstance(obj, ClusterQueue | QueuePolicy | QueueSpending) and obj.key in queues:
            yield obj


def _for_anybody(standing: Standing) -> Standing:
    return replace(standing, account=None) if standing.account == _NOBODY else standing
