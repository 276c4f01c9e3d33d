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
from kwota.install.deployments import METRICS_LABELS
from tests.support.control_plane import helm_folder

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
KUEUES_VALUES = """
nameOverride: ""
fullnameOverride: kueue
enableKueueViz: false
kueueViz: {backend: {tolerations: []}}
enablePrometheus: true
metrics: {prometheusNamespace: watching, serviceMonitor: {tlsConfig: {serverName: k}}}
enableCertManager: true
certManager: {issuerRef: {name: company, kind: ClusterIssuer}}
kubernetesClusterDomain: example
enableVisibilityAuthReaderRoleBinding: false
metricsService: {labels: {team: infra}}
webhookService: {ipDualStack: {enabled: true}}
managerConfig:
  controllerManagerConfigYaml: "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, webhook: {port: 9001}}"
controllerManager:
  featureGates: [{name: PartialAdmission, enabled: false}]
  replicas: 3
  strategy: {type: Recreate}
  hostNetwork: true
  dnsPolicy: Default
  tolerations: [{operator: Exists}]
  topologySpreadConstraints: [{topologyKey: zone, labelSelector: {matchLabels: {control-plane: controller-manager}}}]
  livenessProbe: {periodSeconds: 20}
  podDisruptionBudget: {enabled: true}
  manager:
    priorityClassName:
    image: {pullPolicy: Always}
    logLevel: 3
    resources: {limits: {memory: 4Gi}}
    podSecurityContext: {fsGroup: 7, seccompProfile: null}
    containerSecurityContext: {readOnlyRootFilesystem: false}
"""


def helm(*args):
    program = helm_folder() / "helm"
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
        if obj["kind"] == "ConfigMap" and "config.yaml" in obj.get("data", ()):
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
    values += ",prometheusRule=true,grafanaDashboard=true,server=true"
    flags += ["--prometheus-rule", "--grafana-dashboard", "--server"]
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


def test_the_server_gets_a_volume_or_else_a_database():
    def server(values):
        objects = comparable(helm("--set", f"server=true,{values}").stdout)
        pod = objects["Deployment", "default", "kwota-server"]["spec"]["template"]["spec"]
        return pod, pod["containers"][0], objects.get(("PersistentVolumeClaim", "default", "kwota-server"))

    pod, container, claim = server(
        "history.size=1Gi,history.storageClassName=ssd,history.fsGroup=0,history.retention=9d"
    )
    assert (claim["spec"]["resources"]["requests"], claim["spec"]["storageClassName"]) == ({"storage": "1Gi"}, "ssd")
    assert (container["args"][3:], "fsGroup" in pod["securityContext"]) == (["--retention=9d"], False)
    pod, container, claim = server("history.databaseSecret=db,history.userLabel=owner")
    assert [each["name"] for each in (*pod["volumes"], *container["volumeMounts"])] == ["tmp", "tmp"]
    assert (claim, container["args"][3:]) == (None, ["--user-label=owner"])
    assert container["env"] == [{"name": "KWOTA_DATABASE", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}]


@pytest.mark.parametrize(
    ("values", "flags"),
    [("", []), (",serverApi=false,serverConfigMap=kueues", ["--no-server-api", "--server-config-map=kueues"])],
)
def test_the_server_alone_shares_no_name_and_only_reads(values, flags):
    alone = comparable(helm("-n", "kueue-system", "--set", f"serverOnly=true{values}").stdout)
    assert alone == comparable(manifests("--server-only", *flags))
    assert comparable(manifests("--server", *flags)) == comparable(manifests()) | alone
    assert alone.keys().isdisjoint(comparable(manifests("--scheduler")))
    assert [name for _, _, name in alone if "kueue" in name or "kwota" not in name] == []
    assert (("APIService", None, "v1.server.kwota") in alone) == (not flags)
    rules = alone["ClusterRole", None, "kwota-server"]["rules"]
    written = {name for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"} for name in rule["resources"]}
    assert written == {"tokenreviews", "subjectaccessreviews"}


def test_the_dashboard_is_reached_only_through_its_proxy():
    """tests/system runs the real proxy with these arguments."""
    given = (
        "url=https://k.example.com/,issuerUrl=https://id.example.com,clientId=k,secret=s,proxyImage=p,proxyArgs={-x}"
    )
    values = ",".join(f"dashboard.{each}" for each in given.split(","))
    objects = comparable(helm("--set", f"serverOnly=true,history.databaseSecret=db,{values}").stdout)
    template = objects["Deployment", "default", "kwota-server"]["spec"]["template"]
    (server, proxy), service = template["spec"]["containers"], objects["Service", "default", "kwota-dashboard"]["spec"]
    assert server["args"][-2:] == ["--dashboard=127.0.0.1:8484", "--sign-in=oidc"]
    assert proxy["args"][-2:] == ["--http-address=:4180", "-x"]
    assert "--redirect-url=https://k.example.com/oauth2/callback" in proxy["args"]
    assert [{"name": port["targetPort"], "containerPort": 4180} for port in service["ports"]] == proxy["ports"]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    mounts = {mount["name"] for each in (server, proxy) for mount in each["volumeMounts"]}
    assert mounts == {volume["name"] for volume in template["spec"]["volumes"]}


def test_prometheus_labels_reach_what_the_operator_selects():
    objects = comparable(helm("--set", "serviceMonitor=true,prometheusRule=true,prometheusLabels.release=kps").stdout)
    labelled = {kind for (kind, _, _), obj in objects.items() if obj["metadata"].get("labels") == {"release": "kps"}}
    assert labelled == {"ServiceMonitor", "PrometheusRule"}


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("enableKueueViz=true", "enableKueueViz: "),
        ("fullnameOverride=queues", "fullnameOverride: "),
        ("controllerManager.manager.image.tag=v0.19.2", "controllerManager.manager.image.tag: "),
        ("mutatingWebhook.reinvocationPolicy=IfNeeded", "mutatingWebhook.reinvocationPolicy: "),
        ("config=a,managerConfig.controllerManagerConfigYaml=b", "not both"),
        ("serverOnly=true,scheduler=true", "scheduler: cannot be set with serverOnly"),
        ("dashboard.clientId=k", "dashboard: needs server=true"),
        ("server=true,dashboard.clientId=k", "dashboard.url: must be set too"),
        ("server=true,dashboard.url=http://k.example.com", "dashboard"),
        ("controllerManager.hostNetwrok=true", "hostNetwrok"),
    ],
)
def test_a_value_that_cannot_apply_is_refused_by_name(value, named):
    assert named in helm("--set", value).stderr


def test_the_values_of_kueues_chart_keep_their_meaning(tmp_path):
    (file := tmp_path / "values.yaml").write_text(KUEUES_VALUES)
    rendered = helm("-n", "queues", "-f", file, "--set", "scheduler=true")
    assert not rendered.stderr
    objects = {(kind, name): obj for (kind, _, name), obj in comparable(rendered.stdout).items()}
    config = objects["ConfigMap", "kwota-controller"]["data"]
    assert (config["webhook"]["port"], config["featureGates"]) == (9001, {"PartialAdmission": False})
    assert config["internalCertManagement"] == {"enable": False}

    spec = objects["Deployment", "kwota-controller"]["spec"]
    pod = spec["template"]["spec"]
    assert (spec["replicas"], spec["strategy"]) == (3, {"type": "Recreate"})
    assert (pod["hostNetwork"], pod["dnsPolicy"], pod["tolerations"]) == (True, "Default", [{"operator": "Exists"}])
    assert pod["securityContext"] == {"runAsNonRoot": True, "fsGroup": 7}
    assert pod["topologySpreadConstraints"] == [{"topologyKey": "zone", "labelSelector": spec["selector"]}]
    (container,) = pod["containers"]
    assert container["resources"] == {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}}
    assert (container["args"][-1], container["imagePullPolicy"]) == ("--log-level=3", "Always")
    assert (container["livenessProbe"]["periodSeconds"], container["livenessProbe"]["failureThreshold"]) == (20, 6)
    assert container["securityContext"]["readOnlyRootFilesystem"] is False
    assert "hostNetwork" not in objects["Deployment", "kwota-scheduler"]["spec"]["template"]["spec"]
    assert objects["PodDisruptionBudget", "kwota-controller"]["spec"].keys() == {"minAvailable", "selector"}

    assert objects["Service", "kueue-webhook-service"]["spec"]["ipFamilies"] == ["IPv6", "IPv4"]
    assert objects["Service", "kueue-controller-manager-metrics-service"]["metadata"]["labels"]["team"] == "infra"
    assert objects["ServiceMonitor", "kwota-controller"]["spec"]["endpoints"][0]["tlsConfig"] == {"serverName": "k"}
    assert objects["RoleBinding", "kwota-prometheus"]["subjects"][0]["namespace"] == "watching"
    certificate = objects["Certificate", "kwota-controller"]["spec"]
    assert certificate["issuerRef"] == {"name": "company", "kind": "ClusterIssuer"}
    assert "kueue-webhook-service.queues.svc.example" in certificate["dnsNames"]
    for_monitors = objects["Certificate", "kueue-metrics-cert"]["spec"]
    assert for_monitors == certificate | {"secretName": "kueue-metrics-server-cert"}
    assert objects.keys().isdisjoint({("Issuer", "kwota-authority"), ("RoleBinding", "kwota-controller-auth-reader")})


def test_without_the_visibility_api_nothing_goes_into_kube_system(tmp_path):
    (config := tmp_path / "config.yaml").write_text(HEAD + "featureGates: {VisibilityOnDemand: false}")
    assert "kube-system" not in {namespace for _, namespace, _ in comparable(manifests("--config", config))}


def test_nothing_is_installed_that_gke_or_openshift_refuses():
    objects = comparable(manifests("--scheduler", "--service-monitor"))
    assert {subject["kind"] for obj in objects.values() for subject in obj.get("subjects", ())} == {"ServiceAccount"}
    assert [kind for kind, namespace, _ in objects if namespace == "kube-system"] == ["RoleBinding"]
    assert "runAsUser" not in str(objects)
    (endpoint,) = objects["ServiceMonitor", "kueue-system", "kwota-controller"]["spec"]["endpoints"]
    assert "bearerTokenFile" not in endpoint
    assert ("Secret", "kueue-system", endpoint["authorization"]["credentials"]["name"]) in objects


@pytest.mark.parametrize("release", ["kueue", "batch-kueue"])
def test_a_take_over_keeps_the_labels_that_kueues_service_monitor_selects(release, control_plane, namespace):
    name, old = "kueue-controller-manager-metrics-service", f"{release}-controller-manager-metrics-service"
    theirs = METRICS_LABELS | {
        "helm.sh/chart": "kueue-0.19.2",
        "app.kubernetes.io/instance": release,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/version": "v0.19.2",
    }
    control_plane.kubectl("-n", namespace, "create", "service", "clusterip", old, "--tcp=8443")
    control_plane.kubectl("-n", namespace, "label", "service", old, *(f"{k}={v}" for k, v in theirs.items()))
    live = "--kubeconfig", control_plane.kubeconfig, "--dry-run=server", "--take-ownership"
    labels = comparable(helm("-n", namespace, *live).stdout)["Service", namespace, name]["metadata"]["labels"]
    assert labels == theirs


@pytest.mark.parametrize(
    ("setting", "named"), [("leaderElection: {leaderElect: false}", "leaderElect"), ("namespace: other", "differs")]
)
def test_both_refuse_a_configuration_that_cannot_work(setting, named, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(HEAD + setting)
    assert named in helm("-n", "queues", "--set-file", f"config={config}").stderr
    with pytest.raises(KwotaError, match=named):
        manifests("-n", "queues", "--config", config)
