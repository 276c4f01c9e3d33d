"""Delimited text, as programs and spreadsheets save it: where its header is, and the cells of its rows."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from kwota.errors import KwotaError
from kwota.offline.traces.rows import MAX_LINE_BYTES

_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_RULE = re.compile(r"-{2,}(?: +-{2,})+\s*")

Records = Iterator[tuple[int, list[str]]]  # each with the number of its line


class Sheet(NamedTuple):
    """`records` can be read once."""

    source: str
    header_line: int
    titles: list[str]
    delimiter: str
    records: Records


def open_sheet(
    source: str,
    lines: Iterator[str],
    titles: list[str] | None,
    is_header: Callable[[list[str]], bool],
    is_unquoted: Callable[[list[str]], bool],
) -> Sheet:
    """With no `titles`, the header is the first line that `is_header`, or else the widest.

    Under a header that `is_unquoted` and has bars, a quotation mark is a character like any other.
    """
    head = list(islice(lines, _TITLE_LINES))
    splits = [(number, mark, _split(line, mark)) for number, line in enumerate(head, 1) for mark in _DELIMITERS]
    widest = max(splits, key=lambda split: sum(map(bool, split[2])), default=(0, ",", []))
    if titles:
        number, delimiter = 0, next((mark for _, mark, found in splits if len(found) == len(titles)), widest[1])
    elif header := next((split for split in splits if is_header(split[2])), None):
        number, delimiter, titles = header
    elif any(map(_RULE.fullmatch, head)):
        raise KwotaError(f"{source}: its columns are padded, which cuts values short; run sacct with --parsable2")
    else:
        number, delimiter, titles = widest
    rest = chain(head[number:], lines)
    if delimiter == "|" and is_unquoted(titles) and not (number and '"' in head[number - 1]):
        records: Records = ((line, text.split("|")) for line, text in enumerate(rest, number + 1))
    else:
        records = _quoted(source, rest, delimiter, number)
    return Sheet(source, number, titles, delimiter, _filled(records, titles))


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])]


def _filled(records: Records, titles: list[str]) -> Records:
    """Without empty rows and comments, nor the header again, as in exports that were joined."""
    for line, cells in records:
        record = list(map(str.strip, cells))
        if any(record) and record != titles and not (record[0].startswith("#") and not any(record[1:])):
            yield line, record


def _quoted(source: str, lines: Iterator[str], delimiter: str, header_line: int) -> Records:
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
            yield line, record
            line, row_length = header_line + reader.line_num + 1, 0
    except csv.Error as error:
        raise KwotaError(f"{source}, line {line}: {error}; is a quotation mark left open?") from error
