"""A played job leaves the cluster as it ends. Those that come later must still learn how it ended."""

from collections.abc import Iterable
from typing import NamedTuple

from kwota.api.dependencies import Link
from kwota.api.job_names import predecessors
from kwota.api.unstructured import Doc, annotations_of
from kwota.api.workload import Workload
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
        for each in awaited:
            key = f"{each.named_in}/{each.name}"
            self._known_as.setdefault(f"{each.namespace}/{each.name}", {})[key] = None
            if each.uid:
                resolver.finder.absent[key] = Link(Workload.kind, each.uid)

    def __contains__(self, key: str) -> bool:
        return key in self._known_as

    def note_ending(self, key: str, link: Link) -> None:
        for known_as in self._known_as[key]:
            self._resolver.finder.absent[known_as] = link
            self._resolver.name_changed(known_as)
