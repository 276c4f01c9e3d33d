"""Who must go when a window has taken quota away: borrowers in victim order, and none that can be spared."""

from collections import deque
from collections.abc import Collection

from kwota.engine.model.index import Order
from kwota.engine.model.infos import ClusterQueueInfo, CohortTree, QuotaReservation
from kwota.engine.quota.measures import PLANNED, Measure
from kwota.engine.quota.tree import Account
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.views import Stage


def is_overdrawn(account: Account, measure: Measure = PLANNED) -> bool:
    most = account.limit if account.parent else account.quota
    return most is not None and account.used[measure] > most


def victims_to_fit(tree: CohortTree, accounts: Collection[Account], by_share: bool) -> list[QuotaReservation]:
    """Once they have gone, none of the accounts is overdrawn."""
    victims: list[QuotaReservation] = []
    with WhatIf() as what_if:
        what_if.remove_all(nomination for queue in tree.queues for nomination in queue.nominations.values())
        lines = {queue: deque(_in_victim_order(queue)) for queue in tree.queues}
        while firsts := _next_of_each(lines, set(filter(is_overdrawn, accounts))):
            victim = min(firsts, key=lambda each: _place_among_queues(each, by_share))
            what_if.remove(lines[victim.queue].popleft())
            victims.append(victim)
        needed = []
        for victim in reversed(victims):
            what_if.put_back(victim)
            if any(each in accounts and is_overdrawn(each) for account in victim.usage for each in account.lineage()):
                what_if.remove(victim)
                needed.append(victim)
    return needed[::-1]


def _in_victim_order(queue: ClusterQueueInfo) -> list[QuotaReservation]:
    def place(reservation: QuotaReservation) -> Order:
        rank = queue.rank_of(reservation.local_queue) if queue.rank_of and reservation.local_queue else 0.0
        return reservation.protected_until is not None, -rank

    # The engine can decide nothing about a Workload that it has failed on.
    return sorted((each for each in queue.planned if each.stage is Stage.RESERVED and not each.info.failure), key=place)


def _place_among_queues(reservation: QuotaReservation, by_share: bool) -> Order:
    branches = reversed(list(reservation.queue.lineage())) if by_share else ()
    shares = [(not weightless, -share) for weightless, share in (branch.share() for branch in branches)]
    return reservation.protected_until is not None, shares, reservation.rank


def _next_of_each(
    lines: dict[ClusterQueueInfo, deque[QuotaReservation]], overdrawn: set[Account]
) -> list[QuotaReservation]:
    """Usage only falls, so one whose leaving would not help now is dropped for good."""
    for queue, line in list(lines.items()):
        while line and not any(_overdraws(account, overdrawn) for account in line[0].usage):
            line.popleft()
        if not line:
            del lines[queue]
    return [line[0] for line in lines.values()]


def _overdraws(account: Account, overdrawn: set[Account]) -> bool:
    """A queue or cohort that stays within its own quota is never to blame."""
    for each in account.lineage():
        if each in overdrawn:
            return True
        if not each.borrows:
            return False
    return False
