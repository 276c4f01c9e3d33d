"""AppWrapper: any objects, queued as one job. Its operator creates them on admission, and deletes them on eviction."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.slices import is_marked_elastic
from kwota.api.unstructured import Doc, Path, dig, metadata_of, parse_count, path_text, put, true_condition
from kwota.jobs.framework.templates import added_by_placement
from kwota.jobs.kind import MALFORMED, Adapter, Outcome, Role
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.jobset import JOB_SET
from kwota.jobs.kinds.kubeflow import PyTorchJob
from kwota.jobs.kinds.ray import RAY_CLUSTER, RAY_JOB
from kwota.jobs.kinds.serving import replicas_of

_COMPONENTS: Path = ("spec", "components")
_POD_SET_PATH = re.compile(r"template(\.[^.\[\]]+|\[[0-9]+\])*")
_RANKS = "workload.codeflare.dev.appwrapper/tas-"
# The operator finds the pod templates of these by itself, in the order of their roles.
_KNOWN = {(each.api_version, each.kind): each for each in (JOB, JOB_SET, PyTorchJob(), RAY_CLUSTER, RAY_JOB)}
_RAY_CLUSTER_SPECS = (("spec",), ("spec", "rayClusterSpec"), ("spec", "rayClusterConfig"))
_LONGEST_NAME = 63


class AppWrapper(Adapter):
    """Each pod set of each component is a role. An admission goes into the components' `podSetInfos`."""

    framework = "workload.codeflare.dev/appwrapper"
    api_version = "workload.codeflare.dev/v1beta2"
    kind = "AppWrapper"
    plural = "appwrappers"
    operator = "workload.codeflare.dev/appwrapper-controller"
    wraps_any_kind = True
    fixed_while_running = True

    def roles(self, doc: Doc) -> Sequence[Role]:
        found = [role for index in range(len(_components(doc))) for role in _component_roles(doc, index)]
        return [replace(role, name=_pod_set_name(doc, number)) for number, role in enumerate(found)]

    def with_template(self, doc: Doc, role: Role, template: Doc) -> Doc:
        added = added_by_placement(dig(doc, *role.path), template)
        path = (*role.path[: len(_COMPONENTS) + 1], "podSetInfos")
        return put(doc, path, [*dig(doc, *path, default=()), added.get("metadata", {}) | added.get("spec", {})])

    def without_placement(self, doc: Doc) -> Doc:
        for index in range(len(_components(doc))):
            doc = put(doc, (*_COMPONENTS, index, "podSetInfos"), None)
        return doc

    def active(self, doc: Doc) -> bool:
        return true_condition(doc, "QuotaReserved") is not None

    def ready(self, doc: Doc) -> bool:
        return true_condition(doc, "PodsReady") is not None

    def outcome(self, doc: Doc) -> Outcome | None:
        """One that has failed may keep its components for a while, so that they can be debugged."""
        phase = dig(doc, "status", "phase")
        if phase == "Failed" and not true_condition(doc, "ResourcesDeployed"):
            return Outcome(False, "AppWrapper failed")
        return Outcome(True, "AppWrapper finished successfully") if phase == "Succeeded" else None

    def with_outcome(self, status: Doc, outcome: Outcome, now: str) -> Doc:
        others = [each for each in status.get("conditions") or () if each["type"] != "ResourcesDeployed"]
        return status | {"phase": "Succeeded" if outcome.succeeded else "Failed", "conditions": others}

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        if old is not None and not self.suspended(doc) and not self.suspended(old) and _sizes(doc) != _sizes(old):
            yield "spec.components: their pods cannot change while the AppWrapper is running"
        for index, component in enumerate(_components(doc)):
            if _changes_size(component.get("template") or {}):
                path = path_text((*_COMPONENTS, index, "template"))
                yield f"{path}: cannot be elastic or autoscale, as its further pods would run without quota"


def _changes_size(obj: Doc) -> bool:
    autoscales = any(dig(obj, *path, "enableInTreeAutoscaling") for path in _RAY_CLUSTER_SPECS)
    return autoscales or is_marked_elastic(metadata_of(obj))


def _components(doc: Doc) -> list[Doc]:
    return list(dig(doc, *_COMPONENTS, default=()))


def _sizes(doc: Doc) -> list[tuple[int, Doc]]:
    return [(role.count, dig(doc, *role.path)) for role in APP_WRAPPER.roles(doc)]


def _pod_set_name(doc: Doc, number: int) -> str:
    """A wrapper's name may be longer than a pod set's, and may have dots."""
    suffix = f"-{number}"
    return f"{doc['metadata']['name'].replace('.', '-')[: _LONGEST_NAME - len(suffix)]}{suffix}"


def _component_roles(doc: Doc, index: int) -> list[Role]:
    """The operator's status lists the pod sets that it will steer. Until it has one, we infer them as it will."""
    home = (*_COMPONENTS, index)
    inferred = [replace(role, path=(*home, "template", *role.path)) for role in _inferred(dig(doc, *home, "template"))]
    statuses = dig(doc, "status", "componentStatus", default=())
    stated = dig(doc, *home, "podSets") or (dig(statuses, index, "podSets") if index < len(statuses) else None)
    if not stated:
        return inferred
    by_path = {role.path: role for role in inferred}
    roles = [_stated_role(doc, home, position, pod_set) for position, pod_set in enumerate(stated)]
    return [_at_least(by_path[role.path], role.count) if role.path in by_path else role for role in roles]


def _at_least(role: Role, count: int) -> Role:
    return replace(role, count=max(role.count, count))


def _inferred(obj: Doc) -> list[Role]:
    """With paths inside the component. A RayJob's submitter is no pod set to the operator."""
    sort = obj["apiVersion"], obj["kind"]
    if sort == ("v1", "Pod"):
        return [Role(name="", count=1, path=())]
    if sort in (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet")):
        return [Role(name="", count=replicas_of(obj), path=("spec", "template"))]
    if sort not in _KNOWN:
        return []
    roles = _KNOWN[sort].roles(put(obj, ("status",), None))
    return [replace(role, min_count=None, total=None) for role in roles if role.path[-1] == "template"]


def _stated_role(doc: Doc, home: Path, position: int, pod_set: Doc) -> Role:
    text, ranks = pod_set["path"], pod_set.get("annotations") or {}
    steps = (int(index) if index else name for name, index in re.findall(r"([^.\[\]]+)|\[([0-9]+)\]", text))
    path = (*home, *steps)
    if not (_POD_SET_PATH.fullmatch(text) and _has_containers(doc, path)):
        raise ValueError(f"{path_text((*home, 'podSets', position, 'path'))}: {text!r} leads to no pod template")
    return Role(
        name="",
        count=dig(pod_set, "replicas", default=1),
        path=path,
        index_label=ranks.get(f"{_RANKS}pod-index-label"),
        subgroup_label=ranks.get(f"{_RANKS}sub-group-index-label"),
        subgroup_count=parse_count(ranks.get(f"{_RANKS}sub-group-count", "")),
    )


def _has_containers(doc: Doc, path: Path) -> bool:
    try:
        return bool(dig(doc, *path, "spec", "containers"))
    except MALFORMED:
        return False


APP_WRAPPER = AppWrapper()
