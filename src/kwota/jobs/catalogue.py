"""The kinds that Kwota can queue, which of them a Configuration turns on, and which objects are another's parts."""

from collections.abc import Sequence
from typing import NamedTuple

from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.jobset import JOB_SET
from kwota.jobs.kinds.kubeflow import TRAINING_JOBS
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.ray import RAY_CLUSTER, RAY_JOB
from kwota.jobs.kinds.serving import DEPLOYMENT, STATEFUL_SET

KINDS: list[Kind] = [JOB, POD, DEPLOYMENT, STATEFUL_SET, JOB_SET, *TRAINING_JOBS, RAY_JOB, RAY_CLUSTER]
MAX_OWNER_DEPTH = 10


class Framework(NamedTuple):
    """What a name in the Configuration's `integrations.frameworks` stands for."""

    group: str
    kind: str
    supported: bool = True


# Kueue queues these too. A Configuration may list them, and is warned.
_UNSUPPORTED = (
    ("ray.io", "RayService"),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
    ("sparkoperator.k8s.io", "SparkApplication"),
    ("trainer.kubeflow.org", "TrainJob"),
    ("workload.codeflare.dev", "AppWrapper"),
)
FRAMEWORKS = {
    **{f"{group}/{kind.lower()}": Framework(group, kind, supported=False) for group, kind in _UNSUPPORTED},
    **{kind.framework: Framework(kind.group, kind.kind) for kind in KINDS},
}


def enabled_kinds(config: Configuration) -> list[Kind]:
    listed = config.integrations.frameworks
    names = set(listed).union(*(kind.needs for kind in KINDS if kind.framework in listed))
    return [kind for kind in KINDS if kind.framework in names]


def watched_kinds(config: Configuration) -> list[Kind]:
    """Pods are always watched: those that we gated are seen out even if their integration is now off."""
    return list(dict.fromkeys([POD, *(kind for kind in enabled_kinds(config) if kind.watched)]))


def kind_of(api_version: str, name: str) -> Kind | None:
    return next((kind for kind in KINDS if kind.kind == name and kind.api_version == api_version), None)


def is_queueable(owner: OwnerReference, config: Configuration) -> bool:
    """Whether objects of the owner's kind get Workloads, from Kwota or from an external controller."""
    group, _, version = owner.api_version.rpartition("/")
    frameworks = config.integrations.frameworks
    return f"{owner.kind}.{version}.{group}" in config.integrations.external_frameworks or any(
        kind.is_target_of(owner) for kind in KINDS if kind.framework in frameworks
    )


def worth_following(owner: OwnerReference, config: Configuration) -> bool:
    """Whether this owner, or one above it, could be queued."""
    if above := next((kind for kind in KINDS if kind.owns_pods_through == (owner.api_version, owner.kind)), None):
        return above.framework in config.integrations.frameworks
    return is_queueable(owner, config) or any(kind.is_target_of(owner) for kind in KINDS)


def cleans_up(child: ObjectMeta, owner: ObjectMeta) -> bool:
    """Whether the child's controller, `owner`, is being deleted and cannot go until the child has run."""
    reference = child.controller
    if reference is None or owner.deletion_timestamp is None:
        return False
    return any(kind.is_target_of(reference) and kind.is_cleaned_up_by(child) for kind in KINDS)


def queued_owner(metadata: ObjectMeta, owners: Sequence[ObjectMeta], config: Configuration) -> ObjectMeta | None:
    """The topmost of an object's controllers that is queued. `owners` is their chain, nearest first."""
    found = None
    for owner in owners:
        reference = metadata.controller
        if reference is None or reference.uid != owner.uid or not worth_following(reference, config):
            break
        if is_queueable(reference, config) and config.queues_job(owner.labels):
            found = owner
        metadata = owner
    return found
