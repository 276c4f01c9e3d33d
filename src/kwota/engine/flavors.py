"""How a waiting workload would start: on which flavors, with how many pods, and at whose cost."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from kwota.api.config import Configuration
from kwota.engine.accounts import HELD, PLANNED, Account, Usage
from kwota.engine.lanes import Lane, Need, Option
from kwota.engine.records import Record
from kwota.engine.reservations import Reservation
from kwota.engine.topology.cells import EMPTY, NOW, Footprint, occupy
from kwota.engine.topology.layouts import Layout
from kwota.engine.topology.wishes import Placement, Wish, group_of
from kwota.engine.trial import IN_QUEUE, Bid, Victims

FindVictims = Callable[[Bid], Victims]


class Outlook(IntEnum):
    """From worst to best."""

    NO_FIT = 0  # nothing that its queue may do would make room
    NO_VICTIMS = 1  # its queue has a right to the quota, but nobody it may preempt holds enough
    PREEMPT = 2  # with victims in its own queue
    RECLAIM = 3  # with victims in other queues only
    SOON = 4  # once workloads that are already leaving have gone
    FIT = 5


@dataclass(frozen=True, slots=True)
class Shortage:
    account: Account
    amount: int  # what the workload needs of it in all


@dataclass(slots=True)
class Choice:
    lane: Lane
    counts: Sequence[int]
    outlook: Outlook = Outlook.FIT
    distance: int = 0  # the height of the cohort it has to borrow from, or 0
    options: tuple[Option, ...] = ()  # one for each need
    usage: Usage = field(default_factory=dict)
    short: list[Account] = field(default_factory=list)
    victims: Victims = field(default_factory=dict)
    obstacles: list[tuple[Need, list[Shortage]]] = field(default_factory=list)  # of every flavor that was tried
    wish: Wish | None = None
    placement: Placement | None = None
    crowding: Sequence[tuple[Need, Wish]] = ()  # for every flavor whose nodes were tried and lacked room

    @property
    def footprint(self) -> Footprint:
        return self.placement.footprint if self.placement else {}

    @property
    def possible(self) -> bool:
        return self.outlook > Outlook.NO_VICTIMS


class Chooser:
    """Without `find`, it chooses as if there were nobody to preempt."""

    def __init__(self, record: Record, lane: Lane, config: Configuration, find: FindVictims | None = None) -> None:
        self.record, self.lane, self.config, self.find = record, lane, config, find
        self.queue, self.demand = lane.queue, record.demand
        self.yields_to: Reservation | None = None  # one that ruled out a way of starting
        self._crowding: list[tuple[Need, Wish]] = []

    def choose(self) -> Choice:
        """With all its pods if possible, and else with as many as possible."""
        counts = [pod_set.count for pod_set in self.demand]
        whole = self._with_counts(counts)
        if not whole.possible:
            for i, pod_set in enumerate(self.demand):
                if pod_set.min_count < pod_set.count:
                    return self._shrunk(counts, i, pod_set.min_count) or whole
        return whole

    def _shrunk(self, counts: list[int], which: int, fewest: int) -> Choice | None:
        tried: dict[int, Choice] = {}

        def possible(count: int) -> bool:
            tried[count] = self._with_counts([*counts[:which], count, *counts[which + 1 :]])
            return tried[count].possible

        sizes = range(counts[which] - 1, fewest - 1, -1)
        position = bisect_left(sizes, True, key=possible)
        return tried[sizes[position]] if position < len(sizes) else None

    def _with_counts(self, counts: list[int]) -> Choice:
        choice, obstacles = Choice(self.lane, counts), []
        self._crowding = []
        for need in self.lane.needs:
            choice, shortages = self._best_option(choice, need)
            if shortages or not need.options or (self._crowding and self._crowding[-1][0] is need):
                obstacles.append((need, shortages))
            if choice.outlook is Outlook.NO_FIT:
                break
        choice.obstacles, choice.crowding = obstacles, self._crowding
        return choice

    def _best_option(self, so_far: Choice, need: Need) -> tuple[Choice, list[Shortage]]:
        amounts = need.amounts(self.demand, so_far.counts)
        best, best_merit = None, (False, False, 0, 0)
        shortages: list[Shortage] = []
        for option in need.options:
            choice, outlook, distance = self._try(so_far, need, option, amounts, shortages)
            if len(need.options) == 1 or self._settles_for(outlook, distance):
                if self._crowding and outlook is Outlook.FIT:
                    self._crowding = [pair for pair in self._crowding if pair[0] is not need]
                return choice, shortages if outlook is not Outlook.FIT else []
            if (merit := self._merit(outlook, distance)) > best_merit and outlook is not Outlook.NO_FIT:
                best, best_merit = choice, merit
        return best or Choice(self.lane, so_far.counts, Outlook.NO_FIT), shortages

    def _try(
        self, so_far: Choice, need: Need, option: Option, amounts: list[int], shortages: list[Shortage]
    ) -> tuple[Choice, Outlook, int]:
        """The choice so far with this option added, and the outlook and distance of the option alone."""
        usage, short, outlook = dict(so_far.usage), list(so_far.short), Outlook.FIT
        for account, amount in zip(option.accounts, amounts, strict=True):
            if amount:
                amount = usage[account] = usage.get(account, 0) + amount
                if amount > account.free(PLANNED):
                    shortages.append(Shortage(account, amount))
                    short.append(account)
                    outlook = min(outlook, Outlook.NO_VICTIMS if self._may_bid(account, amount) else Outlook.NO_FIT)
                elif amount > account.free(HELD):
                    outlook = min(outlook, Outlook.SOON)
        options = (*so_far.options, option)
        choice = Choice(self.lane, so_far.counts, min(so_far.outlook, outlook), 0, options, usage, short)
        choice.wish, choice.placement = so_far.wish, so_far.placement
        if option.layout and outlook is not Outlook.NO_FIT:
            outlook = min(outlook, self._find_room(choice, need, option.layout))
            choice.outlook = min(choice.outlook, outlook)
        if short and outlook is not Outlook.NO_FIT and self.find and self.queue.preempts:
            choice.victims = self.find(Bid(self.record, self.queue, usage, short, choice.wish))
            choice.outlook = _outlook_with(choice.victims)
            if outlook is Outlook.NO_VICTIMS:
                outlook = choice.outlook
        for victim in choice.victims:
            victim.suppose(-1)
        if choice.victims and choice.wish:
            choice.placement = choice.wish.planned()
        distance = max([account.lender(usage.get(account, 0)).node.height for account in option.accounts])
        for victim in choice.victims:
            victim.suppose(1)
        choice.distance = max(so_far.distance, distance)
        if (
            choice.possible
            and (reservation := delayed_by(self.record, choice))
            and not self._avoids(choice, reservation)
        ):
            self.yields_to = reservation
            choice.outlook, choice.victims, outlook = Outlook.NO_FIT, {}, Outlook.NO_FIT
        return choice, outlook, distance

    def _find_room(self, choice: Choice, need: Need, layout: Layout) -> Outlook:
        """Adds the need's pods to the choice's wish, and places them all unless that takes victims."""
        if (group := group_of(layout, need.pod_sets, self.demand, choice.counts)) is None:
            return Outlook.FIT
        wish = choice.wish = Wish((*choice.wish.groups, group) if choice.wish else (group,))
        choice.placement = None if choice.short else wish.place(NOW)
        if choice.placement:
            return Outlook.FIT
        if wish.fits(PLANNED):
            choice.placement = None if choice.short else wish.planned()
            return Outlook.SOON
        self._crowding.append((need, wish))
        if not wish.fits(EMPTY):
            return Outlook.NO_FIT
        # Whoever uses these flavors may be in the way.
        accounts = [account for option in choice.options if option.layout for account in option.accounts]
        choice.short += [account for account in accounts if account in choice.usage and account not in choice.short]
        return Outlook.NO_VICTIMS

    def _avoids(self, choice: Choice, reservation: Reservation) -> bool:
        """Tries the pods on other nodes than those of the reservation."""
        if not (choice.wish and reservation.footprint and choice.outlook is Outlook.FIT):
            return False
        occupy(reservation.footprint, PLANNED)
        choice.placement = choice.wish.place(NOW)
        occupy(reservation.footprint, PLANNED, -1)
        return choice.placement is not None and not delayed_by(self.record, choice)

    def _may_bid(self, account: Account, amount: int) -> bool:
        """Preemption is for quota that the queue or a cohort below the root owns, unless its policy says more."""
        if amount > account.most:
            return False
        if amount <= account.quota or account.lender(amount).parent is not None:
            return True
        by_share = self.config.fair_sharing is not None and self.queue.reclaims
        return by_share or self.queue.spec.preemption.borrow_within_cohort.policy != "Never"

    def _settles_for(self, outlook: Outlook, distance: int) -> bool:
        if not self.config.enabled("FlavorFungibility"):
            return outlook is Outlook.FIT
        policy = self.queue.spec.flavor_fungibility
        if outlook <= Outlook.NO_VICTIMS or (distance and policy.when_can_borrow == "TryNextFlavor"):
            return False
        return outlook is Outlook.FIT or (policy.when_can_preempt == "MayStopSearch" and self.queue.preempts)

    def _merit(self, outlook: Outlook, distance: int) -> tuple[bool, bool, int, int]:
        possible = outlook > Outlook.NO_VICTIMS
        if self.queue.spec.flavor_fungibility.preference == "PreemptionOverBorrowing":
            return True, possible, -distance, outlook
        return True, possible, outlook, -distance


def delayed_by(record: Record, choice: Choice) -> Reservation | None:
    """A reservation that starting this way would delay."""
    for reservation in choice.lane.queue.tree.reservations:
        if reservation.delayed_by(record, choice):
            return reservation
    return None


def _outlook_with(victims: Victims) -> Outlook:
    if not victims:
        return Outlook.NO_VICTIMS
    return Outlook.PREEMPT if IN_QUEUE in victims.values() else Outlook.RECLAIM
