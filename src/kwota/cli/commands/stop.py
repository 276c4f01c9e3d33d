"""`kwota stop` and `kwota resume`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.options import Command, add_verb, names_of, writing

if TYPE_CHECKING:
    from kwota.cli.kueuectl.changes import Change


def register(app: typer.Typer) -> None:
    add_verb(
        app,
        "stop",
        "Stop a workload or a queue.",
        workload=_switch("Workload", {"active": False}, "stopped", "Evict a Workload and keep it out of its queue."),
        clusterqueue=_stop_queue("ClusterQueue"),
        localqueue=_stop_queue("LocalQueue"),
    )
    add_verb(
        app,
        "resume",
        "Resume a workload or a queue.",
        workload=_switch("Workload", {"active": True}, "resumed", "Put a Workload back in its queue."),
        clusterqueue=_switch("ClusterQueue", {"stopPolicy": "None"}, "resumed", "Let a ClusterQueue admit again."),
        localqueue=_switch("LocalQueue", {"stopPolicy": "None"}, "resumed", "Let a LocalQueue admit again."),
    )


def _switch(kind: str, spec: dict[str, object], done: str, summary: str) -> Command:
    @writing
    def command(
        change: "Change",
        names: Annotated[list[str], typer.Argument(autocompletion=names_of(kind))],
    ) -> None:
        change.patch(kind, names, spec, done)

    command.__doc__ = summary
    return command


def _stop_queue(kind: str) -> Command:
    @writing
    def command(
        change: "Change",
        names: Annotated[list[str], typer.Argument(autocompletion=names_of(kind))],
        keep: Annotated[bool, typer.Option("--keep-already-running", help="Evict nothing.")] = False,
    ) -> None:
        change.patch(kind, names, {"stopPolicy": "Hold" if keep else "HoldAndDrain"}, "stopped")

    command.__doc__ = f"Stop a {kind} from admitting, and evict what runs in it."
    return command
