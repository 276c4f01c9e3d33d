"""Prints the output of jobs: from files on this machine, and from their pods on a cluster."""

import asyncio
import contextlib
import functools
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kwota.api.names import plain, subdomain_problem
from kwota.api.unstructured import Doc, dig
from kwota.api.workload import Workload
from kwota.cli.everyday.container_log import ContainerLog
from kwota.cli.everyday.on_workers import WorkerContexts, what_to_run
from kwota.cli.everyday.progress import JobState, JobWatch, NoSuchJob, find_jobs, name_of, pods_of, uid_of
from kwota.cli.kueuectl.session import Place, Session
from kwota.errors import KwotaError
from kwota.kube.errors import ApiError
from kwota.kube.resources import PODS
from kwota.local.log_files import MOST_BYTES_OF_A_LOG, LogReader, logs_of

_POLL_SECONDS = 0.2
_POLLS_FOR_A_COPY = 25  # it is made a moment after its worker is chosen


def print_logs(place: Place, name: str, *, follow: bool, worker_contexts: Sequence[str] = ()) -> None:
    async def work(session: Session) -> None:
        async with contextlib.AsyncExitStack() as stack:
            await _print(
                session, name, follow, WorkerContexts(place.kubeconfig, worker_contexts, session.namespace, stack)
            )

    place.run(work)


class _Screen:
    """Standard output gets the jobs' bytes alone. A heading on standard error says when they come from elsewhere."""

    def __init__(self, *, heads_the_first: bool) -> None:
        self._heads_the_first = heads_the_first
        self._source: str | None = None

    @property
    def is_blank(self) -> bool:
        return self._source is None

    def write(self, source: str, text: bytes) -> None:
        if source != self._source and (self._heads_the_first or not self.is_blank):
            _tell(f"==> {source} <==")
        self._source = source
        try:
            sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # as after `| head`
            os._exit(0)


class _Files:
    """They include the runs that were preempted."""

    def __init__(self, root: Path, namespace: str, screen: _Screen) -> None:
        self._root, self._namespace, self._screen = root, namespace, screen
        self._readers: dict[Path, LogReader] = {}

    async def catch_up(self, job: Doc) -> None:
        self.print(name_of(job), uid_of(job))

    def print(self, name: str, uid: str | None) -> None:
        for log in logs_of(self._root, self._namespace, name, uid):
            reader = self._readers.setdefault(log, LogReader(log))
            for chunk in reader.news():
                if reader.has_skipped:
                    reader.has_skipped = False
                    _tell(f"Earlier output of {name} is gone: a log keeps its last {MOST_BYTES_OF_A_LOG >> 20} MiB.")
                self._screen.write(log.stem, chunk)

    async def finish(self) -> None:
        pass


class _Pods:
    """A pod's log goes with the pod, so that of a preempted run is seen only by whoever was following it."""

    def __init__(self, session: Session, screen: _Screen, follow: bool) -> None:
        self._session, self._screen, self._follow = session, screen, follow
        self._logs: dict[tuple[str, str, int], ContainerLog] = {}

    async def catch_up(self, job: Doc) -> None:
        pods = await self._session.list(PODS, pods_of(job))
        for pod in sorted(pods, key=lambda each: each["metadata"]["creationTimestamp"]):
            containers = [
                c for part in ("initContainerStatuses", "containerStatuses") for c in pod["status"].get(part, ())
            ]
            for container in (each for each in containers if not dig(each, "state", "waiting")):
                name = container["name"]
                if (key := (uid_of(pod), name, container["restartCount"])) not in self._logs:
                    title = name_of(pod) if len(containers) == 1 else f"{name_of(pod)}.{name}"
                    self._logs[key] = self._log(name_of(pod), name, title)
                self._logs[key].catch_up(has_ended=dig(container, "state", "terminated") is not None)
                if not self._follow:
                    await self._logs[key].finish()

    async def finish(self) -> None:
        await asyncio.gather(*(log.finish() for log in self._logs.values()))

    def _log(self, pod: str, container: str, title: str) -> ContainerLog:
        path = PODS.path(self._session.namespace, pod, "log")
        query = {"container": container, "follow": str(self._follow).lower()}
        client, write = self._session.client, functools.partial(self._screen.write, title)
        return ContainerLog(title, lambda options: client.stream(path, query | options), write, _tell)


class _PodsAnywhere:
    """A Job that MultiKueue has dispatched has its pods on a worker, and on another after each move."""

    def __init__(
        self, here: _Files | _Pods, workers: WorkerContexts, watch: JobWatch, screen: _Screen, follow: bool
    ) -> None:
        self._here, self._workers, self._watch, self._screen, self._follow = here, workers, watch, screen, follow
        self._pods: dict[Session, _Pods] = {}
        self._found: set[str] = set()
        self._misses = Counter[str]()

    async def catch_up(self, job: Doc) -> None:
        workload = self._watch.workloads.get(uid_of(job))
        if not (workload and (worker := workload.status.cluster_name)):
            await self._here.catch_up(job)
        elif found := await self._copy(job, workload, worker):
            session, copy = found
            await self._pods.setdefault(session, _Pods(session, self._screen, self._follow)).catch_up(copy)

    async def _copy(self, job: Doc, workload: Workload, worker: str) -> tuple[Session, Doc] | None:
        uid = uid_of(job)
        if self._watch.progress[uid].has_ended:
            if uid not in self._found:
                _tell(f"{name_of(job)} has ended, and its log on worker {worker} has gone with its copy.")
            self._found.add(uid)
            return None
        try:
            found = await self._workers.copy_of(job, workload, worker)
        except ApiError:
            self._found.discard(uid)  # the job may end before its worker can be reached again
            raise
        if found:
            self._found.add(uid)
            return found
        self._misses[uid] += 1
        absent = f"{what_to_run(job, worker)}. The context that was tried shows no copy of it, or none yet"
        if not self._follow:
            raise KwotaError(absent)
        if self._misses[uid] == _POLLS_FOR_A_COPY:
            _tell(f"{absent}.")
        return None

    async def finish(self) -> None:
        for pods in (self._here, *self._pods.values()):
            await pods.finish()


async def _print(session: Session, name: str, follow: bool, workers: WorkerContexts) -> None:
    try:
        jobs = await find_jobs(session, [name])
    except NoSuchJob:
        if (
            not session.local
            or subdomain_problem(name)
            or not logs_of(session.local.job_logs, session.namespace, name, None)
        ):
            raise
        _tell(f"{name} has been deleted. This is what it had written.")
        _Files(session.local.job_logs, session.namespace, _Screen(heads_the_first=False)).print(name, None)
        return
    screen, watch = _Screen(heads_the_first=len(jobs) > 1), JobWatch(session, jobs)
    local = session.local
    here = _Files(local.job_logs, session.namespace, screen) if local else _Pods(session, screen, follow)
    source = _PodsAnywhere(here, workers, watch, screen, follow)
    async with watch.following():
        for job in jobs:
            await source.catch_up(job)
        if all(each.state is JobState.WAITING for each in watch.progress.values()):
            _tell(_waiting_note(name_of(jobs[0]), is_local=bool(session.local)))
        if follow:
            await _follow(jobs, watch, source)
    await source.finish()


async def _follow(jobs: list[Doc], watch: JobWatch, source: _PodsAnywhere) -> None:
    """One that waits is still looked at, as its pods may be using their grace period."""
    seen_running = set()
    while jobs:
        await asyncio.sleep(_POLL_SECONDS)
        states = [(job, watch.progress[uid_of(job)]) for job in jobs]
        jobs = [job for job, progress in states if not progress.has_ended]
        seen_running |= {uid_of(job) for job, progress in states if progress.state is not JobState.WAITING}
        for job in (job for job, _ in states if uid_of(job) in seen_running):
            with contextlib.suppress(ApiError):  # the API server may be restarting
                await source.catch_up(job)


def _waiting_note(name: str, *, is_local: bool) -> str:
    gone = "" if is_local else " The log of a run that was preempted has gone with its pod."
    return f"{name} waits; `kwota explain {name}` says why.{gone}"


def _tell(note: str) -> None:
    print(plain(note), file=sys.stderr, flush=True)
