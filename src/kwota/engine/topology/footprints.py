"""The room that a stored admission takes."""

from kwota.api.quantity import Amounts, amounts_of
from kwota.api.topology import shares_of
from kwota.api.workload import PodSetAssignment, Workload
from kwota.engine.demand import Unfit
from kwota.engine.setup import Setup
from kwota.engine.topology.cells import Footprint, add_pods, on_a_node
from kwota.engine.topology.layouts import cell_key


def footprint_of(workload: Workload, setup: Setup) -> Footprint:
    """It does not depend on which nodes, flavors and topologies exist, so these may come and go."""
    admission = workload.status.admission
    placed = [given for given in admission.pod_set_assignments if given.topology_assignment] if admission else []
    if not placed:
        return {}
    try:
        requests = {pod_set.name: pod_set.requests for pod_set in setup.demand_of(workload)}
    except Unfit:  # its LimitRange or RuntimeClass has changed since
        requests = {}
    footprint: Footprint = {}
    for given in placed:
        assert given.topology_assignment
        each = on_a_node(requests.get(given.name) or _charged(given))
        for path, count in shares_of(given.topology_assignment).items():
            flavors = given.flavors.values() or [""]
            for key in dict.fromkeys(cell_key(flavor, given.topology_assignment.levels, path) for flavor in flavors):
                add_pods(footprint, setup.sites.cell(key), each, count)
    return footprint


def _charged(given: PodSetAssignment) -> Amounts:
    return {resource: amount // (given.count or 1) for resource, amount in amounts_of(given.resource_usage).items()}
