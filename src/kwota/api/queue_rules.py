"""The rules for ClusterQueues, Cohorts and ResourceFlavors that a schema cannot state."""

from collections.abc import Iterator
from fractions import Fraction

from kwota.api.fields import SchemaProblem
from kwota.api.names import at, label_key_problem, label_problems, label_value_problem
from kwota.api.quantity import parse_quantity
from kwota.api.queues import ClusterQueue, Cohort, FairSharing, ResourceFlavor, ResourceGroup, ResourceQuota
from kwota.api.selectors import LabelSelector, Toleration

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_MOST_FLAVORS = _MOST_RESOURCES = 256
_MOST_QUOTAS_IN_GROUP = 512


def cluster_queue_problems(queue: ClusterQueue) -> Iterator[str]:
    spec = queue.spec
    yield from _group_problems(spec.resource_groups)
    yield from _size_problems(spec.resource_groups)
    yield from _weight_problems(spec.fair_sharing)
    for path, quota in _quotas(spec.resource_groups):
        yield from _quota_problems(quota, path, None if spec.cohort_name else "cohortName", SchemaProblem)
        lending = quota.lending_limit
        if lending is not None and parse_quantity(lending) > parse_quantity(quota.nominal_quota):
            yield f"{path}.lendingLimit: {lending} is more than the nominalQuota, {quota.nominal_quota}"
    if spec.namespace_selector:
        yield from selector_problems(spec.namespace_selector, "spec.namespaceSelector")
    if spec.preemption.reclaim_within_cohort == "Never" and spec.preemption.borrow_within_cohort.policy != "Never":
        yield SchemaProblem("spec.preemption: borrowWithinCohort needs a reclaimWithinCohort other than Never")
    search = spec.flavor_fungibility
    if search.preference and not search.when_can_borrow == search.when_can_preempt == "TryNextFlavor":
        yield SchemaProblem(
            "spec.flavorFungibility.preference: needs whenCanBorrow and whenCanPreempt to be TryNextFlavor"
        )
    flavors = {flavor.name for group in spec.resource_groups for flavor in group.flavors}
    for index, check in enumerate(spec.admission_checks_strategy.admission_checks):
        path = f"spec.admissionChecksStrategy.admissionChecks[{index}].onFlavors"
        yield from (f"{path}: {name!r} is no flavor of this queue" for name in check.on_flavors if name not in flavors)


def cohort_problems(cohort: Cohort) -> Iterator[str]:
    spec = cohort.spec
    yield from _group_problems(spec.resource_groups)
    yield from _weight_problems(spec.fair_sharing)
    for path, quota in _quotas(spec.resource_groups):
        yield from _quota_problems(quota, path, None if spec.parent_name else "parentName", str)


def _quotas(groups: tuple[ResourceGroup, ...]) -> Iterator[tuple[str, ResourceQuota]]:
    for g, group in enumerate(groups):
        for f, flavor in enumerate(group.flavors):
            for r, quota in enumerate(flavor.resources):
                yield f"spec.resourceGroups[{g}].flavors[{f}].resources[{r}]", quota


def _quota_problems(quota: ResourceQuota, path: str, missing: str | None, lone_borrower: type[str]) -> Iterator[str]:
    """`missing` names the unset field without which there is nobody to borrow from or lend to.

    `lone_borrower` is the type of the problem that a borrowingLimit then is.
    """
    if parse_quantity(quota.nominal_quota) < 0:
        yield f"{path}.nominalQuota: {quota.nominal_quota} is negative"
    limits = ("borrowingLimit", quota.borrowing_limit, lone_borrower), ("lendingLimit", quota.lending_limit, str)
    for name, limit, problem in limits:
        if limit is not None and parse_quantity(limit) < 0:
            yield f"{path}.{name}: {limit} is negative"
        if limit is not None and missing:
            yield problem(f"{path}.{name}: needs spec.{missing} to be set")


def _group_problems(groups: tuple[ResourceGroup, ...]) -> Iterator[str]:
    resources: set[str] = set()
    flavors: set[str] = set()
    for g, group in enumerate(groups):
        for r, name in enumerate(group.covered_resources):
            repeated = f"{name!r} is covered twice" if name in resources else None
            yield from at(f"spec.resourceGroups[{g}].coveredResources[{r}]", label_key_problem(name), repeated)
            resources.add(name)
        for f, flavor in enumerate(group.flavors):
            path = f"spec.resourceGroups[{g}].flavors[{f}]"
            if flavor.name in flavors:
                yield f"{path}.name: {flavor.name!r} is in another resource group too"
            flavors.add(flavor.name)
            if tuple(quota.name for quota in flavor.resources) != group.covered_resources:
                covered = ", ".join(group.covered_resources)
                problem = str if len(flavor.resources) == len(group.covered_resources) else SchemaProblem
                yield problem(f"{path}.resources: must name the coveredResources, in their order: {covered}")


def _size_problems(groups: tuple[ResourceGroup, ...]) -> Iterator[str]:
    if sum(len(group.flavors) for group in groups) > _MOST_FLAVORS:
        yield f"spec.resourceGroups: must have at most {_MOST_FLAVORS} flavors in all"
    if sum(len(group.covered_resources) for group in groups) > _MOST_RESOURCES:
        yield f"spec.resourceGroups: must have at most {_MOST_RESOURCES} coveredResources in all"
    for index, group in enumerate(groups):
        if len(group.flavors) * len(group.covered_resources) > _MOST_QUOTAS_IN_GROUP:
            yield f"spec.resourceGroups[{index}]: flavors times coveredResources must not pass {_MOST_QUOTAS_IN_GROUP}"


def _weight_problems(sharing: FairSharing) -> Iterator[str]:
    weight = parse_quantity(sharing.weight)
    if weight != 0 and weight <= Fraction(1, 10**9):
        yield f"spec.fairSharing.weight: {sharing.weight} must be 0, or more than 1n"


def selector_problems(selector: LabelSelector, path: str) -> Iterator[str]:
    yield from label_problems(selector.match_labels, f"{path}.matchLabels")
    for index, term in enumerate(selector.match_expressions):
        here = f"{path}.matchExpressions[{index}]"
        yield from at(f"{here}.key", label_key_problem(term.key))
        yield from at(f"{here}.values", *map(label_value_problem, term.values))
        if term.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            yield f"{here}.operator: {term.operator!r} must be one of In, NotIn, Exists, DoesNotExist"
        elif bool(term.values) != (term.operator in ("In", "NotIn")):
            yield f"{here}.values: must {'be' if term.values else 'not be'} empty with operator {term.operator}"


def flavor_problems(flavor: ResourceFlavor) -> Iterator[str]:
    spec = flavor.spec
    yield from label_problems(spec.node_labels, "spec.nodeLabels")
    yield from toleration_problems(spec.tolerations, "spec.tolerations")
    if spec.topology_name and not spec.node_labels:
        yield SchemaProblem("spec.nodeLabels: must not be empty when topologyName is set")
    for index, taint in enumerate(spec.node_taints):
        path = f"spec.nodeTaints[{index}]"
        yield from at(f"{path}.key", label_key_problem(taint.key))
        yield from at(f"{path}.value", label_value_problem(taint.value))
        yield from _effect_problems(taint.effect, path)
        if any((other.key, other.effect) == (taint.key, taint.effect) for other in spec.node_taints[:index]):
            yield f"{path}: an earlier taint has the same key and effect"


def flavor_change_problems(flavor: ResourceFlavor, old: ResourceFlavor) -> Iterator[str]:
    now, before = flavor.spec, old.spec
    changed = {
        "topologyName": now.topology_name != before.topology_name,
        "nodeLabels": now.node_labels != before.node_labels,
        "tolerations": now.tolerations != before.tolerations,
    }
    if before.topology_name:
        for name in filter(changed.get, changed):
            yield SchemaProblem(f"spec.{name}: is immutable once topologyName is set")


def toleration_problems(tolerations: tuple[Toleration, ...], path: str) -> Iterator[str]:
    for index, toleration in enumerate(tolerations):
        here = f"{path}[{index}]"
        if toleration.key:
            yield from at(f"{here}.key", label_key_problem(toleration.key))
        elif toleration.operator != "Exists":
            yield SchemaProblem(f"{here}.operator: must be Exists when there is no key")
        if toleration.operator not in ("", "Equal", "Exists"):
            yield SchemaProblem(f"{here}.operator: {toleration.operator!r} must be Equal or Exists")
        if toleration.operator == "Exists" and toleration.value:
            yield SchemaProblem(f"{here}.value: must be empty with operator Exists")
        if toleration.effect:
            yield from _effect_problems(toleration.effect, here)
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield SchemaProblem(f"{here}.tolerationSeconds: needs the effect NoExecute")


def _effect_problems(effect: str, path: str) -> Iterator[str]:
    if effect not in _EFFECTS:
        yield SchemaProblem(f"{path}.effect: {effect!r} must be one of {', '.join(_EFFECTS)}")
