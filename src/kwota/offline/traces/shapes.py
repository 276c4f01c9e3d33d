"""From what a whole job holds to what each of its pods requests, and from dates to seconds."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from kwota.api.quantity import is_in_bytes
from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.rows import MAX_SECONDS, Requested, Row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_START = 70 * MAX_SECONDS  # leaves a simulation its thousand years


def is_device(resource: str) -> bool:
    """Whether it comes only in whole units."""
    return resource != "cpu" and not is_in_bytes(resource)


def shared_out(totals: Mapping[str, Fraction], pods: int) -> tuple[int, Requested]:
    """The pods, and what each requests. If they cannot have had as many devices each, they become one."""
    if any(is_device(name) and amount % pods for name, amount in totals.items()):
        pods = 1
    return pods, tuple((name, cells.spelling(amount / pods)) for name, amount in totals.items() if amount)


def epoch_seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def count_from_first(source: str, rows: list[Row]) -> datetime | None:
    """Turns their submit times from seconds since 1970 into seconds since the first, whose date it returns."""
    if not rows:
        return None
    start = min(row.submit for row in rows)
    for row in rows:
        row.submit = round(row.submit - start, 6)
        if row.submit > MAX_SECONDS:
            raise KwotaError(
                f"{source}, column submit: job {row.name[:60]!r} comes more than 100 years after the first"
            )
    return _EPOCH + timedelta(seconds=min(max(start, 0), _LATEST_START))
