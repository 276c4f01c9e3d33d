"""`kwota delete workload`, and the verbs and kinds that kueuectl hands to kubectl."""

import os
from collections.abc import Callable
from typing import Annotated

import typer

from kwota.cli.options import Context, DryRun, Everywhere, Kubeconfig, Namespace, Output, Rehearsal, add_verb, names_of
from kwota.errors import KwotaError

_UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def register(app: typer.Typer) -> None:
    delete = add_verb(app, "delete", "Delete a workload with its job, a queue or a flavor.", workload=workloads)
    for kind in ("clusterqueue", "localqueue", "resourceflavor"):
        summary = f"The same as kubectl delete {kind}."
        delete.command(kind, help=summary, context_settings=_UNPARSED)(_kubectl("delete", f"{kind}s.kueue.x-k8s.io"))
    for verb in ("get", "describe", "edit", "patch"):
        app.command(verb, hidden=True, context_settings=_UNPARSED)(_kubectl(verb))


def workloads(
    names: Annotated[list[str] | None, typer.Argument(autocompletion=names_of("Workload"))] = None,
    every: Annotated[bool, typer.Option("--all", help="Every Workload in the namespace.")] = False,
    everywhere: Everywhere = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting jobs.")] = False,
    dry_run: DryRun = Rehearsal.NONE,
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Delete Workloads, and the jobs that own them."""
    from kwota.cli.everyday.changes import Change
    from kwota.cli.everyday.session import Place

    if every == bool(names):
        raise KwotaError("give either the names of Workloads or --all")
    if names and everywhere:
        raise KwotaError("--all-namespaces goes with --all, not with names")
    change = Change(Place(kubeconfig, context, namespace, everywhere), output, dry_run)
    change.delete_workloads(names or [], confirmed=yes)


def _kubectl(*words: str) -> Callable[[typer.Context], None]:
    def command(ctx: typer.Context) -> None:
        try:
            os.execvp("kubectl", ["kubectl", *words, *ctx.args])
        except OSError as error:
            raise KwotaError(f"`{words[0]}` runs kubectl: {error.strerror}") from None

    return command
