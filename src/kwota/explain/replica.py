"""An engine that decides as the controller's does, but whose decisions go nowhere."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.workload import EVICTED, Workload
from kwota.engine.conditions import preemptor_of
from kwota.engine.core import Engine
from kwota.engine.messages import Deactivate, Event, Observed, Save, Saved
from kwota.explain.answers import Peer
from kwota.explain.phrases import peer

Reaction = Callable[[Workload], Iterable[Event]]


class Replica:
    def __init__(self, config: Configuration) -> None:
        self.engine = Engine(config, whole_seconds=True)
        self.records = self.engine.workloads.records
        self.victims: defaultdict[str, dict[str, Peer]] = defaultdict(dict)  # by the preemptor's UID, then by key

    @property
    def now(self) -> datetime:
        return self.engine.clock.now

    def settle(self, now: datetime, events: list[Event], react: Reaction = lambda _: ()) -> None:
        """Every write succeeds at once. `react` says what a job does about each new status of its Workload."""
        while True:
            writes: list[Event] = []
            reactions: list[Event] = []
            for decision in self.engine.step(now, events):
                if isinstance(decision, Save) and decision.urgent:
                    writes.append(Saved(decision.workload))
                    reactions += react(decision.workload)
                    self.note_preemption(decision.workload)
                elif isinstance(decision, Deactivate) and (record := self.records.get(decision.workload.key)):
                    workload = record.workload
                    writes.append(Observed(replace(workload, spec=replace(workload.spec, active=False))))
            if not writes:
                return
            events = writes + reactions

    def note_preemption(self, workload: Workload) -> None:
        booking = self.records[workload.key].booking
        if booking and workload.holds(EVICTED) and (preemptor := preemptor_of(workload)):
            self.victims[preemptor][workload.key] = peer(workload, booking.queue.name)
