"""The flags that would read a table, guessed from its titles and first rows, for the message that refuses it."""

import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice

from kwota.api.names import plain
from kwota.api.quantity import parse_quantity
from kwota.offline.traces import cells
from kwota.offline.traces.fitting import as_name
from kwota.offline.traces.request import TIMES, TraceRequest
from kwota.offline.traces.rows import Vocabulary
from kwota.offline.traces.sheet import Sheet

_SAMPLED_ROWS = 500
_MOST_COLUMNS = 200
# For each field, the words that its title may have, the likeliest first. A title is matched as lower_case_words.
_TITLES = {
    "name": ("name", "job_?name", "job_?id", "id", "job", "(pod|task|instance)_(name|id|sn)"),
    "queue": (r"(.*_)?(queue|vc|account|team|project|partition|tenant|organization|org|group)(_name|_id)?",),
    "submit": (r"(.*_)?(submit|submitted|submission|arrival|arrive|creation|created|create|queued|enqueue)(_.*)?",),
    "duration": (
        r"(.*_)?(duration|run_?time|elapsed)(_.*)?",
        r"(exec|execution|wall)_?time(_.*)?",
        r"((run|wall)_)?(hours|hrs|minutes|mins|seconds|secs)",
    ),
    "start": (r"(.*_)?(start|started|scheduled|begin|launch)(_.*)?",),
    "end": (r"(.*_)?(end|ended|finish|finished|deletion|completion|completed|stop)(_.*)?",),
    "limit": (r"(.*_)?(time_?limit|limit_time|wall_?time_req[a-z]*)(_.*)?",),
    "user": (r"(user|owner)_?(name|id)?",),
    "pods": (r"((num|n)_?)?(node|pod|worker|inst|instance|replica)s?(_?(num|count))?",),
}
_COUNT_OF = r"((num|n|req|requested|plan|alloc|total)_?)?({})s?(_?(num|count|request|requested|req|alloc|{}))?"
_RESOURCE_TITLES = {
    "gpu": (_COUNT_OF.format("gpu", "total"), _COUNT_OF.format("gpu", "milli")),
    "cpu": (_COUNT_OF.format("cpu|core", "milli|cores"),),
    "memory": (_COUNT_OF.format("mem|memory|ram", "[kmg]i?b|bytes"),),
}
_TIME_UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), "m"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("d", "day", "days"), "d"),
}
_SIZE_UNITS = {"milli": "m", "kb": "Ki", "kib": "Ki", "mb": "Mi", "mib": "Mi", "gb": "Gi", "gib": "Gi", "bytes": "1"}


def proposal(sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary) -> str:
    """It uses up rows of the sheet."""
    if any(_is_time(title) for title in sheet.titles[1:]):
        example = "JobID,Account,Submit,Elapsed,AllocTRES" if sheet.delimiter == "|" else "name,submit,duration"
        return f"It seems to have no header. Give the titles of its columns in order, as in --header {example}"
    guess = _Guess(sheet, request, vocabulary)
    flags = plain(shlex.join(guess.flags()))
    titles = ", ".join(plain(title[:60]) for title in sheet.titles[:30] if title)
    lines = [f"It has {titles}.", *(["These flags may read it:", f"  {flags}"] if flags else ())]
    return "\n".join([*lines, *guess.advice()])


def _is_time(text: str) -> bool:
    try:
        cells.moment(text)
    except ValueError:
        return cells.is_number(text)  # it may be in a small unit
    return bool(text)


def _number(text: str) -> float | None:
    """As a spreadsheet may show it."""
    try:
        text = cells.plain(text, decimal_commas=False)
    except ValueError:
        return None
    return float(text) if cells.is_number(text) else None


def _is_quantity(text: str) -> bool:
    try:
        cells.quantity(text)
    except ValueError:
        return False
    return True


class _Guess:
    def __init__(self, sheet: Sheet, request: TraceRequest, vocabulary: Vocabulary) -> None:
        self._request, self._vocabulary = request, vocabulary
        sample = [record for _, record in islice(sheet.records, _SAMPLED_ROWS)]
        self._values = {
            title: [row[n] for row in sample if n < len(row) and row[n].lower() not in cells.UNKNOWN]
            for n, title in enumerate(sheet.titles[:_MOST_COLUMNS])
            if title
        }
        self._titles: dict[str, str] = {}  # by field
        queues = {name for _, name in vocabulary.local_queues}
        if not request.queue:
            self._find("queue", (".*",), lambda value: as_name(value) in queues)
        for field, patterns in _TITLES.items():
            is_needless = (field == "queue" and not vocabulary.is_open and len(queues) == 1) or (
                field in ("start", "end") and "duration" in self._titles
            )
            if not is_needless and not (field == "queue" and request.queue):
                self._find(field, patterns, _is_time if field in TIMES else _is_quantity if field == "pods" else bool)
        if vocabulary.is_open and not request.queue and "user" in self._titles:
            self._titles.setdefault("queue", self._titles["user"])
        for word, patterns in _RESOURCE_TITLES.items():
            if vocabulary.allows(resource := vocabulary.device(word) or word):
                self._find(resource, patterns, _is_quantity)

    def flags(self) -> Iterator[str]:
        request, titles = self._request, self._titles
        for field, title in titles.items():
            if field not in request.columns and title.lower() != field:
                yield from ("--column", f"{field}={title}")
        for field in titles:
            if field not in request.units and not (field in TIMES and request.time_unit(field)):
                yield from ("--unit", f"{field}={unit}") if (unit := self._unit(field)) else ()
        if "pods" in titles and not request.amounts:
            yield from ("--amounts", "job" if self._grows_with_pods() else "pod")
        if self._needs_a_queue():
            yield from ("--queue", min((name for _, name in self._vocabulary.local_queues), default="main"))

    def advice(self) -> Iterator[str]:
        titles = self._titles
        if "submit" not in titles:
            yield "Say when each job came with --column submit=TITLE."
        if "duration" not in titles and not {"start", "end"} <= titles.keys():
            yield "Say how long it ran with --column duration=TITLE, or with --column start=TITLE --column end=TITLE."
        if self._needs_a_queue():
            yield "That sends every job to one queue. If a column names the queues, say --column queue=TITLE instead."
        if any(self._numbers(each) and not self._unit(each) and not self._request.time_unit(each) for each in TIMES):
            yield "Times that are bare numbers count as seconds. For minutes, add --unit time=m."

    def _needs_a_queue(self) -> bool:
        return "queue" not in self._titles and not self._request.queue and len(self._vocabulary.local_queues) != 1

    def _find(self, field: str, patterns: tuple[str, ...], fits: Callable[[str], bool]) -> None:
        stated = self._request.columns.get(field, field)
        if own := next((title for title in self._values if title.lower() == stated.lower()), None):
            self._titles[field] = own
        for pattern in patterns if field not in self._request.columns else ():
            for title, values in self._values.items():
                is_free = title not in self._titles.values() or field == "user"
                if field in self._titles or not is_free or not re.fullmatch(pattern, _words(title)):
                    continue
                if 2 * sum(map(fits, values)) > len(values) or (not values and field in TIMES):
                    self._titles[field] = title

    def _numbers(self, field: str) -> list[float]:
        """Empty unless most cells are numbers. A stray cell is named once the table is read."""
        values = self._values.get(self._titles.get(field, ""), [])
        numbers = [number for value in values if (number := _number(value)) is not None]
        return numbers if 2 * len(numbers) > len(values) else []

    def _unit(self, field: str) -> str | None:
        numbers, last_word = self._numbers(field), _words(self._titles[field]).rpartition("_")[2]
        if not numbers or field in _TITLES.keys() - TIMES:
            return None
        if field in TIMES:  # a date since 1970 has 10 digits in seconds
            by_digits = {13: "ms", 16: "us", 19: "ns"}.get(len(f"{min(numbers):.0f}"))
            return _TIME_UNITS.get(last_word, by_digits)
        if field == "memory" and last_word not in _SIZE_UNITS and max(numbers) < parse_quantity("8Mi"):
            return "Gi" if max(numbers) <= 4096 else "Mi"
        return _SIZE_UNITS.get(last_word)

    def _grows_with_pods(self) -> bool:
        """Whether jobs of many pods ask for more than any job of one pod, as they do if amounts are the whole job's."""
        pods = self._numbers("pods")
        for field in self._titles.keys() - _TITLES.keys():
            if len(amounts := self._numbers(field)) == len(pods):
                jobs = list(zip(amounts, pods, strict=True))
                alone = [amount for amount, count in jobs if count <= 1]
                together = [amount for amount, count in jobs if count > 1]
                if max(together, default=0) > max(alone, default=0):
                    return True
        return False


def _words(title: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", title[:100]).lower()))
