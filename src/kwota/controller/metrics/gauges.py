"""Kueue's gauges. They are computed when scraped, so they cost nothing in between and never outlive their queue."""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from kwota.api.meta import find_condition, holds
from kwota.api.quantity import format_amount
from kwota.api.queues import (
    ClusterQueue,
    Cohort,
    FairSharingStatus,
    FlavorUsage,
    LocalQueue,
    QueueStatus,
    ResourceQuota,
)
from kwota.api.windows import queues_at
from kwota.api.workload import ADMITTED, FINISHED, Workload
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.controller.metrics.policies import policy_gauges
from kwota.controller.metrics.series import Sample, gauge, number, owner_of
from kwota.controller.metrics.unadmitted import Unadmitted
from kwota.controller.metrics.waiting import Waiting
from kwota.engine.core import Engine
from kwota.kube.pacing import paced

_Labels = tuple[tuple[str, str], ...]
_Totals = defaultdict[tuple[str, str], float]  # by flavor and resource

# The same text serves a gauge's twins for ClusterQueues, LocalQueues and cohorts.
_HELP = {
    "pending_workloads": "Workloads that wait: active ones are yet to be tried, inadmissible ones did not fit.",
    "reserving_active_workloads": "Unfinished Workloads that hold quota.",
    "admitted_active_workloads": "Unfinished Workloads that are admitted.",
    "unadmitted_workloads": "Unfinished Workloads that are not admitted, by the reasons of their conditions.",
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


async def gauges(queues: KnownQueues, now: datetime) -> AsyncIterator[GaugeMetricFamily]:
    """One sample at a time. A standby has none, or a sum over replicas would be too high."""
    if (engine := queues.engine) is None:
        return
    queues = queues.copy()
    scrape, waiting, role = _Scrape(queues, engine, now), Waiting(queues, engine, now), queues.role
    async for workload in paced(queues.workloads.values()):
        if workload.holds(FINISHED):
            scrape.count_finished(workload)
            continue
        scrape.count_unfinished(workload)
        if queues.is_pending(workload):
            cluster_queue = queues.cluster_queue_of(workload)
            scrape.count_pending(workload, cluster_queue)
            waiting.count(workload, cluster_queue)
    async for samples in paced(scrape.by_object()):
        for name, labels, value in samples:
            subject = name.removeprefix("cluster_queue_").removeprefix("local_queue_")
            text = _HELP[subject.removeprefix("cohort_").removeprefix("subtree_")]
            custom = queues.custom_labels(owner_of(labels))
            yield gauge(f"kueue_{name}", text, labels | {"replica_role": role} | custom, value)
    async for family in paced(waiting.gauges()):
        yield family
    async for family in paced(each for policy in queues.policies.values() for each in policy_gauges(policy, engine)):
        yield family


class _Scrape:
    """Adds up Workloads for their queues, and queues for their cohorts."""

    def __init__(self, queues: KnownQueues, engine: Engine, now: datetime) -> None:
        self._queues, self._engine, self._config, self._now = queues, engine, queues.config, now
        self._finished: Counter[str] = Counter()  # by a queue's key; only a LocalQueue's has a slash
        self._requested = defaultdict[str, Counter[str]](Counter)  # amounts, by ClusterQueue and resource
        self._admitted: Counter[str] = Counter()  # by cohort, as are the rest
        self._reserved = defaultdict[str, _Totals](lambda: defaultdict(float))
        self._shared = defaultdict[str, _Totals](lambda: defaultdict(float))
        self._lending_limits: dict[tuple[str, str, str], float] = {}
        self._unadmitted = Unadmitted(queues) if self._config.enabled("UnadmittedWorkloadsObservability") else None
        self._splits_admitted = bool(self._config.custom_labels("Workload"))
        self._admitted_by_labels = defaultdict[str, Counter[_Labels]](Counter)  # by ClusterQueue

    def count_finished(self, workload: Workload) -> None:
        self._finished[self._queues.cluster_queue_of(workload)] += 1
        self._finished[f"{workload.metadata.namespace}/{workload.spec.queue_name}"] += 1

    def count_unfinished(self, workload: Workload) -> None:
        if self._unadmitted:
            self._unadmitted.count(workload)
        if self._splits_admitted and workload.holds(ADMITTED):
            labels = self._queues.custom_labels_in("Workload", workload.metadata)
            self._admitted_by_labels[self._queues.cluster_queue_of(workload)][tuple(labels.items())] += 1

    def count_pending(self, workload: Workload, cluster_queue: str) -> None:
        if self._config.metrics.enable_cluster_queue_resources:
            self._requested[cluster_queue].update(self._engine.inspector.pending_charge(workload.key))

    def by_object(self) -> Iterator[Iterable[Sample]]:
        """The samples of one queue or cohort at a time, so that the caller can pause between them."""
        queues, for_cohorts = self._queues, self._config.enabled("MetricsForCohorts")
        for cohort in queues.cohorts.values():
            for flavor, quota in _quotas(cohort):
                self._lending_limits[cohort.key, flavor, quota.name] = number(quota.lending_limit, math.inf)
            share = self._share(cohort, queues.cohort_status(cohort).fair_sharing)
            yield [("cohort_weighted_share", {"cohort": cohort.key}, share)] if self._config.fair_sharing else []
        for queue in queues_at(queues.cluster_queues.values(), queues.policies.values(), self._now):
            status = queues.status(queue)
            yield self._cluster_queue(queue, status)
            if for_cohorts:
                above = queues.cohorts_above(queue.key)
                self._add_to(above, queue, status)
                yield [("cluster_queue_info", {"cluster_queue": queue.key} | _place(above, ""), 1)]
        for local in queues.local_queues.values():
            yield self._local_queue(local, queues.status(local)) if queues.measured(local) else []
        if for_cohorts:
            for cohort in queues.cohorts.values():
                for flavor, quota in _quotas(cohort):
                    self._share_in(queues.lineage(cohort.key), flavor, quota.name, number(quota.nominal_quota))
                yield []
            yield from map(self._cohort, queues.all_cohorts())
        if self._unadmitted:
            yield from ([sample] for sample in self._unadmitted.samples())

    def _share(self, node: ClusterQueue | Cohort, status: FairSharingStatus | None) -> float:
        """A paused step may be in the middle of a what-if, so then the rounded share of the status has to do."""
        if status is None:
            return 0
        if status.weighted_share >= _UNBOUNDED_SHARE:
            return math.nan
        exact = None if self._engine.is_paused else self._engine.inspector.exact_share(node.kind, node.key)
        return status.weighted_share if exact is None else exact

    def _counts(self, queue: ClusterQueue | LocalQueue, status: QueueStatus) -> Iterator[Sample]:
        prefix, labels = _identity(queue)
        pending = self._engine.pending_counts(queue.kind, queue.key)
        for state, count in zip(("active", "inadmissible"), pending, strict=True):
            yield f"{prefix}pending_workloads", labels | {"status": state}, count
        yield f"{prefix}reserving_active_workloads", labels, status.reserving_workloads
        if self._splits_admitted and isinstance(queue, ClusterQueue):
            for custom, count in self._admitted_by_labels[queue.key].items():
                yield "admitted_active_workloads", labels | dict(custom), count
        else:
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
            yield "cluster_queue_weighted_share", labels, self._share(queue, status.fair_sharing)
        if self._config.metrics.enable_cluster_queue_resources:
            yield from _usage("cluster_queue_resource_reservation", labels, status.flavors_reservation)
            yield from _usage("cluster_queue_resource_usage", labels, status.flavors_usage)
            yield from self._asked_for(queue)
            for flavor, quota in _quotas(queue):
                place = labels | {"flavor": flavor, "resource": quota.name}
                yield "cluster_queue_nominal_quota", place, number(quota.nominal_quota)
                yield "cluster_queue_borrowing_limit", place, number(quota.borrowing_limit, math.inf)
                yield "cluster_queue_lending_limit", place, number(quota.lending_limit, math.inf)

    def _asked_for(self, queue: ClusterQueue) -> Iterator[Sample]:
        totals = {quota.name: 0 for _, quota in _quotas(queue)} | dict(self._requested[queue.key])
        for resource, amount in totals.items():
            total = number(format_amount(resource, amount))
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
            weights, weight = settings.resource_weights, number(queue.spec.fair_sharing.weight)
            used = sum(weights.get(name, 1) * number(amount) for name, amount in history.consumed_resources.items())
            place = labels | {"cluster_queue": queue.spec.cluster_queue}
            yield "local_queue_admission_fair_sharing_usage", place, used / weight if weight else math.inf

    def _add_to(self, cohorts: list[str], queue: ClusterQueue, status: QueueStatus) -> None:
        for cohort in cohorts:
            self._admitted[cohort] += status.admitted_workloads
            for usage in status.flavors_reservation:
                for used in usage.resources:
                    self._reserved[cohort][usage.name, used.name] += number(used.total)
        for flavor, quota in _quotas(queue):
            lent = min(number(quota.nominal_quota), number(quota.lending_limit, math.inf))
            self._share_in(cohorts, flavor, quota.name, lent)

    def _share_in(self, lineage: list[str], flavor: str, resource: str, amount: float) -> None:
        """A cohort shares its own quota, and what each of its children lends."""
        for cohort in lineage:
            totals, limit = self._shared[cohort], self._lending_limits.get((cohort, flavor, resource), math.inf)
            before = totals[flavor, resource]
            totals[flavor, resource] += amount
            amount = min(before + amount, limit) - min(before, limit)

    def _cohort(self, cohort: str) -> Iterator[Sample]:
        labels = {"cohort": cohort}
        yield "cohort_info", labels | _place(self._queues.lineage(cohort)[1:], cohort), 1
        yield "cohort_subtree_admitted_active_workloads", labels, self._admitted[cohort]
        for name, totals in (("quota", self._shared), ("resource_reservations", self._reserved)):
            for (flavor, resource), total in totals[cohort].items():
                if total:
                    yield f"cohort_subtree_{name}", labels | {"flavor": flavor, "resource": resource}, total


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
            yield name, labels | {"flavor": flavor.name, "resource": used.name}, number(used.total)
