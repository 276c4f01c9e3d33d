"""A table of jobs: Kwota's own CSV, or any other that flags describe."""

import math
import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

from kwota.api.names import suggestion
from kwota.api.quantity import parse_quantity
from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.filters import RowSelection
from kwota.offline.traces.fitting import as_name
from kwota.offline.traces.layout import columns_of
from kwota.offline.traces.remarks import ONE_POD, Remarks
from kwota.offline.traces.request import FIELDS, TIMES, TraceRequest
from kwota.offline.traces.rows import MAX_PODS, MAX_REQUESTS, JobShape, Row, Trace, Vocabulary
from kwota.offline.traces.shapes import count_from_first, epoch_seconds, shared_out
from kwota.offline.traces.sheet import Sheet
from kwota.offline.wording import some_of

T = TypeVar("T")

_NEVER_EMPTY = ("name", "queue", "submit")
_PER_JOB = ("name", "user", "after", *TIMES)
_SPREADSHEET_DAYS = range(32_874, 54_789)  # 1990 to 2049, as a spreadsheet numbers them
_YEAR_2001 = 10**9  # in seconds since 1970. No trace is that long.
_FROM_THE_START = "a time from the start"


def read_table(sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary, line_count: int) -> Trace:
    columns = columns_of(sheet, request, vocabulary)
    if line_count * len(columns.keys() - FIELDS) > MAX_REQUESTS:
        raise KwotaError(f"{sheet.source}: a trace may have {MAX_REQUESTS:,} cells of resources at most; split it")
    table = _Table(sheet, columns, request, vocabulary)
    for line, record in sheet.records:
        table.add(line, record)
    return table.finish()


def priority_in(text: str, vocabulary: Vocabulary, decimal_commas: bool = False) -> int | str:
    """A number, or the name of a WorkloadPriorityClass."""
    if text in vocabulary.priority_classes:
        return text
    if not text[:1].isalpha():
        return cells.whole_number(text or "0", -(2**31), 2**31 - 1, decimal_commas)
    if vocabulary.is_open or as_name(text) in vocabulary.priority_classes:
        return as_name(text) or 0
    hint = suggestion(text, vocabulary.priority_classes)
    problem = f"{text[:40]!r} is neither a number nor a WorkloadPriorityClass in the manifests{hint}"
    raise ValueError(f"{problem}; --column priority= leaves priorities out")


class _Table:
    def __init__(self, sheet: Sheet, columns: dict[str, int], request: TraceRequest, vocabulary: Vocabulary) -> None:
        self._source, self._titles = sheet.source, sheet.titles
        self._columns, self._request, self._vocabulary = columns, request, vocabulary
        self._decimal_commas = sheet.delimiter == ";"
        self._units = {name: request.time_unit(name) or 1 for name in TIMES}
        self._selection = RowSelection(sheet.source, request.where, sheet.titles)
        self._remarks = Remarks(sheet.source, "row")
        self._width = len(sheet.titles)
        # Data frames write their index as a first column with no title.
        self._untitled = [position for position in range(1, self._width) if not sheet.titles[position]]
        self._shape_positions = [position for name, position in columns.items() if name not in _PER_JOB]
        self._shapes: dict[tuple[str, ...], tuple[JobShape, bool]] = {}  # and whether its pods became one
        self._rows: list[Row] = []
        self._first_awaited_in: dict[str, int] = {}  # a line, for each name in the column after
        self._clock = ""
        self._bare_times: set[str] = set()  # the fields that are numbers with no unit, in the first row
        self._line = 0
        self._record: list[str] = []

    def add(self, line: int, record: list[str]) -> None:
        self._line, self._record = line, record
        if len(record) != self._width or self._untitled:
            self._fit_to_titles(record)
        if not self._selection.keeps(record):
            return
        duration = self._read("duration", self._duration) if "duration" in self._columns else self._run_length()
        if duration is None:
            self._remarks.add("left out {} with no known run time, as of jobs that never ran or have not ended", line)
            return
        alike = tuple([record[position] for position in self._shape_positions])
        shape, is_one_pod = self._shapes.get(alike) or self._shapes.setdefault(alike, self._shape())
        if is_one_pod:
            self._remarks.add(ONE_POD, line)
        limit = self._read("limit", self._limit)
        user = self._read("user", sys.intern)
        after = self._read("after", self._after) if "after" in self._columns else ()
        name, submit = self._read("name", str) or f"line-{line}", self._read("submit", self._submit)
        if not self._rows:
            self._bare_times = {each for each in TIMES if self._read(each, cells.is_number)}
        self._rows.append(Row(name, submit, duration, limit, shape, user, after))

    def finish(self) -> Trace:
        self._check_awaited_names()
        rows, is_mapped, remarks = self._rows, self._request.is_mapped, []
        is_epoch = is_mapped and self._clock == _FROM_THE_START and min(row.submit for row in rows) > _YEAR_2001
        start = count_from_first(self._source, rows) if is_epoch or self._clock != _FROM_THE_START else None
        used = self._columns.values()
        if unused := [title for position, title in enumerate(self._titles) if title and position not in used]:
            why = "" if is_mapped else ", as no queue covers such a resource"
            remarks.append(f"left out column {some_of(unused, 10)}{why}")
        if is_epoch and start:
            remarks.append(f"submit is read as a time since 1970, which puts the first job on {start.date()}")
        if is_mapped and (bare := [each for each in TIMES if each in self._bare_times and not self._has_unit(each)]):
            remarks.append(f"read as seconds: {', '.join(bare)}. For minutes, say --unit time=m")
        if is_mapped and not self._request.amounts and any(shape.pods > 1 for shape, _ in self._shapes.values()):
            remarks.append("amounts are read as those of each pod. If they are the whole job's, say --amounts job")
        if rows and all(int(row.submit) in _SPREADSHEET_DAYS for row in rows) and any(row.submit % 1 for row in rows):
            remarks.append("column submit is read as seconds; if it holds dates, save them as 2025-03-31 14:05")
        notes = [*self._selection.notes(), *self._remarks.notes("line {}")]
        return Trace(rows, notes + [f"{self._source}: {remark}" for remark in remarks], start, is_mapped)

    def _fit_to_titles(self, record: list[str]) -> None:
        record += [""] * (self._width - len(record))
        for position in (*self._untitled, *range(self._width, len(record))):
            if record[position]:
                raise self._error(str(position + 1), f"{record[position][:40]!r} stands under no column title")

    def _has_unit(self, field: str) -> bool:
        return self._request.time_unit(field) is not None

    def _after(self, text: str) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(text.split()))
        for name in names:
            self._first_awaited_in.setdefault(name, self._line)
        return names

    def _check_awaited_names(self) -> None:
        known = {row.name for row in self._rows} if self._first_awaited_in else set()
        for name, line in self._first_awaited_in.items():
            if name not in known:
                self._line = line
                hint = "; put spaces between names, and no commas" if "," in name else ""
                raise self._error("after", f"no row is named {name[:60]!r}{hint}")

    def _read(self, field: str, parse: Callable[[str], T]) -> T:
        if field not in self._columns:
            return parse("")
        text = self._record[self._columns[field]]
        try:
            if not text and field in _NEVER_EMPTY:
                raise ValueError("it is empty")
            return parse(text)
        except ValueError as error:
            title = self._titles[self._columns[field]] if field in self._request.columns else field
            raise self._error(title, str(error)) from error

    def _error(self, column: str, problem: str) -> KwotaError:
        return KwotaError(f"{self._source}, line {self._line}, column {column}: {problem}")

    def _duration(self, text: str) -> float | None:
        if text.lower() in cells.UNKNOWN:
            return None
        return cells.seconds(text, self._decimal_commas, self._units["duration"])

    def _run_length(self) -> float | None:
        if any(self._read(field, str.lower) in cells.UNKNOWN for field in ("start", "end")):
            return None
        start, end = (self._read(field, partial(self._moment, field)) for field in ("start", "end"))
        return round(end - start, 6) if end >= start else None

    def _submit(self, text: str) -> float:
        return self._moment("submit", text)

    def _moment(self, field: str, text: str) -> float:
        moment, clock = cells.moment(text, self._decimal_commas, self._units[field]), _FROM_THE_START
        if isinstance(moment, datetime):
            clock = "a timestamp with a time zone" if moment.tzinfo else "a timestamp with no time zone"
            moment = epoch_seconds(moment)
        if self._clock not in ("", clock):
            raise ValueError(f"{text!r} is {clock}, but each row above has {self._clock}")
        self._clock = clock
        return moment

    def _limit(self, text: str) -> int | None:
        if text.lower() in cells.NO_LENGTH:
            return None
        return math.ceil(cells.seconds(text, self._decimal_commas, self._units["limit"])) or None

    def _shape(self) -> tuple[JobShape, bool]:
        commas, request = self._decimal_commas, self._request
        stated = []
        for name in self._columns:
            unit = cells.resource_unit(request.units[name]) if name in request.units and name not in FIELDS else None
            if name not in FIELDS and (
                amount := self._read(name, partial(cells.quantity, decimal_commas=commas, unit=unit))
            ):
                stated.append((name, amount))
        pods = written = self._read("pods", lambda text: cells.whole_number(text or "1", 1, MAX_PODS, commas))
        requests = tuple(stated)
        if request.amounts == "job":
            totals = {name: parse_quantity(amount) for name, amount in stated}
            pods, requests = self._read("pods", lambda _: shared_out(totals, written))
        priority = self._read("priority", lambda text: priority_in(text, self._vocabulary, commas))
        queue = request.queue or self._read("queue", str)
        return JobShape(self._read("namespace", str), queue, priority, pods, requests), pods != written
