"""Manifests and the Configuration, from files."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kwota.api import names
from kwota.api.admission import accept, is_meant_for_us
from kwota.api.annotations import annotation_problems
from kwota.api.config import Configuration
from kwota.api.conform import conform
from kwota.api.gates import gate_problems, parse_gates
from kwota.api.kinds import ALL_KINDS
from kwota.api.meta import ObjectMeta, without_nulls
from kwota.api.queue_policy import QueuePolicy
from kwota.api.schema import OPAQUE, schema_of
from kwota.api.unstructured import Doc
from kwota.builtin_fields import shape_problems
from kwota.config_file import CONFIG_GROUP, resolve
from kwota.documents import MAX_OBJECTS, read_documents, source_name, too_many_objects
from kwota.errors import KwotaError
from kwota.folders import select_files

EMPTY_CONFIGURATION: Doc = {"apiVersion": f"{CONFIG_GROUP}/v1beta2", "kind": "Configuration"}

_MOST_PROBLEMS_SHOWN = 20
_MOST_PROBLEMS_SOUGHT = 1000
_CLUSTER_SCOPED = {
    *(name for name, kind in ALL_KINDS.items() if not kind.namespaced),
    *("Namespace", "Node", "PersistentVolume", "PriorityClass", "RuntimeClass", "DeviceClass", "ResourceSlice"),
    *("ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "StorageClass", "CSINode", "APIService"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ClusterTrainingRuntime"),
}
# A later copy of one of these cannot stand for the earlier: that would lose a job.
_RUN_ONCE = ("Job", "Pod", "Workload")
_METADATA = schema_of(ObjectMeta)
_METADATA["properties"] |= {
    "generateName": {"type": "string"},
    **{name: {OPAQUE: True} for name in ("managedFields", "selfLink", "deletionGracePeriodSeconds")},
}


@dataclass(frozen=True)
class Manifest:
    """One object of a file, and where it was read."""

    source: str
    kind: str
    key: str
    body: Doc

    def __str__(self) -> str:
        return f"{self.source}: {self.kind:.100} {self.key:.400}".rstrip()


def load_manifests(paths: Iterable[str | Path], config: Configuration | None = None) -> list[Manifest]:
    """The objects in these files and folders, named and given a namespace. Ours are valid v1beta2, with defaults."""
    problems: list[str] = []
    manifests = sort_out(read_manifests(paths, problems), config or Configuration(), problems)
    refuse(problems)
    return manifests


def read_manifests(paths: Iterable[str | Path], problems: list[str]) -> list[tuple[str, Doc]]:
    """Each object that has a type and a name, with its source. What is wrong is added to `problems`."""
    files = select_files(paths).files
    written = list(_read_objects(files, problems))
    if files and not written and not problems:
        problems.append(f"{', '.join(map(source_name, files))}: no objects found")
    _generate_names([obj["metadata"] for _, obj in written])
    return written


def sort_out(written: list[tuple[str, Doc]], config: Configuration, problems: list[str]) -> list[Manifest]:
    """The sound objects, each once. What is wrong with the others is added to `problems`."""
    found: dict[tuple[str, str, str], Manifest] = {}
    for source, obj in written:
        manifest, faults = _interpret(source, obj, config)
        identity = (obj["apiVersion"].rpartition("/")[0], manifest.kind, manifest.key)
        earlier = found.get(identity)
        if earlier and manifest.kind in _RUN_ONCE and earlier.body != manifest.body:
            faults.append(f"metadata.name: a different {manifest.kind} in {earlier.source} has the same name")
        if earlier and not faults and _are_parts_of_one_policy(earlier, manifest):
            faults.append(
                f"spec: it would replace the other rules in {earlier.source}. "
                "A ClusterQueue has one QueuePolicy, so put all of its rules in that"
            )
        if not _add(problems, str(manifest), faults):
            break
        if not faults:
            found[identity] = manifest
    return list(found.values())


def _are_parts_of_one_policy(earlier: Manifest, later: Manifest) -> bool:
    """They have no kind of rule in common, so the later is meant to add to the earlier, and is no new version of it."""
    if later.kind != QueuePolicy.kind:
        return False
    first, second = (
        {name for name, rules in (each.body.get("spec") or {}).items() if rules} for each in (earlier, later)
    )
    return bool(first and second) and first.isdisjoint(second)


def load_configuration(path: str | Path | None, feature_gates: str = "", namespace: str | None = None) -> Configuration:
    """With no path, the defaults. `namespace` is the default of the field of that name."""
    if path is None:
        return configuration_from(EMPTY_CONFIGURATION, "--feature-gates", feature_gates, namespace)
    source, document = read_configuration(path)
    return configuration_from(document, source, feature_gates, namespace)


def read_configuration(path: str | Path) -> tuple[str, Doc]:
    """The file's name for messages, and its document, which is not checked yet."""
    source = source_name(str(path))
    match read_documents(str(path)):
        case [dict(document)]:
            return source, document
    raise KwotaError(f"{source}: must hold one document, a Configuration")


def configuration_from(
    document: Doc, source: str, feature_gates: str = "", namespace: str | None = None
) -> Configuration:
    try:
        gates = parse_gates(feature_gates)
    except ValueError as error:
        raise KwotaError(f"--feature-gates: {error}") from None
    refuse([f"--feature-gates: {problem}" for problem in gate_problems(gates)])
    config, problems = resolve(document, gates, namespace)
    refuse([f"{source}: {problem}" for problem in problems])
    return config


def refuse(problems: list[str]) -> None:
    if problems:
        hidden = len(problems) - _MOST_PROBLEMS_SHOWN
        shown = [names.plain(problem) for problem in problems[:_MOST_PROBLEMS_SHOWN]]
        raise KwotaError("\n".join(shown + ([f"and {hidden} more"] if hidden > 0 else [])))


def _add(problems: list[str], place: str, faults: list[str]) -> bool:
    """False once there are so many that finding more would only take time."""
    room = _MOST_PROBLEMS_SOUGHT - len(problems)
    problems += [f"{place}: {fault}" for fault in faults[: max(room, 0)]]
    if 0 < room <= len(faults):
        problems.append(f"{place}: nothing more is checked after {_MOST_PROBLEMS_SOUGHT:,} problems")
    return len(faults) < room


def _read_objects(files: list[str], problems: list[str]) -> Iterator[tuple[str, Doc]]:
    for file in files:
        source = source_name(file)
        try:
            objects = objects_in(read_documents(file), source)
        except KwotaError as error:
            problems.append(str(error))
            continue
        for place, obj in objects:
            if not (faults := outline_problems(obj)):
                yield source, obj
            elif not _add(problems, f"{source}: {_label(obj) or place}", faults):
                return


def objects_in(documents: list[Any], source: str) -> list[tuple[str, Any]]:
    """With lists unwrapped, each with its place."""
    found = (each for n, document in enumerate(documents, 1) for each in _unwrapped(document, f"document {n}"))
    objects = list(itertools.islice(found, MAX_OBJECTS + 1))
    if len(objects) > MAX_OBJECTS:
        raise too_many_objects(source)
    return objects


def _unwrapped(document: Any, place: str) -> Iterator[tuple[str, Any]]:
    match document:
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            # The items of a typed list, such as a JobList, may leave their type out.
            implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
            for index, item in enumerate(items or ()):
                typed = implied | item if kind != "List" and isinstance(item, dict) else item
                yield from _unwrapped(typed, f"{place}, items[{index}]")
        case _:
            yield place, document


def _label(obj: Any) -> str:
    match obj:
        case {"kind": str(kind), "metadata": {"name": str(name)} | {"generateName": str(name)}} if name:
            return f"{kind:.100} {name:.400}"
    return ""


def outline_problems(obj: Any) -> list[str]:
    """Checks what every object has, and tidies its metadata."""
    if not isinstance(obj, dict):
        return ["must be a mapping with apiVersion, kind and metadata"]
    if missing := [name for name in ("apiVersion", "kind") if not (obj.get(name) and isinstance(obj[name], str))]:
        return [f"{name}: is required" for name in missing]
    obj["metadata"], problems = conform(obj.get("metadata") or {}, _METADATA, "metadata")
    if problems or obj["apiVersion"].startswith(f"{CONFIG_GROUP}/"):
        return problems
    return [] if obj["metadata"].get("name") or obj["metadata"].get("generateName") else ["metadata.name: is required"]


def _generate_names(all_metadata: list[Doc]) -> None:
    """Number them, so that the same files give the same names."""
    taken = {metadata.get("name") for metadata in all_metadata}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    for metadata in all_metadata:
        if not metadata.get("name") and (prefix := metadata.get("generateName", "")[:58]):
            metadata["name"] = next(name for n in numbers[prefix] if (name := f"{prefix}{n:05}") not in taken)


def _interpret(source: str, obj: Doc, config: Configuration) -> tuple[Manifest, list[str]]:
    kind, version, metadata = obj["kind"], obj["apiVersion"], obj["metadata"]
    if version.startswith(f"{CONFIG_GROUP}/"):
        return Manifest(source, kind, "", {name: part for name, part in obj.items() if name != "metadata"}), []
    namespace = metadata.pop("namespace", "") or "default"
    key = metadata["name"]
    if kind not in _CLUSTER_SCOPED:
        metadata["namespace"], key = namespace, f"{namespace}/{key}"
    if is_meant_for_us(version, kind):
        body, problems = accept(obj, config)
        if kind == "Workload" and not problems:
            problems = _template_problems(body)
        problems += names.at("metadata.name", names.subdomain_problem(metadata["name"]))
    else:
        body, problems = without_nulls(obj), annotation_problems(kind, metadata.get("annotations", {}))
        if kind in _RUN_ONCE:
            problems += names.at("metadata.name", names.subdomain_problem(metadata["name"]))
    problems += names.at("metadata.namespace", names.dns_label_problem(namespace))
    problems += names.label_problems(metadata.get("labels", {}), "metadata.labels")
    problems += names.annotation_key_problems(metadata.get("annotations", {}), "metadata.annotations")
    return Manifest(source, kind, key, body), problems


def _template_problems(workload: Doc) -> list[str]:
    """The schema leaves pod templates open, where a misspelt `resources` would make the pods look free."""
    return [
        problem
        for index, pod_set in enumerate(workload["spec"]["podSets"])
        for problem in shape_problems(
            without_nulls(pod_set["template"]), "PodTemplateSpec", f"spec.podSets[{index}].template"
        )
        if ": unknown field" in problem
    ]
