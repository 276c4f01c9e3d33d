"""What a Workload records of its job's predecessors, and what follows from that. The record is a stored format."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import msgspec

from kwota.api import keys
from kwota.api.annotations import DEPENDENCIES, part_of
from kwota.api.job_names import JobName, predecessors
from kwota.api.status import after, holds_quota
from kwota.api.stored_messages import has_failed_pods
from kwota.api.workload import DEACTIVATION_TARGET, EVICTED, FINISHED, REQUEUED, Workload

# The causes of a deactivation. The second is also a blocker's code, as the others are.
DEPENDENCY_FAILED, DEPENDENCY_MISSING = "DependencyFailed", "DependencyMissing"
DEPENDENCY, DEPENDENCY_CYCLE = "Dependency", "DependencyCycle"
DEPENDENCY_CODES = (DEPENDENCY, DEPENDENCY_CYCLE, DEPENDENCY_MISSING)

_MISSING_AT_MOST = timedelta(hours=1)
_CYCLE_NAMES_RECORDED = 5


class Ending(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DEACTIVATED = "Deactivated"  # by Kwota
    DELETED = "Deleted"  # before anybody saw it end


class Link(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """The job that a name stands for. It has no `uid` while no job has had the name."""

    kind: str = ""
    uid: str = ""
    ending: Ending | None = None
    workload: str = ""  # its name, if the job is known only by its Workload
    missing_since: datetime | None = None

    def satisfies(self, must_succeed: bool) -> bool:
        return self.ending is Ending.SUCCEEDED if must_succeed else self.ending is not None

    @property
    def deadline(self) -> datetime | None:
        return after(self.missing_since, _MISSING_AT_MOST) if self.missing_since and not self.uid else None


class Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """The annotation `kwota/dependencies`."""

    dependent: str  # a UID, so that a copy of the Workload does not start on these outcomes
    links: dict[str, Link] = {}  # by name
    stopped: bool = False  # so its names are to be looked up afresh
    cycle: tuple[str, ...] = ()  # the first few of the jobs that wait for each other, if it is one of them
    cycle_size: int = 0

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    def in_cycle(self, uids: Sequence[str], name_of: Callable[[str], str]) -> "Record":
        names = tuple(sorted(map(name_of, uids[:_CYCLE_NAMES_RECORDED])))
        return msgspec.structs.replace(self, cycle=names, cycle_size=len(uids))


class Dependency(NamedTuple):
    """`link` is None until the name has been looked up."""

    name: JobName
    must_succeed: bool
    link: Link | None

    @property
    def is_met(self) -> bool:
        return self.link is not None and self.link.satisfies(self.must_succeed)

    @property
    def is_broken(self) -> bool:
        return self.link is not None and self.link.ending is not None and not self.is_met


def job_uid(workload: Workload) -> str:
    """A pod group and a Workload made by hand have no UID but the Workload's."""
    return workload.metadata.labels.get(keys.JOB_UID) or workload.metadata.uid


def stands_for(workload: Workload, uid: str) -> bool:
    return uid in (workload.metadata.uid, job_uid(workload))


def uids_served_by(workload: Workload) -> tuple[str, ...]:
    """Of all the jobs whose pods may run on its quota."""
    whole = part_of(workload.metadata.annotations)
    return tuple(dict.fromkeys(filter(None, (workload.metadata.uid, job_uid(workload), whole and whole.uid))))


def record_of(workload: Workload) -> Record | None:
    record = _decoded(workload.metadata.annotations.get(DEPENDENCIES, ""))
    return record if record and stands_for(workload, record.dependent) else None


@lru_cache(maxsize=256)
def _decoded(text: str) -> Record | None:
    try:
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:  # it is written anew
        return None


def with_record(workload: Workload, record: Record | None) -> Workload:
    others = {key: value for key, value in workload.metadata.annotations.items() if key != DEPENDENCIES}
    annotations = others | ({DEPENDENCIES: str(record)} if record else {})
    return msgspec.structs.replace(
        workload, metadata=msgspec.structs.replace(workload.metadata, annotations=annotations)
    )


def dependencies_of(workload: Workload, update: Callable[[Link], Link] = lambda link: link) -> Iterator[Dependency]:
    """`update` adds what is known of a predecessor but not yet recorded."""
    if not (wanted := predecessors(workload.metadata.annotations)):
        return
    record = record_of(workload)
    links = record.links if record and not record.stopped else {}
    for name, must_succeed in wanted.items():
        link = links.get(str(name))
        yield Dependency(name, must_succeed, link and update(link))


def ending_of(workload: Workload) -> Ending | None:
    """As far as the Workload tells. One that is preempted, or that a person has stopped, has not ended."""
    if (finished := workload.condition(FINISHED)) and finished.holds:
        if finished.reason == "OwnerNotFound":
            return Ending.DELETED
        return Ending.SUCCEEDED if finished.reason == "Succeeded" and not has_failed_pods(finished) else Ending.FAILED
    return Ending.DEACTIVATED if _is_deactivated_by_us(workload) or _is_about_to_be(workload) else None


def _is_deactivated_by_us(workload: Workload) -> bool:
    if workload.holds(DEACTIVATION_TARGET):
        return True
    evicted = None if workload.spec.active else workload.condition(EVICTED)
    if evicted is None or not evicted.holds or not evicted.reason.startswith("DeactivatedDueTo"):
        return False
    return holds_quota(workload) or not workload.holds(REQUEUED)  # or it was resumed since, and a person stopped it


def _is_about_to_be(workload: Workload) -> bool:
    """So a failure passes down a whole chain before the quota that it has freed is handed out."""
    waits = workload.spec.active and not workload.status.admission
    return waits and any(each.is_broken for each in dependencies_of(workload))
