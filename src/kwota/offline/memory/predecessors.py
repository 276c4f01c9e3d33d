"""A played job leaves the cluster as it ends. Those that come later must still learn how it ended."""

from collections.abc import Iterable
from typing import NamedTuple

from kwota.api.dependencies import Ending, Link
from kwota.api.job_names import predecessors
from kwota.api.unstructured import Doc, annotations_of
from kwota.api.workload import Workload
from kwota.jobs.dependencies.finder import joint_ending
from kwota.jobs.dependencies.resolver import Resolver


class Awaited(NamedTuple):
    """A job that another names. A row of a trace may be named from another namespace than its own."""

    name: str
    namespace: str
    named_in: str
    uid: str = ""  # of a Workload that is sure to come, and so is awaited without limit


def awaited_by(jobs: Iterable[Doc]) -> list[Awaited]:
    return [
        Awaited(each.name, job["metadata"]["namespace"], job["metadata"]["namespace"])
        for job in jobs
        for each in predecessors(annotations_of(job))
    ]


class Predecessors:
    """Keeps the endings of the awaited jobs, and of no others."""

    def __init__(self, resolver: Resolver, awaited: Iterable[Awaited]) -> None:
        self._resolver = resolver
        self._known_as: dict[str, dict[str, None]] = {}  # by a job's key
        self._parts: dict[str, dict[str, Ending | None]] = {}  # by a job's UID, and the key of each of its Workloads
        for each in awaited:
            key = f"{each.named_in}/{each.name}"
            self._known_as.setdefault(f"{each.namespace}/{each.name}", {})[key] = None
            if each.uid:
                resolver.finder.absent[key] = {Workload.kind: Link(Workload.kind, each.uid)}

    def __contains__(self, key: str) -> bool:
        return key in self._known_as

    def note_part(self, key: str, link: Link, workload: str) -> None:
        """For a job that is played by its Workloads. Each is noted as it arrives, and again with its ending."""
        parts = self._parts.setdefault(link.uid, {})
        parts[workload] = link.ending
        self.note(key, Link(link.kind, link.uid, link.ending and joint_ending(list(parts.values()))))

    def note(self, key: str, link: Link) -> None:
        for known_as in self._known_as[key]:
            self._resolver.finder.absent.setdefault(known_as, {})[link.kind] = link
            self._resolver.name_changed(known_as)
