"""Tables and objects, printed as kubectl prints them so that scripts can read them."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import yaml

from kwota.api.names import plain
from kwota.api.unstructured import Doc
from kwota.cli.options import DryRunMode, Format
from kwota.documents import Dumper

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}
# Below so many seconds, the units to show.
_PRECISION = (
    (2 * 60, "s"),
    (10 * 60, "ms"),
    (3 * 3600, "m"),
    (8 * 3600, "hm"),
    (2 * 86400, "h"),
    (8 * 86400, "dh"),
    (2 * 365 * 86400, "d"),
    (8 * 365 * 86400, "yd"),
)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[plain(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(map(str.ljust, line, widths)).rstrip())


def print_sentences(sentences: Iterable[str], *, beside_data: bool = True) -> None:
    """Beside data, which a script may read, they go to standard error."""
    for sentence in sentences:
        print(plain(sentence), file=sys.stderr if beside_data else sys.stdout)


def span(length: timedelta) -> str:
    seconds = max(0, int(length.total_seconds()))
    parts = []
    for unit in next((units for limit, units in _PRECISION if seconds < limit), "y"):
        count, seconds = divmod(seconds, _UNITS[unit])
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts) or "0s"


def age(obj: Doc) -> str:
    return span(datetime.now(UTC) - datetime.fromisoformat(obj["metadata"]["creationTimestamp"]))


def type_name(api_version: str, kind: str) -> str:
    return f"{kind.lower()}.{api_version.rpartition('/')[0]}".rstrip(".")


def reference(obj: Doc) -> str:
    return f"{type_name(obj['apiVersion'], obj['kind'])}/{obj['metadata']['name']}"


def print_objects(objects: list[Doc], form: Format) -> None:
    if form is Format.NAME:
        sys.stdout.writelines(f"{reference(obj)}\n" for obj in objects)
    else:
        print_data({"apiVersion": "v1", "kind": "List", "items": list(map(_tidy, objects))}, form)


def print_data(data: object, form: Format) -> None:
    if form is Format.JSON:
        print(json.dumps(data, indent=4))
    else:
        yaml.dump(data, sys.stdout, Dumper=Dumper)


def print_change(obj: Doc, done: str, form: Format | None, rehearsal: DryRunMode) -> None:
    if form is None:
        note = {DryRunMode.NONE: "", DryRunMode.CLIENT: " (client dry run)", DryRunMode.SERVER: " (server dry run)"}
        print(f"{reference(obj)} {done}{note[rehearsal]}")
    elif form is Format.NAME:
        print(reference(obj))
    else:
        print_data(_tidy(obj), form)


def _tidy(obj: Doc) -> Doc:
    return obj | {"metadata": {name: part for name, part in obj["metadata"].items() if name != "managedFields"}}
