"""What follows when the API server refuses one of the life cycle's writes."""

from kwota.api.reports import StartRefused
from kwota.api.status import Phase, phase_of
from kwota.jobs.framework.actions import Action, PatchJob, Write
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.pod_checks import delete_pods
from kwota.jobs.framework.workloads import drop_finalizer


def after_refusal(write: Write, message: str, cluster: ClusterFacts) -> list[Action]:
    """A job that cannot start gives its quota back. One that cannot be suspended loses its pods."""
    if isinstance(write, PatchJob) and write.starts:
        return [StartRefused(write.starts.key, message)]
    if isinstance(write, PatchJob) and write.stops:
        return delete_pods(cluster.job_pods.of(write.stops), "NotAdmitted", "Its job could not be suspended")
    if isinstance(write, PatchJob) and (workload := write.restores) and not cluster.job_pods.has_any(workload):
        if workload.metadata.deletion_timestamp:
            return drop_finalizer(workload)
        if phase_of(workload) is Phase.ADMITTED:  # the job has changed, and cannot start again unless it is restored
            return [StartRefused(workload.key, message)]
    return []
