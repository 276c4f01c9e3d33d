"""The statuses of ClusterQueues, LocalQueues and Cohorts."""

import math
from datetime import datetime

from kwota.api.config import Configuration
from kwota.api.meta import LONGEST_MESSAGE, Condition, Conditions, with_condition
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
from kwota.engine.cache.bad_settings import MISCONFIGURED
from kwota.engine.model.infos import ClusterQueueInfo, LocalQueueInfo, Tally
from kwota.engine.quota.tree import QuotaNode

_LARGEST_SHARE = 2**63 - 1
_CANNOT_SUBMIT = "Can't submit new workloads to clusterQueue"


def queue_conditions(queue: ClusterQueueInfo, now: datetime) -> Conditions:
    if queue.obj is None:
        return queue.conditions
    if queue.inactive:
        reason, message = queue.inactive.reason, f"Can't admit new workloads: {queue.inactive.predicate}."
    else:
        reason, message = "Ready", "Can admit new workloads"
    return _with_active(queue.conditions, reason, message, queue.obj.metadata.generation, now)


def local_conditions(local_queue: LocalQueueInfo, now: datetime) -> Conditions:
    if local_queue.obj is None:
        return local_queue.conditions
    queue = local_queue.queue
    if local_queue.stop_policy != "None":
        reason, message = "Stopped", "LocalQueue is stopped"
    elif local_queue.bad_setting:
        reason, message = MISCONFIGURED, f"The LocalQueue has a bad setting ({local_queue.bad_setting})"
    elif queue is None or queue.obj is None:
        reason, message = "ClusterQueueDoesNotExist", _CANNOT_SUBMIT
    elif queue.inactive:
        reason, message = "ClusterQueueIsInactive", f"{_CANNOT_SUBMIT}: it {queue.inactive.predicate}"
    else:
        reason, message = "Ready", "Can submit new workloads to localQueue"
    return _with_active(local_queue.conditions, reason, message, local_queue.obj.metadata.generation, now)


def pending_in(holder: ClusterQueueInfo | LocalQueueInfo) -> int:
    if isinstance(holder, ClusterQueueInfo):
        return sum(map(pending_in, holder.local_queues.values()))
    return holder.pending if holder.stop_policy == "None" else 0


def queue_status(queue: ClusterQueueInfo, config: Configuration) -> QueueStatus:
    return _status(queue, queue, _fair_share(queue, config))


def local_status(local_queue: LocalQueueInfo) -> QueueStatus:
    return _status(local_queue, local_queue.queue, None)


def cohort_status(cohort: QuotaNode, config: Configuration) -> CohortStatus:
    return CohortStatus(fair_sharing=_fair_share(cohort, config))


def weighted_share(node: QuotaNode) -> int:
    weightless, share = node.share()
    return _LARGEST_SHARE if weightless else min(math.ceil(share), _LARGEST_SHARE)


def _fair_share(node: QuotaNode, config: Configuration) -> FairSharingStatus | None:
    return FairSharingStatus(weighted_share=weighted_share(node)) if config.fair_sharing else None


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


def _status(
    holder: ClusterQueueInfo | LocalQueueInfo, queue: ClusterQueueInfo | None, fair_sharing: FairSharingStatus | None
) -> QueueStatus:
    def usage(tally: Tally, flavor: str, quota: ResourceQuota) -> ResourceUsage:
        resource, total = quota.name, tally.amounts.get((flavor, quota.name), 0)
        over = max(0, total - amount_of(resource, quota.nominal_quota)) if queue and queue.parent else 0
        borrowed = format_amount(resource, over) if holder is queue else None
        return ResourceUsage(name=resource, total=format_amount(resource, total), borrowed=borrowed)

    def by_name(flavor: FlavorQuotas) -> list[ResourceQuota]:
        return sorted(flavor.resources, key=lambda quota: quota.name)  # scripts that read Kueue's go by position

    def by_flavor(tally: Tally) -> tuple[FlavorUsage, ...]:
        return tuple(
            FlavorUsage(name=flavor.name, resources=tuple(usage(tally, flavor.name, q) for q in by_name(flavor)))
            for group in groups
            for flavor in group.flavors
        )

    groups = queue.groups if queue else ()
    return QueueStatus(
        conditions=holder.conditions,
        flavors_reservation=by_flavor(holder.reserved),
        flavors_usage=by_flavor(holder.admitted),
        pending_workloads=pending_in(holder),
        reserving_workloads=holder.reserved.count,
        admitted_workloads=holder.admitted.count,
        fair_sharing=fair_sharing,
    )
