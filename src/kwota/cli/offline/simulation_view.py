"""What `kwota simulate` shows: progress, then tables or JSON, and the report."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import msgspec
import typer
from rich import table
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from kwota.api.names import plain
from kwota.cli.extras import require_extra
from kwota.cli.files import print_notes
from kwota.errors import KwotaError
from kwota.offline.results import JobResult, Simulation
from kwota.offline.setup import Setup
from kwota.offline.simulate.comparison import Threshold, breaches
from kwota.offline.simulate.playback import Spectator
from kwota.offline.simulate.provenance import provenance
from kwota.offline.simulate.study import Study
from kwota.offline.simulate.tables import Table, findings, headline
from kwota.web.report import render_report

NOT_MET = 3  # the exit status: 1 is for bad input, and 2 for a bad command line

_QUIET_SECONDS = 1
_PIPED_WIDTH = 10_000


def show(
    study: Study, changed: Setup | None, thresholds: Sequence[Threshold], as_json: bool, report: Path | None
) -> None:
    check_report(report)
    with _progress(study.job_count * (2 if changed else 1)) as spectator:
        result = study.play(study.setup, spectator)
        other = study.play(changed, spectator) if changed else None
    print_notes(dict.fromkeys(result.notes + (other.notes if other else [])))
    exceeded = list(breaches(result, other, thresholds)) if other and thresholds else []
    if report:
        write_file(report, render_report(result, other, provenance(study, changed)))
    if as_json:
        document = _document(result) | ({"compare": _document(other)} if other else {})
        print_json(document | ({"breaches": exceeded} if thresholds else {}))
    else:
        print_tables(headline(result, other), findings(result, other))
    if report:
        print(f"Report: {plain(report)}", file=sys.stderr)
    for breach in exceeded:
        print(f"Worse: {plain(breach.message)}.", file=sys.stderr)
    if exceeded:
        raise typer.Exit(NOT_MET)


def check_report(report: Path | None) -> None:
    if report:
        check_writable(report)
        require_extra("report", "plotly", "--report")


def check_writable(file: Path) -> None:
    """Before the work, so that none is lost."""
    if not file.parent.is_dir():
        raise KwotaError(f"{file}: its folder does not exist")
    if file.is_dir():
        raise KwotaError(f"{file}: is a folder; name a file")


def write_file(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise KwotaError(f"{file}: {error.strerror}") from error


def print_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(document))
    sys.stdout.buffer.write(b"\n")
    sys.stdout.flush()


def print_tables(heading: str, tables: Iterable[Table]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    console.print(Text(heading))
    for each in tables:
        _print_table(console, each)
    sys.stdout.flush()


def _document(result: Simulation) -> dict[str, object]:
    return {name: getattr(result, name) for name in ("start", "end", "notes", "queues", "jobs")}


def _print_table(console: Console, found: Table) -> None:
    grid = table.Table(box=None, pad_edge=False)
    for position, heading in enumerate(found.headings):
        grid.add_column(heading, justify="left" if position < found.text_columns else "right", overflow="fold")
    for row in found.rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    with console.capture() as captured:
        console.print(Text(f"\n{found.title}", "bold underline"), grid)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


class _Counter(Spectator):
    """Shows the bar once the run has proved long."""

    def __init__(self, bar: Progress, total: int) -> None:
        self._bar, self._task = bar, bar.add_task("Simulating", total=total)
        self._done, self._due = 0, monotonic() + _QUIET_SECONDS

    def left(self, job: JobResult) -> None:
        self._done += 1
        if monotonic() >= self._due:
            self._due = monotonic() + 0.1
            self._bar.start()
            self._bar.update(self._task, completed=self._done)


@contextmanager
def _progress(total: int) -> Iterator[Spectator | None]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield None
        return
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True)
    try:
        yield _Counter(bar, total)
    finally:
        bar.stop()
