"""Writes generated/ from the code behind `kwota manifests`. Run it after changing that code or the API's types.

The objects are built from stand-in settings, which the templates replace with the real ones.
"""

import json
from pathlib import Path

from kwota.api import config as settings
from kwota.install.hooks import STAGES
from kwota.install.release import DEFAULT_CONFIGURATION, Release, to_yaml
from kwota.install.roles import front_proxy_binding, job_rules
from kwota.webhooks.kinds import JOB_KINDS, job_kinds

FOLDER = Path(__file__).parent / "generated"


def stand_in(*frameworks: str, own_certificate: bool = True) -> Release:
    config = settings.Configuration(
        namespace="%namespace%",
        integrations=settings.Integrations(frameworks=frameworks),
        webhook=settings.Webhook(port=60001, cert_dir="%certDir%"),
        metrics=settings.Metrics(bind_address=":60002"),
        visibility_server=settings.VisibilityServer(bind_port=60003),
        health=settings.Health(
            health_probe_bind_address=":60004", liveness_endpoint_name="%alive%", readiness_endpoint_name="%ready%"
        ),
        leader_election=settings.LeaderElection(resource_namespace="%leaseNamespace%"),
        internal_cert_management=settings.InternalCertManagement(
            enable=own_certificate, webhook_service_name="%prefix%-webhook-service", webhook_secret_name="%secret%"
        ),
    )
    return Release(config, "", "%image%")


def as_lines(parts: dict[str, list[object]]) -> str:
    """JSON with an object on each line."""
    lists = (f'"{name}": [\n' + ",\n".join(map(json.dumps, objects)) + "\n]" for name, objects in parts.items())
    return "{\n" + ",\n".join(lists) + "\n}\n"


def files() -> dict[str, str]:
    release = stand_in()
    with_mounted_certificate = stand_in(own_certificate=False).controller()
    parts: dict[str, list[object]] = {
        "controller": [*release.controller()],
        "withMountedCertificate": [obj for obj in with_mounted_certificate if obj["kind"] == "Deployment"],
        "ownSecret": [*release.own_secret()],
        "visibility": [*release.visibility()],
        "scheduler": [*release.scheduler()],
        "server": [*release.server()],
        "serverWithConfig": [obj for obj in release.server("%configMap%") if obj["kind"] == "Deployment"],
        "serverApi": [*release.server_api()],
        "frontProxyBinding": [front_proxy_binding(release.config.namespace)],
        "authority": [*release.authority()],
        "certificate": [release.certificate()],
        "serviceMonitor": [*release.service_monitor()],
        "prometheusRule": [release.prometheus_rule()],
        "grafanaDashboard": [release.grafana_dashboard()],
    }
    for framework, kind in JOB_KINDS.items():
        needed = job_kinds(stand_in(framework).config)
        parts[f"{framework} needs"] = [name for name, each in JOB_KINDS.items() if each in needed]
        parts[f"{framework} rules"] = [*job_rules(kind)]
        for stage, resource in STAGES.items():
            parts[f"{framework} {resource.kind}"] = [release.hooks.for_labelled(stage, kind)]
    return {
        "crds.json": as_lines({"crds": [*release.definitions()]}),
        "parts.json": as_lines(parts),
        "config.yaml": to_yaml(DEFAULT_CONFIGURATION),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
