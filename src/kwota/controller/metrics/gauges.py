"""Kueue's gauges. They are computed when scraped, so they cost nothing in between and never outlive their queue."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kwota.api.meta import find_condition, holds
from kwota.api.quantity import Quantity, parse_quantity
from kwota.api.queues import (
    ClusterQueue,
    Cohort,
    FairSharingStatus,
    FlavorUsage,
    LocalQueue,
    QueueStatus,
    ResourceQuota,
)
from kwota.api.workload import FINISHED
from kwota.controller.metrics.known_queues import KnownQueues

Sample = tuple[str, dict[str, str], float]
_Totals = defaultdict[tuple[str, str, str], float]

# The same text serves a gauge's twins for ClusterQueues, LocalQueues and cohorts.
_HELP = {
    "pending_workloads": "Workloads that wait: active ones are yet to be tried, inadmissible ones did not fit.",
    "reserving_active_workloads": "Unfinished Workloads that hold quota.",
    "admitted_active_workloads": "Unfinished Workloads that are admitted.",
    "finished_workloads": "Finished Workloads that still exist.",
    "status": "1 for the state that the queue is in.",
    "info": "Always 1; the labels give the place in the tree of cohorts.",
    "resource_reservation": "Quota that is held.",
    "resource_reservations": "Quota that is held.",
    "resource_usage": "Quota that admitted Workloads hold.",
    "resource_pending": "What waiting Workloads ask for.",
    "nominal_quota": "The queue's own quota.",
    "borrowing_limit": "The most that the queue may borrow.",
    "lending_limit": "The most that the queue lends.",
    "quota": "Quota that can be shared under the cohort.",
    "weighted_share": "The share that fair sharing compares.",
    "admission_fair_sharing_usage": "Past usage, weighted and decayed, that admission fair sharing compares.",
}
_UNBOUNDED_SHARE = 2**63 - 1


class Gauges(Collector):
    """Works the gauges out at each scrape."""

    def __init__(self, queues: KnownQueues) -> None:
        self._queues = queues

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        role = self._queues.role
        for name, labels, value in _Scrape(self._queues).samples():
            if name not in families:
                subject = name.removeprefix("cluster_queue_").removeprefix("local_queue_")
                text = _HELP[subject.removeprefix("cohort_").removeprefix("subtree_")]
                families[name] = GaugeMetricFamily(f"kueue_{name}", text, labels=[*labels, "replica_role"])
            families[name].add_metric([*labels.values(), role], value)
        return [*families.values(), self._blocked()]

    def _blocked(self) -> GaugeMetricFamily:
        """Only the leader has an engine to ask."""
        text = "Pending Workloads, by what blocks them."
        family = GaugeMetricFamily("kwota_blocked_workloads", text, labels=["cluster_queue", "blocker"])
        if engine := self._queues.engine:
            for name in self._queues.cluster_queues:
                for blocker, count in engine.pending_by_blocker(name).items():
                    family.add_metric([name, blocker], count)
        return family


class _Scrape:
    def __init__(self, queues: KnownQueues) -> None:
        self._queues, self._config = queues, queues.config
        self._statuses = {name: queues.status(queue) for name, queue in queues.cluster_queues.items()}
        self._finished: Counter[str] = Counter()  # by a queue's key; only a LocalQueue's has a slash
        for workload in queues.workloads.values():
            if workload.holds(FINISHED):
                self._finished[queues.cluster_queue_of(workload)] += 1
                self._finished[f"{workload.metadata.namespace}/{workload.spec.queue_name}"] += 1

    def samples(self) -> Iterator[Sample]:
        for queue in self._queues.cluster_queues.values():
            yield from self._cluster_queue(queue, self._statuses[queue.key])
        for local in filter(self._queues.measured, self._queues.local_queues.values()):
            yield from self._local_queue(local, self._queues.status(local))
        if self._config.fair_sharing:
            for cohort in self._queues.cohorts.values():
                share = self._queues.cohort_status(cohort).fair_sharing
                yield "cohort_weighted_share", {"cohort": cohort.key}, _share(share)
        if self._config.enabled("MetricsForCohorts"):
            yield from self._tree()
            yield from self._subtrees()

    def _counts(self, queue: ClusterQueue | LocalQueue, status: QueueStatus) -> Iterator[Sample]:
        prefix, labels = _identity(queue)
        for state, count in zip(("active", "inadmissible"), self._queues.pending_counts(queue), strict=True):
            yield f"{prefix}pending_workloads", labels | {"status": state}, count
        yield f"{prefix}reserving_active_workloads", labels, status.reserving_workloads
        yield f"{prefix}admitted_active_workloads", labels, status.admitted_workloads
        yield f"{prefix}finished_workloads", labels, self._finished[queue.key]

    def _cluster_queue(self, queue: ClusterQueue, status: QueueStatus) -> Iterator[Sample]:
        yield from self._counts(queue, status)
        current = "active" if holds(status.conditions, "Active") else "pending"
        current = "terminating" if queue.metadata.deletion_timestamp else current
        for state in ("pending", "active", "terminating"):
            yield "cluster_queue_status", {"cluster_queue": queue.key, "status": state}, state == current
        labels = {"cohort": queue.spec.cohort_name, "cluster_queue": queue.key}
        if self._config.fair_sharing:
            yield "cluster_queue_weighted_share", labels, _share(status.fair_sharing)
        if self._config.metrics.enable_cluster_queue_resources:
            yield from _usage("cluster_queue_resource_reservation", labels, status.flavors_reservation)
            yield from _usage("cluster_queue_resource_usage", labels, status.flavors_usage)
            yield from self._asked_for(queue)
            for flavor, quota in _quotas(queue):
                place = labels | {"flavor": flavor, "resource": quota.name}
                yield "cluster_queue_nominal_quota", place, _number(quota.nominal_quota)
                yield "cluster_queue_borrowing_limit", place, _number(quota.borrowing_limit, math.inf)
                yield "cluster_queue_lending_limit", place, _number(quota.lending_limit, math.inf)

    def _asked_for(self, queue: ClusterQueue) -> Iterator[Sample]:
        totals = {quota.name: 0.0 for _, quota in _quotas(queue)}
        for workload in self._queues.pending(queue.key):
            stored = self._queues.workloads.get(workload.key, workload)
            for request in stored.status.resource_requests:
                for resource, quantity in request.resources.items():
                    totals[resource] = totals.get(resource, 0) + _number(quantity)
        for resource, total in totals.items():
            yield "cluster_queue_resource_pending", {"cluster_queue": queue.key, "resource": resource}, total

    def _local_queue(self, queue: LocalQueue, status: QueueStatus) -> Iterator[Sample]:
        _, labels = _identity(queue)
        yield from self._counts(queue, status)
        active = find_condition(status.conditions, "Active")
        for state in ("True", "False", "Unknown"):
            yield "local_queue_status", labels | {"active": state}, state == (active.status if active else "Unknown")
        yield from _usage("local_queue_resource_reservation", labels, status.flavors_reservation)
        yield from _usage("local_queue_resource_usage", labels, status.flavors_usage)
        history = status.fair_sharing.admission_fair_sharing_status if status.fair_sharing else None
        if history and (settings := self._config.admission_fair_sharing):
            weights, weight = settings.resource_weights, _number(queue.spec.fair_sharing.weight)
            used = sum(weights.get(name, 1) * _number(amount) for name, amount in history.consumed_resources.items())
            place = labels | {"cluster_queue": queue.spec.cluster_queue}
            yield "local_queue_admission_fair_sharing_usage", place, used / weight if weight else math.inf

    def _tree(self) -> Iterator[Sample]:
        for cohort in self._queues.all_cohorts():
            yield "cohort_info", {"cohort": cohort} | _place(self._queues.lineage(cohort)[1:], cohort), 1
        for name in self._queues.cluster_queues:
            yield "cluster_queue_info", {"cluster_queue": name} | _place(self._queues.cohorts_above(name), ""), 1

    def _subtrees(self) -> Iterator[Sample]:
        admitted = dict.fromkeys(self._queues.all_cohorts(), 0)
        reserved: _Totals = defaultdict(float)
        for name, status in self._statuses.items():
            for cohort in self._queues.cohorts_above(name):
                admitted[cohort] += status.admitted_workloads
                for flavor in status.flavors_reservation:
                    for used in flavor.resources:
                        reserved[cohort, flavor.name, used.name] += _number(used.total)
        for cohort, count in admitted.items():
            yield "cohort_subtree_admitted_active_workloads", {"cohort": cohort}, count
        for name, totals in (("quota", self._shared_quota()), ("resource_reservations", reserved)):
            for place, total in totals.items():
                if total:
                    yield (
                        f"cohort_subtree_{name}",
                        dict(zip(("cohort", "flavor", "resource"), place, strict=True)),
                        total,
                    )

    def _shared_quota(self) -> _Totals:
        """A cohort's own quota, and what each of its children lends."""
        totals: _Totals = defaultdict(float)
        limits: dict[tuple[str, str, str], float] = {}

        def add(lineage: list[str], flavor: str, resource: str, amount: float) -> None:
            for cohort in lineage:
                place = cohort, flavor, resource
                limit, before = limits.get(place, math.inf), totals[place]
                totals[place] += amount
                amount = min(totals[place], limit) - min(before, limit)

        owned = [(cohort.key, *quota) for cohort in self._queues.cohorts.values() for quota in _quotas(cohort)]
        limits |= {(name, flavor, quota.name): _number(quota.lending_limit, math.inf) for name, flavor, quota in owned}
        for name, flavor, quota in owned:
            add(self._queues.lineage(name), flavor, quota.name, _number(quota.nominal_quota))
        for name, queue in self._queues.cluster_queues.items():
            for flavor, quota in _quotas(queue):
                lent = min(_number(quota.nominal_quota), _number(quota.lending_limit, math.inf))
                add(self._queues.cohorts_above(name), flavor, quota.name, lent)
        return totals


def _identity(queue: ClusterQueue | LocalQueue) -> tuple[str, dict[str, str]]:
    if isinstance(queue, ClusterQueue):
        return "", {"cluster_queue": queue.key}
    return "local_queue_", {"name": queue.metadata.name, "namespace": queue.metadata.namespace}


def _place(above: list[str], lone_root: str) -> dict[str, str]:
    return {"parent_cohort": above[0] if above else "", "root_cohort": above[-1] if above else lone_root}


def _quotas(holder: ClusterQueue | Cohort) -> Iterator[tuple[str, ResourceQuota]]:
    flavors = (flavor for group in holder.spec.resource_groups for flavor in group.flavors)
    return ((flavor.name, quota) for flavor in flavors for quota in flavor.resources)


def _usage(name: str, labels: dict[str, str], flavors: tuple[FlavorUsage, ...]) -> Iterator[Sample]:
    for flavor in flavors:
        for used in flavor.resources:
            yield name, labels | {"flavor": flavor.name, "resource": used.name}, _number(used.total)


def _share(status: FairSharingStatus | None) -> float:
    share = status.weighted_share if status else 0
    return math.nan if share >= _UNBOUNDED_SHARE else share


def _number(quantity: Quantity | None, absent: float = 0) -> float:
    try:
        return absent if quantity is None else float(parse_quantity(quantity))
    except ValueError:  # one bad object must not fail the whole scrape
        return math.nan
