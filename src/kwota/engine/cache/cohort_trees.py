"""From the specs of ClusterQueues and Cohorts to the nodes of cohort trees."""

from kwota.api.cohort_tree import cycle_above
from kwota.api.quantity import parse_quantity
from kwota.api.queues import ClusterQueueSpec, CohortSpec, ResourceGroup
from kwota.engine.cache.objects import Cache
from kwota.engine.quota.tree import QuotaNode


def link(cache: Cache) -> None:
    """Give every quota node its parent and children afresh, and drop those that nothing names."""
    cache.queues = {
        name: q
        for name, q in cache.queues.items()
        if q.obj or q.policy_obj or q.local_queues or q.holders or q.nominations
    }
    parents: dict[QuotaNode, str] = {queue: queue.spec.cohort_name for queue in cache.queues.values()}
    for cohort in cache.cohorts.values():
        cohort.parent, cohort.children, cohort.groups, cohort.weight = None, [], (), 1.0
    for name, obj in cache.cohort_objects.items():
        cohort = cache.cohort(name)
        if name not in cache.bad_cohorts:
            cohort.groups, cohort.weight = quota_and_weight(obj.spec)
        parents[cohort] = "" if name in cycle_above(name, cache.cohort_objects) else obj.spec.parent_name
    for node, name in parents.items():
        node.parent = cache.cohort(name) if name else None
        if node.parent:
            node.parent.children.append(node)
    cache.cohorts = {name: c for name, c in cache.cohorts.items() if c.children or name in cache.cohort_objects}


def quota_and_weight(spec: ClusterQueueSpec | CohortSpec) -> tuple[tuple[ResourceGroup, ...], float]:
    return spec.resource_groups, float(parse_quantity(spec.fair_sharing.weight))
