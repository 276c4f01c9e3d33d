"""Why a Workload waits. Its condition, the metrics, `kwota explain` and the dashboard are all rendered from these.

A message holds no amount that changes with usage, so that it stays true without being written again.
"""

from datetime import datetime
from enum import Enum, auto
from typing import ClassVar, NamedTuple

import msgspec

from kwota.api import stored_messages
from kwota.api.policy_accounts import PolicyAccount
from kwota.api.quantity import format_amount
from kwota.api.queue_policy import Budget
from kwota.api.selectors import LabelSelector
from kwota.api.status import Withheld
from kwota.api.workload import Workload

ADMISSION_REFUSED = "AdmissionRefused"  # a code with no Blocker: only the controller hears what the API server refuses
AT_LIMIT, EXCEEDS_LIMIT, EXCEEDS_RUN_TIME = "AtLimit", "ExceedsLimit", "ExceedsRunTime"
EXCEEDS_BUDGET, BUDGET_NEEDS_TIME_LIMIT = "ExceedsBudget", "BudgetNeedsTimeLimit"
# The codes that last until somebody acts: to mend a mistake, or to lift a stop.
MISTAKES = (
    ADMISSION_REFUSED,
    "ClusterQueueInactive",
    "ClusterQueueMissing",
    "DependencyCycle",
    "InvalidPods",
    "LocalQueueInactive",
    "LocalQueueMissing",
    "NamespaceSelector",
    "UncountedDevices",
    "Unhandled",
)
STOPS = ("ClusterQueueStopped", "Deactivated", "LocalQueueStopped")


class Blocker(msgspec.Struct, frozen=True, gc=False):
    """One reason why a Workload has no quota."""

    @property
    def code(self) -> str:
        """Its name in the metrics. `kwota explain` uses it too, or one that says more."""
        return type(self).__name__

    @property
    def reason(self) -> str:
        """Of the QuotaReserved condition."""
        return "Pending"

    @property
    def message(self) -> str:
        """Of that condition. Empty if the Workload's conditions already say why, and are best left as they are."""
        return ""


class NotPending(Blocker, frozen=True):
    """The Workload, or its job, asks not to be queued for now. `detail` is the eviction's message, or the gates."""

    why: Withheld
    detail: str = ""

    _CODES: ClassVar[dict[Withheld, str]] = {
        Withheld.DEACTIVATED: "Deactivated",
        Withheld.DELETING: "Deleting",
        Withheld.REPLACING_PODS: "ReplacementPods",
        Withheld.ON_HOLD: "OnHold",
        Withheld.GATED: "AdmissionGated",
    }

    @property
    def code(self) -> str:
        return self._CODES[self.why]

    @property
    def reason(self) -> str:
        return "AdmissionGated" if self.why is Withheld.GATED else "Pending"

    @property
    def message(self) -> str:
        return f"Admission is gated by: {self.detail}" if self.why is Withheld.GATED else self.detail


class QueueClosed(Blocker, frozen=True):
    """Nothing is admitted through the LocalQueue or ClusterQueue of this name."""

    name: str

    @property
    def reason(self) -> str:
        return "Inadmissible"


class LocalQueueMissing(QueueClosed, frozen=True):
    """`name` is empty if the Workload names none."""

    @property
    def message(self) -> str:
        return f"LocalQueue {self.name} doesn't exist" if self.name else "The workload names no LocalQueue"


class LocalQueueInactive(QueueClosed, frozen=True):
    """It is being deleted, has a bad setting or is stopped."""

    deleting: bool
    bad_setting: str
    stop_policy: str

    @property
    def code(self) -> str:
        if self.deleting:
            return "LocalQueueMissing"
        return "LocalQueueInactive" if self.bad_setting else "LocalQueueStopped"

    @property
    def message(self) -> str:
        return f"LocalQueue {self.name} is inactive"


class ClusterQueueMissing(QueueClosed, frozen=True):
    """The LocalQueue names one that does not exist."""

    @property
    def message(self) -> str:
        return f"ClusterQueue {self.name} doesn't exist"


class Inactivity(NamedTuple):
    """Why a ClusterQueue admits nothing: the reason of its Active condition, and words that follow its name."""

    reason: str
    predicate: str


class ClusterQueueInactive(QueueClosed, frozen=True):
    """Its Active condition is false."""

    why: Inactivity
    stop_policy: str

    @property
    def code(self) -> str:
        return "ClusterQueueStopped" if self.why.reason == "Stopped" else "ClusterQueueInactive"

    @property
    def message(self) -> str:
        return f"ClusterQueue {self.name} is inactive"


class BackOff(Blocker, frozen=True):
    """It was evicted, and is requeued at this time."""

    until: datetime


class NamespaceSelector(Blocker, frozen=True):
    """Its ClusterQueue does not serve its namespace. `labels` is None if the namespace is unknown."""

    cluster_queue: str
    selector: LabelSelector | None
    labels: dict[str, str] | None

    @property
    def message(self) -> str:
        return stored_messages.NAMESPACE_MISMATCH


class InvalidPods(Blocker, frozen=True):
    """Its pods could not be created as they are."""

    problem: str

    @property
    def message(self) -> str:
        return self.problem


class UncountedDevices(Blocker, frozen=True):
    """Nothing tells what its devices would cost. `depends_on` are the kinds of object that the verdict rests on."""

    problem: str
    remedy: str
    depends_on: tuple[str, ...]

    @property
    def reason(self) -> str:
        return "Inadmissible"

    @property
    def message(self) -> str:
        return self.problem


class Unhandled(Blocker, frozen=True):
    """Kwota failed on this Workload. It is left alone until it changes, and others go on."""

    error: str

    @property
    def reason(self) -> str:
        return "Inadmissible"

    @property
    def message(self) -> str:
        return f"Kwota cannot handle this workload: {self.error}"


class PolicyBlocker(Blocker, frozen=True):
    """A policy's own words for a hold or a veto. They are all that conditions, metrics and `kwota explain` need.

    At `until`, the engine asks the policy again.
    """

    cause: str  # its code, such as BudgetSpent
    text: str  # a clause with no capital and no full stop
    remedy: str = ""  # a sentence
    until: datetime | None = None
    figures: str = ""  # what `kwota explain` says instead of `text`, with the numbers that change as others run

    @property
    def code(self) -> str:
        return self.cause

    @property
    def message(self) -> str:
        return self.text


class LimitBlocker(PolicyBlocker, frozen=True, kw_only=True):
    """It waits for the end of other jobs of this account."""

    account: PolicyAccount


class UncoveredBlocker(PolicyBlocker, frozen=True, kw_only=True):
    """Under this strict budget, the jobs of its account would have to end early to leave it enough hours."""

    budget: Budget


class ReachesIntoWindow(PolicyBlocker, frozen=True, kw_only=True):
    """A window leaves it too little quota from the time that `begins` on, and its time limit reaches past that."""

    begins: datetime


class ExclusionKind(Enum):
    """Why a flavor is no option, however much room it has."""

    NOT_COVERED = auto()  # the queue has no quota for the resource in any flavor
    TAINT = auto()
    NODE_AFFINITY = auto()
    TOPOLOGY = auto()
    RUNS_ELSEWHERE = auto()  # the elastic job that would grow runs on another
    UNPLACEABLE = auto()  # its topology request suits no flavor


class Exclusion(NamedTuple):
    """A flavor that some pods cannot use. `flavor` is empty if that goes for all."""

    kind: ExclusionKind
    flavor: str
    text: str


class Shortage(NamedTuple):
    """A resource of which a flavor has too little left."""

    flavor: str
    resource: str
    requested: int
    max_capacity: int

    @property
    def exceeds_capacity(self) -> bool:
        return self.requested > self.max_capacity

    @property
    def text(self) -> str:
        asked = f"{self.resource} in flavor {self.flavor}, {format_amount(self.resource, self.requested)} requested"
        if self.exceeds_capacity:
            capacity = format_amount(self.resource, self.max_capacity)
            return f"insufficient quota for {asked} {stored_messages.OVER_CAPACITY} ({capacity})"
        return f"{stored_messages.LACKS_UNUSED_QUOTA} for {asked}"


class Obstacle(NamedTuple):
    """Why a pod set gets none of the flavors of one resource group."""

    pod_set: str
    exclusions: tuple[Exclusion, ...]
    shortages: tuple[Shortage, ...]
    without_nodes: tuple[str, ...]  # for each flavor whose nodes lack room, the words that say so

    @property
    def text(self) -> str:
        causes = [each.text for each in self.exclusions] + [each.text for each in self.shortages]
        return f"couldn't assign flavors to pod set {self.pod_set}: {', '.join([*causes, *self.without_nodes])}"


class Promise(NamedTuple):
    """A backfill reservation. `start` is None if it waits for a job that has no limit."""

    workload: Workload
    start: datetime | None
    victims: tuple[str, ...]  # their keys, if it waits for their protection to end and not for jobs' limits

    @property
    def text(self) -> str:
        if self.start is None:
            return "it has a reservation with no time, since it waits for a job that has no limit"
        when = self.start.isoformat().replace("+00:00", "Z")
        if self.victims:  # a stored message, whichever policy protects them
            return f"it can preempt at {when}, when its victims have had their minimum run time"
        return f"it has a reservation to start by {when}"


class NoFit(Blocker, frozen=True):
    """It lacks quota, a flavor that suits it, or room on nodes."""

    obstacles: tuple[Obstacle, ...]
    promise: Promise | None

    @property
    def message(self) -> str:
        causes = "; ".join([obstacle.text for obstacle in self.obstacles])
        return f"{causes}; {self.promise.text}" if self.promise else causes


class WouldDelayReservation(Blocker, frozen=True):
    """It fits, but another Workload has been promised a start that needs the room."""

    promise: Promise

    @property
    def message(self) -> str:
        return "starting now would delay a workload that has a reservation"


class Behind(Blocker, frozen=True):
    """It fits, but its queue is strict, and `head` must start first."""

    cluster_queue: str
    head: Workload

    @property
    def message(self) -> str:
        return f"waiting behind an earlier workload in StrictFIFO ClusterQueue {self.cluster_queue}"


class EvictedJobsStopping(Blocker, frozen=True):
    """It fits once Workloads that are already releasing their quota have done so."""

    @property
    def message(self) -> str:
        return "waiting for evicted workloads to stop and free their quota"


class WouldBePreempted(Blocker, frozen=True):
    """It fits, but a preempted Workload that is still stopping would take the room as soon as it was back in line."""

    by: Workload

    @property
    def message(self) -> str:
        return "waiting for an evicted workload to stop, which would otherwise preempt this one at once"


class AdmissionBlocked(Blocker, frozen=True):
    """It fits, but under `blockAdmission` some admitted Workload's pods are not ready."""

    @property
    def reason(self) -> str:
        return "Waiting"

    @property
    def message(self) -> str:
        return "waiting for all admitted workloads to be in PodsReady condition"


class KeptForAnother(Blocker, frozen=True):
    """It fits, but has yielded the room to the head of a strict lender."""

    @property
    def message(self) -> str:
        return "the unused quota is kept for the first workload of a StrictFIFO ClusterQueue in the cohort"


class Preempting(Blocker, frozen=True):
    """It is nominated, and so many victims have yet to stop."""

    victims: int
    obstacles: tuple[Obstacle, ...] = ()

    @property
    def message(self) -> str:
        return stored_messages.nomination_message(NoFit(self.obstacles, None).message, self.victims)
