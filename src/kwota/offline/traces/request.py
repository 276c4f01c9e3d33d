"""Which traces to read, and how: what the trace flags say."""

from dataclasses import dataclass
from pathlib import Path

from kwota.offline.traces.rows import Trace


@dataclass(frozen=True)
class TraceRequest:
    """It can be pickled. A source is a file, or jobs that have been read already."""

    sources: tuple[str | Path | Trace, ...] = ()
    queue: str | None = None
