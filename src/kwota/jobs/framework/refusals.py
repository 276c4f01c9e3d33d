"""What follows when the API server refuses one of the life cycle's writes."""

from kwota.api.reports import StartRefused
from kwota.jobs.framework.actions import Action, PatchJob, Write
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.pod_checks import delete_pods


def after_refusal(write: Write, message: str, cluster: ClusterFacts) -> list[Action]:
    """A job that cannot start gives its quota back. One that cannot be suspended loses its pods."""
    if isinstance(write, PatchJob) and write.starts:
        return [StartRefused(write.starts.key, message)]
    if isinstance(write, PatchJob) and write.stops:
        return delete_pods(cluster.job_pods.of(write.stops), "NotAdmitted", "Its job could not be suspended")
    return []
