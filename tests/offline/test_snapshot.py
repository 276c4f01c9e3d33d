from datetime import UTC, datetime, timedelta

import pytest

import kwota
from kwota.api import keys
from kwota.api.unstructured import patched
from kwota.manifests import configuration_from, load_configuration
from kwota.offline.snapshot import copy_rules, copy_setup, copy_workloads
from tests.support.offline import configuration, node, ours, queue, save

START = datetime(2030, 1, 1, tzinfo=UTC)
CONTAINER = {"name": "main", "resources": {"requests": {"cpu": "2"}}}
TEMPLATE = {
    "metadata": {"annotations": {"note": "private"}},
    "spec": {
        "containers": [CONTAINER | {"image": "private", "command": ["private"], "env": [{"name": "private"}]}],
        "volumes": [{"name": "private"}],
    },
}


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def workload(name, created, spec=None, **since):
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": at(time)} for kind, time in since.items()]
    spec = {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": TEMPLATE}], **(spec or {})}
    metadata = {"namespace": "default", "creationTimestamp": at(created), "annotations": {"note": "private"}}
    return ours("Workload", name, metadata, spec=spec, status={"conditions": conditions})


def test_history_replays_and_the_rest_runs_on_limits_or_guesses(tmp_path):
    workloads = [
        workload("waiting", 60),
        workload("done", 0, Admitted=0, PodsReady=10, Finished=50),
        workload("limited", 5, {"maximumExecutionTimeSeconds": 500}, Admitted=5, PodsReady=8),
        workload("running", 20, Admitted=50, PodsReady=50),
        workload("cancelled", 1, Finished=2),
        workload("paused", 1, {"active": False}),
        workload("malformed", 1, {"podSets": [{"template": {"spec": {"containers": "?"}}}]}),
    ]
    docs, notes = copy_workloads(workloads, START + timedelta(seconds=100))
    file = save(tmp_path / "snapshot.yaml", *queue(), *docs)
    assert "private" not in file.read_text()
    assert [(each.name, each.started, each.finished) for each in kwota.simulate(file).jobs] == [
        ("done", 0, 50),
        ("limited", 5, 505),
        ("running", 50, 140),
        ("waiting", 140, 180),
    ]
    assert "guess for 2 unfinished workloads" in notes[0]
    assert "Left out 3 workloads" in notes[1]


def test_the_setup_keeps_only_what_decides():
    plain = queue()[1]
    plain["metadata"]["annotations"] = {"kwota/backfill": "true"}
    stored = plain | {
        "metadata": {"name": "main", "uid": "1", "annotations": {"kwota/backfill": "true", "note": "private"}},
        "spec": plain["spec"] | {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}},
        "status": {"pendingWorkloads": 3},
    }
    machine = node("a", cpu=1)
    docs, notes = copy_setup([stored, machine | {"spec": {"providerID": "private"}}])
    assert docs == [plain, machine | {"spec": {}}]
    assert "Admission checks are left out" in notes[0]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"featureGates": {"DisableWaitForPodsReady": True, "PartialAdmission": False}},
        {
            "waitForPodsReady": {
                "timeout": "90s",
                "recoveryTimeout": "30m",
                "requeuingStrategy": {"backoffLimitCount": 0},
            }
        },
        {"waitForPodsReady": {"timeout": "30m", "recoveryTimeout": "0s", "blockAdmission": True}},
        {
            "fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]},
            "admissionFairSharing": {"usageHalfLifeTime": "168h"},
        },
        {"resources": {"transformations": [{"input": "a.com/b", "strategy": "Replace", "outputs": {"cpu": "2"}}]}},
    ],
)
def test_published_rules_become_a_file_that_means_the_same(tmp_path, fields):
    rules = configuration_from(configuration(**fields), "test")
    assert load_configuration(save(tmp_path / "config.yaml", copy_rules(rules))) == rules


def test_the_variants_that_kueue_makes_of_a_workload_are_left_out():
    variant = workload("on-spot", 0)
    owner = {"apiVersion": variant["apiVersion"], "kind": "Workload", "name": "own", "uid": "1", "controller": True}
    flavor = {"kueue.x-k8s.io/workload-allowed-resource-flavors": "spot"}
    variant["metadata"] |= {"annotations": flavor, "ownerReferences": [owner]}
    docs, _ = copy_workloads([workload("own", 0), variant], START)
    assert [doc["metadata"]["name"] for doc in docs] == ["own"]


def test_a_workload_that_may_not_migrate_stays_so():
    tied = patched(workload("service", 0), {"metadata": {"annotations": {"kwota/migrates": "false"}}})
    [doc], _ = copy_workloads([tied], START)
    assert doc["metadata"]["annotations"]["kwota/migrates"] == "false"


def test_the_slices_of_an_elastic_job_replay_one_after_another(tmp_path):
    def replacing(name, doc):
        return patched(doc, {"metadata": {"annotations": {keys.SLICE_REPLACEMENT_FOR: f"default/{name}"}}})

    limit = {"maximumExecutionTimeSeconds": 200}
    workloads = [
        workload("first", 0, limit, Admitted=0, Finished=50),
        replacing("first", workload("second", 10, limit, Admitted=50, JobRunning=0)),
        replacing("second", workload("waiting", 60, limit)),
    ]
    docs, [note] = copy_workloads(workloads, START + timedelta(seconds=100))
    jobs = kwota.simulate(save(tmp_path / "snapshot.yaml", *queue(), *docs)).jobs
    assert [(each.name, each.submitted, each.finished) for each in jobs] == [("first", 0, 50), ("second", 50, 200)]
    assert "elastic" in note
