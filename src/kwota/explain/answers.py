"""What `kwota explain` says. Encoded as they are, these are its JSON output."""

from datetime import datetime
from typing import Literal

import msgspec

from kwota.api.worker_notes import WorkerNote

State = Literal["unsubmitted", "unqueued", "pending", "reserved", "starting", "running", "stopping", "finished"]


class _Answer(msgspec.Struct, kw_only=True, rename="camel"):
    pass


class Peer(_Answer, kw_only=True):
    """Another job. `workload` is None for the sum of those that the user may not see."""

    job: str
    workload: str | None
    cluster_queue: str
    priority: int | None
    count: int | msgspec.UnsetType = msgspec.UNSET  # of the jobs in a sum, where that is known

    @property
    def job_count(self) -> int:
        return 1 if self.count is msgspec.UNSET else self.count


class Holder(Peer, kw_only=True):
    amount: str
    ends_by: datetime | None


class Shortfall(_Answer, kw_only=True):
    pod_set: str
    flavor: str
    resource: str
    requested: str
    available: str
    missing: str
    maximum: str  # if nobody else used any
    holder_count: int
    holders: list[Holder]  # the largest


class Cause(_Answer, kw_only=False):
    code: str
    summary: str
    details: list[str] = []
    remedies: list[str] = []
    shortfalls: list[Shortfall] = []


class Estimate(_Answer, kw_only=True):
    start: datetime | None = None
    reason: str  # why the start is unknown, or what it rests on
    preempts: list[Peer] = []


class Explanation(_Answer, kw_only=True):
    job: str
    state: State
    cause: Cause
    estimate: Estimate | None = None  # None if there is no start to wait for
    workload: str | None = None
    local_queue: str | None = None
    cluster_queue: str | None = None
    priority: int | None = None
    created: datetime | None = None
    position: int | None = None  # in its ClusterQueue, from 1
    ahead: list[Peer] = []  # the first few
    notes: list[str] = []
    worker: str | None = None  # that MultiKueue has sent it to
    worker_notes: list[WorkerNote] = []
