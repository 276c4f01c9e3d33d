"""What the webhook makes of an update to the cluster of a queued RayService."""

from kwota.api.unstructured import Doc, annotations_of, put
from kwota.jobs.kinds.ray import RAY_CLUSTER


def with_our_suspension(cluster: Doc, old: Doc) -> Doc:
    """KubeRay 1.6 copies the service's spec over a cluster whose `suspend` differs, which would start one that waits.

    It keeps a hash of that spec in an annotation. So if the annotations change too, the copy has news in it.
    """
    if RAY_CLUSTER.suspended(cluster) == RAY_CLUSTER.suspended(old):
        return cluster
    if RAY_CLUSTER.suspended(old) and annotations_of(cluster) != annotations_of(old):
        return put(cluster, RAY_CLUSTER.suspend_path, True)
    return cluster | {"spec": old["spec"]}
