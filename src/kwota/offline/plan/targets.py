"""What a capacity must achieve, and whether some jobs' results do."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kwota.api.names import suggestion
from kwota.errors import KwotaError
from kwota.offline.results import JobResult
from kwota.offline.simulate.figures import Figure

EACH = "each"

_SYNTAX = re.compile(r"(?:([^:<=]+):)?([^:<=]+)<=(.+)")
_ROUNDING = 1e-6  # the virtual clock counts microseconds


@dataclass(frozen=True)
class PlanTarget:
    """The most that a figure may be: over all jobs, in one ClusterQueue, or in `EACH`."""

    text: str
    scope: str | None
    figure: Figure
    most: float

    @classmethod
    def parse(cls, text: str, queues: Collection[str]) -> "PlanTarget":
        try:
            if not (found := _SYNTAX.fullmatch(text.strip())):
                raise ValueError("write it as 'p95<=1h', 'each:mean<=10m' or 'QUEUE:max<=1d', in quotes")
            scope, figure = found[1] and found[1].strip(), Figure.parse(found[2])
            if scope and scope != EACH and scope not in queues:
                raise ValueError(f"there is no ClusterQueue {scope}{suggestion(scope, [*queues, EACH])}")
            most = figure.amount(found[3].strip())
            if figure.measure == "slowdown" and most < 1:
                raise ValueError("a slowdown is at least 1")
        except ValueError as error:
            raise KwotaError(f"--target {text[:100]!r}: {error}") from None
        return cls(text.strip(), scope, figure, most)

    def group_of(self, queue: str | None) -> str | None:
        """A name for the jobs that are judged together with those of this queue. None if those are not judged."""
        if self.scope is None:
            return "all"
        return (queue or "") if self.scope in (EACH, queue) else None

    def groups(self, jobs: Sequence[JobResult]) -> list[list[JobResult]]:
        members = defaultdict(list)
        for job in jobs:
            members[self.group_of(job.cluster_queue)].append(job)
        return [group for name, group in members.items() if name is not None]

    def value(self, jobs: Sequence[JobResult]) -> float:
        """That of the group that fares worst."""
        return max(map(self.figure.of, self.groups(jobs)), default=0)

    def allows(self, value: float) -> bool:
        return value <= self.most + _ROUNDING


class EarlyVerdict:
    """Tells from the jobs that have ended whether a target is lost, however the rest fare."""

    def __init__(self, target: PlanTarget, jobs_by_queue: Mapping[str | None, int]) -> None:
        self._target = target
        self._sizes: Counter[str | None] = Counter()
        for queue, count in jobs_by_queue.items():
            self._sizes[target.group_of(queue)] += count
        self._most_above = {group: target.figure.most_above(size) for group, size in self._sizes.items()}
        self._above: Counter[str] = Counter()
        self._sums: defaultdict[str, float] = defaultdict(float)
        self.is_lost = False

    def count(self, job: JobResult) -> None:
        target = self._target
        if (group := target.group_of(job.cluster_queue)) is None:
            return
        value, most_above = target.figure.of_job(job), self._most_above[group]
        if most_above is None:
            self._sums[group] += value
            self.is_lost |= not target.allows(self._sums[group] / self._sizes[group])
        else:
            self._above[group] += not target.allows(value)
            self.is_lost |= self._above[group] > most_above
