import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kwota.api import domains
from kwota.api.admission import accept
from kwota.api.config import Configuration
from kwota.api.conversion import convert
from tests.api.samples import ADMITTED, ONE_OF_EACH, QUEUE, V1, V2, edited, ours

PLACES = "status.admission.podSetAssignments.0.topologyAssignment"
SLICE = {
    "domainCount": 2,
    "valuesPerLevel": [{"universal": "r1"}, {"individual": {"prefix": "n", "roots": ["1", "2"], "suffix": ".lab"}}],
    "podCounts": {"universal": 1},
}
FULL_WORKLOAD = edited(
    ADMITTED,
    {
        "spec.priority": 3,
        "spec.priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "low"},
        "spec.preemptionGates": [{"name": "gate"}],
        "status.accumulatedPastExecutionTimeSeconds": 7,
        PLACES: {"levels": ["rack", "host"], "slices": [SLICE]},
    },
)


@pytest.mark.parametrize("obj", [*ONE_OF_EACH, FULL_WORKLOAD], ids=lambda obj: obj["kind"])
def test_a_trip_through_v1beta1_and_its_schema_loses_nothing(obj):
    assert convert(convert(obj, V1), V2) == obj
    assert accept(convert(obj, V1), Configuration()) == (accept(obj, Configuration())[0], [])


def test_workload_in_v1beta1():
    old = convert(FULL_WORKLOAD, V1)
    assert old["spec"]["priorityClassName"] == "low"
    assert old["spec"]["priorityClassSource"] == "scheduling.k8s.io/priorityclass"
    assert old["status"]["accumulatedPastExexcutionTimeSeconds"] == 7
    assert old["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]["domains"] == [
        {"values": ["r1", "n1.lab"], "count": 1},
        {"values": ["r1", "n2.lab"], "count": 1},
    ]
    assert "priorityClassRef" in FULL_WORKLOAD["spec"], "the original must stay as it was"


def test_old_spellings_of_a_cluster_queue():
    spec = {
        "cohort": "lab",
        "admissionChecks": ["new"],
        "admissionChecksStrategy": {"admissionChecks": [{"name": "earlier"}]},
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    }
    converted = convert(ours("ClusterQueue", V1, spec=spec, status={"pendingWorkloadsStatus": {}}), V2)
    assert converted["status"] == {}
    assert converted["spec"] == {
        "cohortName": "lab",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "new"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
    }


def test_unknown_version_is_refused():
    with pytest.raises(ValueError, match="v1alpha1"):
        convert(QUEUE, "kueue.x-k8s.io/v1alpha1")


NAME = st.text("ab-", max_size=4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.tuples(NAME, NAME), st.integers(1, 3)), max_size=8))
def test_packed_domains_unpack_to_the_same(listed):
    assert list(domains.unpack_domains(domains.pack_domains(listed))) == listed


def test_long_assignment_is_cut_into_slices(monkeypatch):
    monkeypatch.setattr(domains, "MAX_DOMAINS_IN_SLICE", 2)
    listed = [((f"n{number}",), 1) for number in range(5)]
    packed = domains.pack_domains(listed)
    assert [piece["domainCount"] for piece in packed] == [2, 2, 1]
    assert list(domains.unpack_domains(packed)) == listed
