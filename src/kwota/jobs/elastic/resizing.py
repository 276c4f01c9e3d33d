"""Keeps an elastic job's slices at its size: a smaller one is written in place, and a larger one needs a new slice."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from kwota.api.annotations import LIVE_PODS, POD_REQUESTS
from kwota.api.reports import JobFinished
from kwota.api.status import Phase, is_on_hold, phase_of
from kwota.api.workload import Workload
from kwota.jobs.elastic.chain import OUT_OF_SYNC, Chain, next_slice, resized
from kwota.jobs.elastic.sizes import sizes_of
from kwota.jobs.framework.actions import Action, CreateWorkload, Notify, UpdateWorkload
from kwota.jobs.framework.job import Job
from kwota.jobs.framework.pod_checks import delete_pods
from kwota.jobs.framework.workloads import drop_finalizer, follow_labels, rebuild


def tidy(chain: Chain) -> list[Action]:
    message = "The workload slice is out of sync with its parent job"
    reports: list[Action] = [JobFinished(each.key, OUT_OF_SYNC, message) for each in chain.strays]
    return reports + [action for each in chain.spent for action in drop_finalizer(each)]


def shrink(job: Job, workload: Workload) -> list[Action]:
    if not job.is_resizable(workload):
        return []
    sizes = sizes_of(job, workload)
    if all(size.to_state == size.stated for size in sizes.values()) or not job.fits(workload):
        return []
    smaller = resized(workload, {name: size.to_state for name, size in sizes.items()})
    live = msgspec.json.encode({name: size.to_keep_live for name, size in sizes.items()}).decode()
    # Even if none are stored: a report of reclaimable pods that were counted against its old size may be on its way.
    has_done_pods = workload.status.reclaimable_pods or any(role.done for role in job.elastic_roles)
    return _update(job, workload, _annotated(smaller, LIVE_PODS, live if has_done_pods else None))


def delete_surplus(job: Job, workload: Workload) -> list[Action]:
    """No operator removes a pod that has no controller, so it would keep the quota of a shrink for ever."""
    if not job.is_resizable(workload) or phase_of(workload) is not Phase.ADMITTED:
        return []
    staying = [pod for pod in job.cluster.job_pods.of(workload) if not pod.gated and not pod.deleted]
    if all(pod.controller for pod in staying):
        return []
    staying.sort(key=lambda pod: (not pod.controller, not pod.running, pod.name))
    shrunk = {name: size.asked for name, size in sizes_of(job, workload).items() if size.asked < size.stated}
    beyond = (pod for name, asked in shrunk.items() for pod in [p for p in staying if p.pod_set == name][asked:])
    return delete_pods((pod for pod in beyond if not pod.controller), "NotAdmitted", "Its job has been scaled down")


def end_shrink(job: Job, workload: Workload) -> list[Action]:
    """Once its reclaimable pods have been counted against its new size, they say it all."""
    if LIVE_PODS not in workload.metadata.annotations:
        return []
    without = _annotated(workload, LIVE_PODS, None)
    pairs = zip(sizes_of(job, workload).values(), sizes_of(job, without).values(), strict=True)
    is_needed = workload.status.admission and any(bare.live < size.to_keep_live for size, bare in pairs)
    return [] if is_needed else [UpdateWorkload(workload, without)]


def grow(job: Job, chain: Chain) -> list[Action]:
    current, successor = chain.current, chain.successor
    if current is None:
        return []
    if successor and is_on_hold(current):  # only now is it sure not to be admitted meanwhile
        return [JobFinished(successor.key, OUT_OF_SYNC, "Its job wants no pods for now")]
    if successor:
        return _follow(job, current, successor)
    if phase_of(current) is not Phase.ADMITTED or current.metadata.deletion_timestamp or job.halted:
        return []
    if not any(size.must_grow for size in sizes_of(job, current).values()) or not job.fits(current):
        return []
    made = next_slice(job, current, _counts_after(job, current), chain.names)
    return [CreateWorkload(made), Notify(job.target, "CreatedWorkload", f"Created Workload: {made.key}")]


def _counts_after(job: Job, current: Workload) -> dict[str, int]:
    """One group may grow while another shrinks. The successor must pay for the pods that have yet to go."""
    runs_on = phase_of(current) is Phase.ADMITTED
    return {name: max(size.needed, size.paid * runs_on) for name, size in sizes_of(job, current).items()}


def _follow(job: Job, current: Workload, successor: Workload) -> list[Action]:
    """The job goes on changing while its growth waits."""
    if successor.metadata.deletion_timestamp:
        return drop_finalizer(successor)
    if not current.status.admission and not successor.status.admission:  # the job will start afresh
        return follow_labels(job, successor) if job.fits(successor) else rebuild(job, successor)
    counts, stated = _counts_after(job, current), _counts_of(successor)
    if successor.status.admission:  # it waits for checks, and any further growth for it
        wanted = resized(successor, {name: min(count, stated.get(name, 0)) for name, count in counts.items()})
    else:
        wanted = _annotated(resized(successor, counts), POD_REQUESTS, current.metadata.annotations.get(POD_REQUESTS))
    if (_counts_of(wanted), wanted.metadata) == (stated, successor.metadata):
        return follow_labels(job, successor)
    return _update(job, successor, wanted)


def _counts_of(workload: Workload) -> Mapping[str, int]:
    return {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}


def _annotated(workload: Workload, key: str, value: str | None) -> Workload:
    others = {name: text for name, text in workload.metadata.annotations.items() if name != key}
    return replace(workload, metadata=replace(workload.metadata, annotations=others | ({key: value} if value else {})))


def _update(job: Job, old: Workload, new: Workload) -> list[Action]:
    note = Notify(job.target, "UpdatedWorkload", f"Updated Workload {old.key} to match the job")
    return [UpdateWorkload(old, new), note]
