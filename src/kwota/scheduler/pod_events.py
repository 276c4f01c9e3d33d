"""What a pod's owner is told: the PodScheduled condition and Events. All of it is written after the bindings."""

import contextlib
from datetime import UTC, datetime
from functools import partial

import structlog

from kwota.api.pods import Pod
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.events import Recorder
from kwota.kube.informer import Informer
from kwota.kube.patches import if_unchanged
from kwota.kube.resources import PODS
from kwota.kube.writer import Priority, Writer
from kwota.placement.messages import WAITING_FOR_VOLUMES, Placement, Unschedulable
from kwota.scheduler.claims import STRATEGIC_MERGE

log = structlog.get_logger()


class PodEvents:
    """Tells each pod whether it was placed, and why not."""

    def __init__(self, client: Client, writer: Writer, pods: Informer[Pod], controller: str) -> None:
        self._client, self._writer, self._pods = client, writer, pods
        self._recorder = Recorder(client, writer, controller)

    def scheduled(self, placement: Placement) -> None:
        key, uid = placement.pod.key, placement.pod.metadata.uid
        log.info("bound", pod=key, node=placement.node)
        note = f"Successfully assigned {key} to {placement.node}"
        self._recorder.record(PODS, key, uid, "Scheduled", note, action="Binding")

    def unschedulable(self, notice: Unschedulable) -> None:
        key, uid = notice.pod.key, notice.pod.metadata.uid
        log.info("not placed", pod=key, reason=notice.reason, message=notice.message)
        self._writer.submit(("condition", key), Priority.REASON, partial(self._write_condition, notice))
        failed = notice.reason != WAITING_FOR_VOLUMES
        reason = "FailedScheduling" if failed else notice.reason
        self._recorder.record(PODS, key, uid, reason, notice.message, warning=failed, action="Scheduling")

    def withdraw(self, pod: Pod) -> None:
        self._writer.cancel(("condition", pod.key))

    async def _write_condition(self, notice: Unschedulable) -> None:
        """Conditional on the pod's version, so that it never lands on a pod that has been bound meanwhile."""
        pod = self._pods.objects.get(notice.pod.key)
        if pod is None or pod.metadata.uid != notice.pod.metadata.uid or pod.spec.node_name:
            return
        before = pod.status.condition("PodScheduled")
        since = before.last_transition_time if before and before.status == "False" else None
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": notice.reason,
            "message": notice.message,
            "observedGeneration": pod.metadata.generation,
            "lastTransitionTime": since or datetime.now(UTC).replace(microsecond=0),
        }
        path, patch = PODS.at(pod.key, "status"), if_unchanged(pod, status={"conditions": [condition]})
        with contextlib.suppress(NotFound):
            self._pods.offer(await self._client.request("PATCH", path, patch, content_type=STRATEGIC_MERGE))
