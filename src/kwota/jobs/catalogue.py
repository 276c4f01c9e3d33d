"""The kinds that Kwota can queue, which of them a Configuration turns on, and which objects are another's parts."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.appwrapper import APP_WRAPPER
from kwota.jobs.kinds.batch import JOB
from kwota.jobs.kinds.jobset import JOB_SET
from kwota.jobs.kinds.kubeflow import TRAINING_JOBS
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.ray import RAY_CLUSTER, RAY_JOB
from kwota.jobs.kinds.rayservice import RAY_SERVICE
from kwota.jobs.kinds.serving import DEPLOYMENT, STATEFUL_SET
from kwota.jobs.kinds.spark import SPARK_APPLICATION
from kwota.jobs.kinds.trainjob import TRAIN_JOB

KINDS: list[Kind] = [
    *(JOB, POD, DEPLOYMENT, STATEFUL_SET, JOB_SET, *TRAINING_JOBS, RAY_JOB, RAY_CLUSTER, RAY_SERVICE),
    *(LEADER_WORKER_SET, TRAIN_JOB, APP_WRAPPER, SPARK_APPLICATION),
]
MAX_OWNER_DEPTH = 10


class Framework(NamedTuple):
    """What a name in the Configuration's `integrations.frameworks` stands for."""

    group: str
    kind: str


FRAMEWORKS = {kind.framework: Framework(kind.group, kind.kind) for kind in KINDS}


def is_listed(kind: Kind, config: Configuration) -> bool:
    """Whether its objects are queued in their own right, and not only as the parts of another kind."""
    return kind.framework in config.integrations.frameworks and (
        not kind.feature_gate or config.enabled(kind.feature_gate)
    )


def with_every_kind(config: Configuration) -> Configuration:
    """For when the cluster's Configuration is not at hand, so that any kind of job may be one that it queues."""
    gates = {kind.feature_gate: True for kind in KINDS if kind.feature_gate}
    integrations = replace(config.integrations, frameworks=tuple(FRAMEWORKS))
    return replace(config, integrations=integrations, feature_gates={**config.feature_gates, **gates})


def gated_off_kinds(config: Configuration) -> list[Kind]:
    """Those that the Configuration names without the feature gate that they need."""
    return [kind for kind in KINDS if kind.framework in config.integrations.frameworks and not is_listed(kind, config)]


def is_enabled(kind: Kind, config: Configuration) -> bool:
    return is_listed(kind, config) or any(kind.framework in each.needs and is_listed(each, config) for each in KINDS)


def enabled_kinds(config: Configuration) -> list[Kind]:
    return [kind for kind in KINDS if is_enabled(kind, config)]


def watched_kinds(config: Configuration) -> list[Kind]:
    """Pods are always watched: those that we gated are seen out even if their integration is now off."""
    return list(dict.fromkeys([POD, *(kind for kind in enabled_kinds(config) if kind.watched)]))


def kind_of(api_version: str, name: str) -> Kind | None:
    return next((kind for kind in KINDS if kind.kind == name and kind.api_version == api_version), None)


def is_queueable(owner: OwnerReference, config: Configuration) -> bool:
    """Whether objects of the owner's kind get Workloads, from Kwota or from an external controller."""
    group, _, version = owner.api_version.rpartition("/")
    return f"{owner.kind}.{version}.{group}" in config.integrations.external_frameworks or any(
        kind.is_target_of(owner) for kind in KINDS if is_listed(kind, config)
    )


def worth_following(owner: OwnerReference, config: Configuration) -> bool:
    """Whether this owner, or one above it, could be queued."""
    if above := next((kind for kind in KINDS if kind.owns_pods_through == (owner.api_version, owner.kind)), None):
        return any(is_listed(kind, config) for kind in KINDS if kind is above or kind.wraps_any_kind)
    return is_queueable(owner, config) or any(kind.is_target_of(owner) for kind in KINDS)


def cleans_up(child: ObjectMeta, owner: ObjectMeta) -> bool:
    """Whether the child's controller, `owner`, is being deleted and cannot go until the child has run."""
    reference = child.controller
    if reference is None or owner.deletion_timestamp is None:
        return False
    return any(kind.is_target_of(reference) and kind.is_cleaned_up_by(child) for kind in KINDS)


def is_ours_to_start(part: ObjectMeta, owners: Sequence[ObjectMeta], config: Configuration) -> bool:
    """Whether its own controller is the job that is queued, and leaves its parts to us."""
    return bool(owners) and _is_left_to_us(part, config) and queued_owner(part, owners, config) is owners[0]


def _is_left_to_us(part: ObjectMeta, config: Configuration) -> bool:
    """Whether its controller is of a queued kind whose parts we suspend and start ourselves."""
    maker = part.controller
    kinds = (kind for kind in KINDS if kind.leaves_parts_to_us and is_listed(kind, config))
    return maker is not None and any(kind.is_target_of(maker) for kind in kinds)


def queued_owner(metadata: ObjectMeta, owners: Sequence[ObjectMeta], config: Configuration) -> ObjectMeta | None:
    """The topmost of an object's controllers that is queued. `owners` is their chain, nearest first."""
    found = None
    for owner in owners:
        reference = metadata.controller
        if reference is None or reference.uid != owner.uid or not worth_following(reference, config):
            break
        if (is_queueable(reference, config) or _is_left_to_us(owner, config)) and config.queues_job(owner.labels):
            found = owner
        metadata = owner
    return found
