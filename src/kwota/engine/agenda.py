"""What the current step has still to do, and what the driver has yet to hear."""

from __future__ import annotations

from kwota.engine.accounts import Node
from kwota.engine.index import Order
from kwota.engine.lanes import Lane
from kwota.engine.messages import Deactivate, Decision, Expire, Stale
from kwota.engine.queues import Local, Queue
from kwota.engine.records import Record


class Agenda:
    """Dicts stand in for sets throughout, since their order does not vary between runs."""

    def __init__(self) -> None:
        self.freed: dict[Queue, None] = {}  # whose whole tree may have more room
        self.borrowed: dict[Queue, None] = {}  # whose tree may have something new to reclaim
        self.arrivals: dict[Lane, Order] = {}  # the first newcomer in each lane
        self.entitled: dict[Record, None] = {}  # preemptors that must get their claim back
        self.unexplained: dict[Record, None] = {}
        self.changed: dict[Record, None] = {}
        self.endings: dict[Record, Deactivate | Expire] = {}  # as of each one's last update
        self.decisions: list[Decision] = []

    @property
    def calls_for_turns(self) -> bool:
        return bool(self.entitled or self.freed or self.borrowed or self.arrivals)

    def arrived(self, record: Record, lane: Lane) -> None:
        if not lane.queue.strict or lane.head() is record:  # one behind a strict queue's head changes nothing
            self.arrivals[lane] = min(record.order, self.arrivals.get(lane, record.order))
        self.unexplained[record] = None

    def outdate(self, holder: Node | Local) -> None:
        if not holder.stale:
            holder.stale = True
            if isinstance(holder, Local):
                self.decisions.append(Stale("LocalQueue", holder.key))
            else:
                self.decisions.append(Stale("ClusterQueue" if isinstance(holder, Queue) else "Cohort", holder.name))
