"""For which times the records are whole."""

from sqlalchemy import Connection, delete, func, insert, select

from kwota.api.workload import Workload
from kwota.history.questions import GapView, as_time
from kwota.history.rules.records import Gap
from kwota.history.store.database import upsert
from kwota.history.store.schema import cursors, gaps, unreadable

# The reasons of gaps.
NOT_BEGUN = "NotBegun"
OUTAGE = "Outage"
UNREADABLE = "Unreadable"
EXPIRED = "Expired"

LATE_SECONDS = 10  # the longest that a change is on its way to a server that keeps up
SILENCE_SECONDS = 30  # a server that has confirmed nothing for longer is taken to be out


def mark_gap(connection: Connection, gap: Gap) -> None:
    """One that has the same start and reason grows."""
    end = connection.scalar(select(gaps.c.until).where(gaps.c.reason == gap.reason, gaps.c.since == gap.start))
    upsert(connection, gaps, [{"reason": gap.reason, "since": gap.start, "until": max(gap.end, end or 0)}])


class UnreadableObjects:
    """Those of one kind. Each is a gap for as long as it cannot be read, since it may hold or give quota meanwhile."""

    def __init__(self, connection: Connection, kind: str) -> None:
        self._connection, self._kind = connection, kind
        rows = connection.execute(select(unreadable).where(unreadable.c.kind == kind))
        self.since: dict[str, int] = {row.uid: row.since for row in rows}

    def add(self, uid: str, since: int) -> None:
        if uid not in self.since:
            self.since[uid] = since
            self._connection.execute(insert(unreadable).values(kind=self._kind, uid=uid, since=since))

    def discard(self, uid: str, now: int) -> None:
        if uid in self.since:
            mark_gap(self._connection, Gap(self.since.pop(uid), now + 1, UNREADABLE))
            self._connection.execute(delete(unreadable).where(unreadable.c.kind == self._kind, unreadable.c.uid == uid))


def kept_since(connection: Connection) -> int:
    return connection.scalar(select(gaps.c.until).where(gaps.c.reason == EXPIRED)) or 0


def recorded_until(connection: Connection) -> int:
    """What still runs or waits is counted up to then."""
    return connection.scalar(select(cursors.c.seen).where(cursors.c.kind == Workload.kind)) or 0


def gaps_within(connection: Connection, since: int, until: int, now: int) -> list[GapView]:
    """Those that overlap are joined. Those that still last are among them."""
    stored = select(gaps.c.since, gaps.c.until, gaps.c.reason).where(gaps.c.since < until, gaps.c.until > since)
    found = [Gap(*row) for row in connection.execute(stored)]
    seen = connection.scalar(select(func.min(cursors.c.seen))) or 0
    if not recorded_until(connection):
        found.append(Gap(0, now, NOT_BEGUN))
    elif seen < min(until, now - SILENCE_SECONDS):
        found.append(Gap(seen, now, OUTAGE))
    if first_unread := connection.scalar(select(func.min(unreadable.c.since)).where(unreadable.c.since < until)):
        found.append(Gap(first_unread, now, UNREADABLE))
    joined: list[Gap] = []
    for gap in sorted(found, key=lambda gap: (gap.start, -gap.end)):
        if joined and gap.start <= joined[-1].end and (gap.reason == joined[-1].reason or gap.end <= joined[-1].end):
            joined[-1] = Gap(joined[-1].start, max(joined[-1].end, gap.end), joined[-1].reason)
        else:
            joined.append(gap)
    return [
        GapView(start=as_time(gap.start) if gap.start else None, end=as_time(gap.end), reason=gap.reason)
        for gap in joined
    ]
