"""One number for how some jobs fared, such as the 95th percentile of their delays."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from kwota.offline.results import JobResult, Waits
from kwota.offline.traces.cells import seconds
from kwota.offline.wording import figure, span

_SHORTEST_WORK = 10  # seconds, so that the slowdowns of jobs that end at once do not drown the rest
_ALIASES = {"p50": "median", "p100": "max", "longest": "max", "average": "mean"}
_SYNTAX = re.compile(r"(mean|average|median|max|longest|p\d{1,3}(?:\.\d{1,6})?)(?:[ _-]*(delay|slowdown))?")


@dataclass(frozen=True)
class Figure:
    """A statistic of one measure. A job that starves makes it endless, or pushes it up."""

    statistic: str  # mean, median, max, or a percentile such as p95
    measure: Literal["delay", "slowdown"] = "delay"

    @classmethod
    def parse(cls, text: str) -> "Figure":
        found = _SYNTAX.fullmatch(text.strip().lower())
        if not found or (found[1].startswith("p") and not 0 < float(found[1][1:]) <= 100):
            raise ValueError(f"{text[:40]!r} is not mean, median, max or a percentile such as p95")
        return cls(_ALIASES.get(found[1], found[1]), "slowdown" if found[2] == "slowdown" else "delay")

    def __str__(self) -> str:
        return f"{self.statistic} {self.measure}"

    def of_job(self, job: JobResult) -> float:
        return job.delay if self.measure == "delay" else job.slowdown

    def of(self, jobs: Iterable[JobResult]) -> float:
        return _statistic(self.statistic, sorted(map(self.of_job, jobs)))

    def most_above(self, count: int) -> int | None:
        """How many of so many jobs can be above it. None for the mean."""
        return None if self.statistic == "mean" else count - _rank(self.statistic, count)

    def amount(self, text: str) -> float:
        """A value that the user has written for it."""
        if self.measure == "delay":
            return seconds(text)
        if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
            raise ValueError(f"{text[:40]!r} is not a slowdown such as 1.5")
        return float(text)

    def spell(self, value: float) -> str:
        return span(value) if self.measure == "delay" else figure(value)


def slowdown_of(delay: float, work: float) -> float:
    return 1 + delay / max(work, _SHORTEST_WORK)


def spread(values: Iterable[float]) -> Waits | None:
    ordered = sorted(values)
    return Waits(*(_statistic(name, ordered) for name in ("mean", "median", "p95", "max"))) if ordered else None


def _statistic(name: str, ordered: Sequence[float]) -> float:
    if not ordered:
        return 0
    if name == "mean":
        return statistics.fmean(ordered)
    return statistics.median(ordered) if name == "median" else ordered[_rank(name, len(ordered)) - 1]


def _rank(name: str, count: int) -> int:
    """The nearest rank, from 1."""
    percent = {"median": "50", "max": "100"}.get(name, name[1:])
    return math.ceil(count * Fraction(percent) / 100)
