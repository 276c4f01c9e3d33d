"""The Helm chart and `kwota manifests` give the same installation."""

import runpy
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from kwota.cli.main import build_app
from kwota.errors import KwotaError
from tests.support.control_plane import conda_programs

pytestmark = pytest.mark.slow

CHART = Path(__file__).parents[2] / "chart"
HEAD = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
CUSTOM = f"""{HEAD}
integrations: {{frameworks: [statefulset, batch/job, ray.io/rayservice]}}
managedJobsNamespaceSelector: {{matchLabels: {{queueing: "on"}}}}
webhook: {{port: 9001, certDir: /certificates}}
metrics: {{bindAddress: ":9002"}}
visibilityServer: {{bindPort: 9003}}
health: {{healthProbeBindAddress: "0.0.0.0:9004", livenessEndpointName: alive}}
leaderElection: {{resourceNamespace: leases}}
internalCertManagement: {{webhookServiceName: hooks, webhookSecretName: keys}}
featureGates: {{VisibilityOnDemand: false}}
"""


def helm(*args):
    program = conda_programs("helm", "kubernetes-helm") / "helm"
    return subprocess.run([program, "template", "kwota", CHART, *args], capture_output=True, text=True, timeout=60)


def manifests(*args):
    return CliRunner().invoke(build_app(), ["manifests", *map(str, args)], catch_exceptions=False).stdout


def comparable(text):
    """By kind and name, less what may differ: the order of rules and hooks, and how the Configuration is spelt."""
    objects = {}
    for obj in yaml.load_all(text, yaml.CSafeLoader):
        objects[obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]] = obj
        for field in obj.keys() & {"rules", "webhooks"}:
            obj[field].sort(key=lambda item: yaml.dump(item, Dumper=yaml.CSafeDumper))
        if obj["kind"] == "ConfigMap" and "data" in obj:
            obj["data"] = yaml.safe_load(obj["data"]["config.yaml"])
        elif obj["kind"] == "Deployment":
            obj["spec"]["template"]["metadata"].pop("annotations", None)
    return objects


def test_generated_files_are_current():
    for name, text in runpy.run_path(str(CHART / "generate.py"))["files"]().items():
        current = (CHART / "generated" / name).read_text() == text
        assert current, f"chart/generated/{name} is out of date: run `python chart/generate.py`"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("kwota")


@pytest.mark.parametrize("custom", [False, True])
def test_chart_and_command_agree(custom, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(CUSTOM)
    namespace = "queues" if custom else "kueue-system"
    values = "image=example.com/kwota:1,replicas=3,scheduler=true,certManager=true,serviceMonitor=true"
    flags = ["--image=example.com/kwota:1", "--replicas=3", "--scheduler", "--cert-manager", "--service-monitor"]
    rendered = helm("-n", namespace, *(["--set-file", f"config={config}", "--set", values] if custom else []))
    assert not rendered.stderr
    charted = comparable(rendered.stdout)
    printed = comparable(manifests("-n", namespace, *(["--config", config, *flags] if custom else [])))
    del printed["Namespace", None, namespace]
    for (kind, _, _), obj in charted.items():
        if kind == "CustomResourceDefinition":
            assert obj["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    assert charted.keys() == printed.keys()
    assert [key for key in printed if charted[key] != printed[key]] == []


def test_values_reach_the_pods():
    values = "scheduler=true,nodeSelector.pool=system,resources.limits.memory=4Gi"
    deployments = [obj for key, obj in comparable(helm("--set", values).stdout).items() if key[0] == "Deployment"]
    pods = [deployment["spec"]["template"]["spec"] for deployment in deployments]
    seen = [(pod["nodeSelector"], pod["containers"][0]["resources"]) for pod in pods]
    assert seen == [({"pool": "system"}, {"limits": {"memory": "4Gi"}})] * 2


def test_a_value_that_the_chart_lacks_is_refused():
    assert "enableKueueViz" in helm("--set", "enableKueueViz=true").stderr


@pytest.mark.parametrize(
    ("setting", "named"), [("leaderElection: {leaderElect: false}", "leaderElect"), ("namespace: other", "differs")]
)
def test_both_refuse_a_configuration_that_cannot_work(setting, named, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(HEAD + setting)
    assert named in helm("-n", "queues", "--set-file", f"config={config}").stderr
    with pytest.raises(KwotaError, match=named):
        manifests("-n", "queues", "--config", config)
