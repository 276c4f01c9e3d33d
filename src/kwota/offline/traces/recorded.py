"""The jobs of a recorded period, as a trace."""

from collections import Counter
from collections.abc import Iterable

from kwota.api.annotations import Ends
from kwota.api.quantity import format_amount
from kwota.errors import KwotaError
from kwota.history.questions import as_time
from kwota.history.rules.records import FOREVER, JobRecord, RecordedState
from kwota.history.rules.runs import JobRun, life_of, state_of
from kwota.offline.traces.rows import JobShape, Row, Trace
from kwota.offline.wording import counted


def trace_of(jobs: Iterable[JobRecord], since: int, recorded_until: int) -> Trace:
    """Each arrives when it first stood in line, and needs as long as its last run took. What ran at `since` goes on."""
    arrivals, never_ran, cut_short = [], 0, 0
    for job in jobs:
        life = life_of(job)
        if not life.runs:
            never_ran += 1
            continue
        run = life.runs[-1]
        if run.end < since:
            continue
        cut_short += run.end == FOREVER or run.eviction is not None
        in_line = min([life.runs[0].start, *(wait.start for wait in life.waits if not wait.held)])
        duration = max(0, (recorded_until if run.end == FOREVER else run.end) - max(since, run.start))
        row = Row(job.name, max(since, in_line), duration, None, _shape(job, run), job.user.name)
        row.ends = Ends.FAILED if state_of(job)[0] is RecordedState.FAILED else Ends.SUCCEEDED
        arrivals.append((row.submit, run.start > since, in_line, row))  # what was running gets its quota back first
    if not arrivals:
        raise KwotaError("--history: no job ran in this period")
    rows = [row for *_, row in sorted(arrivals, key=lambda arrival: arrival[:3])]
    start = int(rows[0].submit)
    for row in rows:
        row.submit -= start
    notes = [f"--history: left out {counted(never_ran, 'job')} that never had quota"] if never_ran else []
    if cut_short:
        notes.append(f"--history: played {counted(cut_short, 'unfinished job')} for as long as the last run has lasted")
    return Trace(rows, notes, as_time(start))


def _shape(job: JobRecord, run: JobRun) -> JobShape:
    """At its largest. If its pods cannot all have been alike, they become one."""
    amounts: Counter[str] = Counter()
    for stretch in run.stretches:
        amounts |= sum(map(Counter, stretch.holdings.values()), Counter())
    del amounts["pods"]  # which no container requests
    pods = run.pods if run.pods and not any(amount % run.pods for amount in amounts.values()) else 1
    requests = tuple((name, format_amount(name, amount // pods)) for name, amount in sorted(amounts.items()))
    return JobShape(job.namespace, job.local_queue, job.priority, pods, requests)
