"""The queues and Workloads as this replica knows them."""

import heapq
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from kwota.api.cohort_tree import cycle_above, lineage
from kwota.api.config import Configuration
from kwota.api.meta import Object, ObjectMeta
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue, Cohort, CohortStatus, LocalQueue, QueueStatus
from kwota.api.status import Phase, phase_of, queued_since, withheld
from kwota.api.workload import Workload
from kwota.controller.metrics.series import Owner
from kwota.engine.core import Engine
from kwota.engine.views import Place
from kwota.kube.pacing import paced

Line = Callable[[str], Awaitable[Iterable[tuple[Place, Workload]]]]  # who is pending in a ClusterQueue


@dataclass
class KnownQueues:
    """The mappings are live caches. A standby has no `engine`, and goes by what the leader has stored."""

    config: Configuration
    cluster_queues: Mapping[str, ClusterQueue]
    local_queues: Mapping[str, LocalQueue]
    cohorts: Mapping[str, Cohort]
    workloads: Mapping[str, Workload]
    engine: Engine | None = None
    engines_line: Line | None = None
    policies: Mapping[str, QueuePolicy] = field(default_factory=dict)

    def copy(self) -> Self:
        """For a reader that pauses, while the caches go on changing."""
        return replace(
            self,
            cluster_queues=dict(self.cluster_queues),
            local_queues=dict(self.local_queues),
            cohorts=dict(self.cohorts),
            workloads=dict(self.workloads),
            policies=dict(self.policies),
        )

    @property
    def role(self) -> str:
        if not self.config.leader_election.leader_elect:
            return "standalone"
        return "leader" if self.engine else "follower"

    def status(self, queue: ClusterQueue | LocalQueue) -> QueueStatus:
        status = self._engines_status(queue)
        return status if isinstance(status, QueueStatus) else queue.status

    def cohort_status(self, cohort: Cohort) -> CohortStatus:
        status = self._engines_status(cohort)
        return status if isinstance(status, CohortStatus) else cohort.status

    async def pending(self, cluster_queue: str) -> Iterable[Workload]:
        """In the order in which they would be tried."""
        line: list[tuple[Place, int, Workload]] = []
        async for place, workload in paced(await (self.engines_line or self._stored_line)(cluster_queue)):
            heapq.heappush(line, (place, len(line), workload))  # unlike a sort, this can pause
        return (heapq.heappop(line)[-1] for _ in range(len(line)))

    def local_queue_of(self, workload: Workload) -> LocalQueue | None:
        return self.local_queues.get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")

    def cluster_queue_of(self, workload: Workload) -> str:
        if admission := workload.status.admission:
            return admission.cluster_queue
        local = self.local_queue_of(workload)
        return local.spec.cluster_queue if local else ""

    def measured(self, queue: LocalQueue) -> bool:
        settings = self.config.metrics.local_queue_metrics
        selected = settings.local_queue_selector is None or settings.local_queue_selector.matches(queue.metadata.labels)
        return settings.enable and selected and self.config.enabled("LocalQueueMetrics")

    def custom_labels(self, owner: Owner | None) -> dict[str, str]:
        """A queue or cohort that has no object counts as one without labels."""
        if owner is None or not self.config.metrics.custom_labels:
            return {}
        kind, key = owner
        caches: dict[str, Mapping[str, Object]]
        caches = {"ClusterQueue": self.cluster_queues, "LocalQueue": self.local_queues, "Cohort": self.cohorts}
        obj = caches[kind].get(key)
        return self.custom_labels_in(kind, obj.metadata if obj else ObjectMeta())

    def custom_labels_in(self, kind: str, metadata: ObjectMeta) -> dict[str, str]:
        return {f"custom_{label.name}": label.value_in(metadata) for label in self.config.custom_labels(kind)}

    def cohorts_above(self, cluster_queue: str) -> list[str]:
        queue = self.cluster_queues.get(cluster_queue)
        return self.lineage(queue.spec.cohort_name if queue else "")

    def lineage(self, cohort: str) -> list[str]:
        """The cohort, its parent, and so on to the root. Empty if that runs in a circle."""
        return [] if cycle_above(cohort, self.cohorts) else lineage(cohort, self.cohorts)

    def all_cohorts(self) -> Iterator[str]:
        return (name for name in sorted(self._named_cohorts()) if self.lineage(name))

    def has_cohort(self, name: str) -> bool:
        return name in self._named_cohorts()

    def _named_cohorts(self) -> set[str]:
        """A cohort exists as soon as something names it."""
        named = {queue.spec.cohort_name for queue in self.cluster_queues.values()}
        return named | {name for cohort in self.cohorts.values() for name in (cohort.key, cohort.spec.parent_name)}

    def _engines_status(self, obj: ClusterQueue | LocalQueue | Cohort) -> QueueStatus | CohortStatus | None:
        """A paused step may be in the middle of a what-if."""
        status = self.engine.status_of(obj.kind, obj.key) if self.engine and not self.engine.is_paused else None
        return status if isinstance(status, QueueStatus | CohortStatus) else None

    async def _stored_line(self, cluster_queue: str) -> list[tuple[Place, Workload]]:
        """A standby's estimate, which leaves out admission fair sharing."""
        return [
            ((-(each.spec.priority or 0), queued_since(each, self.config)), each)
            async for each in paced(list(self.workloads.values()))
            if self.cluster_queue_of(each) == cluster_queue and self.is_pending(each)
        ]

    def is_pending(self, workload: Workload) -> bool:
        return phase_of(workload) is Phase.PENDING and not withheld(workload, self.config)
