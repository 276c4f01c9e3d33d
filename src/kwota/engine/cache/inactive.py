"""Why a ClusterQueue admits nothing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kwota.api.fleet_rules import misused_multikueue
from kwota.api.meta import holds
from kwota.api.queues import AdmissionCheck, ResourceFlavor, Topology
from kwota.engine.blockers import Inactivity
from kwota.engine.cache.bad_settings import MISCONFIGURED
from kwota.engine.model.infos import ClusterQueueInfo


class Prerequisites(NamedTuple):
    """What a ClusterQueue needs besides its own object."""

    flavors: Mapping[str, ResourceFlavor]
    checks: Mapping[str, AdmissionCheck]
    topologies: Mapping[str, Topology] | None  # None if topology-aware scheduling is off
    cycle: Sequence[str]  # of cohorts above it
    bad_cohorts: Mapping[str, str]  # in its tree, with each one's bad setting


def inactivity_of(queue: ClusterQueueInfo, dependencies: Prerequisites) -> Inactivity | None:
    """The reason of the first cause, and the words of all."""
    causes = list(_causes(queue, dependencies))
    return Inactivity(causes[0][0], ", ".join(words for _, words in causes)) if causes else None


def _causes(queue: ClusterQueueInfo, dependencies: Prerequisites) -> Iterator[tuple[str, str]]:
    if queue.obj is None or queue.obj.metadata.deletion_timestamp:
        yield "Terminating", "is being deleted"
    if queue.spec.stop_policy != "None":
        yield "Stopped", "is stopped"
    if queue.bad_setting:
        yield MISCONFIGURED, f"has a bad setting ({queue.bad_setting})"
    yield from _missing_references(queue, dependencies)
    yield from misused_multikueue(queue.spec, dependencies.checks)
    if cycle := dependencies.cycle:
        yield "CohortCycle", f"is below a cycle of Cohorts: {' > '.join([*cycle, cycle[0]])}"
    for name, setting in dependencies.bad_cohorts.items():  # its limits may protect any queue in the tree
        yield MISCONFIGURED, f"shares quota with Cohort {name}, which has a bad setting ({setting})"


def _missing_references(queue: ClusterQueueInfo, dependencies: Prerequisites) -> Iterator[tuple[str, str]]:
    flavors, checks, topologies = dependencies.flavors, dependencies.checks, dependencies.topologies
    if missing := [name for name in queue.flavor_names if name not in flavors]:
        yield "FlavorNotFound", f"references missing ResourceFlavor(s): {','.join(missing)}"
    if missing := [name for name in queue.check_names if name not in checks]:
        yield "AdmissionCheckNotFound", f"references missing AdmissionCheck(s): {','.join(missing)}"
    if idle := [
        name for name in queue.check_names if name in checks and not holds(checks[name].status.conditions, "Active")
    ]:
        yield "AdmissionCheckInactive", f"references inactive AdmissionCheck(s): {','.join(idle)}"
    if topologies is not None:
        named = [flavors[name].spec.topology_name for name in queue.flavor_names if name in flavors]
        if missing := [name for name in named if name and name not in topologies]:
            yield "TopologyNotFound", f"references missing Topology(s): {','.join(missing)}"
