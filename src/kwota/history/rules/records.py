"""What is kept of a job. These are stored as JSON, so a new field needs a default.

Times are whole seconds since 1970, as Kubernetes' own are. An interval includes its start and not its end.
"""

from enum import StrEnum

import msgspec

FOREVER = 2**62  # the end of what has not ended
DAY = 86400

Holdings = dict[str, dict[str, int]]  # amounts, by flavor and resource


class Mutable(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    """Edited in place."""


class Immutable(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Never edited."""


class RecordedState(StrEnum):
    WAITING = "Waiting"
    HELD = "Held"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"


class RecordedUser(Immutable, frozen=True):
    """Nobody's, if the name is empty. Anybody could have written an `unverified` one."""

    name: str = ""
    unverified: bool = False


class HeldSize(Mutable):
    """What a Workload holds from `start` until its next size."""

    start: int
    holdings: Holdings


class Eviction(Mutable):
    at: int
    reason: str
    preemptor: str = ""  # a Workload's UID


class Reservation(Mutable):
    """One stay of a Workload in a ClusterQueue's quota."""

    stamp: int  # the time on its condition, which tells it from the next
    cluster_queue: str
    sizes: list[HeldSize]
    end: int = FOREVER
    admitted: int | None = None
    eviction: Eviction | None = None
    pods: int = 1
    worker: str = ""  # that MultiKueue sent it to

    @property
    def start(self) -> int:
        return self.sizes[0].start


class WaitCause(Immutable, frozen=True):
    reason: str
    message: str


class JobWait(Mutable):
    """A time without quota. While `held`, the job would not have started however much was free."""

    start: int
    local_queue: str
    end: int = FOREVER
    held: bool = False
    causes: list[WaitCause] = []


class Track(Mutable):
    """One Workload's part in its job's life."""

    name: str
    chain: str  # the slices of an elastic job share it
    created: int
    changed: int  # nothing that is learnt later is dated before this
    reservations: list[Reservation] = []
    waits: list[JobWait] = []
    end: int = FOREVER
    outcome: RecordedState | None = None
    reason: str = ""
    evictions: dict[str, int] = {}  # by reason, as its status counts them
    ran: int = 0  # the seconds of its earlier runs, as its status counts them


class JobRecord(Mutable):
    namespace: str
    name: str = ""
    kind: str = ""
    user: RecordedUser = RecordedUser()
    local_queue: str = ""
    priority: int = 0
    tracks: dict[str, Track] = {}  # by the Workload's UID

    @property
    def submitted(self) -> int:
        return min(track.created for track in self.tracks.values())

    @property
    def end(self) -> int:
        return max(track.end for track in self.tracks.values())


class Gap(Immutable, frozen=True):
    """A time of which the records may lack something."""

    start: int
    end: int
    reason: str


def day_of(moment: int) -> int:
    """The midnight, in UTC, with which its day begins."""
    return moment - moment % DAY
