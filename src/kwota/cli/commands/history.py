"""`kwota server`, `kwota history` and `kwota usage`."""

import time
from functools import partial
from typing import Annotated, Literal

import typer

from kwota.cli.accounting.options import WHEN, DatabasePlace, Since, Until
from kwota.cli.options import Context, Kubeconfig
from kwota.errors import KwotaError

OneNamespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="By default, all.")]
Form = Annotated[Literal["json", "csv"] | None, typer.Option("--output", "-o", help="By default, a table.")]


def register(app: typer.Typer) -> None:
    for command in (server, history, usage):
        app.command()(command)


def server(
    database: DatabasePlace = "",
    retention: Annotated[str, typer.Option(metavar="DURATION", help="Keep what has ended so long. 0: for ever.")] = "0",
    user_label: Annotated[
        str, typer.Option(metavar="KEY", help="A Workload's label that names its user, where Kwota does not.")
    ] = "",
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Also answer over HTTP, on loopback only.")] = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Record the cluster's jobs and quota, for `history` and `usage`."""
    from kwota.api.annotations import parse_duration
    from kwota.api.names import label_key_problem
    from kwota.cli.accounting.inputs import open_database

    with open_database(database, "server") as opened:
        from kwota.kube.credentials import load_credentials
        from kwota.kube.logs import configure_logging
        from kwota.kube.process import run_until_signalled
        from kwota.server.app import ServerSettings, run_server
        from kwota.server.routes import loopback_address

        try:
            kept = parse_duration(retention)
        except ValueError as error:
            raise KwotaError(f"--retention: {error}") from None
        if kept and not kept.days:
            raise KwotaError(f"--retention: {retention!r} is less than a day; write 90d, say, or 0 to keep everything")
        if user_label and (problem := label_key_problem(user_label)):
            raise KwotaError(f"--user-label: {problem}")
        settings = ServerSettings(loopback_address(address) if address else None, kept, user_label)
        configure_logging()
        run_until_signalled(partial(run_server, load_credentials(kubeconfig, context), opened, settings))


def history(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Only the jobs of this name.")] = "",
    namespace: OneNamespace = "",
    user: Annotated[str, typer.Option("--user", "-u", metavar="NAME")] = "",
    localqueue: Annotated[str, typer.Option("--localqueue", "-q", metavar="NAME")] = "",
    clusterqueue: Annotated[str, typer.Option("--clusterqueue", "-c", metavar="NAME")] = "",
    state: Annotated[
        list[str] | None,
        typer.Option("--state", metavar="STATE", help="Waiting, held, running, succeeded, failed or deleted."),
    ] = None,
    since: Since = "",
    until: Until = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="Show the last so many.")] = 100,
    output: Form = None,
    database: DatabasePlace = "",
) -> None:
    """List the jobs that `kwota server` has recorded, past and present."""
    from kwota.cli.accounting.inputs import open_database, question_of, states_of
    from kwota.cli.accounting.printing import print_jobs
    from kwota.history.questions import EVERY_NAMESPACE, JobsQuestion

    names = {"name": name, "namespace": namespace, "user": user}
    queues = {"local_queue": localqueue, "cluster_queue": clusterqueue}
    question = question_of(JobsQuestion, since, until, states=states_of(state or []), limit=limit, **names, **queues)
    with open_database(database, "history") as opened:
        from kwota.history.store.listing import list_jobs

        print_jobs(list_jobs(opened, EVERY_NAMESPACE, question, int(time.time())), output)


def usage(
    by: Annotated[Literal["user", "namespace", "queue", "cohort", "flavor"], typer.Option()] = "user",
    since: Annotated[str, typer.Option(metavar="TIME", help=f"{WHEN} By default, the month's start.")] = "",
    until: Until = "",
    namespace: OneNamespace = "",
    resource: Annotated[str, typer.Option(metavar="NAME", help="By default, all.")] = "",
    prices: Annotated[str, typer.Option(metavar="FILE", help="A price list, to show the cost.")] = "",
    output: Form = None,
    database: DatabasePlace = "",
) -> None:
    """Show who has used, borrowed and lost how many hours, and how long they waited."""
    from kwota.cli.accounting.inputs import open_database, question_of, read_prices
    from kwota.cli.accounting.printing import print_usage
    from kwota.history.questions import EVERY_NAMESPACE, UsageQuestion

    question = question_of(UsageQuestion, since, until, by=by, namespace=namespace, resource=resource)
    price_list = read_prices(prices) if prices else None
    with open_database(database, "usage") as opened:
        from kwota.history.store.usage import usage_of

        print_usage(usage_of(opened, EVERY_NAMESPACE, question, int(time.time()), price_list), output, bool(prices))
