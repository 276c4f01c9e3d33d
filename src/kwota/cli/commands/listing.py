"""`kwota list`."""

from enum import StrEnum
from typing import Annotated, Literal

import typer

from kwota.cli.options import Context, Everywhere, Kubeconfig, Namespace, Output, add_verb, names_of


class State(StrEnum):
    ALL = "all"
    PENDING = "pending"
    RESERVED = "quotareserved"
    ADMITTED = "admitted"
    FINISHED = "finished"


Labels = Annotated[str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Labels, such as team=vision.")]
Fields = Annotated[str, typer.Option("--field-selector", metavar="SELECTOR", help="Fields, such as metadata.name=a.")]
Job = Annotated[str, typer.Option("--for", metavar="TYPE[.GROUP]/NAME", help="Only those of this job.")]
InClusterQueue = Annotated[
    str,
    typer.Option(
        "--clusterqueue",
        "-c",
        metavar="NAME",
        help="Only in this ClusterQueue.",
        autocompletion=names_of("ClusterQueue"),
    ),
]
InLocalQueue = Annotated[
    str,
    typer.Option(
        "--localqueue", "-q", metavar="NAME", help="Only in this LocalQueue.", autocompletion=names_of("LocalQueue")
    ),
]


def register(app: typer.Typer) -> None:
    add_verb(
        app,
        "list",
        "List queues, flavors, workloads or a job's pods.",
        clusterqueue=cluster_queues,
        localqueue=local_queues,
        resourceflavor=flavors,
        workload=workloads,
        pods=pods,
    )


def cluster_queues(
    active: Annotated[Literal["true", "false"] | None, typer.Option(help="Only those that admit, or do not.")] = None,
    labels: Labels = "",
    fields: Fields = "",
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List ClusterQueues."""
    from kwota.cli.everyday.listing import Listing
    from kwota.cli.everyday.session import Place

    listing = Listing(labels, fields, output)
    Place(kubeconfig, context, namespace).run(lambda session: listing.cluster_queues(session, active))


def local_queues(
    cluster_queue: InClusterQueue = "",
    labels: Labels = "",
    fields: Fields = "",
    output: Output = None,
    namespace: Namespace = "",
    everywhere: Everywhere = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List LocalQueues."""
    from kwota.cli.everyday.listing import Listing
    from kwota.cli.everyday.session import Place

    listing = Listing(labels, fields, output)
    Place(kubeconfig, context, namespace, everywhere).run(lambda session: listing.local_queues(session, cluster_queue))


def flavors(
    labels: Labels = "",
    fields: Fields = "",
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List ResourceFlavors."""
    from kwota.cli.everyday.listing import Listing
    from kwota.cli.everyday.session import Place

    listing = Listing(labels, fields, output)
    Place(kubeconfig, context, namespace).run(listing.flavors)


def workloads(
    cluster_queue: InClusterQueue = "",
    local_queue: InLocalQueue = "",
    status: Annotated[list[State] | None, typer.Option(case_sensitive=False, help="May be repeated.")] = None,
    job: Job = "",
    labels: Labels = "",
    fields: Fields = "",
    output: Output = None,
    namespace: Namespace = "",
    everywhere: Everywhere = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List Workloads."""
    from kwota.cli.everyday.listing import Listing
    from kwota.cli.everyday.session import Place

    listing = Listing(labels, fields, output)
    Place(kubeconfig, context, namespace, everywhere).run(
        lambda session: listing.workloads(session, cluster_queue, local_queue, status or (), job)
    )


def pods(
    job: Job,
    labels: Labels = "",
    fields: Fields = "",
    output: Output = None,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List a job's pods."""
    from kwota.cli.everyday.listing import Listing
    from kwota.cli.everyday.session import Place

    listing = Listing(labels, fields, output)
    Place(kubeconfig, context, namespace).run(lambda session: listing.pods(session, job))
