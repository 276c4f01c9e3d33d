"""The date and time of a simulation's second 0, which only budgets and windows care about."""

from datetime import UTC, datetime

from kwota.api.queue_policy import QueuePolicy
from kwota.offline.setup import Setup
from kwota.offline.traces.rows import Trace

_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC)  # it shows in reasons that name a time
_MONDAY_THE_FIRST = datetime(2001, 1, 1, tzinfo=UTC)


def start_of(setup: Setup, trace: Trace) -> datetime:
    """A trace's first timestamp. Without one, second 0 begins a day, a week and a month."""
    if not setup.of_type(QueuePolicy):
        return _ANY_DAY
    return trace.start or _MONDAY_THE_FIRST
