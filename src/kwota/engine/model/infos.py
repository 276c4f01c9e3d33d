"""What the engine keeps for each Workload and queue. These refer to one another, and so share a module.

Each field has one owner, named above it. Everybody else only reads it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime
from enum import Flag, auto
from typing import NamedTuple

from kwota.api.meta import Conditions
from kwota.api.queue_policy import QueuePolicy, QueuePolicySpec
from kwota.api.queues import ClusterQueue, ClusterQueueSpec, LocalQueue
from kwota.api.workload import Workload
from kwota.engine.blockers import Blocker, Inactivity
from kwota.engine.messages import Stale
from kwota.engine.model.clock import Timer
from kwota.engine.model.index import Index, Order, Size
from kwota.engine.model.requests import GroupRequest
from kwota.engine.quota.capacity import NodeUsage
from kwota.engine.quota.demand import Demand
from kwota.engine.quota.overlap import NOTHING, Holdings
from kwota.engine.quota.tree import FlavorResource, QuotaNode, Usage
from kwota.engine.topology.domains import FlavorTree
from kwota.engine.views import Stage


class WorkloadInfo:
    """One Workload. It is in line (`eq_class`), has a quota reservation, or neither; never both."""

    __slots__ = (
        "arrival",
        "blocked_by",
        "demand",
        "eq_class",
        "excused_until",
        "failure",
        "has_preempted",
        "key",
        "local_queue",
        "min_size",
        "nominated",
        "order",
        "pending",
        "priority",
        "reservation",
        "returns_to",
        "set_aside_for",
        "timer",
        "told",
        "urgent",
        "workload",
    )

    def __init__(self, key: str, workload: Workload, arrival: int) -> None:
        self.key = key
        self.arrival = arrival  # breaks ties between equal timestamps
        # The WorkloadTracker's.
        self.workload = workload  # with every decision so far, saved or not
        self.told = workload  # as the driver last saw it
        self.urgent = False  # an unsaved decision does more than explain
        self.priority = 0
        self.order: Order = ()  # its place in line: (-priority, timestamp, arrival)
        self.demand: Demand = ()  # worked out when it is queued
        self.timer: Timer | None = None
        self.set_aside_for: Blocker | None = None  # if it is neither in line nor has a quota reservation
        self.excused_until: datetime | None = None  # its job has so long to say that its pods did become ready
        self.failure = ""  # the exception that handling this version of it raised
        self.nominated = False  # it has preempted, and its admission is not stored yet
        self.has_preempted = False  # ever
        # The QueueManager's.
        self.local_queue: LocalQueueInfo | None = None
        self.pending = False  # counted among its LocalQueue's pending Workloads
        self.blocked_by = ""  # the code of its latest blocker
        self.eq_class: EquivalenceClass | None = None
        self.min_size: Size = ()  # the least that it could start with
        self.returns_to: EquivalenceClass | None = None  # if it is preempted, and expected back in line soon
        # The Ledger's.
        self.reservation: QuotaReservation | None = None

    @property
    def uid(self) -> str:
        return self.workload.metadata.uid or self.key

    @property
    def queued_since(self) -> datetime:
        since: datetime = self.order[1]
        return since

    def predecessor_in(self, queue: ClusterQueueInfo) -> QuotaReservation | None:
        """What its job runs on meanwhile, if it is a slice that waits to let that job grow."""
        inheritance = self.demand[0].inheritance if self.demand else None
        holder = queue.holders.get(inheritance.predecessor) if inheritance else None
        return holder.reservation if holder else None


class QuotaReservation:
    """The quota and the room on nodes that one Workload holds, or has been promised. All of it is the Ledger's."""

    __slots__ = (
        "admitted",
        "derived_from",
        "held",
        "info",
        "is_stored",
        "local_queue",
        "node_usage",
        "preemptor_uid",
        "priority",
        "protected_until",
        "queue",
        "rank",
        "shared",
        "stage",
        "usage",
    )

    def __init__(
        self, info: WorkloadInfo, queue: ClusterQueueInfo, usage: Usage, stage: Stage, node_usage: NodeUsage
    ) -> None:
        self.info, self.queue, self.stage = info, queue, stage
        self.usage, self.node_usage = usage, node_usage
        self.local_queue = info.local_queue  # that it counts for
        self.priority = info.priority
        self.rank: Order = ()  # its place among candidates: (priority, has been seen, -start, -arrival)
        self.held: Usage = {}  # its part of held usage: less than `usage` for a nominee, more while shrinking
        self.derived_from: object = None  # the parts of the stored Workload that `usage` was worked out from
        self.shared = NOTHING  # charged to another slice of its job, and so left out of its usage of quota and nodes
        self.is_stored = False  # the store has taken its admission
        self.admitted = False
        self.protected_until: datetime | None = None  # no preemptor may evict it before
        self.preemptor_uid = ""  # of the Workload that it is releasing its quota for

    @property
    def whole(self) -> Holdings:
        """With what it shares."""
        return Holdings(self.usage, self.node_usage).plus(self.shared)

    @property
    def seniority(self) -> Order:
        """Its rank without its priority. The highest has held quota longest."""
        return self.rank[1:]

    @property
    def flavors(self) -> frozenset[str]:
        return frozenset(account.key[0] for account in self.usage)


class Screen(Index[WorkloadInfo]):
    """All the Workloads of an equivalence class, of which a policy puts only some in it for the scheduler to see.

    Those that it keeps back are still in line, but block and preempt nobody. It may also keep back one that is no
    smaller than one before it that is seen. A subclass acts on `add` and `remove`.
    """

    def blocker(self, info: WorkloadInfo) -> Blocker | None:
        """Why it could not start even if it were first in line and had quota."""
        raise NotImplementedError

    def mind_time_limits(self) -> None:
        """One was vetoed, so from now on a shorter run-time limit makes a Workload smaller too."""
        raise NotImplementedError


class EquivalenceClass(Index[WorkloadInfo]):
    """Workloads in line that differ only in size and order. If one cannot start, no larger one behind it can.

    A size is the amounts of each group request in turn, then what topology needs, and last the run-time limit.
    """

    def __init__(self, queue: ClusterQueueInfo, key: Hashable, requests: tuple[GroupRequest, ...]) -> None:
        super().__init__()
        self.queue, self.key, self.requests = queue, key, requests
        self.screen: Screen | None = None
        # In the order of a size, if there is no flavor to choose.
        self.only_accounts = None
        if all(len(request.options) == 1 for request in requests):
            self.only_accounts = [account for request in requests for account in request.options[0].accounts]

    @property
    def members(self) -> Index[WorkloadInfo]:
        """With those that its screen keeps back."""
        return self.screen or self


class Deferral(NamedTuple):
    """Why a Workload in line is not its queue's head. Nor are those behind it that are as large as `rules_out`."""

    blocker: Blocker
    rules_out: Size


class Tally:
    """How many Workloads hold quota, and how much."""

    def __init__(self) -> None:
        self.count = 0
        self.amounts: defaultdict[FlavorResource, int] = defaultdict(int)

    def add(self, usage: Usage, sign: int) -> None:
        self.count += sign
        for account, amount in usage.items():
            self.amounts[account.key] += sign * amount


class Effect(Flag):
    """What a policy does to one ClusterQueue that the scheduler must know of beforehand."""

    NONE = 0
    LETS_PASS = auto()  # Workloads may pass the head, even under StrictFIFO
    RANKS = auto()  # `Policy.rank` orders its LocalQueues
    PROTECTS = auto()  # `Policy.protected_until` shields its Workloads
    LOOKS_AHEAD = auto()  # its vetoes depend on all of the cohort tree, so any change there calls for a new look
    DEFERS = auto()  # `Policy.deferral` is asked in all of the cohort tree


class CohortInfo(QuotaNode):
    """A cohort. It exists as long as anything names it, with or without its Cohort object. The Cache owns it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.stale = Stale("Cohort", name)


class ClusterQueueInfo(QuotaNode):
    """A ClusterQueue. It exists as long as anything names it, with or without its object."""

    leaf = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.stale = Stale("ClusterQueue", name)
        self.policy_stale = Stale("QueuePolicy", name)
        # The Cache's.
        self.obj: ClusterQueue | None = None
        self.spec = ClusterQueueSpec()
        self.annotations: Mapping[str, str] = {}  # those under kwota/, or none if any of its settings is bad
        self.bad_setting = ""
        self.policy_obj: QueuePolicy | None = None
        self.policy: QueuePolicySpec | None = None  # the part of it that is in force
        self.policy_conditions: Conditions = ()
        self.inactive: Inactivity | None = Inactivity("", "")
        self.conditions: Conditions = ()
        self.effects = Effect.NONE
        self.strict = False  # only its head may start
        self.rank_of: Callable[[LocalQueueInfo], float] | None = None  # if a policy ranks its LocalQueues
        self.local_queues: dict[str, LocalQueueInfo] = {}
        self.flavor_trees: dict[str, FlavorTree] = {}  # of its flavors that have a topology
        self.delaying_flavors: frozenset[str] = frozenset()  # those whose nodes are yet to come, or on a worker
        # The QueueManager's.
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.returning: dict[WorkloadInfo, None] = {}
        # The Ledger's.
        self.planned: list[QuotaReservation] = []  # all but the releasing, by rank
        self.least_planned: Usage | None = None  # what each of those uses at least, if it has been worked out
        self.holders: dict[str, WorkloadInfo] = {}  # all but the nominated
        self.nominations: dict[str, QuotaReservation] = {}
        self.reserved, self.admitted = Tally(), Tally()
        # The Agenda's.
        self.scanned_at = -1  # the waking after which all of it was last found to have no chance
        # The Cache's again.
        self.tree = CohortTree(self)

    @property
    def lends_for_good(self) -> bool:
        """What it lends it might not get back by preemption."""
        return self.parent is not None and self.spec.preemption.reclaim_within_cohort != "Any"

    @property
    def is_strict_lender(self) -> bool:
        return self.strict and self.lends_for_good

    @property
    def reclaims(self) -> bool:
        return self.parent is not None and self.spec.preemption.reclaim_within_cohort != "Never"

    @property
    def preempts(self) -> bool:
        return self.spec.preemption.within_cluster_queue != "Never" or self.reclaims

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.groups for flavor in group.flavors]

    @property
    def check_names(self) -> list[str]:
        return [rule.name for rule in self.spec.admission_checks_strategy.admission_checks]


class LocalQueueInfo:
    """A LocalQueue. It exists as long as anything names it, with or without its object."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.namespace, _, self.name = key.rpartition("/")
        self.stale = Stale("LocalQueue", key)
        # The Cache's.
        self.obj: LocalQueue | None = None
        self.queue: ClusterQueueInfo | None = None
        self.bad_setting = ""
        self.conditions: Conditions = ()
        # The QueueManager's.
        self.members: dict[str, WorkloadInfo] = {}  # every unfinished Workload that names it
        self.pending = 0
        self.in_line = 0
        self.blocked_by: defaultdict[str, int] = defaultdict(int)  # the pending, by the code of their blockers
        # The Ledger's.
        self.reserved, self.admitted = Tally(), Tally()

    @property
    def stop_policy(self) -> str:
        return self.obj.spec.stop_policy if self.obj else "None"


class CohortTree:
    """The queues that share quota. The Cache makes it anew whenever one of them, or a cohort above them, is edited."""

    def __init__(self, root: QuotaNode) -> None:
        self.root = root
        self.queues = [node for node in root.subtree() if isinstance(node, ClusterQueueInfo)]
        self.names = tuple(queue.name for queue in self.queues)
        self.strict_lenders = [queue for queue in self.queues if queue.is_strict_lender]
        self.reclaimers = [queue for queue in self.queues if queue.reclaims]
        self.has_topology = any(queue.flavor_trees for queue in self.queues)
        self.protects = any(Effect.PROTECTS in queue.effects for queue in self.queues)
        # A preemptor that waits for protection to end is planned for too.
        self.looks_ahead = self.protects or any(Effect.LOOKS_AHEAD in queue.effects for queue in self.queues)
        # The Cache's. It is set if a policy may defer Workloads here.
        self.deferral: Callable[[WorkloadInfo, EquivalenceClass], Deferral | None] | None = None
        # The Agenda's.
        self.has_yielded = False  # something waits only because a strict lender's head does
        self.woken_at = 0  # the number of its last waking
        self.awaits_held_quota = False  # since then, held usage alone may have come to keep a Workload waiting
        # The Ledger's.
        self.revision = 0  # counts the changes to planned usage
        # The WorkloadTracker's.
        self.preemptions: Counter[str] = Counter()  # begun by each Workload since the last outside change
