"""`kwota delete workload`, and the verbs and kinds that kueuectl hands to kubectl."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.options import Everywhere, add_verb, names_of, writing
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.cli.kueuectl.changes import Change

_UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def register(app: typer.Typer) -> None:
    delete = add_verb(app, "delete", "Delete a workload with its job, a queue or a flavor.", workload=workloads)
    for kind in ("clusterqueue", "localqueue", "resourceflavor"):
        summary = f"The same as kubectl delete {kind}."
        delete.command(kind, help=summary, context_settings=_UNPARSED)(_kubectl("delete", kind))
    for verb in ("get", "describe", "edit", "patch"):
        app.command(verb, hidden=True, context_settings=_UNPARSED)(_kubectl(verb))


@writing
def workloads(
    change: "Change",
    names: Annotated[list[str] | None, typer.Argument(autocompletion=names_of("Workload"))] = None,
    every: Annotated[bool, typer.Option("--all", help="Every Workload in the namespace.")] = False,
    everywhere: Everywhere = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting jobs.")] = False,
) -> None:
    """Delete Workloads, and the jobs that own them."""
    if every == bool(names):
        raise KwotaError("give either the names of Workloads or --all")
    if names and everywhere:
        raise KwotaError("--all-namespaces goes with --all, not with names")
    change.delete_workloads(names or [], everywhere=everywhere, confirmed=yes)


def _kubectl(verb: str, kind: str = "") -> Callable[[typer.Context], None]:
    def command(ctx: typer.Context) -> None:
        words = ctx.args
        if kind:  # kubectl refuses to be told the kind twice
            words = [f"{kind}s.kueue.x-k8s.io", *(each.removeprefix(f"{kind}.kueue.x-k8s.io/") for each in words)]
        try:
            os.execvp("kubectl", ["kubectl", verb, *words])
        except OSError as error:
            raise KwotaError(f"`{verb}` runs kubectl: {error.strerror}") from None

    return command
