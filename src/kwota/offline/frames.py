"""Data frames, to and from. narwhals spares Kwota both pandas and Polars."""

import importlib
import math
from collections.abc import Iterator
from datetime import date, timedelta
from types import ModuleType
from typing import Any

import msgspec

from kwota.errors import KwotaError
from kwota.offline.traces.request import TraceTable
from kwota.offline.traces.rows import MAX_CELLS, MAX_JOBS


def table_of(frame: object) -> TraceTable:
    """Its cells as a CSV file would have them, so that both are read by the same rules."""
    narwhals = _imported("narwhals.stable.v1", "Kwota's extra [frames]")
    try:
        table = narwhals.from_native(frame)
    except (TypeError, ValueError) as error:
        raise KwotaError(f"trace: neither a file nor a pandas or Polars frame: {error!s:.200}") from None
    if isinstance(table, narwhals.LazyFrame):
        table = table.collect()
    if len(table) > MAX_JOBS or len(table) * len(table.columns) > MAX_CELLS:
        raise KwotaError(f"the frame: a trace may have {MAX_JOBS:,} rows and {MAX_CELLS:,} cells at most")
    columns = [list(_cells(table.get_column(title))) for title in table.columns]
    return TraceTable([str(title).strip() for title in table.columns], list(map(list, zip(*columns, strict=True))))


def frame_of(records: list[dict[str, Any]], library: str) -> Any:
    """Nested fields become columns such as `wait_p95`."""
    narwhals, backend = _imported("narwhals.stable.v1", "Kwota's extra [frames]"), _imported(library, library)
    rows = [dict(_flat(msgspec.to_builtins(record), "")) for record in records]
    titles = dict.fromkeys(title for row in rows for title in row)
    # A queue with no waits has null where the others have several fields.
    wanted = [title for title in titles if not _is_only_a_parent(title, titles, rows)]
    return narwhals.from_dict(
        {title: _alike([row.get(title) for row in rows]) for title in wanted}, backend=backend
    ).to_native()


def _imported(module: str, source: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise KwotaError(f"a data frame needs {module.partition('.')[0]}: install {source}") from None


def _cells(column: Any) -> Iterator[str]:
    for value, is_null in zip(column.to_list(), column.is_null().to_list(), strict=True):
        yield "" if is_null else _text(value)


def _text(value: object) -> str:
    match value:
        case float():
            return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
        case timedelta():
            return f"{value.total_seconds():f}s"
        case date():
            return value.isoformat()
        case list() | tuple():
            return " ".join(map(_text, value))
    return str(value).strip()


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value


def _is_only_a_parent(title: str, titles: dict[str, None], rows: list[dict[str, Any]]) -> bool:
    return any(other.startswith(f"{title}_") for other in titles) and all(row.get(title) is None for row in rows)


def _alike(values: list[Any]) -> list[Any]:
    """Polars wants one type in a column, and a time may be the int 0."""
    if any(isinstance(value, float) for value in values):
        return [None if value is None else float(value) for value in values]
    return values
