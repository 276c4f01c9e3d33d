"""Works out a tree's reservations: for backfill, and for preemptors that wait for a minimum run time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby

from kwota.api.config import Configuration
from kwota.api.workload import ADMITTED
from kwota.engine.accounts import PLANNED
from kwota.engine.clock import after
from kwota.engine.flavors import Choice, Chooser
from kwota.engine.lanes import Lane, at_any_length, line_up
from kwota.engine.queues import Queue, Tree
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.reservations import UNKNOWN, Reservation, end_if_admitted, time_left
from kwota.engine.scan import Scan, within
from kwota.engine.victims import VictimFinder


class Planner:
    """Nothing is remembered: reservations follow from the objects, and so survive a restart."""

    def __init__(self, tree: Tree, config: Configuration, now: datetime) -> None:
        self.tree, self.config, self.now = tree, config, now

    def plan(self) -> None:
        self.tree.reservations = []  # so that each is worked out as if it were the only one
        earliest: dict[Record, Reservation] = {}
        for queue in self.tree.queues:
            for reservation in self._reservations(queue) if queue.lanes else ():
                if reservation.record not in earliest or reservation.start < earliest[reservation.record].start:
                    earliest[reservation.record] = reservation
        self.tree.reservations = list(earliest.values())

    def _reservations(self, queue: Queue) -> Iterator[Reservation]:
        if queue.backfills:
            feasible = [lane.first((), within(lane, lambda account: account.most)) for lane in queue.lanes.values()]
            head = min(filter(None, feasible), key=line_up, default=None)
            if head and head.lane and (reservation := self._by_limits(head, head.lane)):
                yield reservation
        if queue.preempts and self.tree.protects and (reservation := self._first_to_wait_for_victims(queue)):
            yield reservation

    def _by_limits(self, record: Record, lane: Lane) -> Reservation | None:
        chooser, start, gone = Chooser(record, lane, self.config), self.now, []
        choice = chooser.choose()
        departures = iter(()) if choice.possible else self._departures()
        for start, bookings in departures:  # noqa: B007
            for booking in bookings:
                booking.suppose(-1)
            gone += bookings
            if within(lane, lambda a: max(0, a.free(PLANNED)))(record.least) and (choice := chooser.choose()).possible:
                break
        for booking in gone:
            booking.suppose(1)
        return self._reserve(record, choice, start, gone) if choice.possible else None

    def _departures(self) -> Iterator[tuple[datetime, list[Booking]]]:
        """Jobs with no limit leave last and one by one, oldest first, so that no newcomer is ever waited for."""
        ends = {booking: self._end(booking) for queue in self.tree.queues for booking in queue.running}
        for end, group in groupby(sorted(ends, key=ends.__getitem__), key=ends.__getitem__):
            if end != UNKNOWN:
                yield end, list(group)
            else:
                yield from ((end, [b]) for b in sorted(group, key=lambda b: b.rank[1:], reverse=True))

    def _end(self, booking: Booking) -> datetime:
        workload = booking.record.workload
        if booking.stage is not Stage.RESERVED:
            return end_if_admitted(booking.record, booking.queue, self.now)
        admitted, left = workload.condition(ADMITTED), time_left(workload)
        if admitted is None or not admitted.holds or left is None:
            return UNKNOWN
        return after(admitted.last_transition_time, timedelta(seconds=left))

    def _first_to_wait_for_victims(self, queue: Queue) -> Reservation | None:
        ends = sorted({b.protected_until for q in self.tree.queues for b in q.running if b.protected_until})
        scan = Scan(queue, dict.fromkeys(queue.lanes.values(), ()), self.config.fair_sharing is not None)
        while ends and (record := scan.hopeful()) and (lane := record.lane):
            if self._choice_at(record, lane, self.now).possible:
                scan.move_past(record, failed=None)
            elif not self._choice_at(record, lane, ends[-1]).possible:
                scan.move_past(record, failed=at_any_length(record))
            else:
                return self._when_victims_allow(record, lane, ends)
        return None

    def _when_victims_allow(self, record: Record, lane: Lane, ends: list[datetime]) -> Reservation:
        first = bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: self._choice_at(record, lane, end).possible)
        choice = self._choice_at(record, lane, ends[first])
        return self._reserve(record, choice, ends[first], list(choice.victims))

    def _choice_at(self, record: Record, lane: Lane, moment: datetime) -> Choice:
        return Chooser(record, lane, self.config, VictimFinder(self.config, moment)).choose()

    def _reserve(self, record: Record, choice: Choice, start: datetime, gone: list[Booking]) -> Reservation:
        queue, borrows = choice.lane.queue, choice.distance > 0
        return Reservation(
            record,
            queue,
            self.now,
            start,
            choice.usage,
            borrows,
            gone,
            bool(choice.victims),
            choice.wish,
            choice.footprint,
        )
