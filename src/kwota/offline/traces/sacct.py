"""The output of Slurm's `sacct --parsable` or `--parsable2`, with any columns in any order. Each node becomes a pod."""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from msgspec.structs import replace

from kwota.errors import KwotaError
from kwota.offline.traces import cells, slurm_cells
from kwota.offline.traces.filters import RowSelection, position_of
from kwota.offline.traces.remarks import NEVER_RAN, ONE_POD, STILL_RUNNING, Remarks
from kwota.offline.traces.request import TraceRequest, is_resource
from kwota.offline.traces.rows import MAX_PODS, JobShape, Row, Trace, Vocabulary
from kwota.offline.traces.sacct_columns import FORMAT, SACCT_TITLES, TITLES_FOR, Realigner
from kwota.offline.traces.shapes import count_from_first, shared_out
from kwota.offline.traces.sheet import Sheet
from kwota.offline.traces.table import priority_in

T = TypeVar("T")

_ONLY_IN_SACCT = ("jobid", "jobidraw", "elapsed", "elapsedraw", "alloctres", "reqtres", "alloccpus", "ncpus", "reqmem")
_MAPPABLE = ("name", "queue", "namespace", "user", "priority", "submit", "limit")
_OF_THE_SHAPE = ("queue", "namespace", "priority", "nodes", "cpus", "alloctres", "reqtres", "reqmem", "gres")
_UNDER_WAY = ("running", "suspended", "completing")
_NOT_RUN = ("pending", "revoked")
_WITHOUT_FAULT = ("completed", "resizing", "", *_UNDER_WAY)
_PENDING_RANGE = "_["


def is_sacct(titles: list[str], request: TraceRequest) -> bool:
    """A title that sacct would never print makes it a table like any other, and so do flags that describe one."""
    lowered = {title.lower() for title in titles}
    if any(title == "duration" or "gpu" in title or "_" in title for title in lowered):
        return False
    if any(name not in _MAPPABLE and title.lower() in lowered - {""} for name, title in request.columns.items()):
        return False
    return not lowered.isdisjoint(_ONLY_IN_SACCT) and len(lowered & SACCT_TITLES) >= 3


def read_sacct(sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    request.allow_only(sheet.source, "sacct's output", "--queue", "--column", "--where", "--header", "--overruns")
    log, realigner = _Log(sheet, request, vocabulary), Realigner(sheet)
    for line, record in sheet.records:
        log.add(line, realigner.aligned(line, record))
    return log.finish()


class _Log:
    def __init__(self, sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary) -> None:
        self._source, self._titles, self._vocabulary = sheet.source, sheet.titles, vocabulary
        lowered = [title.lower() for title in sheet.titles]
        self._columns = {
            field: lowered.index(found[0])
            for field, titles in TITLES_FOR.items()
            if field not in request.columns and (found := [title for title in titles if title in lowered])
        }
        self._resources = {title.lower(): name for name, title in request.columns.items() if is_resource(name)}
        self._mapped = {name for name in request.columns if is_resource(name)}
        for field, title in request.columns.items():
            if field not in _MAPPABLE and not is_resource(field):
                raise KwotaError(f"{self._source}: sacct's output takes no --column {field}")
            if title and field in _MAPPABLE:
                self._columns[field] = position_of(self._source, "--column", title, sheet.titles)
        self._guesses = self._check_columns(request)
        self._selection = RowSelection(self._source, request.where, sheet.titles)
        self._remarks = Remarks(self._source, "row")
        self._shape_positions = [self._columns[field] for field in _OF_THE_SHAPE if field in self._columns]
        self._shapes: dict[tuple[str, ...], tuple[JobShape, Counter[str]]] = {}  # with the whole job's amounts
        self._rows: dict[tuple[object, ...], Row] = {}
        self._parts: dict[tuple[object, ...], Counter[str]] = {}  # the sums of heterogeneous jobs
        self._seen: set[tuple[object, ...]] = set()
        self._ids: set[str] = set()
        self._open: list[tuple[Row, float]] = []  # those that run still, with their starts
        self._latest = 0.0
        self._line = 0
        self._record: list[str] = []

    def _check_columns(self, request: TraceRequest) -> list[str]:
        has, guesses = self._columns.keys(), []
        if "submit" not in has:
            raise KwotaError(f"{self._source}: no column Submit; export again with --format={FORMAT}")
        if "elapsed" not in has and not {"start", "end"} <= has:
            raise KwotaError(
                f"{self._source}: no column Elapsed, nor Start and End; export again with --format={FORMAT}"
            )
        if "submit" not in request.columns and (title := self._title("submit")).lower() != "submit":
            guesses.append(f"with no column Submit, each job arrives at its {title}")
        is_routed = request.queue or "queue" in request.columns
        if not is_routed and "queue" in has and (title := self._title("queue")).lower() != "account":
            guesses.append(f"with no column Account, each job goes to the queue named by its {title}")
        if has.isdisjoint(("id", "only_in_jobs")):
            guesses.append("with no column JobID, steps may count as jobs; export with --allocations")
        if has.isdisjoint(("alloctres", "reqtres", "gres")):
            guesses.append("with no column AllocTRES, nothing says which jobs had GPUs")
        return guesses

    def add(self, line: int, record: list[str]) -> None:
        self._line, self._record = line, record
        job_id, state = self._text("id"), self._text("state").lower().partition(" ")[0].rstrip("+")
        if self._is_step(job_id) or not self._selection.keeps(record):
            return
        start, end = self._read("start", slurm_cells.date), self._read("end", slurm_cells.date)
        duration = self._read("elapsed", slurm_cells.length)
        if duration is None and start is not None and end is not None:
            duration = max(0, end - start - (self._read("suspended", slurm_cells.length) or 0))
        submit = self._read("submit", slurm_cells.date)
        if submit is None or self._never_ran(job_id, state, start, duration):
            self._latest = max(self._latest, submit or 0)
            self._remarks.add(NEVER_RAN, line)
            return
        self._latest = max(self._latest, submit, start or 0, end or 0)
        run = (self._text("cluster"), job_id or line, submit, start)
        if run in self._seen:
            self._remarks.add("left out {} that repeat an earlier one", line)
            return
        self._seen.add(run)
        row = self._row(job_id, submit, duration or 0, run)
        if state in _UNDER_WAY or (not state and end is None and "end" in self._columns):
            self._remarks.add(STILL_RUNNING, line)
            self._open += [(row, start)] if duration is None and start else []
        elif state not in _WITHOUT_FAULT:
            self._remarks.add("played {} whose State is not COMPLETED as jobs that finish after their real run", line)

    def finish(self) -> Trace:
        for row, started in self._open:
            row.duration = self._latest - started
        rows = list(self._rows.values())
        notes = [*self._selection.notes(), *self._remarks.notes("line {}")]
        notes += [f"{self._source}: {guess}" for guess in self._guesses]
        return Trace(rows, notes, count_from_first(self._source, rows), is_export=True)

    def _is_step(self, job_id: str) -> bool:
        if "id" in self._columns:
            return "." in job_id
        if "only_in_jobs" in self._columns:
            return not self._text("only_in_jobs")
        return self._text("name") in ("batch", "extern")

    def _never_ran(self, job_id: str, state: str, start: float | None, duration: float | None) -> bool:
        """A job that was cancelled while it waited has no start, or before Slurm 22.05 one that equals its end."""
        if state in _NOT_RUN or _PENDING_RANGE in job_id or ("start" in self._columns and start is None):
            return True
        if duration is None:
            return start is None
        had_nodes = bool(self._text("alloctres")) if "alloctres" in self._columns else state not in ("", "cancelled")
        return not duration and not had_nodes

    def _row(self, job_id: str, submit: float, duration: float, run: tuple[object, ...]) -> Row:
        alike = tuple([self._record[position] for position in self._shape_positions])
        shape, totals = self._shapes.get(alike) or self._shapes.setdefault(alike, self._shape())
        whole_id, is_part, _ = job_id.partition("+")
        key = (run[0], whole_id, *run[2:]) if is_part else run
        if row := self._rows.get(key):
            self._parts[key] = self._parts.get(key, Counter()) + totals
            row.shape, row.duration = self._sized(row.shape, self._parts[key]), max(row.duration, duration)
            self._remarks.add("added {} to the first component of the same heterogeneous job", self._line)
            return row
        if is_part:
            self._parts[key] = totals
        if shape.pods < totals[slurm_cells.NODES]:
            self._remarks.add(ONE_POD, self._line)
        if job_id in self._ids:
            self._remarks.add("played {} of jobs that were requeued or resized as jobs of their own", self._line)
        elif job_id:
            self._ids.add(job_id)
        unit = 60 if "limit" in self._columns and self._title("limit").lower() == "timelimitraw" else 1
        limit = math.ceil(self._read("limit", lambda text: slurm_cells.length(text, unit)) or 0) or None
        name = "-".join(filter(None, (self._text("name"), whole_id))) or f"line-{self._line}"
        row = Row(name, submit, duration, limit, shape, sys.intern(self._text("user")))
        row.identity = " ".join(map(str, key)) if job_id else ""
        return self._rows.setdefault(key, row)

    def _shape(self) -> tuple[JobShape, Counter[str]]:
        """What was allocated counts before what was requested."""
        amounts = self._read("reqtres", slurm_cells.trackable)
        for name, field in ((slurm_cells.NODES, "nodes"), ("cpu", "cpus")):
            is_allocated = field in self._columns and not self._title(field).lower().startswith("req")
            if (count := round(self._read(field, slurm_cells.size))) and (is_allocated or name not in amounts):
                amounts[name] = Fraction(count)
        amounts |= self._read("alloctres", slurm_cells.trackable)
        nodes, cpus = amounts.get(slurm_cells.NODES) or Fraction(1), amounts.get("cpu") or Fraction(1)
        amounts.setdefault("mem", self._read("reqmem", lambda text: slurm_cells.memory(text, nodes, cpus)))
        is_per_node = "gres" in self._columns and self._title("gres").lower() == "reqgres"
        for name, amount in self._read("gres", slurm_cells.generic).items():
            amounts.setdefault(name, amount * (nodes if is_per_node else 1))
        totals = Counter({slurm_cells.NODES: int(nodes)})
        for name, amount in amounts.items():
            if name != slurm_cells.NODES and (resource := self._resource(name)):
                totals[resource] += math.ceil(amount)
        priority = self._read("priority", lambda text: priority_in(text, self._vocabulary))
        return self._sized(JobShape(self._text("namespace"), self._text("queue"), priority, 1, ()), totals), totals

    def _sized(self, shape: JobShape, totals: Counter[str]) -> JobShape:
        amounts = {name: Fraction(amount) for name, amount in totals.items() if name != slurm_cells.NODES}
        try:
            pods, requests = shared_out(amounts, cells.whole_number(str(totals[slurm_cells.NODES]), 1, MAX_PODS))
        except ValueError as error:
            raise KwotaError(f"{self._source}, line {self._line}: nodes or resources: {error}") from None
        return replace(shape, pods=pods, requests=requests)

    def _resource(self, name: str) -> str | None:
        """A typed device, such as gres/gpu:a100, counts only where a flag names it: it is part of the untyped one."""
        if name in self._resources:
            return self._resources[name]
        if re.match("gres/.*:", name):
            return None
        resource = "memory" if name == "mem" else self._vocabulary.device(name.removeprefix("gres/")) or name
        return None if resource in self._mapped else resource

    def _title(self, field: str) -> str:
        return self._titles[self._columns[field]]

    def _text(self, field: str) -> str:
        return self._record[self._columns[field]] if field in self._columns else ""

    def _read(self, field: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self._text(field))
        except ValueError as error:
            raise KwotaError(f"{self._source}, line {self._line}, column {self._title(field)}: {error}") from None
