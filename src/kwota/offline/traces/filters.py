"""`--where`: the rows of a table to keep."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from kwota.api.names import suggestion
from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.shapes import epoch_seconds
from kwota.offline.wording import some_of

_FILTER = re.compile(r"([^<>=!]+)(==|!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class RowFilter:
    """`team=a,b` and `team!=a,b` compare text in any letter case. `gpus>0` and the like compare numbers or times."""

    def __init__(self, text: str) -> None:
        if not (found := _FILTER.fullmatch(text)):
            raise KwotaError(f"--where {text[:60]!r}: write a column and a test, as in team=a,b or 'gpus>0'")
        self.title, self._sign, value = (part.strip() for part in found.groups())
        self._values = {_spelling(each) for each in value.split(",")}
        self.unseen = set() if self._sign in _ORDERS else set(self._values)  # values that no row has had
        self._bound = _magnitude(value)
        if self._sign in _ORDERS and self._bound is None:
            raise KwotaError(f"--where {text[:60]!r}: {value[:40]!r} is neither a number nor a time")

    def keeps(self, cell: str) -> bool:
        if self._sign not in _ORDERS:
            self.unseen.discard(_spelling(cell))
            return (_spelling(cell) in self._values) != (self._sign == "!=")
        value = _magnitude(cell)
        return value is not None and self._bound is not None and _ORDERS[self._sign](value, self._bound)


class RowSelection:
    """The filters of one table, and how many rows they have turned away."""

    def __init__(self, source: str, where: Iterable[str], titles: Sequence[str]) -> None:
        self._filters = [(position_of(source, "--where", each.title, titles), each) for each in map(RowFilter, where)]
        self._source, self._refused = source, 0

    def keeps(self, record: Sequence[str]) -> bool:
        if self._filters and False in [each.keeps(record[position]) for position, each in self._filters]:
            self._refused += 1
            return False
        return True

    def notes(self) -> Iterator[str]:
        if self._filters:
            yield f"{self._source}: --where left out {self._refused:,} of its rows"
        for _, each in self._filters:
            if unseen := sorted(each.unseen - {""}):
                yield f"{self._source}: --where: no row has {some_of(unseen, 10)} in column {each.title}"


def position_of(source: str, flag: str, title: str, titles: Sequence[str]) -> int:
    """Of the column that a flag names, in any letter case."""
    if title in titles:
        return titles.index(title)
    if title.lower() in (lowered := [each.lower() for each in titles]):
        return lowered.index(title.lower())
    known = [each[:60] for each in titles if each]
    raise KwotaError(
        f"{source}: {flag}: no column {title[:60]!r}{suggestion(title, known)}; it has {some_of(known, 30)}"
    )


def _spelling(text: str) -> str:
    """Data frames write 4.0 for 4, and a queue for the team a_b is called a-b."""
    text = text.strip().lower().replace("_", "-")
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _magnitude(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        pass
    try:
        value = cells.moment(text)
    except ValueError:
        return None
    return epoch_seconds(value) if isinstance(value, datetime) else value
