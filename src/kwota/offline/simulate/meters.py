"""How much of each resource a ClusterQueue holds, borrows and loses over time."""

from array import array
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from kwota.api.meta import Object
from kwota.api.quantity import amount_of
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue
from kwota.api.windows import changes_of, windows_of
from kwota.api.workload import Admission
from kwota.offline.results import Levels, ResourceSummary
from kwota.offline.wording import unit_of


class _QuotaChange(NamedTuple):
    """A window opens or closes."""

    at: float
    flavor: str
    amount: int


class _Meter:
    """One resource of one queue. Borrowing is counted flavor by flavor, as the engine grants it."""

    def __init__(self, resource: str, quotas: Counter[str], changes: Iterable[_QuotaChange]) -> None:
        self._quotas, self._usual_quota, self._changes = quotas, quotas.total(), sorted(changes)
        self._coming = deque(self._changes)
        self.lost = 0.0
        self._scale = unit_of(resource).size
        self._held: Counter[str] = Counter()
        self._total = self._borrowed = 0
        self._used_seconds = self._borrowed_seconds = self._counted_until = 0.0
        self._times = array("d")
        self._amounts = array("d")

    def change(self, at: float, flavor: str, amount: int) -> None:
        while self._coming and self._coming[0].at <= at:
            change = self._coming.popleft()
            self._count(change.at, change.flavor, -change.amount)
            self._quotas[change.flavor] += change.amount
        if not self._times or at > self._times[-1]:
            self._times.append(at)
            self._amounts.append(0)
        self._count(at, flavor, amount)
        self._held[flavor] += amount
        self._total += amount
        self._amounts[-1] = self._total / self._scale

    def close(self, start: float, end: float) -> tuple[ResourceSummary, Levels]:
        self.change(end, "", 0)
        by_windows = sum(each.amount * max(0, end - max(start, each.at)) for each in self._changes)
        quota_seconds = self._usual_quota * (end - start) + by_windows
        hour = 3600 * self._scale
        summary = ResourceSummary(
            quota=self._usual_quota / self._scale,
            use=self._used_seconds / quota_seconds if quota_seconds > 0 else None,
            used_hours=self._used_seconds / hour,
            borrowed_hours=self._borrowed_seconds / hour,
            lost_hours=self.lost / hour,
        )
        return summary, Levels(self._times, self._amounts)

    def quota_levels(self, start: float) -> Levels:
        levels, quota = {start: self._usual_quota / self._scale}, self._usual_quota
        for change in self._changes:
            quota += change.amount
            levels[max(start, change.at)] = quota / self._scale
        return Levels(list(levels), list(levels.values()))

    def _count(self, at: float, flavor: str, further_over: int) -> None:
        """Up to this time, at which the flavor's usage gains so much on its quota."""
        elapsed, self._counted_until = at - self._counted_until, at
        self._used_seconds += self._total * elapsed
        self._borrowed_seconds += self._borrowed * elapsed
        over = self._held[flavor] - self._quotas[flavor]
        self._borrowed += max(over + further_over, 0) - max(over, 0)


class Meters:
    """Adds up each ClusterQueue's usage as the simulation goes."""

    def __init__(self, objects: Sequence[Object], start: datetime) -> None:
        policies = {obj.key: obj for obj in objects if isinstance(obj, QueuePolicy)}
        queues = sorted((obj for obj in objects if isinstance(obj, ClusterQueue)), key=lambda queue: queue.key)
        self.by_queue = {queue.key: _meters_of(queue, policies.get(queue.key), start) for queue in queues}

    def hold(self, at: float, admission: Admission, sign: int) -> None:
        for meter, flavor, amount in self._shares(admission):
            meter.change(at, flavor, sign * amount)

    def lose(self, admission: Admission, seconds: float) -> None:
        for meter, _, amount in self._shares(admission):
            meter.lost += amount * seconds

    def _shares(self, admission: Admission) -> list[tuple[_Meter, str, int]]:
        meters = self.by_queue.get(admission.cluster_queue, {})
        return [
            (meters[resource], pod_set.flavors.get(resource, ""), amount_of(resource, quantity))
            for pod_set in admission.pod_set_assignments
            for resource, quantity in pod_set.resource_usage.items()
            if resource in meters
        ]


def _meters_of(queue: ClusterQueue, policy: QueuePolicy | None, start: datetime) -> dict[str, _Meter]:
    groups = queue.spec.resource_groups
    quotas: dict[str, Counter[str]] = {resource: Counter() for group in groups for resource in group.covered_resources}
    for flavor in (flavor for group in groups for flavor in group.flavors):
        for quota in flavor.resources:
            quotas[quota.name][flavor.name] = amount_of(quota.name, quota.nominal_quota)
    changes: dict[str, list[_QuotaChange]] = {resource: [] for resource in quotas}
    for window in windows_of(queue, policy):
        for (name, resource), amount in changes_of(window, groups).items():
            changes[resource].append(_QuotaChange((window.from_ - start).total_seconds(), name, amount))
            changes[resource].append(_QuotaChange((window.until - start).total_seconds(), name, -amount))
    return {resource: _Meter(resource, quotas[resource], changes[resource]) for resource in quotas}
