"""Several traces, as one."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

from msgspec.structs import replace

from kwota.offline.traces.rows import Row, Trace
from kwota.offline.wording import counted


def merged(traces: Sequence[Trace]) -> Trace:
    """Those with dates keep their distance, and the others begin with the earliest. At one instant, the order holds."""
    if len(traces) == 1:
        return traces[0]
    start = min((trace.start for trace in traces if trace.start), default=None)
    rows: list[Row] = []
    notes = [note for trace in traces for note in trace.notes]
    for trace in traces:
        delay = (trace.start - start).total_seconds() if start and trace.start else 0
        rows += [replace(row, submit=row.submit + delay) for row in trace.rows] if delay else trace.rows
    if start and not all(trace.start for trace in traces):
        notes.append(f"Not all jobs have dates: a trace with none begins with the others, on {start.date()}")
    once = _each_once(rows)
    if repeats := len(rows) - len(once):
        notes.append(f"Left out {counted(repeats, 'job')} that another trace has too")
    return Trace(sorted(once, key=attrgetter("submit")), notes, start, all(trace.is_export for trace in traces))


def beginning_at(start: datetime | None, trace: Trace, notes: list[str]) -> Trace:
    """With the second 0 of jobs that come from elsewhere, if they have dates, and with the notes on those."""
    if start and trace.rows:
        return merged([Trace([], notes, start), trace])
    return replace(trace, notes=notes + trace.notes, start=start or trace.start)


def _each_once(rows: Sequence[Row]) -> list[Row]:
    """Of a job that was still running in one export, the longer run is the later news."""
    longest: dict[str | int, Row] = {}
    for position, row in enumerate(rows):
        key = row.identity or position
        if key not in longest or row.duration > longest[key].duration:
            longest[key] = row
    return list(longest.values())
