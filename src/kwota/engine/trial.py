"""What both ways of choosing victims share: who may be one, and a what-if that is applied and undone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from kwota.engine.accounts import PLANNED, Account, Node, Usage, book
from kwota.engine.queues import Queue
from kwota.engine.records import Booking, Record
from kwota.engine.topology.wishes import Wish

IN_QUEUE = "InClusterQueue"
RECLAIM = "InCohortReclamation"
FAIR_SHARING = "InCohortFairSharing"
RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"

Victims = dict[Booking, str]  # with the reason for each


@dataclass(slots=True)
class Bid:
    """A workload's request for quota that it can only get by preempting."""

    record: Record
    queue: Queue
    usage: Usage
    short: list[Account]  # those that lack room for it
    wish: Wish | None = None  # the places on nodes that it needs too
    spared: frozenset[Booking] = frozenset()
    moment: datetime | None = None  # when it is made, if later than now

    def overdraws(self, node: Node) -> bool:
        """Whether a queue or cohort borrows any of what the bid lacks."""
        for wanted in self.short:
            account = node.accounts.get(wanted.key)
            if account is not None and account.used[PLANNED] > account.quota:
                return True
        return False

    def candidates(self, queue: Queue) -> Iterator[Booking]:
        """Those in a queue that the bidder's policy lets it preempt and that hold what it lacks, cheapest first."""
        policies = self.queue.spec.preemption
        policy = policies.within_cluster_queue if queue is self.queue else policies.reclaim_within_cohort
        if policy == "Never" or queue.problem:
            return iter(())
        found = self._allowed(queue, policy)
        return iter(sorted(found, key=_heaviest_user_first)) if queue.by_usage else found

    def _allowed(self, queue: Queue, policy: str) -> Iterator[Booking]:
        priority, since = self.record.priority, self.record.order[1]
        short = {queue.accounts.get(account.key) for account in self.short}
        for booking in queue.running:
            if policy != "Any" and booking.priority >= priority:
                if policy == "LowerPriority" or booking.priority > priority:
                    return
                if booking.record.order[1] <= since:
                    continue
            if booking.protected_until and (self.moment is None or self.moment < booking.protected_until):
                continue
            if not short.isdisjoint(booking.usage) and booking not in self.spared:
                yield booking


def _heaviest_user_first(booking: Booking) -> float:
    return -booking.local.past_usage if booking.local else 0.0


class Trial:
    """While it is open, the planned ledger shows the bidder running and its victims gone."""

    def __init__(self, bid: Bid, may_borrow: bool = True) -> None:
        self.bid, self.may_borrow = bid, may_borrow
        self.victims: Victims = {}

    def __enter__(self) -> Trial:
        book(self.bid.usage, PLANNED)
        return self

    def __exit__(self, *_: object) -> None:
        book(self.bid.usage, PLANNED, -1)
        for victim in self.victims:
            victim.suppose(1)

    def take(self, victim: Booking, reason: str) -> bool:
        """Returns whether that makes room, having then spared every earlier victim that is not needed after all."""
        victim.suppose(-1)
        earlier = list(self.victims) if self.fits() else None
        self.victims[victim] = reason
        for other in reversed(earlier or ()):
            other.suppose(1)
            if self.fits():
                del self.victims[other]
            else:
                other.suppose(-1)
        return earlier is not None

    def fits(self) -> bool:
        for account in self.bid.usage:
            if account.free(PLANNED) < 0 or (not self.may_borrow and account.borrows):
                return False
        return self.bid.wish is None or self.bid.wish.fits(PLANNED)
