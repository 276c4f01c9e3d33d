"""Which pod group a StatefulSet stands for. It is named after the set's UID, unless the set has taken one over."""

from collections.abc import Mapping

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.unstructured import labels_of
from kwota.api.workload import FINISHED, Workload
from kwota.jobs.framework.job import workload_name
from kwota.jobs.framework.stored import ReverseIndex, Stored
from kwota.jobs.kinds.serving import STATEFUL_SET


class SetGroups:
    """A set that is deleted with `--cascade=orphan` and made again adopts its pods, and so must get their quota.

    Its two methods for changes return the key of the set whose group may now be another.
    """

    def __init__(
        self,
        config: Configuration,
        sets: Mapping[str, Stored],
        pods: Mapping[str, Stored],
        workloads: Mapping[str, Workload],
    ) -> None:
        self._config, self._sets, self._pods, self._workloads = config, sets, pods, workloads
        self._members = ReverseIndex[tuple[str, str], str]()  # pods in a group, by their set's key and controller's UID
        self._owned = ReverseIndex[str, str]()  # Workloads, by their set's UID

    def pod_changed(self, pod: Stored, meta: ObjectMeta | None) -> str | None:
        """`meta` is None once the pod is gone."""
        set_key = pod.key.rpartition("-")[0]
        is_member = meta and pod.group and is_of_a_set(meta) and not meta.deletion_timestamp
        place = set_key, pod.controller.uid if pod.controller else ""
        return set_key if self._members.file(pod.key, place if is_member else None) else None

    def workload_changed(self, workload: Workload, *, present: bool) -> str | None:
        meta = workload.metadata
        owners = [owner for owner in meta.owner_references if STATEFUL_SET.is_target_of(owner)]
        counts = present and owners and keys.JOB_UID in meta.labels and not workload.holds(FINISHED)
        was_or_is_filed = self._owned.file(workload.key, owners[-1].uid if counts else None)
        return f"{meta.namespace}/{owners[-1].name}" if owners and was_or_is_filed else None

    def workload_key(self, namespace: str, name: str, uid: str) -> str:
        found = self._sets.get(f"{namespace}/{name}")
        if found and found.prebuilt and keys.ORIGIN in labels_of(found.read()):  # a manager has named it
            return f"{namespace}/{found.prebuilt}"
        members = [pod for controller in (uid, "") for pod in self._members[f"{namespace}/{name}", controller]]
        if members:
            return f"{namespace}/{min(self._pods[key].group for key in members)}"
        if owned := min(self._owned[uid], default=None):  # it has no pods just now
            return owned
        # Older versions of Kueue left the UID out of the name.
        legacy = self._workloads.get(f"{namespace}/{workload_name(STATEFUL_SET, name, '', self._config)}")
        if legacy and any(owner.uid == uid for owner in legacy.metadata.owner_references):
            return legacy.key
        return f"{namespace}/{workload_name(STATEFUL_SET, name, uid, self._config)}"


def is_of_a_set(pod: ObjectMeta) -> bool:
    return pod.annotations.get(keys.SUSPENDING_PARENT) == STATEFUL_SET.framework
