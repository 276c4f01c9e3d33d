"""The options and aliases that the everyday commands share with kueuectl. Quick to import."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

_ALIASES = {
    "clusterqueue": ("cq", "clusterqueues"),
    "localqueue": ("lq", "localqueues"),
    "resourceflavor": ("rf", "resourceflavors"),
    "workload": ("kwl", "wl", "workloads", "kueueworkload", "kueueworkloads"),
    "pods": ("po", "pod"),
}


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"
    NAME = "name"


class Rehearsal(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="By default, as kubectl finds it.")]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="By default, the context's.")]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print the objects in this form.")]
DryRun = Annotated[Rehearsal, typer.Option(help="client: send no change. server: have it checked, but not stored.")]


class _KindGroup(TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return super().get_command(ctx, next((n for n, aliases in _ALIASES.items() if cmd_name in aliases), cmd_name))


def add_verb(app: typer.Typer, name: str, summary: str, **kinds: Callable[..., None]) -> typer.Typer:
    """A command such as `list`, with a subcommand for each kind."""
    verb = typer.Typer(cls=_KindGroup, no_args_is_help=True, rich_markup_mode=None)
    for kind, command in kinds.items():
        verb.command(kind, epilog=f"Aliases: {', '.join(_ALIASES[kind])}")(command)
    app.add_typer(verb, name=name, help=summary)
    return verb


def names_of(kind: str) -> Callable[[typer.Context, str], list[str]]:
    """Shell completion from the cluster."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from kwota.cli.everyday.session import Place, complete_names

        kubeconfig = ctx.params.get("kubeconfig")
        place = Place(
            Path(kubeconfig) if kubeconfig else None, ctx.params.get("context"), ctx.params.get("namespace") or ""
        )
        return [name for name in complete_names(place, kind) if name.startswith(incomplete)]

    return complete
