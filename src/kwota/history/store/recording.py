"""Stores changes of the cluster, each once.

A kind's position is stored in the same transaction as what its changes did. So a server that starts again goes on from
there, and of two replicas the second to bring a change finds it done.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import structlog
from sqlalchemy import ColumnElement, Connection, func, insert, select, true, update

from kwota.api.concurrent_admission import is_variant
from kwota.api.meta import Object, ObjectMeta
from kwota.api.workload import Workload
from kwota.errors import KwotaError
from kwota.history.rules.lives import Sighting, UserRule, job_id, observe, observe_deletion
from kwota.history.rules.records import FOREVER, Gap, JobRecord
from kwota.history.rules.runs import first_difference, state_of
from kwota.history.rules.setups import SetupObject, kept_spec
from kwota.history.store.coverage import (
    LATE_SECONDS,
    NOT_BEGUN,
    OUTAGE,
    SILENCE_SECONDS,
    UnreadableObjects,
    kept_since,
    mark_gap,
)
from kwota.history.store.database import Database, upsert
from kwota.history.store.days import forget_sums
from kwota.history.store.schema import clusters, cursors, jobs, setups, workloads

log = structlog.get_logger()

_CHUNK = 500
_decode_job = msgspec.json.Decoder(JobRecord).decode


class ObjectChange(NamedTuple):
    """`obj` is a bare Object, with only its metadata, if the rest cannot be read."""

    obj: Object
    seen: int
    deleted: bool = False
    replayed: bool = False  # it happened before its watch began


@dataclass(frozen=True)
class Batch:
    """All the changes of one kind from the position `after` to `position`; or, as a `listing`, all its objects."""

    kind: str
    after: int
    position: int
    seen: int
    changes: Sequence[ObjectChange] = ()
    listing: bool = False
    users: UserRule = UserRule()  # noqa: RUF009  (immutable)


class HistoryRecorder:
    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, cluster: str) -> None:
        """Two clusters in one database would each end the other's jobs."""
        with self._database.writing() as connection:
            known = connection.scalar(select(clusters.c.uid))
            if known is None:
                connection.execute(insert(clusters).values(uid=cluster))
            elif known != cluster:
                raise KwotaError(
                    f"{self._database.name}: holds the history of another cluster; give another --database"
                )

    def cluster(self) -> str | None:
        """The one that has claimed the database."""
        with self._database.reading() as connection:
            found: str | None = connection.scalar(select(clusters.c.uid))
            return found

    def position(self, kind: str) -> int:
        """0 if there is none to go on from."""
        with self._database.reading() as connection:
            return connection.scalar(select(cursors.c.position).where(cursors.c.kind == kind)) or 0

    def record(self, batch: Batch) -> bool:
        """False if it does not join on to what is stored, as when another replica has listed meanwhile."""
        with self._database.writing() as connection:
            cursor = connection.execute(select(cursors).where(cursors.c.kind == batch.kind)).first()
            position, seen = (cursor.position, cursor.seen) if cursor else (0, 0)
            if position < batch.after or (batch.listing and position != batch.after):
                return False
            changes = [each for each in batch.changes if batch.listing or _version(each) > position]
            was_missed = any(each.replayed for each in changes)
            was_blind = was_missed or batch.seen - seen > SILENCE_SECONDS or (batch.listing and position > 0)
            if cursor is None:
                if batch.kind == Workload.kind:
                    mark_gap(connection, Gap(0, batch.seen, NOT_BEGUN))
            elif was_blind and seen < batch.seen:
                # What was still on its way at the last look bears an earlier time, and only a replay brings it.
                mark_gap(connection, Gap(seen - LATE_SECONDS if batch.listing else seen, batch.seen + 1, OUTAGE))
            if changes or batch.listing:
                writer = _JobWriter if batch.kind == Workload.kind else _SetupWriter
                writer(connection, batch, last_seen=seen if cursor and was_blind else None).write(changes)
            # Until a replay is over, its changes are still dated from before the outage.
            seen = seen if any(each.replayed for each in batch.changes) else max(seen, batch.seen)
            position = batch.position if batch.listing else max(position, batch.position)
            upsert(connection, cursors, [{"kind": batch.kind, "position": position, "seen": seen}])
        return True


def job_row(identity: str, job: JobRecord) -> dict[str, Any]:
    reservations = (each for track in job.tracks.values() for each in track.reservations)
    latest = max(reservations, key=lambda each: each.start, default=None)
    return {
        "id": identity,
        "submitted": job.submitted,
        "ended": job.end,
        "namespace": job.namespace,
        "name": job.name,
        "user_name": job.user.name,
        "local_queue": job.local_queue,
        "cluster_queue": latest.cluster_queue if latest else "",
        "state": state_of(job)[0].value,
        "record": msgspec.json.encode(job).decode(),
    }


def _version(change: ObjectChange) -> int:
    return int(change.obj.metadata.resource_version)


def _chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[at : at + _CHUNK] for at in range(0, len(items), _CHUNK))


class _Writer(ABC):
    """`last_seen` is the start of the gap in which the changes happened, if they did."""

    def __init__(self, connection: Connection, batch: Batch, last_seen: int | None) -> None:
        self.connection, self.batch, self._last_seen = connection, batch, last_seen
        self.changed_from = FOREVER
        self._unreadable = UnreadableObjects(connection, batch.kind)

    def write(self, changes: list[ObjectChange]) -> None:
        if self.batch.listing:
            for uid in self._unreadable.since.keys() - {each.obj.metadata.uid for each in changes}:
                self._unreadable.discard(uid, self.batch.seen)
        self.store(changes)
        forget_sums(self.connection, self.changed_from)

    @abstractmethod
    def store(self, changes: list[ObjectChange]) -> None: ...

    def sighting(self, now: int) -> Sighting:
        """What happened in a gap at an unknown time is put at its start, so that nobody pays for the gap."""
        return Sighting(now, now if self._last_seen is None else min(now, self._last_seen))

    @contextmanager
    def reading(self, change: ObjectChange) -> Iterator[None]:
        """A ValueError in the block makes the object an unreadable one, and stops nothing else."""
        is_readable, uid = type(change.obj) is not Object, change.obj.metadata.uid
        try:
            yield
        except ValueError as error:
            is_readable = False
            log.error("cannot read object", kind=self.batch.kind, object=change.obj.key, error=str(error))
        if not is_readable and not change.deleted:
            self._unreadable.add(uid, self.sighting(change.seen).undated)
        else:
            self._unreadable.discard(uid, change.seen)


class _JobWriter(_Writer):
    def store(self, changes: list[ObjectChange]) -> None:
        self._kept_since = kept_since(self.connection)
        changes = [each for each in changes if not is_variant(each.obj.metadata)]
        if self.batch.listing:  # so that a slice comes after the one that it replaces
            changes.sort(key=lambda each: (each.obj.metadata.creation_timestamp, _version(each)))
            listed = {each.obj.metadata.uid for each in changes}
            for uid in self.connection.scalars(select(workloads.c.uid).where(workloads.c.live == true())):
                if uid not in listed:
                    changes.append(ObjectChange(Object(metadata=ObjectMeta(uid=uid)), self.batch.seen, deleted=True))
        for chunk in _chunks(changes):
            self._store(chunk)

    def _store(self, changes: Sequence[ObjectChange]) -> None:
        # A Workload stays with the job that it was first seen in, though it may be adopted or orphaned.
        ids = {each.obj.metadata.uid: job_id(each.obj.metadata) for each in changes}
        known = select(workloads.c.uid, workloads.c.job, workloads.c.live).where(workloads.c.uid.in_(ids))
        was = {row.uid: (row.job, row.live) for row in self.connection.execute(known)}
        ids |= {uid: identity for uid, (identity, _) in was.items()}
        found = self.connection.execute(select(jobs.c.id, jobs.c.record).where(jobs.c.id.in_(ids.values())))
        stored = {row.id: row.record for row in found}
        edited = {identity: _decode_job(record) for identity, record in stored.items()}
        live = {}
        for change in changes:
            meta, seen = change.obj.metadata, self.sighting(change.seen)
            job = edited.setdefault(ids[meta.uid], JobRecord(meta.namespace))
            with self.reading(change):
                if isinstance(change.obj, Workload):
                    observe(job, change.obj, seen, self.batch.users)
            if change.deleted:
                observe_deletion(job, meta, seen)
            if meta.uid in job.tracks and (self._is_kept(job) or meta.uid in was):
                live[meta.uid] = not change.deleted
        rows = [job_row(identity, job) for identity, job in edited.items() if self._is_kept(job) or identity in stored]
        rows = [row for row in rows if row["record"] != stored.get(row["id"])]
        for row in rows:
            before = _decode_job(stored[row["id"]]) if row["id"] in stored else None
            self.changed_from = min(self.changed_from, first_difference(before, edited[row["id"]]))
        upsert(self.connection, jobs, rows)
        news = [uid for uid in live if was.get(uid) != (ids[uid], live[uid])]
        upsert(self.connection, workloads, [{"uid": uid, "job": ids[uid], "live": live[uid]} for uid in news])

    def _is_kept(self, job: JobRecord) -> bool:
        """A Workload may outlive the retention of its record."""
        return bool(job.tracks) and job.end >= self._kept_since


class _SetupWriter(_Writer):
    def store(self, changes: list[ObjectChange]) -> None:
        current = select(setups).where(setups.c.kind == self.batch.kind, setups.c.until == FOREVER)
        self._current = {row.key: (row.since, row.spec) for row in self.connection.execute(current)}
        if self.batch.listing:
            for key in self._current.keys() - {each.obj.key for each in changes}:
                self._close(key, self.sighting(self.batch.seen).undated)
        for change in changes:
            seen = self.sighting(change.seen)
            with self.reading(change):
                if change.deleted:
                    self._close(change.obj.key, seen.of_deletion(change.obj.metadata))
                elif isinstance(change.obj, SetupObject):
                    self._set(change.obj, kept_spec(change.obj), seen)

    def _set(self, obj: SetupObject, spec: str, seen: Sighting) -> None:
        created = obj.metadata.creation_timestamp
        since = int(created.timestamp()) if created else seen.undated
        if obj.key in self._current:
            if self._current[obj.key][1] == spec:
                return
            since = self._close(obj.key, seen.undated)
        else:  # it begins with its creation, but not before an earlier one of its name has ended
            since = max(since, self.connection.scalar(select(func.max(setups.c.until)).where(self._of(obj.key))) or 0)
        row = {"kind": self.batch.kind, "key": obj.key, "since": since, "until": FOREVER, "spec": spec}
        upsert(self.connection, setups, [row])
        self._current[obj.key] = since, spec
        self.changed_from = min(self.changed_from, since)

    def _close(self, key: str, at: int) -> int:
        if key in self._current:
            at = max(at, self._current.pop(key)[0])
            self.connection.execute(update(setups).where(self._of(key), setups.c.until == FOREVER).values(until=at))
            self.changed_from = min(self.changed_from, at)
        return at

    def _of(self, key: str) -> ColumnElement[bool]:
        return (setups.c.kind == self.batch.kind) & (setups.c.key == key)
