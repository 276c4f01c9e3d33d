"""Runs a `Player` on the real clock, until every job has ended or can never start."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from kwota.api import keys
from kwota.api.annotations import submit_at
from kwota.api.queues import QueueStatus
from kwota.api.stored_messages import last_preemptor
from kwota.api.unstructured import annotations_of, labels_of
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PREEMPTED, Workload
from kwota.manifests import Manifest
from kwota.offline.memory.player import PlayedJob, Player
from kwota.offline.memory.predecessors import awaited_by
from kwota.offline.run.batch import JobPods, Machine
from kwota.offline.run.gpus import Gpus
from kwota.offline.run.processes import Supervisor
from kwota.offline.setup import Setup
from kwota.open_files import allow_many_open_files

_POLL_SECONDS = 0.02
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(eq=False)
class LocalJob:
    name: str
    queue: str
    due: timedelta
    pods: JobPods
    state: str = "scheduled"
    detail: str = ""
    evictions: int = 0


class Use(NamedTuple):
    flavor: str
    resource: str
    held: str
    borrowed: str


class Runner:
    """`tell` hears of each change of a job's state: the job, what happened and the details."""

    def __init__(self, setup: Setup, gpus: Gpus, logs: Path, tell: Callable[[LocalJob, str, str], None]) -> None:
        self.signal: int | None = None  # that cut the run short
        self.elapsed = timedelta()
        self._tell = tell
        self._start = datetime.now(UTC)
        self._machine = Machine(Supervisor(), gpus, logs, self._start)
        self._namespaced = len({job.body["metadata"]["namespace"] for job in setup.jobs}) > 1
        self.jobs = [self._job(manifest) for manifest in setup.jobs]
        self._by_played: dict[PlayedJob, LocalJob] = {job.pods.played: job for job in self.jobs}
        self._coming = deque(sorted(self.jobs, key=lambda job: job.due))
        self._signals: list[int] = []
        awaited = awaited_by(job.body for job in setup.jobs)
        self.player: Player = Player(
            setup.config, setup.objects, self._start, self._changed, self._left, awaited=awaited
        )
        self.player.on_warning = lambda played, warning: tell(self._by_played[played], "warning", warning)

    def run(self, on_tick: Callable[[], None]) -> None:
        allow_many_open_files()  # a pipe for each container
        with self._catching_signals(), self._machine.supervisor:
            ticks = self._ticks(on_tick)
            for _ in ticks:
                if self._signals or not self._advance():
                    break
            if self._signals:
                self.signal = self._signals[0]
                self._shut_down(ticks)
                return
        self.player.refresh_reasons()
        for played in self.player.jobs:
            self._set(self._by_played[played], "never admitted", self.player.why_not_running(played))

    def usage(self, queue: str) -> list[Use]:
        status = self.player.engine.status_of("ClusterQueue", queue)
        flavors = status.flavors_reservation if isinstance(status, QueueStatus) else ()
        return [
            Use(flavor.name, each.name, str(each.total or 0), str(each.borrowed or 0))
            for flavor in flavors
            for each in flavor.resources
        ]

    def _job(self, manifest: Manifest) -> LocalJob:
        name = manifest.key if self._namespaced else manifest.body["metadata"]["name"]
        pods = JobPods(manifest.body, self._machine, lambda event, cause: self._tell(job, event, cause))
        due = submit_at(annotations_of(manifest.body)) or timedelta()
        job = LocalJob(name, labels_of(manifest.body).get(keys.QUEUE, ""), due, pods)
        return job

    def _ticks(self, on_tick: Callable[[], None]) -> Iterator[None]:
        """Time is counted on the monotonic clock, so that setting the date evicts nobody."""
        origin = time.monotonic()
        while True:
            self.elapsed = timedelta(seconds=time.monotonic() - origin)
            self._machine.now = self._start + self.elapsed
            yield
            on_tick()
            time.sleep(_POLL_SECONDS)

    def _advance(self) -> bool:
        """Whether anything may still happen."""
        for played in self.player.jobs:
            self._poll(self._by_played[played])
        arrived = []
        while self._coming and self._coming[0].due <= self.elapsed:
            arrived.append(self._coming.popleft())
            self._set(arrived[-1], "submitted", f"to queue {arrived[-1].queue}" if arrived[-1].queue else "")
        self.player.settle(self._machine.now, [job.pods.played for job in arrived])
        for job in arrived:
            if job.state == "submitted":
                news = ("running", "") if job.pods.busy else ("waiting", self.player.why_not_running(job.pods.played))
                self._set(job, *news)
        busy = any(self._by_played[played].pods.busy for played in self.player.jobs)
        return bool(busy or self._coming or (self.player.jobs and self.player.engine.has_deadline))

    def _poll(self, job: LocalJob) -> None:
        pods = job.pods
        lacked_gpus = pods.lacks_gpus
        if pods.busy and pods.poll():
            self.player.touch(pods.played)
        if pods.lacks_gpus and not lacked_gpus:
            self._tell(job, "waiting", "for GPUs that other pods on this machine hold")

    def _shut_down(self, ticks: Iterator[None]) -> None:
        """Pods get their grace period, unless a second signal comes."""
        stopping = [job for job in self.jobs if job.pods.busy]
        for job in stopping:
            job.pods.stop()
        for job in stopping:
            self._set(job, "stopping", "interrupt again to kill it now")
        for _ in ticks:
            for job in stopping:
                if len(self._signals) > 1:
                    job.pods.kill()
                job.pods.poll()
                if not job.pods.busy:
                    self._set(job, "stopped", "")
            if not any(job.pods.busy for job in stopping):
                return

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Under nohup, a hang-up stays ignored."""
        caught = [n for n in _STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        previous = {n: signal.signal(n, lambda number, _: self._signals.append(number)) for n in caught}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _changed(self, played: PlayedJob, before: Workload | None) -> None:
        job, workload = self._by_played[played], played.workload
        if workload is None or before is None or workload.holds(FINISHED):
            return
        evicted = workload.condition(EVICTED)
        if evicted and evicted.holds and not before.holds(EVICTED):
            job.evictions += 1
            self._set(
                job,
                "preempted" if evicted.reason == "Preempted" else "evicted",
                self._eviction(workload, evicted.message),
            )
        elif workload.holds(ADMITTED) and not before.holds(ADMITTED):
            self._set(job, "running", self._admission(workload))
        elif not workload.status.admission and workload.spec.active and job.state != "submitted":
            self._set(
                job, "waiting", self.player.why_not_running(played) if job.state == "waiting" else "back in its queue"
            )

    def _admission(self, workload: Workload) -> str:
        queue = workload.status.admission.cluster_queue if workload.status.admission else ""
        loans = [f"{use.borrowed} {use.resource}" for use in self.usage(queue) if use.borrowed != "0"]
        return f"admitted by {queue}" + (f", which now borrows {', '.join(loans)}" if loans else "")

    def _eviction(self, workload: Workload, message: str) -> str:
        """The engine's message names a preemptor by its UID, which means nothing here."""
        preemptor = last_preemptor(workload) if workload.holds(PREEMPTED) else None
        for played in self.player.jobs:
            if preemptor and played.workload and played.workload.metadata.uid == preemptor.uid:
                return f"to make room for {self._by_played[played].name}, due to {preemptor.grounds}"
        return message

    def _left(self, played: PlayedJob) -> None:
        job = self._by_played[played]
        outcome = job.pods.outcome
        if outcome and outcome.succeeded:
            self._set(job, "finished", "")
        else:
            self._set(job, "failed", outcome.message if outcome else self.player.why_not_running(played))

    def _set(self, job: LocalJob, state: str, detail: str) -> None:
        changed, job.state, job.detail = state != job.state, state, detail
        if changed:
            self._tell(job, state, detail)
