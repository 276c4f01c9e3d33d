"""Names that Kwota and Kueue must agree on. The expected values are what Kueue v0.19.2 gave these objects."""

from kwota.api.config import Configuration
from kwota.jobs.framework.job import workload_name
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.pod import role_hash

UID = "09a8b33a-8216-4a2c-a57c-957c6cb9e8f0"


def test_a_workload_is_named_as_kueue_names_it():
    assert workload_name(JOB, "kj", UID, Configuration()) == "job-kj-b0c03"


def test_long_names_are_cut_and_stay_distinct():
    for gates, limit in (({}, 253), ({"ShortWorkloadNames": True}, 63)):
        names = {workload_name(JOB, "a" * 250 + end, UID, Configuration(feature_gates=gates)) for end in "xy"}
        assert [len(name) for name in names] == [limit, limit]


def test_a_replacement_pod_gets_the_role_that_kueue_gave_its_predecessor():
    ports = [{"containerPort": 80, "protocol": "TCP"}]
    term = {"matchExpressions": [{"key": "z", "operator": "In", "values": ["1"]}]}
    usual = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "initContainers": [{"name": "i", "image": "busybox", "resources": {}}],
        "containers": [{"name": "main", "image": "busybox", "ports": ports, "resources": {"requests": {"cpu": "1"}}}],
        "nodeSelector": {"a": "2", "b": "1"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "tolerations": [
            {"key": "x", "operator": "Exists"},
            {"key": "node.kubernetes.io/not-ready", **usual},
            {"key": "node.kubernetes.io/unreachable", **usual},
        ],
        "priority": 0,
    }
    assert role_hash({"spec": spec}) == "a2fcd58d"
