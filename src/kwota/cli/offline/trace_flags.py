"""The flags that say which jobs to play, for every command that plays a trace. Quick to import."""

from typing import TYPE_CHECKING, Annotated

import typer

from kwota.cli.accounting.options import DatabasePlace, Since, Until
from kwota.cli.options import Context, Kubeconfig, sharing
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.offline.traces.request import TraceRequest


@sharing
def reading_traces(
    trace: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Jobs as CSV or SWF, gzipped or not. May be repeated.")
    ] = None,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="The LocalQueue for an SWF trace.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Play the jobs that `kwota server` recorded.")] = False,
    since: Since = "",
    until: Until = "",
    database: DatabasePlace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> "TraceRequest":
    from kwota.offline.traces.request import TraceRequest

    if history and (trace or queue):
        raise KwotaError("--history takes the place of a trace, so leave out --trace and --queue")
    if (since or until) and not history:
        raise KwotaError("--since and --until choose a period of --history, so they need it")
    if (kubeconfig or context) and not history:
        raise KwotaError("--kubeconfig and --context choose the cluster of --history, so they need it")
    if history:
        from kwota.cli.accounting.replay import recorded_trace
        from kwota.cli.accounting.source import HistorySource

        source = HistorySource("simulate --history", database, kubeconfig, context)
        return TraceRequest((recorded_trace(source, since, until),))
    return TraceRequest(tuple(trace or ()), queue)
