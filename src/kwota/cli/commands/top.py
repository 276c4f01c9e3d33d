"""`kwota top`."""

from typing import Annotated, Literal

import typer

from kwota.cli.options import Context, Format, Kubeconfig


def register(app: typer.Typer) -> None:
    app.command()(top)


def top(
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="For scripts.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the cohort tree: use, borrowing and waiting jobs. Then limits and budgets."""
    from kwota.cli.kueuectl.session import Place
    from kwota.cli.kueuectl.tree import show_tree

    Place(kubeconfig, context).run(lambda session: show_tree(session, Format(output) if output else None))
