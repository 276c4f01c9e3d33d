"""Several traces, as one."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from kwota.offline.traces.rows import Trace


def merged(traces: Sequence[Trace]) -> Trace:
    """Those with dates keep their distance, and the others begin with the earliest. At one instant, the order holds."""
    if len(traces) == 1:
        return traces[0]
    start = min((trace.start for trace in traces if trace.start), default=None)
    rows, notes = [], [note for trace in traces for note in trace.notes]
    for trace in traces:
        delay = (trace.start - start).total_seconds() if start and trace.start else 0
        rows += [replace(row, submit=row.submit + delay) for row in trace.rows] if delay else trace.rows
    if start and not all(trace.start for trace in traces):
        notes.append(f"Not every trace has dates: those with none begin with the others, on {start.date()}")
    return Trace(sorted(rows, key=attrgetter("submit")), notes, start)
