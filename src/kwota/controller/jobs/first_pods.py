"""Gives an operator a moment to show the pod that it was making when its job was stopped."""

import asyncio
from collections.abc import Callable

from kwota.api.slices import key_on_pods
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import PatchJob, Write
from kwota.jobs.framework.job_pods import JobPodIndex
from kwota.jobs.kinds.pod import POD

_EXPECTED_SECONDS = 2


class FirstPods:
    """Keeps `JobPodIndex.expected`. `none_came` gets the key of a Workload whose pods are no longer waited for."""

    def __init__(self, pods: JobPodIndex, none_came: Callable[[str], None]) -> None:
        self._pods, self._none_came = pods, none_came
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def written(self, write: Write) -> None:
        """A start counts too, since a job may be deleted without having been stopped."""
        if not isinstance(write, PatchJob) or write.target.kind is POD:
            return
        if (workload := write.starts or write.stops) and not workload.status.cluster_name:
            if timer := self._timers.get(key := key_on_pods(workload)):
                timer.cancel()
            self._pods.expected.add(key)
            self._timers[key] = asyncio.get_running_loop().call_later(_EXPECTED_SECONDS, self._expire, workload)

    def _expire(self, workload: Workload) -> None:
        was_awaited = self._pods.may_yet_come(workload)
        del self._timers[key := key_on_pods(workload)]
        self._pods.expected.remove(key)
        if was_awaited:
            self._none_came(workload.key)
