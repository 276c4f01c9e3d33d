"""`kwota plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kwota.cli.offline.scenario_flags import assuming
from kwota.cli.offline.trace_flags import reading_traces
from kwota.cli.options import Recursive

if TYPE_CHECKING:
    from kwota.offline.simulate.scenario import Scenario
    from kwota.offline.traces.request import TraceRequest

_TARGET = "The most delay (all waiting, and lost work), as in 'p95<=1h', 'each:mean<=10m' or 'QUEUE:max<=1d'."


def register(app: typer.Typer) -> None:
    app.command("plan")(plan)


@assuming
@reading_traces
def plan(
    traces: "TraceRequest",
    scenario: "Scenario",
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="The set-up: manifests, folders of them, or -.")],
    target: Annotated[list[str], typer.Option(metavar="[QUEUE:]FIGURE<=MOST", help=f"{_TARGET} May be repeated.")],
    resource: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose quota to scale. By default, the only one.")
    ] = None,
    step: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="The total is a multiple of it, such as a node's 8 GPUs.")
    ] = None,
    around: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="STEPS", help="How far to check on each side of the answer.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A Configuration file.")] = None,
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="What to print.")] = "text",
    write: Annotated[Path | None, typer.Option(metavar="FILE.yaml", help="Also write the planned set-up.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with the curve.")] = None,
    cores: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Trials at once. By default, all cores.")
    ] = None,
    recursive: Recursive = False,
) -> None:
    """Find the least quota that meets a target for waits.

    It scales the set-up's quota of one resource, and exits with 3 if no amount suffices.
    """
    from kwota.cli.files import files_to_read
    from kwota.cli.offline.plan_view import PlanOutputs, show_plan
    from kwota.offline.plan.scaling import Scaler
    from kwota.offline.plan.targets import PlanTarget
    from kwota.offline.plan.trials import Bench
    from kwota.offline.simulate.study import Study

    study = Study(files_to_read(files, recursive), traces, config, scenario)
    targets = list(dict.fromkeys(PlanTarget.parse(text, study.cluster_queues) for text in target))
    bench = Bench(study, Scaler(study.objects, resource, step), targets)
    show_plan(bench, cores, around, PlanOutputs(output == "json", write, report))
