"""The pod sets of one workload that need places on nodes, and the places found for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kwota.api.topology import assignment_of
from kwota.api.workload import TopologyAssignment
from kwota.engine.quota.capacity import NodeUsage, add_pods, has_space
from kwota.engine.quota.demand import Demand
from kwota.engine.quota.measures import EMPTY, PLANNED, Measure
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.topology.domains import Domain, FlavorTree
from kwota.engine.topology.fit_counts import FitCounts
from kwota.engine.topology.rules import TopologyRule
from kwota.engine.topology.shapes import NodeFilter, PodShape
from kwota.engine.topology.spreading import most_that_fit, spread


class PodSetShape(NamedTuple):
    """A pod set, by its position in the Workload, and the shape of its pods."""

    pod_set: int
    shape: PodShape


@dataclass(frozen=True, slots=True)
class PodSetGroup:
    """A pod set, and the single pod that must be near it, if any."""

    flavor_tree: FlavorTree
    rule: TopologyRule
    count: int
    workers: PodSetShape
    leader: PodSetShape | None

    def fit_counts(self, measure: Measure) -> FitCounts:
        leader = self.leader.shape if self.leader else None
        return FitCounts.of(self.flavor_tree, measure, self.workers.shape, leader, self.rule.layers)

    def was_counted(self, measure: Measure) -> bool:
        leader = self.leader.shape if self.leader else None
        return (measure, self.workers.shape, leader, self.rule.layers) in self.flavor_tree.fit_counts

    def fits(self, measure: Measure) -> bool:
        return most_that_fit(self.fit_counts(measure), self.rule) >= self.count


def group_of(
    flavor_tree: FlavorTree, pod_sets: Sequence[int], demand: Demand, counts: Sequence[int]
) -> PodSetGroup | None:
    """None if there is no pod to place."""
    present = sorted((i for i in pod_sets if counts[i]), key=lambda i: -counts[i])
    if not present:
        return None
    members = [PodSetShape(i, PodShape.of(demand[i].requests, demand[i].constraints)) for i in present]
    rule = flavor_tree.rule_for(demand[present[0]].topology)
    return PodSetGroup(flavor_tree, rule, counts[present[0]], members[0], members[1] if members[1:] else None)


@dataclass(slots=True)
class TopologyPlacement:
    """The leaves found for a Workload's pods, and the room that they take there."""

    pods: dict[PodSetShape, dict[Domain, int]] = field(default_factory=dict)
    node_usage: NodeUsage = field(default_factory=dict)

    def add(self, group: PodSetGroup, measure: Measure, within: Domain | None = None) -> bool:
        """Places the group beside those that it has already."""
        with WhatIf() as what_if:
            what_if.occupy(self.node_usage, measure)
            found = spread(group.fit_counts(measure), group.rule, group.count, within or group.flavor_tree.root)
        if found:
            self._note(group.workers, found.pods)
            if group.leader and found.leader:
                self._note(group.leader, {found.leader: 1})
        return found is not None

    def stands(self, measure: Measure) -> bool:
        """Whether its nodes are still there, take its pods and have room for them."""
        for member, pods in self.pods.items():
            flavor_tree = next(iter(pods)).flavor_tree
            node_filter = NodeFilter(flavor_tree, member.shape.constraints)
            if any(not leaf.nodes or node_filter.objection(leaf) for leaf in pods):
                return False
        return has_space(self.node_usage, measure)

    def assignment(self, pod_set: int) -> TopologyAssignment | None:
        for member, pods in self.pods.items():
            if member.pod_set == pod_set:
                return assignment_of(next(iter(pods)).flavor_tree.levels, {leaf.path: n for leaf, n in pods.items()})
        return None

    def _note(self, member: PodSetShape, pods: dict[Domain, int]) -> None:
        placed, requests = self.pods.setdefault(member, {}), dict(member.shape.requests)
        for leaf, count in pods.items():
            placed[leaf] = placed.get(leaf, 0) + count
            add_pods(self.node_usage, leaf.capacity, requests, count)


class PlacementRequest:
    """The pod set groups of one Workload that need places on nodes. They are placed one after another."""

    def __init__(self, groups: tuple[PodSetGroup, ...]) -> None:
        self.groups = groups
        self._last_found: TopologyPlacement | None = None

    def place(self, measure: Measure) -> TopologyPlacement | None:
        if not all(group.fits(measure) for group in self.groups):
            return None
        placement = TopologyPlacement()
        return placement if all(placement.add(group, measure) for group in self.groups) else None

    def still_lacks_room(self) -> bool:
        """For pods that were found not to fit before, this spares counting in a second measure."""
        return any(group.was_counted(PLANNED) and not group.fits(PLANNED) for group in self.groups)

    def fits(self, measure: Measure) -> bool:
        """Cheap enough to ask for each possible victim."""
        if len(self.groups) == 1:
            return self.groups[0].fits(measure)
        if self._last_found and has_space(self._last_found.node_usage, measure):
            return True
        found = self.place(measure)
        self._last_found = found or self._last_found
        return found is not None

    def planned(self) -> TopologyPlacement | None:
        """Never None where `fits(PLANNED)` was last true, although placing in turn can miss what it found before."""
        return self.place(PLANNED) or self._last_found

    def why_not(self) -> str:
        """Why it does not fit. What other workloads take is left out, so the words stay true."""
        group = next((group for group in self.groups if not group.fits(EMPTY)), None)
        if group is None:
            group = next((group for group in self.groups if not group.fits(PLANNED)), self.groups[-1])
            return f"{_topology(group)} has too little unused room for {_pods(group)}"
        counts = group.fit_counts(EMPTY)
        fitting = most_that_fit(counts, group.rule)
        verdict = f"allows to fit only {fitting} out of" if fitting > 0 else "doesn't allow to fit any of"
        leaves = f"{'nodes' if group.flavor_tree.by_host else 'domains'}: {len(counts.room[-1])}"
        excluded = f"; excluded: {causes}" if fitting <= 0 and (causes := counts.exclusions()) else ""
        return f"{_topology(group)} {verdict} {_pods(group)} (ready {leaves}{excluded})"


def _topology(group: PodSetGroup) -> str:
    return f'topology "{group.flavor_tree.spec.topology_name}" of flavor {group.flavor_tree.flavor}'


def _pods(group: PodSetGroup) -> str:
    levels, rule = group.flavor_tree.levels, group.rule
    leader = " and their leader" if group.leader else ""
    together = f" in one {levels[rule.depth - 1]}" if rule.required else ""
    slices = "".join(f", in slices of {size} to a {levels[depth - 1]}" for depth, size in rule.layers)
    return f"{group.count} pod(s){leader}{together}{slices}"
