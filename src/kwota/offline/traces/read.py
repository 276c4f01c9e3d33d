"""Opens a trace, holds it to the size limits, and tells its format."""

import gzip
import io
import json
import re
import sys
import zlib
from operator import attrgetter
from pathlib import Path

from kwota.documents import source_name
from kwota.errors import KwotaError
from kwota.offline.traces.fitting import fitted
from kwota.offline.traces.kubectl import read_dump
from kwota.offline.traces.layout import names_the_times
from kwota.offline.traces.merge import merged
from kwota.offline.traces.request import TraceRequest, TraceTable
from kwota.offline.traces.rows import MAX_BYTES, MAX_CELLS, MAX_JOBS, MAX_LINE_BYTES, Trace, Vocabulary
from kwota.offline.traces.sacct import is_sacct, read_sacct
from kwota.offline.traces.sheet import Sheet, open_sheet
from kwota.offline.traces.swf import read_swf
from kwota.offline.traces.table import read_table

_MAX_LINES = MAX_JOBS + 1000  # with room for a header and comments
_FRAME = "the frame"
_SNIFFED_BYTES = 4096
_DUMP_START = re.compile(r'\A\s*(?:\[\s*)?\{|^(?:- )?"?(?:apiVersion|kind|items)"?:', re.MULTILINE)
_SWF_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:;[^;\r\n]|\d+(?:[ \t]+-?[\d.]+){17})")


def read_traces(request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    """The jobs in order of arrival, and in file order at one instant."""
    if not request.sources and (flags := request.given()):
        raise KwotaError(f"{flags[0]} says how to read a trace, so it needs --trace")
    return merged([each if isinstance(each, Trace) else _read(each, request, vocabulary) for each in request.sources])


def _read(file: str | Path | TraceTable, request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    source, is_swf = _FRAME if isinstance(file, TraceTable) else source_name(str(file)), False
    if isinstance(file, TraceTable):
        sheet = Sheet(source, 1, file.titles, ",", enumerate(map(list, file.records), 2))
        trace = _read_sheet(sheet, request, vocabulary, len(file.records))
    else:
        content, suffixes = _content(file), Path(source.lower()).suffixes
        is_swf = ".swf" in suffixes or (".csv" not in suffixes and _SWF_START.match(content) is not None)
        try:
            trace = _read_text(source, content, is_swf, request, vocabulary)
        except UnicodeDecodeError as error:
            raise KwotaError(f"{source}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from error
    if not trace.rows:
        raise KwotaError("\n".join([f"{source}: the trace has no jobs", *trace.notes]))
    trace.rows.sort(key=attrgetter("submit"))
    # A log says how long each job really ran, so a limit that it overran was not enforced.
    overruns = request.overruns or ("extend" if is_swf or trace.is_export else "deactivate")
    return fitted(source, trace, vocabulary, request.queue, overruns)


def _read_text(source: str, content: bytes, is_swf: bool, request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    encoding = json.detect_encoding(content)  # PowerShell writes kubectl's output as UTF-16
    is_csv = ".csv" in Path(source.lower()).suffixes  # a job's name may look like a line of YAML
    if not is_csv and _DUMP_START.search(content[:_SNIFFED_BYTES].decode(encoding, "replace")):
        return read_dump(source, content.decode(encoding), request, vocabulary)
    line_count = _count_lines(source, content)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    if is_swf:
        request.allow_only(source, "an SWF trace", "--queue", "--overruns")
        return read_swf(source, lines)
    sheet = open_sheet(
        source,
        lines,
        request.titles if request.header else None,
        lambda titles: names_the_times(titles, request) or is_sacct(titles, request),
        lambda titles: is_sacct(titles, request),
    )
    return _read_sheet(sheet, request, vocabulary, line_count, content.count(sheet.delimiter.encode()))


def _read_sheet(sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary, line_count: int, marks: int = 0) -> Trace:
    if not any(sheet.titles):
        return Trace([])
    if max(marks, line_count * len(sheet.titles)) > MAX_CELLS:
        raise KwotaError(f"{sheet.source}: a trace may have {MAX_CELLS:,} cells at most; remove columns, or split it")
    if is_sacct(sheet.titles, request):
        return read_sacct(sheet, request, vocabulary)
    return read_table(sheet, request, vocabulary, line_count)


def _content(path: str | Path) -> bytes:
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with gzip.open(path) if Path(path).suffix.lower() == ".gz" else open(path, "rb") as file:
                content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise KwotaError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if len(content) > MAX_BYTES:
        raise KwotaError(f"{path}: a trace may be {MAX_BYTES >> 20} MiB at most, unpacked; split it")
    return content


def _count_lines(source: str, content: bytes) -> int:
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(content):
        last_break = max(content.rfind(b"\n", start, end), content.rfind(b"\r", start, end))
        if last_break < 0:
            number = _line_breaks(content[:start]) + 1
            raise KwotaError(f"{source}, line {number}: a line may be {MAX_LINE_BYTES >> 10} KiB at most")
        start = last_break + 1
    if (count := _line_breaks(content)) > _MAX_LINES:
        raise KwotaError(f"{source}: a trace may have {_MAX_LINES:,} lines at most; split it")
    return count


def _line_breaks(content: bytes) -> int:
    return max(content.count(end) if end in content else 0 for end in (b"\n", b"\r"))
