"""A simulation's findings as tables of text, for the terminal and the report alike."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kwota.offline.results import QueueSummary, Simulation
from kwota.offline.wording import counted, figure, some_of, span, unit_of

_MOST_REASONS = 20
_ALWAYS_COMPARED = ("Median", "95th", "Longest", "Preemptions", "Use", "Hours lost")  # the rest, if they change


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
        tables = [_waits(result), _use(result), _unfinished(result, "Jobs that never start or never finish")]
    else:
        tables = [
            _changes(result, other),
            _unfinished(result, "Before: jobs that never start or never finish"),
            _unfinished(other, "After: jobs that never start or never finish"),
        ]
    return [table for table in tables if table.rows]


def headline(result: Simulation, other: Simulation | None = None) -> str:
    after = f" before the change, and {span(other.end - other.start)} after it" if other else ""
    return f"{counted(len(result.jobs), 'job')} over {span(result.end - result.start)}{after}"


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _wait_measures(queue: QueueSummary) -> dict[str, _Measure]:
    wait = queue.wait
    return {
        "Jobs": _Measure(queue.jobs, figure),
        "Never start": _Measure(queue.never_started, figure),
        "Mean wait": _Measure(wait.mean if wait else None, span),
        "Median wait": _Measure(wait.median if wait else None, span),
        "95th pct wait": _Measure(wait.p95 if wait else None, span),
        "Longest wait": _Measure(wait.longest if wait else None, span),
        "Preemptions": _Measure(queue.preemptions, figure),
    }


def _use_measures(queue: QueueSummary) -> Iterator[tuple[str, dict[str, _Measure]]]:
    for resource, summary in queue.resources.items():
        measures = {
            "Quota": _Measure(summary.quota, figure),
            "Use": _Measure(summary.use, _percent),
            "Hours used": _Measure(summary.used_hours, figure),
            "Hours borrowed": _Measure(summary.borrowed_hours, figure),
            "Hours lost": _Measure(summary.lost_hours, figure),
        }
        yield unit_of(resource).label, measures


def _waits(result: Simulation) -> Table:
    measures = {name: _wait_measures(queue) for name, queue in result.queues.items()}
    rows = [(name, *map(str, each.values())) for name, each in measures.items()]
    headings = (name.removesuffix(" wait") for name in next(iter(measures.values()), ()))
    return Table("Waits", ("Queue", *headings), rows, 1)


def _use(result: Simulation) -> Table:
    measures = [(name, *each) for name, queue in result.queues.items() for each in _use_measures(queue)]
    rows = [(name, resource, *map(str, each.values())) for name, resource, each in measures]
    return Table("Use", ("Queue", "Resource", *(measures[0][2] if measures else ())), rows, 2)


def _all_measures(queue: QueueSummary | None) -> dict[str, _Measure]:
    if queue is None:
        return {}
    of_use = {f"{name}, {resource}": each for resource, group in _use_measures(queue) for name, each in group.items()}
    return _wait_measures(queue) | of_use


def _changes(before: Simulation, after: Simulation) -> Table:
    rows: list[tuple[str, ...]] = []
    absent = _Measure(None, figure)
    for queue in sorted(before.queues | after.queues):
        old, new = _all_measures(before.queues.get(queue)), _all_measures(after.queues.get(queue))
        pairs = {name: (old.get(name, absent), new.get(name, absent)) for name in old | new}
        shown = [name for name, pair in pairs.items() if name.startswith(_ALWAYS_COMPARED) or _differ(*pair)]
        for position, name in enumerate(shown):
            was, now = pairs[name]
            rows.append(("" if position else queue, name, str(was), str(now), _change(was, now)))
    return Table("What changes", ("Queue", "Measure", "Before", "After", "Change"), rows, 2)


def _differ(was: _Measure, now: _Measure) -> bool:
    return str(was) != str(now)


def _change(was: _Measure, now: _Measure) -> str:
    if was.value is None or now.value is None or not _differ(was, now):
        return ""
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
