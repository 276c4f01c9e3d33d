"""The options and aliases that the everyday commands share with kueuectl. Quick to import."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.cli.kueuectl.changes import Change

Command = Callable[..., None]

_PLACE_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")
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


class DryRunMode(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="By default, as kubectl finds it.")]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="By default, the context's.")]
ControllerNamespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="Where the controller's ConfigMap is.")
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read the sub-folders of folders too.")]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print the objects in this form.")]
DryRun = Annotated[DryRunMode, typer.Option(help="client: send no change. server: have it checked, but not stored.")]
GoOn = Annotated[bool, typer.Option("--yes", "-y", help="Go on after the report.")]
DespiteProblems = Annotated[bool, typer.Option("--force", help="Accept the problems in the report.")]
SwitchSeconds = Annotated[int, typer.Option(min=1, metavar="SECONDS", help="For the new controller to become ready.")]
SWITCH_SECONDS = 180


def sharing(make: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command the options of `make` too, and what `make` builds of them as its first argument.

    Under several such decorators, the lowest gives the first argument, the next the second, and so on.
    """
    shared = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        def combined(*later: Any, **given: Any) -> None:
            command(make(**{name: given.pop(name) for name in shared}), *later, **given)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
        combined.__dict__["__signature__"] = inspect.Signature(parameters)
        combined.__annotations__ = {each.name: each.annotation for each in parameters}
        combined.__doc__ = command.__doc__
        return combined

    return decorate


@sharing
def writing(
    dry_run: DryRun = DryRunMode.NONE,
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> "Change":
    from kwota.cli.kueuectl.changes import Change
    from kwota.cli.kueuectl.session import Place

    return Change(Place(kubeconfig, context, namespace), output, dry_run)


class FlagsAnywhere(TyperGroup):
    """As in kubectl, the flags that say where may also stand before the command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        start = 0
        while start < len(args) and args[start].partition("=")[0] in _PLACE_FLAGS:
            start += 1 if "=" in args[start] else 2
        return super().parse_args(ctx, args[start : start + 1] + args[:start] + args[start + 1 :])


class _KindGroup(FlagsAnywhere):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return super().get_command(ctx, next((n for n, aliases in _ALIASES.items() if cmd_name in aliases), cmd_name))


def add_verb(app: typer.Typer, name: str, summary: str, **kinds: Command) -> typer.Typer:
    """A command such as `list`, with a subcommand for each kind."""
    verb = typer.Typer(cls=_KindGroup, no_args_is_help=True, rich_markup_mode=None)
    for kind, command in kinds.items():
        verb.command(kind, epilog=f"Aliases: {', '.join(_ALIASES[kind])}")(command)
    app.add_typer(verb, name=name, help=summary)
    return verb


def name_in(kind: str, typed: str) -> str:
    """From NAME, or KIND/NAME as `-o name` prints it."""
    word, slash, name = typed.partition("/")
    if not slash:
        return typed
    if word.lower().removesuffix(".kueue.x-k8s.io") not in (kind.lower(), *_ALIASES[kind.lower()]) or "/" in name:
        raise KwotaError(f"{typed!r} is neither NAME nor {kind.lower()}/NAME. A namespace goes after -n")
    return name


def names_of(kind: str) -> Callable[[typer.Context, str], list[str]]:
    """Shell completion from the cluster."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from kwota.cli.kueuectl.session import Place, complete_names

        kubeconfig = ctx.params.get("kubeconfig")
        place = Place(
            Path(kubeconfig) if kubeconfig else None, ctx.params.get("context"), ctx.params.get("namespace") or ""
        )
        return [name for name in complete_names(place, kind) if name.startswith(incomplete)]

    return complete
