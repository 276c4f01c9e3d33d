"""Finds jobs and arrays by name, and follows how far they have come."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from enum import Enum
from typing import NamedTuple

import msgspec

from kwota.api import keys
from kwota.api.names import label_value_problem, suggestion
from kwota.api.slices import is_growth, was_replaced
from kwota.api.status import holds_quota
from kwota.api.unstructured import Doc, dig, labels_of, parse_count
from kwota.api.workload import DEACTIVATION_TARGET, EVICTED, Workload
from kwota.cli.kueuectl.session import Session
from kwota.errors import KwotaError
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.submission import ARRAY_LABEL, ARRAY_SIZE_LABEL
from kwota.kube.errors import NotFound
from kwota.kube.informer import Informer
from kwota.kube.logs import configure_logging
from kwota.kube.resources import JOBS, WORKLOADS

_QUIET = 50  # a watch that breaks is taken up again


class NoSuchJob(KwotaError):
    pass


class JobState(Enum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "was stopped"
    CANCELLED = "was cancelled"


class JobProgress(NamedTuple):
    state: JobState
    detail: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state not in (JobState.WAITING, JobState.RUNNING)


def name_of(job: Doc) -> str:
    return str(job["metadata"]["name"])


def uid_of(job: Doc) -> str:
    return str(job["metadata"]["uid"])


def pods_of(job: Doc) -> str:
    """A label selector."""
    return f"batch.kubernetes.io/controller-uid={uid_of(job)}"


async def jobs_called(session: Session, name: str) -> list[Doc]:
    """The Job of that name, or else the tasks of that array, or else nothing."""
    with contextlib.suppress(NotFound):
        return [await session.get(JOBS, name)]
    return await tasks_of(session, name)


async def tasks_of(session: Session, array: str) -> list[Doc]:
    """In the order of their indexes."""
    tasks = [] if label_value_problem(array) else await session.list(JOBS, f"{ARRAY_LABEL}={array}")
    return sorted(tasks, key=lambda task: (len(name_of(task)), name_of(task)))


async def find_jobs(session: Session, typed: Iterable[str]) -> list[Doc]:
    found: dict[str, Doc] = {}
    for name in (each.removeprefix("job.batch/").removeprefix("job/") for each in typed):
        if not (jobs := await jobs_called(session, name)):
            others = await session.list(JOBS)
            known = {labels_of(job).get(ARRAY_LABEL) or name_of(job) for job in others} | set(map(name_of, others))
            raise NoSuchJob(f"no Job or array {name} in namespace {session.namespace}{suggestion(name, known)}")
        found |= {uid_of(job): job for job in jobs}
    return list(found.values())


def missing_tasks(typed: Iterable[str], jobs: list[Doc]) -> dict[str, int]:
    """Of the arrays that were asked for: how many were cancelled, or never went in."""
    sizes: Counter[str | None] = Counter()  # the largest, since tasks may have joined later
    for labels in map(labels_of, jobs):
        array = labels.get(ARRAY_LABEL)
        sizes[array] = max(sizes[array], parse_count(labels.get(ARRAY_SIZE_LABEL, "")) or 0)
    missing = sizes - Counter(labels_of(job).get(ARRAY_LABEL) for job in jobs)
    return {name: missing[name] for name in typed if missing[name]}


def progress_of(job: Doc | None, workload: Workload | None) -> JobProgress:
    if job and (outcome := JOB.outcome(job)):
        return JobProgress(JobState.SUCCEEDED) if outcome.succeeded else JobProgress(JobState.FAILED, outcome.message)
    if job is None or job["metadata"].get("deletionTimestamp"):
        return JobProgress(JobState.CANCELLED)
    is_stopped = workload and not workload.spec.active and not workload.status.admission  # as at the end of its time
    if workload and is_stopped and not workload.holds(DEACTIVATION_TARGET):  # until that goes, Evicted lacks the cause
        evicted = workload.condition(EVICTED)
        return JobProgress(JobState.STOPPED, evicted.message if evicted else "its Workload is deactivated")
    return JobProgress(JobState.WAITING if dig(job, "spec", "suspend") else JobState.RUNNING)


class JobWatch:
    """`progress` is by UID. An end is final, so that a job which is deleted right after it still shows it."""

    def __init__(self, session: Session, jobs: list[Doc]) -> None:
        self.progress = {uid_of(job): progress_of(job, None) for job in jobs}
        self.workloads: dict[str, Workload] = {}
        self._jobs: dict[str, Doc] = {}
        self._news = asyncio.Event()
        only = jobs[0] if len(jobs) == 1 else None
        client, namespace = session.client, session.namespace
        fields, labels = (f"metadata.name={name_of(only)}", f"{keys.JOB_UID}={uid_of(only)}") if only else ("", "")
        self._job_informer = Informer(client, JOBS, Doc, namespace=namespace, fields=fields, decode=_without_template)
        self._workload_informer = Informer(client, WORKLOADS, Workload, namespace=namespace, labels=labels)

    @property
    def all_ended(self) -> bool:
        return all(each.has_ended for each in self.progress.values())

    async def news(self) -> None:
        await self._news.wait()
        self._news.clear()

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """A refusal is raised here. Later trouble, such as a restart of the API server, is waited out."""
        configure_logging(_QUIET)
        informers = (self._job_informer, self._workload_informer)
        self._job_informer.subscribe(self._job_changed)
        self._workload_informer.subscribe(self._workload_changed)
        for informer in informers:
            await informer.relist()
        for uid in self.progress:
            self._update(uid)
        tasks = [asyncio.create_task(informer.run()) for informer in informers]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _job_changed(self, before: Doc | None, after: Doc | None) -> None:
        if (uid := uid_of(after or before or {})) in self.progress:
            if after:
                self._jobs[uid] = after
            else:
                del self._jobs[uid]
            self._update(uid)

    def _workload_changed(self, _: Workload | None, after: Workload | None) -> None:
        if after and (uid := after.metadata.labels.get(keys.JOB_UID, "")) in self.progress:
            known = self.workloads.get(uid)
            if was_replaced(after) or (is_growth(after) and known and holds_quota(known)):
                return  # its elastic job runs under another slice
            self.workloads[uid] = after
            self._update(uid)

    def _update(self, uid: str) -> None:
        if not self.progress[uid].has_ended:
            self.progress[uid] = progress_of(self._jobs.get(uid), self.workloads.get(uid))
            self._news.set()


def _without_template(document: bytes) -> Doc:
    job: Doc = msgspec.json.decode(document)
    del job["spec"]["template"]
    return job
