"""JSON merge patches that touch only what has changed."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from kwota.api.meta import Condition, Conditions, Object, with_condition

Patch = dict[str, Any]


def difference(before: msgspec.Struct, after: msgspec.Struct) -> Patch:
    return _difference(msgspec.to_builtins(before), msgspec.to_builtins(after))


def _difference(before: Patch, after: Patch) -> Patch:
    patch: Patch = dict.fromkeys(before.keys() - after.keys())
    for name, value in after.items():
        old = before.get(name)
        if old != value:
            patch[name] = _difference(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch


def if_unchanged(obj: Object, **fields: Patch) -> Patch:
    """A patch that fails with `Conflict` if anyone has changed the object since this version."""
    return fields | {"metadata": fields.get("metadata", {}) | {"resourceVersion": obj.metadata.resource_version}}


def denied(conditions: Conditions, kind: str, reason: str, message: str) -> Conditions:
    """The conditions with this one false; the same tuple if that changes nothing."""
    now = datetime.now(UTC).replace(microsecond=0)
    condition = Condition(type=kind, status="False", reason=reason, message=message, last_transition_time=now)
    return with_condition(conditions, condition)


def with_finalizers(obj: Object, finalizers: Iterable[str]) -> Patch:
    return if_unchanged(obj, metadata={"finalizers": list(finalizers) or None})
