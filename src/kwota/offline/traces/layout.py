"""Which column of a table holds which field of a job."""

import difflib
import re
from collections.abc import Collection

from kwota.errors import KwotaError
from kwota.offline.traces.filters import position_of
from kwota.offline.traces.proposal import proposal
from kwota.offline.traces.request import FIELDS, STANDARD_RESOURCES, TraceRequest, is_resource
from kwota.offline.traces.rows import Vocabulary
from kwota.offline.traces.sheet import Sheet

_RUN = ("start", "end")
_EASILY_MISSPELT = ("namespace", "limit", "priority", "pods")  # not `user`: exports have user_id and the like
_SHORT_FOR = {"mem": "memory", "ram": "memory", "cores": "cpu", "prio": "priority"}


def names_the_times(titles: list[str], request: TraceRequest) -> bool:
    """Whether these titles say when a job came and how long it ran."""
    lowered = {title.lower() for title in titles if title}
    return not _missing_times([name for name in FIELDS if request.columns.get(name, name).lower() in lowered])


def columns_of(sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary) -> dict[str, int]:
    """The position of each field that the table has: where a flag says, or else under its own name."""
    source, titles = sheet.source, sheet.titles
    place = f"{source}, line {sheet.header_line}"
    known = {name.lower(): name for name in (*sorted(vocabulary.resources), *STANDARD_RESOURCES, *FIELDS)}
    columns = {name: position_of(source, "--column", title, titles) for name, title in request.columns.items() if title}
    has_own_duration = "duration" in map(str.lower, titles) and "duration" not in request.columns
    has_duration = "duration" in columns or (has_own_duration and "end" not in columns)
    passed_over = {*request.columns, *(_RUN if has_duration else ("duration",))}
    for position, title in enumerate(titles):
        name = known.get(title.lower(), title)
        if name in passed_over or not (title.lower() in known or is_resource(title)):
            continue
        if name in columns:
            raise KwotaError(f"{place}, column {title}: it is there twice")
        if position not in columns.values() or not is_resource(name):
            columns[name] = position

    missing = _missing_times(columns)
    if "queue" not in columns and not request.queue and len(vocabulary.local_queues) != 1:
        missing.append("queue")
    if missing:
        raise KwotaError(f"{source}: no column {', '.join(missing)}. {proposal(sheet, request, vocabulary)}")

    suspects = vocabulary.resources if request.is_mapped else {*known.values()} - {*FIELDS} | {*_EASILY_MISSPELT}
    wanted = sorted(suspects - columns.keys() - request.columns.keys())
    for position, title in enumerate(titles):
        if title and position not in columns.values() and (close := _resembling(title.lower(), wanted)):
            ways = f"Say --column {close}={title[:60]}, or leave it out with --column {close}="
            raise KwotaError(f"{place}, column {title[:60]!r}: not known; did you mean {close}? {ways}")
    if stray := [name for name in request.units if name not in columns and name != "time"]:
        raise KwotaError(f"{source}: --unit {stray[0]}: no column holds that; name one with --column {stray[0]}=TITLE")
    return columns


def _missing_times(fields: Collection[str]) -> list[str]:
    missing = [] if "submit" in fields else ["submit"]
    if "duration" not in fields and not all(name in fields for name in _RUN):
        missing.append("duration")
    return missing


def _resembling(title: str, wanted: Collection[str]) -> str | None:
    """A column that is nearly right must not be left out: without `gpus`, every job would seem to need none."""
    words = {_SHORT_FOR.get(word, word).removesuffix("s") for word in re.findall("[a-z]+", title)}
    named = [name for name in wanted if name.rpartition("/")[2].removesuffix("s") in words]
    return next(iter(named + difflib.get_close_matches(title, wanted, 1, 0.75)), None)
