"""The scheduler's metrics, under kube-scheduler's names, labels and buckets."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kwota.placement.messages import Bind
from kwota.placement.queue import SubQueue
from kwota.placement.scheduler import Scheduler

_MOST_ATTEMPTS_LABELLED = 15


def _doubling(first: float, count: int) -> list[float]:
    return [first * 2**power for power in range(count)]


class SchedulerMetrics(Collector):
    """Counts what the pod scheduler does, under kube-scheduler's names."""

    def __init__(self, scheduler: Scheduler, profile: str, registry: CollectorRegistry) -> None:
        self._queue, self._profile = scheduler.queue, profile
        attempts = Counter(
            "scheduler_schedule_attempts",
            "Attempts to place a pod, by how they ended.",
            ["result", "profile"],
            registry=registry,
        )
        durations = Histogram(
            "scheduler_scheduling_attempt_duration_seconds",
            "Time that an attempt took, its binding included.",
            ["result", "profile"],
            buckets=_doubling(0.001, 15),
            registry=registry,
        )
        self._by_result = {
            result: (attempts.labels(result, profile), durations.labels(result, profile))
            for result in ("scheduled", "unschedulable", "error")
        }
        self._attempts_needed = Histogram(
            "scheduler_pod_scheduling_attempts",
            "Attempts that a pod needed until it was bound.",
            buckets=_doubling(1, 5),
            registry=registry,
        )
        self._waits = Histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "Time from a pod's entering the queue without scheduling gates until it was bound.",
            ["attempts"],
            buckets=_doubling(0.01, 20),
            registry=registry,
        )
        registry.register(self)

    def attempted(self, result: str, pods: int, seconds: float) -> None:
        attempts, durations = self._by_result[result]
        attempts.inc(pods)
        for _ in range(pods):
            durations.observe(seconds)

    def bound(self, bind: Bind, now: datetime) -> None:
        label = str(bind.attempts) if bind.attempts < _MOST_ATTEMPTS_LABELLED else f"{_MOST_ATTEMPTS_LABELLED}+"
        self._attempts_needed.observe(bind.attempts)
        self._waits.labels(label).observe((now - bind.queued_at).total_seconds())

    def collect(self) -> Iterator[Metric]:
        queue = self._queue
        pending = GaugeMetricFamily("scheduler_pending_pods", "Pods in each pool of the queue.", labels=["queue"])
        for pool in SubQueue:
            pending.add_metric([pool.value], queue.pending[pool])
        incoming = CounterMetricFamily(
            "scheduler_queue_incoming_pods", "Pods that entered a pool, by the cause.", labels=["queue", "event"]
        )
        for (pool, event), pods in queue.incoming.items():
            incoming.add_metric([pool.value, event], pods)
        held = GaugeMetricFamily(
            "scheduler_unschedulable_pods", "Waiting pods that each plugin holds back.", labels=["plugin", "profile"]
        )
        for plugin, pods in queue.held_by_plugin.items():
            held.add_metric([plugin, self._profile], pods)
        return iter((pending, incoming, held))
