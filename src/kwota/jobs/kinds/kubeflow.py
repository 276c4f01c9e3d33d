"""Kubeflow's training jobs, which differ only in what they call their replicas."""

from collections.abc import Sequence
from typing import ClassVar

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, annotations_of, dig, put, true_condition
from kwota.jobs.kind import Adapter, Outcome, Role


class _TrainingJob(Adapter):
    api_version = "kubeflow.org/v1"
    suspend_path = ("spec", "runPolicy", "suspend")
    managed_by_path = ("spec", "runPolicy", "managedBy")
    operator = "kubeflow.org/training-operator"
    success_condition = "Succeeded"
    replica_specs: ClassVar[str]
    order: ClassVar[tuple[str, ...]] = ("master", "worker")

    def roles(self, doc: Doc) -> Sequence[Role]:
        """The operator takes a replica type in any letter case, so every entry is charged."""
        roles = [
            Role(
                name=name.lower(),
                count=dig(spec, "replicas", default=1),
                path=("spec", self.replica_specs, name, "template"),
                index_label="training.kubeflow.org/replica-index",
            )
            for name, spec in dig(doc, "spec", self.replica_specs, default={}).items()
            if spec is not None
        ]
        return sorted(roles, key=lambda role: (*self.order, role.name).index(role.name))

    def roles_by_kueue(self, doc: Doc) -> Sequence[Role]:
        usual = {"PS" if name == "ps" else name.capitalize() for name in self.order}
        return [role for role in self.roles(doc) if role.path[2] in usual]

    def active(self, doc: Doc) -> bool:
        return any(dig(status, "active") for status in dig(doc, "status", "replicaStatuses", default={}).values())

    def ready(self, doc: Doc) -> bool:
        return true_condition(doc, "Running") is not None

    def outcome(self, doc: Doc) -> Outcome | None:
        ended = true_condition(doc, "Succeeded", "Failed")
        return Outcome(ended["type"] == "Succeeded", ended.get("message", "")) if ended else None

    def priority_class(self, doc: Doc) -> str:
        return str(dig(doc, "spec", "runPolicy", "schedulingPolicy", "priorityClass", default=""))


class PyTorchJob(_TrainingJob):
    framework, kind, plural = "kubeflow.org/pytorchjob", "PyTorchJob", "pytorchjobs"
    replica_specs = "pytorchReplicaSpecs"


class TFJob(_TrainingJob):
    framework, kind, plural = "kubeflow.org/tfjob", "TFJob", "tfjobs"
    replica_specs = "tfReplicaSpecs"
    order = ("chief", "master", "ps", "worker", "evaluator")


class XGBoostJob(_TrainingJob):
    framework, kind, plural = "kubeflow.org/xgboostjob", "XGBoostJob", "xgboostjobs"
    replica_specs = "xgbReplicaSpecs"


class PaddleJob(_TrainingJob):
    framework, kind, plural = "kubeflow.org/paddlejob", "PaddleJob", "paddlejobs"
    replica_specs = "paddleReplicaSpecs"


class JAXJob(_TrainingJob):
    framework, kind, plural = "kubeflow.org/jaxjob", "JAXJob", "jaxjobs"
    replica_specs = "jaxReplicaSpecs"


class MPIJob(_TrainingJob):
    """A launcher and its workers."""

    framework, kind, plural = "kubeflow.org/mpijob", "MPIJob", "mpijobs"
    operator = "kubeflow.org/mpi-operator"
    api_version = "kubeflow.org/v2beta1"
    replica_specs = "mpiReplicaSpecs"
    order = ("launcher", "worker")

    def held(self, doc: Doc, config: Configuration) -> Doc:
        """A launcher that also works takes rank 0, and the workers are numbered from 1."""
        doc = super().held(doc, config)
        launcher, worker = (dig(doc, "spec", self.replica_specs, name, "template") for name in ("Launcher", "Worker"))
        shifted = dig(doc, "spec", "runLauncherAsWorker") and launcher and worker
        if shifted and keys.POD_SET_GROUP not in annotations_of(launcher) and config.enabled("TopologyAwareScheduling"):
            annotations = ("spec", self.replica_specs, "Worker", "template", "metadata", "annotations")
            return put(doc, (*annotations, keys.POD_INDEX_OFFSET), "1")
        return doc


TRAINING_JOBS = (PyTorchJob(), TFJob(), XGBoostJob(), PaddleJob(), JAXJob(), MPIJob())
