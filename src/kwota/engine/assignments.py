"""Between what the engine books and a Workload's `status.admission`."""

from kwota.api.quantity import Quantity, amount_of, format_amount
from kwota.api.workload import Admission, PodSetAssignment, Workload
from kwota.engine.accounts import Usage
from kwota.engine.flavors import Choice
from kwota.engine.queues import Queue
from kwota.engine.records import Record


def basis_of(workload: Workload) -> object:
    counts = [pod_set.count for pod_set in workload.spec.pod_sets]
    return workload.status.admission, workload.status.reclaimable_pods, counts, workload.spec.priority


def usage_of(queue: Queue, workload: Workload, admission: Admission, live: dict[str, int]) -> Usage:
    usage: Usage = {}
    asked = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
    for given in admission.pod_set_assignments:
        admitted = asked.get(given.name, 0) if given.count is None else given.count
        left = live.get(given.name, admitted)
        for resource, flavor in given.flavors.items():
            amount = _stored_amount(resource, given.resource_usage.get(resource, 0))
            if left < admitted:
                amount = -(-amount * left // admitted)
            if amount > 0:
                account = queue.account((flavor, resource))
                usage[account] = usage.get(account, 0) + amount
    return usage


def _stored_amount(resource: str, quantity: Quantity) -> int:
    """One that cannot be read may be any amount, so nothing is admitted beside it."""
    try:
        return amount_of(resource, quantity)
    except ValueError:
        return 2**63 - 1


def admission_of(record: Record, choice: Choice) -> Admission:
    assignments = []
    for i, (pod_set, pods) in enumerate(zip(record.demand, choice.counts, strict=True)):
        charge = pod_set.charge | {"pods": 1}
        flavors = {
            resource: option.flavor
            for need, option in zip(choice.lane.needs, choice.options, strict=True)
            if i in need.pod_sets
            for resource in need.resources
            # Its pods get a flavor's labels and tolerations only if it names the flavor.
            if resource in charge or (option.layout and charge.keys().isdisjoint(need.resources))
        }
        assignments.append(
            PodSetAssignment(
                name=pod_set.name,
                flavors=flavors,
                resource_usage={
                    resource: format_amount(resource, charge.get(resource, 0) * pods) for resource in flavors
                },
                count=pods,
                topology_assignment=choice.placement.assignment(i) if choice.placement else None,
            )
        )
    return Admission(cluster_queue=choice.lane.queue.name, pod_set_assignments=tuple(assignments))
