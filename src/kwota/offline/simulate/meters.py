"""How much of each resource a ClusterQueue holds, borrows and loses over time."""

from array import array
from collections import Counter
from collections.abc import Iterable

from kwota.api.quantity import amount_of
from kwota.api.queues import ClusterQueue
from kwota.api.workload import Admission
from kwota.offline.results import Levels, ResourceSummary
from kwota.offline.wording import unit_of


class _Meter:
    """One resource of one queue. Borrowing is counted flavor by flavor, as the engine grants it."""

    def __init__(self, resource: str) -> None:
        self.quotas: Counter[str] = Counter()
        self.lost = 0.0
        self._scale = unit_of(resource).size
        self._held: Counter[str] = Counter()
        self._total = self._borrowed = 0
        self._used_seconds = self._borrowed_seconds = 0.0
        self._times = array("d")
        self._amounts = array("d")

    def change(self, at: float, flavor: str, amount: int) -> None:
        if not self._times or at > self._times[-1]:
            elapsed = at - self._times[-1] if self._times else 0
            self._used_seconds += self._total * elapsed
            self._borrowed_seconds += self._borrowed * elapsed
            self._times.append(at)
            self._amounts.append(0)
        over = self._held[flavor] - self.quotas[flavor]
        self._borrowed += max(over + amount, 0) - max(over, 0)
        self._held[flavor] += amount
        self._total += amount
        self._amounts[-1] = self._total / self._scale

    def close(self, start: float, end: float) -> tuple[ResourceSummary, Levels]:
        self.change(end, "", 0)
        quota = self.quotas.total()
        hour = 3600 * self._scale
        summary = ResourceSummary(
            quota=quota / self._scale,
            use=self._used_seconds / (quota * (end - start)) if quota and end > start else None,
            used_hours=self._used_seconds / hour,
            borrowed_hours=self._borrowed_seconds / hour,
            lost_hours=self.lost / hour,
        )
        return summary, Levels(self._times, self._amounts)


class Meters:
    """Adds up each ClusterQueue's usage as the simulation goes."""

    def __init__(self, queues: Iterable[ClusterQueue]) -> None:
        self.by_queue: dict[str, dict[str, _Meter]] = {}
        for queue in sorted(queues, key=lambda queue: queue.key):
            meters = self.by_queue[queue.key] = {}
            for group in queue.spec.resource_groups:
                meters.update({resource: _Meter(resource) for resource in group.covered_resources})
                for flavor in group.flavors:
                    for quota in flavor.resources:
                        meters[quota.name].quotas[flavor.name] = amount_of(quota.name, quota.nominal_quota)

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
