"""Dependencies as far as Workloads show them. In a forecast, a job that uses all of its limit has succeeded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from kwota.api.dependencies import Ending, Link, Record, dependencies_of, ending_of, job_uid, record_of, with_record
from kwota.api.job_names import JobName, is_dependent, predecessors, spellings
from kwota.api.slices import was_replaced
from kwota.api.workload import Workload
from kwota.jobs.dependencies.cycles import Cycles
from kwota.offline.memory.driver import InMemoryDriver


def with_names_looked_up(drafts: Sequence[Workload], stored: Iterable[Workload], now: datetime) -> Sequence[Workload]:
    """What the controller would record for jobs that were submitted now."""
    if not any(is_dependent(each.metadata.annotations) for each in drafts):
        return drafts
    by_job = defaultdict(list)
    for workload in (*drafts, *stored):
        if not was_replaced(workload) and not workload.metadata.deletion_timestamp:
            by_job[workload.job_key].append(workload)

    def link(namespace: str, name: JobName) -> Link:
        for other in by_job[f"{namespace}/{name.name}"]:
            owner = other.metadata.controller
            if owner is None or name.kind in ("", *spellings(owner.kind)):
                return Link(owner.kind if owner else other.kind, job_uid(other), ending_of(other))
        return Link(missing_since=now)

    cycles, records = Cycles(), []
    for draft in drafts:
        links = {str(name): link(draft.metadata.namespace, name) for name in predecessors(draft.metadata.annotations)}
        cycles.set_awaited(job_uid(draft), [each.uid for each in links.values() if each.uid])
        records.append(Record(job_uid(draft), links))
    names = {job_uid(each): each.job_key.partition("/")[2] for each in drafts}
    return [
        with_record(draft, record.in_cycle(cycles.of(record.dependent), names.__getitem__) if record.links else None)
        for draft, record in zip(drafts, records, strict=True)
    ]


class ForecastEndings:
    """Records on the dependents how their predecessors end while the engine is run forward."""

    def __init__(self, driver: InMemoryDriver) -> None:
        self._driver = driver
        self._dependents: defaultdict[str, list[str]] = defaultdict(list)  # keys, by their predecessor's UID
        self._endings: list[tuple[Workload, Ending]] = []
        for workload in driver.workloads.values():
            for each in dependencies_of(workload):
                if each.link and each.link.uid and not each.link.ending:
                    self._dependents[each.link.uid].append(workload.key)

    def __bool__(self) -> bool:
        return bool(self._dependents)

    def awaited_queues(self) -> dict[str | None, set[str | None]]:
        """For each ClusterQueue, those that have a predecessor of one of its jobs. None is for jobs that have none."""
        inspector, awaited = self._driver.engine.inspector, defaultdict(set)
        for view in inspector.workloads() if self._dependents else ():
            for uid in {job_uid(view.workload), view.workload.metadata.uid}:
                for key in self._dependents.get(uid, ()):
                    if inspector.knows(key):
                        awaited[inspector.workload(key).cluster_queue].add(view.cluster_queue)
        return awaited

    def note(self, workload: Workload, ending: Ending | None) -> None:
        if ending and self._dependents and not was_replaced(workload):
            self._endings.append((workload, ending))

    def record(self) -> bool:
        """Whether there was anything to."""
        endings, self._endings = self._endings, []
        for workload, ending in endings:
            for uid in dict.fromkeys((job_uid(workload), workload.metadata.uid)):
                for key in self._dependents.pop(uid, ()):
                    self._record_on(key, uid, ending)
        return bool(endings)

    def _record_on(self, key: str, uid: str, ending: Ending) -> None:
        if (dependent := self._driver.workloads.get(key)) and (record := record_of(dependent)):
            links = {
                name: replace(each, ending=ending) if each.uid == uid else each for name, each in record.links.items()
            }
            self._driver.apply(with_record(dependent, replace(record, links=links)))
