"""`check`, `simulate` and `snapshot`, given a MultiKueue manager's manifests."""

import pytest
import yaml

from kwota.api import keys
from kwota.api.unstructured import put
from kwota.offline.snapshot import copy_setup
from tests.cli.running import kwota
from tests.cli.test_check import check
from tests.support.offline import configuration, job, ours, save
from tests.support.transcripts import ROOT

MANAGER = {doc["kind"]: doc for doc in yaml.safe_load_all((ROOT / "examples/multikueue.yaml").read_text())}
TRAIN = job("train", queue="fleet", requests={"cpu": "1"}, duration="1m")
CHECKS = ("spec", "admissionChecksStrategy", "admissionChecks")
DOWN = {"type": "Active", "status": "False", "reason": "BadKubeConfig", "message": "no Secret"}


def edited(kind, path, value):
    return list((MANAGER | {kind: put(MANAGER[kind], path, value)}).values())


def test_the_example_is_sound():
    assert check(*MANAGER.values(), TRAIN, flags=["--strict"])[0] == 0


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (
            edited("MultiKueueConfig", ("spec", "clusters"), ["eats"]),
            "spec.clusters[0]: MultiKueueCluster 'eats' is not",
        ),
        (
            edited("AdmissionCheck", ("spec", "controllerName"), "kueue.x-k8s.io/multi-kueue"),
            "spec.controllerName: must be kueue.x-k8s.io/multikueue",
        ),
        (
            edited("MultiKueueCluster", ("spec", "clusterSource", "kubeConfig", "location"), "kueue-system/east"),
            "kubeConfig.location: must be only the name of a Secret",
        ),
        (edited("AdmissionCheck", ("spec", "parameters"), None), "spec.parameters: must name a MultiKueueConfig"),
        (
            edited(
                "MultiKueueCluster", ("status", "conditions"), [DOWN | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
            ),
            "gets no jobs, for BadKubeConfig: no Secret",
        ),
        (
            [
                *edited("ClusterQueue", CHECKS, [{"name": "fleet"}, {"name": "again"}]),
                put(MANAGER["AdmissionCheck"], ("metadata", "name"), "again"),
            ],
            "has more than one MultiKueue AdmissionCheck: again,fleet, so it admits nothing",
        ),
        (
            [
                *MANAGER.values(),
                {
                    "apiVersion": "sparkoperator.k8s.io/v1beta2",
                    "kind": "SparkApplication",
                    "metadata": {"name": "pi", "labels": {keys.QUEUE: "fleet"}},
                    "spec": {"mode": "cluster", "driver": {}, "executor": {}},
                },
            ],
            "MultiKueue cannot dispatch a SparkApplication",
        ),
        (
            [configuration(multiKueue={"dispatcherName": "kwota/soonest"})],
            "multiKueue.dispatcherName: Kwota's only dispatcher of its own is kwota/soonest-start",
        ),
    ],
)
def test_check_names_what_would_not_be_dispatched(objects, words):
    status, output = check(*objects, flags=["--strict"])
    assert status == 1
    assert words in output


def test_a_manager_is_played_only_from_a_snapshot_and_both_say_so(tmp_path):
    output = kwota("simulate", save(tmp_path / "manager.yaml", *MANAGER.values(), TRAIN))[1]
    assert "MultiKueue is not played, so no job starts in ClusterQueue fleet" in output
    docs, notes = copy_setup(doc for kind, doc in MANAGER.items() if not kind.startswith("MultiKueue"))
    assert "fleet is played as if a worker always had room" in notes[-1]
    status, output = kwota("simulate", save(tmp_path / "snapshot.yaml", *docs, TRAIN))
    assert (status, "MultiKueue" in output) == (0, False)
    racked = [*edited("ResourceFlavor", ("spec", "topologyName"), "racks"), ours("Topology", "racks")]
    assert "The nodes of flavor anywhere are on MultiKueue's workers" in copy_setup(racked).notes[-1]
