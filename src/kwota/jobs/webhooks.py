"""Defaults and validation for jobs of every kind, on objects from a managed namespace.

`default_queue` says whether that namespace has a LocalQueue named `default`, and `default_priority` whether the cluster
has a WorkloadPriorityClass of that name.
"""

from collections.abc import Iterator, Sequence

import msgspec

from kwota.api import keys
from kwota.api.annotations import annotation_problems
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.names import at, dns_label_problem, gated_by_problems, subdomain_problem
from kwota.api.slices import is_marked_elastic
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of, parse_count, path_text, put
from kwota.jobs.catalogue import is_enabled, is_listed, is_ours_to_start, is_queueable, kind_of, queued_owner
from kwota.jobs.dependencies.rules import dependency_problems, with_dependencies_passed_on
from kwota.jobs.elastic.rules import elastic_problems, with_gates
from kwota.jobs.framework.job import named_by, path_of_name
from kwota.jobs.framework.topology import role_problems
from kwota.jobs.framework.workloads import MAX_POD_SETS
from kwota.jobs.kind import MALFORMED, Adapter, Kind
from kwota.jobs.ray_services.updates import with_our_suspension

DEFAULT_PRIORITY_CLASS = "default"


def mutate(
    obj: Doc,
    old: Doc | None,
    config: Configuration,
    default_queue: bool,
    owners: Sequence[Doc] = (),
    default_priority: bool = False,
) -> Doc:
    """The object as it should be stored. `owners` is the metadata of its chain of controllers, nearest first."""
    kind = _enabled_kind(obj, config)
    try:
        chain = msgspec.convert(owners, list[ObjectMeta])
        if kind and old is not None and is_ours_to_start(metadata_of(obj), chain, config):
            return with_our_suspension(obj, old)
        if kind is None or (old is not None and not kind.mutates_updates) or kind.exempt(obj):
            return obj
        claimable = old is None or keys.QUEUE in labels_of(old)  # a replaced manifest never had the default's label
        prioritize = default_priority and _may_get_default_priority(old, config)
        obj = _mutate(kind, obj, config, default_queue and claimable, prioritize, chain)
        return with_gates(kind, with_dependencies_passed_on(kind, obj, old), chain, config)
    except MALFORMED:
        return obj  # validation refuses it, with the reason


def _may_get_default_priority(old: Doc | None, config: Configuration) -> bool:
    """What was queued without the class stays so: a new label would replace all the pods of a Deployment."""
    if not config.enabled("WorkloadPriorityClassDefaulting"):
        return False
    if old is None or not config.queues_job(labels_of(old)):
        return True
    return labels_of(old).get(keys.PRIORITY_CLASS) == DEFAULT_PRIORITY_CLASS


def _mutate(
    kind: Kind, obj: Doc, config: Configuration, default_queue: bool, prioritize: bool, owners: Sequence[ObjectMeta]
) -> Doc:
    meta = metadata_of(obj)
    if kind.held_for_owner(meta):
        return kind.held(obj, config)
    if meta.deletion_timestamp:
        return obj
    if queued_owner(meta, owners, config):
        return kind.held(obj, config) if is_ours_to_start(meta, owners, config) else obj
    if kind.framework not in config.integrations.frameworks:
        return obj
    part_of_job = kind.follows_owner and meta.controller is not None and is_queueable(meta.controller, config)
    if default_queue and not meta.labels.get(keys.QUEUE) and not part_of_job:
        obj = put(obj, ("metadata", "labels", keys.QUEUE), "default")
    elif not config.queues_job(meta.labels):
        return obj
    if prioritize and not meta.labels.get(keys.PRIORITY_CLASS) and not part_of_job:
        obj = put(obj, ("metadata", "labels", keys.PRIORITY_CLASS), DEFAULT_PRIORITY_CLASS)
    return kind.held(obj, config)


def left_to_multikueue(obj: Doc, config: Configuration, owners: Sequence[Doc] = ()) -> Doc:
    """A new job as it should be stored if its queue dispatches. The same object if that makes no difference."""
    kind = _enabled_kind(obj, config)
    if not (isinstance(kind, Adapter) and kind.operator and is_listed(kind, config) and keys.QUEUE in labels_of(obj)):
        return obj
    try:
        is_a_part = queued_owner(metadata_of(obj), msgspec.convert(owners, list[ObjectMeta]), config)
        if is_a_part or kind.exempt(obj) or dig(obj, *kind.managed_by_path) not in (None, kind.operator):
            return obj
        return put(obj, kind.managed_by_path, keys.MULTIKUEUE_CONTROLLER)
    except MALFORMED:
        return obj


def validate(obj: Doc, old: Doc | None, config: Configuration, default_queue: bool) -> list[str]:
    """Why the object must be refused, each as "field: what is wrong". A fault it already had bars no update."""
    kind = _enabled_kind(obj, config)
    if kind is None:
        return []
    problems = _problems(kind, obj, old, config, default_queue)
    if problems and old is not None:
        inherited = _problems(kind, old, None, config, default_queue)
        return [problem for problem in problems if problem not in inherited]
    return problems


def _enabled_kind(obj: Doc, config: Configuration) -> Kind | None:
    kind = kind_of(obj.get("apiVersion", ""), obj.get("kind", ""))
    return kind if kind and is_enabled(kind, config) else None


def _problems(kind: Kind, obj: Doc, old: Doc | None, config: Configuration, default_queue: bool) -> list[str]:
    try:
        meta, before = metadata_of(obj), metadata_of(old) if old is not None else None
        was_ours = before and config.queues_job(before.labels) and not _may_leave_unchecked(kind, config)
        if not (config.queues_job(meta.labels) or keys.MANAGED in meta.labels or was_ours):
            return []
        if isinstance(kind, Adapter) and not is_listed(kind, config):  # it is on only as another's part
            return []
        problems = [*kind.problems(obj, old, config)]
        if kind.exempt(obj):
            return problems
        problems += _metadata_problems(kind, meta)
        problems += elastic_problems(kind, obj, old, config)
        if config.enabled("AdmissionGatedBy"):
            problems += gated_by_problems(meta.annotations, before.annotations if before else None)
        if isinstance(kind, Adapter) and not kind.runtime_kinds:
            problems += _role_problems(kind, obj, config, created=old is None)
        if old is not None:
            problems += _change_problems(kind, obj, old, default_queue)
    except MALFORMED as error:
        return [f"spec: not a valid {kind.kind} ({error})"]
    return problems


def _may_leave_unchecked(kind: Kind, config: Configuration) -> bool:
    """Whether an edit that takes the queue's label away passes, even while the job runs."""
    return kind.group in ("ray.io", "sparkoperator.k8s.io") and not config.enabled("ValidateRayAndSparkJobUpdates")


def _metadata_problems(kind: Kind, meta: ObjectMeta) -> Iterator[str]:
    if keys.QUEUE in meta.labels:
        yield from at(f"metadata.labels[{keys.QUEUE}]", subdomain_problem(meta.labels[keys.QUEUE]))
    if prebuilt := named_by(meta, keys.PREBUILT_WORKLOAD):
        yield from at(path_of_name(meta, keys.PREBUILT_WORKLOAD), subdomain_problem(prebuilt))
    if (limit := meta.labels.get(keys.MAX_EXEC_TIME)) is not None and parse_count(limit) is None:
        expected = f"a whole number of seconds, from 1 to {2**31 - 1}"
        yield f"metadata.labels[{keys.MAX_EXEC_TIME}]: {limit!r} must be {expected}"
    if kind.has_own_settings(meta):
        yield from annotation_problems(kind.kind, meta.annotations)
        yield from dependency_problems(meta)


def _role_problems(adapter: Adapter, obj: Doc, config: Configuration, *, created: bool) -> Iterator[str]:
    roles = adapter.roles(obj)
    if not 1 <= len(roles) <= MAX_POD_SETS:
        yield f"spec: a job must have between 1 and {MAX_POD_SETS} roles, but this one has {len(roles)}"
    seen = set()
    for role in roles:
        if problem := f"{role.name!r} is taken" if role.name in seen else dns_label_problem(role.name):
            yield f"{path_text(role.path[:-1])}: its pod set's name {problem}"
        seen.add(role.name)
    if config.enabled("TopologyAwareScheduling"):
        yield from role_problems(obj, roles, config, sized=created or all(role.min_count is None for role in roles))


def _change_problems(kind: Kind, obj: Doc, old: Doc, default_queue: bool) -> Iterator[str]:
    meta, before = metadata_of(obj), metadata_of(old)
    running = not kind.suspended(obj)

    def changed(label: str) -> bool:
        return meta.labels.get(label, "") != before.labels.get(label, "")

    if changed(keys.QUEUE) and running:
        yield f"metadata.labels[{keys.QUEUE}]: cannot change while the {kind.kind} is running"
    elif changed(keys.QUEUE) and default_queue and not meta.labels.get(keys.QUEUE):
        yield f"metadata.labels[{keys.QUEUE}]: cannot be removed in a namespace that has a default queue"
    follows_slices = keys.ORIGIN in before.labels and is_marked_elastic(before)
    if (
        running
        and not follows_slices
        and named_by(meta, keys.PREBUILT_WORKLOAD) != named_by(before, keys.PREBUILT_WORKLOAD)
    ):
        yield f"{path_of_name(meta, keys.PREBUILT_WORKLOAD)}: cannot change while the {kind.kind} is running"
    if changed(keys.MAX_EXEC_TIME) and (running or not kind.suspended(old)):
        yield f"metadata.labels[{keys.MAX_EXEC_TIME}]: cannot change while the {kind.kind} is running"
    if changed(keys.PRIORITY_CLASS) and not meta.labels.get(keys.PRIORITY_CLASS):
        yield f"metadata.labels[{keys.PRIORITY_CLASS}]: can be changed, but not removed"
    elif changed(keys.PRIORITY_CLASS) and running and not before.labels.get(keys.PRIORITY_CLASS):
        yield f"metadata.labels[{keys.PRIORITY_CLASS}]: cannot be added while the {kind.kind} is running"
