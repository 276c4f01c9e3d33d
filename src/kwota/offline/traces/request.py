"""Which traces to read, and how: what the trace flags say."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from kwota.api.names import suggestion
from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.filters import RowFilter
from kwota.offline.traces.rows import Trace

AmountsPer = Literal["pod", "job"]
Overruns = Literal["deactivate", "extend"]

TIMES = ("submit", "duration", "start", "end", "limit")
FIELDS = ("name", "queue", "namespace", "priority", "pods", "user", "after", *TIMES)
STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_ALL_TIMES = "time"


@dataclass(frozen=True)
class TraceTable:
    """A table that is in memory already, with its cells as text."""

    titles: list[str]
    records: list[list[str]]


@dataclass(frozen=True)
class TraceRequest:
    """It can be pickled. The fields have the names of the flags."""

    sources: tuple[str | Path | TraceTable | Trace, ...] = ()
    queue: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # a title for each field, or "" to leave the field out
    units: Mapping[str, str] = field(default_factory=dict)
    amounts: AmountsPer | None = None
    where: tuple[str, ...] = ()
    header: str | None = None
    overruns: Overruns | None = None

    def __post_init__(self) -> None:
        _check_fields("--column", self.columns, FIELDS)
        _check_fields("--unit", self.units, (*TIMES, _ALL_TIMES))
        for name, unit in self.units.items():
            try:
                (cells.resource_unit if is_resource(name) else cells.time_unit)(unit)
            except ValueError as error:
                raise KwotaError(f"--unit {name}: {error}") from None
        for flag, value, choices in (("--amounts", self.amounts, AmountsPer), ("--overruns", self.overruns, Overruns)):
            if value is not None and value not in get_args(choices):
                raise KwotaError(f"{flag}: {value!r} is neither {' nor '.join(get_args(choices))}")
        for text in self.where:
            RowFilter(text)

    @property
    def titles(self) -> list[str]:
        """Those of --header. sacct's --format may give each a width."""
        return [re.sub(r"%-?\d+$", "", title.strip()) for title in re.split("[,|]", self.header or "")]

    @property
    def is_mapped(self) -> bool:
        """Whether it describes another program's table, and not one that was written for Kwota."""
        return any(self.columns.values()) or bool(self.header)

    def time_unit(self, name: str) -> float | None:
        unit = self.units.get(name) or self.units.get(_ALL_TIMES)
        return cells.time_unit(unit) if unit else None

    def given(self) -> list[str]:
        """The flags that it was made with, besides --trace."""
        flags = {"--queue": self.queue, "--column": self.columns, "--unit": self.units, "--amounts": self.amounts}
        flags |= {"--where": " ".join(self.where), "--header": self.header, "--overruns": self.overruns}
        return [flag for flag, value in flags.items() if value]

    def allow_only(self, source: str, what: str, *flags: str) -> None:
        if stray := [flag for flag in self.given() if flag not in flags]:
            raise KwotaError(f"{source}: {what} takes no {' or '.join(stray)}")


def is_resource(name: str) -> bool:
    return name in STANDARD_RESOURCES or "/" in name or name.startswith("hugepages-")


def _check_fields(flag: str, names: Iterable[str], known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known and not is_resource(name):
            hint = suggestion(name, (*known, *STANDARD_RESOURCES))
            choices = f"{', '.join(known)}, or a resource such as cpu or nvidia.com/gpu"
            raise KwotaError(f"{flag} {name[:60]!r}: not a field{hint}. Left of the = stands {choices}")
