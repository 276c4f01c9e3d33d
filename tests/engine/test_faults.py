"""Stored objects that no webhook of ours has seen. Each may stop what depends on it, and nothing else."""

import random
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from kwota.api.config import AdmissionFairSharingConfig, RetentionPolicies, WaitForPodsReady, WorkloadRetention
from kwota.api.queues import AdmissionCheck, LocalQueue
from kwota.api.workload import Workload
from tests.support import objects
from tests.support.sim import START, Sim, minutes

HUGE = "1e100"
TWO = {"default": {"cpu": 2}}


def active(sim, kind, key):
    (condition,) = sim.engine.status_of(kind, key).conditions
    return f"{condition.status} {condition.reason}: {condition.message}"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"metadata": {"annotations": {"kwota/backfill": "yes"}}}, "[kwota/backfill]: 'yes' must be"),
        ({"metadata": {"annotations": {"kwota/min-runtime": "soon"}}}, "'soon' is not a duration"),
        ({"metadata": {"annotations": {"kwota/backfil": "true"}}}, "unknown annotation"),
        ({"fairSharing": {"weight": HUGE}}, "spec.fairSharing.weight"),
        ({"quota": {"default": {"cpu": {"nominal": 2, "lend": HUGE}}}}, "lendingLimit of cpu in flavor default"),
    ],
)
def test_a_bad_setting_stops_only_its_cluster_queue_and_evicts_nothing(sim, fields, words):
    sim.queue("odd", TWO, "lab")
    sim.queue("sound", TWO, "lab")
    sim.submit("old", "odd", cpu=1)
    assert sim.apply(objects.cluster_queue("odd", **{"quota": TWO, "cohort": "lab", **fields})) + sim.restart() == []
    assert sim.submit("waits", "odd", cpu=1) + sim.submit("runs", "sound", cpu=1) == ["admit runs"]
    assert active(sim, "ClusterQueue", "odd").startswith("False Misconfigured")
    assert words in active(sim, "ClusterQueue", "odd")
    assert sim.queue("odd", TWO, "lab") == ["admit waits"]


def test_an_unreadable_limit_on_a_cohort_stops_only_its_tree(sim):
    sim.queue("cousin", TWO, "root")
    sim.queue("stranger", TWO, "elsewhere")
    sim.apply(objects.cohort("odd", {"default": {"cpu": {"nominal": 1, "lend": HUGE}}}, "root"))
    assert sim.submit("waits", "cousin", cpu=1) + sim.submit("runs", "stranger", cpu=1) == ["admit runs"]
    assert "Cohort odd, which has a bad setting" in active(sim, "ClusterQueue", "cousin")
    assert sim.delete("Cohort", "odd") == ["admit waits"]


def test_an_unreadable_weight_stops_a_local_queue_and_unreadable_past_usage_is_forgotten():
    sim = Sim(admission_fair_sharing=AdmissionFairSharingConfig(usage_half_life_time=minutes(9)))
    sim.queue("q", TWO)
    past = {"consumedResources": {"cpu": HUGE}, "lastUpdate": START}
    status = {"fairSharing": {"weightedShare": 0, "admissionFairSharingStatus": past}}
    sim.apply(objects.build(LocalQueue, "used", "default", spec={"clusterQueue": "q"}, status=status))
    sim.apply(objects.local_queue("odd", "q", fairSharing={"weight": HUGE}))
    assert sim.submit("waits", "odd", cpu=1) + sim.submit("runs", "used", cpu=1) == ["admit runs"]
    assert active(sim, "LocalQueue", "default/odd").startswith("False Misconfigured")
    assert sim.apply(objects.local_queue("odd", "q")) == ["admit waits"]


def test_nothing_is_admitted_beside_a_usage_that_cannot_be_read(sim):
    sim.queue("q", TWO)
    sim.submit("odd", "q", cpu=1)
    admission = sim["odd"].status.admission
    given = replace(admission.pod_set_assignments[0], resource_usage={"cpu": HUGE})
    sim.edit("odd", "status", admission=replace(admission, pod_set_assignments=(given,)))
    assert sim.submit("waits", "q", cpu=1) == []
    assert sim.finish("odd") == ["admit waits"]


TIMES = (datetime.min.replace(tzinfo=UTC), START, START, datetime.max.replace(tzinfo=UTC))
REASONS = {
    "QuotaReserved": ("QuotaReserved", "Pending", "OnHold"),
    "Admitted": ("Admitted",),
    "PodsReady": ("WaitForStart", "WaitForRecovery"),
    "Evicted": ("Preempted", "PodsReadyTimeout", "DeactivatedDueToAdmissionCheck", "Odd"),
    "Requeued": ("Reactivated", "Deactivated", "ClusterQueueStopped", "Odd"),
    "DeactivationTarget": ("Odd",),
    "Finished": ("Failed",),
}


def odd_workload(pick, name):
    def sometimes(**fields):
        return {field: value for field, value in fields.items() if pick.random() < 0.5}

    def dated(**fields):
        return {"message": "", "lastTransitionTime": pick.choice(TIMES), **fields}

    conditions = [
        dated(type=kind, status=pick.choice(("True", "True", "False", "Unknown")), reason=pick.choice(reasons))
        for kind, reasons in REASONS.items()
        if pick.random() < 0.45
    ]
    given = {"name": pick.choice(("main", "other")), "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": 1}}
    state = pick.choice(("Pending", "Ready", "Ready", "Retry", "Rejected"))
    status = sometimes(
        admission={"clusterQueue": pick.choice(("q", "q", "gone")), "podSetAssignments": [given]},
        admissionChecks=[dated(name="gate", state=state, **sometimes(requeueAfterSeconds=2**31 - 1))],
        requeueState=sometimes(count=9999, requeueAt=pick.choice(TIMES)),
        reclaimablePods=[{"name": pick.choice(("main", "other")), "count": 5}],
        accumulatedPastExecutionTimeSeconds=pick.choice((-(2**31), 2**31 - 1)),
    )
    spec = {"queueName": "q", "podSets": [objects.pod_set({"cpu": 1})], "active": pick.random() < 0.8}
    spec |= sometimes(maximumExecutionTimeSeconds=30, priority=5)
    return objects.build(Workload, name, "default", spec=spec, status={"conditions": conditions, **status})


@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_conditions_and_times_keeps_other_workloads_from_starting(seed):
    pick = random.Random(seed)
    keep = WorkloadRetention(after_finished=minutes(1), after_deactivated_by_kueue=minutes(1))
    rules = WaitForPodsReady(timeout=minutes(1), recovery_timeout=minutes(1))
    sim = Sim(prompt=True, wait_for_pods_ready=rules, object_retention_policies=RetentionPolicies(workloads=keep))
    up = {"type": "Active", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": START}
    sim.apply(objects.build(AdmissionCheck, "gate", spec={"controllerName": "x"}, status={"conditions": [up]}))
    spec = {"metadata": {"annotations": {"kwota/backfill": "true", "kwota/min-runtime": "1m"}}}
    if seed % 2:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": "gate"}]}
    sim.queue("q", within="LowerPriority", spec=spec, cpu=6)
    sim.queue("sound", cpu=1)
    for number in range(25):
        sim.apply(odd_workload(pick, f"odd{number}"))
        sim.advance(10)
    sim.restart()
    assert "admit plain" in sim.submit("plain", "sound", cpu=1)
    assert all((w.status.accumulated_past_execution_time_seconds or 0) < 2**31 for w in sim.workloads())
