"""Finds a node for every pod of a set, or for none.

Placing the pods one by one, each where it fits best, is exact for pods that are alike and need only room. Other sets
are a bin-packing problem, so the search tries harder but within a bound: in each domain that pods which seek each other
could gather in, in several orders, and by taking choices back.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, permutations

from kwota.placement.cluster import SchedulerCache
from kwota.placement.demand import PodDemand
from kwota.placement.fit import Fit
from kwota.placement.messages import Placement
from kwota.placement.refusals import DEVICES, unsupported_fields

MAX_ORDERS = 6
EFFORT = 100_000  # after the first try, in looks at a node; half of it may go on taking choices back
BOOKING_EFFORT = 100


@dataclass(slots=True)
class Failure:
    """The attempt that came furthest: how many pods it placed, and what stopped the next."""

    placed: int
    demand: PodDemand
    message: str
    plugins: frozenset[str]


@dataclass(slots=True)
class _Level:
    fit: Fit
    options: Iterator[Placement]
    spent: frozenset[str]  # nodes that have led nowhere for a pod just like this one
    chosen: list[Placement] = field(default_factory=list)


class Search:
    """One attempt to place a pod or a gang. If it fails, it says why."""

    def __init__(self, cluster: SchedulerCache) -> None:
        self.refusers: set[str] = set()
        self.failure: Failure | None = None
        self._cluster = cluster
        self._effort = 0

    def place_one(self, demand: PodDemand, prefer: str | None = None) -> Placement | None:
        """A success is left booked, with no news made."""
        fit = Fit(self._cluster, demand, self.refusers)
        if placement := next(fit.placements(prefer), None):
            self._book(demand, placement)
        else:
            self._note(0, fit)
        return placement

    def place_all(self, demands: Sequence[PodDemand]) -> list[Placement] | None:
        """A success is left booked, with no news made."""
        if refused := next((demand for demand in demands if any(unsupported_fields(demand.pod))), None):
            self._note(0, Fit(self._cluster, refused, self.refusers))
            return None
        kinds = self._kinds(demands)
        if len(kinds) == 1 and not (demands[0].attracts or demands[0].assigned.repels or demands[0].has_claims):
            self._effort = EFFORT  # the first try is exact
        for order in islice(permutations(kinds), MAX_ORDERS):
            pods = list(chain.from_iterable(order))
            fit = Fit(self._cluster, pods[0], self.refusers)
            starts = self._starts(fit, pods, len(order[0]))
            if not starts:
                self._note(0, fit)
                if not pods[0].attracts:
                    return None  # it fits nowhere even by itself
            for start in starts:
                if placements := self._descend(pods, _Level(fit, iter(start), frozenset())):
                    return placements
                if self._effort >= EFFORT:
                    return None
        return None

    def confining_claims(self, demands: Sequence[PodDemand]) -> set[str]:
        """After a failure, the keys of the claims whose allocation keeps their pod off a node that has room for it."""
        if DEVICES not in self.refusers:
            return set()
        return {
            key
            for demand in demands
            for key, allocation in self._cluster.ledger.allocations_of(demand.pod)
            if (selector := allocation.node_selector) is not None
            and not all(
                selector.matches(host.labels, host.name) for host in self._cluster.nodes.best_first(demand.shape)
            )
        }

    def _kinds(self, demands: Sequence[PodDemand]) -> list[list[PodDemand]]:
        """Pods that are alike, the hardest to place first: those with the fewest nodes to go to, then the largest."""
        kinds: dict[Hashable, list[PodDemand]] = {}
        for demand in demands:
            assigned = demand.assigned
            kind = demand.shape.identity, demand.attracts, assigned.repels, demand.has_claims, assigned.tentative
            kinds.setdefault(kind, []).append(demand)

        def difficulty(kind: list[PodDemand]) -> tuple[object, ...]:
            first, requests = kind[0], kind[0].shape.requests
            follows = bool(first.attracts) and not self._cluster.neighbours.selects(first.attracts, first.assigned)
            options = self._cluster.nodes.count_takers(first.shape)
            size = -requests.get("cpu", 0), -requests.get("memory", 0)
            return options > 0, first.assigned.tentative, follows, not first.has_claims, options, size

        return sorted(kinds.values(), key=difficulty)

    def _starts(self, fit: Fit, pods: list[PodDemand], alike: int) -> list[Iterable[Placement]]:
        """The first pod's options, split by the domain that each would draw the others into.

        The tightest domain that has room for all `alike` pods of its kind comes first, and those that lack it last.
        """
        keys = sorted({term.spec.topology_key for pod in pods for term in pod.attracts})
        options = fit.placements()
        if not keys:
            best = next(options, None)
            return [chain([best], options)] if best else []
        hosts, demand = self._cluster.nodes.present, fit.demand
        domains: dict[tuple[str | None, ...], list[Placement]] = {}
        for option in options:
            domains.setdefault(tuple(map(hosts[option.node].labels.get, keys)), []).append(option)
        one_a_node = self._cluster.neighbours.selects(demand.assigned.repels, demand.assigned)

        def misfit(domain: Iterable[Placement]) -> tuple[bool, int]:
            room = sum(1 if one_a_node else hosts[option.node].copies(demand.shape) for option in domain)
            return room < alike, abs(room - alike)

        return sorted(domains.values(), key=misfit)

    def _descend(self, pods: list[PodDemand], first: _Level) -> list[Placement] | None:
        levels = [first]
        while levels:
            level = levels[-1]
            placement = next((option for option in level.options if option.node not in level.spent), None)
            if placement is None:
                if not level.chosen and not level.spent:
                    self._note(len(levels) - 1, level.fit)
                self._step_back(levels)
                continue
            demand = level.fit.demand
            spent = level.spent.union(earlier.node for earlier in level.chosen)
            level.chosen.append(placement)
            self._book(demand, placement)
            if self.failure:
                self._effort += BOOKING_EFFORT + len(self._cluster.nodes.present)
            if len(levels) == len(pods):
                return [level.chosen[-1] for level in levels]
            fit = Fit(self._cluster, pods[len(levels)], self.refusers)
            levels.append(_Level(fit, fit.placements(), spent if _twins(demand, fit.demand) else frozenset()))
        return None

    def _step_back(self, levels: list[_Level]) -> None:
        """Unbook the last choice, or all of them once the bound is reached."""
        levels.pop()
        while levels:
            demand = levels[-1].fit.demand
            self._cluster.unbook(demand.assigned.key)
            self._cluster.ledger.withdraw(demand.pod.metadata.uid)
            self._cluster.storage.withdraw(demand.pod.metadata.uid)
            if self._effort < EFFORT / 2:
                return
            levels.pop()

    def _book(self, demand: PodDemand, placement: Placement) -> None:
        self._cluster.book(demand.assigned, placement.node)
        self._cluster.ledger.promise(demand.pod.metadata.uid, placement.reservations)
        self._cluster.storage.promise(demand.pod, placement.volumes)

    def _note(self, placed: int, fit: Fit) -> None:
        if self.failure is None or placed > self.failure.placed:
            self.failure = Failure(placed, fit.demand, *fit.explain())


def _twins(one: PodDemand, other: PodDemand) -> bool:
    """Whether the two could swap nodes in any solution."""
    return (
        one.shape.identity == other.shape.identity
        and not (one.has_claims or other.has_claims or one.attracts or other.attracts)
        and one.assigned.repels == other.assigned.repels
        and one.assigned.labels == other.assigned.labels
    )
