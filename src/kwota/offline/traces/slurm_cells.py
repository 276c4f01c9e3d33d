"""The values in sacct's output. Each reader raises ValueError, saying what it expects."""

import re
from datetime import datetime
from fractions import Fraction

from kwota.offline.traces import cells
from kwota.offline.traces.shapes import epoch_seconds

_SIZE = re.compile(r"(\d{1,20}(?:[.,]\d{1,20})?)([kmgtp]?)")
_MINUTES = re.compile(r"(\d+-)?(\d+):([0-5]\d(?:\.\d+)?)")
_GRES = re.compile(r"(?:gres[/:])?([a-z][^:=]*(?::[^:=]+?)??)[:=](\d+[kmgtp]?)")
_NO_RESOURCES = ("billing", "energy", "gres/gpumem", "gres/gpuutil")  # they measure, and are not held
NODES = "node"


def length(text: str, unit: float = 1) -> float | None:
    """[DD-[HH:]]MM:SS, or a bare number of `unit`. None if there is none."""
    if text.lower() in cells.NO_LENGTH:
        return None
    if short := _MINUTES.fullmatch(text):
        days, minutes, rest = short.groups("0")
        return cells.seconds(str((int(days.rstrip("-")) * 1440 + int(minutes)) * 60 + float(rest)))
    return cells.seconds(text, unit=unit)


def date(text: str) -> float | None:
    """In seconds since 1970, as which sacct may print it too."""
    if text.lower() in cells.UNKNOWN:
        return None
    try:
        moment = cells.moment(text.upper())
        if isinstance(moment, datetime) or text.isdecimal():
            return epoch_seconds(moment) if isinstance(moment, datetime) else moment or None
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a date such as 2025-03-31T14:05:00; set SLURM_TIME_FORMAT=standard")


def size(text: str, bare: str = "") -> Fraction:
    """Slurm's prefixes are powers of 1024, for counts too. `bare` is that of a number with none."""
    if not (found := _SIZE.fullmatch(text.lower() or "0")):
        raise ValueError(f"{text[:40]!r} is not an amount such as 8 or 64G")
    prefix = found[2] or bare
    return Fraction(found[1].replace(",", ".")) * (1 << 10 * ("kmgtp".index(prefix) + 1) if prefix else 1)


def trackable(text: str) -> dict[str, Fraction]:
    """A list such as `cpu=8,gres/gpu:a100=4,mem=64G`. Typed devices add up to their untyped name, if that is absent."""
    amounts = {}
    for part in filter(None, text.lower().split(",")):
        name, equals, amount = part.strip().partition("=")
        if not equals:
            raise ValueError(f"{text[:60]!r} is not a list such as cpu=8,gres/gpu=4,mem=64G")
        if name not in _NO_RESOURCES:
            amounts[name] = size(amount, "m") if name == "mem" else Fraction(round(size(amount)))
    return _with_untyped(amounts)


def generic(text: str) -> dict[str, Fraction]:
    """The column AllocGRES or ReqGRES of Slurm before 20.11, such as `gpu:a100:4`."""
    found = (_GRES.fullmatch(part.strip().removeprefix("per_node:")) for part in text.lower().split(","))
    return _with_untyped({f"gres/{each[1]}": size(each[2]) for each in found if each})


def memory(text: str, nodes: Fraction, cpus: Fraction) -> Fraction:
    """ReqMem is the whole job's, or before Slurm 21.08 that of each node (4Gn) or CPU (4Gc)."""
    text = text.lower().removesuffix("?")
    return size(text.rstrip("nc"), "m") * {"n": nodes, "c": cpus}.get(text[-1:], 1)


def _with_untyped(amounts: dict[str, Fraction]) -> dict[str, Fraction]:
    sums: dict[str, Fraction] = {}
    for name, amount in amounts.items():
        if name.startswith("gres/") and ":" in name and (untyped := name.partition(":")[0]) not in amounts:
            sums[untyped] = sums.get(untyped, Fraction()) + amount
    return amounts | sums
