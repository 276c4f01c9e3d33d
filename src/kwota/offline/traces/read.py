"""Opens a trace, holds it to the size limits, and tells its format."""

import gzip
import io
import re
import sys
import zlib
from operator import attrgetter
from pathlib import Path

from kwota.documents import source_name
from kwota.errors import KwotaError
from kwota.offline.traces.merge import merged
from kwota.offline.traces.request import TraceRequest
from kwota.offline.traces.rows import MAX_BYTES, MAX_JOBS, MAX_LINE_BYTES, Trace, Vocabulary
from kwota.offline.traces.swf import read_swf
from kwota.offline.traces.table import read_table

_MAX_LINES = MAX_JOBS + 1000  # with room for a header and comments
_SWF_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:;[^;\r\n]|\d+(?:[ \t]+-?[\d.]+){17})")


def read_traces(request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    sources = request.sources
    return merged(
        [each if isinstance(each, Trace) else read_trace(each, vocabulary, request.queue) for each in sources]
    )


def read_trace(path: str | Path, vocabulary: Vocabulary, queue: str | None = None) -> Trace:
    """The jobs in order of arrival, and in file order at one instant. `queue` takes the jobs of an SWF file."""
    content = _content(path)
    source = source_name(str(path))
    line_count = _count_lines(source, content)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    suffixes = Path(source.lower()).suffixes
    try:
        if ".swf" in suffixes or (".csv" not in suffixes and _SWF_START.match(content)):
            trace = read_swf(source, lines, vocabulary, queue)
        elif queue:
            raise KwotaError(f"{source}: --queue is for SWF traces; a CSV trace names each job's queue")
        else:
            trace = read_table(source, lines, vocabulary, line_count, content.count)
    except UnicodeDecodeError as error:
        raise KwotaError(f"{source}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from error
    if not trace.rows:
        raise KwotaError(f"{source}: the trace has no jobs")
    trace.rows.sort(key=attrgetter("submit"))
    return trace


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
