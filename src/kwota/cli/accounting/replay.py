"""The jobs for `kwota simulate --history`."""

import time

from kwota.cli.accounting.inputs import open_database, question_of
from kwota.cli.accounting.printing import gap_notes
from kwota.history.questions import EVERY_NAMESPACE, Period
from kwota.offline.traces.recorded import trace_of
from kwota.offline.traces.rows import Trace


def recorded_trace(place: str, since: str, until: str) -> Trace:
    period = question_of(Period, since, until)
    with open_database(place, "simulate --history") as database:
        from kwota.history.store.listing import records_of

        jobs, recorded_until, gaps = records_of(database, EVERY_NAMESPACE, period, int(time.time()))
    trace = trace_of(jobs, period.seconds()[0], recorded_until)
    trace.notes.extend(note.removesuffix(".") for note in gap_notes("The jobs played", gaps))
    return trace
