"""Finds a bid its victims, and sees to it that preemption comes to rest."""

from __future__ import annotations

from datetime import datetime

from kwota.api.config import Configuration
from kwota.engine.fair_preemption import victims_by_share
from kwota.engine.preemption import victims_by_priority
from kwota.engine.trial import Bid, Victims

# How often one workload may preempt between two outside changes to its tree. It bounds every chain of evictions.
PREEMPTIONS_EACH = 2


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
        return self._by_the_rules(bid)

    def _by_the_rules(self, bid: Bid) -> Victims:
        if fair := self.config.fair_sharing:
            owners_first = self.config.enabled("FairSharingPreemptWithinNominal")
            return victims_by_share(bid, fair.preemption_strategies, owners_first)
        return victims_by_priority(bid)
