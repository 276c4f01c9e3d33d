"""What a trace holds, whatever its format."""

from datetime import datetime

import msgspec

MAX_JOBS = 2_000_000
MAX_BYTES = 256 * 2**20
MAX_LINE_BYTES = 64 * 2**10
MAX_CELLS = 50_000_000
MAX_REQUESTS = 10_000_000  # cells in the columns of resources
MAX_PODS = 1_000_000
MAX_SECONDS = 100 * 365 * 86400


class JobShape(msgspec.Struct, frozen=True, gc=False):
    """What a job asks for, and where. Jobs that are alike share one."""

    namespace: str
    queue: str
    priority: int | str  # a name is a WorkloadPriorityClass, whose value may differ between set-ups
    pods: int
    requests: tuple[tuple[str, str], ...]


class Row(msgspec.Struct, gc=False):
    name: str
    submit: float
    duration: float
    limit: int | None
    shape: JobShape
    user: str = ""
    after: tuple[str, ...] = ()  # the names of the rows that must have succeeded


class Vocabulary(msgspec.Struct, frozen=True):
    """The names that the manifests give a trace to use."""

    local_queues: frozenset[tuple[str, str]] = frozenset()  # (namespace, name)
    resources: frozenset[str] = frozenset()
    priority_classes: frozenset[str] = frozenset()


class Trace(msgspec.Struct, frozen=True):
    rows: list[Row]
    notes: list[str] = []
    start: datetime | None = None  # the first timestamp, if it has any
