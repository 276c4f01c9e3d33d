"""What the webhooks do with a job's dependencies, beyond checking their spelling."""

from collections.abc import Iterator

from kwota.api import keys
from kwota.api.job_names import dependency_annotations, names_in, spellings
from kwota.api.meta import ObjectMeta
from kwota.api.names import suggestion
from kwota.api.unstructured import Doc, annotations_of, put
from kwota.api.workload import Workload
from kwota.jobs.catalogue import KINDS
from kwota.jobs.framework.job import named_by
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.serving import DEPLOYMENT

_UNWATCHED = {spelling for kind in KINDS if not kind.watched for spelling in spellings(kind.kind)}
KNOWN_KINDS = {spelling: kind for kind in KINDS if kind.watched for spelling in spellings(kind.kind)}


def with_dependencies_passed_on(kind: Kind, obj: Doc, old: Doc | None) -> Doc:
    """Each pod of a Deployment is a job of its own. The template of one that has no dependencies stays as it is."""
    if kind is DEPLOYMENT and DEPLOYMENT.gates_pods(obj):
        wanted = dependency_annotations(annotations_of(obj))
        for key in wanted | dependency_annotations(annotations_of(old or {})):
            obj = put(obj, (*DEPLOYMENT.template_path, "metadata", "annotations", key), wanted.get(key))
    return obj


def dependency_problems(meta: ObjectMeta) -> Iterator[str]:
    for key, text in dependency_annotations(meta.annotations).items():
        path = f"metadata.annotations[{key}]"
        if named_by(meta, keys.PREBUILT_WORKLOAD):
            yield f"{path}: has no effect on a job with a prebuilt Workload; put it on that Workload"
        for kind in dict.fromkeys(name.kind for name in names_in(text)):
            if problem := kind_problem(kind):
                yield f"{path}: {problem}"


def kind_problem(kind: str) -> str | None:
    if kind in _UNWATCHED:
        return f"a {kind.removesuffix('s')} never ends, so nothing can wait for it"
    if kind not in ("", *KNOWN_KINDS, *spellings(Workload.kind)):
        return f"Kwota queues no kind {kind!r:.100}{suggestion(kind, KNOWN_KINDS)}"
    return None
