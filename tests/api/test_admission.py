import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kwota.api import keys
from kwota.api.admission import accept, decode, defaulted, validate
from kwota.api.config import Configuration
from kwota.api.conversion import convert
from kwota.jobs.support import unsupported
from tests.api.samples import (
    ADMITTED,
    COHORT,
    FLAVOR,
    NOON,
    ONE_OF_EACH,
    QUEUE,
    REFUSED,
    V1,
    WORKLOAD,
    condition,
    edited,
    ours,
)

CONFIG = Configuration()
QUOTA = "spec.resourceGroups.0.flavors.0.resources.0"
CONTAINER = "spec.podSets.0.template.spec.containers.0"
ASSIGNMENT = "status.admission.podSetAssignments.0"
GATES = "kueue.x-k8s.io/admission-gated-by"


def fields(problems):
    return [problem.partition(": ")[0] for problem in problems]


@pytest.mark.parametrize(("valid", "changes", "field"), REFUSED)
def test_refusal_names_the_field(valid, changes, field):
    assert accept(valid, CONFIG)[1] == []
    [named] = fields(accept(edited(valid, changes), CONFIG)[1])
    assert field in named


@pytest.mark.parametrize(
    ("valid", "changes"),
    [
        (COHORT, {f"{QUOTA}.lendingLimit": 99}),
        (QUEUE, {f"{QUOTA}.lendingLimit": "4000m", "spec.fairSharing.weight": 0}),
        (QUEUE, {"metadata.annotations": {"kwota/backfill": "true", "kwota/min-runtime": "1h30m"}}),
        (WORKLOAD, {"metadata.annotations": {"kwota/ready-after": "never", GATES: "a.io/x, b.io/y"}}),
        (WORKLOAD, {"spec.podSets.0.template": {"spec": {"containers": [{"resources": None}], "affinity": None}}}),
    ],
)
def test_edge_of_a_rule_is_allowed(valid, changes):
    assert accept(edited(valid, changes), CONFIG)[1] == []


def test_misspelt_field_gets_a_suggestion():
    problems = accept(edited(QUEUE, {"spec.queuingStrategy": "StrictFIFO"}), CONFIG)[1]
    assert problems == ["spec.queuingStrategy: unknown field (did you mean queueingStrategy?)"]


def test_default_adds_the_finalizer_once_and_respells_fractions():
    queue = defaulted(edited(QUEUE, {"spec.fairSharing.weight": 0.75, "metadata.finalizers": ["a.io/b"]}), CONFIG)
    assert queue["metadata"]["finalizers"] == ["a.io/b", keys.IN_USE]
    assert queue["spec"]["fairSharing"] == {"weight": "0.75"}
    assert defaulted(queue, CONFIG) == queue


def priority(kind, name):
    group = "scheduling.k8s.io" if kind == "PriorityClass" else "kueue.x-k8s.io"
    return {"spec.priority": 1, "spec.priorityClassRef": {"group": group, "kind": kind, "name": name}}


def check(label):
    update = {"name": "main", "labels": {"a": label}}
    state = {"name": "c", "state": "Ready", "message": "", "lastTransitionTime": NOON, "podSetUpdates": [update]}
    return {"status.admissionChecks": [state]}


def places(count):
    piece = {"domainCount": 1, "valuesPerLevel": [{"universal": "n1"}] * count, "podCounts": {"universal": 2}}
    return {f"{ASSIGNMENT}.topologyAssignment": {"levels": ["host"], "slices": [piece]}}


RECLAIMED = {"status.reclaimablePods": [{"name": "main", "count": 1}]}


@pytest.mark.parametrize(
    ("before", "change", "field"),
    [
        ({}, {"spec.queueName": "other"}, "spec.queueName"),
        ({}, {"spec.podSets.0.count": 3}, "spec.podSets"),
        ({}, {"spec.podSets.0.count": 1}, None),
        ({}, {f"{CONTAINER}.image": "other"}, "spec.podSets"),
        ({}, {f"{CONTAINER}.resources.requests.cpu": "1000m", "spec.podSets.0.template.metadata": {}}, None),
        ({}, {"spec.maximumExecutionTimeSeconds": 5}, "spec.maximumExecutionTimeSeconds"),
        ({"status.conditions": [condition("QuotaReserved")]}, {"spec.maximumExecutionTimeSeconds": 5}, None),
        ({}, {"status.admission.clusterQueue": "other"}, "status.admission"),
        ({}, {"status.admission": None}, "status.admission"),
        ({}, {"status": {"conditions": [condition("QuotaReserved", "False")]}}, None),
        ({}, {f"{ASSIGNMENT}.resourceUsage.cpu": "2000m"}, None),
        ({}, places(1), None),
        ({}, places(2), "status.admission.podSetAssignments[main].topologyAssignment"),
        ({}, priority("WorkloadPriorityClass", "a"), "spec.priorityClassRef"),
        (priority("WorkloadPriorityClass", "a"), priority("WorkloadPriorityClass", "b"), None),
        (priority("PriorityClass", "a"), priority("PriorityClass", "b"), "spec.priorityClassRef"),
        ({}, {"status.conditions.1.reason": "two words"}, "status.conditions[Admitted].reason"),
        ({}, {"status.conditions.1.type": "Ready?"}, "status.conditions[Ready?].type"),
        ({}, {"status.conditions.1.type": "example.com/Ready"}, None),
        ({"status.conditions.1.reason": "two words"}, {"spec.active": False}, None),
        ({}, RECLAIMED, None),
        (RECLAIMED, {"status.reclaimablePods": None}, "status.reclaimablePods[main].count"),
        (check("x"), check("y"), "status.admissionChecks[c].podSetUpdates"),
        ({}, {"metadata.annotations": {GATES: "a.io/x"}}, f"metadata.annotations[{GATES}]"),
        ({"metadata.annotations": {GATES: "a.io/x,b.io/y"}}, {"metadata.annotations": {GATES: "b.io/y"}}, None),
    ],
)
def test_edit_of_an_admitted_workload(before, change, field):
    old = edited(ADMITTED, before)
    assert fields(validate(edited(old, change), old, CONFIG)) == ([field] if field else [])


def test_flavor_with_a_topology_keeps_its_nodes():
    change = {"spec.nodeLabels.pool": "b"}
    assert validate(edited(FLAVOR, change), FLAVOR, CONFIG) == []
    old = edited(FLAVOR, {"spec.topologyName": "racks"})
    assert fields(validate(edited(old, change), old, CONFIG)) == ["spec.nodeLabels"]


def test_an_old_fault_does_not_block_an_edit():
    old = edited(QUEUE, {"spec.admissionChecksStrategy.admissionChecks": [{"name": "c", "onFlavors": ["gone"]}]})
    new = edited(old, {"spec.stopPolicy": "Hold"})
    assert validate(new, old, CONFIG) == []
    strict = Configuration(feature_gates={"RejectUpdatesToCQWithInvalidOnFlavors": True})
    assert "onFlavors" in validate(new, old, strict)[0]


def paths_in(value, prefix):
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield f"{prefix}.{step}"
        if isinstance(item, dict | list):
            yield from paths_in(item, f"{prefix}.{step}")


SPOILABLE = [
    (obj, path)
    for current in (*ONE_OF_EACH, edited(ADMITTED, places(1)))
    for obj in (current, convert(current, V1))
    for part in ("spec", "status")
    for path in paths_in(obj.get(part, {}), part)
]
ODD_VALUES = [None, "", "x", "-1", -1, 0.5, 2**70, True, [], [None], [[]], ["x"], {}, {"x": None}, {"name": 1}]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.sampled_from(SPOILABLE), st.sampled_from(ODD_VALUES))
def test_any_value_anywhere_is_refused_or_can_be_read(target, value):
    obj, path = target
    accepted, problems = accept(edited(obj, {path: value}), CONFIG)
    assert problems or decode(accepted).key == "sample"


def job(kind, api_version, labels, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "j", "labels": labels}, "spec": spec}


QUEUED = {"kueue.x-k8s.io/queue-name": "q"}
CLAIMING = {"spec": {"containers": [], "resourceClaims": [{"name": "gpu"}]}}


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (QUEUE, []),
        (WORKLOAD, []),
        (ours("MultiKueueConfig", spec={"quotaManagement": "Automated"}), ["spec.quotaManagement"]),
        (ours("AdmissionCheck", spec={"controllerName": "kueue.x-k8s.io/multikueue"}), []),
        (job("RayService", "ray.io/v1", QUEUED), []),
        (job("Job", "batch/v1", QUEUED, template=CLAIMING), []),
        (job("Job", "batch/v1", QUEUED, managedBy="kueue.x-k8s.io/multikueue"), []),
    ],
)
def test_unsupported_features_are_named(obj, expected):
    assert fields(unsupported(obj, CONFIG)) == expected


def test_what_needs_multikueue_is_named_while_its_gate_is_off():
    config, ours_to_run = Configuration(feature_gates={"MultiKueue": False}), "kueue.x-k8s.io/multikueue"
    objects = (
        ours("AdmissionCheck", spec={"controllerName": ours_to_run}),
        job("Job", "batch/v1", QUEUED, managedBy=ours_to_run),
    )
    assert [fields(unsupported(obj, config)) for obj in objects] == [["spec.controllerName"], ["spec.managedBy"]]
