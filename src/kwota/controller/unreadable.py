"""Objects that the API server took and our types do not, as a CRD other than ours allows."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from kwota.api.meta import Conditions, Model, Object
from kwota.api.workload import QUOTA_RESERVED, Admission, PodSet, Workload, WorkloadSpec, WorkloadStatus
from kwota.engine.messages import Deleted, Event, Observed
from kwota.kube.errors import Forbidden, Invalid
from kwota.kube.informer import Informer, Undecodable
from kwota.kube.manager import Manager
from kwota.kube.patches import denied, if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.writer import Priority

_CONDITIONS = {"Workload": (QUOTA_RESERVED, "Inadmissible"), "ClusterQueue": ("Active", "Unknown")}
_CONDITIONS["LocalQueue"] = _CONDITIONS["QueuePolicy"] = _CONDITIONS["ClusterQueue"]


class _Status(Model, frozen=True):
    conditions: Conditions = ()
    admission: Admission | None = None


class _Remains(Object, frozen=True):
    status: _Status = _Status()


class Unreadable:
    """Such an object says why in an Event and a condition. The engine forgets it, except for quota that it holds."""

    def __init__(self, manager: Manager, informer: Informer[Any], send: Callable[[Event], None]) -> None:
        self._manager, self._informer, self._send = manager, informer, send
        self._stand_ins: dict[str, Workload] = {}
        self._reconciler = Reconciler(f"unreadable {informer.resource.plural}", manager.writer, self._set_condition)

    def start(self) -> None:
        self._informer.subscribe_to_undecodable(self._changed)

    def _changed(self, key: str) -> None:
        if stand_in := self._stand_ins.pop(key, None):
            self._send(Deleted(stand_in))
        if not (found := self._informer.undecodable.get(key)):
            if mended := self._informer.objects.get(key):
                self._send(Observed(mended))
            return
        if remains := _remains_of(found):
            if last_good := self._informer.objects.get(key):
                self._send(Deleted(last_good))
            if remains.status.admission:
                self._stand_ins[key] = _stand_in(remains, remains.status.admission)
                self._send(Observed(self._stand_ins[key]))
            resource, uid = self._informer.resource, remains.metadata.uid
            self._manager.recorder.record(resource, key, uid, "Unreadable", _message(found), warning=True)
            if resource.kind in _CONDITIONS:
                self._reconciler.mark(key, Priority.STATUS)

    async def _set_condition(self, key: str) -> None:
        resource, found = self._informer.resource, self._informer.undecodable.get(key)
        if found is None or (remains := _remains_of(found)) is None or remains.status.admission:
            return
        conditions = denied(remains.status.conditions, *_CONDITIONS[resource.kind], _message(found))
        if conditions is not remains.status.conditions:
            patch = if_unchanged(remains, status={"conditions": conditions})
            with contextlib.suppress(Invalid, Forbidden):  # then the Event alone says why
                await self._manager.client.merge(resource.at(key, "status"), patch)


def _remains_of(found: Undecodable) -> _Remains | None:
    try:
        return msgspec.json.decode(found.document, type=_Remains)
    except msgspec.DecodeError:  # then the log alone tells of it
        return None


def _message(found: Undecodable) -> str:
    return f"Kwota cannot read this object: {found.why}"


def _stand_in(remains: _Remains, admission: Admission) -> Workload:
    """Holds the quota, at a priority that no preemptor would wait for in vain."""
    template = msgspec.Raw(b'{"spec":{"containers":[]}}')
    pod_sets = tuple(PodSet(name=a.name, count=a.count or 1, template=template) for a in admission.pod_set_assignments)
    return Workload(
        metadata=remains.metadata,
        spec=WorkloadSpec(pod_sets=pod_sets, priority=2**31 - 1),
        status=WorkloadStatus(conditions=remains.status.conditions, admission=admission),
    )
