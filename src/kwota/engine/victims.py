"""Finds a bid its victims, and sees to it that preemption comes to rest."""

from __future__ import annotations

from collections import deque
from datetime import datetime

from kwota.api.config import Configuration
from kwota.engine.accounts import PLANNED
from kwota.engine.fair_preemption import victims_by_share
from kwota.engine.preemption import victims_by_priority
from kwota.engine.records import Booking, Stage
from kwota.engine.trial import IN_QUEUE, Bid, Victims

# How often one workload may preempt between two outside changes to its tree. It bounds every chain of evictions.
PREEMPTIONS_EACH = 2
_REHEARSED_COMEBACKS = 8


class VictimFinder:
    def __init__(self, config: Configuration, moment: datetime | None = None) -> None:
        """With a `moment`, it counts on the minimum run times that will be over by then."""
        self.config, self.moment = config, moment
        self.restrained = False  # a bid failed for some other reason than its size

    def __call__(self, bid: Bid) -> Victims:
        if bid.queue.tree.preemptions[bid.record.key] >= PREEMPTIONS_EACH and not bid.record.entitled:
            self.restrained = True
            return {}
        bid.moment = self.moment
        while (victims := self._by_the_rules(bid)) and (avenger := self._avenger(bid, victims)):
            self.restrained = True
            bid.spared |= {avenger}
        return victims

    def _by_the_rules(self, bid: Bid) -> Victims:
        if fair := self.config.fair_sharing:
            owners_first = self.config.enabled("FairSharingPreemptWithinNominal")
            return victims_by_share(bid, fair.preemption_strategies, owners_first)
        return victims_by_priority(bid)

    def _avenger(self, bid: Bid, victims: Victims) -> Booking | None:
        """A victim whose return would, in a few steps, evict the bidder again and so make it all pointless."""
        strangers = [victim for victim, reason in victims.items() if reason != IN_QUEUE]
        if not any(victim.queue.reclaims for victim in strangers):
            return None
        if all(account.used[PLANNED] + amount <= account.quota for account, amount in bid.usage.items()):
            return None  # nobody can take a queue's own quota from it
        bidder = Booking(bid.record, bid.queue, bid.usage, Stage.GRANTED)
        bidder.rank = (bidder.priority, False, -float("inf"), 0)
        with _Rehearsal() as stage:
            stage.swap(victims, bidder)
            returning = deque((victim, victim) for victim in sorted(strangers, key=lambda b: b.record.order))
            for _ in range(_REHEARSED_COMEBACKS):
                if not returning:
                    break
                booking, origin = returning.popleft()
                short = [account for account, amount in booking.usage.items() if amount > account.free(PLANNED)]
                ousted = self._by_the_rules(Bid(booking.record, booking.queue, booking.usage, short)) if short else {}
                if bidder in ousted:
                    return origin
                if ousted or not short:
                    stage.swap(ousted, booking)
                    returning.extend((other, origin) for other in ousted)
        return None


class _Rehearsal:
    """Moves bookings in and out of the plan, and back when it ends."""

    def __init__(self) -> None:
        self.moves: list[tuple[Booking, int]] = []

    def __enter__(self) -> _Rehearsal:
        return self

    def __exit__(self, *_: object) -> None:
        for booking, sign in reversed(self.moves):
            booking.plan(-sign)

    def swap(self, leaving: Victims, coming: Booking) -> None:
        for booking, sign in [*((victim, -1) for victim in leaving), (coming, 1)]:
            booking.plan(sign)
            self.moves.append((booking, sign))
