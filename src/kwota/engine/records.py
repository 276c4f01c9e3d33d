"""What the engine keeps for each Workload, and for each piece of quota that it has given or promised."""

from __future__ import annotations

from bisect import bisect_left, insort
from datetime import datetime
from enum import Enum, auto
from operator import attrgetter
from typing import TYPE_CHECKING

from kwota.api.workload import Workload
from kwota.engine.accounts import PLANNED, Usage, book
from kwota.engine.demand import Demand
from kwota.engine.index import Order, Vector
from kwota.engine.topology.cells import Footprint, occupy

if TYPE_CHECKING:
    from kwota.engine.flavors import Choice
    from kwota.engine.lanes import Lane
    from kwota.engine.queues import Local, Queue

_RANK = attrgetter("rank")


class Record:
    __slots__ = (
        "arrival",
        "booking",
        "counted",
        "demand",
        "due",
        "entitled",
        "has_preempted",
        "key",
        "lane",
        "least",
        "local",
        "order",
        "priority",
        "told",
        "urgent",
        "workload",
    )

    def __init__(self, workload: Workload, arrival: int) -> None:
        self.key = workload.key
        self.arrival = arrival  # breaks ties between equal timestamps
        self.workload = workload  # with every decision so far, saved or not
        self.told = workload  # as the driver last saw it
        self.urgent = False
        self.priority = 0
        self.order: Order = ()  # its place in line: (-priority, timestamp, arrival)
        self.local: Local | None = None
        self.counted = False  # among its LocalQueue's pending workloads
        self.demand: Demand = ()  # worked out when it joins a queue
        self.lane: Lane | None = None
        self.least: Vector = ()  # the least it could start with, laid out as its lane's needs are
        self.booking: Booking | None = None
        self.due: datetime | None = None
        self.entitled = False  # it has preempted, and its admission is not stored yet
        self.has_preempted = False

    @property
    def uid(self) -> str:
        return self.workload.metadata.uid or self.key


class Stage(Enum):
    CLAIMED = auto()  # promised to a preemptor whose victims have yet to stop
    GRANTED = auto()  # given in this very step, so it can still be taken back unseen
    RESERVED = auto()
    LEAVING = auto()  # evicted or finished, but not free until that is over and stored


class Booking:
    __slots__ = (
        "admitted",
        "basis",
        "choice",
        "footprint",
        "held",
        "local",
        "preemptor",
        "priority",
        "protected_until",
        "queue",
        "rank",
        "record",
        "stage",
        "usage",
    )

    def __init__(self, record: Record, queue: Queue, usage: Usage, stage: Stage) -> None:
        self.record, self.queue, self.usage, self.stage = record, queue, usage, stage
        self.local = record.local
        self.priority = record.priority
        self.rank: Order = ()  # its place among victims: lowest priority, then latest admitted
        self.footprint: Footprint = {}  # the room that it takes on nodes
        self.held: Usage = {}  # its part of the HELD ledger
        self.choice: Choice | None = None  # until it is RESERVED
        self.basis: object = None  # the parts of the Workload that `usage` was worked out from
        self.admitted = False
        self.protected_until: datetime | None = None  # while its minimum run time lasts
        self.preemptor = ""  # the UID of the Workload that it is leaving for

    def plan(self, sign: int) -> None:
        """Enter it in the planned ledger and among its queue's possible victims, or take it out."""
        for account, amount in self.usage.items():
            account.add(PLANNED, sign * amount)
            if total := account.by_priority.pop(self.priority, 0) + sign * amount:
                account.by_priority[self.priority] = total
        if sign > 0:
            self.enlist()
        else:
            self.unlist()

    def enlist(self) -> None:
        insort(self.queue.running, self, key=_RANK)

    def unlist(self) -> None:
        del self.queue.running[bisect_left(self.queue.running, self.rank, key=_RANK)]

    def suppose(self, sign: int) -> None:
        """For a what-if: take it out of the planned ledgers with -1, and put it back with 1."""
        book(self.usage, PLANNED, sign)
        if self.footprint:
            occupy(self.footprint, PLANNED, sign)
