"""A start time promised to a waiting workload, and the test of whether another may pass it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from kwota.api.workload import Workload
from kwota.engine.accounts import PLANNED, Usage, book, has_room
from kwota.engine.lanes import line_up
from kwota.engine.queues import Queue
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.topology.cells import Footprint, occupy
from kwota.engine.topology.wishes import Wish

if TYPE_CHECKING:
    from kwota.engine.flavors import Choice

UNKNOWN = datetime.max.replace(tzinfo=UTC)  # when a job without a limit ends


@dataclass(slots=True)
class Reservation:
    record: Record
    queue: Queue
    made: datetime
    start: datetime
    usage: Usage
    borrows: bool
    gone: list[Booking]  # by then
    preempts: bool  # it waits for victims' minimum run time, and not for jobs' limits
    wish: Wish | None
    footprint: Footprint  # one way of placing it then

    def delayed_by(self, record: Record, choice: Choice) -> bool:
        queue, usage, victims = choice.lane.queue, choice.usage, choice.victims
        if not self._binds(record, queue, choice.distance > 0):
            return False
        if not victims and (end := end_if_admitted(record, queue, self.made)) <= self.start and end != UNKNOWN:
            return False
        gone = [b for b in {*self.gone, *victims} if b.record.booking is b and b.stage is not Stage.LEAVING]
        for booking in gone:
            booking.suppose(-1)
        had_room = has_room(self.usage, PLANNED)
        book(usage, PLANNED)
        delayed = not has_room(self.usage, PLANNED) and (had_room or _share_a_flavor(usage, self.usage))
        book(usage, PLANNED, -1)
        delayed = delayed or self._crowded_out_by(choice.footprint)
        for booking in gone:
            booking.suppose(1)
        return delayed

    def _crowded_out_by(self, footprint: Footprint) -> bool:
        if not self.wish or self.footprint.keys().isdisjoint(footprint):
            return False
        occupy(footprint, PLANNED)
        fits = self.wish.fits(PLANNED)
        occupy(footprint, PLANNED, -1)
        return not fits

    def _binds(self, record: Record, queue: Queue, borrows: bool) -> bool:
        """Another queue's own quota is always its own. Between borrowers, the senior one's time comes first."""
        if queue is self.queue:
            return self.record.lane is not None and line_up(record) > line_up(self.record)
        return self.record.lane is not None and borrows and (not self.borrows or record.order > self.record.order)


def time_left(workload: Workload) -> int | None:
    """Seconds of its run-time limit that earlier runs have not used."""
    limit = workload.spec.maximum_execution_time_seconds
    return None if limit is None else max(0, limit - (workload.status.accumulated_past_execution_time_seconds or 0))


def end_if_admitted(record: Record, queue: Queue, now: datetime) -> datetime:
    """The limit counts from the start, which admission checks can put off for any time."""
    left = time_left(record.workload)
    if left is None or queue.spec.admission_checks_strategy.admission_checks:
        return UNKNOWN
    return now + timedelta(seconds=left)


def _share_a_flavor(ours: Usage, theirs: Usage) -> bool:
    return not {account.key for account in ours}.isdisjoint(account.key for account in theirs)
