"""Kubernetes Events, written after everything more pressing."""

import functools
import socket
import time
from collections import OrderedDict
from datetime import UTC, datetime

import structlog

from kwota.kube.client import Client
from kwota.kube.errors import Conflict, Forbidden, Invalid, NotFound
from kwota.kube.resources import EVENTS, Resource
from kwota.kube.writer import Priority, Writer

_BACKLOG = 10_000
_NOTE_BYTES = 1024

_Key = tuple[str, str, str, str]

log = structlog.get_logger()


class Recorder:
    """Of unsent Events with one object and reason, the last is kept. Past the backlog's limit, the oldest go."""

    def __init__(self, client: Client, writer: Writer, controller: str = "kwota", backlog: int = _BACKLOG) -> None:
        self._client = client
        self._writer = writer
        self._controller = controller
        self._instance = f"{controller}-{socket.gethostname()}"[:128]
        self._backlog = backlog
        self._unsent: OrderedDict[_Key, None] = OrderedDict()

    def record(
        self,
        about: Resource,
        key: str,
        uid: str,
        reason: str,
        note: str,
        *,
        warning: bool = False,
        action: str = "",
        related: str = "",
    ) -> None:
        """Events that differ in `related` do not replace each other."""
        entry = (key, uid, reason, related)
        self._unsent[entry] = None
        send = functools.partial(self._send, entry, about, note, warning, action or reason, time.time_ns())
        self._writer.submit(entry, Priority.EVENT, send)
        if len(self._unsent) > self._backlog:
            self._writer.cancel(self._unsent.popitem(last=False)[0])

    async def _send(self, entry: _Key, about: Resource, note: str, warning: bool, action: str, at_ns: int) -> None:
        key, uid, reason, _ = entry
        namespace, _, name = key.rpartition("/")
        event = {
            "metadata": {"name": f"{name[:236].rstrip('.-')}.{at_ns:x}"},  # the same on a retry, so never doubled
            "eventTime": micro_time(datetime.fromtimestamp(at_ns / 1e9, UTC)),
            "regarding": {
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": namespace,
                "name": name,
                "uid": uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason[:128],
            "action": action[:128],
            "note": note.encode()[:_NOTE_BYTES].decode(errors="ignore"),
            "reportingController": self._controller,
            "reportingInstance": self._instance,
        }
        try:
            await self._client.create(EVENTS.path(namespace or "default"), event)
        except (Conflict, Forbidden, Invalid, NotFound) as error:
            log.debug("event dropped", object=key, reason=reason, error=str(error))
        self._unsent.pop(entry, None)


def micro_time(moment: datetime) -> str:
    """Kubernetes' MicroTime insists on six decimals."""
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
