"""`kwota manifests`."""

from pathlib import Path
from typing import Annotated

import typer

from kwota.errors import KwotaError


def register(app: typer.Typer) -> None:
    app.command()(manifests)


def manifests(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Kueue's Configuration file.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="By default, kueue-system.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="An image built from the Dockerfile.")] = None,
    replicas: Annotated[int, typer.Option(min=1, metavar="N", help="One leads; the others stand by.")] = 2,
    scheduler: Annotated[bool, typer.Option("--scheduler", help="Also run the pod scheduler.")] = False,
    server: Annotated[bool, typer.Option("--server", help="Also run `kwota server`, with a volume.")] = False,
    server_only: Annotated[bool, typer.Option("--server-only", help="Run nothing else, as beside Kueue.")] = False,
    no_server_api: Annotated[
        bool, typer.Option("--no-server-api", help="Leave out the APIService through which commands ask the server.")
    ] = False,
    server_config_map: Annotated[
        str, typer.Option(metavar="NAME", help="Kueue's ConfigMap, for the server's --config.")
    ] = "",
    cert_manager: Annotated[bool, typer.Option("--cert-manager", help="Get certificates from cert-manager.")] = False,
    service_monitor: Annotated[
        bool, typer.Option("--service-monitor", help="Add a ServiceMonitor for Prometheus Operator.")
    ] = False,
    prometheus_rule: Annotated[
        bool, typer.Option("--prometheus-rule", help="Add alert rules for Prometheus Operator.")
    ] = False,
    grafana_dashboard: Annotated[
        bool, typer.Option("--grafana-dashboard", help="Add a ConfigMap with a dashboard for Grafana.")
    ] = False,
    worker_rbac: Annotated[
        bool, typer.Option("--worker-rbac", help="Print only what a MultiKueue worker must grant this manager.")
    ] = False,
) -> None:
    """Print an installation, for `kubectl apply --server-side -f -`."""
    from kwota.documents import read_documents
    from kwota.install.release import DEFAULT_CONFIGURATION, DEFAULT_IMAGE, Release, to_yaml
    from kwota.install.roles import worker_roles
    from kwota.manifests import configuration_from

    if (no_server_api or server_config_map) and not (server or server_only):
        raise KwotaError("--no-server-api and --server-config-map need --server or --server-only")
    if server_only and any((config, scheduler, cert_manager, service_monitor, prometheus_rule, grafana_dashboard)):
        raise KwotaError("--server-only: takes only --namespace, --image, --no-server-api and --server-config-map")
    source = str(config or "--namespace")
    document, *more = (read_documents(source) if config else [DEFAULT_CONFIGURATION]) or [None]
    if more or not isinstance(document, dict):
        raise KwotaError(f"{source}: must hold one document, a Configuration")
    settings = configuration_from(document, source, namespace=namespace)
    if namespace and settings.namespace != namespace:
        raise KwotaError(f"{source}: namespace: {settings.namespace} differs from --namespace {namespace}")
    if worker_rbac:
        account = f"kwota-manager-{settings.multi_kueue.origin.lower().replace('_', '-')}"
        typer.echo(to_yaml(*worker_roles(settings, account, settings.namespace)), nl=False)
        return
    if cert_manager:
        certificates = (document.get("internalCertManagement") or {}) | {"enable": False}
        document = document | {"internalCertManagement": certificates}
        settings = configuration_from(document, source, namespace=namespace)
    release = Release(settings, to_yaml(document), image or DEFAULT_IMAGE, replicas)
    objects = release.objects(
        scheduler=scheduler,
        cert_manager=cert_manager,
        service_monitor=service_monitor,
        prometheus_rule=prometheus_rule,
        grafana_dashboard=grafana_dashboard,
    )
    if server or server_only:
        of_server = [*release.server(server_config_map), *([] if no_server_api else release.server_api())]
        objects = of_server if server_only else [*objects, *of_server]
    typer.echo(to_yaml(*objects), nl=False)
