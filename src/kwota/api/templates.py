"""Comparing pod templates, whose spelling changes when a typed client reads and writes them."""

from typing import Any

from kwota.api.quantity import parse_quantity

# What Kueue's typed schema fills in when it stores a template.
_SCHEMA_DEFAULTS = (("protocol", "TCP"), ("divisor", "0"))


def mean_the_same(one: Any, other: Any, field: str = "") -> bool:
    """For two templates, or two values of the named field of one. Raises ValueError on a malformed quantity."""
    return bool(one == other or _meaning(one, field) == _meaning(other, field))


def _meaning(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_meaning(item, "") for item in value] or None
    if not isinstance(value, dict):
        return value or None
    if field in ("requests", "limits", "overhead"):
        return {resource: parse_quantity(str(quantity)) for resource, quantity in value.items()} or None
    if field in ("nodeSelector", "labels"):  # an empty value still counts
        return value or None
    meanings = ((key, _meaning(item, key)) for key, item in value.items() if (key, item) not in _SCHEMA_DEFAULTS)
    return {key: meaning for key, meaning in meanings if meaning is not None} or None
