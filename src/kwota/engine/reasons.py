"""Why a workload that stands in line has not started. Amounts in use are left out, so the words stay true."""

from __future__ import annotations

from kwota.api.quantity import format_amount, format_amounts
from kwota.api.workload import PodSetRequest
from kwota.engine.conditions import PREEMPTING, is_preempting
from kwota.engine.flavors import Choice, Chooser, Outlook, Shortage
from kwota.engine.lanes import Lane, head_of
from kwota.engine.records import Record, Stage
from kwota.engine.reservations import UNKNOWN, Reservation
from kwota.engine.workloads import Workloads


def explain(record: Record, workloads: Workloads) -> None:
    claimed = record.booking is not None and record.booking.stage is Stage.CLAIMED
    if not record.lane and not (claimed and not is_preempting(record.workload)):
        return
    draft = workloads.draft(record)
    requests = tuple(
        PodSetRequest(name=s.name, resources=format_amounts({r: n * s.count for r, n in s.charge.items()}))
        for s in record.demand
    )
    if requests != draft.status.resource_requests:
        draft.change(resource_requests=requests)
    if record.lane:
        draft.explain(*_reason(record, record.lane, workloads))
    else:
        victims = len(workloads.books.leaving_for.get(record.uid, ()))
        draft.explain("Pending", f"{PREEMPTING} {victims} workload(s)")
    draft.urgent = claimed  # a restart knows a preemptor by these words
    workloads.commit(record, draft)


def _reason(record: Record, lane: Lane, workloads: Workloads) -> tuple[str, str]:
    chooser = Chooser(record, lane, workloads.config)
    choice = chooser.choose()
    if not choice.possible:
        if chooser.yields_to:
            return "Pending", "starting now would delay a workload that has a reservation"
        promises = [_promise(r) for r in lane.queue.tree.reservations if r.record is record]
        return "Pending", "; ".join([_obstacles(record, choice), *promises])
    if lane.queue.strict and (lane.queue.claims or head_of(lane.queue) is not record):
        return "Pending", f"waiting behind an earlier workload in StrictFIFO ClusterQueue {lane.queue.name}"
    if choice.outlook is Outlook.SOON:
        return "Pending", "waiting for evicted workloads to stop and free their quota"
    if workloads.books.unready:
        return "Waiting", "waiting for all admitted workloads to be in PodsReady condition"
    return "Pending", "the unused quota is kept for the first workload of a StrictFIFO ClusterQueue in the cohort"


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
        + ", ".join([*need.barred, *map(_shortage, shortages)])
        for need, shortages in choice.obstacles
    )


def _shortage(shortage: Shortage) -> str:
    flavor, resource = shortage.account.key
    asked = f"{resource} in flavor {flavor}, {format_amount(resource, shortage.amount)} requested"
    if shortage.amount > shortage.account.most:
        return f"insufficient quota for {asked} > maximum capacity ({format_amount(resource, shortage.account.most)})"
    return f"insufficient unused quota for {asked}"
