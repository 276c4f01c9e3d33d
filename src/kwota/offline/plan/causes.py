"""Why jobs miss a target even when the resource is ample."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from kwota.offline.plan.targets import PlanTarget
from kwota.offline.results import JobResult, Simulation
from kwota.offline.simulate.playback import Spectator
from kwota.offline.wording import some_of, span

_MOST_CAUSES = 5


class _Inquirer(Spectator):
    def __init__(self, moments: dict[int, float]) -> None:
        self._moments = moments
        self.reasons: list[tuple[JobResult, str]] = []

    def asks_after(self, position: int) -> float | None:
        return self._moments.get(position)

    def told(self, job: JobResult, reason: str) -> None:
        self.reasons.append((job, reason))


def causes_of(result: Simulation, targets: Sequence[PlanTarget], replay: Callable[[Spectator], object]) -> list[str]:
    """A job that starves has its reason at the end. The rest are asked in a replay, halfway through a wait."""
    late = {
        id(job)
        for target in targets
        for group in target.groups(result.jobs)
        if not target.allows(target.figure.of(group))
        for job in group
        if not target.allows(target.figure.of_job(job))
    }
    jobs = {position: job for position, job in enumerate(result.jobs) if id(job) in late}
    served = (position for position, job in jobs.items() if not job.starves)
    worst = heapq.nlargest(_MOST_CAUSES, served, key=lambda position: jobs[position].delay)
    inquirer = _Inquirer({position: _amid_its_longest_wait(jobs[position]) for position in worst})
    if worst:
        replay(inquirer)
    delayed: defaultdict[str, list[JobResult]] = defaultdict(list)
    for job, reason in inquirer.reasons:
        delayed[reason].append(job)
    return starving(list(jobs.values())) + [
        f"Delayed by up to {span(max(job.delay for job in group))}: {_names(group)}. {_sentence(reason)}"
        for reason, group in delayed.items()
    ]


def starving(jobs: Sequence[JobResult]) -> list[str]:
    """Who starves and why, the commonest reason first."""
    groups = defaultdict(list)
    for job in jobs:
        if job.starves:
            groups[job.reason or ""].append(job)
    commonest = heapq.nlargest(_MOST_CAUSES, groups, key=lambda reason: len(groups[reason]))
    return [f"Starved: {_names(groups[reason])}. {_sentence(reason)}" for reason in commonest]


def _amid_its_longest_wait(job: JobResult) -> float:
    """From its submission. What the gaps between its runs do not explain, it spent with quota but no nodes."""
    starts = [run.start for run in job.runs]
    gaps = list(zip([job.submitted, *(run.end or 0 for run in job.runs)], starts, strict=False))
    placed = job.submitted + job.delay + sum(run.saved for run in job.runs[:-1])
    since, until = max([*gaps, (starts[-1], placed)], key=lambda gap: gap[1] - gap[0])
    return (since + until) / 2 - job.submitted


def _names(jobs: Sequence[JobResult]) -> str:
    return some_of([job.name for job in jobs])


def _sentence(reason: str) -> str:
    return reason[:1].upper() + reason[1:].rstrip(".")
