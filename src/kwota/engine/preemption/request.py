"""What both ways of choosing victims share: who is a candidate, and when enough of them have been taken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from kwota.engine.model.assignment import Victims
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import Account, QuotaNode, Usage
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.topology.requests import PlacementRequest
from kwota.engine.views import Stage

Candidate = tuple[QuotaReservation, str]  # with the reason that its Preempted condition would have


@dataclass(slots=True)
class PreemptionRequest:
    """A Workload's request for quota, or for room on nodes, that it can only get by preempting."""

    info: WorkloadInfo
    queue: ClusterQueueInfo
    usage: Usage
    short: list[Account]  # those that lack room for it
    placement_request: PlacementRequest | None = None
    spared: frozenset[QuotaReservation] = frozenset()
    moment: datetime | None = None  # when it is made, if later than now
    by_share: bool = False

    def is_borrowed_by(self, node: QuotaNode) -> bool:
        """Whether a queue or cohort borrows any of what the preemptor lacks."""
        for wanted in self.short:
            account = node.accounts.get(wanted.key)
            if account is not None and account.used[PLANNED] > account.quota:
                return True
        return False

    def candidates(self, queue: ClusterQueueInfo) -> Iterator[QuotaReservation]:
        """Those in a queue that the preemptor may evict and that hold what it lacks, cheapest first."""
        preemption = self.queue.spec.preemption
        setting = preemption.within_cluster_queue if queue is self.queue else preemption.reclaim_within_cohort
        if setting == "Never" or queue.inactive:
            return iter(())
        found = self._allowed(queue, setting)
        if rank_of := queue.rank_of:
            return iter(sorted(found, key=lambda each: -rank_of(each.local_queue) if each.local_queue else 0.0))
        return found

    def _allowed(self, queue: ClusterQueueInfo, setting: str) -> Iterator[QuotaReservation]:
        priority = self.info.priority
        short = {queue.accounts.get(account.key) for account in self.short}
        for candidate in queue.planned:
            if setting != "Any" and candidate.priority >= priority:
                if candidate.priority > priority:
                    return  # those after it have no lower priority
                if not self._may_take_from_an_equal(candidate, setting):
                    if setting == "LowerPriority" and candidate.stage is Stage.RESERVED:
                        return  # nor are they nominees
                    continue
            if candidate.protected_until and (self.moment is None or self.moment < candidate.protected_until):
                continue
            if not short.isdisjoint(candidate.usage) and candidate not in self.spared:
                yield candidate

    def _may_take_from_an_equal(self, candidate: QuotaReservation, setting: str) -> bool:
        """Another queue's nominee has not started, so shares may overrule its having come first."""
        if setting == "LowerOrNewerEqualPriority":
            return candidate.info.queued_since > self.info.queued_since
        return self.by_share and candidate.stage is Stage.NOMINATED and candidate.queue is not self.queue


def take_until_it_fits(request: PreemptionRequest, candidates: Iterable[Candidate], may_borrow: bool = True) -> Victims:
    """No victim can be done without. Empty if all the candidates are not enough.

    Each candidate is drawn while planned usage shows the preemptor running and the earlier candidates gone.
    """
    victims: Victims = {}
    with WhatIf() as what_if:
        what_if.add_usage(request.usage)
        for candidate, reason in candidates:
            what_if.remove(candidate)
            victims[candidate] = reason
            if _fits(request, may_borrow):
                break
        else:
            return {}
        for earlier in reversed(list(victims)[:-1]):
            what_if.put_back(earlier)
            if _fits(request, may_borrow):
                del victims[earlier]
            else:
                what_if.remove(earlier)
    return victims


def _fits(request: PreemptionRequest, may_borrow: bool) -> bool:
    for account in request.usage:
        if account.free(PLANNED) < 0 or (not may_borrow and account.borrows):
            return False
    return request.placement_request is None or request.placement_request.fits(PLANNED)
