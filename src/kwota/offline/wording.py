"""Amounts, times and lists as people read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kwota.api.quantity import is_in_bytes

ENDLESS = "endless"

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


class DisplayUnit(NamedTuple):
    label: str
    size: int  # in the engine's amounts


def unit_of(resource: str) -> DisplayUnit:
    if is_in_bytes(resource):
        return DisplayUnit(f"{resource} (GiB)", 2**30)
    return DisplayUnit(resource, 1000 if resource == "cpu" else 1)


def span(seconds: float) -> str:
    """In its two largest units, such as 1d21h or 4m5s."""
    if seconds == math.inf:
        return ENDLESS
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for position, (unit, size) in enumerate(_TIME_UNITS[:-1]):
        if whole >= size:
            next_unit, next_size = _TIME_UNITS[position + 1]
            rest = whole % size // next_size
            return f"{whole // size}{unit}" + (f"{rest}{next_unit}" if rest else "")
    raise AssertionError(seconds)


def figure(value: float) -> str:
    if value == math.inf:
        return ENDLESS
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}"


def amount_text(amount: float) -> str:
    """With every digit, where `figure` rounds."""
    return f"{amount:,.6f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
