"""`kwota explain` and `kwota dashboard`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kwota.cli.accounting.options import DatabasePlace
from kwota.cli.options import Context, Format, Kubeconfig, Namespace, Recursive, names_of
from kwota.errors import KwotaError

_QUIET = 50  # what the watches would log is in the answer itself

Rules = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A Configuration, in place of the controller's own.")
]


def register(app: typer.Typer) -> None:
    app.command()(explain)
    app.command()(dashboard)


def explain(
    job: Annotated[
        str | None,
        typer.Argument(help="NAME, or KIND/NAME such as pod/x or workload/x.", autocompletion=names_of("Workload")),
    ] = None,
    files: Annotated[
        list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="Jobs not yet submitted. - is stdin.")
    ] = None,
    recursive: Recursive = False,
    namespace: Namespace = "",
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="For scripts.")] = None,
    config: Rules = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a job waits, and when it will start."""
    if bool(job) == bool(files):
        raise KwotaError("give either a job's name or -f FILE")
    from kwota.cli.explain.asking import explain_files, explain_job
    from kwota.cli.explain.printing import print_explanations
    from kwota.cli.files import files_to_read
    from kwota.cli.kueuectl.session import Place
    from kwota.kube.logs import configure_logging
    from kwota.manifests import load_configuration

    configure_logging(_QUIET)
    place, rules = Place(kubeconfig, context, namespace), load_configuration(config) if config else None
    to_read = files_to_read(files or (), recursive)
    answers = place.run(lambda s: explain_job(s, job, rules) if job else explain_files(s, to_read, rules))
    print_explanations(answers, Format(output) if output else None)


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 picks a free one.")] = 8484,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="List only this namespace's jobs.")
    ] = "",
    database: DatabasePlace = "",
    config: Rules = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve live, read-only pages of queues, jobs and usage."""
    import contextlib

    from kwota.cli.accounting.past import FoundPast
    from kwota.cli.accounting.source import HistorySource
    from kwota.cli.kueuectl.session import Place, Session
    from kwota.kube.identity import who_am_i
    from kwota.kube.logs import configure_logging
    from kwota.manifests import load_configuration
    from kwota.web.dashboard import serve_dashboard
    from kwota.web.live_cluster import LiveCluster

    def announce(url: str) -> None:
        print(f"Open {url}\nStop with Ctrl-C.", flush=True)

    async def serve(session: Session) -> None:
        cluster = LiveCluster(session.client, namespace, session.namespace, rules)
        past = FoundPast(HistorySource("dashboard", database, kubeconfig, context), session)
        await serve_dashboard(cluster, past, await who_am_i(session.client), port, announce)

    configure_logging(_QUIET)
    place, rules = Place(kubeconfig, context, namespace), load_configuration(config) if config else None
    with contextlib.suppress(KeyboardInterrupt):
        place.run(serve)
