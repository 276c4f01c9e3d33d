"""Whether a second set-up is worse for the jobs of some queue, and by more than is allowed."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from kwota.api.names import suggestion
from kwota.errors import KwotaError
from kwota.offline.results import JobResult, Simulation
from kwota.offline.simulate.figures import Figure
from kwota.offline.wording import counted

NO_QUEUE = "(no queue)"

_SYNTAX = re.compile(r"(?:([^:<=]+):)?([^:<=]+?)\s*<?=\s*\+?(.+)")
_PERCENTAGE = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*%")


class Fates(NamedTuple):
    """The same jobs, as they fare in each set-up."""

    before: list[JobResult]
    after: list[JobResult]

    @property
    def more_starved(self) -> int:
        return sum(job.starves for job in self.after) - sum(job.starves for job in self.before)

    def served_in_both(self) -> "Fates":
        pairs = [(old, new) for old, new in zip(*self, strict=False) if not (old.starves or new.starves)]
        return Fates([old for old, _ in pairs], [new for _, new in pairs])


def fates_by_queue(before: Simulation, after: Simulation) -> dict[str, Fates]:
    """A job counts under the ClusterQueue that it had first, so that none drops out of sight with its queue."""
    routes = {(job.namespace, job.queue): job.cluster_queue for job in before.jobs}
    fates: defaultdict[str, Fates] = defaultdict(lambda: Fates([], []))
    for side, result in enumerate((before, after)):
        for job in result.jobs:
            fates[routes.get((job.namespace, job.queue), job.cluster_queue) or NO_QUEUE][side].append(job)
    return dict(sorted(fates.items()))


@dataclass(frozen=True)
class Threshold:
    """By how much a figure may rise, in one queue or in each."""

    text: str
    queue: str | None
    figure: Figure
    rise: float
    is_relative: bool

    @classmethod
    def parse(cls, text: str, queues: Collection[str]) -> "Threshold":
        try:
            if not (found := _SYNTAX.fullmatch(text.strip())):
                raise ValueError("write it as p95=10m, mean=5% or QUEUE:max=1h")
            queue, figure = found[1] and found[1].strip(), Figure.parse(found[2])
            if queue and queue not in queues:
                raise ValueError(f"the first set-up has no ClusterQueue {queue}{suggestion(queue, queues)}")
            share = _PERCENTAGE.fullmatch(found[3])
            return cls(text, queue, figure, float(share[1]) / 100 if share else figure.amount(found[3]), bool(share))
        except ValueError as error:
            raise KwotaError(f"--threshold {text[:100]!r}: {error}") from None

    def is_exceeded(self, before: float, after: float) -> bool:
        allowed = before * (1 + self.rise) if self.is_relative else before + self.rise
        return round(after, 6) > round(allowed, 6)


class Breach(msgspec.Struct, frozen=True):
    """A queue that gets worse by more than is allowed. With no `threshold`, the figures count jobs that starve."""

    queue: str
    threshold: str | None
    before: float
    after: float
    message: str


def breaches(before: Simulation, after: Simulation, thresholds: Sequence[Threshold]) -> Iterator[Breach]:
    """More starving is a breach under any threshold, as it may even lower a percentile."""
    for queue, fates in fates_by_queue(before, after).items():
        applying = [each for each in thresholds if each.queue in (None, queue)]
        if applying and fates.more_starved > 0:
            was, now = (sum(job.starves for job in jobs) for jobs in fates)
            yield Breach(queue, None, was, now, f"{queue}: {counted(now, 'job')} would starve, up from {was:,}")
        for threshold in applying:
            figure = threshold.figure
            old, new = map(figure.of, fates)
            whose = ""
            if old == math.inf and not fates.more_starved:  # nothing is above endless, so any change would pass
                old, new = map(figure.of, fates.served_in_both())
                whose = " of the jobs that do not starve"
            if threshold.is_exceeded(old, new):
                change = f"the {figure}{whose} rises from {figure.spell(old)} to {figure.spell(new)}"
                though = ", though fewer jobs starve" if fates.more_starved < 0 else ""
                message = f"{queue}: {change}, which is over {threshold.text}{though}"
                yield Breach(queue, threshold.text, old, new, message)
