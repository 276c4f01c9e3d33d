"""What the webhooks add to an elastic job, and what they refuse in one."""

from collections.abc import Iterator, Sequence

from kwota.api import keys, slices
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.unstructured import Doc, annotations_of, dig, metadata_of, path_text, put
from kwota.jobs.catalogue import queued_owner
from kwota.jobs.framework.job import named_by, path_of_name
from kwota.jobs.framework.templates import GATES, gated, has_gate, is_marked
from kwota.jobs.kind import Adapter, Kind

_FIELD = f"metadata.annotations[{keys.ELASTIC}]"
# Pods that a growth adds go wherever there is room.
_CLOSENESS = {
    keys.REQUIRED_TOPOLOGY: "required",
    keys.PREFERRED_TOPOLOGY: "preferred",
    keys.SLICE_TOPOLOGY: "required",
    keys.SLICE_CONSTRAINTS: "required",
}


def with_gates(kind: Kind, job: Doc, owners: Sequence[ObjectMeta], config: Configuration) -> Doc:
    """A part of another job goes by that one's annotation, since only a job's own slices remove the gate."""
    if not (isinstance(kind, Adapter) and kind.elastic and annotations_of(job).get(keys.ELASTIC)):
        return job
    queued = queued_owner(meta := metadata_of(job), owners, config) or meta
    if config.queues_job(queued.labels) and slices.is_elastic(queued, config):
        for role in kind.roles(job):
            if template := dig(job, *role.path):
                job = put(job, role.path, gated(template, keys.ELASTIC_GATE, True))
    return job


def elastic_problems(kind: Kind, job: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
    meta = metadata_of(job)
    is_elastic = slices.is_elastic(meta, config)
    if old is not None and is_elastic != slices.is_elastic(metadata_of(old), config):
        yield f"{_FIELD}: field is immutable"
    elif is_elastic and isinstance(kind, Adapter) and kind.elastic:
        if named_by(meta, keys.PREBUILT_WORKLOAD) and not slices.is_elastic_copy(meta, config):
            yield f"{path_of_name(meta, keys.PREBUILT_WORKLOAD)}: an elastic job makes its own Workloads"
        part = kind.elastic.through
        if part and part.framework not in config.integrations.frameworks:
            yield f"{_FIELD}: needs {part.framework} in integrations.frameworks, to see its {part.kind} change size"
        yield from _template_problems(kind, job, old)
    elif is_elastic:
        yield f"{_FIELD}: elastic job is not supported for {kind.kind}"


def _template_problems(adapter: Adapter, job: Doc, old: Doc | None) -> Iterator[str]:
    runs = old is not None and not adapter.suspended(job) and not adapter.suspended(old)
    before = {role.name: dig(old, *role.path, default={}) for role in adapter.roles(old)} if old and runs else {}
    for role in adapter.roles(job):
        template = dig(job, *role.path, default={})
        for key in sorted(annotations_of(template).keys() & _CLOSENESS):
            where = f"{path_text(role.path)}.metadata.annotations[{key}]"
            yield f"{where}: {_CLOSENESS[key]} topology is not supported with elastic jobs"
        # A template that is applied afresh makes a new part, which gets the gate as it is created.
        is_for_a_new_part = adapter.leaves_parts_to_us and not is_marked(template)
        had_gate = has_gate(before.get(role.name, {}), keys.ELASTIC_GATE)
        if had_gate and not has_gate(template, keys.ELASTIC_GATE) and not is_for_a_new_part:
            yield f"{path_text((*role.path, *GATES))}: an elastic job must keep the gate {keys.ELASTIC_GATE}"
