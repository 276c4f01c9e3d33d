"""What goes into the engine and what comes out of it.

`Observed` of a Workload also reports a failed write: every unsaved decision about it is withdrawn and made afresh.
So a driver drops its queued `Save` for it, and sends this only while no write to it is in doubt.
"""

import msgspec

from kwota.api.events import Deleted as Deleted
from kwota.api.events import Observed as Observed
from kwota.api.node_pods import NodePod
from kwota.api.queue_policy import QueuePolicy
from kwota.api.reports import Report
from kwota.api.workload import Workload


class Saved(msgspec.Struct, frozen=True):
    """The store has taken the status of this very value, from an earlier `Save`. Only now is freed quota reused."""

    workload: Workload


class RefreshReasons(msgspec.Struct, frozen=True):
    """A driver with time to spare asks that the reasons of so many Workloads in line be checked, in rotation."""

    count: int


Review = RefreshReasons  # its name in release 0.1


class ReportsAwaited(msgspec.Struct, frozen=True):
    """While `awaited`, no job is evicted for unready pods: the driver has yet to look at the jobs after its start."""

    awaited: bool


class PodChanged(msgspec.Struct, frozen=True):
    """A pod has come to a node, left it or changed its size. It stands in for `Observed` of a whole Pod.

    Pods and Nodes matter only for topology. A flavor that has one must not be observed before they are.
    """

    before: NodePod | None
    after: NodePod | None


Event = Observed | Deleted | Saved | PodChanged | RefreshReasons | ReportsAwaited | Report


class Save(msgspec.Struct, frozen=True):
    """Store this Workload's status, provided that nobody else has changed the Workload.

    It replaces an earlier `Save` of that Workload. What is not `urgent` only explains, and can wait.
    A QueuePolicy may have added a default time limit, with its annotation. A store that cannot take that together with
    the status stores it first, and reports the result as `Observed`.
    """

    workload: Workload
    urgent: bool


class Deactivate(msgspec.Struct, frozen=True):
    """Set the Workload's `spec.active` to false, and report the result as `Observed`."""

    workload: Workload


class Expire(msgspec.Struct, frozen=True):
    """Retention is over: delete the Workload or, with `job`, the job that owns it."""

    workload: Workload
    job: bool


class Stale(msgspec.Struct, frozen=True):
    """`Engine.status_of`, `in_use` or `spending_of` may have a new answer for this object since the last step."""

    kind: str
    key: str


class Failed(msgspec.Struct, frozen=True):
    """Handling this Workload raised an exception, which is a bug to log. The engine has gone on without it."""

    workload: Workload
    error: Exception


class Unplaced(msgspec.Struct, frozen=True):
    """The Workload has passed its checks, but still finds no room on the nodes. It is told less and less often."""

    workload: Workload
    why: str


class Warn(msgspec.Struct, frozen=True):
    """Record a warning Event about this Workload or QueuePolicy. Those that differ in `subject` are all wanted."""

    about: Workload | QueuePolicy
    reason: str
    message: str
    subject: str = ""


Decision = Save | Deactivate | Expire | Stale | Failed | Unplaced | Warn
