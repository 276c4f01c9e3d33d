"""`kwota draft`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.offline.trace_flags import reading_traces
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.offline.traces.request import TraceRequest


def register(app: typer.Typer) -> None:
    app.command("draft")(draft)


@reading_traces
def draft(
    traces: "TraceRequest",
    pool: Annotated[bool, typer.Option("--pool", help="One ClusterQueue for all, not one each in a cohort.")] = False,
    resource: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A resource to give quota of. May be repeated.")
    ] = None,
) -> None:
    """Print queues for the teams of a trace, to simulate or plan with.

    Each quota is the mean use, and no less than the largest job needs.
    """
    import yaml

    from kwota.api.names import plain
    from kwota.cli.files import print_notes
    from kwota.documents import Dumper
    from kwota.offline.traces.draft import draft_queues
    from kwota.offline.traces.read import read_traces
    from kwota.offline.traces.rows import Vocabulary

    if not traces.sources:
        raise KwotaError("name the jobs to draft queues for, with --trace or --history")
    trace = read_traces(traces, Vocabulary(is_open=True))
    docs, summary, notes = draft_queues(trace, resource or (), pool)
    print_notes([*trace.notes, *notes])
    print(*(f"# {plain(line)}" for line in summary), sep="\n")
    print(yaml.dump_all(docs, Dumper=Dumper, sort_keys=False), end="")
