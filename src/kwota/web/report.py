"""A simulation's report. Dense curves are thinned here, so that the page's size has a bound."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from kwota.offline.results import JobResult, Levels, Simulation
from kwota.offline.simulate.provenance import in_utc
from kwota.offline.simulate.summary import by_cluster_queue
from kwota.offline.simulate.tables import Table, findings, headline
from kwota.offline.wording import span, unit_of
from kwota.web.page import asset, render_notes, render_page, render_table

MOST_JOBS = 50_000
MOST_POINTS = 400_000  # of all curves together
_FEW_POINTS = 600
_DELAY_BOUNDS = (0, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


def render_report(result: Simulation, other: Simulation | None = None, about: Sequence[Table] = ()) -> str:
    """`about` says what was played."""
    setups = {"Before": result, "After": other} if other else {"": result}
    notes = list(dict.fromkeys(note for each in setups.values() for note in each.notes))
    if len(result.jobs) > MOST_JOBS:
        notes.append(f"The timeline has the {MOST_JOBS:,} jobs that fared worst. All else counts every job.")
    kept = MOST_POINTS / max(1, sum(map(_point_count, setups.values())))
    data = {
        "start": result.start,
        "end": max(each.end for each in setups.values()),
        "date": result.date and in_utc(result.date),
        "delayLabels": ["none", *(f"≤ {span(bound)}" for bound in _DELAY_BOUNDS[1:]), "longer", "starved"],
        "setups": [_setup(label, each, kept) for label, each in setups.items()],
    }
    found = findings(result, other)
    first = 1 if other else 0  # who gains and who loses
    tables = render_tables(found[:first]) + render_tables(about, "about") + render_tables(found[first:])
    body = render_notes(notes) + tables + asset("report/page.html")
    return report_page("Kwota simulation", headline(result, other), body, ("time", "use", "timeline", "main"), data)


def report_page(title: str, subtitle: str, body: str, scripts: Sequence[str], data: object) -> str:
    script = "".join(asset(f"report/{name}.js") for name in ("paper", *scripts))
    return render_page(title, subtitle, f"<style>{asset('report/page.css')}</style>{body}", script, data)


def render_tables(tables: Iterable[Table], style: str = "") -> str:
    parts = []
    for table in tables:
        classes = f"{style} compared" if "After" in table.headings else style
        parts.append(f'<div class="{classes}">{render_table(table)}</div>')
    return "".join(parts)


def _point_count(result: Simulation) -> int:
    return 2 * len(result.jobs) + sum(len(each.times) for usage in result.usage.values() for each in usage.values())


def _setup(label: str, result: Simulation, kept: float) -> dict[str, object]:
    members = by_cluster_queue(result.jobs)
    queues = [
        {
            "name": name,
            "waiting": _thinned(_waiting(members[name]), kept),
            "resources": [
                {
                    "label": unit_of(resource).label,
                    "use": _thinned(result.usage[name][resource], kept),
                    "quota": _thinned(result.quotas[name][resource], 1),
                }
                for resource in queue.resources
            ],
        }
        for name, queue in result.queues.items()
    ]
    delays = {name or "": _delay_counts(jobs) for name, jobs in members.items()}
    jobs = list(map(_job, _worst_off(result.jobs)))
    return {"label": label, "end": result.end, "queues": queues, "delays": delays, "jobs": jobs}


def _job(job: JobResult) -> tuple[object, ...]:
    runs = [(run.start, run.end, run.evicted, run.saved) for run in job.runs]
    return job.name, job.cluster_queue, job.submitted, job.state, job.reason, runs, job.ended, job.delay


def _worst_off(jobs: list[JobResult]) -> list[JobResult]:
    if len(jobs) <= MOST_JOBS:
        return jobs
    chosen = heapq.nlargest(MOST_JOBS, jobs, key=lambda job: (job.state != "finished", job.evictions, job.delay))
    return sorted(chosen, key=lambda job: job.submitted)


def _delay_counts(jobs: Iterable[JobResult]) -> list[int]:
    counts = [0] * (len(_DELAY_BOUNDS) + 2)
    for job in jobs:
        counts[-1 if job.starves else bisect_left(_DELAY_BOUNDS, job.delay)] += 1
    return counts


def _waiting(jobs: Iterable[JobResult]) -> Levels:
    changes: defaultdict[float, int] = defaultdict(int)
    for job in jobs:
        for time, change in _queue_moves(job):
            changes[time] += change
    times = sorted(time for time, change in changes.items() if change)
    return Levels(times, list(accumulate(changes[time] for time in times)))


def _queue_moves(job: JobResult) -> Iterator[tuple[float, int]]:
    yield job.submitted, 1
    for run in job.runs:
        yield run.start, -1
        if run.end is not None:
            yield run.end, 1
    if job.ended is not None:
        yield job.ended, -1


def _thinned(levels: Levels, kept: float) -> dict[str, object]:
    """Every step, unless only a share can be `kept`: then the highest, the lowest and the last of every few."""
    times, amounts = levels.times, levels.amounts
    if kept >= 1 or len(times) <= _FEW_POINTS:
        return {"x": list(times), "y": list(amounts)}
    size, level = round(3 / kept), amounts.__getitem__
    groups = (range(first, min(first + size, len(times))) for first in range(0, len(times), size))
    chosen = sorted({0, *(at for each in groups for at in (max(each, key=level), min(each, key=level), each[-1]))})
    return {"x": [times[at] for at in chosen], "y": [amounts[at] for at in chosen], "thinned": True}
