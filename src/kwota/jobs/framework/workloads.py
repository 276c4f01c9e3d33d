"""Making a job's Workload, keeping its spec true to the job, and letting it go."""

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import ARRAY_LIMIT, DEFAULT_TIME_LIMIT, LIVE_PODS, MIGRATES, POD_REQUESTS, SERVING
from kwota.api.job_names import AFTER, AFTER_ANY
from kwota.api.meta import ObjectMeta
from kwota.api.reports import JobFinished, JobStopped
from kwota.api.run_time import without_default_limit
from kwota.api.status import Phase, holds_quota, phase_of
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PodSet, PriorityClassRef, Workload, WorkloadSpec
from kwota.jobs.framework.actions import Action, DeleteWorkload, Notify, UpdateWorkload
from kwota.jobs.framework.cluster import CannotQueue, ClusterFacts, MissingObject
from kwota.jobs.framework.job import WORKLOAD_DELETED, Job
from kwota.jobs.framework.pod_checks import check_sizes, delete_pods
from kwota.jobs.framework.templates import template_of

MAX_POD_SETS = 18


def new_workload(job: Job) -> Workload:
    meta = job.metadata
    pod_sets = _pod_sets(job)
    reference, priority = _priority(job, pod_sets)
    copied = {key: meta.labels[key] for key in job.cluster.config.labels_to_copy if key in meta.labels}
    annotations = {
        key: value for key, value in meta.annotations.items() if key.startswith(keys.CHECK_PARAMETERS_PREFIX)
    } | {key: meta.annotations[key] for key in job.cluster.config.annotations_to_copy if key in meta.annotations}
    annotations = {key: value for key, value in (annotations | job.workload_annotations).items() if key != USER}
    if user := job.user:
        annotations[USER] = user
    if job.is_serving_pod:
        annotations[SERVING] = "true"
    workload = Workload(
        metadata=ObjectMeta(
            name=job.workload_name,
            namespace=meta.namespace,
            labels=copied | job.workload_labels,
            annotations=_with_those_of_the_job(annotations, job),
            finalizers=(keys.IN_USE,),
            owner_references=tuple(job.owners),
        ),
        spec=WorkloadSpec(
            pod_sets=pod_sets,
            queue_name=job.queue,
            priority_class_ref=reference,
            priority=priority,
            maximum_execution_time_seconds=job.time_limit,
        ),
    )
    return _with_leave_to_migrate(job, workload)


def _with_leave_to_migrate(job: Job, workload: Workload) -> Workload:
    """The engine knows no jobs, so it goes by an annotation."""
    meta = workload.metadata
    if not job.cluster.config.enabled("ConcurrentAdmission"):
        return workload
    if (may_migrate := job.may_migrate(workload)) == (MIGRATES not in meta.annotations):
        return workload
    others = {key: value for key, value in meta.annotations.items() if key != MIGRATES}
    return replace(workload, metadata=replace(meta, annotations=others | ({} if may_migrate else {MIGRATES: "false"})))


def _pod_sets(job: Job) -> tuple[PodSet, ...]:
    pod_sets = job.pod_sets()
    if not 1 <= len(pod_sets) <= MAX_POD_SETS:
        raise CannotQueue(f"a job must have between 1 and {MAX_POD_SETS} roles, but this one has {len(pod_sets)}")
    return pod_sets


def _priority(job: Job, pod_sets: tuple[PodSet, ...]) -> tuple[PriorityClassRef | None, int]:
    if name := job.metadata.labels.get(keys.PRIORITY_CLASS):
        return job.cluster.workload_priority(name)
    in_templates = (template_of(pod_set).get("spec", {}).get("priorityClassName") for pod_set in pod_sets)
    return job.cluster.pod_priority(job.priority_class or next(filter(None, in_templates), ""))


def _with_those_of_the_job(annotations: dict[str, str], job: Job) -> dict[str, str]:
    """Some of a Workload's annotations follow its job's."""
    followed = (
        (ARRAY_LIMIT, keys.ADMISSION_GATED_BY) if job.cluster.config.enabled("AdmissionGatedBy") else (ARRAY_LIMIT,)
    )
    others = {key: value for key, value in annotations.items() if key not in (*followed, AFTER, AFTER_ANY)}
    return (
        others
        | job.dependency_annotations
        | {key: value for key in followed if (value := job.metadata.annotations.get(key))}
    )


def adopt(job: Job, workload: Workload) -> list[Action]:
    meta, wanted = workload.metadata, job.owners
    if not wanted:
        return []
    known = {owner.uid for owner in meta.owner_references}
    added = [owner for owner in wanted if owner.uid not in known or (owner.controller and not meta.controller)]
    if not added:
        return []
    replaced = {owner.uid for owner in added}
    owners = (*(owner for owner in meta.owner_references if owner.uid not in replaced), *added)
    finalizers = tuple(dict.fromkeys((*meta.finalizers, keys.IN_USE)))  # or it would go before the job's pods have
    adopted = replace(meta, owner_references=owners, labels=meta.labels | job.workload_labels, finalizers=finalizers)
    return [UpdateWorkload(workload, replace(workload, metadata=adopted))]


def rebuild(job: Job, workload: Workload) -> list[Action]:
    """Make a Workload that holds no quota ask for what the job now asks. It keeps its place in the queue."""
    spec = replace(new_workload(job).spec, active=workload.spec.active)
    outdated = (POD_REQUESTS, LIVE_PODS, DEFAULT_TIME_LIMIT)
    notes = {key: value for key, value in workload.metadata.annotations.items() if key not in outdated}
    note = Notify(job.target, "UpdatedWorkload", f"Updated Workload {workload.key} to match the job")
    return [
        UpdateWorkload(workload, replace(workload, spec=spec, metadata=replace(workload.metadata, annotations=notes))),
        note,
    ]


def follow_labels(job: Job, workload: Workload) -> list[Action]:
    """Carry over a new queue, priority class or followed annotation, as far as the Workload's state allows."""
    meta, spec = _with_leave_to_migrate(job, workload).metadata, workload.spec
    notes: list[Action] = []
    reserved = workload.status.admission is not None
    if not reserved and spec.queue_name != job.queue:
        moved = without_default_limit(workload)  # that was the old queue's
        meta, spec = moved.metadata, replace(moved.spec, queue_name=job.queue)
    if not reserved and job.is_serving_pod and SERVING not in meta.annotations:  # Kueue made it, or a release before
        meta = replace(meta, annotations=meta.annotations | {SERVING: "true"})
    if not job.prebuilt:
        if (annotations := _with_those_of_the_job(meta.annotations, job)) != meta.annotations:
            meta = replace(meta, annotations=annotations)
        wanted, present = job.metadata.labels.get(keys.PRIORITY_CLASS), workload_class(workload)
        if wanted and wanted != present and (present or not reserved):
            try:
                reference, priority = job.cluster.workload_priority(wanted)
                spec = replace(spec, priority_class_ref=reference, priority=priority)
            except CannotQueue as cause:
                notes.append(cannot_queue(job, cause))
    if meta is workload.metadata and spec is workload.spec:
        return notes
    update = UpdateWorkload(workload, replace(workload, metadata=meta, spec=spec))
    return [update, Notify(job.target, "UpdatedWorkload", f"Updated Workload {workload.key} from the job's labels")]


def cannot_queue(job: Job, cause: object) -> Notify:
    missing_kind = cause.kind if isinstance(cause, MissingObject) else ""
    return Notify(job.target, "ErrWorkloadCompose", str(cause), warning=True, missing_kind=missing_kind)


def workload_class(workload: Workload) -> str:
    reference = workload.spec.priority_class_ref
    return reference.name if reference and reference.kind == "WorkloadPriorityClass" else ""


def reprice(workload: Workload, cluster: ClusterFacts) -> list[Action]:
    """Give a Workload its WorkloadPriorityClass's value. Only for when that changes: users may edit priorities."""
    if not (name := workload_class(workload)) or workload.holds(FINISHED):
        return []
    try:
        _, priority = cluster.workload_priority(name)
    except CannotQueue:
        return []
    if priority == workload.spec.priority:
        return []
    return [UpdateWorkload(workload, replace(workload, spec=replace(workload.spec, priority=priority)))]


def drop_finalizer(workload: Workload) -> list[Action]:
    meta = workload.metadata
    if keys.IN_USE not in meta.finalizers:
        return []
    finalizers = tuple(name for name in meta.finalizers if name != keys.IN_USE)
    return [UpdateWorkload(workload, replace(workload, metadata=replace(meta, finalizers=finalizers)))]


def discard(workload: Workload) -> list[Action]:
    """The finalizer goes first: a Workload seen in deletion would be taken for a user's wish to stop the job."""
    return drop_finalizer(workload) + ([] if workload.metadata.deletion_timestamp else [DeleteWorkload(workload)])


def await_pods(workload: Workload, cluster: ClusterFacts) -> list[Action] | None:
    """For a Workload whose job makes no more pods. None once it has none left, so that its quota may go.

    Nobody else would stop the pods of a job that has ended or been deleted, so an eviction deletes them.
    """
    if cluster.is_on_a_worker(workload) and holds_quota(workload):
        return []
    pods = cluster.job_pods.of(workload)
    if not pods or not holds_quota(workload):
        return None
    if keys.SLICE_REPLACEMENT_FOR in workload.metadata.annotations and not workload.holds(ADMITTED):
        return None  # they run under its predecessor
    if (evicted := workload.condition(EVICTED)) and evicted.holds:
        return delete_pods(pods, f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
    if workload.metadata.deletion_timestamp:
        return delete_pods(pods, WORKLOAD_DELETED, "Workload is deleted")
    return None if all(pod.gated for pod in pods) else check_sizes(workload, cluster)


def await_stop(workload: Workload, cluster: ClusterFacts) -> list[Action] | None:
    """Like `await_pods`, for a job that was stopped or deleted, which its operator may have yet to see."""
    return [] if holds_quota(workload) and cluster.job_pods.may_yet_come(workload) else await_pods(workload, cluster)


def abandon(workload: Workload, cluster: ClusterFacts) -> list[Action]:
    """Free what the Workload of a deleted job holds."""
    if (waiting := await_stop(workload, cluster)) is not None:
        return waiting
    if workload.metadata.deletion_timestamp or workload.holds(FINISHED):
        return drop_finalizer(workload)
    if keys.IS_GROUP_WORKLOAD in workload.metadata.annotations and workload.metadata.owner_references:
        return discard(workload)  # a finished one would bar new pods from using the group's name
    if not cluster.config.enabled("FinishOrphanedWorkloads"):
        return [JobStopped(workload.key)] if phase_of(workload) is Phase.STOPPING else []
    return [JobFinished(workload.key, "OwnerNotFound", "The workload's owner no longer exists", stopped=True)]


def ownerless(workload: Workload, cluster: ClusterFacts) -> list[Action]:
    """For a Workload with no owner references: one made by hand, or left by `kubectl delete --cascade=orphan`."""
    meta = workload.metadata
    if keys.ORIGIN in meta.labels and keys.JOB_UID not in meta.labels:
        return _without_a_copy(workload, cluster)
    if meta.deletion_timestamp or keys.JOB_UID in meta.labels:
        return abandon(workload, cluster)
    deactivated = not workload.spec.active and phase_of(workload) is Phase.STOPPING
    return [JobStopped(workload.key)] if deactivated and not cluster.is_on_a_worker(workload) else []  # it has no job


def _without_a_copy(offer: Workload, cluster: ClusterFacts) -> list[Action]:
    """Its quota must not wait for a manager, which may be out of reach. A growth has its predecessor's pods."""
    if not offer.metadata.deletion_timestamp and phase_of(offer) is not Phase.STOPPING:
        return []
    pods = [pod for pod in cluster.job_pods.of(offer) if not pod.gated]
    if pods and holds_quota(offer) and offer.holds(ADMITTED):
        return delete_pods(pods, "NotAdmitted", "Its Workload has been evicted or deleted")
    return drop_finalizer(offer) if offer.metadata.deletion_timestamp else [JobStopped(offer.key)]
