"""The value in one cell of a table. Each reader raises ValueError, saying what to write instead."""

import math
import re
from datetime import datetime
from fractions import Fraction

from kwota.api.annotations import length_of
from kwota.api.quantity import parse_quantity
from kwota.offline.traces.rows import MAX_SECONDS

_MOST = 2**63 - 1
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_SPACED = re.compile(r"\d{1,3}(?:[\s'\u2019]\d{3})+(?:[.,]\d+)?")
_GROUPED = {
    ",": re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"),
    ".": re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"),
}
_DECIMAL_COMMA = re.compile(r"\d+,\d+(?:[eE][+-]?\d+|[A-Za-z]*)")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_ISO_DURATION = re.compile(r"P(?:([\d.]+D))?(?:T((?:[\d.]+[HMS])+))?")
_LONE_DIGIT = re.compile(r"(?<=[- ])\d(?=[- :]|$)")  # spreadsheets drop the zero of 09:00
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?|\d{8}T")
_OTHER_DATE = re.compile(r"\d\.\d\d?\.\d+ +\d+:|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
_TIME_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "millisecond": "ms"}
# How programs spell a value that they do not have.
UNKNOWN = frozenset(("", "-", "none", "unknown", "invalid", "null", "nan", "nat", "na", "n/a", "<na>"))
NO_LENGTH = UNKNOWN | {"unlimited", "infinite", "inf", "partition_limit"}


def plain(text: str, decimal_commas: bool) -> str:
    """A number as a spreadsheet shows it, respelt with a decimal point and no grouping. Other text is left alone.

    `decimal_commas` says that the file comes from a region where 1.234 may well mean 1234.
    """
    text = text.replace("\N{MINUS SIGN}", "-")
    if _SPACED.fullmatch(text):
        return re.sub(r"[^\d.]", "", text.replace(",", "."))
    for mark, grouped in _GROUPED.items():
        if not grouped.fullmatch(text):
            continue
        whole = text.replace(mark, "")
        if text.count(mark) > 1 or not whole.isdigit():
            return whole.replace(",", ".")
        if mark == "," or decimal_commas:
            fraction = text.replace(",", ".")
            clear = f"{float(fraction):g}" if fraction.endswith("0") else f"{fraction}0"
            raise ValueError(f"{text!r} could mean {whole} or {fraction}; write {whole} or {clear}")
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def time_unit(text: str) -> float:
    """In seconds."""
    word = text.strip()
    word = _TIME_WORDS.get(word.removesuffix("s"), word)
    try:
        length = 1e-9 if word == "ns" else seconds(word if word[:1].isdigit() else f"1{word}")
    except ValueError:
        length = 0
    if not length or not word:
        raise ValueError(f"{text[:40]!r} is not a unit of time such as ms, s, m, h or d")
    return length


def resource_unit(text: str) -> Fraction:
    word = re.sub(r"(?<=[kKMGTP])B$|(?<=i)B$", "", text.strip()).replace("milli", "m")
    try:
        size = parse_quantity(f"1{word}" if word[:1].isalpha() else word)
    except ValueError:
        size = Fraction()
    if size <= 0:
        raise ValueError(f"{text[:40]!r} is not a unit such as Mi, Gi, m (thousandths) or 0.01")
    return size


def seconds(text: str, decimal_commas: bool = False, unit: float = 1) -> float:
    """`unit` is that of a bare number."""
    is_simple = text.isdecimal() or (not decimal_commas and text.replace(".", "", 1).isdecimal())
    value = float(text) * unit if is_simple else _length(plain(text, decimal_commas), unit)
    if not 0 <= value <= MAX_SECONDS:
        hint = "; if it is not in seconds, give a --unit, as in time=ms" if value > 0 and unit == 1 else ""
        raise ValueError(f"{text[:40]!r} is not between 0 seconds and 100 years{hint}")
    return value


def _length(text: str, unit: float) -> float:
    if _NUMBER.fullmatch(text):
        return float(text) * unit
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = map(float, clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    iso = _ISO_DURATION.fullmatch(text)
    try:
        spelt = "".join(iso.groups("")).lower() if iso else re.sub(r"(?<![\d.])\s+|\s+(?![\d.])", "", text)
        return length_of(spelt).total_seconds()
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time such as 90 (seconds), 1h30m or 01:30:00") from None


def moment(text: str, decimal_commas: bool = False, unit: float = 1) -> float | datetime:
    """Seconds from the start, or a timestamp."""
    if text.isdecimal() or not (_DATE.match(text) or "/" in text or _OTHER_DATE.search(text)):
        return seconds(text, decimal_commas, unit)
    try:
        return datetime.fromisoformat(_LONE_DIGIT.sub(r"0\g<0>", text.replace("/", "-")).replace(" UTC", "Z"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not an ISO 8601 timestamp such as 2025-03-31T14:05:00Z") from None


def whole_number(text: str, least: int, most: int, decimal_commas: bool = False) -> int:
    spelt = plain(text, decimal_commas)
    if not (_NUMBER.fullmatch(spelt) and float(spelt).is_integer() and least <= float(spelt) <= most):
        raise ValueError(f"{text[:40]!r} is not a whole number from {least:,} to {most:,}")
    return int(float(spelt))


def quantity(text: str, decimal_commas: bool = False, unit: Fraction | None = None) -> str | None:
    """None for a request of nothing. `unit` is that of a bare number."""
    spelt = re.sub(r"\s+(?=[A-Za-z]+$)", "", plain(text[:100], decimal_commas)) or "0"
    amount = parse_quantity(spelt)
    if amount < 0:
        raise ValueError(f"{text!r} is negative")
    if not amount:
        return None
    return spelling(amount * unit) if unit and is_number(spelt) else spelt


def spelling(amount: Fraction) -> str:
    """As a quantity, to a millionth."""
    if amount > _MOST:
        raise ValueError(f"a request may be {_MOST:,} at most")
    whole, millionths = divmod(math.ceil(amount * 10**6), 10**6)
    return f"{whole}.{millionths:06}".rstrip("0") if millionths else str(whole)
