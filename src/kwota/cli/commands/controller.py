"""`kwota controller`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from kwota.cli.options import Context, Kubeconfig
from kwota.errors import KwotaError

_LEVELS = {"debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40}


def register(app: typer.Typer) -> None:
    app.command()(controller)


def controller(
    install: Annotated[bool, typer.Option("--install", help="Apply the CRDs and webhook configurations.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Kueue's Configuration file.")] = None,
    feature_gates: Annotated[str, typer.Option(metavar="NAME=BOOL,...", help="Turn features on or off.")] = "",
    log_level: Annotated[
        str, typer.Option("--log-level", "--zap-log-level", metavar="LEVEL", help="debug, info, warning or error.")
    ] = "info",
) -> None:
    """Queue the jobs of a Kubernetes cluster."""
    gc.disable()  # until the caches are full: starting up makes little garbage, and nothing is admitted meanwhile
    import structlog

    from kwota.controller.app import Controller
    from kwota.jobs.support import configuration_warnings
    from kwota.kube.credentials import load_credentials
    from kwota.kube.logs import configure_logging
    from kwota.kube.process import run_until_signalled
    from kwota.manifests import load_configuration

    configure_logging(_level(log_level))
    credentials = load_credentials(kubeconfig, context)
    settings = load_configuration(config, feature_gates, credentials.namespace if credentials.in_cluster else None)
    for warning in configuration_warnings(settings):
        structlog.get_logger().warning(warning)
    run_until_signalled(Controller(settings, credentials, install=install).run)


def _level(name: str) -> int:
    if name.isdecimal():  # Kueue's verbosity, which its manifests set to 2
        return _LEVELS["debug" if int(name) > 2 else "info"]
    if name.lower() not in _LEVELS:
        raise KwotaError(f"--log-level: {name!r} is not debug, info, warning, error or a number")
    return _LEVELS[name.lower()]
