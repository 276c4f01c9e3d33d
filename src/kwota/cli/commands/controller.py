"""`kwota controller`."""

from pathlib import Path
from typing import Annotated

import typer

from kwota.cli.options import Context, Kubeconfig
from kwota.cli.quick_start import run_controller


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
    run_controller(
        install=install,
        kubeconfig=kubeconfig,
        context=context,
        config=config,
        feature_gates=feature_gates,
        log_level=log_level,
    )
