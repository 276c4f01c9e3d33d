"""Why a workload that stands in line has not started. Amounts in use are left out, so the words stay true."""

from __future__ import annotations

import sys
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from kwota.api.quantity import format_amount, format_amounts
from kwota.api.workload import PodSetRequest
from kwota.engine.conditions import PREEMPTING, is_preempting
from kwota.engine.flavors import Choice, Chooser, Outlook, Shortage
from kwota.engine.lanes import Lane, Need, head_of, line_up
from kwota.engine.queues import Queue
from kwota.engine.records import Record, Stage
from kwota.engine.reservations import UNKNOWN, Reservation
from kwota.engine.workloads import Workloads


class Hindrance(Enum):
    QUOTA = auto()
    RESERVATION = auto()  # it fits, but would delay another's
    BEHIND = auto()  # in a strict queue
    LEAVERS = auto()  # still hold the quota
    UNREADY = auto()  # pods block all admission
    KEPT = auto()  # for the head of another queue


class Diagnosis(NamedTuple):
    hindrance: Hindrance
    choice: Choice  # as if there were nobody to preempt
    reservation: Reservation | None  # the one that it would delay, or else its own


def explain(record: Record, workloads: Workloads) -> None:
    claimed = record.booking is not None and record.booking.stage is Stage.CLAIMED
    if not record.lane and not (claimed and not is_preempting(record.workload)):
        return
    draft = workloads.draft(record)
    requests = tuple([_request(s.name, s.count, *s.charge.items()) for s in record.demand])
    if requests != draft.status.resource_requests:
        draft.change(resource_requests=requests)
    if record.lane:
        diagnosis = diagnose(record, record.lane, workloads)
        reason = "Waiting" if diagnosis.hindrance is Hindrance.UNREADY else "Pending"
        draft.explain(reason, sys.intern(_message(record, diagnosis)))
    else:
        victims = len(workloads.books.leaving_for.get(record.uid, ()))
        draft.explain("Pending", f"{PREEMPTING} {victims} workload(s)")
    draft.urgent = claimed  # a restart knows a preemptor by these words
    workloads.commit(record, draft)


@lru_cache(maxsize=1024)  # look-alikes share one value, as they share one message
def _request(name: str, count: int, *charge: tuple[str, int]) -> PodSetRequest:
    return PodSetRequest(name=name, resources=format_amounts({resource: n * count for resource, n in charge}))


def diagnose(record: Record, lane: Lane, workloads: Workloads) -> Diagnosis:
    """For a workload that the engine, now at rest, has left in its lane."""
    chooser, queue = Chooser(record, lane, workloads.config), lane.queue
    choice = chooser.choose()
    own = next((each for each in queue.tree.reservations if each.record is record), None)
    if not choice.possible:
        if chooser.yields_to:
            return Diagnosis(Hindrance.RESERVATION, choice, chooser.yields_to)
        return Diagnosis(Hindrance.QUOTA, choice, own)
    if blocker_of(record, queue):
        return Diagnosis(Hindrance.BEHIND, choice, own)
    if choice.outlook is Outlook.SOON:
        return Diagnosis(Hindrance.LEAVERS, choice, own)
    return Diagnosis(Hindrance.UNREADY if workloads.books.unready else Hindrance.KEPT, choice, own)


def blocker_of(record: Record, queue: Queue) -> Record | None:
    """The one that a strict queue must start first."""
    if not queue.strict:
        return None
    preemptors = [claim.record for claim in queue.claims.values() if claim.record.order < record.order]
    first = min(preemptors, key=line_up) if preemptors else head_of(queue)
    return None if first is record else first


def _message(record: Record, diagnosis: Diagnosis) -> str:
    match diagnosis.hindrance:
        case Hindrance.QUOTA:
            promise = f"; {_promise(diagnosis.reservation)}" if diagnosis.reservation else ""
            return _obstacles(record, diagnosis.choice) + promise
        case Hindrance.RESERVATION:
            return "starting now would delay a workload that has a reservation"
        case Hindrance.BEHIND:
            return f"waiting behind an earlier workload in StrictFIFO ClusterQueue {diagnosis.choice.lane.queue.name}"
        case Hindrance.LEAVERS:
            return "waiting for evicted workloads to stop and free their quota"
        case Hindrance.UNREADY:
            return "waiting for all admitted workloads to be in PodsReady condition"
        case Hindrance.KEPT:
            return "the unused quota is kept for the first workload of a StrictFIFO ClusterQueue in the cohort"


def _promise(reservation: Reservation) -> str:
    if reservation.start == UNKNOWN:
        return "it has a reservation with no time, since it waits for a job that has no limit"
    when = reservation.start.isoformat().replace("+00:00", "Z")
    if reservation.preempts:
        return f"it can preempt at {when}, when its victims have had their minimum run time"
    return f"it has a reservation to start by {when}"


def _obstacles(record: Record, choice: Choice) -> str:
    return "; ".join(
        f"couldn't assign flavors to pod set {record.demand[need.pod_sets[0]].name}: "
        + ", ".join([*need.barred, *map(_shortage, shortages), *crowding_of(choice, need)])
        for need, shortages in choice.obstacles
    )


def crowding_of(choice: Choice, need: Need) -> list[str]:
    return [wish.obstacle() for crowded, wish in choice.crowding if crowded is need]


def _shortage(shortage: Shortage) -> str:
    flavor, resource = shortage.account.key
    asked = f"{resource} in flavor {flavor}, {format_amount(resource, shortage.amount)} requested"
    if shortage.amount > shortage.account.most:
        return f"insufficient quota for {asked} > maximum capacity ({format_amount(resource, shortage.account.most)})"
    return f"insufficient unused quota for {asked}"
