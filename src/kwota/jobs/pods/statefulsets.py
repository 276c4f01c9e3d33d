"""A StatefulSet: one group of like pods."""

from functools import cached_property

from kwota.api import keys
from kwota.api.run_time import own_limit
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import Action, Notify
from kwota.jobs.kind import Role
from kwota.jobs.kinds.serving import STATEFUL_SET, replicas_of
from kwota.jobs.pods.single import QueuedPod, covers
from kwota.jobs.pods.templated import TemplatedGroup

_POD_INDEX = "apps.kubernetes.io/pod-index"


class StatefulSetJob(TemplatedGroup):
    """The pods of a StatefulSet, as one group that grows and shrinks with it."""

    set_kind = STATEFUL_SET

    @property
    def _size(self) -> int:
        return replicas_of(self._doc)

    @cached_property
    def _roles(self) -> list[Role]:
        return [Role(name="main", count=self._size, path=("spec", "template"), index_label=_POD_INDEX)]

    def _place_of(self, pod: QueuedPod) -> str:
        return "main"

    def _marks(self, pod: QueuedPod) -> dict[str, str]:
        return {keys.GROUP_FAST_ADMISSION: "true", keys.GROUP_POD_INDEX_LABEL: _POD_INDEX}

    @property
    def on_hold(self) -> bool:
        return self._size == 0

    def fits(self, workload: Workload) -> bool:
        """`kubectl scale` passes no webhook. Pods that serve are not stopped for it; further ones stay gated."""
        pod_set = workload.spec.pod_sets[0]
        as_queued = (pod_set.count, own_limit(workload)) == (self._size, self.time_limit)
        return covers(pod_set, self._template(self._roles[0]), running=self.running) and (as_queued or self.running)

    def remarks(self, workload: Workload) -> list[Action]:
        count = workload.spec.pod_sets[0].count
        if self._size <= count:
            return []
        message = f"It holds quota for {count} pods. To run {self._size}, scale it to 0 and then up again"
        return [Notify(self.target, "ErrWorkloadCompose", message, warning=True)]
