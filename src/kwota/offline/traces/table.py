"""CSV traces, as programs and spreadsheets save them."""

import csv
import difflib
import math
import re
import sys
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TypeVar

from kwota.api.quantity import parse_quantity
from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.rows import (
    MAX_CELLS,
    MAX_LINE_BYTES,
    MAX_PODS,
    MAX_REQUESTS,
    MAX_SECONDS,
    JobShape,
    Row,
    Trace,
    Vocabulary,
)
from kwota.offline.wording import some_of

T = TypeVar("T")

_REQUIRED = ("name", "queue", "submit", "duration")
_OPTIONAL = ("namespace", "limit", "priority", "pods", "user", "after")
_PER_JOB = ("name", "submit", "duration", "limit", "user", "after")
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_SHORT_FOR = {"mem": "memory", "ram": "memory", "cores": "cpu", "prio": "priority"}
_TITLE_LINES = 20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_START = 70 * MAX_SECONDS  # leaves a simulation its thousand years
_SPREADSHEET_DAYS = range(32_874, 54_789)  # 1990 to 2049, as a spreadsheet numbers them


def read_table(
    source: str, lines: Iterator[str], vocabulary: Vocabulary, line_count: int, count: Callable[[bytes], int]
) -> Trace:
    """`count` tells how often the whole file has a byte."""
    header_line, delimiter, titles = _find_header(source, lines)
    columns = _columns(f"{source}, line {header_line}", titles, vocabulary)
    if max(count(delimiter.encode()), line_count * len(titles)) > MAX_CELLS:
        raise KwotaError(f"{source}: a trace may have {MAX_CELLS:,} cells at most; remove columns, or split it")
    if line_count * len(columns.keys() - {*_REQUIRED, *_OPTIONAL}) > MAX_REQUESTS:
        raise KwotaError(f"{source}: a trace may have {MAX_REQUESTS:,} cells of resources at most; split it")
    table = _Table(source, titles, columns, vocabulary, decimal_commas=delimiter == ";")
    row_length = 0

    def bounded() -> Iterator[str]:
        """Quoted line breaks can make one row of any number of lines."""
        nonlocal row_length
        for text in lines:
            row_length += len(text.rstrip("\r\n")) or 1
            if row_length > MAX_LINE_BYTES:
                raise csv.Error(f"a row may be {MAX_LINE_BYTES >> 10} KiB at most")
            yield text

    reader = csv.reader(bounded(), delimiter=delimiter, skipinitialspace=True)
    line = header_line + 1
    try:
        for record in reader:
            table.add(line, [cell.strip() for cell in record])
            line, row_length = header_line + reader.line_num + 1, 0
    except csv.Error as error:
        raise KwotaError(f"{source}, line {line}: {error}; is a quotation mark left open?") from error
    rows, notes = table.finish(), []
    if unused := [title for position, title in enumerate(titles) if title and position not in columns.values()]:
        notes.append(f"{source}: left out column {some_of(unused, 10)}, as no queue covers such a resource")
    notes += (f"{source}: {doubt}" for doubt in _doubts(table.shapes.values(), vocabulary))
    if all(int(row.submit) in _SPREADSHEET_DAYS for row in rows) and any(row.submit % 1 for row in rows):
        notes.append(f"{source}: column submit is read as seconds; if it holds dates, save them as 2025-03-31 14:05")
    return Trace(rows, notes, table.start)


def _doubts(shapes: Collection[JobShape], vocabulary: Vocabulary) -> Iterator[str]:
    """Traces that are valid, but in which every job would seem to fit."""
    requests = [request for shape in shapes for request in shape.requests]
    if not requests and vocabulary.resources and "pods" not in vocabulary.resources:
        yield f"no job requests anything; add a column for {some_of(sorted(vocabulary.resources))}"
    if small := next((size for name, size in requests if name == "memory" and parse_quantity(size) < 2**20), None):
        yield f"column memory: {small} is read as bytes; give a unit, as in 16Gi"


def _find_header(source: str, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns, and the delimiter under which it does."""
    missing = list(_REQUIRED)
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for delimiter in ",;\t|":
            record = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            titles = [title.strip() for title in record]
            absent = [name for name in _REQUIRED if name not in map(str.lower, titles)]
            if not absent:
                return number, delimiter, titles
            missing = min(missing, absent, key=len)
    raise KwotaError(f"{source}: no column {', '.join(missing)}; a CSV trace's header needs {', '.join(_REQUIRED)}")


def _columns(place: str, titles: list[str], vocabulary: Vocabulary) -> dict[str, int]:
    known = {name.lower(): name for name in (*sorted(vocabulary.resources), *_STANDARD_RESOURCES)}
    known |= {name: name for name in _REQUIRED + _OPTIONAL}
    columns: dict[str, int] = {}
    for position, title in enumerate(titles):
        if not title:
            continue
        name = known.get(title.lower(), title)
        if name in columns:
            raise KwotaError(f"{place}, column {title}: it is there twice")
        if title.lower() in known or "/" in title or title.startswith("hugepages-"):
            columns[name] = position
        elif close := _resembling(title.lower(), known):
            raise KwotaError(f"{place}, column {title[:60]!r}: not known; did you mean {close}? Rename or remove it")
    return columns


def _resembling(title: str, known: Collection[str]) -> str | None:
    """A column that is nearly right must not be left out: without `gpus`, every job would seem to need none."""
    words = {_SHORT_FOR.get(word, word).removesuffix("s") for word in re.findall("[a-z]+", title)}
    wanted = [name for name in known if name not in (*_REQUIRED, "user", "after")]  # exports have user_id and the like
    named = [name for name in wanted if name.rpartition("/")[2].removesuffix("s") in words]
    return next(iter(named + difflib.get_close_matches(title, wanted, 1, 0.75)), None)


class _Table:
    def __init__(
        self, source: str, titles: list[str], columns: dict[str, int], vocabulary: Vocabulary, decimal_commas: bool
    ) -> None:
        self._source = source
        self._columns = columns
        self._vocabulary = vocabulary
        self._decimal_commas = decimal_commas
        self._width = len(titles)
        # Data frames write their index as a first column with no title.
        self._untitled = [position for position in range(1, self._width) if not titles[position]]
        self._shape_positions = [position for name, position in columns.items() if name not in _PER_JOB]
        self.shapes: dict[tuple[str, ...], JobShape] = {}
        self._rows: list[Row] = []
        self._first_awaited_in: dict[str, int] = {}  # a line, for each name in the column after
        self._clock = ""
        self.start: datetime | None = None
        self._line = 0
        self._record: list[str] = []

    def add(self, line: int, record: list[str]) -> None:
        if not any(record) or (record[0].startswith("#") and not any(record[1:])):
            return
        self._line, self._record = line, record
        record += [""] * (self._width - len(record))
        for position in (*self._untitled, *range(self._width, len(record))):
            if record[position]:
                raise self._error(str(position + 1), f"{record[position][:40]!r} stands under no column title")
        alike = tuple([record[position] for position in self._shape_positions])
        shape = self.shapes.get(alike) or self.shapes.setdefault(alike, self._shape())
        duration = self._read("duration", lambda text: cells.seconds(text, self._decimal_commas))
        limit = self._read("limit", self._limit)
        user, after = self._read("user", sys.intern), self._read("after", self._after)
        name, submit = self._read("name", str), self._read("submit", self._submit)
        self._rows.append(Row(name, submit, duration, limit, shape, user, after))

    def finish(self) -> list[Row]:
        self._check_awaited_names()
        if self._clock.startswith("a timestamp"):
            start = min(row.submit for row in self._rows)
            self.start = _EPOCH + timedelta(seconds=min(max(start, 0), _LATEST_START))
            for row in self._rows:
                row.submit = round(row.submit - start, 6)
                if row.submit > MAX_SECONDS:
                    problem = f"job {row.name[:60]!r} comes more than 100 years after the first"
                    raise KwotaError(f"{self._source}, column submit: {problem}")
        return self._rows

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

    def _read(self, column: str, parse: Callable[[str], T]) -> T:
        text = self._record[self._columns[column]] if column in self._columns else ""
        if not text and column in _REQUIRED:
            raise self._error(column, "it is empty")
        try:
            return parse(text)
        except ValueError as error:
            raise self._error(column, str(error)) from error

    def _error(self, column: str, problem: str) -> KwotaError:
        return KwotaError(f"{self._source}, line {self._line}, column {column}: {problem}")

    def _submit(self, text: str) -> float:
        moment = cells.moment(text, self._decimal_commas)
        clock = "a time from the start"
        if isinstance(moment, datetime):
            clock = "a timestamp with a time zone" if moment.tzinfo else "a timestamp with no time zone"
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if self._clock not in ("", clock):
            raise ValueError(f"{text!r} is {clock}, but each row above has {self._clock}")
        self._clock = clock
        return moment

    def _limit(self, text: str) -> int | None:
        if not text:
            return None
        limit = cells.seconds(text, self._decimal_commas)
        return math.ceil(limit) or None

    def _shape(self) -> JobShape:
        queue = self._read("queue", str)
        requests = [
            (name, self._read(name, lambda text: cells.quantity(text, self._decimal_commas)))
            for name in self._columns
            if name not in _REQUIRED + _OPTIONAL
        ]
        return JobShape(
            namespace=self._read("namespace", lambda text: text or self._home_of(queue)),
            queue=queue,
            priority=self._read("priority", self._priority),
            pods=self._read("pods", lambda text: cells.whole_number(text or "1", 1, MAX_PODS, self._decimal_commas)),
            requests=tuple((name, amount) for name, amount in requests if amount),
        )

    def _home_of(self, queue: str) -> str:
        homes = sorted(namespace for namespace, name in self._vocabulary.local_queues if name == queue)
        if not homes or "default" in homes:
            return "default"
        if len(homes) > 1:
            raise ValueError(f"say which LocalQueue {queue!r} is meant: there is one in {' and in '.join(homes)}")
        return homes[0]

    def _priority(self, text: str) -> int | str:
        if text in self._vocabulary.priority_classes:
            return text
        if text[:1].isalpha():
            raise ValueError(f"{text[:40]!r} is neither a number nor a WorkloadPriorityClass in the manifests")
        return cells.whole_number(text or "0", -(2**31), 2**31 - 1, self._decimal_commas)
