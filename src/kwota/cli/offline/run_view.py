"""What `kwota run` shows: a line for each event and, on a terminal, a live table below them."""

import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from kwota.api.names import plain
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue
from kwota.api.windows import queues_at
from kwota.errors import KwotaError
from kwota.offline.run import gpus
from kwota.offline.run.checks import check
from kwota.offline.run.runner import LocalJob, Runner
from kwota.offline.setup import Setup, build_setup, read_files
from kwota.offline.wording import counted, span

_FRAME_SECONDS = 0.2
_MOST_QUEUE_ROWS = 8
_STYLES = {
    "running": "green",
    "finished": "blue",
    "scheduled": "dim",
    **dict.fromkeys(("waiting", "retrying", "stopping", "stopped", "warning"), "yellow"),
    **dict.fromkeys(("preempted", "evicted"), "magenta"),
    **dict.fromkeys(("failed", "index failed", "never admitted"), "red"),
}


class _Screen(io.FileIO):
    """Output that may lose its reader, as when Ctrl-C ends a `tee` too. That must not cost pods their grace period."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def run_jobs(files: list[str], config: Path | None, logs: Path | None) -> None:
    if sys.stdout is None:  # closed from the start
        return _run_and_sum_up(files, config, logs)
    screen = io.BufferedWriter(_Screen(sys.stdout.fileno(), "w", closefd=False))
    with io.TextIOWrapper(screen, sys.stdout.encoding, "replace") as output, redirect_stdout(output):
        return _run_and_sum_up(files, config, logs)


def _run_and_sum_up(files: list[str], config: Path | None, logs: Path | None) -> None:
    setup = build_setup(*read_files(files, config))
    devices = gpus.Gpus(gpus.visible())
    notes = setup.notes + check(setup, devices)
    logs = _log_folder(logs)
    print("Images are not used: each container's command runs as a process of this machine, with your environment.")
    for note in notes:
        print(f"Note: {plain(note)}.")
    print(f"Logs: {plain(logs)}", flush=True)
    runner = _View(setup, devices, logs).run()
    if runner.signal:
        print("Interrupted. Every pod has been stopped.")
        raise typer.Exit(128 + runner.signal)
    unfinished = [job for job in runner.jobs if job.state != "finished"]
    if unfinished:
        causes = [
            plain(f"  {job.name} {job.state.replace('never', 'can never be')}: {job.detail}") for job in unfinished
        ]
        raise KwotaError("\n".join([f"{len(causes)} of {counted(len(runner.jobs), 'job')} did not finish", *causes]))
    print(f"{counted(len(runner.jobs), 'job')} finished in {span(runner.elapsed.total_seconds())}.")


def _log_folder(given: Path | None) -> Path:
    folder = given or Path("kwota-logs")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return given or folder / Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=folder)).name
    except OSError as error:
        raise KwotaError(f"{folder}: {error.strerror}; choose another folder with --logs") from error


class _View:
    def __init__(self, setup: Setup, devices: gpus.Gpus, logs: Path) -> None:
        self._console = Console()
        self._runner = Runner(setup, devices, logs, self._tell)
        self._name_width = min(max(len(job.name) for job in self._runner.jobs), 40)
        self._queues, self._policies = setup.of_type(ClusterQueue), setup.of_type(QueuePolicy)
        self._next_frame = 0.0

    def run(self) -> Runner:
        if not self._console.is_interactive:
            self._runner.run(lambda: None)
            return self._runner
        with Live(console=self._console, auto_refresh=False) as live:
            self._runner.run(lambda: self._draw(live))
            live.update(self._frame(), refresh=True)
        return self._runner

    def _tell(self, job: LocalJob, event: str, detail: str) -> None:
        clock = f"{self._runner.elapsed.total_seconds():6.1f}s"
        name = plain(job.name).ljust(self._name_width)
        line = Text.assemble(
            (clock, "dim"), f"  {name}  ", (event.ljust(9), _STYLES.get(event, "")), "  ", plain(detail)
        )
        line.rstrip()
        self._console.print(line, soft_wrap=True)

    def _draw(self, live: Live) -> None:
        if time.monotonic() >= self._next_frame:
            self._next_frame = time.monotonic() + _FRAME_SECONDS
            live.update(self._frame(), refresh=True)

    def _frame(self) -> Group:
        queues = self._queue_table()
        return Group("", self._job_table(max(self._console.height - queues.row_count - 8, 3)), "", queues)

    def _job_table(self, most_rows: int) -> Table:
        table = _table("JOB", "QUEUE", "STATE", "PODS", "DONE", "GPUS", "EVICTIONS")
        jobs = self._runner.jobs
        if len(jobs) > most_rows:
            table.caption = f"and {len(jobs) - most_rows:,} more"
            jobs = sorted(jobs, key=lambda job: (not job.pods.busy, job.state == "finished"))[:most_rows]
        for job in jobs:
            pods = job.pods
            rest = (pods.active, f"{pods.succeeded}/{pods.completions or 1}", ",".join(pods.devices), job.evictions)
            state = Text(job.state, _STYLES.get(job.state, ""))
            table.add_row(_cell(job.name), _cell(job.queue), state, *map(_cell, rest))
        return table

    def _queue_table(self) -> Table:
        table = _table("CLUSTERQUEUE", "FLAVOR", "RESOURCE", "QUOTA", "IN USE", "BORROWED")
        quotas = {
            (queue.key, flavor.name, quota.name): str(quota.nominal_quota)
            for queue in queues_at(self._queues, self._policies, self._runner.player.engine.inspector.now)
            for group in queue.spec.resource_groups
            for flavor in group.flavors
            for quota in flavor.resources
        }
        queues = dict.fromkeys(queue for queue, _, _ in quotas)
        rows = [(queue, use) for queue in queues for use in self._runner.usage(queue)]
        if len(rows) > _MOST_QUEUE_ROWS:
            table.caption = f"and {len(rows) - _MOST_QUEUE_ROWS:,} more"
            rows = sorted(rows, key=lambda row: row[1].held == "0")[:_MOST_QUEUE_ROWS]
        for queue, use in rows:
            quota = quotas.get((queue, use.flavor, use.resource), "")
            table.add_row(*map(_cell, (queue, use.flavor, use.resource, quota, use.held, use.borrowed)))
        return table


def _table(*headings: str) -> Table:
    columns = (Column(heading, no_wrap=True, max_width=40) for heading in headings)
    return Table(*columns, box=None, pad_edge=False, caption_justify="left")


def _cell(value: object) -> Text:
    return Text(plain(value))
