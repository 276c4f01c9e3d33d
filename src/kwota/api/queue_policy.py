"""QueuePolicy: what an administrator sets for a ClusterQueue besides quota. Kueue has no such kind."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

import msgspec

from kwota.api.fields import Count, DnsLabel, LabelKey, ObjectName, ShortText, Text, about, keyed, sized
from kwota.api.meta import Conditions, Model, Object
from kwota.api.quantity import ResourceList

POLICY_GROUP = "policy.kwota"
POLICY_VERSION = f"{POLICY_GROUP}/v1"

# The conditions.
ACTIVE = "Active"
VALID = "Valid"

Per = Literal["User", "LocalQueue", "ClusterQueue"]
PERS: tuple[Per, ...] = ("User", "LocalQueue", "ClusterQueue")
Period = Literal["Day", "Week", "Month"]
WindowState = Literal["Upcoming", "Open", "Closing", "Over"]
_PER = about("Each of these is counted by itself, over all flavors.")


class RunTime(Model, frozen=True, kw_only=True):
    """How long a job may run, as durations such as 90m, 4h or 3d."""

    default: Annotated[ShortText, about("The time limit of a job that names none, unless it serves. Unset: max.")] = ""
    max: Annotated[ShortText, about("A job that asks for more is refused.")] = ""


class Limit(Model, frozen=True, kw_only=True):
    """The most that may hold quota at once."""

    per: Annotated[Per, _PER]
    resources: Annotated[ResourceList, about(maxProperties=64)] = {}
    jobs: Count | None = None


class Budget(Model, frozen=True, kw_only=True):
    """The most quota, times the hours for which it is held, that may be spent in a period."""

    per: Annotated[Per, _PER]
    resource: LabelKey
    hours: Annotated[float, about(minimum=0, maximum=10**18)]
    period: Annotated[Period, about("In UTC. A week begins on Monday.")]
    when_spent: Annotated[Literal["Hold", "Evict"], about("Whether running jobs go on or are evicted.")] = "Hold"
    strict: Annotated[bool, about("Start a job only if the hours left cover its time limit.")] = False


class Grant(Model, frozen=True, kw_only=True):
    """Extra hours for one account, or a fresh start, under each budget with this per and resource."""

    per: Per
    account: Annotated[Text, about("The user, or the LocalQueue as NAMESPACE/NAME. Unset for the ClusterQueue.")] = ""
    resource: LabelKey
    at: Annotated[datetime, about("It counts in the day, week or month that this time falls in.")]
    hours: Annotated[float, about(minimum=0, maximum=10**18)] = 0
    reset: Annotated[bool, about("Forgive what has been spent, once, as soon as that time has come.")] = False


class Window(Model, frozen=True, kw_only=True):
    """The queue's nominal quota in one flavor for a stretch of time."""

    name: DnsLabel
    from_: datetime = msgspec.field(name="from")
    until: datetime
    flavor: ObjectName
    nominal_quota: Annotated[ResourceList, about(minProperties=1, maxProperties=64)]


class QueuePolicySpec(Model, frozen=True, kw_only=True):
    run_time: RunTime = RunTime()
    limits: Annotated[tuple[Limit, ...], sized(most=16)] = ()
    budgets: Annotated[tuple[Budget, ...], sized(most=16)] = ()
    grants: Annotated[tuple[Grant, ...], sized(most=1000)] = ()
    windows: Annotated[tuple[Window, ...], keyed("name", most=256)] = ()


class BudgetStatus(Model, frozen=True, kw_only=True):
    """One budget in the current period."""

    per: Per
    resource: str
    period: Period
    spent_hours: Annotated[float, about("By all its accounts together.")]
    spent_accounts: Annotated[Count, about("So many have no hours left.")]
    renews_at: datetime


class WindowStatus(Model, frozen=True, kw_only=True):
    name: str
    state: Annotated[WindowState, about("Closing: a raise has ended, and what no longer fits has yet to stop.")]


class QueuePolicyStatus(Model, frozen=True, kw_only=True):
    conditions: Conditions = ()
    budgets: Annotated[tuple[BudgetStatus, ...], sized(most=16)] = ()
    windows: Annotated[tuple[WindowStatus, ...], sized(most=256)] = ()


class QueuePolicy(Object, frozen=True, kw_only=True):
    """Run times, limits, budgets and windows for the ClusterQueue of the same name."""

    api_version: ClassVar[str] = POLICY_VERSION
    kind: ClassVar[str] = "QueuePolicy"
    plural: ClassVar[str] = "queuepolicies"

    spec: QueuePolicySpec = QueuePolicySpec()
    status: QueuePolicyStatus = QueuePolicyStatus()
