"""Kueue's counters and histograms, derived from each stored Workload's before and after."""

from collections.abc import Sequence
from datetime import datetime

from prometheus_client import CollectorRegistry

from kwota.api import keys
from kwota.api.meta import Object
from kwota.api.queues import ClusterQueue, Cohort
from kwota.api.slices import REPLACED
from kwota.api.status import waiting_since
from kwota.api.stored_messages import last_preemptor
from kwota.api.unstructured import dig
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, PREEMPTED, QUOTA_RESERVED, Workload
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.controller.metrics.losses import Losses
from kwota.controller.metrics.series import Owner, Series
from kwota.jobs.framework.actions import PatchJob, Target, Write

_WAITS = (1.0, *(2.5 * 2**doublings for doublings in range(15)))
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_CLASS = ("priority_class",)
_CAUSE = ("reason", "underlying_cause")

# Name, what it says, further labels. Those of the first two tables also have a twin for each LocalQueue.
_COUNTS = (
    ("quota_reserved_workloads_total", "Times a Workload was given quota.", _CLASS),
    ("admitted_workloads_total", "Times a Workload was admitted.", _CLASS),
    ("finished_workloads_total", "Workloads that finished.", _CLASS),
    ("evicted_workloads_total", "Times a Workload was evicted.", _CAUSE + _CLASS),
)
_TIMES = (
    ("quota_reserved_wait_time_seconds", "From joining the queue to getting quota.", _CLASS),
    ("admission_wait_time_seconds", "From joining the queue to admission.", _CLASS),
    ("admission_checks_wait_time_seconds", "From getting quota to passing the admission checks.", _CLASS),
    ("ready_wait_time_seconds", "From joining the queue to all pods being ready.", _CLASS),
    ("admitted_until_ready_wait_time_seconds", "From admission to all pods being ready.", _CLASS),
)
_CLUSTER_QUEUE_ONLY = (
    ("evicted_workloads_once_total", "Workloads evicted for this cause at least once.", _CAUSE + _CLASS),
    ("replaced_workload_slices_total", "Times an elastic job grew.", ()),
    ("pods_ready_to_evicted_time_seconds", "From all pods being ready to eviction.", _CAUSE),
    ("workload_eviction_latency_seconds", "From eviction to giving up the quota.", ("reason",)),
)


class Transitions:
    """The counters and histograms. Only the leader tells it of anything."""

    def __init__(self, queues: KnownQueues, registry: CollectorRegistry) -> None:
        self._queues, self._series = queues, Series("kueue_", queues.custom_labels)
        self._losses = Losses(registry)
        registry.register(self._series)
        self._fleet = Series("multikueue_workloads_")
        registry.register(self._fleet)
        by_worker = "cluster_queue", "cluster", "replica_role"
        self._fleet.define("dispatched_total", "Workloads created on a worker.", by_worker)
        self._fleet.define("admitted_total", "Times a worker was chosen to run a Workload.", by_worker)
        for name, text, labels in (*_COUNTS, *_TIMES, *_CLUSTER_QUEUE_ONLY):
            buckets = _WAITS if name == "admission_wait_time_seconds" else _WAITS[:14]
            self._define(name, text, ("cluster_queue", *labels), buckets)
        for name, text, labels in (*_COUNTS, *_TIMES):
            self._define(f"local_queue_{name}", text, ("name", "namespace", *labels), _WAITS[:14])
        self._define(
            "preempted_workloads_total", "Preemptions, by who caused them.", ("preempting_cluster_queue", "reason")
        )
        self._define(
            "cohort_subtree_admitted_workloads_total", "Admissions anywhere under a cohort.", ("cohort", *_CLASS)
        )
        self._define("admission_attempts_total", "Steps that tried to admit, by whether they did.", ("result",))
        self._define("admission_attempt_duration_seconds", "How long a step that tried to admit took.", ("result",))
        text = "From a job's creation to its Workload's."
        self._define("workload_creation_latency_seconds", text, ("job_kind",), [0.01 * 2**n for n in range(11)])
        text = "From admission to the removal of a pod's gate."
        self._define("pod_scheduling_gate_removal_seconds", text, ("name", "cluster_queue", "is_group"))

    def job_written(self, write: Write, job: Target | None, now: datetime) -> None:
        if job and job.metadata.generation <= 1 and self._queues.config.enabled("MetricForWorkloadCreationLatency"):
            began = job.metadata.creation_timestamp or now
            latency = (now.replace(microsecond=0) - began).total_seconds()  # both have whole seconds when stored
            queue = "LocalQueue", f"{job.metadata.namespace}/{job.metadata.labels.get(keys.QUEUE, '')}"
            self._record("workload_creation_latency_seconds", max(0, latency), job.kind.kind, source=queue)
        elif isinstance(write, PatchJob) and "schedulingGates" in write.patch.get("spec", {}):
            pod = write.target.metadata
            name = dig(write.patch, "metadata", "annotations", keys.WORKLOAD) or pod.annotations.get(keys.WORKLOAD)
            workload = self._queues.workloads.get(f"{pod.namespace}/{name}")
            if workload and workload.holds(ADMITTED):
                self.ungated(keys.ADMISSION_GATE if keys.MANAGED in pod.labels else keys.ELASTIC_GATE, workload, now)

    def ungated(self, gate: str, workload: Workload, now: datetime) -> None:
        grouped = str(keys.IS_GROUP_WORKLOAD in workload.metadata.annotations).lower()
        labels = gate, self._queues.cluster_queue_of(workload), grouped
        self._record("pod_scheduling_gate_removal_seconds", _since(workload, ADMITTED, now), *labels)

    def offered(self, workload: Workload, worker: str) -> None:
        self._fleet.record("dispatched_total", 1, (self._queues.cluster_queue_of(workload), worker, self._queues.role))

    def chosen(self, workload: Workload, worker: str) -> None:
        self._fleet.record("admitted_total", 1, (self._queues.cluster_queue_of(workload), worker, self._queues.role))

    def admission_attempted(self, seconds: float, reserved: int) -> None:
        result = "success" if reserved else "inadmissible"
        self._record("admission_attempts_total", 1, result)
        self._record("admission_attempt_duration_seconds", seconds, result)

    def workload_changed(self, before: Workload, after: Workload, now: datetime) -> None:
        if before.status == after.status:
            return
        if after.status.scheduling_stats != before.status.scheduling_stats:
            self._evictions(before, after, now)
        if before.status.admission and not after.status.admission and (evicted := after.condition(EVICTED)):
            latency, queue = _since(after, EVICTED, now), before.status.admission.cluster_queue
            if evicted.holds:
                self._record("workload_eviction_latency_seconds", latency, queue, evicted.reason)
        if after.status.admission:
            self._progress(before, after, now)
        if ending := _became(before, after, FINISHED):
            self._for_queues("finished_workloads_total", 1, after)
            if ending == REPLACED and after.status.admission:
                self._record("replaced_workload_slices_total", 1, after.status.admission.cluster_queue)

    def queue_changed(self, before: Object | None, after: Object | None) -> None:
        """Drop the series of what has ceased to exist. A cohort with no object does so when its last child leaves."""
        self._losses.queue_changed(before, after)
        if before and not after:
            self._series.forget((before.kind, before.key))
            self._fleet.forget((before.kind, before.key))
        if (left := _cohort_above(before)) and left != _cohort_above(after) and not self._queues.has_cohort(left):
            self._series.forget(("Cohort", left))

    def _progress(self, before: Workload, after: Workload, now: datetime) -> None:
        if _became(before, after, QUOTA_RESERVED):
            self._for_queues("quota_reserved_workloads_total", 1, after)
            self._for_queues("quota_reserved_wait_time_seconds", _waited(after, now), after)
        if _became(before, after, ADMITTED):
            self._for_queues("admitted_workloads_total", 1, after)
            self._for_queues("admission_wait_time_seconds", _waited(after, now), after)
            if after.status.admission_checks:
                self._for_queues("admission_checks_wait_time_seconds", _since(after, QUOTA_RESERVED, now), after)
            if self._queues.config.enabled("MetricsForCohorts"):
                for cohort in self._queues.cohorts_above(self._queues.cluster_queue_of(after)):
                    self._record("cohort_subtree_admitted_workloads_total", 1, cohort, _priority_class(after))
        if _became(before, after, PODS_READY) == "Started":
            self._for_queues("ready_wait_time_seconds", _waited(after, now), after)
            self._for_queues("admitted_until_ready_wait_time_seconds", _since(after, ADMITTED, now), after)

    def _evictions(self, before: Workload, after: Workload, now: datetime) -> None:
        queue, earlier = self._queues.cluster_queue_of(before), _eviction_counts(before)
        for cause, count in _eviction_counts(after).items():
            if count <= earlier.get(cause, 0):
                continue
            self._for_queues("evicted_workloads_total", count - earlier.get(cause, 0), before, *cause)
            if cause not in earlier:
                self._record("evicted_workloads_once_total", 1, queue, *cause, _priority_class(after))
            if before.holds(PODS_READY):
                self._record("pods_ready_to_evicted_time_seconds", _since(before, PODS_READY, now), queue, *cause)
            if cause[0] == PREEMPTED and (preempted := after.condition(PREEMPTED)):
                self._losses.preempted(before, now)
                preemptor = last_preemptor(after)
                self._record(
                    "preempted_workloads_total", 1, preemptor.cluster_queue if preemptor else "", preempted.reason
                )

    def _for_queues(self, name: str, value: float, workload: Workload, *labels: str) -> None:
        labels = (*labels, _priority_class(workload))
        if cluster_queue := self._queues.cluster_queue_of(workload):
            self._record(name, value, cluster_queue, *labels)
        local = self._queues.local_queue_of(workload)
        if local and self._queues.measured(local):
            self._record(f"local_queue_{name}", value, local.metadata.name, local.metadata.namespace, *labels)

    def _record(self, name: str, value: float, *labels: str, source: Owner | None = None) -> None:
        self._series.record(name, value, (*labels, self._queues.role), source)

    def _define(self, name: str, text: str, labels: Sequence[str], buckets: Sequence[float] = _SECONDS) -> None:
        self._series.define(name, text, (*labels, "replica_role"), () if name.endswith("_total") else buckets)


def _cohort_above(obj: Object | None) -> str:
    if isinstance(obj, ClusterQueue):
        return obj.spec.cohort_name
    return obj.spec.parent_name if isinstance(obj, Cohort) else ""


def _became(before: Workload, after: Workload, kind: str) -> str:
    """The condition's reason if it has just turned true, else nothing."""
    new = after.condition(kind)
    if new is None or not new.holds:
        return ""
    old = before.condition(kind)
    return "" if old and old.holds and old.last_transition_time == new.last_transition_time else new.reason


def _since(workload: Workload, kind: str, now: datetime) -> float:
    condition = workload.condition(kind)
    began = condition.last_transition_time if condition else workload.metadata.creation_timestamp
    return max(0, (now - (began or now)).total_seconds())


def _waited(workload: Workload, now: datetime) -> float:
    return max(0, (now - (waiting_since(workload) or now)).total_seconds())


def _priority_class(workload: Workload) -> str:
    return workload.spec.priority_class_ref.name if workload.spec.priority_class_ref else ""


def _eviction_counts(workload: Workload) -> dict[tuple[str, str], int]:
    stats = workload.status.scheduling_stats
    return {(each.reason, each.underlying_cause): each.count for each in stats.evictions} if stats else {}
