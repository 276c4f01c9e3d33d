"""What the engine shows of its state. Each is a copy, true as of the last step."""

from collections.abc import Mapping
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from kwota.api.queues import ClusterQueue, Preemption
from kwota.api.selectors import NodeSelector
from kwota.api.workload import Workload
from kwota.engine.blockers import Blocker, Exclusion, Shortage

Place = tuple[Any, ...]  # in a queue's line: the lowest is tried first


class Stage(Enum):
    """How far a quota reservation has come."""

    NOMINATED = auto()  # promised to a preemptor whose victims have yet to stop
    ASSUMED = auto()  # given in this very step, so it can still be taken back unseen
    RESERVED = auto()
    RELEASING = auto()  # evicted or finished, but not free until that is over and stored


class WorkloadView(NamedTuple):
    """A Workload with every decision so far, saved or not, and where the engine keeps it."""

    workload: Workload
    arrival: int  # breaks ties between equal timestamps
    cluster_queue: str | None  # where it holds quota, or else the one that its LocalQueue names
    in_line: bool
    set_aside_for: Blocker | None
    stage: Stage | None  # of its quota reservation, which the fields below describe
    flavors: frozenset[str] = frozenset()
    borrowed: frozenset[str] = frozenset()  # the resources of it that its queue borrows
    on_nodes: bool = False  # placed by topology
    protected_until: datetime | None = None
    preemptor_uid: str = ""


class ClusterQueueView(NamedTuple):
    """A ClusterQueue that something names. `obj` is None if it does not exist."""

    name: str
    obj: ClusterQueue | None
    cohort: str | None
    tree: tuple[str, ...]  # all the queues of its cohort tree
    tree_has_topology: bool
    tree_protects: bool
    preemption: Preemption
    preempts: bool
    reclaims: bool
    covered_resources: tuple[str, ...]
    pending: int


class QuotaNodeName(NamedTuple):
    """A ClusterQueue or a cohort."""

    name: str
    is_cohort: bool


class BorrowingLimit(NamedTuple):
    """The borrowing limit of `node` keeps a queue from quota that is `unused`."""

    node: QuotaNodeName
    limit: int
    unused: int


class LendingLimits(NamedTuple):
    """Quota that other branches of the cohort tree neither use nor lend."""

    unused: Mapping[QuotaNodeName, int]


class CohortQuota(NamedTuple):
    """No limit is in the way: this is all that the root cohort has to share."""

    name: str
    quota: int
    used: int


class QuotaView(NamedTuple):
    """One ClusterQueue's planned usage of one resource in one flavor."""

    quota: int
    used: int
    free: int  # with all that it may borrow; negative if quota was lowered under running work
    bound: BorrowingLimit | LendingLimits | CohortQuota | None  # what keeps it from borrowing more; None with no cohort
    holders: tuple[tuple[WorkloadView, int], ...]  # the largest of those whose leaving would give it room, with amounts
    holder_count: int


class PodSetView(NamedTuple):
    """How many pods a pod set asks for, and which nodes they select."""

    name: str
    pods: int
    min_pods: int
    node_selector: Mapping[str, str]
    affinity: NodeSelector | None


class QuotaGap(NamedTuple):
    """Pod sets that get no flavor of one resource group for lack of quota, even with their fewest pods."""

    pod_sets: tuple[PodSetView, ...]
    resources: tuple[str, ...]
    exclusions: tuple[Exclusion, ...]
    by_flavor: tuple[tuple[Shortage, ...], ...]  # the nearest miss first, and in each the worst lack first

    @property
    def is_permanent(self) -> bool:
        return not self.by_flavor or self.by_flavor[0][0].exceeds_capacity


class NodeGap(NamedTuple):
    """Pods that find no room on the nodes of their flavors."""

    texts: tuple[str, ...]  # for each flavor that was tried, the nearest miss first
    fits_empty_nodes: bool
    tried_every_flavor: bool
    would_fit_now: int | None  # so many of its pods
    users: tuple[Workload, ...]  # of the flavors of the nearest miss


class Attempt(NamedTuple):
    """What would come of a Workload's entry in a cycle."""

    possible: bool
    victims: tuple[WorkloadView, ...]
    veto: Blocker | None  # that ruled out some way of starting
    restrained: bool  # the rules offer victims, but evicting them would go round in a circle


class Threat(NamedTuple):
    """A Workload that holds quota may be evicted at this time, when `event` happens."""

    time: datetime
    event: str
