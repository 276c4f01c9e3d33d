"""The pods that run Kwota, and the Services that lead to them."""

from collections.abc import Mapping, Sequence

from kwota.api.config import Configuration
from kwota.api.topology import HOSTNAME
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.install.endpoint import LOOPBACK, METRICS_SERVICE, VISIBILITY_SERVICE
from kwota.install.roles import CONTROLLER, SCHEDULER, SERVER
from kwota.kube.listening import split_address
from kwota.kube.objects import CONFIG_MAPS, SERVICE_ACCOUNTS, SERVICES, manifest
from kwota.kube.resources import DEPLOYMENTS, Resource

# A ServiceMonitor written for Kueue selects the Service by these.
METRICS_LABELS = {
    "app.kubernetes.io/name": "kueue",
    "app.kubernetes.io/component": "metrics-service",
    "control-plane": "controller-manager",
}

_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_HISTORY_FOLDER, _IMAGES_GROUP = "/var/lib/kwota", 65532
_CONFIG_FOLDER, CONFIG_FILE = "/etc/kwota", "config.yaml"
_KUEUES_CONFIG_FILE = "controller_manager_config.yaml"
_HEALTH_PORT, _METRICS_PORT, _API_PORT = 8081, 8443, 8084


def controller_objects(config: Configuration, config_text: str, digest: str, image: str, replicas: int) -> list[Doc]:
    """`digest` changes with the Configuration, so that a new one restarts the pods."""
    home, health, certificates = config.namespace, config.health, config.internal_cert_management
    _check_reachable(config)
    metrics = config.metrics.bind_address
    ports = {
        "health": split_address(health.health_probe_bind_address, "health.healthProbeBindAddress")[1],
        "metrics": _METRICS_PORT if metrics in ("", "0") else split_address(metrics, "metrics.bindAddress")[1],
        "webhooks": config.webhook.port,
        "visibility": config.visibility_server.bind_port,
    }
    mounts: list[tuple[str, Doc]] = [(_CONFIG_FOLDER, {"name": "config", "configMap": {"name": CONTROLLER}})]
    if not certificates.enable:
        secret = {"secretName": certificates.webhook_secret_name}
        mounts.append((config.webhook.cert_dir, {"name": "certificate", "secret": secret}))
    arguments = ["controller", f"--config={_CONFIG_FOLDER}/{CONFIG_FILE}"]
    probes = health.liveness_endpoint_name, health.readiness_endpoint_name
    template = _pod(CONTROLLER, image, arguments, ports, mounts, probes)
    template["metadata"]["annotations"] = {"kwota/config-digest": digest}
    # It must go on answering until the API server has noticed that it is leaving.
    template["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
    metrics_service = _service(home, METRICS_SERVICE, 8443, "metrics")
    metrics_service["metadata"]["labels"] = METRICS_LABELS
    return [
        manifest(CONFIG_MAPS, f"{home}/{CONTROLLER}", data={CONFIG_FILE: config_text}),
        _service(home, certificates.webhook_service_name, 443, "webhooks"),
        _service(home, VISIBILITY_SERVICE, 443, "visibility"),
        metrics_service,
        *_running(home, CONTROLLER, template, replicas),
    ]


def scheduler_objects(namespace: str, image: str, replicas: int) -> list[Doc]:
    addresses = f"--health-address=:{_HEALTH_PORT}", f"--metrics-address=:{_METRICS_PORT}"
    ports = {"health": _HEALTH_PORT, "metrics": _METRICS_PORT}
    template = _pod(SCHEDULER, image, ["scheduler", "--leader-elect", *addresses], ports, [], ("healthz", "readyz"))
    return _running(namespace, SCHEDULER, template, replicas)


def server_objects(namespace: str, image: str, config_map: str = "") -> list[Doc]:
    """One pod with a volume. `config_map` is Kueue's."""
    key, volume = f"{namespace}/{SERVER}", {"name": "history", "persistentVolumeClaim": {"claimName": SERVER}}
    arguments = ["server", f"--address=:{_API_PORT}", f"--health-address=:{_HEALTH_PORT}"]
    mounts: list[tuple[str, Doc]] = [(_HISTORY_FOLDER, volume)]
    if config_map:  # optional, since it goes when Kueue is uninstalled after a take-over
        arguments.append(f"--config={_CONFIG_FOLDER}/{_KUEUES_CONFIG_FILE}")
        mounts.insert(0, (_CONFIG_FOLDER, {"name": "config", "configMap": {"name": config_map, "optional": True}}))
    ports = {"health": _HEALTH_PORT, "api": _API_PORT}
    template = _pod(SERVER, image, arguments, ports, mounts, ("healthz", "readyz"))
    # In the environment, so that `kubectl exec ... kwota usage` finds it too.
    template["spec"]["containers"][0]["env"] = [{"name": "KWOTA_DATABASE", "value": f"{_HISTORY_FOLDER}/history.db"}]
    template["spec"]["securityContext"]["fsGroup"] = _IMAGES_GROUP
    account, deployment, _ = _running(namespace, SERVER, template, replicas=1)
    deployment["spec"]["strategy"] = {"type": "Recreate"}  # the volume is on one node at a time
    claim = manifest(
        _CLAIMS, key, spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    )
    claim["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    return [account, claim, deployment]


def server_service(namespace: str) -> Doc:
    """Trouble in recording makes the pod unready, and must not make its APIService unavailable too."""
    service = _service(namespace, SERVER, 443, "api", SERVER)
    service["spec"]["publishNotReadyAddresses"] = True
    return service


def _check_reachable(config: Configuration) -> None:
    """Not the metrics, which a sidecar may serve onward."""
    setting, address = "health.healthProbeBindAddress", config.health.health_probe_bind_address
    if address in ("", "0"):
        raise KwotaError(f"{setting}: the pods' probes need it")
    hosts = {setting: split_address(address, setting)[0], "webhook.host": config.webhook.host}
    if config.enabled("VisibilityOnDemand"):
        hosts["visibilityServer.bindAddress"] = config.visibility_server.bind_address
    for setting, host in hosts.items():
        if host in LOOPBACK:
            raise KwotaError(f"{setting}: nothing outside a pod can reach {host}; leave the host out")


def _selector(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "kwota", "app.kubernetes.io/component": name.removeprefix("kwota-")}


def _service(namespace: str, name: str, port: int, target: str, of: str = CONTROLLER) -> Doc:
    spec = {"selector": _selector(of), "ports": [{"name": "https", "port": port, "targetPort": target}]}
    return manifest(SERVICES, f"{namespace}/{name}", spec=spec)


def _running(namespace: str, name: str, template: Doc, replicas: int) -> list[Doc]:
    key, selector = f"{namespace}/{name}", {"matchLabels": _selector(name)}
    return [
        manifest(SERVICE_ACCOUNTS, key),
        manifest(DEPLOYMENTS, key, spec={"replicas": replicas, "selector": selector, "template": template}),
        manifest(_BUDGETS, key, spec={"maxUnavailable": 1, "selector": selector}),
    ]


def _pod(
    name: str,
    image: str,
    arguments: Sequence[str],
    ports: Mapping[str, int],
    mounts: Sequence[tuple[str, Doc]],
    probes: tuple[str, str],
) -> Doc:
    """`probes` are the endpoints for liveness and readiness."""

    def probe(endpoint: str, period: int, failures: int) -> Doc:
        request = {"path": f"/{endpoint.lstrip('/')}", "port": "health"}
        return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    mounts = [("/tmp", {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}), *mounts]
    container = {
        "name": name,
        "image": image,
        "args": list(arguments),
        "ports": [{"name": use, "containerPort": port} for use, port in ports.items()],
        "livenessProbe": probe(probes[0], 10, 6),
        "readinessProbe": probe(probes[1], 2, 5),
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"memory": "2Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": volume["name"], "mountPath": folder} for folder, volume in mounts],
    }
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    spec = {
        "serviceAccountName": name,
        # No `runAsUser`: OpenShift chooses the user itself, and elsewhere the image does.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": _selector(name)}}],
        "containers": [container],
        "volumes": [volume for _, volume in mounts],
    }
    return {"metadata": {"labels": _selector(name)}, "spec": spec}
