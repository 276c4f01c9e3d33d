"""The names that `integrations.frameworks` may list."""

from typing import NamedTuple


class Framework(NamedTuple):
    group: str
    kind: str
    supported: bool = True


_KUBEFLOW = ("JAXJob", "MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")
_CUSTOM = (
    *(Framework("kubeflow.org", kind) for kind in _KUBEFLOW),
    Framework("jobset.x-k8s.io", "JobSet"),
    Framework("ray.io", "RayCluster"),
    Framework("ray.io", "RayJob"),
    Framework("ray.io", "RayService", supported=False),
    Framework("leaderworkerset.x-k8s.io", "LeaderWorkerSet", supported=False),
    Framework("sparkoperator.k8s.io", "SparkApplication", supported=False),
    Framework("trainer.kubeflow.org", "TrainJob", supported=False),
    Framework("workload.codeflare.dev", "AppWrapper", supported=False),
)
FRAMEWORKS = {
    "batch/job": Framework("batch", "Job"),
    "pod": Framework("", "Pod"),
    "deployment": Framework("apps", "Deployment"),
    "statefulset": Framework("apps", "StatefulSet"),
    **{f"{framework.group}/{framework.kind.lower()}": framework for framework in _CUSTOM},
}
