"""Kubeflow's TrainJob. Its operator makes a JobSet from a runtime, with the job's settings and patches laid over it."""

from collections.abc import Iterator, Sequence

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.runtimes import ClusterTrainingRuntime, TrainingRuntime
from kwota.api.unstructured import Doc, Path, annotations_of, dig, labels_of, patched, path_text, put, true_condition
from kwota.jobs.framework.templates import added_by_placement
from kwota.jobs.framework.topology import request_problems
from kwota.jobs.kind import RUNTIME, Adapter, Outcome, Role
from kwota.jobs.kinds.jobset import replicated_role

_PATCHES: Path = ("spec", "runtimePatches")
_PATCHED_JOBS: Path = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
_RUNTIMES_JOBS: Path = (RUNTIME, "template", "spec", "replicatedJobs")
_POD_TEMPLATE: Path = ("template", "spec", "template")
_OUR_EMPTY_PATCH: Doc = {"manager": keys.RUNTIME_PATCH_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {}}}}
_STEERING = ("nodeSelector", "affinity", "tolerations")

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_SINGLE_JOB_STEPS = ("trainer", "dataset-initializer", "model-initializer")
_NODE = "node"  # the container that trains and, with MPI, the replicated job of the workers


class TrainJob(Adapter):
    """Each replicated job of its runtime is a role. An admission goes into a runtime patch of our own."""

    framework = "trainer.kubeflow.org/trainjob"
    api_version = "trainer.kubeflow.org/v1alpha1"
    kind = "TrainJob"
    plural = "trainjobs"
    operator = "trainer.kubeflow.org/trainjob-controller"
    runtime_kinds = (ClusterTrainingRuntime, TrainingRuntime)
    fixed_while_running = True

    def runtime_of(self, doc: Doc) -> tuple[str, str]:
        reference = doc["spec"]["runtimeRef"]
        kind, name = reference.get("kind") or ClusterTrainingRuntime.kind, reference["name"]
        return kind, f"{doc['metadata']['namespace']}/{name}" if kind == TrainingRuntime.kind else name

    def roles(self, doc: Doc) -> Sequence[Role]:
        succeeded = {status["name"]: status.get("succeeded") or 0 for status in _statuses(doc)}
        return [
            replicated_role(
                replicated["name"],
                (*_RUNTIMES_JOBS, index, *_POD_TEMPLATE),
                jobs=_jobs(replicated),
                pods=_pods_of_each_job(doc, replicated),
                succeeded=succeeded.get(replicated["name"], 0),
                template=_template(doc, replicated),
            )
            for index, replicated in enumerate(dig(doc, *_RUNTIMES_JOBS, default=()))
        ]

    def template_of(self, doc: Doc, role: Role) -> Doc | None:
        return role.template

    def with_template(self, doc: Doc, role: Role, template: Doc) -> Doc:
        added = added_by_placement(role.template or {}, template)
        if dig(added, "spec", "tolerations"):  # a patch replaces the whole list
            added = put(added, ("spec", "tolerations"), template["spec"]["tolerations"])
        entry = put({"name": dig(doc, *role.path[: -len(_POD_TEMPLATE)], "name")}, _POD_TEMPLATE, added)
        return _with_our_entries(doc, [*_our_entries(doc), entry])

    def without_placement(self, doc: Doc) -> Doc:
        return _with_our_entries(doc, []) if _our_entries(doc) else doc

    def held(self, doc: Doc, config: Configuration) -> Doc:
        """Kueue starts only a TrainJob that has its patch, so this keeps the way back open."""
        doc = super().held(doc, config)
        return doc if any(map(_is_ours, _patches(doc))) else _with_our_entries(doc, [])

    def active(self, doc: Doc) -> bool:
        return any(status.get("active") for status in _statuses(doc))

    def ready(self, doc: Doc) -> bool:
        """Of the replicated jobs that it was started with, since its runtime may have changed or gone."""
        jobs = {replicated["name"]: _jobs(replicated) for replicated in dig(doc, *_RUNTIMES_JOBS, default=())}
        up = {each["name"]: (each.get("ready") or 0) + (each.get("succeeded") or 0) for each in _statuses(doc)}
        started = [entry["name"] for entry in _our_entries(doc)]
        return bool(started) and all(up.get(name, 0) >= jobs.get(name, 1) for name in started)

    def outcome(self, doc: Doc) -> Outcome | None:
        ended = true_condition(doc, "Complete", "Failed")
        return Outcome(ended["type"] == "Complete", ended.get("message", "")) if ended else None

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        """What is wrong in its runtime shows as an Event."""
        known = [each.kind for each in self.runtime_kinds]
        if not dig(doc, "spec", "runtimeRef", "name"):
            yield "spec.runtimeRef.name: is required"
        elif self.runtime_of(doc)[0] not in known:
            yield f"spec.runtimeRef.kind: must be {' or '.join(known)}"
        for p, patch in enumerate(_patches(doc) if config.enabled("TopologyAwareScheduling") else ()):
            for e, entry in enumerate(dig(patch, *_PATCHED_JOBS, default=())):
                path = (*_PATCHES, p, *_PATCHED_JOBS, e, *_POD_TEMPLATE, "metadata", "annotations")
                annotations = annotations_of(dig(entry, *_POD_TEMPLATE, default={}))
                yield from request_problems(annotations, path_text(path), config)


def _statuses(doc: Doc) -> list[Doc]:
    return list(dig(doc, "status", "jobsStatus", default=()))


def _step(replicated: Doc) -> str:
    return labels_of(replicated["template"]).get(_STEP, "")


def _jobs(replicated: Doc) -> int:
    return 1 if _step(replicated) in _SINGLE_JOB_STEPS else int(dig(replicated, "replicas", default=1))


def _launcher_is_a_node(doc: Doc) -> bool:
    return bool(dig(doc, RUNTIME, "mlPolicy", "mpi", "runLauncherAsNode"))


def _pods_of_each_job(doc: Doc, replicated: Doc) -> int:
    """The operator sets `completions` to this too."""
    policy, is_trainer = dig(doc, RUNTIME, "mlPolicy"), _step(replicated) == "trainer"
    nodes: int | None = dig(doc, "spec", "trainer", "numNodes")
    if nodes is not None and dig(policy, "mpi") is None and is_trainer:
        return nodes
    if nodes is not None and dig(policy, "mpi") is not None and replicated["name"] == _NODE:
        return max(1, nodes - 1) if _launcher_is_a_node(doc) else nodes
    if is_trainer and policy is not None:
        return max(1, int(dig(policy, "numNodes", default=1)))
    return max(1, int(dig(replicated, "template", "spec", "parallelism", default=1)))


def _template(doc: Doc, replicated: Doc) -> Doc:
    """With all that bears on what its pods need and where they may go, but without our own patch."""
    template: Doc = dig(replicated, *_POD_TEMPLATE, default={})
    for patch in _patches(doc):
        for entry in () if _is_ours(patch) else dig(patch, *_PATCHED_JOBS, default=()):
            if entry["name"] == replicated["name"]:
                template = _steered(template, dig(entry, *_POD_TEMPLATE, default={}))
    per_node = dig(doc, "spec", "trainer", "resourcesPerNode", default={})
    resources = {field: per_node[field] for field in ("requests", "limits") if per_node.get(field)}
    trains = _step(replicated) == "trainer" or (_launcher_is_a_node(doc) and replicated["name"] == _NODE)
    for index, container in enumerate(dig(template, "spec", "containers", default=())):
        if resources and trains and container.get("name") == _NODE:
            template = put(template, ("spec", "containers", index, "resources"), resources)
    return template


def _steered(template: Doc, patch: Doc) -> Doc:
    metadata = {field: value for field in ("labels", "annotations") if (value := dig(patch, "metadata", field))}
    spec = {field: value for field in _STEERING if (value := dig(patch, "spec", field))}
    return patched(template, {"metadata": metadata, "spec": spec})


def _patches(doc: Doc) -> list[Doc]:
    return list(dig(doc, *_PATCHES, default=()))


def _is_ours(patch: Doc) -> bool:
    return patch.get("manager") == keys.RUNTIME_PATCH_MANAGER


def _our_entries(doc: Doc) -> list[Doc]:
    return [entry for patch in filter(_is_ours, _patches(doc)) for entry in dig(patch, *_PATCHED_JOBS, default=())]


def _with_our_entries(doc: Doc, entries: list[Doc]) -> Doc:
    """Ours comes last, so that no other patch undoes it."""
    others = [patch for patch in _patches(doc) if not _is_ours(patch)]
    return put(doc, _PATCHES, [*others, put(_OUR_EMPTY_PATCH, _PATCHED_JOBS, entries)])


TRAIN_JOB = TrainJob()
