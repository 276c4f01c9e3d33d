"""Ties each name to a job, follows that job to its end, and has both recorded on the dependent's Workloads.

It notes what it sees at once, since a job may be gone by the time of the next write.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from kwota.api import keys
from kwota.api.annotations import DEPENDENCIES, part_of
from kwota.api.dependencies import Link, Record, job_uid, record_of, with_record
from kwota.api.job_names import AFTER, JobName, is_dependent, predecessors
from kwota.api.status import is_active
from kwota.api.unstructured import metadata_of
from kwota.api.workload import FINISHED, Workload
from kwota.jobs.dependencies.cycles import Cycles
from kwota.jobs.dependencies.finder import Found, JobFinder, meant_by
from kwota.jobs.framework.actions import UpdateWorkload
from kwota.jobs.framework.stored import Stored
from kwota.jobs.kind import Kind

_IN_ANY_DEPENDENT = AFTER.encode()
_UNKNOWN = Link()


@dataclass(eq=False, slots=True)
class _Dependent:
    uid: str
    namespace: str
    name: str
    kind: str  # of the object by which it came to be known
    asked_by_job: dict[JobName, bool] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)  # the unfinished ones
    links: dict[JobName, Link] = field(default_factory=dict)
    doubted: dict[JobName, None] = field(default_factory=dict)  # to be looked up once they have been read afresh
    is_stopped: bool = False
    unrecorded: set[str] = field(default_factory=set)  # predecessors whose ending its Workloads do not say yet

    @property
    def asked(self) -> dict[JobName, bool]:
        asked: dict[JobName, bool] = {}
        for workload in self.workloads.values():
            asked |= predecessors(workload.metadata.annotations)
        return asked | self.asked_by_job

    def key_of(self, name: JobName) -> str:
        return f"{self.namespace}/{name.name}"


@dataclass(slots=True)
class _Awaited:
    """A name in a namespace."""

    found: tuple[Found, ...]  # as last seen, so that most news of a job does not concern all who wait for it
    waiters: dict[tuple[_Dependent, JobName], None] = field(default_factory=dict)


class Resolver:
    """It must hear of each change after the `Directory` has. `take_due` then gives the dependents to `plan` for."""

    def __init__(self, finder: JobFinder) -> None:
        self.finder = finder
        self._dependents: dict[str, _Dependent] = {}  # by UID
        self._of_workload: dict[str, _Dependent] = {}
        self._awaited: dict[str, _Awaited] = {}  # by key
        self._cycles = Cycles()
        self._due: dict[str, None] = {}
        self.unrecorded: dict[str, int] = {}  # for each predecessor that has ended, by UID: so many have yet to say so

    def take_due(self) -> Collection[str]:
        due, self._due = self._due, {}
        return due

    # News

    def object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> None:
        if before and (after is None or after.uid != before.uid) and (gone := self._dependents.get(before.uid)):
            gone.asked_by_job = {}
            self._follow(gone)
        if after and not after.group and (after.uid in self._dependents or _IN_ANY_DEPENDENT in after.source):
            asked = predecessors(metadata_of(after.read()).annotations)
            dependent = self._dependent(after.uid, after.namespace, after.name, kind.kind)
            if asked != dependent.asked_by_job or not asked:
                dependent.asked_by_job = asked
                self._follow(dependent)
        if self._awaited and (stored := after or before):
            self.name_changed(stored.key)

    def workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        workload = after or before
        assert workload
        self.finder.workload_changed(workload, present=after is not None)
        notes = workload.metadata.annotations
        if workload.key in self._of_workload or is_dependent(notes) or DEPENDENCIES in notes:
            self._attach(workload.key, after if after and not after.holds(FINISHED) else None)
        if self._awaited:
            self.name_changed(workload.key)
            self.name_changed(workload.job_key)
            if maker := notes.get(keys.OWNER_NAME):
                self.name_changed(f"{workload.metadata.namespace}/{maker}")
            if whole := part_of(notes):
                self.name_changed(f"{workload.metadata.namespace}/{whole.name}")

    def name_changed(self, key: str) -> None:
        """Something of this "namespace/name" has come, changed or gone."""
        awaited = self._awaited.get(key)
        if awaited is None or (found := self.finder.at(key)) == awaited.found:
            return
        awaited.found = found
        for dependent, name in list(awaited.waiters):
            if name not in dependent.doubted:
                link = dependent.links[name]
                self._link(dependent, name, self._updated(link, found) if link.uid else meant_by(name, found) or link)
                self._note_edges(dependent)

    # Writes

    def doubts(self, uid: str) -> list[tuple[str, str]]:
        """The kinds and keys that must be read afresh before `settle_doubts`.

        Two watches keep no order, so a job that seems to be there may have gone before the dependent came.
        """
        if (dependent := self._dependents.get(uid)) is None:
            return []
        links = ((name, meant_by(name, self.finder.at(dependent.key_of(name)))) for name in dependent.doubted)
        return [(link.kind, dependent.key_of(name)) for name, link in links if link]

    def settle_doubts(self, uid: str) -> None:
        if (dependent := self._dependents.get(uid)) and dependent.doubted:
            names, dependent.doubted = dependent.doubted, {}
            for name in names:
                found = meant_by(name, self.finder.at(dependent.key_of(name)))
                self._link(dependent, name, found or dependent.links[name])
            self._note_edges(dependent)

    def plan(self, uid: str, now: datetime) -> list[UpdateWorkload]:
        """One write for each of its Workloads whose record is out of date."""
        if (dependent := self._dependents.get(uid)) is None or dependent.doubted:
            return []
        record = self.record(uid, now)
        stale = [each for each in dependent.workloads.values() if not _has_record(each, record)]
        if not stale:
            self.excuse(uid)
        return [UpdateWorkload(each, with_record(each, record)) for each in stale]

    def record(self, uid: str, now: datetime) -> Record | None:
        """None if there is nothing to record, or not yet."""
        if (dependent := self._dependents.get(uid)) is None or dependent.doubted or not dependent.links:
            return None
        for name, link in dependent.links.items():
            if link == _UNKNOWN:
                dependent.links[name] = Link(missing_since=now)
        record = Record(uid, {str(name): link for name, link in dependent.links.items()}, dependent.is_stopped)
        return record.in_cycle(self._cycles.of(uid), lambda member: self._dependents[member].name)

    def excuse(self, uid: str) -> None:
        """Its predecessors need not wait for its record any longer."""
        dependent = self._dependents.get(uid)
        while dependent and dependent.unrecorded:
            other = dependent.unrecorded.pop()
            self.unrecorded[other] -= 1
            if not self.unrecorded[other]:
                del self.unrecorded[other]

    # Dependents

    def _dependent(self, uid: str, namespace: str, name: str, kind: str) -> _Dependent:
        return self._dependents.get(uid) or self._dependents.setdefault(uid, _Dependent(uid, namespace, name, kind))

    def _attach(self, key: str, workload: Workload | None) -> None:
        former = self._of_workload.get(key)
        if former and (workload is None or job_uid(workload) != former.uid):
            del self._of_workload[key], former.workloads[key]
            self._follow(former)
        if workload is None:
            return
        namespace, _, name = workload.job_key.partition("/")
        dependent = self._of_workload[key] = self._dependent(job_uid(workload), namespace, name, Workload.kind)
        known, dependent.workloads[key] = dependent.workloads.get(key), workload
        if (
            known
            and known.metadata.annotations == workload.metadata.annotations
            and is_active(known) == is_active(workload)
        ):
            return
        if known is None and len(dependent.workloads) == 1 and (record := record_of(workload)):
            self._restore(dependent, record)
        self._follow(dependent)

    def _restore(self, dependent: _Dependent, record: Record) -> None:
        dependent.is_stopped = record.stopped
        for name in dependent.asked:
            stored, noted = record.links.get(str(name)), dependent.links.get(name, _UNKNOWN)
            if stored is None or (noted.ending and noted.uid == stored.uid and not stored.ending):
                continue
            if stored.uid:
                dependent.doubted.pop(name, None)
                self._link(dependent, name, self._updated(stored, self.finder.at(dependent.key_of(name))))
            elif not noted.uid:
                self._link(dependent, name, stored)
                dependent.doubted[name] = None

    def _follow(self, dependent: _Dependent) -> None:
        """Bring its links in line with what it now asks."""
        asked = dependent.asked
        is_stopped = (
            not any(map(is_active, dependent.workloads.values())) if dependent.workloads else dependent.is_stopped
        )
        is_resumed, dependent.is_stopped = dependent.is_stopped and not is_stopped, is_stopped
        for name in [name for name in dependent.links if name not in asked]:
            self._link(dependent, name, None)
        for name, must_succeed in asked.items():
            if is_resumed or name not in dependent.links:
                self._meet(dependent, name, must_succeed)
        self._note_edges(dependent)
        self._due[dependent.uid] = None
        if not dependent.workloads and not asked:
            self.excuse(dependent.uid)
            del self._dependents[dependent.uid]

    def _meet(self, dependent: _Dependent, name: JobName, must_succeed: bool) -> None:
        """What has been met stands for as long as no other job has the name."""
        before = dependent.links.get(name, _UNKNOWN)
        found = meant_by(name, self.finder.at(dependent.key_of(name)))
        if found and found.kind == dependent.kind and name not in dependent.links:  # one watch has brought both
            self._link(dependent, name, found)
            return
        self._link(dependent, name, before if before.satisfies(must_succeed) else _UNKNOWN)
        if found:
            dependent.doubted[name] = None

    def _updated(self, link: Link, found: Iterable[Found]) -> Link:
        """An ending is final."""
        if link.ending:
            return link
        return next((each.link for each in found if each.link.uid == link.uid), None) or self.finder.after_deletion(
            link
        )

    def _link(self, dependent: _Dependent, name: JobName, link: Link | None) -> None:
        key, before = dependent.key_of(name), dependent.links.get(name)
        if link is None:
            del dependent.links[name]
            dependent.doubted.pop(name, None)
        else:
            dependent.links[name] = link
        if link and not link.ending:
            awaited = self._awaited.get(key) or self._awaited.setdefault(key, _Awaited(self.finder.at(key)))
            awaited.waiters[dependent, name] = None
        elif key in self._awaited:
            self._awaited[key].waiters.pop((dependent, name), None)
            if not self._awaited[key].waiters:
                del self._awaited[key]
        if link != before:
            self._due[dependent.uid] = None
            if link and link.ending and dependent.workloads and link.uid not in dependent.unrecorded:
                dependent.unrecorded.add(link.uid)
                self.unrecorded[link.uid] = self.unrecorded.get(link.uid, 0) + 1

    def _note_edges(self, dependent: _Dependent) -> None:
        awaited = dict.fromkeys(link.uid for link in dependent.links.values() if link.uid and not link.ending)
        self._due.update(dict.fromkeys(self._cycles.set_awaited(dependent.uid, awaited)))


def _has_record(workload: Workload, record: Record | None) -> bool:
    return workload.metadata.annotations.get(DEPENDENCIES) == (str(record) if record else None)
