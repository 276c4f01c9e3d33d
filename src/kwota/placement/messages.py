"""What goes into the pod scheduler and what comes out of it."""

from datetime import datetime

import msgspec

from kwota.api.devices import Allocation, ResourceClaim
from kwota.api.events import Deleted, Observed
from kwota.api.pods import Pod


class ClaimReservation(msgspec.Struct, frozen=True):
    """A claim that must hold this allocation, and name the pod as a consumer, before the pod is bound."""

    claim: ResourceClaim
    allocation: Allocation


class Placement(msgspec.Struct, frozen=True):
    pod: Pod
    node: str
    reservations: tuple[ClaimReservation, ...] = ()


class Bind(msgspec.Struct, frozen=True):
    """Bind all of these pods or none. Their room is booked. The answer is one `Bound` or one `BindFailed`."""

    placements: tuple[Placement, ...]
    attempts: int
    queued_at: datetime


class Unschedulable(msgspec.Struct, frozen=True):
    """Tell the pod's owner why it waits. Not repeated while the message stays the same."""

    pod: Pod
    message: str
    reason: str = "Unschedulable"


class Deallocate(msgspec.Struct, frozen=True):
    """Clear this claim's allocation and consumers, unless it has changed. Its pods wait for its next version."""

    claim: ResourceClaim


Decision = Bind | Unschedulable | Deallocate


class Bound(msgspec.Struct, frozen=True):
    """Like `BindFailed`, it must come after an `Observed` for each claim that the binding has changed."""

    bind: Bind


class BindFailed(msgspec.Struct, frozen=True):
    """`errors` has a message for the key of each pod that is not known to be bound.

    `in_doubt` says that a write may have landed all the same, and `unsent` that no binding was among the writes.
    """

    bind: Bind
    errors: dict[str, str]
    in_doubt: bool = False
    unsent: bool = False


Event = Observed | Deleted | Bound | BindFailed
