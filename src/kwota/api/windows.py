"""A ClusterQueue's quota as the windows of its QueuePolicy have it at some moment."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from kwota.api.quantity import Quantity, amount_of, parse_quantity
from kwota.api.queue_policy import QueuePolicy, Window
from kwota.api.queue_policy_rules import vet
from kwota.api.queues import ClusterQueue, FlavorQuotas, ResourceGroup, ResourceQuota


def is_open(window: Window, moment: datetime) -> bool:
    return window.from_ <= moment < window.until


def windows_of(queue: ClusterQueue, policy: QueuePolicy | None) -> tuple[Window, ...]:
    """Those that are in force."""
    return vet(policy.spec, queue.spec).in_force.windows if policy and policy.spec.windows else ()


def changes_of(window: Window, groups: Iterable[ResourceGroup]) -> dict[tuple[str, str], int]:
    """By how much it raises the usual quota, or below zero lowers it, for each flavor and resource."""
    return {
        (flavor.name, quota.name): amount_of(quota.name, amount) - amount_of(quota.name, quota.nominal_quota)
        for group in groups
        for flavor in group.flavors
        if flavor.name == window.flavor
        for quota in flavor.resources
        if (amount := window.nominal_quota.get(quota.name)) is not None
    }


def groups_at(
    groups: tuple[ResourceGroup, ...], windows: Iterable[Window], moment: datetime
) -> tuple[ResourceGroup, ...]:
    amounts = {
        (window.flavor, resource): amount
        for window in windows
        if is_open(window, moment)
        for resource, amount in window.nominal_quota.items()
    }

    def changed(flavor: FlavorQuotas) -> FlavorQuotas:
        quotas = (_with_nominal(quota, amounts.get((flavor.name, quota.name))) for quota in flavor.resources)
        return replace(flavor, resources=tuple(quotas))

    return tuple(replace(group, flavors=tuple(map(changed, group.flavors))) for group in groups) if amounts else groups


def queues_at(
    queues: Iterable[ClusterQueue], policies: Iterable[QueuePolicy], moment: datetime
) -> Iterator[ClusterQueue]:
    """As if their specs stated the quota of that moment. They are for showing, and never to be stored."""
    by_name = {policy.key: policy for policy in policies}

    def changed(queue: ClusterQueue) -> ClusterQueue:
        groups = groups_at(queue.spec.resource_groups, windows_of(queue, by_name[queue.key]), moment)
        return replace(queue, spec=replace(queue.spec, resource_groups=groups))

    return (changed(queue) if queue.key in by_name else queue for queue in queues)


def _with_nominal(quota: ResourceQuota, nominal: Quantity | None) -> ResourceQuota:
    if nominal is None:
        return quota
    lending = quota.lending_limit
    lending = None if lending is None else min(lending, nominal, key=parse_quantity)
    return replace(quota, nominal_quota=nominal, lending_limit=lending)
