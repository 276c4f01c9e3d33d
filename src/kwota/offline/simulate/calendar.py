"""The date and time of a simulation's second 0, which only budgets and windows care about."""

from collections.abc import Iterable
from datetime import UTC, datetime

from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.spending import QueueSpending
from kwota.offline.setup import Setup
from kwota.offline.traces.rows import Trace

_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC)  # it shows in reasons that name a time
_MONDAY_THE_FIRST = datetime(2001, 1, 1, tzinfo=UTC)


def start_of(setup: Setup, trace: Trace) -> datetime:
    """A trace's first timestamp, or the time of a snapshot's first job. Otherwise second 0 is a Monday the first."""
    if not setup.of_type(QueuePolicy):
        return _ANY_DAY
    return trace.start or max((each.spec.until for each in setup.of_type(QueueSpending)), default=_MONDAY_THE_FIRST)


def as_of(start: datetime, objects: Iterable[Object]) -> list[Object]:
    """Without what was spent later, as when an older trace is played in a snapshot's queues."""
    return [obj for obj in objects if not (isinstance(obj, QueueSpending) and obj.spec.until > start)]
