"""The date and time of a simulation's second 0, which only budgets and windows care about."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue
from kwota.api.spending import QueueSpending
from kwota.api.windows import windows_of
from kwota.offline.setup import Setup
from kwota.offline.traces.rows import Trace
from kwota.offline.wording import some_of

_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC)  # it shows in reasons that name a time
_MONDAY_THE_FIRST = datetime(2001, 1, 1, tzinfo=UTC)


def start_of(setup: Setup, trace: Trace) -> datetime:
    """A trace's first timestamp, or the time of a snapshot's first job. Otherwise second 0 is a Monday the first."""
    if not setup.of_type(QueuePolicy):
        return _ANY_DAY
    return trace.start or max((each.spec.until for each in setup.of_type(QueueSpending)), default=_MONDAY_THE_FIRST)


def missed_windows(setup: Setup, start: datetime, seconds: float) -> Iterator[str]:
    """A note for whoever tries out a real window on jobs with no dates, and would conclude that it does no harm."""
    policies = {each.key: each for each in setup.of_type(QueuePolicy)}
    missed = [
        f"{window.name} of {queue.key}"
        for queue in setup.of_type(ClusterQueue)
        for window in windows_of(queue, policies.get(queue.key))
        if (window.from_ - start).total_seconds() > seconds
    ]
    if missed and start == _MONDAY_THE_FIRST:
        yield f"The jobs have no dates, so they run from {start.date()}, and end before the window {some_of(missed)}"


def as_of(start: datetime, objects: Iterable[Object]) -> list[Object]:
    """Without what was spent later, as when an older trace is played in a snapshot's queues."""
    return [obj for obj in objects if not (isinstance(obj, QueueSpending) and obj.spec.until > start)]
