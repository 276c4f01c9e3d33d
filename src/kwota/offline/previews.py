"""The Workloads that the job life cycle would make of jobs that have none, or why it would make none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.names import decoding_problem
from kwota.api.queues import LocalQueue, WorkloadPriorityClass
from kwota.api.unstructured import Doc, annotations_of, dig, metadata_of, put
from kwota.api.users import USER
from kwota.api.workload import Workload, WorkloadStatus
from kwota.errors import KwotaError
from kwota.jobs import webhooks
from kwota.jobs.catalogue import is_enabled, is_listed, kind_of, watched_kinds
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import CreateWorkload, Notify, UpdateWorkload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.jobs.kind import MALFORMED, Kind
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import DEPLOYMENT, replicas_of
from kwota.jobs.run_time import RunTimeCheck
from kwota.manifests import Manifest, refuse
from kwota.offline.job_rules import job_problems

_MOST_REPLICAS = 1000


class Unqueued(Enum):
    """Why a job gets no Workload, though nothing is wrong with it."""

    UNKNOWN_KIND = auto()
    UNLISTED_KIND = auto()
    UNMANAGED_NAMESPACE = auto()
    NO_QUEUE = auto()
    PASSED_BY = auto()  # it was created while no webhook held it back
    WANTS_NONE = auto()


class Preview(NamedTuple):
    """What comes of a job, a pod group or a leader group. A `Notify` is the warning that the job would get."""

    job: Doc
    result: Workload | Unqueued | Notify


class Previewer:
    """Puts jobs through the webhooks and the life cycle, and stores nothing."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._config = state, state.config
        self._cluster = ClusterFacts(state.config)
        for obj in state.objects:
            self._cluster.observe(obj)
        self._stored = {workload.key: workload for workload in state.of_type(Workload)}
        self._sources: dict[str, Manifest] = {}  # by UID
        self._local_queues = {local.key for local in state.of_type(LocalQueue)}
        self._run_times = RunTimeCheck.among(state.objects, state.config)
        self._priority_classes = {each.key for each in state.of_type(WorkloadPriorityClass)}

    def submit(self, manifests: Sequence[Manifest]) -> list[Preview]:
        """The Workload that each job would get, or why it would get none. Refuses what the webhooks would."""
        docs: list[Doc] = []
        problems = []
        for number, manifest in enumerate(manifests):
            doc = manifest.body | {"metadata": manifest.body["metadata"] | self._stamp(f"unsubmitted-{number}")}
            doc.pop("status", None)
            doc, faults = self._received(doc)
            problems += [f"{manifest}: {fault}" for fault in faults]
            self._sources[doc["metadata"]["uid"]] = manifest
            if not faults:
                with self._naming(doc):
                    docs += self._pods_of(doc) if doc["kind"] == DEPLOYMENT.kind and self._queues(doc) else [doc]
        refuse(problems)
        return self.previews(docs)

    def manifest_of(self, preview: Preview) -> Manifest:
        """For a preview from `submit`. That of a Deployment's pod is the Deployment."""
        return self._sources[preview.job["metadata"]["uid"]]

    def previews(self, docs: Sequence[Doc]) -> list[Preview]:
        """One for each job or pod group, in order."""
        objects: dict[Kind, dict[str, Stored]] = {kind: {} for kind in watched_kinds(self._cluster.config)}
        directory = Directory(self._cluster, objects, self._stored)
        subjects: dict[JobKey | int, Doc] = {}
        for position, doc in enumerate(docs):
            kind, job_keys = kind_of(doc["apiVersion"], doc["kind"]), []
            with self._naming(doc):
                if kind and kind in objects and self._queues(doc):
                    stored = Stored.of(doc)
                    objects[kind][stored.key] = stored
                    job_keys = directory.object_changed(kind, None, stored)
            subjects.setdefault(job_keys[0] if job_keys else position, doc)
            if kind is LEADER_WORKER_SET:
                subjects.update(dict.fromkeys(job_keys, doc))
        return [Preview(doc, self._result(directory, job_key, doc)) for job_key, doc in subjects.items()]

    def _result(self, directory: Directory, job_key: JobKey | int, doc: Doc) -> Workload | Unqueued | Notify:
        with self._naming(doc):
            return self._planned(directory, job_key) if isinstance(job_key, JobKey) else self._unplanned(doc)

    @contextmanager
    def _naming(self, doc: Doc) -> Iterator[None]:
        """No API server has checked the shape of what is in a file, so a fault is reported as this job's."""
        try:
            yield
        except MALFORMED as error:
            source = self._sources.get(doc["metadata"]["uid"], f"{doc['kind']} {doc['metadata']['name']}")
            raise KwotaError(f"{source}: spec: gives no valid Workload: {decoding_problem(error)}") from None

    def _stamp(self, uid: str) -> Doc:
        return {"uid": uid, "creationTimestamp": self._state.now.replace(microsecond=0).isoformat()}

    def _received(self, doc: Doc) -> tuple[Doc, list[str]]:
        namespace = doc["metadata"]["namespace"]
        faults = job_problems(doc) if kind_of(doc["apiVersion"], doc["kind"]) is JOB else []
        if not faults and not isinstance(doc.get("spec", {}), dict):
            faults = ["spec: must be a mapping"]
        if faults or not self._cluster.manages_namespace(namespace):
            return doc, faults
        has_default = f"{namespace}/default" in self._local_queues
        has_class = webhooks.DEFAULT_PRIORITY_CLASS in self._priority_classes
        doc = webhooks.mutate(doc, None, self._config, has_default, default_priority=has_class)
        return doc, webhooks.validate(doc, None, self._config, has_default) or self._run_times.problems(doc)

    def _pods_of(self, deployment: Doc) -> Iterator[Doc]:
        meta, template = deployment["metadata"], dig(deployment, "spec", "template", default={})
        replicas = replicas_of(deployment)
        if not isinstance(replicas, int) or not 0 < replicas <= _MOST_REPLICAS:
            problem = f"spec.replicas: can explain 1 to {_MOST_REPLICAS:,}, and simulate as many"
            raise KwotaError(f"{self._sources[meta['uid']]}: {problem}")
        if user := annotations_of(deployment).get(USER):  # on a cluster, a pod gets its owner's
            template = put(template, ("metadata", "annotations", USER), user)
        for number in range(1, replicas + 1):
            own = {"name": f"{meta['name']}-{number}", "namespace": meta["namespace"]}
            own |= self._stamp(f"{meta['uid']}-{number}")
            self._sources[own["uid"]] = self._sources[meta["uid"]]
            pod = {"apiVersion": "v1", "kind": POD.kind, "spec": template.get("spec", {})}
            yield self._received(pod | {"metadata": template.get("metadata", {}) | own})[0]

    def _queues(self, doc: Doc) -> bool:
        return self._unqueued(doc) is None

    def _unqueued(self, doc: Doc) -> Unqueued | None:
        kind, meta, config = kind_of(doc["apiVersion"], doc["kind"]), metadata_of(doc), self._config
        if kind is None:
            return Unqueued.UNKNOWN_KIND
        if not is_enabled(kind, config) or not (is_listed(kind, config) or kind is POD):
            return Unqueued.UNLISTED_KIND
        if not self._cluster.manages_namespace(meta.namespace):
            return Unqueued.UNMANAGED_NAMESPACE
        return None if config.queues_job(meta.labels) or keys.MANAGED in meta.labels else Unqueued.NO_QUEUE

    def _unplanned(self, doc: Doc) -> Workload | Unqueued:
        return self._unsubmitted(doc) if doc["kind"] == Workload.kind else self._unqueued(doc) or Unqueued.PASSED_BY

    def _planned(self, directory: Directory, job_key: JobKey) -> Workload | Unqueued | Notify:
        for action in directory.plan(job_key):
            if isinstance(action, CreateWorkload):
                return self._unsubmitted(action.workload)
            if isinstance(action, UpdateWorkload):  # a prebuilt one, which it would adopt
                return action.old
            if isinstance(action, Notify) and action.warning:
                return action
        return Unqueued.WANTS_NONE

    def _unsubmitted(self, made: Workload | Doc) -> Workload:
        workload = msgspec.json.decode(msgspec.json.encode(made), type=Workload)
        if workload.key in self._stored:
            raise KwotaError(f"Workload {workload.key} exists already; explain it by its name")
        meta = replace(workload.metadata, uid=f"unsubmitted-{workload.key}", creation_timestamp=self._state.now)
        return replace(workload, metadata=meta, status=WorkloadStatus())
