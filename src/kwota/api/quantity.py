"""Kubernetes quantities as exact integers: millicores for cpu, whole units for everything else."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float
ResourceList = dict[str, Quantity]
Amounts = dict[str, int]

_DECIMAL = {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
_BINARY = {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_UNITS: dict[str, int | Fraction] = {
    "": 1,
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 1000),
    **_DECIMAL,
    **_BINARY,
}
_SYNTAX = re.compile(r"([+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))(?:([eE][+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))")


@lru_cache(maxsize=4096)
def parse_quantity(quantity: Quantity) -> Fraction:
    """Raises ValueError for anything that is not a quantity."""
    found = _SYNTAX.fullmatch(str(quantity).strip())
    if not found:
        raise ValueError(f"{quantity!r} is not a quantity such as 2, 500m or 4Gi")
    number, exponent, unit = found.groups("")
    return Fraction(number + exponent) * _UNITS[unit]


def to_amount(resource: str, value: Fraction) -> int:
    return math.ceil(value * 1000 if resource == "cpu" else value)


def from_amount(resource: str, amount: int) -> Fraction:
    return Fraction(amount, 1000 if resource == "cpu" else 1)


@lru_cache(maxsize=4096)
def amount_of(resource: str, quantity: Quantity) -> int:
    return to_amount(resource, parse_quantity(quantity))


def amounts_of(resources: Mapping[str, Quantity]) -> Amounts:
    return {resource: amount_of(resource, quantity) for resource, quantity in resources.items()}


def is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


@lru_cache(maxsize=4096)
def format_amount(resource: str, amount: int) -> str:
    """The shortest exact spelling, with binary units for what is measured in bytes."""
    if resource == "cpu":
        if amount % 1000:
            return f"{amount}m"
        amount //= 1000
    # A device's memory is in bytes too, whatever its mapping calls it.
    in_bytes = is_in_bytes(resource) or amount % _BINARY["Mi"] == 0
    for units in (_BINARY, _DECIMAL) if in_bytes else (_DECIMAL,):
        for unit, size in reversed(units.items()):
            if amount and amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


def format_amounts(amounts: Mapping[str, int]) -> ResourceList:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}
