"""`kwota check`."""

from pathlib import Path
from typing import Annotated

import typer

from kwota.cli.options import Context, ControllerNamespace, Kubeconfig


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Manifests, folders or -. Without any: the cluster.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The Configuration to check against.")] = None,
    feature_gates: Annotated[str, typer.Option(metavar="NAME=BOOL,...", help="As given to the controller.")] = "",
    namespace: ControllerNamespace = "kueue-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List what Kwota would refuse or does not support.

    It reads files or a cluster, and changes nothing. The exit status is 1 if there is a problem.
    """
    from kwota.api.names import plain
    from kwota.cli.kueuectl.inspection import Inspection
    from kwota.cli.kueuectl.session import Place

    inspection = Inspection()
    if files or config:
        inspection.files([*(files or ()), *([config] if config else ())], feature_gates)
    if config and not inspection.configured:
        inspection.problems.append(f"{config}: holds no Configuration")
    elif not files:
        Place(kubeconfig, context, namespace).run(lambda session: inspection.cluster(session, feature_gates))
    for line in (*inspection.problems, *(f"warning: {warning}" for warning in inspection.warnings)):
        print(plain(line))
    count = len(inspection.problems)
    if count:
        print(f"{count} problem{'s' * (count > 1)} found.")
        raise typer.Exit(1)
    print(f"No problems in {inspection.objects} object{'s' * (inspection.objects != 1)}.")
