"""`kwota stop` and `kwota resume`."""

from collections.abc import Callable
from typing import Annotated

import typer

from kwota.cli.options import Context, DryRun, Kubeconfig, Namespace, Output, Rehearsal, add_verb, names_of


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


def _switch(kind: str, spec: dict[str, object], done: str, summary: str) -> Callable[..., None]:
    def command(
        name: Annotated[str, typer.Argument(autocompletion=names_of(kind))],
        dry_run: DryRun = Rehearsal.NONE,
        output: Output = None,
        namespace: Namespace = "",
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from kwota.cli.everyday.changes import Change
        from kwota.cli.everyday.session import Place

        Change(Place(kubeconfig, context, namespace), output, dry_run).patch(kind, name, spec, done)

    command.__doc__ = summary
    return command


def _stop_queue(kind: str) -> Callable[..., None]:
    def command(
        name: Annotated[str, typer.Argument(autocompletion=names_of(kind))],
        keep: Annotated[bool, typer.Option("--keep-already-running", help="Evict nothing.")] = False,
        dry_run: DryRun = Rehearsal.NONE,
        output: Output = None,
        namespace: Namespace = "",
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        stop = _switch(kind, {"stopPolicy": "Hold" if keep else "HoldAndDrain"}, "stopped", "")
        stop(name, dry_run, output, namespace, kubeconfig, context)

    command.__doc__ = f"Stop a {kind} from admitting, and evict what runs in it."
    return command
