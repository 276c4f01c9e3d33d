"""`kwota/min-runtime`: no preemptor may evict a Workload of this ClusterQueue until it has run for so long."""

from datetime import datetime, timedelta

from kwota.api.annotations import min_runtime
from kwota.api.status import after
from kwota.engine.model.infos import ClusterQueueInfo, Effect, WorkloadInfo
from kwota.engine.policy import Policy


class MinRuntime(Policy):
    """Protects each run for the time that its queue states. Backfill keeps the room for whoever waits for that."""

    def start(self) -> None:
        self._lengths: dict[str, timedelta] = {}  # by ClusterQueue

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        if length := min_runtime(queue.annotations):
            self._lengths[queue.name] = length
            return Effect.PROTECTS
        self._lengths.pop(queue.name, None)
        return Effect.NONE

    def protected_until(self, info: WorkloadInfo, queue: ClusterQueueInfo, admitted_at: datetime) -> datetime | None:
        length = self._lengths.get(queue.name)
        return after(admitted_at, length) if length else None
