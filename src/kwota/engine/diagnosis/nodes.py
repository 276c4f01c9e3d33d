"""What room on nodes a Workload lacks, and who has it."""

from collections.abc import Iterable

from kwota.engine.model.assignment import Assignment
from kwota.engine.model.infos import ClusterQueueInfo
from kwota.engine.quota.measures import EMPTY, PLANNED
from kwota.engine.topology.spreading import most_that_fit
from kwota.engine.views import NodeGap


def node_gap(assignment: Assignment, queues: Iterable[ClusterQueueInfo]) -> NodeGap | None:
    """None if the nodes were not what the assignment found lacking."""
    if not assignment.unplaced:
        return None
    request = assignment.unplaced[-1][0]
    tried = [pods for unplaced, pods in assignment.unplaced if unplaced is request]
    tried_every_flavor = len(tried) == len(request.options)
    nearest = next((pods for pods in tried if pods.fits(EMPTY)), None)
    if nearest is None:
        return NodeGap(tuple(pods.why_not() for pods in tried), False, tried_every_flavor, None, ())
    texts = (nearest.why_not(), *(pods.why_not() for pods in tried if pods is not nearest))
    too_large = next((group for group in nearest.groups if not group.fits(PLANNED)), None)
    would_fit_now = max(0, most_that_fit(too_large.fit_counts(PLANNED), too_large.rule)) if too_large else None
    flavors = {group.flavor_tree.flavor for group in nearest.groups}
    users = tuple(
        reservation.info.workload
        for queue in queues
        for reservation in queue.planned
        if not flavors.isdisjoint(reservation.flavors)
    )
    return NodeGap(texts, True, tried_every_flavor, would_fit_now, users)
