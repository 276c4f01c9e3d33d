"""The one life cycle of every kind of job: from what is stored to what to do next.

It keeps no state. Run it whenever the job or one of its Workloads changes, our own writes included, until it asks for
no more writes.
"""

from collections.abc import Callable, Sequence

from kwota.api.meta import Condition
from kwota.api.reports import DispatchFailed, JobFinished, JobOnHold, JobStopped, PodsReadiness, PodsReclaimed
from kwota.api.slices import is_marked_elastic
from kwota.api.status import Phase, dispatch_of, holds_quota, is_on_hold, phase_of
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, ReclaimablePod, Workload
from kwota.jobs.elastic import resizing, sizes
from kwota.jobs.elastic.chain import chain_of, first_slice
from kwota.jobs.elastic.gates import ungate
from kwota.jobs.framework.actions import Action, CreateWorkload, Notify, UpdateWorkload
from kwota.jobs.framework.cluster import CannotQueue
from kwota.jobs.framework.job import WORKLOAD_DELETED, Job
from kwota.jobs.framework.offers import leave_to_its_manager
from kwota.jobs.framework.suspendable import SuspendableJob
from kwota.jobs.framework.templates import CannotStart
from kwota.jobs.framework.workloads import (
    abandon,
    adopt,
    await_pods,
    await_stop,
    cannot_queue,
    discard,
    drop_finalizer,
    follow_labels,
    new_workload,
    rebuild,
)
from kwota.jobs.kind import MALFORMED, Outcome


def reconcile(job: Job, workloads: Sequence[Workload]) -> list[Action]:
    """`workloads` are those that the job controls, and the one named `job.workload_name`, whoever owns it."""
    try:
        return _reconcile(job, workloads)
    except CannotQueue as cause:
        return [cannot_queue(job, cause)]
    except MALFORMED as error:
        message = f"The {job.target.kind.kind} or its Workload is malformed: {error}"
        return [*_stop_unreadable(job, workloads, message), cannot_queue(job, message)]


def _stop_unreadable(job: Job, workloads: Sequence[Workload], message: str) -> list[Action]:
    """Nothing can tell what it would run, so it is suspended, and gives its quota back once its pods are gone."""
    if not isinstance(job, SuspendableJob):
        return []
    try:
        own = [workload for workload in workloads if job.owns(workload)]
        if not job.halted:
            return job.stop(None, "NotAdmitted", message) if own or job.managed else []
        gone = [each for each in own if not _has_pods(job, each)]
        evictions = [_leave_its_worker(each, message) for each in own if job.cluster.is_on_a_worker(each)]
        return [] if job.prebuilt else [*evictions, *(action for each in gone for action in discard(each))]
    except MALFORMED:
        return []


def reconcile_child(job: SuspendableJob, owners_workloads: Sequence[Workload]) -> list[Action]:
    """A job whose owner is queued has no Workload. Its owner starts it, and it must not run ahead of the owner."""
    admitted = any(phase_of(workload) in (Phase.ADMITTED, Phase.STOPPING) for workload in owners_workloads)
    if admitted or job.waiting or job.leaving or job.outcome:
        return []
    return job.suspend_child() if job.cluster.manages_namespace(job.metadata.namespace) else []


def _reconcile(job: Job, workloads: Sequence[Workload]) -> list[Action]:
    workloads = [workload for workload in workloads if not job.must_not_take(workload)]
    own = [workload for workload in workloads if job.owns(workload)]
    if job.is_elastic and all(is_marked_elastic(workload.metadata) for workload in own):
        return _reconcile_elastic(job, own)
    if (ending := _end(job, own)) is not None:
        return ending
    if not own:
        return _without_workload(job, lambda: new_workload(job), name_taken=bool(workloads))
    if len(own) > 1:
        own.sort(key=lambda each: _worth_keeping_first(job, each))
        if discards := [action for extra in own[1:] for action in _discard(job, extra)]:
            return discards
    return _with_slice(job, own[0]) if job.shrinks_its_offer else _with_workload(job, own[0])


def _reconcile_elastic(job: Job, own: Sequence[Workload]) -> list[Action]:
    """Its current slice is its Workload, as any job has one. The others never start or stop it."""
    chain = chain_of(own)
    if chain.is_changing_over:  # were the successor to free anything now, a restart would find the old slice admitted
        return []
    current, tidying = chain.current, resizing.tidy(chain)
    if (ending := _end(job, [each for each in (chain.successor, current) if each])) is not None:
        return ending + tidying
    if current is None:
        return _without_workload(job, lambda: first_slice(job, chain.names), name_taken=False) + tidying
    if job.halted and (smaller := resizing.shrink(job, current)):
        return smaller  # or after an eviction it could preempt for what it no longer asks for
    return _with_slice(job, current) + resizing.grow(job, chain) + tidying


def _with_slice(job: Job, current: Workload) -> list[Action]:
    actions = _with_workload(job, current)
    if not any(isinstance(action, UpdateWorkload) for action in actions):  # a second would conflict with it
        actions += resizing.shrink(job, current) or resizing.end_shrink(job, current)
    return actions + resizing.delete_surplus(job, current)


def _end(job: Job, own: Sequence[Workload]) -> list[Action] | None:
    """None unless the job is being deleted, has ended or is no longer to be queued."""
    if job.leaving:
        return [action for workload in own for action in _leave(job, workload)] + job.release()
    if outcome := job.outcome:
        return [action for workload in own for action in _finish(job, workload, outcome)] or job.release()
    if not job.managed and not any(workload.status.admission for workload in own):
        return job.release() + [action for workload in own if not job.prebuilt for action in discard(workload)]
    return None


def _worth_keeping_first(job: Job, workload: Workload) -> tuple[bool, bool, bool, bool, str]:
    name, lacks_quota = workload.metadata.name, workload.status.admission is None
    return workload.holds(FINISHED), lacks_quota, not job.fits(workload), name != job.prebuilt, name


def _leave(job: Job, workload: Workload) -> list[Action]:
    """The job is being deleted. A finalizer may keep it, and its pods, for any time."""
    if not workload.metadata.owner_references:
        return []
    if isinstance(job, SuspendableJob) and phase_of(workload) is Phase.STOPPING:  # its status may never change again
        return ([] if job.halted else job.stop(workload, "NotAdmitted", "Evicted")) or abandon(workload, job.cluster)
    # Most operators stop updating the status of such a job, so it counts only where no pod has been seen.
    goes_by_status = not (isinstance(job, SuspendableJob) and job.cluster.job_pods.has_seen_any(workload))
    return [] if goes_by_status and job.active and holds_quota(workload) else abandon(workload, job.cluster)


def _finish(job: Job, workload: Workload, outcome: Outcome) -> list[Action]:
    """A job may end before its pods do. If those are on a worker, MultiKueue finishes it once they have gone."""
    shows_its_pods = job.cluster.is_on_a_worker(workload) and not job.is_dispatched
    if not shows_its_pods and (waiting := await_pods(workload, job.cluster)) is not None:
        return waiting
    if workload.holds(FINISHED) or workload.metadata.deletion_timestamp:
        return _let_go(job, workload)
    return [JobFinished(workload.key, "Succeeded" if outcome.succeeded else "Failed", outcome.message)]


def _let_go(job: Job, workload: Workload) -> list[Action]:
    noted = leave_to_its_manager(job, workload)  # first, as a pod that is released may vanish with its ending
    dropped = [] if noted else drop_finalizer(workload)
    actions = noted + job.release() + dropped
    if (noted or dropped) and workload.holds(FINISHED):
        actions.append(Notify(job.target, "FinishedWorkload", f"Workload '{workload.key}' is declared finished"))
    return actions


def _discard(job: Job, workload: Workload) -> list[Action]:
    actions = discard(workload)
    note = Notify(job.target, "DeletedWorkload", f"Deleted not matching Workload: {workload.key}")
    return [*actions, note] if actions else []


def _without_workload(job: Job, make: Callable[[], Workload], *, name_taken: bool) -> list[Action]:
    if job.running:
        return job.stop(None, "NoMatchingWorkload", "The job has no Workload")
    if actions := job.tend(None):
        return actions
    if name_taken:
        message = f"A Workload named {job.workload_name!r} exists, but belongs to something else"
        return [Notify(job.target, "WorkloadNameConflict", message, warning=True)]
    if job.prebuilt:
        raise CannotQueue(f"prebuilt Workload {job.prebuilt!r} does not exist")
    if job.active or job.on_hold:
        return []
    workload = make()
    return [CreateWorkload(workload), Notify(job.target, "CreatedWorkload", f"Created Workload: {workload.key}")]


def _with_workload(job: Job, workload: Workload) -> list[Action]:
    if workload.metadata.deletion_timestamp:
        stopping = job.stop(workload, WORKLOAD_DELETED, "Workload is deleted")
        if not job.halted or job.active:
            return stopping
        waiting = await_stop(workload, job.cluster)
        return waiting + stopping if waiting is not None else stopping or _let_go(job, workload)
    if (finished := workload.condition(FINISHED)) and finished.holds:
        return _after_finish(job, workload, finished)
    evicted = workload.condition(EVICTED)
    if evicted and evicted.holds and workload.status.admission:
        return _evict(job, workload, evicted)
    if actions := adopt(job, workload):
        return actions
    if job.on_hold:
        return [] if _has_pods(job, workload) or is_on_hold(workload) else [JobOnHold(workload.key, True)]
    if not job.fits(workload):
        return _replace(job, workload)
    if is_on_hold(workload):
        return [JobOnHold(workload.key, False)]
    if actions := job.tend(workload):
        return actions
    if job.halted and (reclaimed := _reclaimed(job, workload)):
        return reclaimed  # it must not start on a charge that is out of date
    actions = _step(job, workload) + job.check_sizes(workload) + _warn_if_nothing_runs(job, workload)
    if not any(isinstance(action, UpdateWorkload) for action in actions):  # a second would conflict with it
        actions += follow_labels(job, workload)
    actions += _reports(job, workload)
    return actions + ungate(job, workload) if is_marked_elastic(workload.metadata) else actions


def _has_pods(job: Job, workload: Workload) -> bool:
    pods = job.cluster.job_pods
    return job.active or pods.has_any(workload) or pods.may_yet_come(workload) or job.cluster.is_on_a_worker(workload)


def _evict(job: Job, workload: Workload, evicted: Condition) -> list[Action]:
    """The quota goes back once the pods have gone, whether or not the job's templates can be restored."""
    stopping = job.stop(workload, f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
    if not job.halted or job.active:
        return stopping
    if (waiting := await_stop(workload, job.cluster)) is not None:
        return waiting + stopping
    # All in one step of the engine, or it could preempt for what it no longer asks for.
    reports = [*job.remarks(workload), JobStopped(workload.key), *_reclaimed(job, workload)]
    return reports + ([JobOnHold(workload.key, True)] if job.on_hold else []) + stopping


def _after_finish(job: Job, workload: Workload, finished: Condition) -> list[Action]:
    """The Workload is over but the job is not. If it could not start, mending it earns it a new Workload."""
    if job.running and finished.reason in ("FailedToStart", "OutOfSync"):
        return job.stop(workload, "NotAdmitted", finished.message)
    mended = finished.reason == "FailedToStart" and not job.prebuilt and not job.fits(workload)
    if mended:
        return _discard(job, workload)
    name_reused = job.waiting and finished.reason == "Succeeded"
    note = cannot_queue(job, f"Workload {workload.key} has finished. Delete it to queue under its name again")
    return _let_go(job, workload) or ([note] if name_reused else [])


def _replace(job: Job, workload: Workload) -> list[Action]:
    """The job has changed. It stops, and keeps its quota until its pods are gone; then it queues as it now is."""
    if job.running:
        return job.stop(workload, "NoMatchingWorkload", "The job no longer matches its Workload")
    if job.cluster.is_on_a_worker(workload):
        return [_leave_its_worker(workload, "The job no longer matches its Workload")]
    if workload.status.admission and _has_pods(job, workload):
        return []
    if job.prebuilt:
        return [JobFinished(workload.key, "OutOfSync", "The prebuilt Workload does not match its job")]
    if workload.status.admission:
        return _discard(job, workload)
    if workload.status.reclaimable_pods:  # they were counted against the old size
        return [PodsReclaimed(workload.key, ())]
    try:
        return rebuild(job, workload)
    except CannotQueue:
        return _discard(job, workload)


def _leave_its_worker(workload: Workload, message: str) -> Action:
    return DispatchFailed(workload.key, dispatch_of(workload), "", message)


def _step(job: Job, workload: Workload) -> list[Action]:
    if workload.holds(ADMITTED):
        return _start(job, workload) if job.waiting else []
    if job.running:
        return job.stop(workload, "NotAdmitted", "Not admitted by cluster queue")
    checks = workload.status.admission_checks if workload.status.admission else ()
    news = "; ".join(f"{check.name}: {check.message}" for check in checks if check.state == "Pending" and check.message)
    return [Notify(job.target, "UpdatedAdmissionCheck", news)] if news else []


def _start(job: Job, workload: Workload) -> list[Action]:
    if not job.is_left_to_multikueue and job.cluster.is_admitted_for_a_worker(workload):
        return []
    try:
        return job.start(workload)
    except CannotStart as conflict:
        note = Notify(job.target, "FailedToStart", str(conflict), warning=True)
        return [note] if job.active else [JobFinished(workload.key, "FailedToStart", str(conflict)), note]


def _warn_if_nothing_runs(job: Job, workload: Workload) -> list[Action]:
    if job.is_left_to_multikueue and workload.holds(ADMITTED) and not workload.status.admission_checks:
        message = "Its managedBy leaves it to MultiKueue, but its ClusterQueue has no such admission check"
        return [Notify(job.target, "MultiKueue", message, warning=True)]
    return []


def _reports(job: Job, workload: Workload) -> list[Action]:
    """Only what the Workload does not say already."""
    config, reports = job.cluster.config, job.remarks(workload)
    reports += _reclaimed(job, workload)
    if config.wait_for_pods_ready:
        admitted = workload.holds(ADMITTED)
        ready, stated = admitted and _is_ready(job, workload), workload.condition(PODS_READY)
        is_news = stated.holds != ready if stated else admitted
        if is_news:
            reports.append(PodsReadiness(workload.key, ready))
    return reports


def _is_ready(job: Job, workload: Workload) -> bool:
    return job.is_ready(workload) or (job.is_resizable(workload) and sizes.is_ready_as_admitted(job, workload))


def _reclaimed(job: Job, workload: Workload) -> list[Action]:
    reclaimable = sizes.reclaimable(job, workload) if job.is_resizable(workload) else job.reclaimable(workload)
    if job.is_dispatched:  # its worker says which pods are done, and a new copy starts over
        reclaimable = None if job.cluster.is_on_a_worker(workload) else {}
    if reclaimable is None or not (reclaimable or workload.status.reclaimable_pods):
        return []
    if not job.cluster.config.enabled("ReclaimablePods"):
        return []
    stated = {pods.name: pods.count for pods in workload.status.reclaimable_pods if pods.count}
    counts = {name: count for name, count in reclaimable.items() if count}
    about_to_finish = all(counts.get(pod_set.name, 0) >= pod_set.count for pod_set in workload.spec.pod_sets)
    is_outdated = any(count > counts.get(name, 0) for name, count in stated.items())
    if counts == stated or (about_to_finish and not is_outdated):
        return []
    return [PodsReclaimed(workload.key, tuple(ReclaimablePod(name=name, count=n) for name, n in counts.items()))]
