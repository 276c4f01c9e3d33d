"""The labels and annotations of a job that would have no effect, worded for `kwota check`."""

from collections.abc import Iterator

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, annotations_of, labels_of, parts_of
from kwota.jobs.catalogue import is_enabled, kind_of
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD


def ignored_keys(job: Doc, config: Configuration | None) -> Iterator[str]:
    """Without a Configuration, only what is ignored under any."""
    if (kind := kind_of(job["apiVersion"], job["kind"])) is None:
        return
    is_a_part = job["metadata"].get("ownerReferences")
    if config and keys.QUEUE in labels_of(job) and not is_a_part and not _is_named(kind, config):
        effect = f"integrations.frameworks does not list {kind.framework}, so this {kind.kind} runs without quota"
        yield f"metadata.labels[{keys.QUEUE}]: {effect}"
    yield from _misspelt("metadata", annotations_of(job), keys.ELASTIC)
    if kind is not POD and keys.SAFE_TO_FORCE in annotations_of(job):
        yield f"metadata.annotations[{keys.SAFE_TO_FORCE}]: has no effect here; put it on the pod template"
    of_pods = [("metadata", annotations_of(job))] if kind is POD else _annotations_in(job.get("spec"))
    for path, annotations in of_pods:
        yield from _misspelt(path, annotations, keys.SAFE_TO_FORCE)
        if config and annotations.get(keys.SAFE_TO_FORCE) == "true" and not config.enabled("FailureRecoveryPolicy"):
            effect = "has no effect without the feature gate FailureRecoveryPolicy"
            yield f"{path}.annotations[{keys.SAFE_TO_FORCE}]: {effect}"


def _is_named(kind: Kind, config: Configuration) -> bool:
    """The kinds that are queued through their pods turn the Pod integration on too."""
    return kind.framework in config.integrations.frameworks or (kind is POD and is_enabled(POD, config))


def _misspelt(path: str, annotations: Doc, key: str) -> Iterator[str]:
    if annotations.get(key, "false") not in ("true", "false"):
        yield f'{path}.annotations[{key}]: {annotations[key]!r} has no effect; only "true" turns it on'


def _annotations_in(spec: object) -> list[tuple[str, Doc]]:
    """Each with the path of what holds them."""
    found = ((path, part.get("annotations")) for path, part in parts_of(spec, "spec"))
    return [(path, annotations) for path, annotations in found if isinstance(annotations, dict)]
