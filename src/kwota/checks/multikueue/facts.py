"""What MultiKueue goes by: the manager's objects, and what it has seen of its own on each worker."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

from kwota.api.annotations import WORKER
from kwota.api.config import Configuration
from kwota.api.meta import find_condition
from kwota.api.queues import AdmissionCheck
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.status import after, dispatch_of, holds_quota
from kwota.api.unstructured import annotations_of
from kwota.api.workload import AdmissionCheckState, Workload
from kwota.checks.multikueue.activity import ACTIVE, Activity, dispatches, workers_of
from kwota.checks.multikueue.kinds import PODS_SORT, DispatchedKind, job_of_object, job_of_workload
from kwota.jobs.framework.stored import POD_GROUP, JobKey, ReverseIndex, Stored

K = TypeVar("K")
V = TypeVar("V")

REFUSAL_LASTS = timedelta(seconds=30)
_ROUNDING = timedelta(seconds=1)  # a condition's time is stored in whole seconds


class WorkerRefusal(NamedTuple):
    """A worker would not take something of a job, and is not asked again until then."""

    message: str
    until: datetime


class WorkerAdvice(NamedTuple):
    """The worker that a forecast has found, to be asked after those that were `nominated` then."""

    worker: str
    dispatch: str
    nominated: tuple[str, ...]

    @classmethod
    def of(cls, workload: Workload, worker: str) -> "WorkerAdvice":
        return cls(worker, dispatch_of(workload), workload.status.nominated_cluster_names)

    def is_for(self, workload: Workload, candidates: Container[str]) -> bool:
        return self.worker in candidates and self == self.of(workload, self.worker)


class _Shelves(Generic[K, V]):
    """Objects by some key, and then by their worker or their own key."""

    def __init__(self) -> None:
        self._shelves: dict[K, dict[str, V]] = {}

    def __getitem__(self, key: K) -> Mapping[str, V]:
        return self._shelves.get(key, {})

    def put(self, key: K, name: str, value: V | None) -> None:
        shelf = self._shelves.setdefault(key, {})
        if value is not None:
            shelf[name] = value
        else:
            shelf.pop(name, None)
        if not shelf:
            del self._shelves[key]


@dataclass
class FleetFacts:
    """The mappings are the driver's own, by key. For each change it calls a `note_`, which names the jobs concerned.

    Nothing here must outlast a restart. What is absent from a worker counts as gone only while that is `connected`.
    """

    config: Configuration
    kinds: Mapping[str, DispatchedKind]  # by sort
    checks: Mapping[str, AdmissionCheck]
    configs: Mapping[str, MultiKueueConfig]
    clusters: Mapping[str, MultiKueueCluster]
    workloads: Mapping[str, Workload]
    started: datetime
    unreadable: Container[str] = ()  # Workloads that exist, but cannot be decoded
    connected: set[str] = field(default_factory=set)  # the workers whose copies are all noted, and kept up to date
    unreachable: dict[str, datetime] = field(default_factory=dict)  # since when, as far as this process has tried

    def __post_init__(self) -> None:
        self.connected_at: dict[str, datetime] = {}  # by worker, the last time
        self.under_way: dict[str, JobKey] = {}  # the Workloads that hold quota and are to run on a worker
        self.originals = _Shelves[JobKey, Stored]()  # a job's one object, or its pods
        self.offers = _Shelves[str, Workload]()  # by the Workload's key, then by worker
        self.copies = _Shelves[tuple[JobKey, str], Stored]()  # by job and worker
        self.refusals = _Shelves[JobKey, WorkerRefusal]()  # then by worker
        self.advice: dict[str, WorkerAdvice] = {}  # by the Workload's key
        self.aliased: set[str] = set()  # the workers that have shown an object made through another name
        self._chosen = ReverseIndex[str, str]()  # the keys `under_way` that have a worker, by that
        self._unchosen = ReverseIndex[str, str]()  # the other keys, by their check
        self._holders = _Shelves[JobKey, bool]()
        self._held: dict[str, dict[JobKey, None]] = {}  # by worker: the jobs that have a copy there, or just had
        self._workloads = ReverseIndex[JobKey, str]()
        self._offers = ReverseIndex[JobKey, tuple[str, str]]()  # by the job that they name on the worker

    def note_workload(self, before: Workload | None, after: Workload | None) -> list[JobKey]:
        workload = after or before
        assert workload
        key, job = workload.key, job_of_workload(workload)
        jobs = self._workloads.file(key, job if after else None)
        was_under_way = self.under_way.pop(key, None)
        holder = after if after and holds_quota(after) else None
        worker = (holder.status.cluster_name or None) if holder else None
        check = self.check_of(holder) if holder and not worker else None
        self._chosen.file(key, worker)
        self._unchosen.file(key, check.name if check else None)
        if worker or check:
            self.under_way[key] = job
        elif not (was_under_way or self.offers[key] or self._holders[job] or self.refusals[job]):
            return []
        return [*jobs, *map(job_of_workload, self.offers[key].values() if after is None else ())]

    def note_original(self, kind: DispatchedKind, before: Stored | None, after: Stored | None) -> list[JobKey]:
        jobs = []
        for stored, kept in ((before, None), (after, after)):
            if stored:
                jobs.append(job := job_of_object(kind, stored))
                self.originals.put(job, stored.key, kept)
        return [job for job in jobs if self._holders[job] or any(key in self.under_way for key in self._workloads[job])]

    def note_offer(self, worker: str, before: Workload | None, after: Workload | None) -> list[JobKey]:
        """For a Workload on a worker that has our origin label. It changes no write to any other worker."""
        offer = after or before
        assert offer
        if after and self._is_an_aliases(worker, after.metadata.annotations):
            after = None
        self.offers.put(offer.key, worker, after)
        jobs = self._offers.file((worker, offer.key), job_of_workload(after) if after else None)
        return [job_of_workload(own)] if (own := self.workloads.get(offer.key)) else jobs

    def note_copy(self, worker: str, kind: DispatchedKind, before: Stored | None, after: Stored | None) -> list[JobKey]:
        """Likewise for a job or a pod. One with a controller has only inherited the label, and is not ours."""
        jobs = []
        if after and self._is_an_aliases(worker, annotations_of(after.read())):
            after = None
        for stored, kept in ((before, None), (after, after)):
            if stored and not stored.controller:
                jobs.append(job := job_of_object(kind, stored))
                self.copies.put((job, worker), stored.key, kept)
                self._holders.put(job, worker, bool(self.copies[job, worker]) or None)
                held = self._held.setdefault(worker, {})
                held[job] = None
                # A connection that ends takes its copies along, and then the next activity has to name their jobs.
                if worker in self.connected and not self.copies[job, worker]:
                    del held[job]
        return jobs

    def note_activity(self, worker: str, activity: Activity, now: datetime) -> list[JobKey]:
        """It concerns the jobs that are on that worker or may be offered to it, and none that just runs on another."""
        if activity.is_active:
            self.connected.add(worker)
            self.connected_at[worker] = now
            self.unreachable.pop(worker, None)
        elif worker in self.unreachable:
            return []
        else:
            self.connected.discard(worker)
            self.unreachable[worker] = now
        held = self._held.get(worker, {})
        self._held[worker] = {job: None for job in held if self.copies[job, worker]}
        checks = [name for name, check in self.checks.items() if worker in workers_of(check, self.configs)]
        keys = [*self._chosen[worker], *(key for name in checks for key in self._unchosen[name])]
        return [*held, *(self.under_way[key] for key in keys)]

    def _is_an_aliases(self, worker: str, annotations: Mapping[str, str]) -> bool:
        """Two MultiKueueClusters may lead to one cluster. Note its objects again when one of them is deleted."""
        made_through = annotations.get(WORKER, worker)
        if is_an_aliases := made_through != worker and made_through in self.clusters:
            self.aliased.add(worker)
        return is_an_aliases

    def kind_of(self, job: JobKey) -> DispatchedKind | None:
        return self.kinds.get(PODS_SORT if job.sort == POD_GROUP else job.sort)

    def workloads_of(self, job: JobKey) -> list[Workload]:
        return [self.workloads[key] for key in sorted(self._workloads[job]) if key in self.workloads]

    def holders_of(self, job: JobKey) -> Iterable[str]:
        """The workers that had a copy of it when last seen."""
        return self._holders[job]

    def orphans_of(self, job: JobKey) -> list[tuple[str, Workload]]:
        """Its offers whose Workload is gone from the manager, each with its worker."""
        places = (place for place in self._offers[job] if place[1] not in self.workloads)
        return [(worker, self.offers[key][worker]) for worker, key in places if key not in self.unreadable]

    def workers_concerned(self, job: JobKey) -> list[str]:
        workers = {*self._holders[job], *(worker for worker, _ in self._offers[job])}
        for workload in self.workloads_of(job):
            status = workload.status
            workers.update(self.offers[workload.key], status.nominated_cluster_names, [status.cluster_name or ""])
        return sorted(workers & self.connected)

    def check_of(self, workload: Workload) -> AdmissionCheckState | None:
        known = (state for state in workload.status.admission_checks if state.name in self.checks)
        return next((state for state in known if dispatches(self.checks[state.name])), None)

    def lost_at(self, worker: str) -> datetime | None:
        """When to give up on it."""
        since = self.unreachable_since(worker)
        return after(since, self.config.multi_kueue.worker_lost_timeout) if since else None

    def unreachable_since(self, worker: str) -> datetime | None:
        """None while it is connected, or has yet to be tried since a start."""
        cluster = self.clusters.get(worker)
        since = self.unreachable.get(worker, None if cluster else self.started)
        if since is None or worker in self.connected:
            return None
        stored = find_condition(cluster.status.conditions, ACTIVE) if cluster else None
        if stored and not stored.holds:  # so a restart does not begin the wait again
            since = min(since, stored.last_transition_time + _ROUNDING)
        return since
