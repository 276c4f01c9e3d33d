"""`kwota hand-back`."""

from pathlib import Path
from typing import Annotated

import typer

from kwota.cli.options import Context, Kubeconfig


def register(app: typer.Typer) -> None:
    app.command("hand-back")(hand_back)


def hand_back(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The controller's Configuration.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Prepare the cluster for Kueue, once Kwota has stopped."""
    from kwota.cli.kueuectl.session import Place
    from kwota.install.hand_back import hand_back
    from kwota.manifests import load_configuration

    settings = load_configuration(config)
    changed = Place(kubeconfig, context).run(lambda session: hand_back(session.client, settings))
    typer.echo(f"Workloads signed over: {changed}. Kueue can be installed now.")
