"""A simulation's report. Curves are thinned here, so that the page's size does not follow the trace's."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from kwota.offline.results import JobResult, Levels, Simulation
from kwota.offline.simulate.tables import findings, headline
from kwota.offline.wording import span, unit_of
from kwota.web.page import asset, render_notes, render_page, render_table

MOST_JOBS = 50_000
_MOST_POINTS = 600
_WAIT_BOUNDS = (0, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


def render_report(result: Simulation, other: Simulation | None = None) -> str:
    setups = {"Before": result, "After": other} if other else {"": result}
    notes = list(dict.fromkeys(note for each in setups.values() for note in each.notes))
    if len(result.jobs) > MOST_JOBS:
        notes.append(f"The timeline has the {MOST_JOBS:,} jobs that fared worst. All else counts every job.")
    tables = "".join(map(render_table, findings(result, other)))
    data = {
        "start": result.start,
        "end": max(each.end for each in setups.values()),
        "waitLabels": ["none", *(f"≤ {span(bound)}" for bound in _WAIT_BOUNDS[1:]), "longer"],
        "setups": [_setup(label, each) for label, each in setups.items()],
    }
    body = render_notes(notes) + tables + asset("report.html")
    return render_page("Kwota simulation", headline(result, other), body, asset("report.js"), data)


def _setup(label: str, result: Simulation) -> dict[str, object]:
    members = defaultdict(list)
    for job in result.jobs:
        members[job.cluster_queue].append(job)
    queues = [
        {
            "name": name,
            "waits": _wait_counts(members[name]),
            "waiting": _thinned(_waiting(members[name], result.end)),
            "use": [
                {"resource": unit_of(resource).label, "quota": summary.quota, **_thinned(result.usage[name][resource])}
                for resource, summary in queue.resources.items()
            ],
        }
        for name, queue in result.queues.items()
    ]
    jobs = [
        (
            job.name,
            job.cluster_queue,
            job.submitted,
            job.state,
            job.reason,
            [(r.start, r.end, r.evicted) for r in job.runs],
        )
        for job in _worst_off(result.jobs)
    ]
    return {"label": label, "end": result.end, "queues": queues, "jobs": jobs}


def _worst_off(jobs: list[JobResult]) -> list[JobResult]:
    if len(jobs) <= MOST_JOBS:
        return jobs
    chosen = heapq.nlargest(MOST_JOBS, jobs, key=lambda job: (job.state != "finished", job.evictions, job.wait or 0))
    return sorted(chosen, key=lambda job: job.submitted)


def _wait_counts(jobs: Iterable[JobResult]) -> list[int]:
    counts = [0] * (len(_WAIT_BOUNDS) + 1)
    for job in jobs:
        if job.wait is not None:
            counts[bisect_left(_WAIT_BOUNDS, job.wait)] += 1
    return counts


def _waiting(jobs: Iterable[JobResult], end: float) -> Levels:
    changes: defaultdict[float, int] = defaultdict(int, {end: 0})
    for job in jobs:
        for time, change in _queue_moves(job):
            changes[time] += change
    times = sorted(changes)
    return Levels(times, list(accumulate(changes[time] for time in times)))


def _queue_moves(job: JobResult) -> Iterator[tuple[float, int]]:
    yield job.submitted, 1
    for run in job.runs:
        yield run.start, -1
        if run.evicted and run.end is not None and (run is not job.runs[-1] or job.state != "deactivated"):
            yield run.end, 1


def _thinned(levels: Levels) -> dict[str, object]:
    """The steps themselves if they are few, else their mean over equal stretches of time."""
    times, amounts = levels.times, levels.amounts
    if len(times) <= _MOST_POINTS:
        return {"x": list(times), "y": list(amounts)}
    width = (times[-1] - times[0]) / _MOST_POINTS
    edges = [times[0] + width * position for position in range(_MOST_POINTS)] + [times[-1]]
    means = []
    step, reached = 0, times[0]
    for edge in edges[1:]:
        area = 0.0
        while times[step + 1] < edge:
            area += amounts[step] * (times[step + 1] - reached)
            step, reached = step + 1, times[step + 1]
        area += amounts[step] * (edge - reached)
        reached = edge
        means.append(round(area / width, 3))
    return {"x": edges, "y": [*means, means[-1]], "meanOver": span(width)}
