"""The statuses of ClusterQueues, LocalQueues and Cohorts."""

from __future__ import annotations

import math
from datetime import datetime

from kwota.api.config import Configuration
from kwota.api.meta import Condition, Conditions, with_condition
from kwota.api.quantity import amount_of, format_amount
from kwota.api.queues import (
    CohortStatus,
    FairSharingStatus,
    FlavorQuotas,
    FlavorUsage,
    QueueStatus,
    ResourceQuota,
    ResourceUsage,
)
from kwota.engine.accounts import Node
from kwota.engine.conditions import LONGEST_MESSAGE
from kwota.engine.faults import MISCONFIGURED
from kwota.engine.queues import Local, Queue, Tally

_LARGEST_SHARE = 2**63 - 1


def pending_in(holder: Queue | Local) -> int:
    if isinstance(holder, Queue):
        return sum(map(pending_in, holder.locals.values()))
    return holder.pending if holder.stop_policy == "None" else 0


def pending_counts(holder: Queue | Local) -> tuple[int, int]:
    queue = holder if isinstance(holder, Queue) else holder.queue
    if queue is None:
        return 0, pending_in(holder)
    in_turn = [claim.record for claim in queue.claims.values()]
    if queue.strict:
        in_turn += [record for lane in queue.lanes.values() for record in lane]
    active = sum(holder is queue or holder is record.local for record in in_turn)
    return active, pending_in(holder) - active


def queue_status(queue: Queue, config: Configuration, now: datetime) -> QueueStatus | None:
    if queue.obj is None:
        return None
    if queue.problem:
        reason, message = queue.problem[0], f"Can't admit new workloads: {queue.problem[1]}."
    else:
        reason, message = "Ready", "Can admit new workloads"
    queue.conditions = _with_active(queue.conditions, reason, message, queue.obj.metadata.generation, now)
    return _status(queue, queue, _fair_share(queue, config))


def local_status(local: Local, now: datetime) -> QueueStatus | None:
    if local.obj is None:
        return None
    queue = local.queue
    if local.stop_policy != "None":
        reason, message = "Stopped", "The LocalQueue is stopped"
    elif local.fault:
        reason, message = MISCONFIGURED, f"The LocalQueue has a bad setting ({local.fault})"
    elif queue is None or queue.obj is None:
        reason, message = "ClusterQueueDoesNotExist", "Its ClusterQueue doesn't exist"
    elif queue.problem:
        reason, message = "ClusterQueueIsInactive", f"Its ClusterQueue {queue.problem[1]}"
    else:
        reason, message = "Ready", "Can submit new workloads to localQueue"
    local.conditions = _with_active(local.conditions, reason, message, local.obj.metadata.generation, now)
    if local.history is None:
        return _status(local, queue, None)
    past = local.history.status()
    return _status(local, queue, FairSharingStatus(weighted_share=0, admission_fair_sharing_status=past))


def cohort_status(cohort: Node, config: Configuration) -> CohortStatus:
    return CohortStatus(fair_sharing=_fair_share(cohort, config))


def _fair_share(node: Node, config: Configuration) -> FairSharingStatus | None:
    if config.fair_sharing is None:
        return None
    weightless, share = node.share()
    return FairSharingStatus(weighted_share=_LARGEST_SHARE if weightless else min(math.ceil(share), _LARGEST_SHARE))


def _with_active(conditions: Conditions, reason: str, message: str, generation: int, now: datetime) -> Conditions:
    active = Condition(
        type="Active",
        status=str(reason == "Ready"),
        reason=reason,
        message=message[:LONGEST_MESSAGE],
        last_transition_time=now,
        observed_generation=generation or None,
    )
    return with_condition(conditions, active)


def _status(holder: Queue | Local, queue: Queue | None, fair_sharing: FairSharingStatus | None) -> QueueStatus:
    def usage(tally: Tally, flavor: str, quota: ResourceQuota) -> ResourceUsage:
        resource, total = quota.name, tally.amounts[flavor, quota.name]
        over = max(0, total - amount_of(resource, quota.nominal_quota)) if queue and queue.parent else 0
        borrowed = format_amount(resource, over) if holder is queue else None
        return ResourceUsage(name=resource, total=format_amount(resource, total), borrowed=borrowed)

    def by_name(flavor: FlavorQuotas) -> list[ResourceQuota]:
        return sorted(flavor.resources, key=lambda quota: quota.name)  # scripts that read Kueue's go by position

    def by_flavor(tally: Tally) -> tuple[FlavorUsage, ...]:
        return tuple(
            FlavorUsage(name=flavor.name, resources=tuple(usage(tally, flavor.name, q) for q in by_name(flavor)))
            for group in (queue.groups if queue else ())
            for flavor in group.flavors
        )

    return QueueStatus(
        conditions=holder.conditions,
        flavors_reservation=by_flavor(holder.reserved),
        flavors_usage=by_flavor(holder.admitted),
        pending_workloads=pending_in(holder),
        reserving_workloads=holder.reserved.count,
        admitted_workloads=holder.admitted.count,
        fair_sharing=fair_sharing,
    )
