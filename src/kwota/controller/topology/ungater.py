"""Carries out the steering of pods to their topology domains."""

import asyncio
import functools
from datetime import UTC, datetime

from kwota.api import keys
from kwota.api.workload import Workload
from kwota.controller.runtime import Runtime
from kwota.controller.topology.slimming import SlimPod
from kwota.jobs.pods.ungating import FailPod, TopologyPod, Ungate, ungating_steps
from kwota.kube.errors import NotFound
from kwota.kube.informer import Informer
from kwota.kube.resources import PODS
from kwota.kube.writer import Priority

_PODS_AT_ONCE = 16


class Ungater:
    """One pass at a time for each Workload, each seeing the last one's writes, so no place is given out twice."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.pods: Informer[SlimPod] | None = None
        self._passengers: dict[str, dict[str, TopologyPod]] = {}  # by Workload, then by pod

    def workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        if after:
            self._look_at(after.key)

    def pod_changed(self, before: SlimPod | None, after: SlimPod | None) -> None:
        if before and before.passenger:
            del self._passengers[before.workload][before.passenger.key]
            if not self._passengers[before.workload]:
                del self._passengers[before.workload]
        if after and after.passenger:
            self._passengers.setdefault(after.workload, {})[after.passenger.key] = after.passenger
        if before and after and before.resident and before.resident == after.resident:
            return  # it runs on where it was, which opens no place
        for pod in filter(None, (before, after)):
            self._look_at(pod.workload)

    def _look_at(self, key: str) -> None:
        if key in self._passengers:
            self._runtime.writer.submit(("topology", key), Priority.URGENT, functools.partial(self._steer, key))

    async def _steer(self, key: str) -> None:
        workload, pods = self._runtime.workloads.objects.get(key), self._passengers.get(key, {}).values()
        if workload and any(pod.unbound for pod in pods):
            slots = asyncio.Semaphore(_PODS_AT_ONCE)
            writes = [self._carry_out(workload, action, slots) for action in ungating_steps(workload, pods)]
            for outcome in await asyncio.gather(*writes, return_exceptions=True):
                if isinstance(outcome, Exception) and not isinstance(outcome, NotFound):
                    raise outcome

    async def _carry_out(self, workload: Workload, action: Ungate | FailPod, slots: asyncio.Semaphore) -> None:
        async with slots:
            await (self._release(workload, action) if isinstance(action, Ungate) else self._fail(action))

    async def _release(self, workload: Workload, action: Ungate) -> None:
        pod = action.pod
        gates = [{"name": gate} for gate in pod.gates if gate != keys.TOPOLOGY_GATE]
        spec = {"nodeSelector": action.labels, "schedulingGates": gates or None}
        patch = {"metadata": {"resourceVersion": pod.version}, "spec": spec}
        answer = await self._runtime.client.merge(PODS.at(pod.key), patch)
        if self.pods:
            self.pods.offer(answer)
        for listener in self._runtime.on_steered:
            listener(workload)

    async def _fail(self, action: FailPod) -> None:
        pod, message = action.pod, f"The pod is pinned to node {action.host}, which has failed"
        condition = {
            "type": "TerminatedByKueue",
            "status": "True",
            "reason": "UnschedulableOnAssignedNode",
            "message": message,
            "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
        }
        await self._runtime.client.request(
            "PATCH",
            PODS.at(pod.key, "status"),
            {"metadata": {"resourceVersion": pod.version}, "status": {"phase": "Failed", "conditions": [condition]}},
            content_type="application/strategic-merge-patch+json",
        )
        self._runtime.recorder.record(PODS, pod.key, pod.uid, "PodTerminatedByKueue", message)
