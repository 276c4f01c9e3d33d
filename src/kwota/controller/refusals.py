"""Workloads whose admission the API server refuses: by a policy, or for their size."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from kwota.api.meta import LONGEST_MESSAGE
from kwota.api.stored_messages import ADMISSION_REFUSED
from kwota.api.unstructured import Doc
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.kube.errors import ApiError, Conflict, NotFound, TooLarge, is_refusal
from kwota.kube.manager import Manager
from kwota.kube.patches import denied, if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import WORKLOADS
from kwota.kube.throttle import backoff

log = structlog.get_logger()


@dataclass(slots=True)
class _Refusal:
    explained: Workload  # as it is stored once it has the condition that says why
    admission: Doc  # the patch that was refused
    message: str
    too_large: bool
    told: bool = False
    timer: asyncio.TimerHandle | None = None


class Refusals:
    """Keeps them from the engine, where each would take quota and preempt in vain, until there is hope again.

    That is when the Workload changes, or when a dry run of its admission passes. `readmit` is called for the latter.
    """

    def __init__(self, manager: Manager, readmit: Callable[[str], None]) -> None:
        self._manager, self._readmit = manager, readmit
        self._reconciler = Reconciler("refusal", manager.writer, self._write)
        self._current: dict[str, _Refusal] = {}
        self._tries: Counter[str] = Counter()

    def __contains__(self, key: str) -> bool:
        return key in self._current

    def add(self, workload: Workload, status: Doc, error: ApiError) -> None:
        log.warning("admission refused by the API server", workload=workload.key, error=str(error))
        message = f"{ADMISSION_REFUSED}: {error}"[:LONGEST_MESSAGE]
        conditions = denied(workload.status.conditions, QUOTA_RESERVED, "Inadmissible", message)
        explained = replace(workload, status=replace(workload.status, conditions=conditions))
        self._current[workload.key] = _Refusal(explained, {"status": status}, message, isinstance(error, TooLarge))
        self._reconciler.mark(workload.key)

    def stands(self, workload: Workload) -> bool:
        """Is this a refused Workload to which nothing has happened but our own explanation?"""
        if (refusal := self._current.get(workload.key)) is None:
            return False
        metadata = replace(workload.metadata, resource_version=refusal.explained.metadata.resource_version)
        return replace(workload, metadata=metadata) == refusal.explained

    def lift(self, key: str) -> None:
        if (refusal := self._current.pop(key, None)) and refusal.timer:
            refusal.timer.cancel()

    def forget(self, key: str) -> None:
        """Its back-off too."""
        self.lift(key)
        self._tries.pop(key, None)

    async def _write(self, key: str) -> None:
        if (refusal := self._current.get(key)) is None:
            return
        passes = False
        if refusal.told:
            passes = await self._is_taken(key, refusal.admission, dry_run=True)
        else:
            await self._tell(key, refusal)
        if self._current.get(key) is not refusal:
            return
        if passes:
            self.lift(key)
            self._readmit(key)
        elif not refusal.too_large:  # a dry run does not reach etcd, and only an edit makes a Workload smaller
            self._tries[key] += 1
            delay = backoff(4 + self._tries[key], longest=60)
            refusal.timer = asyncio.get_running_loop().call_later(delay, self._reconciler.mark, key)

    async def _tell(self, key: str, refusal: _Refusal) -> None:
        workload = refusal.explained
        patch = if_unchanged(workload, status={"conditions": workload.status.conditions})
        with contextlib.suppress(Conflict, NotFound):
            await self._is_taken(key, patch)
        refusal.told = True
        self._manager.recorder.record(WORKLOADS, key, workload.metadata.uid, "Pending", refusal.message, warning=True)

    async def _is_taken(self, key: str, patch: Doc, *, dry_run: bool = False) -> bool:
        try:
            await self._manager.client.merge(WORKLOADS.at(key, "status"), patch, dry_run=dry_run)
        except ApiError as error:
            if not is_refusal(error):
                raise
            return False
        return True
