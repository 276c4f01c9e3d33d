"""One way in which a Workload could start."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from kwota.engine.blockers import Shortage
from kwota.engine.model.infos import EquivalenceClass, QuotaReservation
from kwota.engine.model.requests import FlavorOption, GroupRequest
from kwota.engine.quota.capacity import NodeUsage
from kwota.engine.quota.tree import Account, Usage
from kwota.engine.topology.requests import PlacementRequest, TopologyPlacement

Victims = dict[QuotaReservation, str]  # with the reason of each one's Preempted condition


class Mode(IntEnum):
    """How well a Workload fits, from worst to best."""

    NO_FIT = 0  # nothing that its queue may do would make room
    NO_VICTIMS = 1  # its queue has a right to the quota, but nobody it may preempt holds enough
    PREEMPT = 2  # with victims in its own queue
    RECLAIM = 3  # with victims in other queues only
    SOON = 4  # once Workloads that are already releasing their quota have done so
    FIT = 5


@dataclass(slots=True)
class Assignment:
    """On which flavors a Workload would start, with how many pods, and at whose cost. Or why it would not."""

    eq_class: EquivalenceClass
    counts: Sequence[int]  # of pods, for each pod set
    mode: Mode = Mode.FIT
    borrowing_level: int = 0  # the height of the cohort that it has to borrow from, or 0
    options: tuple[FlavorOption, ...] = ()  # one for each group request
    usage: Usage = field(default_factory=dict)
    short: list[Account] = field(default_factory=list)  # those that lack room for it
    victims: Victims = field(default_factory=dict)
    placement_request: PlacementRequest | None = None
    placement: TopologyPlacement | None = None
    # Of every flavor that was tried: the quota that it lacked, and the pods that its nodes had no room for.
    shortages: Sequence[tuple[GroupRequest, list[Shortage]]] = ()
    unplaced: Sequence[tuple[GroupRequest, PlacementRequest]] = ()

    def with_option(self, option: FlavorOption) -> "Assignment":
        """A copy to add the option's usage to. Its victims have to be found afresh."""
        return Assignment(
            self.eq_class,
            self.counts,
            self.mode,
            self.borrowing_level,
            (*self.options, option),
            dict(self.usage),
            list(self.short),
            {},
            self.placement_request,
            self.placement,
        )

    @property
    def node_usage(self) -> NodeUsage:
        return self.placement.node_usage if self.placement else {}

    @property
    def possible(self) -> bool:
        return self.mode > Mode.NO_VICTIMS
