"""`kwota server`, `kwota history` and `kwota usage`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kwota.cli.accounting import hosting_flags
from kwota.cli.accounting.options import WHEN, DatabasePlace, Since, Until
from kwota.cli.options import Context, Kubeconfig
from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.history.store.database import Database

OneNamespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="By default, all that you may read.")
]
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
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Answer the commands here, over HTTPS.")] = "",
    register: Annotated[
        bool, typer.Option("--register", help="Have the API server pass questions to --address, while this runs.")
    ] = False,
    health_address: Annotated[str, typer.Option(metavar="HOST:PORT", help="For /healthz and /readyz.")] = "",
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Kueue's Configuration, while Kwota's controller publishes none."),
    ] = None,
    dashboard: hosting_flags.DashboardAddress = "",
    sign_in: hosting_flags.SignInMethod = None,
    sign_in_url: hosting_flags.SignInUrl = hosting_flags.SIGN_IN_URL,
    certificate: hosting_flags.CertificateFile = None,
    key: hosting_flags.KeyFile = None,
    plain_http: hosting_flags.PlainHttp = False,
    secret_file: hosting_flags.SecretFile = None,
    user_header: hosting_flags.UserHeader = hosting_flags.USER_HEADER,
    groups_header: hosting_flags.GroupsHeader = hosting_flags.GROUPS_HEADER,
    user_prefix: hosting_flags.UserPrefix = "",
    group_prefix: hosting_flags.GroupPrefix = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Record the cluster's jobs and quota, and answer `history`, `usage`, `explain` and `top`."""
    from kwota.api.annotations import parse_duration
    from kwota.api.names import label_key_problem
    from kwota.cli.accounting.inputs import default_file, open_database

    if register and not address:
        raise KwotaError("--register needs --address, at which the API server can reach this process")
    with open_database(database or str(default_file()), "server") as opened:
        from kwota.kube.credentials import load_credentials
        from kwota.kube.listening import split_address
        from kwota.kube.logs import configure_logging
        from kwota.kube.process import run_until_signalled
        from kwota.server.app import ServerSettings, run_server
        from kwota.server.configuration import kueues_configuration

        try:
            kept = parse_duration(retention)
        except ValueError as error:
            raise KwotaError(f"--retention: {error}") from None
        if kept and not kept.days:
            raise KwotaError(f"--retention: {retention!r} is less than a day; write 90d, say, or 0 to keep everything")
        if user_label and (problem := label_key_problem(user_label)):
            raise KwotaError(f"--user-label: {problem}")
        api_address = split_address(address, "--address") if address else None
        tls = hosting_flags.TlsFlags(certificate, key, plain_http)
        proxy = hosting_flags.ProxyFlags(secret_file, user_header, groups_header, user_prefix, group_prefix)
        hosting = hosting_flags.hosting_of(dashboard, sign_in, sign_in_url, tls, proxy)
        configure_logging()
        credentials = load_credentials(kubeconfig, context)
        settings = ServerSettings(
            retention=kept,
            user_label=user_label,
            config=kueues_configuration(config, in_cluster=credentials.in_cluster) if config else None,
            address=api_address,
            register=register,
            health_address=health_address,
            hosting=hosting,
        )
        run_until_signalled(partial(run_server, credentials, opened, settings))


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
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the jobs that `kwota server` has recorded, past and present."""
    from kwota.cli.accounting.inputs import question_of, states_of
    from kwota.cli.accounting.printing import print_jobs
    from kwota.cli.accounting.source import HistorySource
    from kwota.history.questions import EVERY_NAMESPACE, JobsAnswer, JobsQuestion

    names = {"name": name, "namespace": namespace, "user": user}
    queues = {"local_queue": localqueue, "cluster_queue": clusterqueue}
    question = question_of(JobsQuestion, since, until, states=states_of(state or []), limit=limit, **names, **queues)

    def directly(opened: "Database", now: int) -> JobsAnswer:
        from kwota.history.store.listing import list_jobs

        return list_jobs(opened, EVERY_NAMESPACE, question, now)

    source = HistorySource("history", database, kubeconfig, context)
    print_jobs(source.ask("history", question, JobsAnswer, directly), output)


def usage(
    by: Annotated[Literal["user", "namespace", "queue", "cohort", "flavor"], typer.Option()] = "user",
    since: Annotated[str, typer.Option(metavar="TIME", help=f"{WHEN} By default, the month's start.")] = "",
    until: Until = "",
    namespace: OneNamespace = "",
    resource: Annotated[str, typer.Option(metavar="NAME", help="By default, all.")] = "",
    prices: Annotated[str, typer.Option(metavar="FILE", help="A price list, to show the cost.")] = "",
    output: Form = None,
    database: DatabasePlace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show who has used, borrowed and lost how many hours, and how long they waited."""
    from kwota.cli.accounting.inputs import question_of, read_prices
    from kwota.cli.accounting.printing import print_usage
    from kwota.cli.accounting.source import HistorySource
    from kwota.history.questions import EVERY_NAMESPACE, PricedQuestion, UsageAnswer

    price_list = read_prices(prices) if prices else None
    question = question_of(
        PricedQuestion, since, until, by=by, namespace=namespace, resource=resource, prices=price_list
    )

    def directly(opened: "Database", now: int) -> UsageAnswer:
        from kwota.history.store.usage import usage_of

        return usage_of(opened, EVERY_NAMESPACE, question, now, price_list)

    source = HistorySource("usage", database, kubeconfig, context)
    print_usage(source.ask("usage", question, UsageAnswer, directly), output, bool(prices), resource)
