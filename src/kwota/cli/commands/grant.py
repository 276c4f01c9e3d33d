"""`kwota grant`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.options import name_in, names_of, writing

if TYPE_CHECKING:
    from kwota.cli.kueuectl.changes import Change


def register(app: typer.Typer) -> None:
    app.command("grant")(grant)


@writing
def grant(
    change: "Change",
    cluster_queue: Annotated[str, typer.Argument(autocompletion=names_of("ClusterQueue"))],
    hours: Annotated[float, typer.Option(min=0, help="So many more in this period.", show_default=False)] = 0,
    reset: Annotated[bool, typer.Option("--reset", help="Forgive what has been spent.")] = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="For this user.")] = None,
    localqueue: Annotated[str | None, typer.Option(metavar="NAME", help="For this LocalQueue.")] = None,
    resource: Annotated[str, typer.Option(metavar="NAME", help="If it has budgets of several.")] = "",
) -> None:
    """Give a user, a LocalQueue or else the whole ClusterQueue extra hours, or a fresh start."""
    from kwota.cli.kueuectl.grants import Wish, add_grant

    add_grant(change, name_in("ClusterQueue", cluster_queue), Wish(user, localqueue, resource, hours, reset))
