"""Why a Workload that the scheduler has left in line did not start."""

from kwota.api.config import Configuration
from kwota.engine.blockers import (
    AdmissionBlocked,
    Behind,
    Blocker,
    EvictedJobsStopping,
    KeptForAnother,
    NoFit,
    Obstacle,
    Preempting,
    WouldBePreempted,
)
from kwota.engine.ledger import Ledger
from kwota.engine.model.assignment import Assignment, Mode
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.classes import head_of, line_up
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.scheduling.returns import return_to_await


def blocker_in_line(
    info: WorkloadInfo, eq_class: EquivalenceClass, config: Configuration, policies: PolicySet, ledger: Ledger
) -> Blocker:
    """The scheduler must be at rest. Victims are not sought: had there been any, it would have preempted them."""
    if eq_class.screen and (screened := eq_class.screen.blocker(info)):
        return screened
    assigner, queue = FlavorAssigner(info, eq_class, config, policies), eq_class.queue
    assignment = assigner.assign()
    if not assignment.possible:
        if queue.tree.deferral and (deferral := queue.tree.deferral(info, eq_class)):
            return deferral.blocker
        return assigner.veto or NoFit(_obstacles(info, assignment), policies.promise_to(info, queue))
    if first := strict_head_before(info, queue):
        return Behind(queue.name, first.workload)
    if assignment.mode is Mode.SOON:
        return EvictedJobsStopping()
    return AdmissionBlocked() if ledger.unready else KeptForAnother()


def blocker_of_nominee(info: WorkloadInfo, config: Configuration, policies: PolicySet, ledger: Ledger) -> Blocker:
    nomination, assignment = ledger.nominations[info.uid]
    if not info.nominated:  # it has preempted nobody
        returning = return_to_await(nomination, config, policies)
        return WouldBePreempted(returning.workload) if returning else EvictedJobsStopping()
    victims = ledger.releasing_for.get(info.uid)
    return Preempting(victims.count if victims else 0, _obstacles(info, assignment, nodes_too=False))


def strict_head_before(info: WorkloadInfo, queue: ClusterQueueInfo) -> WorkloadInfo | None:
    """The one that a strict queue must start first."""
    if not queue.strict:
        return None
    nominees = [nomination.info for nomination in queue.nominations.values() if nomination.info.order < info.order]
    first = min(nominees, key=line_up) if nominees else head_of(queue)
    return first if first and (nominees or line_up(first) < line_up(info)) else None  # a deferred one may be earlier


def _obstacles(info: WorkloadInfo, assignment: Assignment, nodes_too: bool = True) -> tuple[Obstacle, ...]:
    obstacles = []
    for request, shortages in assignment.shortages:
        without_nodes = [pods.why_not() for unplaced, pods in assignment.unplaced if unplaced is request and nodes_too]
        pod_set = info.demand[request.pod_sets[0]].name
        # A group in which some flavor lacks nothing is no obstacle, whatever its other flavors lack.
        is_unmet = len({shortage.flavor for shortage in shortages}) + len(without_nodes) >= len(request.options)
        if is_unmet if nodes_too else shortages:
            obstacles.append(Obstacle(pod_set, request.exclusions, tuple(shortages), tuple(without_nodes)))
    return tuple(obstacles)
