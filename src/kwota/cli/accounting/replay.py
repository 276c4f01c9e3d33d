"""The jobs for `kwota simulate --history`."""

from typing import TYPE_CHECKING

from kwota.cli.accounting.inputs import question_of
from kwota.cli.accounting.printing import gap_notes, scope_notes
from kwota.cli.accounting.source import HistorySource
from kwota.history.questions import EVERY_NAMESPACE, Period, RecordsAnswer
from kwota.offline.traces.recorded import trace_of
from kwota.offline.traces.rows import Trace

if TYPE_CHECKING:
    from kwota.history.store.database import Database


def recorded_trace(source: HistorySource, since: str, until: str) -> Trace:
    period = question_of(Period, since, until)

    def directly(database: "Database", now: int) -> RecordsAnswer:
        from kwota.history.store.listing import records_of

        return RecordsAnswer(*records_of(database, EVERY_NAMESPACE, period, now))

    answer = source.ask("records", period, RecordsAnswer, directly)
    trace = trace_of(answer.jobs, period.seconds()[0], answer.recorded_until)
    notes = [*scope_notes(answer.namespaces), *gap_notes("The jobs played", answer.gaps)]
    trace.notes.extend(note.removesuffix(".") for note in notes)
    return trace
