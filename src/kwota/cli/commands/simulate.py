"""`kwota simulate` and `kwota snapshot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from kwota.cli.offline.scenario_flags import assuming
from kwota.cli.offline.trace_flags import reading_traces
from kwota.cli.options import Context, ControllerNamespace, Kubeconfig, Recursive
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.offline.simulate.scenario import Scenario
    from kwota.offline.traces.request import TraceRequest


class _CompareTakesMany(TyperCommand):
    """Reads `--compare a b` as `--compare a --compare b`, so that a shell pattern works."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for word in args:
            follows = spelt[-2:-1] == ["--compare"] or (spelt and spelt[-1].startswith("--compare="))
            spelt += ["--compare", word] if follows and (word == "-" or not word.startswith("-")) else [word]
        return super().parse_args(ctx, spelt)


def register(app: typer.Typer) -> None:
    app.command("simulate", cls=_CompareTakesMany)(simulate)
    app.command()(snapshot)


@assuming
@reading_traces
def simulate(
    traces: "TraceRequest",
    scenario: "Scenario",
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Manifests, folders of them, or -.")],
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A Configuration file.")] = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="OTHER...", help="A second set-up, or just the objects or Configuration that differ."),
    ] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[QUEUE:]FIGURE=RISE",
            help="Exit with 3 if --compare raises a queue's delay by more, as in p95=10m or mean=5%. May be repeated.",
        ),
    ] = None,
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="What to print.")] = "text",
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts.")] = None,
    recursive: Recursive = False,
) -> None:
    """Try queues and quotas on jobs in virtual time."""
    from kwota.cli.files import files_to_read
    from kwota.cli.offline.simulation_view import show
    from kwota.offline.simulate.comparison import Threshold
    from kwota.offline.simulate.study import Study

    if threshold and not compare:
        raise KwotaError("--threshold says how much worse a second set-up may be, so it needs --compare")
    study = Study(files_to_read(files, recursive), traces, config, scenario)
    thresholds = [Threshold.parse(text, study.cluster_queues) for text in threshold or ()]
    changed = study.changed(files_to_read(compare, recursive)) if compare else None
    show(study, changed, thresholds, output == "json", report)


def snapshot(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")] = Path("kwota-snapshot"),
    nodes: Annotated[bool, typer.Option("--nodes", help="Add the Nodes, so that pods are placed too.")] = False,
    namespace: ControllerNamespace = "kueue-system",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Save a cluster's queues and workloads for `simulate`.

    It only reads, and leaves out commands and environment.
    """
    from kwota.cli.kueuectl.session import Place
    from kwota.cli.offline.snapshot import take_snapshot

    take_snapshot(Place(kubeconfig, context, namespace), folder, nodes)
