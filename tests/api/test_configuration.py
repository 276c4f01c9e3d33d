import re
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from kwota.api.config import Configuration
from kwota.api.gates import HONOURED
from kwota.errors import KwotaError
from kwota.jobs.catalogue import KINDS
from kwota.jobs.support import configuration_warnings
from kwota.manifests import configuration_from, load_configuration

ROOT = Path(__file__).parents[2]


def load(text, version="v1beta2", **options):
    head = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration"}
    return configuration_from(head | yaml.safe_load(f"{{{text}}}"), "config.yaml", **options)


def test_no_file_and_an_empty_one_give_the_defaults():
    assert load_configuration(None) == load("") == Configuration()
    assert load("waitForPodsReady: {timeout: 0s}, integrations: {frameworks: []}, webhook: {host: ''}") == load("")


@pytest.mark.parametrize(
    ("version", "block", "minutes", "recovery", "blocks"),
    [
        ("v1beta2", "{}", 30, 30, False),
        ("v1beta2", "{timeout: 2m}", 2, 2, False),
        ("v1beta2", "{timeout: 2m, recoveryTimeout: 0s, blockAdmission: true}", 2, 0, True),
        ("v1beta1", "{enable: true}", 5, 5, True),
        ("v1beta1", "{enable: true, timeout: 1h, blockAdmission: false}", 60, 60, False),
    ],
)
def test_each_version_has_its_own_defaults_for_pods_ready(version, block, minutes, recovery, blocks):
    waiting = load(f"waitForPodsReady: {block}", version).wait_for_pods_ready
    assert waiting.timeout == timedelta(minutes=minutes)
    assert waiting.recovery_timeout == timedelta(minutes=recovery)
    assert waiting.block_admission == blocks


def test_v1beta1_needs_enable():
    off = load(
        "waitForPodsReady: {timeout: 1m}, fairSharing: {}, queueVisibility: {updateIntervalSeconds: 5}", "v1beta1"
    )
    assert (off.wait_for_pods_ready, off.fair_sharing) == (None, None)
    strategies = load("fairSharing: {enable: true}", "v1beta1").fair_sharing.preemption_strategies
    assert strategies == ("LessThanOrEqualToFinalShare", "LessThanInitialShare")


@pytest.mark.parametrize(("text", "own"), [("", "found"), ("namespace: given", "given")])
def test_own_namespace_is_not_managed(text, own):
    config = load(text, namespace="found")
    managed = config.managed_jobs_namespace_selector.matches
    assert config.namespace == own
    assert [managed({"kubernetes.io/metadata.name": name}) for name in (own, "kube-system", "a")] == [
        False,
        False,
        True,
    ]


def test_gates():
    assert load("featureGates: {DisableWaitForPodsReady: true}").wait_for_pods_ready is None
    config = load("", feature_gates="PartialAdmission=false, MultiKueue=False,TASCacheTopologyTree=true,")
    assert [config.enabled(gate) for gate in ("PartialAdmission", "FlavorFungibility")] == [False, True]
    assert not load("featureGates: {TopologyAwareScheduling: false, TASProfileMixed: false}").enabled("TASProfileMixed")
    with pytest.raises(KwotaError, match="not in both"):
        load("featureGates: {PartialAdmission: true}", feature_gates="MultiKueue=false")
    with pytest.raises(KwotaError, match="--feature-gates: 'MultiKueue' must have the form"):
        load("", feature_gates="MultiKueue")


@pytest.mark.parametrize("gates", ["Foo", "Foo=true", "PriorityBoost=true"])
def test_a_bad_gate_on_the_command_line_is_not_blamed_on_the_file(gates):
    with pytest.raises(KwotaError, match=r"^--feature-gates: .*(Foo|PriorityBoost)"):
        load("", feature_gates=gates)


def test_an_integration_without_its_feature_gate_only_warns():
    config = load(
        "integrations: {frameworks: [batch/job, sparkoperator.k8s.io/sparkapplication]}, multiKueue: {gcInterval: 1m}"
    )
    [warning] = configuration_warnings(config)
    assert "SparkApplicationIntegration" in warning
    assert "batch/job" not in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("waitForPodReady: {}", "waitForPodReady: unknown field (did you mean waitForPodsReady?)"),
        ("waitForPodsReady: {enable: true}", "waitForPodsReady.enable: unknown field"),
        ("waitForPodsReady: {timeout: 300}", "waitForPodsReady.timeout: '300' is not a duration"),
        ("waitForPodsReady: {timeout: 1mm}", "waitForPodsReady.timeout: '1mm' is not a duration"),
        ("objectRetentionPolicies: {workloads: {afterFinished: 7d}}", "which Kueue would refuse: write 168h"),
        ("waitForPodsReady: {timeout: -5m}", "waitForPodsReady.timeout"),
        ("waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}", "backoffLimitCount: must be at least 0"),
        ("fairSharing: {}", "fairSharing.preemptionStrategies: is required"),
        ("fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanOrEqualToFinalShare]}", "in that order"),
        ("admissionFairSharing: {resourceWeights: {cpu: -1}}", "resourceWeights[cpu]"),
        ("managedJobsNamespaceSelector: {}", "must not match the namespace kube-system"),
        ("integrations: {frameworks: [batch/jobs]}", "frameworks[0]: unknown framework 'batch/jobs' (did you mean"),
        ("integrations: {externalFrameworks: [Thing]}", "externalFrameworks[0]"),
        ("integrations: {externalFrameworks: [Job.v1.batch]}", "listed twice"),
        ("resources: {transformations: [{input: a}, {input: a}]}", "transformations[1].input"),
        ("resources: {quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]}", "quotaCheckStrategy"),
        ("resources: {deviceClassMappings: [{name: gpu}]}", "deviceClassMappings[0].deviceClassNames: is required"),
        ("multiKueue: {origin: a b}", "multiKueue.origin"),
        ("multiKueue: {workerLostTimeout: -1s}", "multiKueue.workerLostTimeout"),
        ("multiKueue: {clusterProfile: {accessProviders: [name: a]}}", "multiKueue.clusterProfile: Kwota does not"),
        ("multiKueue: {incrementalDispatcherConfig: {stepSize: 2}}", "needs the dispatcherName"),
        ("multiKueue: {externalFrameworks: [name: Run]}", "must have the form Kind.version.group"),
        ("multiKueue: {externalFrameworks: [name: Job.v1.batch]}", "is dispatched already"),
        ("pprofBindAddress: ':6060'", "pprofBindAddress: Kwota does not support"),
        ("featureGates: {PriorityBoost: true}", "featureGates[PriorityBoost]: Kwota does not support"),
        ("featureGates: {UnadmittedWorkloadsExplicitStatus: true}", "requires UnadmittedWorkloadsObservability"),
        ("featureGates: {HierarchicalCohorts: false}", "featureGates[HierarchicalCohorts]"),
        ("featureGates: {PartialAdmision: true}", "did you mean PartialAdmission?"),
        ("leaderElection: {leaseDuration: 5s}", "leaderElection: leaseDuration must be longer"),
        ("metrics: {bindAddress: nowhere}", "metrics.bindAddress"),
        ("metrics: [1]", "metrics: must be a mapping"),
        ("webhook: {port: 70000}", "webhook.port: must be at most 65535"),
        ("kind: ConfigMap", "must have kind Configuration"),
        ("kind: configuration", "not 'configuration' and 'config.kueue.x-k8s.io/v1beta2'"),
    ],
)
def test_refusal_names_file_and_field(text, message):
    with pytest.raises(KwotaError, match=r"^config\.yaml: ") as refusal:
        load(text)
    assert message in str(refusal.value)


def test_the_gate_tables_agree_with_the_code_and_the_manual():
    source = "".join(file.read_text() for file in ROOT.glob("src/**/*.py") if file.name != "gates.py")
    consulted = set(re.findall(r'(?:enabled|gates\.get)\("(\w+)"', source))
    consulted |= {kind.feature_gate for kind in KINDS if kind.feature_gate}
    assert consulted == set(HONOURED)
    manual = (ROOT / "docs/configuration.md").read_text().partition("**Honoured**")[2].partition("**")[0]
    assert set(re.findall(r"`(\w+)`", manual)) == consulted
