"""The rules for Workloads that a schema cannot state. They are not CEL, which every status write would pay for."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import LIVE_PODS
from kwota.api.config import Configuration
from kwota.api.fields import SchemaProblem
from kwota.api.names import (
    annotation_key_problems,
    at,
    condition_reason_problem,
    decoding_problem,
    label_key_problem,
    label_problems,
)
from kwota.api.pods import PodSpec
from kwota.api.quantity import ResourceList, amounts_of, parse_quantity
from kwota.api.queue_rules import toleration_problems
from kwota.api.run_time import has_default_limit
from kwota.api.slices import is_elastic, is_marked_elastic
from kwota.api.templates import mean_the_same
from kwota.api.unstructured import Doc, Path, dig, path_text
from kwota.api.workload import ADMITTED, QUOTA_RESERVED, Admission, PodSet, TopologyAssignment, Workload

_PRIORITY_KINDS = {"kueue.x-k8s.io": "WorkloadPriorityClass", "scheduling.k8s.io": "PriorityClass"}
_REPLACEMENT_FOR = f"metadata.annotations[{keys.SLICE_REPLACEMENT_FOR}]"
_FROZEN = "is immutable while quota is reserved"


def workload_problems(workload: Workload, config: Configuration) -> Iterator[str]:
    spec = workload.spec
    for index, pod_set in enumerate(spec.pod_sets):
        yield from _pod_set_problems(pod_set, f"spec.podSets[{index}]", config)
        yield from _template_problems(pod_set, f"spec.podSets[{index}].template", config)
    if len({pod_set.name for pod_set in spec.pod_sets}) < len(spec.pod_sets):
        yield SchemaProblem("spec.podSets: each must have a name of its own")
    if sum(pod_set.min_count is not None for pod_set in spec.pod_sets) > 1:
        yield "spec.podSets: only one may have a minCount"
    if is_elastic(workload.metadata, config) and any(pod_set.min_count is not None for pod_set in spec.pod_sets):
        yield "spec.podSets: partial admission and elastic job cannot be used together"
    predecessor = workload.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR)
    if predecessor is not None and predecessor.rpartition("/")[0] != (workload.metadata.namespace or "default"):
        yield f"{_REPLACEMENT_FOR}: must be NAMESPACE/NAME of a Workload in its own namespace"
    if reference := spec.priority_class_ref:
        if spec.priority is None:
            yield SchemaProblem("spec.priority: is required with a priorityClassRef")
        if reference.kind != _PRIORITY_KINDS[reference.group]:
            yield SchemaProblem(
                f"spec.priorityClassRef.kind: must be {_PRIORITY_KINDS[reference.group]} in {reference.group}"
            )
    yield from _status_problems(workload)
    yield from _admission_problems(workload)


def _pod_set_problems(pod_set: PodSet, path: str, config: Configuration) -> Iterator[str]:
    if pod_set.min_count is not None and pod_set.min_count > pod_set.count:
        yield SchemaProblem(f"{path}.minCount: {pod_set.min_count} is more than the count, {pod_set.count}")
    if request := pod_set.topology_request:
        size = request.pod_set_slice_size
        if (size is None) != (request.pod_set_slice_required_topology is None):
            yield f"{path}.topologyRequest: podSetSliceSize and podSetSliceRequiredTopology go together"
        elif size is not None and size < 1 and config.enabled("TASValidateWorkloadSliceSize"):
            yield f"{path}.topologyRequest.podSetSliceSize: must be at least 1"


def _template_problems(pod_set: PodSet, path: str, config: Configuration) -> Iterator[str]:
    try:
        template = pod_set.read_template()
    except msgspec.ValidationError as error:
        yield SchemaProblem(decoding_problem(error, path))
        return
    # The schema leaves the template open, so a misspelt or misplaced list would make the pods look free.
    if not template.spec.containers and "containers" not in (msgspec.json.decode(pod_set.template).get("spec") or {}):
        yield SchemaProblem(f"{path}.spec.containers: is required")
    if b"null" in bytes(pod_set.template):
        for where in _null_amounts(msgspec.json.decode(pod_set.template).get("spec") or {}):
            yield SchemaProblem(f"{path}.spec.{where}: must be a quantity, not null")
    if config.enabled("WorkloadValidationForPodSetMetadata"):
        yield from label_problems(template.metadata.labels, f"{path}.metadata.labels")
        yield from annotation_key_problems(template.metadata.annotations, f"{path}.metadata.annotations")
    for where, resources in _resource_lists(template.spec):
        for name, quantity in resources.items():
            here = f"{path}.spec.{where}[{name}]"
            if name == "pods":
                yield f"{here}: is reserved for counting pods"
            try:
                if parse_quantity(quantity) < 0 and config.enabled("WorkloadValidateResourcesAreNonNegative"):
                    yield f"{here}: {quantity} is negative"
            except ValueError as error:
                yield SchemaProblem(f"{here}: {error}")


def _resource_lists(spec: PodSpec) -> Iterator[tuple[str, ResourceList]]:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            yield f"{field}[{index}].resources.requests", container.resources.requests
            yield f"{field}[{index}].resources.limits", container.resources.limits
    if spec.resources:
        yield "resources.requests", spec.resources.requests
        yield "resources.limits", spec.resources.limits
    yield "overhead", spec.overhead or {}


def _null_amounts(spec: Doc) -> Iterator[str]:
    """Decoding drops them, and the resource would go uncharged."""
    holders: list[Path] = [()]
    holders += [
        (field, index) for field in ("initContainers", "containers") for index in range(len(spec.get(field) or ()))
    ]
    lists = [(*holder, "resources", side) for holder in holders for side in ("requests", "limits")]
    for path in (*lists, ("overhead",)):
        amounts = dig(spec, *path, default={})
        yield from (f"{path_text(path)}[{name}]" for name in amounts if amounts[name] is None)


def _status_problems(workload: Workload) -> Iterator[str]:
    status = workload.status
    counts = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
    shrunk = _shrunk(workload)
    for condition in status.conditions:
        path = f"status.conditions[{condition.type}]"
        yield from map(SchemaProblem, at(f"{path}.type", label_key_problem(condition.type)))
        yield from map(SchemaProblem, at(f"{path}.reason", condition_reason_problem(condition.reason)))
    for done in status.reclaimable_pods:
        if done.name not in counts:
            yield f"status.reclaimablePods[{done.name}].name: is not a pod set"
        elif done.count > counts[done.name] and not (done.name in shrunk or LIVE_PODS in workload.metadata.annotations):
            yield f"status.reclaimablePods[{done.name}].count: must be at most {counts[done.name]}"
    for check in status.admission_checks:
        for update in check.pod_set_updates:
            path = f"status.admissionChecks[{check.name}].podSetUpdates[{update.name}]"
            if update.name not in counts:
                yield f"{path}.name: is not a pod set"
            yield from label_problems(update.labels, f"{path}.labels")
            yield from label_problems(update.node_selector, f"{path}.nodeSelector")
            yield from annotation_key_problems(update.annotations, f"{path}.annotations")
            yield from toleration_problems(update.tolerations, f"{path}.tolerations")
    if status.cluster_name and status.nominated_cluster_names:
        yield SchemaProblem("status.nominatedClusterNames: must be empty once clusterName is set")


def _shrunk(workload: Workload) -> set[str]:
    """The pod sets of an elastic job that have become smaller. Their reclaimable pods are counted afresh after that."""
    if not (workload.status.admission and is_marked_elastic(workload.metadata)):
        return set()
    counts = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
    assignments = workload.status.admission.pod_set_assignments
    return {each.name for each in assignments if (each.count or 0) > counts.get(each.name, 0)}


def _admission_problems(workload: Workload) -> Iterator[str]:
    admission = workload.status.admission
    if admission is None:
        if workload.holds(QUOTA_RESERVED):
            yield "status.admission: is required while QuotaReserved is true"
        return
    names = {pod_set.name for pod_set in workload.spec.pod_sets}
    if workload.holds(QUOTA_RESERVED) and {given.name for given in admission.pod_set_assignments} != names:
        problem = str if len(admission.pod_set_assignments) == len(workload.spec.pod_sets) else SchemaProblem
        yield problem("status.admission.podSetAssignments: must name each of spec.podSets once")
    for given in admission.pod_set_assignments:
        path = f"status.admission.podSetAssignments[{given.name}]"
        for resource, amount in amounts_of(given.resource_usage).items():
            if amount < 0 or (given.count and amount % given.count):
                yield f"{path}.resourceUsage[{resource}]: must be a multiple of the count, and not negative"
        if (places := given.topology_assignment) and not (_is_rectangular(places) and _tells_domains_apart(places)):
            problem = str if _is_rectangular(places) else SchemaProblem
            yield problem(
                f"{path}.topologyAssignment: each slice needs a value for each level and a count for each domain"
            )


def _is_rectangular(assignment: TopologyAssignment) -> bool:
    return all(
        len(piece.values_per_level) == len(assignment.levels)
        and (piece.pod_counts.universal or len(piece.pod_counts.individual) == piece.domain_count)
        and all(
            len(level.individual.roots) == piece.domain_count for level in piece.values_per_level if level.individual
        )
        for piece in assignment.slices
    )


def _tells_domains_apart(assignment: TopologyAssignment) -> bool:
    return all(
        piece.domain_count == 1 or any(level.individual for level in piece.values_per_level)
        for piece in assignment.slices
    )


def workload_change_problems(workload: Workload, old: Workload, *, may_shrink: bool = True) -> Iterator[str]:
    spec, status = workload.spec, workload.status
    if old.holds(QUOTA_RESERVED):
        yield from _reserved_problems(workload, old)
        if not may_shrink and any(
            new.count < was.count for new, was in zip(spec.pod_sets, old.spec.pod_sets, strict=False)
        ):
            yield f"spec.podSets: {_FROZEN}, since the feature gate ElasticJobsViaWorkloadSlices is off"
    limit_changed = spec.maximum_execution_time_seconds != old.spec.maximum_execution_time_seconds
    is_lifted = spec.maximum_execution_time_seconds is None and has_default_limit(old)  # as for a hand-back
    if limit_changed and not is_lifted and old.holds(ADMITTED) and workload.holds(ADMITTED):
        yield SchemaProblem("spec.maximumExecutionTimeSeconds: is immutable while the workload is admitted")
    if status.admission and old.status.admission and _granted(status.admission) != _granted(old.status.admission):
        yield "status.admission: can be set or cleared, but is otherwise immutable"
    ready = {check.name: check.pod_set_updates for check in old.status.admission_checks if check.state == "Ready"}
    for check in status.admission_checks:
        if check.state == "Ready" and ready.get(check.name, check.pod_set_updates) != check.pod_set_updates:
            yield f"status.admissionChecks[{check.name}].podSetUpdates: is immutable while the check is Ready"
    predecessor = workload.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR)
    if predecessor not in (None, old.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR)):
        yield f"{_REPLACEMENT_FOR}: can be set only on creation"
    inherits = predecessor and old.status.cluster_name is None  # a job grows on the cluster where it runs
    if status.cluster_name not in (None, old.status.cluster_name, *old.status.nominated_cluster_names) and not inherits:
        problem = str if old.status.cluster_name is None else SchemaProblem
        yield problem("status.clusterName: must be one of the nominatedClusterNames, and is then immutable")


def _reserved_problems(workload: Workload, old: Workload) -> Iterator[str]:
    now, before = workload.spec, old.spec
    if len(now.pod_sets) != len(before.pod_sets) or not all(map(_same_or_fewer, now.pod_sets, before.pod_sets)):
        yield f"spec.podSets: {_FROZEN}, except that counts may shrink"
    # One WorkloadPriorityClass may be swapped for another.
    references = (now.priority_class_ref, before.priority_class_ref)
    if len(set(references)) > 1 and not all(ref and ref.kind == "WorkloadPriorityClass" for ref in references):
        yield SchemaProblem(f"spec.priorityClassRef: {_FROZEN}")
    if not workload.holds(QUOTA_RESERVED):
        return
    if now.queue_name != before.queue_name:
        yield SchemaProblem(f"spec.queueName: {_FROZEN}")
    reclaimed = {done.name: done.count for done in workload.status.reclaimable_pods}
    for done in old.status.reclaimable_pods:
        if reclaimed.get(done.name, -1) < done.count and done.name not in _shrunk(workload):
            yield f"status.reclaimablePods[{done.name}].count: cannot fall below {done.count} while quota is reserved"


def _same_or_fewer(now: PodSet, before: PodSet) -> bool:
    if now.count > before.count or replace(now, count=before.count, template=before.template) != before:
        return False
    return mean_the_same(msgspec.json.decode(now.template), msgspec.json.decode(before.template))


def _granted(admission: Admission) -> object:
    """All but the places, which change when a node fails."""
    parts = [(a.name, a.count, a.flavors, amounts_of(a.resource_usage)) for a in admission.pod_set_assignments]
    return admission.cluster_queue, parts
