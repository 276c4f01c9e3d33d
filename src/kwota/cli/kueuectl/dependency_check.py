"""Dependencies that cannot be met, worded for `kwota check`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kwota.api import keys
from kwota.api.admission import decode
from kwota.api.dependencies import record_of
from kwota.api.job_names import JobName, dependency_annotations, is_dependent, names_in, spellings
from kwota.api.names import suggestion
from kwota.api.unstructured import Doc, annotations_of, labels_of
from kwota.api.workload import Workload
from kwota.jobs.catalogue import kind_of
from kwota.jobs.dependencies.cycles import Cycles
from kwota.manifests import Manifest
from kwota.offline.wording import some_of

_MOST_SHOWN = 10


def unmet_dependencies(sound: Sequence[Manifest], others: Sequence[Doc], are_stored: bool) -> list[str]:
    """Of `others` only the names count. What is stored is judged by the controller's records, which outlast jobs."""
    dependents = [each for each in sound if is_dependent(annotations_of(each.body))]
    if not dependents:
        return []
    lines = list(
        _by_records(dependents) if are_stored else _by_names(dependents, [*(each.body for each in sound), *others])
    )
    hidden = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + [f"and {hidden:,} more about dependencies"] * (hidden > 0)


def _by_records(dependents: Sequence[Manifest]) -> Iterator[str]:
    for manifest in dependents:
        workload = decode(manifest.body) if manifest.kind == Workload.kind else None
        if isinstance(workload, Workload) and (record := record_of(workload)):
            if missing := [name for name, link in record.links.items() if not link.uid]:
                yield f"{manifest}: it depends on {some_of(missing)}, which is not in the cluster"
            if record.cycle:
                yield f"{manifest}: its dependencies form a cycle with {some_of(record.cycle)}"


def _by_names(dependents: Sequence[Manifest], docs: Sequence[Doc]) -> Iterator[str]:
    kinds: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)  # by namespace and name
    for doc in docs:
        names, own = kinds[doc["metadata"].get("namespace", "")], doc["metadata"].get("name", "")
        if doc["kind"] == Workload.kind or kind_of(doc["apiVersion"], doc["kind"]):
            names.setdefault(own, []).append(doc["kind"])
        if group := (labels_of(doc) | annotations_of(doc)).get(keys.GROUP_NAME):
            names.setdefault(group, []).append(Workload.kind)
    cycles, by_id = Cycles(), {f"{each.kind} {each.key}": each for each in dependents}
    for job, manifest in by_id.items():
        namespace, awaited = manifest.body["metadata"].get("namespace", ""), []
        for key, text in dependency_annotations(annotations_of(manifest.body)).items():
            for name in names_in(text):
                if kind := _kind_meant(name, kinds[namespace]):
                    awaited.append(f"{kind} {namespace}/{name.name}")
                else:
                    hint = suggestion(name.name, kinds[namespace].keys() - {manifest.key.partition("/")[2]})
                    yield f"{manifest}: metadata.annotations[{key}]: {name} is not in these files{hint}"
        cycles.set_awaited(job, awaited)
    for job, manifest in by_id.items():
        if (members := cycles.of(job)) and members[0] == job:
            yield f"{manifest}: its dependencies form a cycle of {some_of(sorted(members))}"


def _kind_meant(name: JobName, kinds: dict[str, list[str]]) -> str | None:
    return next((kind for kind in kinds.get(name.name, ()) if name.kind in ("", *spellings(kind))), None)
