"""The pod sets of one workload that need places on nodes, and the places found for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kwota.api.topology import assignment_of
from kwota.api.workload import TopologyAssignment
from kwota.engine.accounts import PLANNED
from kwota.engine.demand import Demand
from kwota.engine.topology.cells import EMPTY, Footprint, add_pods, has_space, occupy
from kwota.engine.topology.layouts import Domain, Layout
from kwota.engine.topology.rules import Rule, rule_for
from kwota.engine.topology.shapes import Gate, Shape
from kwota.engine.topology.spreading import most, spread
from kwota.engine.topology.surveys import Survey


class Member(NamedTuple):
    pod_set: int
    shape: Shape


@dataclass(frozen=True, slots=True)
class Group:
    """A pod set, and the single pod that must be near it, if any."""

    layout: Layout
    rule: Rule
    count: int
    workers: Member
    leader: Member | None

    def survey(self, ledger: int) -> Survey:
        leader = self.leader.shape if self.leader else None
        return Survey.of(self.layout, ledger, self.workers.shape, leader, self.rule.layers)

    def fits(self, ledger: int) -> bool:
        return most(self.survey(ledger), self.rule) >= self.count


def group_of(layout: Layout, pod_sets: Sequence[int], demand: Demand, counts: Sequence[int]) -> Group | None:
    """None if there is no pod to place."""
    present = sorted((i for i in pod_sets if counts[i]), key=lambda i: -counts[i])
    if not present:
        return None
    members = [Member(i, Shape.of(demand[i].requests, demand[i].constraints)) for i in present]
    rule = rule_for(demand[present[0]].topology, layout.levels)
    return Group(layout, rule, counts[present[0]], members[0], members[1] if members[1:] else None)


@dataclass(slots=True)
class Placement:
    pods: dict[Member, dict[Domain, int]] = field(default_factory=dict)
    footprint: Footprint = field(default_factory=dict)

    def add(self, group: Group, ledger: int, within: Domain | None = None) -> bool:
        """Places the group beside those that it has already."""
        occupy(self.footprint, ledger)
        found = spread(group.survey(ledger), group.rule, group.count, within or group.layout.root)
        occupy(self.footprint, ledger, -1)
        if found:
            self._note(group.workers, found.pods)
            if group.leader and found.leader:
                self._note(group.leader, {found.leader: 1})
        return found is not None

    def stands(self, ledger: int) -> bool:
        """Whether its nodes are still there, take its pods and have room for them."""
        for member, pods in self.pods.items():
            layout = next(iter(pods)).layout
            gate = Gate(layout, member.shape.constraints)
            if any(not leaf.nodes or gate.objection(leaf) for leaf in pods):
                return False
        return has_space(self.footprint, ledger)

    def assignment(self, pod_set: int) -> TopologyAssignment | None:
        for member, pods in self.pods.items():
            if member.pod_set == pod_set:
                return assignment_of(next(iter(pods)).layout.levels, {leaf.path: n for leaf, n in pods.items()})
        return None

    def _note(self, member: Member, pods: dict[Domain, int]) -> None:
        placed, requests = self.pods.setdefault(member, {}), dict(member.shape.requests)
        for leaf, count in pods.items():
            placed[leaf] = placed.get(leaf, 0) + count
            add_pods(self.footprint, leaf.cell, requests, count)


class Wish:
    """Its groups are placed one after another."""

    def __init__(self, groups: tuple[Group, ...]) -> None:
        self.groups = groups
        self._proof: Placement | None = None

    def place(self, ledger: int) -> Placement | None:
        if not all(group.fits(ledger) for group in self.groups):
            return None
        placement = Placement()
        return placement if all(placement.add(group, ledger) for group in self.groups) else None

    def fits(self, ledger: int) -> bool:
        """Cheap enough to ask for each possible victim."""
        if len(self.groups) == 1:
            return self.groups[0].fits(ledger)
        if self._proof and has_space(self._proof.footprint, ledger):
            return True
        found = self.place(ledger)
        self._proof = found or self._proof
        return found is not None

    def planned(self) -> Placement | None:
        """Never None where `fits(PLANNED)` was last true, although placing in turn can miss what it found before."""
        return self.place(PLANNED) or self._proof

    def obstacle(self) -> str:
        """Why it does not fit. What other workloads take is left out, so the words stay true."""
        group = next((group for group in self.groups if not group.fits(EMPTY)), None)
        if group is None:
            group = next((group for group in self.groups if not group.fits(PLANNED)), self.groups[-1])
            return f"{_topology(group)} has too little unused room for {_pods(group)}"
        survey = group.survey(EMPTY)
        fitting = most(survey, group.rule)
        verdict = f"allows to fit only {fitting} out of" if fitting > 0 else "doesn't allow to fit any of"
        leaves = f"{'nodes' if group.layout.by_host else 'domains'}: {len(survey.room[-1])}"
        excluded = f"; excluded: {causes}" if fitting <= 0 and (causes := survey.exclusions()) else ""
        return f"{_topology(group)} {verdict} {_pods(group)} (ready {leaves}{excluded})"


def _topology(group: Group) -> str:
    return f'topology "{group.layout.spec.topology_name}" of flavor {group.layout.flavor}'


def _pods(group: Group) -> str:
    levels, rule = group.layout.levels, group.rule
    leader = " and their leader" if group.leader else ""
    together = f" in one {levels[rule.depth - 1]}" if rule.required else ""
    slices = "".join(f", in slices of {size} to a {levels[depth - 1]}" for depth, size in rule.layers)
    return f"{group.count} pod(s){leader}{together}{slices}"
