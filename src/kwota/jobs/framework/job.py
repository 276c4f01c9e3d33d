"""A job as the life cycle sees it: a suspendable object, a pod, or a group of pods."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

from kwota.api import keys
from kwota.api.annotations import DISPATCH, UNCHOSEN
from kwota.api.config import Configuration
from kwota.api.job_names import dependency_annotations
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.slices import is_marked_elastic
from kwota.api.status import holds_quota
from kwota.api.unstructured import parse_count
from kwota.api.workload import PodSet, Workload
from kwota.jobs.framework.actions import Action, Notify, Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.kind import Kind, Outcome, Role

WORKLOAD_DELETED = "WorkloadDeleted"


def workload_name(kind: Kind, name: str, uid: str, config: Configuration) -> str:
    digest = hashlib.sha1("\n".join((kind.kind, kind.group, name, uid)).encode(), usedforsecurity=False)
    stem = f"{kind.kind.lower()}-{name}"[: 57 if config.enabled("ShortWorkloadNames") else 247]
    return f"{stem}-{digest.hexdigest()[:5]}"


def naming_uid(metadata: ObjectMeta) -> str:
    """The UID that a set's Workloads are named after. For a copy on a worker it is the original's."""
    return (keys.ORIGIN in metadata.labels and metadata.annotations.get(keys.ORIGIN_UID)) or metadata.uid


def named_by(metadata: ObjectMeta, key: str) -> str:
    """A name given as an annotation or, failing that, as a label."""
    return metadata.annotations.get(key) or metadata.labels.get(key, "")


def path_of_name(metadata: ObjectMeta, key: str) -> str:
    """The field that `named_by` reads."""
    return f"metadata.{'annotations' if key in metadata.annotations else 'labels'}[{key}]"


def reference_to(target: Target, *, controller: bool) -> OwnerReference:
    return OwnerReference(
        api_version=target.kind.api_version,
        kind=target.kind.kind,
        name=target.metadata.name,
        uid=target.metadata.uid,
        controller=controller or None,
        block_owner_deletion=controller or None,
    )


def started(target: Target, workload: Workload) -> Notify:
    admission = workload.status.admission
    return Notify(target, "Started", f"Admitted by clusterQueue {admission.cluster_queue if admission else ''}")


class Job(ABC):
    """A view of stored objects, made for one run of the life cycle. The defaults suit a job that is one object."""

    def __init__(self, target: Target, cluster: ClusterFacts) -> None:
        self.target = target
        self.metadata = target.metadata
        self.cluster = cluster

    @property
    def queue(self) -> str:
        return self.metadata.labels.get(keys.QUEUE, "")

    @property
    def time_limit(self) -> int | None:
        text = self.metadata.labels.get(keys.MAX_EXEC_TIME)
        return parse_count(text) if text else None

    @property
    def is_serving_pod(self) -> bool:
        marks = self.metadata.annotations
        return self.target.kind.kind == "Pod" and (
            keys.SUSPENDING_PARENT in marks or marks.get(keys.GROUP_SERVING) == "true"
        )

    @property
    def prebuilt(self) -> str:
        """The name of a Workload that somebody else makes for this job."""
        return named_by(self.metadata, keys.PREBUILT_WORKLOAD)

    @property
    def workload_name(self) -> str:
        meta = self.metadata
        return self.prebuilt or workload_name(self.target.kind, meta.name, meta.uid, self.cluster.config)

    @property
    def owners(self) -> list[OwnerReference]:
        """The references that its Workload must carry."""
        return [reference_to(self.target, controller=True)]

    @property
    def workload_labels(self) -> dict[str, str]:
        return {keys.JOB_UID: self.metadata.uid}

    @property
    def workload_annotations(self) -> dict[str, str]:
        return {}

    @property
    def user(self) -> str:
        return self.cluster.users.user_of(self.metadata)

    @property
    def dependency_annotations(self) -> dict[str, str]:
        is_its_own = self.target.kind.has_own_settings(self.metadata)
        return dependency_annotations(self.metadata.annotations) if is_its_own else {}

    def owns(self, workload: Workload) -> bool:
        meta = workload.metadata
        if meta.controller:
            return meta.controller.uid == self.metadata.uid
        return meta.name == self.prebuilt and not self._serves_other_pods(meta)

    def _serves_other_pods(self, workload: ObjectMeta) -> bool:
        """That of a pod group or a StatefulSet has no controller, but its quota and its user are not for the taking."""
        is_for_a_group = keys.IS_GROUP_WORKLOAD in workload.annotations
        others = (owner for owner in workload.owner_references if owner.uid != self.metadata.uid)
        return any(is_for_a_group or owner.kind == "Pod" for owner in others)

    @property
    def managed(self) -> bool:
        return True

    @property
    def leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def on_hold(self) -> bool:
        return False

    @property
    def is_left_to_multikueue(self) -> bool:
        """Its operator ignores it, so it can be started and still makes no pod here."""
        return False

    @property
    def is_dispatched(self) -> bool:
        """Its status is that of its copies, one after another, and does not tell how much quota it needs."""
        return self.cluster.dispatches and self.is_left_to_multikueue

    @property
    def shrinks_its_offer(self) -> bool:
        """It is the copy of an elastic job, whose manager waits to hear that its pods have gone."""
        return False

    @property
    def ended_objects(self) -> list[tuple[ObjectMeta, bool]]:
        """The job, or those of its pods that have ended by themselves, each with whether it has succeeded."""
        return [(self.metadata, self.outcome.succeeded)] if self.outcome else []

    def must_not_take(self, workload: Workload) -> bool:
        """A copy may come late or outlast its offer. The next of that name may be unchosen, or a stranger's."""
        ours, theirs = self.metadata, workload.metadata
        if keys.ORIGIN not in ours.labels or not self.prebuilt:
            return False
        dispatches = {ours.annotations.get(DISPATCH), theirs.annotations.get(DISPATCH)} - {None}
        is_unchosen = UNCHOSEN in theirs.labels or (len(dispatches) > 1 and not theirs.owner_references)
        return is_unchosen or theirs.labels.get(keys.ORIGIN) != ours.labels[keys.ORIGIN]

    @property
    def is_elastic(self) -> bool:
        return False

    def is_resizable(self, workload: Workload) -> bool:
        """Whether the job may differ in size from this Workload, and run on."""
        return self.is_elastic and is_marked_elastic(workload.metadata) and holds_quota(workload)

    @property
    def elastic_roles(self) -> Sequence[Role]:
        """If it is elastic: its roles, with the counts that its operator now goes by."""
        return ()

    @property
    def priority_class(self) -> str:
        """A PriorityClass that outranks those in its pod sets."""
        return ""

    @property
    @abstractmethod
    def running(self) -> bool:
        """It has been let go, and has not been stopped all the way since."""

    @property
    @abstractmethod
    def waiting(self) -> bool:
        """Some of it has yet to be started."""

    @property
    @abstractmethod
    def active(self) -> bool:
        """Some pod of it may be using resources."""

    @property
    def halted(self) -> bool:
        """It starts no more pods, although it may not have been stopped all the way."""
        return not self.running

    @abstractmethod
    def is_ready(self, workload: Workload) -> bool: ...

    @property
    @abstractmethod
    def outcome(self) -> Outcome | None: ...

    @abstractmethod
    def pod_sets(self) -> tuple[PodSet, ...]:
        """What it asks for. Raises CannotQueue if that cannot be told yet."""

    @abstractmethod
    def fits(self, workload: Workload) -> bool:
        """Whether the Workload still stands for it. One that holds quota is given the benefit of any doubt."""

    @abstractmethod
    def start(self, workload: Workload) -> list[Action]:
        """Raises CannotStart if its admission contradicts what the job asks for."""

    @abstractmethod
    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        """The next step in stopping it; nothing once that is done."""

    def may_migrate(self, workload: Workload) -> bool:
        """Whether, if it were evicted, it would ask for just what this Workload does."""
        return True

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        """For each pod set, how many of its pods it does not need any more."""
        return {}

    def check_sizes(self, workload: Workload) -> list[Action]:
        """What to do about pods that are larger than its admission pays for."""
        return []

    def tend(self, workload: Workload | None) -> list[Action]:
        """Writes that are needed before it can be queued or started."""
        return []

    def remarks(self, workload: Workload) -> list[Action]:
        """Reports and Events that only this sort of job has."""
        return []

    def release(self) -> list[Action]:
        """Take our finalizers off its pods."""
        return []
