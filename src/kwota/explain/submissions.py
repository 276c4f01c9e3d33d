"""What the job life cycle makes of jobs that have no Workload: ones in a file, and ones that are stuck."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.names import decoding_problem
from kwota.api.queues import LocalQueue, WorkloadPriorityClass
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of
from kwota.api.workload import Workload, WorkloadStatus
from kwota.errors import KwotaError
from kwota.explain.answers import Cause, Explanation
from kwota.explain.holding import not_acted_on
from kwota.explain.phrases import job_name, selector_text, sentence
from kwota.jobs import webhooks
from kwota.jobs.catalogue import enabled_kinds, is_listed, kind_of, watched_kinds
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import CreateWorkload, Notify, UpdateWorkload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.jobs.kind import MALFORMED, Kind
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import DEPLOYMENT, Serving, replicas_of
from kwota.jobs.run_time import RunTimeCheck
from kwota.manifests import Manifest, refuse
from kwota.offline.job_rules import job_problems

Outcome = Workload | Explanation

_MOST_REPLICAS = 1000


def is_job(manifest: Manifest) -> bool:
    doc = manifest.body
    return (
        manifest.kind == Workload.kind
        or kind_of(doc["apiVersion"], manifest.kind) is not None
        or keys.QUEUE in labels_of(doc)
    )


def without_workload(outcome: Outcome) -> Explanation:
    """Of a job that is stored, and has none."""
    if isinstance(outcome, Explanation):
        return outcome
    cause = not_acted_on("The controller has not yet given it a Workload.")
    return Explanation(job=job_name(outcome), state="unqueued", cause=cause, local_queue=outcome.spec.queue_name)


class Submissions:
    """Puts jobs through the webhooks and the life cycle, and stores nothing."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._config = state, state.config
        self._cluster = ClusterFacts(state.config)
        for obj in state.objects:
            self._cluster.observe(obj)
        self._stored = {workload.key: workload for workload in state.of_type(Workload)}
        self._sources: dict[str, str] = {}  # by UID
        self._local_queues = {local.key for local in state.of_type(LocalQueue)}
        self._run_times = RunTimeCheck.among(state.objects, state.config)
        self._priority_classes = {each.key for each in state.of_type(WorkloadPriorityClass)}

    def submit(self, manifests: Sequence[Manifest]) -> list[Outcome]:
        """The Workload that each job would get, or why it would get none. Refuses what the webhooks would."""
        docs: list[Doc] = []
        problems = []
        for number, manifest in enumerate(manifests):
            doc = manifest.body | {"metadata": manifest.body["metadata"] | self._stamp(f"unsubmitted-{number}")}
            doc.pop("status", None)
            doc, faults = self._received(doc)
            problems += [f"{manifest}: {fault}" for fault in faults]
            self._sources[doc["metadata"]["uid"]] = str(manifest)
            if not faults:
                docs += self._pods_of(doc) if doc["kind"] == DEPLOYMENT.kind and self._queues(doc) else [doc]
        refuse(problems)
        return self.outcomes(docs)

    def outcomes(self, docs: Sequence[Doc]) -> list[Outcome]:
        """One for each job or pod group, in order."""
        objects: dict[Kind, dict[str, Stored]] = {kind: {} for kind in watched_kinds(self._cluster.config)}
        directory = Directory(self._cluster, objects, self._stored)
        subjects: dict[JobKey | int, Doc] = {}
        for position, doc in enumerate(docs):
            kind, job_keys = kind_of(doc["apiVersion"], doc["kind"]), []
            if kind and kind in objects and self._queues(doc):
                stored = Stored.of(doc)
                objects[kind][stored.key] = stored
                job_keys = directory.object_changed(kind, None, stored)
            subjects.setdefault(job_keys[0] if job_keys else position, doc)
            if kind is LEADER_WORKER_SET:
                subjects.update(dict.fromkeys(job_keys, doc))
        return [self._outcome(directory, job_key, doc) for job_key, doc in subjects.items()]

    def _outcome(self, directory: Directory, job_key: JobKey | int, doc: Doc) -> Outcome:
        """No API server has checked the shape of what is in a file."""
        try:
            return self._planned(directory, job_key, doc) if isinstance(job_key, JobKey) else self._unplanned(doc)
        except MALFORMED as error:
            source = self._sources.get(doc["metadata"]["uid"], f"{doc['kind']} {doc['metadata']['name']}")
            raise KwotaError(f"{source}: spec: gives no valid Workload: {decoding_problem(error)}") from None

    def _stamp(self, uid: str) -> Doc:
        return {"uid": uid, "creationTimestamp": self._state.now.replace(microsecond=0).isoformat()}

    def _received(self, doc: Doc) -> tuple[Doc, list[str]]:
        namespace = doc["metadata"]["namespace"]
        faults = job_problems(doc) if kind_of(doc["apiVersion"], doc["kind"]) is JOB else []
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
            raise KwotaError(f"{self._sources[meta['uid']]}: spec.replicas: can explain 1 to {_MOST_REPLICAS:,}")
        for number in range(1, replicas + 1):
            own = {"name": f"{meta['name']}-{number}", "namespace": meta["namespace"]}
            own |= self._stamp(f"{meta['uid']}-{number}")
            self._sources[own["uid"]] = self._sources[meta["uid"]]
            pod = {"apiVersion": "v1", "kind": POD.kind, "spec": template.get("spec", {})}
            yield self._received(pod | {"metadata": template.get("metadata", {}) | own})[0]

    def _queues(self, doc: Doc) -> bool:
        return self._unqueued(doc) is None

    def _unqueued(self, doc: Doc) -> Cause | None:
        kind, meta, config = kind_of(doc["apiVersion"], doc["kind"]), metadata_of(doc), self._config
        if kind is None:
            return Cause("NotQueued", f"Kwota does not queue {doc['apiVersion']} {doc['kind']}.")
        if kind not in enabled_kinds(config) or not (is_listed(kind, config) or kind is POD):
            gate = f", and turn {kind.feature_gate} on," if kind.feature_gate else ""
            remedy = f"Add {kind.framework} to integrations.frameworks{gate} in the Configuration."
            return Cause("NotQueued", f"The controller is not set to queue {kind.kind}s.", remedies=[remedy])
        if not self._cluster.manages_namespace(meta.namespace):
            selector = selector_text(config.managed_jobs_namespace_selector)
            summary = f"Namespace {meta.namespace} is outside managedJobsNamespaceSelector ({selector})."
            return Cause("NotQueued", summary, remedies=["Submit it in a namespace that the selector matches."])
        if not (config.queues_job(meta.labels) or keys.MANAGED in meta.labels):
            effect = (
                "nothing will start it"
                if kind.suspended(doc) and not isinstance(kind, Serving)
                else "no quota holds it back"
            )
            remedy = f"Name a LocalQueue in its label {keys.QUEUE}."
            return Cause("NotQueued", f"It names no queue, so {effect}.", remedies=[remedy])
        return None

    def _unplanned(self, doc: Doc) -> Outcome:
        if doc["kind"] == Workload.kind:
            return self._draft(doc)
        passed_by = Cause("NotQueued", "It was created without being queued.", remedies=["Submit it again."])
        return self._explanation(doc, self._unqueued(doc) or passed_by)

    def _planned(self, directory: Directory, job_key: JobKey, doc: Doc) -> Outcome:
        for action in directory.plan(job_key):
            if isinstance(action, CreateWorkload):
                return self._draft(action.workload)
            if isinstance(action, UpdateWorkload):  # a prebuilt one, which it would adopt
                return action.old
            if isinstance(action, Notify) and action.warning:
                return self._explanation(doc, self._blocked(action))
        summary = "It gets no Workload: it has ended, wants no pods, is being stopped or is a part of another job."
        return self._explanation(doc, Cause("NotQueued", summary))

    def _blocked(self, note: Notify) -> Cause:
        if note.missing_kind in self._state.hidden:  # it may well exist
            return Cause("Hidden", f"It names a {note.missing_kind}, and you may not list those.")
        remedy = "Mend the job, or create what it names."
        return Cause("NoWorkload", sentence(f"It cannot be queued: {note.message}"), remedies=[remedy])

    def _draft(self, made: Workload | Doc) -> Workload:
        workload = msgspec.json.decode(msgspec.json.encode(made), type=Workload)
        if workload.key in self._stored:
            raise KwotaError(f"Workload {workload.key} exists already; explain it by its name")
        meta = replace(workload.metadata, uid=f"unsubmitted-{workload.key}", creation_timestamp=self._state.now)
        return replace(workload, metadata=meta, status=WorkloadStatus())

    def _explanation(self, doc: Doc, cause: Cause) -> Explanation:
        meta = metadata_of(doc)
        job, queue = f"{meta.namespace}/{meta.name}", meta.labels.get(keys.QUEUE)
        return Explanation(job=job, state="unqueued", cause=cause, local_queue=queue, notes=list(self._state.notes))
