"""`kwota allowance`."""

from typing import Annotated, Literal

import typer

from kwota.cli.options import Context, Format, Kubeconfig, Namespace


def register(app: typer.Typer) -> None:
    app.command()(allowance)


def allowance(
    queue: Annotated[str, typer.Argument(metavar="[LOCALQUEUE]", help="By default, all in the namespace.")] = "",
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Somebody else's, for an administrator.")] = None,
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="For scripts.")] = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show how much of your limits and budgets you have used."""
    from kwota.cli.kueuectl.session import Place
    from kwota.cli.kueuectl.standings import show_allowance

    form = Format(output) if output else None
    Place(kubeconfig, context, namespace).run(lambda session: show_allowance(session, queue, user, form))
