"""`kwota create`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kwota.cli.options import add_verb, names_of, writing

if TYPE_CHECKING:
    from kwota.cli.kueuectl.changes import Change

Quotas = Annotated[list[str] | None, typer.Option(metavar="FLAVOR:cpu=9;memory=36Gi", help="May be repeated.")]
Labels = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE,...")]


def register(app: typer.Typer) -> None:
    add_verb(
        app,
        "create",
        "Create a queue or a flavor.",
        clusterqueue=cluster_queue,
        localqueue=local_queue,
        resourceflavor=flavor,
    )


@writing
def cluster_queue(
    change: "Change",
    name: str,
    cohort: Annotated[str, typer.Option(metavar="NAME", autocompletion=names_of("Cohort"))] = "",
    queuing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] | None = None,
    namespace_selector: Labels = None,
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] | None = None,
    preemption_within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] | None = None,
    nominal_quota: Quotas = None,
    borrowing_limit: Quotas = None,
    lending_limit: Quotas = None,
) -> None:
    """Create a ClusterQueue. It serves every namespace unless a selector is given."""
    from kwota.cli.kueuectl import flag_values

    served = flag_values.labels("--namespace-selector", namespace_selector or ())
    policies = {"reclaimWithinCohort": reclaim_within_cohort, "withinClusterQueue": preemption_within_cluster_queue}
    spec = {
        "cohortName": cohort,
        "queueingStrategy": queuing_strategy,
        "namespaceSelector": {"matchLabels": served} if served else {},
        "preemption": {field: policy for field, policy in policies.items() if policy},
        "resourceGroups": flag_values.resource_groups(nominal_quota or (), borrowing_limit or (), lending_limit or ()),
    }
    change.create("ClusterQueue", name, spec)


@writing
def local_queue(
    change: "Change",
    name: str,
    target: Annotated[
        str, typer.Option("--clusterqueue", "-c", metavar="NAME", autocompletion=names_of("ClusterQueue"))
    ],
    unchecked: Annotated[bool, typer.Option("--ignore-unknown-cq", "-i", help="It need not exist yet.")] = False,
) -> None:
    """Create a LocalQueue."""
    change.create("LocalQueue", name, {"clusterQueue": target}, needs_cluster_queue=None if unchecked else target)


@writing
def flavor(
    change: "Change",
    name: str,
    node_labels: Labels = None,
    node_taints: Annotated[list[str] | None, typer.Option(metavar="KEY[=VALUE]:EFFECT,...")] = None,
    tolerations: Annotated[list[str] | None, typer.Option(metavar="[KEY][=VALUE][:EFFECT],...")] = None,
) -> None:
    """Create a ResourceFlavor."""
    from kwota.cli.kueuectl import flag_values

    spec = {
        "nodeLabels": flag_values.labels("--node-labels", node_labels or ()),
        "nodeTaints": flag_values.taints(node_taints or ()),
        "tolerations": flag_values.tolerations(tolerations or ()),
    }
    change.create("ResourceFlavor", name, spec)
