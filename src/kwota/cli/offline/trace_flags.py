"""The flags that say which jobs to play, for every command that plays a trace. Quick to import."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kwota.cli.accounting.options import DatabasePlace, Since, Until
from kwota.cli.options import Context, Kubeconfig, sharing
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.offline.traces.request import TraceRequest


@sharing
def reading_traces(
    trace: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Jobs as CSV, SWF, or the output of sacct or kubectl. May be repeated."),
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The LocalQueue for all jobs of the traces.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=TITLE", help="Where a field or resource is, as in submit=created. May be repeated."
        ),
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=UNIT", help="What bare numbers count, as in time=m or memory=Mi. May be repeated."),
    ] = None,
    amounts: Annotated[
        Literal["pod", "job"] | None, typer.Option(help="Whether amounts are each pod's, as by default, or the job's.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="TEST", help="Keep only such rows, as in team=a,b or 'gpus>0'. May be repeated."),
    ] = None,
    header: Annotated[str | None, typer.Option(metavar="TITLE,...", help="For a table that has none.")] = None,
    overruns: Annotated[
        Literal["extend", "deactivate"] | None,
        typer.Option(help="For a job that is longer than its limit. By default extend, except in Kwota's own CSV."),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Play the jobs that `kwota server` recorded.")] = False,
    since: Since = "",
    until: Until = "",
    database: DatabasePlace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> "TraceRequest":
    from kwota.offline.traces.request import TraceRequest

    columns, units = _pairs("--column", column, "TITLE"), _pairs("--unit", unit, "UNIT")
    request = TraceRequest(tuple(trace or ()), queue, columns, units, amounts, tuple(where or ()), header, overruns)
    stray = ["--trace", *request.given()] if trace else request.given()
    if history and stray:
        raise KwotaError(f"--history takes the place of a trace, so leave out {' and '.join(stray)}")
    if (since or until) and not history:
        raise KwotaError("--since and --until choose a period of --history, so they need it")
    if (kubeconfig or context) and not history:
        raise KwotaError("--kubeconfig and --context choose the cluster of --history, so they need it")
    if history:
        from kwota.cli.accounting.replay import recorded_trace
        from kwota.cli.accounting.source import HistorySource

        source = HistorySource("simulate --history", database, kubeconfig, context)
        return TraceRequest((recorded_trace(source, since, until),))
    return request


def _pairs(flag: str, texts: list[str] | None, right: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        field, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise KwotaError(f"{flag} {text[:60]!r}: write FIELD={right}")
        if pairs.setdefault(field, value) != value:
            raise KwotaError(f"{flag} {field[:60]}: it is given twice")
    return pairs
