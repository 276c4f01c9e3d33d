"""What a pod is charged against quota, and whether an admission pays for that."""

from fractions import Fraction

from kwota.api.config import Configuration, ResourcesConfig
from kwota.api.quantity import Amounts, amount_of, from_amount, parse_quantity, to_amount
from kwota.api.status import admitted_count
from kwota.api.workload import Workload


def charge_of(requests: Amounts, rules: ResourcesConfig) -> Amounts:
    if not rules.exclude_resource_prefixes and not rules.transformations:
        return requests
    counted = {name: n for name, n in requests.items() if not name.startswith(rules.exclude_resource_prefixes)}
    charge = dict(counted)
    outputs: dict[str, Fraction] = {}
    for rule in rules.transformations:
        if rule.input not in counted:
            continue
        units = from_amount(rule.input, counted[rule.input])
        if rule.multiply_by in counted:
            units *= from_amount(rule.multiply_by, counted[rule.multiply_by])
        for name, factor in rule.outputs.items():
            outputs[name] = outputs.get(name, Fraction()) + units * parse_quantity(factor)
        if rule.strategy == "Replace":
            del charge[rule.input]
    for name, value in outputs.items():
        charge[name] = charge.get(name, 0) + max(0, to_amount(name, value))
    return charge


def ignores_undeclared(config: Configuration) -> bool:
    """Whether a resource that the ClusterQueue does not cover is free."""
    return config.resources.quota_check_strategy == "IgnoreUndeclared" and config.enabled("QuotaCheckStrategy")


def unpaid(requests: Amounts, workload: Workload, pod_set: str, config: Configuration) -> list[str]:
    """The resources of which such a pod takes more than its pod set was admitted with, for each of its pods."""
    assignments = workload.status.admission.pod_set_assignments if workload.status.admission else ()
    given = next((each for each in assignments if each.name == pod_set), None)
    if given is None or not (pods := admitted_count(workload, given)):
        return []
    return [
        resource
        for resource, amount in charge_of(requests, config.resources).items()
        if amount * pods > amount_of(resource, given.resource_usage.get(resource, 0))
        and (resource in given.flavors or not ignores_undeclared(config))
    ]
