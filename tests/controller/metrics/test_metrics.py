"""The engine decides, and Prometheus' own parser reads what the metrics make of it."""

import asyncio
import math

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from kwota.api.config import FairSharingConfig, LocalQueueMetrics, Metrics, WaitForPodsReady
from kwota.api.selectors import LabelSelector
from kwota.controller.metrics.gauges import gauges
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.controller.metrics.transitions import Transitions
from kwota.kube.metrics import exposition, new_registry
from tests.engine.test_slices import grow
from tests.support import objects
from tests.support.sim import Sim

OLDEST, LOST = "kwota_oldest_pending_workload_age_seconds", "kwota_preempted_resource_seconds_total"
URGENT = {"priorityClassRef": {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"}}


class Watched(Sim):
    def __init__(self, **config):
        super().__init__(**{"metrics": Metrics(enable_cluster_queue_resources=True), **config})
        self.queues, self.registry = KnownQueues(self.config, {}, {}, {}, {}, self.engine), new_registry()
        self.transitions = Transitions(self.queues, self.registry)
        self.driver.watch(self.count)

    def sync(self):
        caches = {
            "ClusterQueue": "cluster_queues",
            "LocalQueue": "local_queues",
            "Cohort": "cohorts",
            "Workload": "workloads",
            "QueuePolicy": "policies",
        }
        for kind, cache in caches.items():
            setattr(self.queues, cache, {key: obj for (sort, key), obj in self.store.items() if sort == kind})

    def count(self, before, after, urgent):
        if before and after:
            self.sync()
            self.transitions.workload_changed(before, after, self.now)

    def samples(self, metric, /, **labels):
        self.sync()
        text = b"".join(asyncio.run(exposition(self.registry, lambda: gauges(self.queues, self.now))))
        families = text_string_to_metric_families(text.decode())
        found = (
            sample for family in families for sample in family.samples if sample.name in (f"kueue_{metric}", metric)
        )
        return [sample for sample in found if labels.items() <= sample.labels.items()]

    def value(self, metric, /, **labels):
        (sample,) = self.samples(metric, **labels)
        return sample.value


def test_pending_resources_include_those_of_a_queue_that_admits_nothing():
    sim = Watched()
    sim.queue("lab", spec={"stopPolicy": "Hold"}, cpu=2)
    sim.submit("three", "lab", pods=3, cpu="500m")
    sim.submit("one", "lab", cpu=1)
    assert sim.value("cluster_queue_resource_pending", resource="cpu") == 2.5
    sim.edit("one", "spec", active=False)
    assert sim.value("cluster_queue_resource_pending", resource="cpu") == 1.5


def test_admission_and_waiting():
    sim = Watched()
    sim.queue("lab", cpu=2, memory="1Gi")
    sim.submit("first", "lab", cpu="1500m", memory="512Mi")
    sim.submit("second", "lab", cpu=2, spec=URGENT)
    assert sim.value("pending_workloads", cluster_queue="lab", status="inadmissible") == 1
    assert sim.value("local_queue_pending_workloads", name="lab", namespace="default", status="active") == 0
    assert sim.value("cluster_queue_resource_usage", flavor="default", resource="cpu") == 1.5
    assert sim.value("local_queue_resource_reservation", resource="memory") == 2**29
    assert sim.value("cluster_queue_resource_pending", resource="cpu") == 2
    assert sim.value("cluster_queue_nominal_quota", resource="memory") == 2**30
    assert sim.value("cluster_queue_borrowing_limit", resource="cpu") == math.inf
    assert [sample.value for sample in sim.samples("cluster_queue_status")] == [0, 1, 0]

    sim.advance(29)
    sim.finish("first")
    (admitted,) = sim.samples("admitted_workloads_total", priority_class="urgent")
    assert admitted.labels == {"cluster_queue": "lab", "priority_class": "urgent", "replica_role": "leader"}
    assert admitted.value == 1
    assert sim.value("admission_wait_time_seconds_sum", priority_class="urgent") == 30
    buckets = sim.samples("local_queue_quota_reserved_wait_time_seconds_bucket", priority_class="urgent")
    assert [(b.labels["le"], b.value) for b in buckets[3:6]] == [("10.0", 0), ("20.0", 0), ("40.0", 1)]
    assert (len(buckets), len(sim.samples("admission_wait_time_seconds_bucket", priority_class=""))) == (15, 17)
    assert sim.value("finished_workloads_total") == sim.value("local_queue_finished_workloads") == 1
    assert sim.value("admitted_active_workloads") == sim.value("reserving_active_workloads") == 1


def test_only_a_step_that_looks_at_a_line_is_an_attempt():
    sim = Sim()
    sim.queue("lab", cpu=2)
    sim.advance(60)
    assert sim.engine.scans == 0
    sim.submit("large", "lab", cpu=3)
    sim.advance(60)
    assert sim.engine.scans == 1


def test_preemption_is_counted_for_the_victim_and_the_preemptor():
    sim = Watched(wait_for_pods_ready=WaitForPodsReady())
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=2)
    sim.queue("borrower", cohort="lab", cpu=0)
    sim.submit("sweep", "borrower", cpu=2)
    for name in ("train", "tune"):
        sim.advance(4)
        sim.ready("sweep")
        sim.submit(name, "owner", cpu=2)
        sim.advance(7)
        sim.stopped("sweep")
        sim.finish(name)
    assert sim.value("preempted_workloads_total", preempting_cluster_queue="owner", reason="InCohortReclamation") == 2
    assert sim.value("evicted_workloads_total", cluster_queue="borrower", reason="Preempted", underlying_cause="") == 2
    assert sim.value("local_queue_evicted_workloads_total", name="borrower") == 2
    assert sim.value("evicted_workloads_once_total") == 1
    assert sim.value("workload_eviction_latency_seconds_sum", reason="Preempted") == 14
    assert sim.value("admitted_until_ready_wait_time_seconds_sum") == 8
    assert sim.value("pods_ready_to_evicted_time_seconds_sum") == 2
    assert sim.value("cohort_subtree_admitted_workloads_total", cohort="lab") == 5


def test_cohort_tree():
    sim = Watched(fair_sharing=FairSharingConfig(preemption_strategies=("LessThanInitialShare",)))
    sim.apply(objects.cohort("lab", {"default": {"cpu": {"nominal": 1, "lend": 4}}}, parent="campus"))
    sim.queue("a", cohort="lab", cpu={"nominal": 10, "lend": 6})
    sim.queue("b", cohort="campus", cpu=2)
    sim.submit("big", "b", cpu=5)
    assert {s.labels["cohort"]: s.value for s in sim.samples("cohort_subtree_quota")} == {"lab": 7, "campus": 6}
    assert sim.value("cohort_subtree_resource_reservations", cohort="campus") == 5
    assert sim.value("cohort_subtree_admitted_active_workloads", cohort="lab") == 0
    assert sim.value("cluster_queue_weighted_share", cluster_queue="b") == 500
    assert sim.value("cluster_queue_info", cluster_queue="a", parent_cohort="lab", root_cohort="campus") == 1
    assert sim.value("cohort_info", cohort="campus", parent_cohort="", root_cohort="campus") == 1


def test_shares_are_not_rounded_as_in_a_status():
    sim = Watched(fair_sharing=FairSharingConfig(preemption_strategies=("LessThanInitialShare",)))
    sim.apply(objects.cohort("lab", parent="campus"))
    sim.queue("borrower", cohort="lab", cpu=0)
    sim.queue("lender", cohort="campus", cpu=3000)
    sim.submit("small", "borrower", cpu=1)
    assert sim.value("cluster_queue_weighted_share", cluster_queue="borrower") == pytest.approx(1 / 3)
    assert sim.value("cohort_weighted_share", cohort="lab") == pytest.approx(1 / 3)


def test_a_cycle_of_cohorts_does_not_stop_the_scrape():
    sim = Watched()
    sim.apply(objects.cohort("a", parent="b"), objects.cohort("b", parent="a"))
    sim.queue("q", cohort="a", cpu=1)
    assert sim.value("admitted_active_workloads") == 0
    assert not sim.samples("cohort_info")


def test_a_deleted_queue_takes_only_its_own_series_along():
    sim = Watched()
    for name in ("kept", "gone"):
        sim.queue(name, cpu=1)
        sim.submit(name, name, cpu=1)
    for key in (("ClusterQueue", "gone"), ("LocalQueue", "default/gone")):
        sim.transitions.queue_changed(sim.driver.objects.pop(key), None)
    assert [s.labels["cluster_queue"] for s in sim.samples("admitted_workloads_total")] == ["kept"]
    assert [s.labels["name"] for s in sim.samples("local_queue_admission_wait_time_seconds_count")] == ["kept"]


def test_optional_metrics_stay_off():
    nobody = LocalQueueMetrics(enable=True, local_queue_selector=LabelSelector(match_labels={"metrics": "on"}))
    sim = Watched(metrics=Metrics(local_queue_metrics=nobody))
    sim.queue("lab", cpu=1)
    sim.submit("job", "lab", cpu=1)
    assert sim.value("admitted_workloads_total") == 1
    for name in ("local_queue_admitted_workloads_total", "local_queue_status", "cluster_queue_nominal_quota"):
        assert not sim.samples(name)


def test_a_standby_lines_workloads_up_as_the_engine_does():
    sim = Watched(wait_for_pods_ready=WaitForPodsReady(), prompt=True)
    sim.queue("lab", cpu=1)
    for name, priority in (("stuck", 0), ("early", 0), ("late", 0)):
        sim.submit(name, "lab", priority, cpu=1)
    sim.advance(1800 + 61)
    sim.submit("urgent", "lab", 5, cpu=1)
    sim.sync()
    sim.queues.engine = None
    for line in (sim.engine.pending("lab"), asyncio.run(sim.queues.pending("lab"))):
        assert [workload.metadata.name for workload in line] == ["urgent", "late", "stuck"]


def test_a_standby_adds_nothing_to_a_sum_over_replicas():
    sim = Watched()
    sim.queue("lab", cohort="campus", cpu=1)
    sim.submit("large", "lab", cpu=2)
    assert sim.samples("pending_workloads")
    sim.queues.engine = None
    assert asyncio.run(exposition(CollectorRegistry(), lambda: gauges(sim.queues, sim.now))) == []


def test_pending_workloads_are_counted_by_what_blocks_them():
    sim = Watched()
    sim.queue("lab", cpu=3, spec={"queueingStrategy": "StrictFIFO"})
    for name, cpu in (("running", 2), ("head", 2), ("small", 1), ("tiny", 1)):
        sim.submit(name, "lab", cpu=cpu)
    counts = {sample.labels["blocker"]: sample.value for sample in sim.samples("kwota_blocked_workloads")}
    assert counts == {"NoFit": 1, "Behind": 2}


def test_workloads_are_counted_and_timed_even_if_their_queues_are_missing_or_stopped():
    sim = Watched()
    sim.queue("lab", cpu=1)
    sim.queue("idle", cpu=1)
    sim.apply(objects.local_queue("astray", "polo"), objects.local_queue("paused", "lab", stopPolicy="Hold"))
    sim.submit("inactive", "lab", cpu=1, spec={"active": False})
    for queue in ("misspelt", "astray", "paused"):
        sim.submit(queue, queue, cpu=1)
    sim.submit("large", "lab", cpu=2)
    sim.advance(100)
    blocked = {tuple(sample.labels.values()): sample.value for sample in sim.samples("kwota_blocked_workloads")}
    assert blocked == {
        ("LocalQueueMissing", ""): 1,
        ("ClusterQueueMissing", "polo"): 1,
        ("LocalQueueStopped", "lab"): 1,
        ("NoFit", "lab"): 1,
    }
    ages = {sample.labels["cluster_queue"]: sample.value for sample in sim.samples(OLDEST)}
    assert ages == {"": 103, "polo": 102, "lab": 101, "idle": 0}


def test_a_victim_loses_its_run_and_then_waits_anew():
    sim = Watched(prompt=True)
    sim.queue("lab", within="LowerPriority", cpu=8, gpu=8)
    sim.queue("alone", cpu=1)
    for name in ("lab", "alone"):
        sim.transitions.queue_changed(None, sim.store["ClusterQueue", name])

    def lost():
        return {tuple(sample.labels.values()): sample.value for sample in sim.samples(LOST)}

    assert lost() == {("lab", "default", "cpu"): 0, ("lab", "default", "gpu"): 0}
    sim.submit("sweep", "lab", pods=3, cpu="500m", gpu=2)
    sim.advance(599)
    sim.submit("train", "lab", 1, gpu=8)
    assert lost() == {("lab", "default", "cpu"): 1.5 * 600, ("lab", "default", "gpu"): 6 * 600}
    sim.advance(40)
    assert sim.value(OLDEST, cluster_queue="lab") == 40

    sim.finish("train")
    sim.advance(9)
    sim.submit("tune", "lab", 1, gpu=8)
    sim.advance(50)
    sim.edit("tune", "spec", active=False)  # an eviction, but no preemption
    assert lost()["lab", "default", "gpu"] == 6 * 610
    sim.transitions.queue_changed(sim.store["ClusterQueue", "lab"], None)
    assert lost() == {}


def test_a_cohort_without_an_object_takes_its_series_along_when_its_last_child_leaves():
    sim = Watched()
    sim.apply(objects.cohort("lab", parent="campus"))
    for name, cohort in (("a", "lab"), ("b", "annex"), ("c", "annex")):
        sim.queue(name, cohort=cohort, cpu=1)
        sim.submit(name, name, cpu=1)

    def counted_after(kind, name, new=None):
        old = sim.driver.objects.pop((kind, name))
        if new:
            sim.apply(new)
        sim.sync()
        sim.transitions.queue_changed(old, new)
        return {sample.labels["cohort"] for sample in sim.samples("cohort_subtree_admitted_workloads_total")}

    assert counted_after("ClusterQueue", "b") == {"lab", "campus", "annex"}
    assert counted_after("ClusterQueue", "c") == {"lab", "campus"}
    assert counted_after("ClusterQueue", "a") == {"lab", "campus"}
    assert counted_after("Cohort", "lab", objects.cohort("lab", parent="town")) == {"lab"}
    assert counted_after("Cohort", "lab") == set()


def test_a_growth_is_counted_once_it_replaces_its_slice_and_its_quota_only_once():
    sim = Watched()
    sim.queue("q", cpu=4)
    sim.submit("a", "q", pods=2, cpu=1)
    grow(sim, "a", "b", 3)
    grow(sim, "b", "c", 5)
    assert sim.value("replaced_workload_slices_total", cluster_queue="q") == 1
    assert sim.value("cluster_queue_resource_usage", resource="cpu") == 3
    assert sim.value("admitted_active_workloads") == sim.value("pending_workloads", status="inadmissible") == 1
