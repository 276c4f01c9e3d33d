"""What goes into the pod scheduler and what comes out of it."""

from datetime import datetime

import msgspec

from kwota.api.devices import Allocation, ResourceClaim
from kwota.api.events import Deleted, Observed
from kwota.api.pods import Pod
from kwota.api.volumes import PersistentVolume, PersistentVolumeClaim

WAITING_FOR_VOLUMES = "WaitingForVolumes"  # the reason of a pod that has a node in view, and is in no trouble


class ClaimReservation(msgspec.Struct, frozen=True):
    """A claim that must hold this allocation, and name the pod as a consumer, before the pod is bound."""

    claim: ResourceClaim
    allocation: Allocation


class VolumeBinding(msgspec.Struct, frozen=True):
    """A claim that must be bound before the pod is: to this `volume`, or else to a new one that is made for `node`."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None = None
    node: str = ""


class Placement(msgspec.Struct, frozen=True):
    pod: Pod
    node: str
    reservations: tuple[ClaimReservation, ...] = ()
    volumes: tuple[VolumeBinding, ...] = ()


class Bind(msgspec.Struct, frozen=True):
    """Bind all of these pods or none. Their room is booked. The answer is one `Bound` or one `BindFailed`."""

    placements: tuple[Placement, ...]
    attempts: int
    queued_at: datetime


class RequestVolumes(msgspec.Struct, frozen=True):
    """Begin the volume bindings that `bind` waits for. The answer is one `VolumesRequested` or one `BindFailed`."""

    bind: Bind


class Unschedulable(msgspec.Struct, frozen=True):
    """Tell the pod's owner why it waits. Not repeated while the message stays the same."""

    pod: Pod
    message: str
    reason: str = "Unschedulable"


class Deallocate(msgspec.Struct, frozen=True):
    """Clear this claim's allocation and consumers, unless it has changed. Its pods wait for its next version."""

    claim: ResourceClaim


Decision = Bind | RequestVolumes | Unschedulable | Deallocate


class VolumesRequested(msgspec.Struct, frozen=True):
    """It must come after an `Observed` for each volume and claim that the request has changed."""

    bind: Bind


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


Event = Observed | Deleted | VolumesRequested | Bound | BindFailed
