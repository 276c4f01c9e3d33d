"""A simulation's findings as tables of text, for the terminal and the report alike."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kwota.offline.results import JobResult, QueueSummary, Simulation, Waits
from kwota.offline.simulate.comparison import NO_QUEUE, Fates, fates_by_queue
from kwota.offline.simulate.figures import Figure
from kwota.offline.simulate.summary import by_cluster_queue, summary_of
from kwota.offline.wording import counted, figure, some_of, span, unit_of

_DELAYS = "Delays: all waiting, and lost work"
_VERDICTS = "Who gains and who loses, by mean delay"

_MOST_REASONS = 20
_STATISTICS = {"Mean": "mean", "Median": "median", "95th pct": "p95", "Longest": "longest"}
_ALWAYS_COMPARED = ("Median wait", "95th pct", "Longest wait", "Preemptions", "Use", "Hours lost")
_OF_HOW_JOBS_FARE = (" wait", " delay", " slowdown")


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_columns: int  # the rest hold numbers


class _Measure(NamedTuple):
    value: float | None
    spell: Callable[[float], str]

    def __str__(self) -> str:
        return "-" if self.value is None else self.spell(self.value)


def findings(result: Simulation, other: Simulation | None = None) -> list[Table]:
    if other is None:
        queues = _with_jobs_of_no_queue(result)
        tables = [
            _table("Waits", {name: _wait_measures(queue) for name, queue in queues.items()}, " wait"),
            _table(_DELAYS, {name: _delay_measures(queue) for name, queue in queues.items()}, " delay"),
            _use(result),
            _unfinished(result, "Jobs that never start or never finish"),
        ]
    else:
        fates = fates_by_queue(result, other)
        tables = [
            Table(
                _VERDICTS, ("Queue", "Verdict", "Before", "After", "Change"), [*map(_verdict, fates, fates.values())], 2
            ),
            _changes(result, other, fates),
            _unfinished(result, "Before: jobs that never start or never finish"),
            _unfinished(other, "After: jobs that never start or never finish"),
        ]
    return [table for table in tables if table.rows]


def headline(result: Simulation, other: Simulation | None = None) -> str:
    after = f" before the change, and {_length(other)} after it" if other else ""
    return f"{counted(len(result.jobs), 'job')} over {_length(result)}{after}"


def _length(result: Simulation) -> str:
    starved = sum(job.starves for job in result.jobs)
    return span(result.end - result.start) + (f" ({starved:,} starved)" if starved else "")


def _with_jobs_of_no_queue(result: Simulation) -> dict[str, QueueSummary]:
    members = by_cluster_queue(result.jobs)
    astray = [job for queue, jobs in members.items() if queue not in result.queues for job in jobs]
    return result.queues | ({NO_QUEUE: summary_of(astray, {})} if astray else {})


def percent(share: float) -> str:
    return f"{share:.1%}"


def _spread(waits: Waits | None, noun: str, spell: Callable[[float], str]) -> dict[str, _Measure]:
    return {f"{name} {noun}": _Measure(getattr(waits, field, None), spell) for name, field in _STATISTICS.items()}


def _wait_measures(queue: QueueSummary) -> dict[str, _Measure]:
    return {
        "Jobs": _Measure(queue.jobs, figure),
        "Never start": _Measure(queue.never_started, figure),
        **_spread(queue.wait_of_all, "wait", span),
        "Preemptions": _Measure(queue.preemptions, figure),
    }


def _delay_measures(queue: QueueSummary) -> dict[str, _Measure]:
    return {
        "Starved": _Measure(queue.starved, figure),
        **_spread(queue.delay, "delay", span),
        "Mean slowdown": _Measure(queue.slowdown.mean if queue.slowdown else None, figure),
    }


def _use_measures(queue: QueueSummary) -> Iterator[tuple[str, dict[str, _Measure]]]:
    for resource, summary in queue.resources.items():
        measures = {
            "Quota": _Measure(summary.quota, figure),
            "Use": _Measure(summary.use, percent),
            "Hours used": _Measure(summary.used_hours, figure),
            "Hours borrowed": _Measure(summary.borrowed_hours, figure),
            "Hours lost": _Measure(summary.lost_hours, figure),
        }
        yield unit_of(resource).label, measures


def _table(title: str, measures: dict[str, dict[str, _Measure]], noun: str) -> Table:
    rows = [(name, *map(str, each.values())) for name, each in measures.items()]
    headings = (name.removesuffix(noun) for name in next(iter(measures.values()), ()))
    return Table(title, ("Queue", *headings), rows, 1)


def _use(result: Simulation) -> Table:
    measures = [(name, *each) for name, queue in result.queues.items() for each in _use_measures(queue)]
    rows = [(name, resource, *map(str, each.values())) for name, resource, each in measures]
    return Table("Use", ("Queue", "Resource", *(measures[0][2] if measures else ())), rows, 2)


def _all_measures(jobs: list[JobResult] | None, queue: QueueSummary | None) -> dict[str, _Measure]:
    measures = {}
    if summary := queue if jobs is None else summary_of(jobs, {}):
        measures = _wait_measures(summary) | _delay_measures(summary)
    for resource, group in _use_measures(queue) if queue else ():
        measures |= {f"{name}, {resource}": each for name, each in group.items()}
    return measures


def _verdict(queue: str, fates: Fates) -> tuple[str, ...]:
    """Starving decides first. The means leave out whatever starves in either set-up, and so are of the same jobs."""
    if more := fates.more_starved:
        was, now = (f"{sum(job.starves for job in jobs):,} starved" for jobs in fates)
        return queue, "loses" if more > 0 else "gains", was, now, f"{more:+,}"
    old, new = (_Measure(Figure("mean").of(jobs), span) for jobs in fates.served_in_both())
    change = _change(old, new)
    verdict = {"+": "loses", "-": "gains", "": "no change"}[change[:1]]
    starved = sum(job.starves for job in fates.after)
    return queue, verdict + (f", and {starved:,} still starved" if starved else ""), str(old), str(new), change


def _changes(before: Simulation, after: Simulation, fates: dict[str, Fates]) -> Table:
    rows: list[tuple[str, ...]] = []
    absent = _Measure(None, figure)
    for queue in sorted({*before.queues, *after.queues, *fates}):
        jobs = fates.get(queue)
        old = _all_measures(jobs.before if jobs else None, before.queues.get(queue))
        new = _all_measures(jobs.after if jobs else None, after.queues.get(queue))
        pairs = {name: (old.get(name, absent), new.get(name, absent)) for name in old | new}
        shown = [name for name, pair in pairs.items() if name.startswith(_ALWAYS_COMPARED) or _differ(*pair)]
        for position, name in enumerate(shown):
            was, now = pairs[name]
            change = _change(was, now)
            if jobs and name.endswith(_OF_HOW_JOBS_FARE):
                change = _unless_by_starving(change, jobs)
            rows.append(("" if position else queue, name, str(was), str(now), change))
    return Table("What changes", ("Queue", "Measure", "Before", "After", "Change"), rows, 2)


def _unless_by_starving(change: str, fates: Fates) -> str:
    """Where jobs starve, the rest may wait less only because those are out of their way."""
    if fates.more_starved > 0 and change.startswith("-"):
        return "more starve"
    if fates.more_starved < 0 and change.startswith("+"):
        return "fewer starve"
    return change


def _differ(was: _Measure, now: _Measure) -> bool:
    return str(was) != str(now)


def _change(was: _Measure, now: _Measure) -> str:
    if was.value is None or now.value is None or not _differ(was, now):
        return ""
    if math.inf in (was.value, now.value):
        return "worse" if now.value > was.value else "better"
    return ("+" if now.value > was.value else "-") + was.spell(abs(now.value - was.value))


def _unfinished(result: Simulation, title: str) -> Table:
    groups = defaultdict(list)
    for job in result.jobs:
        if job.state != "finished":
            groups[job.cluster_queue or "-", job.state, job.reason or ""].append(job.name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    rows: list[tuple[str, ...]] = [
        (queue, some_of(names), state, reason) for (queue, state, reason), names in ranked[:_MOST_REASONS]
    ]
    if rest := sum(len(names) for _, names in ranked[_MOST_REASONS:]):
        rows.append(("", f"{rest:,} more", "", "--output json gives each job's reason"))
    return Table(title, ("Queue", "Jobs", "State", "Why"), rows, 4)
