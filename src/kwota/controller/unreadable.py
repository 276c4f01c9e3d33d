"""Objects that the API server took and our types do not, as a CRD other than ours allows."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import msgspec

from kwota.api.meta import Conditions, Model, Object
from kwota.api.workload import QUOTA_RESERVED, Admission, PodSet, Workload, WorkloadSpec, WorkloadStatus
from kwota.controller.runtime import Runtime
from kwota.engine.messages import Deleted, Event, Observed
from kwota.kube.informer import Informer
from kwota.kube.patches import denied, if_unchanged
from kwota.kube.writer import Priority

_CONDITIONS = {"Workload": (QUOTA_RESERVED, "Inadmissible"), "ClusterQueue": ("Active", "Unknown")}
_CONDITIONS["LocalQueue"] = _CONDITIONS["ClusterQueue"]


class _Status(Model, frozen=True):
    conditions: Conditions = ()
    admission: Admission | None = None


class _Remains(Object, frozen=True):
    status: _Status = _Status()


class Unreadable:
    """Such an object says why in an Event and a condition. The engine forgets it, except for quota that it holds."""

    def __init__(self, runtime: Runtime, informer: Informer[Any], send: Callable[[Event], None]) -> None:
        self._runtime = runtime
        self._informer = informer
        self._send = send
        self._stand_ins: dict[str, Workload] = {}
        informer.on_undecodable = self._changed
        for key in informer.undecodable:
            self._changed(key)

    def _changed(self, key: str) -> None:
        if stand_in := self._stand_ins.pop(key, None):
            self._send(Deleted(stand_in))
        if not (found := self._informer.undecodable.get(key)):
            if mended := self._informer.objects.get(key):
                self._send(Observed(mended))
            return
        with contextlib.suppress(msgspec.DecodeError):  # then the log alone tells of it
            remains = msgspec.json.decode(found.document, type=_Remains)
            if last_good := self._informer.objects.get(key):
                self._send(Deleted(last_good))
            if remains.status.admission:
                self._stand_ins[key] = _stand_in(remains, remains.status.admission)
                self._send(Observed(self._stand_ins[key]))
            self._explain(remains, f"Kwota cannot read this object: {found.why}")

    def _explain(self, remains: _Remains, message: str) -> None:
        resource = self._informer.resource
        self._runtime.recorder.record(resource, remains.key, remains.metadata.uid, "Unreadable", message, warning=True)
        if resource.kind in _CONDITIONS and not remains.status.admission:
            action = functools.partial(self._set_condition, remains, message)
            self._runtime.writer.submit(("Unreadable", resource.kind, remains.key), Priority.STATUS, action)

    async def _set_condition(self, remains: _Remains, message: str) -> None:
        resource = self._informer.resource
        conditions = denied(remains.status.conditions, *_CONDITIONS[resource.kind], message)
        if remains.key in self._informer.undecodable and conditions is not remains.status.conditions:
            patch = if_unchanged(remains, status={"conditions": conditions})
            await self._runtime.client.merge(resource.at(remains.key, "status"), patch)


def _stand_in(remains: _Remains, admission: Admission) -> Workload:
    """Holds the quota, at a priority that no preemptor would wait for in vain."""
    template = msgspec.Raw(b'{"spec":{"containers":[]}}')
    pod_sets = tuple(PodSet(name=a.name, count=a.count or 1, template=template) for a in admission.pod_set_assignments)
    return Workload(
        metadata=remains.metadata,
        spec=WorkloadSpec(pod_sets=pod_sets, priority=2**31 - 1),
        status=WorkloadStatus(conditions=remains.status.conditions, admission=admission),
    )
