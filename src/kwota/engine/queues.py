"""What the engine keeps for each ClusterQueue and LocalQueue."""

from __future__ import annotations

from collections import Counter
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from kwota.api.meta import Conditions
from kwota.api.queues import ClusterQueue, ClusterQueueSpec, LocalQueue
from kwota.engine.accounts import FlavorResource, Node
from kwota.engine.history import UsageHistory
from kwota.engine.records import Booking, Record

if TYPE_CHECKING:
    from kwota.engine.lanes import Lane
    from kwota.engine.reservations import Reservation
    from kwota.engine.topology.layouts import Layout


class Tally:
    """How many workloads hold quota, and how much."""

    def __init__(self) -> None:
        self.count = 0
        self.amounts: Counter[FlavorResource] = Counter()

    def add(self, booking: Booking, sign: int) -> None:
        self.count += sign
        for account, amount in booking.usage.items():
            self.amounts[account.key] += sign * amount


class Tree:
    """The queues that share quota. It is made anew whenever one of them, or a cohort above them, is edited."""

    def __init__(self, root: Node) -> None:
        self.queues = [node for node in root.subtree() if isinstance(node, Queue)]
        self.keepers = [queue for queue in self.queues if queue.strict and queue.keeps_room]
        self.reclaimers = [queue for queue in self.queues if queue.reclaims]
        self.protects = any(queue.min_runtime for queue in self.queues)
        self.plans = self.protects or any(queue.backfills for queue in self.queues)
        self.reservations: list[Reservation] = []
        self.places = any(queue.layouts for queue in self.queues)
        self.holding = False  # something waits only because a keeper's head does
        self.preemptions: Counter[str] = Counter()  # begun by each workload since the last outside change


class Queue(Node):
    """It exists as long as anything names it, with or without its ClusterQueue object."""

    leaf = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.obj: ClusterQueue | None = None
        self.spec = ClusterQueueSpec()
        self.problem: tuple[str, str] | None = ("", "")  # why it admits nothing: a reason and a message
        self.fault = ""  # in its own object
        self.conditions: Conditions = ()
        self.strict = False
        self.backfills = False
        self.min_runtime: timedelta | None = None
        self.by_usage = False  # its LocalQueues take turns by their past usage
        self.locals: dict[str, Local] = {}
        self.layouts: dict[str, Layout] = {}  # of its flavors that have a topology
        self.lanes: dict[object, Lane] = {}
        self.running: list[Booking] = []  # all that is planned, in the order of victims
        self.holders: dict[str, Record] = {}
        self.claims: dict[str, Booking] = {}
        self.reserved, self.admitted = Tally(), Tally()
        self.tree = Tree(self)

    @property
    def keeps_room(self) -> bool:
        """What it lends it might not get back, so its waiting head keeps others from taking it."""
        return self.parent is not None and self.spec.preemption.reclaim_within_cohort != "Any"

    @property
    def reclaims(self) -> bool:
        return self.parent is not None and self.spec.preemption.reclaim_within_cohort != "Never"

    @property
    def preempts(self) -> bool:
        return self.spec.preemption.within_cluster_queue != "Never" or self.reclaims


class Local:
    """It exists as long as anything names it, with or without its LocalQueue object."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.namespace, _, self.name = key.rpartition("/")
        self.obj: LocalQueue | None = None
        self.queue: Queue | None = None
        self.fault = ""
        self.conditions: Conditions = ()
        self.stale = False
        self.members: dict[str, Record] = {}  # every unfinished Workload that names it
        self.pending = 0
        self.reserved, self.admitted = Tally(), Tally()
        self.history: UsageHistory | None = None

    @property
    def stop_policy(self) -> str:
        return self.obj.spec.stop_policy if self.obj else "None"

    def catch_up(self, now: datetime) -> None:
        if self.history:
            self.history.catch_up(now, self.admitted.amounts)

    @property
    def past_usage(self) -> float:
        return self.history.score if self.history else 0.0


def flavor_names(queue: Queue) -> list[str]:
    return [flavor.name for group in queue.groups for flavor in group.flavors]


def check_names(queue: Queue) -> list[str]:
    return [rule.name for rule in queue.spec.admission_checks_strategy.admission_checks]
