"""`limits` of a QueuePolicy: the most that one user, one LocalQueue or the whole queue may hold at once."""

from collections.abc import Collection

from kwota.api.limits import JOBS, Ceilings, LimitUse, ceilings_of, counted_as
from kwota.api.policy_accounts import PolicyAccount
from kwota.engine.blockers import EXCEEDS_LIMIT, PolicyBlocker
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo, Effect, EquivalenceClass, QuotaReservation, Screen, WorkloadInfo
from kwota.engine.policies.limit_accounts import LimitAccounts, Needs, jobs_added, rule_text
from kwota.engine.policies.limit_screen import LimitScreen
from kwota.engine.policy import Policy, Veto
from kwota.engine.quota.tree import Usage, by_resource, grown
from kwota.engine.views import Stage

_HOLDER = {"User": "a user", "LocalQueue": "a LocalQueue", "ClusterQueue": "the ClusterQueue"}


class Limits(Policy):
    """A Workload at its limit stays in line behind a screen, so that neither its status nor its place changes."""

    def start(self) -> None:
        self._accounts: dict[ClusterQueueInfo, LimitAccounts] = {}

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        ceilings = ceilings_of(queue.policy.limits) if queue.policy else {}
        if not ceilings:
            self._accounts.pop(queue, None)
        elif queue not in self._accounts or self._accounts[queue].ceilings != ceilings:
            accounts = self._accounts[queue] = LimitAccounts(ceilings)
            for reservation in (*(info.reservation for info in queue.holders.values()), *queue.nominations.values()):
                assert reservation
                accounts.count(reservation, 1)
        return Effect.NONE

    def screen(self, eq_class: EquivalenceClass) -> Screen | None:
        accounts = self._accounts.get(eq_class.queue)
        return LimitScreen(eq_class, accounts) if accounts else None

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        if (accounts := self._accounts.get(queue)) is None:
            return None
        if info.reservation is None:
            return _never_allowed(info, accounts.ceilings)
        if info.reservation.stage is Stage.NOMINATED:  # running work may have grown since
            return accounts.blocker(info, _needs(info, info.reservation.usage))
        return None

    def veto(self, info: WorkloadInfo, assignment: Assignment) -> Veto | None:
        """It has passed the screen with its fewest pods, which says nothing of more."""
        accounts = self._accounts.get(assignment.eq_class.queue)
        blocker = accounts.blocker(info, _needs(info, assignment.usage)) if accounts else None
        return Veto(blocker) if blocker else None

    def may_grow(self, reservation: QuotaReservation, usage: Usage) -> bool:
        if (accounts := self._accounts.get(reservation.queue)) is None:
            return True
        return accounts.blocker(reservation.info, grown(reservation.usage, usage)) is None

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        queue = reservation.queue
        has_moved = (accounts := self._accounts.get(queue)) and accounts.count(reservation, sign)
        if has_moved and (sign < 0 or queue.strict or queue.tree.looks_ahead):  # there, one kept back made others wait
            self.agenda.wake(queue)

    def on_nominated(self, reservation: QuotaReservation, sign: int) -> None:
        self.on_reserved(reservation, sign)

    def limit_uses(self, queue: ClusterQueueInfo, accounts: Collection[PolicyAccount] | None) -> list[LimitUse]:
        return list(self._accounts[queue].uses(accounts)) if queue in self._accounts else []


def _needs(info: WorkloadInfo, usage: Usage) -> Needs:
    return by_resource(usage) | {JOBS: jobs_added(info)}


def _never_allowed(info: WorkloadInfo, ceilings: Ceilings) -> PolicyBlocker | None:
    """With its fewest pods, and even if its account held nothing else."""
    for per, ceiling in ceilings.items():
        for resource, most in ceiling.items():
            if (least := _least(info, resource)) > most:
                text = f"it needs {counted_as(resource, least)}, and {rule_text(_HOLDER[per], resource, most)}"
                return PolicyBlocker(EXCEEDS_LIMIT, text, "Ask for less, or have the limit in the QueuePolicy raised.")
    return None


def _least(info: WorkloadInfo, resource: str) -> int:
    if resource == JOBS:
        return jobs_added(info)
    return sum([each.min_count * (1 if resource == "pods" else each.charge.get(resource, 0)) for each in info.demand])
