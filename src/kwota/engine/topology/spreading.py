"""Chooses domains for the pods of one pod set and its leader, a level at a time."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from kwota.engine.topology.domains import Domain
from kwota.engine.topology.fit_counts import FitCounts
from kwota.engine.topology.rules import TopologyRule

_PATH = attrgetter("path")


class Spread(NamedTuple):
    """How many pods go to each domain of one level, and where their leader goes."""

    pods: dict[Domain, int]
    leader: Domain | None


def most_that_fit(counts: FitCounts, rule: TopologyRule) -> int:
    """The most pods that the rule allows at once, or -1 if there is no room for their leader."""
    return max(counts.offers(rule.depth if rule.required else 0).values(), default=-1)


def spread(counts: FitCounts, rule: TopologyRule, count: int, within: Domain) -> Spread | None:
    """The leaves come in order of rank. A last slice that is short needs the room of a whole one."""
    whole = count + -count % counts.units[0]
    pool = _first_pool(counts, rule, whole, within)
    if not pool:
        return None
    chosen = _deal(counts, pool, whole, counts.leader is not None, rule.compact)
    for depth in range(len(pool[0].path) + 1, counts.bottom + 1):
        if depth <= counts.slice_depth:
            pool = [child for domain in chosen.pods for child in domain.children]
            chosen = _deal(counts, pool, whole, counts.leader is not None, rule.compact)
        else:  # slices must stay where they are, so each domain deals out its own
            hands = [_deal(counts, d.children, n, d is chosen.leader, False) for d, n in chosen.pods.items()]
            leader = next((hand.leader for hand in hands if hand.leader), None)
            chosen = Spread({domain: n for hand in hands for domain, n in hand.pods.items()}, leader)
    pods = {}
    for leaf in sorted(chosen.pods, key=_PATH):
        if share := min(count, chosen.pods[leaf]):
            pods[leaf] = share
            count -= share
    return Spread(pods, chosen.leader)


def _first_pool(counts: FitCounts, rule: TopologyRule, count: int, within: Domain) -> list[Domain]:
    """The tightest domain that holds them all, at the rule's level or above it; or else all those of a level."""
    top = len(within.path)
    if counts.offers(top).get(within, -1) < count:
        return []
    depth = max(rule.depth, top)
    while True:
        offers = _offers_within(counts.offers(depth), within)
        if enough := [offer for offer in offers.values() if offer >= count]:
            least = min(enough)
            tied = [domain for domain, offer in offers.items() if offer == least]
            return [min(tied, key=lambda domain: (counts.remainders.get(domain, 0), domain.path))]
        if rule.required:
            return []
        if not rule.near or depth == 1:
            return list(_offers_within(counts.room[depth], within))
        depth -= 1


def _offers_within(offers: Mapping[Domain, int], within: Domain) -> Mapping[Domain, int]:
    top = len(within.path)
    return {domain: n for domain, n in offers.items() if domain.path[:top] == within.path} if top else offers


def _deal(counts: FitCounts, pool: list[Domain], count: int, with_leader: bool, largest_first: bool) -> Spread:
    """Fills domains one after another. Going from the largest, the last is the tightest that holds the rest."""
    depth = len(pool[0].path)
    room, beside_leader = counts.room[depth], counts.beside_leader[depth]
    order = [domain for domain in pool if room[domain] or domain in beside_leader]
    if not largest_first and not with_leader and len(order) > count:  # each takes a pod, so the roomier get no turn
        roomiest = sorted(map(room.__getitem__, order))[count]
        order = [domain for domain in order if room[domain] <= roomiest]
    order.sort(key=_PATH)
    if counts.remainders:
        order.sort(key=lambda domain: counts.remainders.get(domain, 0))
    order.sort(key=room.__getitem__, reverse=largest_first)
    pods, leader = {}, None
    if with_leader:
        slack = sum(map(room.__getitem__, order)) - count
        leader = next(
            domain for domain in order if domain in beside_leader and room[domain] - beside_leader[domain] <= slack
        )
        if largest_first and beside_leader[leader] >= count:
            leader = _tightest(order, beside_leader, count)
        pods[leader] = min(count, beside_leader[leader])
        count -= pods[leader]
        order.remove(leader)
    for position, domain in enumerate(order):
        if not count:
            break
        if largest_first and room[domain] >= count:
            domain = _tightest(order[position:], room, count)
        pods[domain] = min(count, room[domain])
        count -= pods[domain]
    return Spread(pods, leader)


def _tightest(order: Iterable[Domain], offers: Mapping[Domain, int], count: int) -> Domain:
    return min((domain for domain in order if offers.get(domain, -1) >= count), key=offers.__getitem__)
