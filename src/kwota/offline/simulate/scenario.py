"""What to assume of the jobs: more or fewer of them, only a stretch of time, and checkpoints."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import msgspec

from kwota.api import annotations
from kwota.api.quantity import parse_quantity
from kwota.api.unstructured import annotations_of, put
from kwota.errors import KwotaError
from kwota.manifests import Manifest
from kwota.offline.memory.predecessors import awaited_by
from kwota.offline.simulate.row_links import RowLinks
from kwota.offline.traces import cells
from kwota.offline.traces.rows import MAX_JOBS, Row, Trace
from kwota.offline.wording import counted, span

T = TypeVar("T")
Length = str | float | timedelta
Moment = Length | datetime


@dataclass(frozen=True)
class Scenario:
    """As the user gave it. Times are read as in a trace."""

    demand: float = 1
    from_: Moment | None = None
    to: Moment | None = None
    checkpoint: Length | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.demand <= MAX_JOBS:
            raise KwotaError(f"--demand: {self.demand} is not a factor above 0, such as 1.5")
        if self.checkpoint is not None and not self.checkpoint_interval:
            raise KwotaError("--checkpoint: it must be longer than 0s")

    @property
    def checkpoint_interval(self) -> timedelta | None:
        if self.checkpoint is None or isinstance(self.checkpoint, timedelta):
            return self.checkpoint and max(self.checkpoint, timedelta())
        return timedelta(seconds=_read("--checkpoint", cells.seconds, self.checkpoint))

    def choose(self, jobs: Sequence[Manifest], trace: Trace) -> tuple[list[Manifest], Trace]:
        """The jobs to play. The trace's notes say what was done to both."""
        notes = [*trace.notes]
        if interval := self.checkpoint_interval:
            notes.append(f"Every job saves its work every {span(interval.total_seconds())}, at no cost")
        if self.demand == 1 and self.from_ is None and self.to is None:
            return list(jobs), msgspec.structs.replace(trace, notes=notes)
        first = 0 if self.from_ is None else _seconds_in("--from", self.from_, trace)
        last = math.inf if self.to is None else _seconds_in("--to", self.to, trace)
        times = [*map(_submit_time, jobs), *(row.submit for row in trace.rows)]
        within = [position for position, time in enumerate(times) if first <= time < last]
        if not within:
            raise KwotaError(f"no job arrives after --from and before --to: they arrive {_extent(times, trace.start)}")
        if len(within) < len(times):
            notes.append(f"{len(within):,} of {counted(len(times), 'job')} arrive in the stretch, which begins idle")
        if len(within) * self.demand > MAX_JOBS:
            raise KwotaError(f"--demand: {self.demand:g} times {len(within):,} jobs are more than {MAX_JOBS:,}")
        copies = self._copies(within, [("", 0.0)] * len(jobs) + [_likeness(row) for row in trace.rows])
        if not any(copies):
            raise KwotaError(f"--demand: {self.demand:g} leaves none of {counted(len(within), 'job')}")
        if self.demand != 1:
            became = f"{counted(len(within), 'job')} became {sum(copies):,}"
            notes.append(f"At {self.demand:g} times the demand, with seed {self.seed}, {became}")
        rows = list(_copied_rows(trace.rows, copies[len(jobs) :]))
        return list(_copied_jobs(jobs, copies)), msgspec.structs.replace(trace, rows=rows, notes=notes)

    def _copies(self, chosen: list[int], likeness: Sequence[tuple[str, float]]) -> list[int]:
        """How often to play each job. Taking like jobs in turn scales each queue's large and small jobs alike."""
        chance = random.Random(self.seed)
        chance.shuffle(chosen)
        offset, copies = chance.random(), [0] * len(likeness)
        for turn, position in enumerate(sorted(chosen, key=likeness.__getitem__)):
            copies[position] = int(offset + (turn + 1) * self.demand) - int(offset + turn * self.demand)
        return copies


def _extent(times: Sequence[float], start: datetime | None) -> str:
    first, last = min(times, default=0), max(times, default=0)
    if start is None:
        return f"from {span(first)} to {span(last)} after the start"
    return f"from {start + timedelta(seconds=first):%F %H:%M} to {start + timedelta(seconds=last):%F %H:%M}"


def _likeness(row: Row) -> tuple[str, float]:
    shape = row.shape
    size = shape.pods * float(min((parse_quantity(amount) for _, amount in shape.requests), default=1))
    return f"{shape.namespace}/{shape.queue}", size * row.duration


def _submit_time(job: Manifest) -> float:
    return (annotations.submit_at(annotations_of(job.body)) or timedelta()).total_seconds()


def _copied_rows(rows: Sequence[Row], copies: Sequence[int]) -> Iterator[Row]:
    """A row that is left out is not waited for."""
    links = RowLinks(rows)
    for position, (row, count) in enumerate(zip(rows, copies, strict=True)):
        if count and row.after:
            linked = zip(row.after, links.predecessors(position), strict=True)
            row = msgspec.structs.replace(row, after=tuple(name for name, other in linked if copies[other]))
        for number in range(count):
            yield msgspec.structs.replace(row, name=_copy_name(row.name, number)) if number else row


def _copied_jobs(jobs: Sequence[Manifest], copies: Sequence[int]) -> Iterator[Manifest]:
    """One that another names is always played."""
    awaited = {each.name for each in awaited_by(job.body for job in jobs)}
    for job, count in zip(jobs, copies, strict=False):
        meta = job.body["metadata"]
        names = {meta["name"], *(owner.get("name") for owner in meta.get("ownerReferences") or ())}
        if count or names & awaited:
            yield job
        for number in range(1, count):
            renamed = {field: _copy_name(meta[field], number) for field in ("name", "uid") if meta.get(field)}
            body = put(job.body | {"metadata": meta | renamed}, ("metadata", "ownerReferences"), None)
            yield replace(job, key=_copy_name(job.key, number), body=body)


def _copy_name(name: str, number: int) -> str:
    return f"{name}-copy{number}"


def _seconds_in(flag: str, moment: Moment, trace: Trace) -> float:
    if isinstance(moment, timedelta):
        return moment.total_seconds()
    when = moment if isinstance(moment, datetime) else _read(flag, cells.moment, moment)
    if not isinstance(when, datetime):
        return when
    if trace.start is None:
        raise KwotaError(f"{flag}: these jobs have no dates, so give a time from their start, such as 7d")
    start = trace.start if trace.start.tzinfo else trace.start.replace(tzinfo=UTC)
    return ((when if when.tzinfo else when.replace(tzinfo=start.tzinfo)) - start).total_seconds()


def _read(flag: str, read: Callable[[str], T], given: object) -> T:
    try:
        return read(str(given).strip())
    except ValueError as error:
        raise KwotaError(f"{flag}: {error}") from None
