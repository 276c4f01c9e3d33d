"""JSON merge patches that touch only what has changed."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from kwota.api.meta import Condition, Conditions, Object, with_condition
from kwota.api.unstructured import Doc, merge_patch


def difference(before: msgspec.Struct, after: msgspec.Struct) -> Doc:
    return merge_patch(msgspec.to_builtins(before), msgspec.to_builtins(after))


def if_unchanged(obj: Object, **fields: Doc) -> Doc:
    """A patch that fails with `Conflict` if anyone has changed the object since this version."""
    return fields | {"metadata": fields.get("metadata", {}) | {"resourceVersion": obj.metadata.resource_version}}


def denied(conditions: Conditions, kind: str, reason: str, message: str) -> Conditions:
    """The conditions with this one false; the same tuple if that changes nothing."""
    now = datetime.now(UTC).replace(microsecond=0)
    condition = Condition(type=kind, status="False", reason=reason, message=message, last_transition_time=now)
    return with_condition(conditions, condition)


def with_finalizers(obj: Object, finalizers: Iterable[str]) -> Doc:
    return if_unchanged(obj, metadata={"finalizers": list(finalizers) or None})
