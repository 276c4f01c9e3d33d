"""Reading and editing objects as plain JSON, so that fields unknown to Kwota survive. Edits copy; nothing mutates."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kwota.api.meta import ObjectMeta

Doc = dict[str, Any]
Path = tuple[str | int, ...]

_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)


def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    for step in path:
        if value is None:
            break
        value = value[step] if isinstance(step, int) else value.get(step)
    return default if value is None else value


def put(doc: Doc, path: Path, value: Any) -> Doc:
    """A copy with the value at `path`. None or an empty collection removes the field."""
    edited: Doc = _put(doc, path, None if value in ({}, []) else value)
    return edited


def _put(parent: Any, path: Path, value: Any) -> Any:
    step, old = path[0], dig(parent, path[0])
    new = _put(old, path[1:], value) if len(path) > 1 else value
    if new is old:
        return parent
    if isinstance(step, int):
        return [*parent[:step], new, *parent[step + 1 :]]
    if new is None:
        return {key: kept for key, kept in parent.items() if key != step}
    return {**(parent or {}), step: new}


def merge_patch(old: Doc, new: Doc) -> Doc:
    """The JSON merge patch (RFC 7386) that turns `old` into `new`."""
    patch: Doc = {key: None for key in old if key not in new}
    for key, value in new.items():
        before = old.get(key)
        if before is not value and before != value:
            patch[key] = merge_patch(before, value) if isinstance(before, dict) and isinstance(value, dict) else value
    return patch


def patched(doc: Doc, patch: Doc) -> Doc:
    result = dict(doc)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = patched(doc[key] if isinstance(doc.get(key), dict) else {}, value)
        else:
            result[key] = value
    return result


def metadata_of(doc: Doc) -> ObjectMeta:
    return msgspec.convert(doc.get("metadata") or {}, ObjectMeta)


def labels_of(doc: Doc) -> dict[str, str]:
    labels: dict[str, str] = dig(doc, "metadata", "labels", default={})
    return labels


def annotations_of(doc: Doc) -> dict[str, str]:
    annotations: dict[str, str] = dig(doc, "metadata", "annotations", default={})
    return annotations


def true_condition(doc: Doc, *types: str) -> Doc | None:
    """The first condition in the object's status that has one of these types and holds."""
    conditions: list[Doc] = dig(doc, "status", "conditions", default=[])
    return next((c for c in conditions if c.get("type") in types and c.get("status") == "True"), None)


def parts_of(value: object, path: str) -> Iterator[tuple[str, Doc]]:
    """Each mapping in a job of any shape, with its path, down to its pod specs but not inside them."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from parts_of(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        yield path, value
        for name, item in () if "containers" in value else value.items():
            yield from parts_of(item, f"{path}.{name}")


def parse_bool(text: str) -> bool | None:
    return _BOOLEANS.get(text)


def parse_count(text: str) -> int | None:
    """A positive 32-bit number, or None."""
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) and 0 < int(text) < 2**31 else None


def path_text(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
