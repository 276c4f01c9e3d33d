"""Why a ClusterQueue admits nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kwota.api.meta import holds
from kwota.engine.faults import MISCONFIGURED
from kwota.engine.queues import Queue, check_names, flavor_names

if TYPE_CHECKING:
    from kwota.engine.setup import Setup


def problem_of(queue: Queue, setup: Setup) -> tuple[str, str] | None:
    """The reason of the first problem, and the messages of all."""
    problems = list(_problems(queue, setup))
    return (problems[0][0], ", ".join(message for _, message in problems)) if problems else None


def _problems(queue: Queue, setup: Setup) -> Iterator[tuple[str, str]]:
    if queue.obj is None or queue.obj.metadata.deletion_timestamp:
        yield "Terminating", "is being deleted"
    if queue.spec.stop_policy != "None":
        yield "Stopped", "is stopped"
    if queue.fault:
        yield MISCONFIGURED, f"has a bad setting ({queue.fault})"
    yield from _missing_references(queue, setup)
    if cycle := setup.cycle_above(queue.spec.cohort_name):
        yield "CohortCycle", f"is below a cycle of Cohorts: {' > '.join([*cycle, cycle[0]])}"
    for name, fault in setup.cohort_faults.items():  # its limits may protect any queue in the tree
        if name in setup.cohorts and setup.cohorts[name].root is queue.root:
            yield MISCONFIGURED, f"shares quota with Cohort {name}, which has a bad setting ({fault})"


def _missing_references(queue: Queue, setup: Setup) -> Iterator[tuple[str, str]]:
    flavors, checks = flavor_names(queue), check_names(queue)
    if missing := [name for name in flavors if name not in setup.flavors]:
        yield "FlavorNotFound", f"references missing ResourceFlavor(s): {','.join(missing)}"
    if missing := [name for name in checks if name not in setup.checks]:
        yield "AdmissionCheckNotFound", f"references missing AdmissionCheck(s): {','.join(missing)}"
    if idle := [n for n in checks if n in setup.checks and not holds(setup.checks[n].status.conditions, "Active")]:
        yield "AdmissionCheckInactive", f"references inactive AdmissionCheck(s): {','.join(idle)}"
    topologies = [setup.flavors[name].spec.topology_name for name in flavors if name in setup.flavors]
    missing = [name for name in topologies if name and name not in setup.topologies]
    if missing and setup.config.enabled("TopologyAwareScheduling"):
        yield "TopologyNotFound", f"references missing Topology(s): {','.join(missing)}"
