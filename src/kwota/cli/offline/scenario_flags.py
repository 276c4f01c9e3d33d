"""The flags that say what to assume of the jobs, for `simulate` and `plan`. Quick to import."""

from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.options import sharing

if TYPE_CHECKING:
    from kwota.offline.simulate.scenario import Scenario


@sharing
def assuming(
    demand: Annotated[float, typer.Option(metavar="FACTOR", help="Play so many times the jobs, such as 1.5.")] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="For which jobs --demand repeats or leaves out.")] = 0,
    from_: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Only jobs that arrive from then: a date, or 7d.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="TIME", help="Only jobs that arrive before then.")] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="INTERVAL", help="An evicted job goes on from its last checkpoint.")
    ] = None,
) -> "Scenario":
    from kwota.offline.simulate.scenario import Scenario

    return Scenario(demand, from_, to, checkpoint, seed)
