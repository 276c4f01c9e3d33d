"""What a job's life cycle or an admission check tells the engine, which alone writes a Workload's status.

`workload` is a Workload's key. A report that is already true of the Workload changes nothing, and one that a
failed write loses is simply made again.
"""

from typing import Literal

import msgspec

from kwota.api.workload import PodSetUpdate, ReclaimablePod


class _Report(msgspec.Struct, frozen=True):
    workload: str


class JobFinished(_Report, frozen=True):
    """With `stopped`, an eviction that is under way is over too, and nothing is left to requeue."""

    reason: str
    message: str
    stopped: bool = False


class JobStopped(_Report, frozen=True):
    """The job of an evicted Workload is suspended and its pods are gone."""


class StartRefused(_Report, frozen=True):
    """The API server refused the write that starts the job."""

    message: str


class PodsLarger(_Report, frozen=True):
    """The admission does not pay for the annotation `kwota/pod-requests`. Such pods may be `running` already."""

    running: bool


class JobOnHold(_Report, frozen=True):
    """The job has no pods and wants none for now, or wants them again."""

    held: bool


class PodsReadiness(_Report, frozen=True):
    ready: bool


class PodsReclaimed(_Report, frozen=True):
    """How many of each pod set's `spec` count the job does not need. It falls if the job starts over."""

    pods: tuple[ReclaimablePod, ...]


class JobCondition(_Report, frozen=True):
    """A condition that only some kinds of job keep, such as WaitingForReplacementPods."""

    type: str
    holds: bool
    reason: str
    message: str


class Answer(msgspec.Struct, frozen=True):
    """What an admission check says of a Workload."""

    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    message: str
    requeue_after_seconds: int | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class CheckAnswered(_Report, frozen=True):
    """From a check that Kwota runs itself. It counts only while the check and the Workload are as they were seen."""

    check: str
    answer: Answer
    seen_state: str
    seen_admitted: bool


class _DispatchReport(_Report, frozen=True):
    """From MultiKueue. It counts only while the Workload's `dispatch_of` is still this one."""

    dispatch: str


class WorkersNominated(_DispatchReport, frozen=True):
    workers: tuple[str, ...]


class WorkerChosen(_DispatchReport, frozen=True):
    """That worker has admitted it, which passes the check."""

    check: str
    worker: str


class DispatchFailed(_DispatchReport, frozen=True):
    """It is to be evicted and dispatched again or, `for_good`, deactivated."""

    check: str
    message: str
    for_good: bool = False


class WorkerLeft(_DispatchReport, frozen=True):
    """Nothing of it is on its worker any more, or that worker is lost. So its quota may go."""


DispatchReport = WorkersNominated | WorkerChosen | DispatchFailed | WorkerLeft

Report = (
    JobFinished
    | JobStopped
    | StartRefused
    | JobOnHold
    | PodsReadiness
    | PodsReclaimed
    | PodsLarger
    | JobCondition
    | CheckAnswered
    | DispatchReport
)
