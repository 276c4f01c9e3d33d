"""Sorts manifests into a set-up and the jobs to play in it, doing to each what a cluster does when it is applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from kwota.api import keys
from kwota.api.admission import decode
from kwota.api.cluster import LimitRange, Namespace, Node, PriorityClass, RuntimeClass
from kwota.api.config import Configuration
from kwota.api.devices import DEVICE_KINDS, DeviceClass
from kwota.api.kinds import is_ours
from kwota.api.meta import KUEUE_VERSION, Object, ObjectMeta
from kwota.api.names import decoding_problem
from kwota.api.quantity import ResourceList, amounts_of
from kwota.api.queue_policy_rules import misfits
from kwota.api.queues import AdmissionCheck, ClusterQueue, LocalQueue, WorkloadPriorityClass
from kwota.api.selectors import NAMESPACE_NAME_LABEL
from kwota.api.topology import HOSTNAME
from kwota.api.unstructured import Doc, dig, labels_of, put
from kwota.checks.multikueue.activity import dispatching_queues
from kwota.checks.provisioning.activity import provisions
from kwota.errors import KwotaError
from kwota.jobs import webhooks
from kwota.jobs.catalogue import FRAMEWORKS
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.run_time import RunTimeCheck
from kwota.jobs.support import configuration_warnings, unsupported, without_effect
from kwota.manifests import Manifest, configuration_from, load_configuration, load_manifests, refuse
from kwota.offline.job_rules import endless, job_problems
from kwota.offline.wording import some_of

T = TypeVar("T", bound=Object)

_KUBERNETES_TYPES = {
    (each.api_version, each.kind): each
    for each in (Namespace, LimitRange, RuntimeClass, PriorityClass, Node, *DEVICE_KINDS)
}
_RUNS_PODS = tuple(framework.kind for framework in FRAMEWORKS.values())
_PODS_PER_NODE = 110


class _WrittenStatus(msgspec.Struct):
    allocatable: ResourceList = {}
    capacity: ResourceList = {}
    conditions: list[Doc] = []


class _WrittenNode(msgspec.Struct):
    status: _WrittenStatus = msgspec.field(default_factory=_WrittenStatus)


@dataclass
class Setup:
    """A Configuration, the administrator's objects and the jobs to play."""

    config: Configuration
    objects: list[Object] = field(default_factory=list)
    jobs: list[Manifest] = field(default_factory=list)  # Jobs as the webhook leaves them, and Workloads
    notes: list[str] = field(default_factory=list)

    def of_type(self, kind: type[T]) -> list[T]:
        return [obj for obj in self.objects if isinstance(obj, kind)]

    def add_namespaces(self, names: Iterable[str]) -> None:
        """Namespaces need no manifest, and each has the label that an API server gives it."""
        known = {namespace.key: namespace.metadata for namespace in self.of_type(Namespace)}
        self.objects = [obj for obj in self.objects if not isinstance(obj, Namespace)]
        for name in sorted({*known, *names}):
            labels = (known[name].labels if name in known else {}) | {NAMESPACE_NAME_LABEL: name}
            self.objects.append(Namespace(metadata=ObjectMeta(name=name, labels=labels)))


def read_files(
    files: Iterable[str | Path], config_file: str | Path | None, fallback: Configuration | None = None
) -> tuple[list[Manifest], Configuration]:
    """The Configuration is `config_file`, or else the one among the manifests, or else `fallback`."""
    config = load_configuration(config_file) if config_file or not fallback else fallback
    manifests = load_manifests(files, config)
    among = [manifest for manifest in manifests if manifest.kind == "Configuration"]
    if among and not config_file:
        config = configuration_from(among[-1].body, among[-1].source)
    return [manifest for manifest in manifests if manifest.kind != "Configuration"], config


def is_job(manifest: Manifest) -> bool:
    return (manifest.body["apiVersion"], manifest.kind) in (("batch/v1", "Job"), (KUEUE_VERSION, "Workload"))


def is_other_job(manifest: Manifest) -> bool:
    """Whether it looks like a job, but is neither a batch/v1 Job nor a Workload."""
    version, kind = manifest.body["apiVersion"], manifest.kind
    if is_job(manifest) or is_ours(version, kind) or (version, kind) in _KUBERNETES_TYPES:
        return False
    return kind.endswith(_RUNS_PODS) or keys.QUEUE in labels_of(manifest.body)


def _is_passed_over(job: Manifest) -> bool:
    """Files that hold one of these in no queue ran before Kwota knew the kinds, and must still run."""
    return job.kind.endswith(("AppWrapper", "SparkApplication")) and keys.QUEUE not in labels_of(job.body)


def build_setup(
    manifests: Sequence[Manifest], config: Configuration, plays_autoscaler: bool = False, has_all_queues: bool = True
) -> Setup:
    setup = Setup(config, notes=configuration_warnings(config))
    problems, unused = [], []
    for manifest in manifests:
        if is_job(manifest):
            setup.jobs.append(manifest)
        elif obj := _decoded(manifest):
            setup.objects.append(obj)
        elif is_other_job(manifest) and not _is_passed_over(manifest):
            problems.append(f"{manifest}: needs a cluster; without one, Kwota runs only batch/v1 Jobs")
        else:
            unused.append(f"{manifest.kind} {manifest.key}")
    setup.add_namespaces(name for each in manifests if (name := dig(each.body, "metadata", "namespace")))
    problems += _receive_jobs(setup)
    refuse(problems)
    setup.notes += [f"{each}: {remark}" for each in manifests for remark in unsupported(each.body, config)]
    setup.notes += [f"{each}: {remark}" for each in manifests for remark in without_effect(each.body, config)]
    setup.notes += policy_notes(setup.objects) if has_all_queues else ()
    if unused:
        setup.notes.append(f"Of no effect without a cluster: {some_of(unused, 10)}")
    if closed := [queue.key for queue in setup.of_type(ClusterQueue) if queue.spec.namespace_selector is None]:
        setup.notes.append(f"ClusterQueue {some_of(closed)}: no namespaceSelector means no namespace; {{}} means all")
    if checks := [check.key for check in setup.of_type(AdmissionCheck) if not (plays_autoscaler and provisions(check))]:
        setup.notes.append(f"Only a cluster can answer AdmissionCheck {some_of(checks)}: jobs that need one wait")
    if managers := dispatching_queues(setup.objects):
        setup.notes.append(
            f"MultiKueue is not played, so no job starts in ClusterQueue {some_of(managers)}. Take its check off to "
            "play the manager's quota alone, or give one worker's manifests"
        )
    if unplaceable := _only_through_device_classes(setup):
        setup.notes.append(f"No Node has {some_of(unplaceable)} allocatable, so pods that request that find none")
    return setup


def policy_notes(objects: Sequence[Object]) -> list[str]:
    return [f"QueuePolicy {policy.key}: {problem}" for policy, problem in misfits(objects)]


def _only_through_device_classes(setup: Setup) -> list[str]:
    """Kwota's pod scheduler takes an extended resource only from a node."""
    nodes, declared = setup.of_type(Node), {each.spec.extended_resource_name for each in setup.of_type(DeviceClass)}
    return sorted(declared.difference([""], *(node.status.allocatable for node in nodes))) if nodes else []


def _decoded(manifest: Manifest) -> Object | None:
    version = manifest.body["apiVersion"]
    if is_ours(version, manifest.kind):
        return decode(manifest.body)
    if (version, manifest.kind) not in _KUBERNETES_TYPES:
        return None
    return decoded_as(_KUBERNETES_TYPES[version, manifest.kind], manifest)


def decoded_as(kind: type[T], manifest: Manifest) -> T:
    try:
        return msgspec.convert(_as_registered(manifest.body) if kind is Node else manifest.body, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise KwotaError(f"{manifest}: {decoding_problem(error)}") from None


def _as_registered(node: Doc) -> Doc:
    """With what a kubelet would report, which a Node written by hand tends to lack."""
    status = msgspec.convert(node, _WrittenNode).status
    room = {"pods": _PODS_PER_NODE} | (status.allocatable or status.capacity)
    if len(room) == 1:
        raise ValueError("status.allocatable: is required, to know what fits on the node")
    amounts_of(room)
    labels = {HOSTNAME: node["metadata"]["name"]} | labels_of(node)
    conditions = status.conditions or [{"type": "Ready", "status": "True"}]
    return put(node, ("metadata", "labels"), labels) | {"status": {"allocatable": room, "conditions": conditions}}


def _receive_jobs(setup: Setup) -> list[str]:
    cluster = ClusterFacts(setup.config)
    for namespace in setup.of_type(Namespace):
        cluster.observe(namespace)
    queues = {queue.key for queue in setup.of_type(LocalQueue)}
    has_class = any(each.key == webhooks.DEFAULT_PRIORITY_CLASS for each in setup.of_type(WorkloadPriorityClass))
    run_times = RunTimeCheck.among(setup.objects, setup.config)
    problems, unqueued = [], []
    for position, job in enumerate(setup.jobs):
        if job.kind != "Job":
            continue
        namespace = job.body["metadata"]["namespace"]
        doc = job.body | {"metadata": job.body["metadata"] | {"uid": f"job-{position + 1}"}}
        doc = put(doc, ("metadata", "deletionTimestamp"), None)  # it is played as a new Job
        faults = job_problems(doc) or endless(doc)
        if not faults and cluster.manages_namespace(namespace):
            has_default = f"{namespace}/default" in queues
            doc = webhooks.mutate(doc, None, setup.config, has_default, default_priority=has_class)
            faults = webhooks.validate(doc, None, setup.config, has_default) or run_times.problems(doc)
        if not faults and not dig(doc, "spec", "suspend"):
            unqueued.append(job.key)
        problems += [f"{job}: {fault}" for fault in faults]
        setup.jobs[position] = replace(job, body=doc)
    if unqueued:
        setup.notes.append(f"In no queue, so started at once and outside any quota: {some_of(unqueued)}")
    return problems
