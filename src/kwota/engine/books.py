"""Keeps the ledgers, the lists of possible victims and the queues' totals in step with every booking."""

from __future__ import annotations

from datetime import datetime

from kwota.api.config import Configuration
from kwota.engine.accounts import HELD, PLANNED, Usage, book
from kwota.engine.agenda import Agenda
from kwota.engine.clock import Clock
from kwota.engine.flavors import Choice
from kwota.engine.queues import Local, Queue
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.topology.cells import NOW, Footprint, covering, occupy
from kwota.engine.topology.sites import Sites


class Books:
    def __init__(self, config: Configuration, agenda: Agenda, clock: Clock, sites: Sites) -> None:
        self.config, self.agenda, self.clock, self.sites = config, agenda, clock, sites
        self.claims: dict[str, Booking] = {}  # by the preemptor's UID, oldest first
        self.leaving_for: dict[str, list[Booking]] = {}  # likewise
        self.granted: dict[Booking, None] = {}
        self.unready: set[Record] = set()  # hold quota without ready pods, where that blocks admission

    def promise(self, record: Record, queue: Queue, choice: Choice, stage: Stage) -> Booking:
        booking = Booking(record, queue, choice.usage, stage)
        booking.choice = choice
        if choice.placement:
            booking.footprint = choice.placement.footprint
        self.open(booking, self.clock.now)
        return booking

    def open(self, booking: Booking, since: datetime) -> None:
        record, queue = booking.record, booking.queue
        record.booking = booking
        unseen = booking.stage in (Stage.CLAIMED, Stage.GRANTED)
        booking.rank = (booking.priority, not unseen, -since.timestamp(), -record.arrival)
        if booking.footprint:
            self._seat(booking, 1)
        if booking.stage is not Stage.LEAVING:
            self._plan(booking, 1)
        if booking.stage is Stage.CLAIMED:
            self.claims[record.uid] = queue.claims[record.key] = booking
            self.earmark(booking)
            return
        self.hold(booking, booking.usage)
        self._tally(booking, 1)
        queue.holders[record.key] = record
        if booking.stage is Stage.GRANTED:
            self.granted[booking] = None
            self._charge_entry(booking, 1)
            self.note_readiness(record, False)
        self._note_departure(booking)

    def close(self, booking: Booking) -> None:
        record, queue = booking.record, booking.queue
        record.booking = None
        self.unready.discard(record)
        self.hold(booking, {})
        if booking.footprint:
            self._seat(booking, -1)
        if booking.stage is not Stage.LEAVING:
            self._plan(booking, -1)
        if booking.stage is Stage.CLAIMED:
            del self.claims[record.uid], queue.claims[record.key]
            return
        self._tally(booking, -1)
        del queue.holders[record.key]
        if booking.stage is Stage.GRANTED:
            del self.granted[booking]
            self._charge_entry(booking, -1)
        if fellows := self.leaving_for.get(booking.preemptor):
            fellows.remove(booking)
            if not fellows:
                del self.leaving_for[booking.preemptor]
            if claim := self.claims.get(booking.preemptor):
                self.earmark(claim)

    def confirm(self, booking: Booking) -> None:
        """A grant that has lasted to the end of its step."""
        booking.unlist()
        booking.stage, booking.choice = Stage.RESERVED, None
        booking.rank = (booking.priority, True, *booking.rank[2:])
        booking.enlist()
        del self.granted[booking]

    def let_go(self, booking: Booking, preemptor: str) -> None:
        self._plan(booking, -1)
        occupy(booking.footprint, PLANNED, -1)
        booking.stage, booking.preemptor = Stage.LEAVING, preemptor
        self._note_departure(booking)

    def widen(self, booking: Booking, footprint: Footprint) -> None:
        """Gives a running workload room in more cells."""
        occupy(booking.footprint, NOW, -1)
        booking.footprint = covering(booking.footprint, footprint)
        self._seat(booking, 1)

    def attribute(self, booking: Booking, local: Local | None) -> None:
        """A LocalQueue counts only what is held in the ClusterQueue that it leads to now."""
        if booking.local is not local:
            self._tally(booking, -1)
            booking.local = local
            self._tally(booking, 1)

    def set_admitted(self, booking: Booking, admitted: bool) -> None:
        if admitted != booking.admitted:
            self._count_admitted(booking, 1 if admitted else -1)
            booking.admitted = admitted

    def note_readiness(self, record: Record, ready: bool) -> None:
        if ready:
            self.unready.discard(record)
        elif self.config.wait_for_pods_ready and self.config.wait_for_pods_ready.block_admission:
            self.unready.add(record)

    def earmark(self, claim: Booking) -> None:
        """A claim holds whatever its victims do not hold for it any more, or never did."""
        covered: dict[object, int] = {}
        for victim in self.leaving_for.get(claim.record.uid, ()):
            for account, amount in victim.usage.items():
                covered[account.key] = covered.get(account.key, 0) + amount
        self.hold(claim, {a: max(0, amount - covered.get(a.key, 0)) for a, amount in claim.usage.items()})

    def hold(self, booking: Booking, usage: Usage) -> None:
        book(booking.held, HELD, -1)
        booking.held = usage
        book(usage, HELD)

    def _seat(self, booking: Booking, sign: int) -> None:
        ledger = PLANNED if booking.stage is Stage.CLAIMED else HELD if booking.stage is Stage.LEAVING else NOW
        occupy(booking.footprint, ledger, sign)
        (self.sites.enter if sign > 0 else self.sites.leave)(booking)

    def _note_departure(self, booking: Booking) -> None:
        if booking.preemptor:
            self.leaving_for.setdefault(booking.preemptor, []).append(booking)
            if claim := self.claims.get(booking.preemptor):
                self.earmark(claim)

    def _plan(self, booking: Booking, sign: int) -> None:
        booking.plan(sign)
        if self.config.fair_sharing:
            for node in booking.queue.lineage():
                self.agenda.outdate(node)

    def _tally(self, booking: Booking, sign: int) -> None:
        for holder in (booking.queue, booking.local):
            if holder is not None:
                holder.reserved.add(booking, sign)
                self.agenda.outdate(holder)
        if booking.admitted:
            self._count_admitted(booking, sign)

    def _count_admitted(self, booking: Booking, sign: int) -> None:
        if booking.local:
            booking.local.catch_up(self.clock.now)
        for holder in (booking.queue, booking.local):
            if holder is not None:
                holder.admitted.add(booking, sign)
                self.agenda.outdate(holder)

    def _charge_entry(self, booking: Booking, sign: int) -> None:
        if booking.queue.by_usage and booking.local and booking.local.history:
            booking.local.history.charge_entry({account.key: n for account, n in booking.usage.items()}, sign)
