"""What `kwota plan` shows and writes: progress, then tables or JSON, the manifests and the report."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import typer
from rich import progress
from rich.console import Console

from kwota.api.names import plain
from kwota.cli.files import print_notes
from kwota.cli.offline.simulation_view import (
    NOT_MET,
    check_report,
    check_writable,
    print_json,
    print_tables,
    write_file,
)
from kwota.errors import KwotaError
from kwota.install.release import to_yaml
from kwota.offline.plan.planner import Planner, Progress
from kwota.offline.plan.tables import conclusion, plan_tables
from kwota.offline.plan.trials import Bench
from kwota.offline.plan.workers import core_count
from kwota.offline.snapshot import copy_rules
from kwota.web.plan_report import render_plan


class PlanOutputs(NamedTuple):
    as_json: bool
    manifests: Path | None
    report: Path | None


def show_plan(bench: Bench, cores: int | None, around: int | None, outputs: PlanOutputs) -> None:
    check_report(outputs.report)
    if file := outputs.manifests:
        check_writable(file)
        inputs = map(Path, (*bench.study.files, *bench.study.trace_files))
        if file.exists() and any(each.exists() and file.samefile(each) for each in inputs):
            raise KwotaError(f"--write: {file} is one of the inputs; name another file")
    with _progress() as advance:
        planner = Planner(bench, cores or core_count(), around, outputs.report is not None, advance)
        plan = planner.run()
    print_notes(plan.notes)
    if outputs.as_json:
        print_json(plan)
    else:
        print_tables("\n".join(map(plain, conclusion(plan, bench.targets))), plan_tables(plan, bench.targets))
    if outputs.manifests and planner.answer is not None:
        write_file(outputs.manifests, _planned_setup(bench, planner.answer))
        print(f"Manifests: {plain(outputs.manifests)}", file=sys.stderr)
    if outputs.report:
        write_file(outputs.report, render_plan(plan, bench))
        print(f"Report: {plain(outputs.report)}", file=sys.stderr)
    if plan.total is None:
        raise typer.Exit(NOT_MET)


def _planned_setup(bench: Bench, total: int) -> str:
    """All that was read but the jobs."""
    scaled = {(each.kind, each.key): each for each in bench.scaler.manifests(total)}
    docs = [scaled.get((each.kind, each.key), each).body for each in bench.study.objects]
    config = bench.study.config_among_files
    return to_yaml(*([copy_rules(config)] if config else []), *docs)


@contextmanager
def _progress() -> Iterator[Progress]:
    """It has no thread to refresh it, as trials are forked."""
    console = Console(stderr=True)
    if not (console.is_interactive and sys.stderr.isatty()):
        yield lambda done, expected: None
        return
    columns = "Trials", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, expected: bar.update(task, completed=done, total=expected, refresh=True)
