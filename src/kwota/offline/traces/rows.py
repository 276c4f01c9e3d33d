"""What a trace holds, whatever its format."""

from datetime import datetime

import msgspec

from kwota.api.annotations import Ends

MAX_JOBS = 2_000_000
MAX_BYTES = 256 * 2**20
MAX_LINE_BYTES = 64 * 2**10
MAX_CELLS = 50_000_000
MAX_REQUESTS = 10_000_000  # cells in the columns of resources
MAX_PODS = 1_000_000
MAX_SECONDS = 100 * 365 * 86400
GPU = "nvidia.com/gpu"

Requested = tuple[tuple[str, str], ...]  # resources and quantities


class JobShape(msgspec.Struct, frozen=True, gc=False):
    """What a job asks for, and where. Jobs that are alike share one."""

    namespace: str  # a reader leaves it empty if the trace does not say
    queue: str
    priority: int | str  # a name is a WorkloadPriorityClass, whose value may differ between set-ups
    pods: int
    requests: Requested


class Row(msgspec.Struct, gc=False):
    name: str
    submit: float
    duration: float
    limit: int | None
    shape: JobShape
    user: str = ""
    after: tuple[str, ...] = ()  # the names of the rows that must have succeeded
    ends: Ends = Ends.SUCCEEDED
    identity: str = ""  # of the real job, which two exports may both hold


class Vocabulary(msgspec.Struct, frozen=True):
    """The names that the manifests give a trace to use."""

    local_queues: frozenset[tuple[str, str]] = frozenset()  # (namespace, name)
    resources: frozenset[str] = frozenset()
    priority_classes: frozenset[str] = frozenset()
    uncharged: tuple[str, ...] = ()  # the prefixes of the resources that need no quota
    is_open: bool = False  # there are no manifests yet, so any name will do

    def allows(self, resource: str) -> bool:
        """Whether a job that requests it can start at all."""
        return self.is_open or resource in self.resources or resource.startswith(self.uncharged)

    def device(self, word: str) -> str | None:
        """The resource that a word such as `gpu` stands for."""
        covered = sorted(name for name in self.resources if name.rpartition("/")[2] == word)
        return GPU if word == "gpu" and (GPU in covered or not covered) else next(iter(covered), None)


class Trace(msgspec.Struct, frozen=True):
    rows: list[Row]
    notes: list[str] = []
    start: datetime | None = None  # the first timestamp, if it has any
    is_export: bool = False  # another program recorded it, with no regard for these queues
