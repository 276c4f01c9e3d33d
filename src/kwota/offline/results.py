"""What a simulation found. Times are seconds from its start. What is endless is `inf`, and null in JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec

from kwota.errors import KwotaError
from kwota.offline.frames import frame_of

State = Literal["finished", "pending", "failed", "reserved", "running", "deactivated"]


class Run(msgspec.Struct, frozen=True, gc=False):
    """One stretch from admission. `evicted` is the reason if an eviction ended it, and `end` is None if nothing did."""

    start: float
    end: float | None
    evicted: str | None = None
    saved: float = 0  # of an evicted run: the seconds of work that a checkpoint kept


class JobResult(msgspec.Struct, gc=False):
    """What came of one job."""

    name: str
    namespace: str
    queue: str
    cluster_queue: str | None
    submitted: float
    state: State = "pending"
    started: float | None = None
    finished: float | None = None
    evictions: int = 0
    reason: str | None = None
    runs: tuple[Run, ...] = ()
    ended: float | None = None  # when it finished, failed or was deactivated
    delay: float = math.inf  # all of its waiting, for quota or for nodes, and its lost work
    slowdown: float = math.inf

    @property
    def starves(self) -> bool:
        """It never gets the run that would end it."""
        return self.delay == math.inf

    @property
    def wait(self) -> float | None:
        """From submission to the first start."""
        return None if self.started is None else self.started - self.submitted


class Waits(msgspec.Struct, frozen=True):
    mean: float
    median: float
    p95: float
    longest: float


class ResourceSummary(msgspec.Struct, frozen=True):
    """In cores for cpu, GiB for what is measured in bytes, and whole units otherwise. All flavors are added up."""

    quota: float
    use: float | None  # the mean share of the nominal quota that was held; None without any
    used_hours: float
    borrowed_hours: float
    lost_hours: float


class QueueSummary(msgspec.Struct, frozen=True):
    jobs: int
    finished: int
    never_started: int
    wait: Waits | None  # of the jobs that start
    preemptions: int
    evictions: int
    resources: dict[str, ResourceSummary]
    starved: int = 0
    wait_of_all: Waits | None = None
    delay: Waits | None = None
    slowdown: Waits | None = None


class Levels(msgspec.Struct, frozen=True):
    """A step function: each amount holds from its time to the next."""

    times: Sequence[float]
    amounts: Sequence[float]


@dataclass(frozen=True)
class Simulation:
    """`queues`, `usage` and `quotas` are keyed by ClusterQueue. `jobs` are in order of arrival."""

    start: float
    end: float
    notes: list[str]
    queues: dict[str, QueueSummary]
    jobs: list[JobResult] = field(repr=False)
    usage: dict[str, dict[str, Levels]] = field(repr=False)
    quotas: dict[str, dict[str, Levels]] = field(default_factory=dict, repr=False)
    date: datetime | None = None  # of second 0, if the jobs have dates

    def to_pandas(self, of: Literal["jobs", "queues"] = "jobs") -> Any:
        """A row for each job, without its runs, or for each ClusterQueue."""
        return frame_of(self._records(of), "pandas")

    def to_polars(self, of: Literal["jobs", "queues"] = "jobs") -> Any:
        return frame_of(self._records(of), "polars")

    def _records(self, of: str) -> list[dict[str, Any]]:
        if of == "queues":
            return [{"cluster_queue": name, **msgspec.structs.asdict(queue)} for name, queue in self.queues.items()]
        if of != "jobs":
            raise KwotaError(f"{of!r} is neither 'jobs' nor 'queues'")
        return [_job_record(job) for job in self.jobs]


def _job_record(job: JobResult) -> dict[str, Any]:
    """A frame's statistics skip what is null, which would hide the jobs that never start."""
    record = msgspec.structs.asdict(job)
    del record["runs"]
    return record | {"wait": math.inf if job.wait is None else job.wait}
