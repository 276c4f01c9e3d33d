"""Keeps the engine's Workloads and the stored ones in step.

Every write is conditional on the version that it was decided on. So one of unknown fate is settled by sending it
again: either it lands, or the version has moved, and then no copy of it can land any more. Until then the engine
hears nothing of that Workload, and keeps its quota reserved.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from kwota.api.unstructured import Doc
from kwota.api.workload import Workload
from kwota.engine.messages import Deleted, Event, Observed, Save, Saved
from kwota.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound, UnknownFate
from kwota.kube.informer import Informer, version_of
from kwota.kube.manager import Manager
from kwota.kube.patches import difference, if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import WORKLOADS
from kwota.kube.throttle import backoff
from kwota.kube.writer import Priority

_LONGEST_REQUEST = 70  # the API server abandons a request after a minute

log = structlog.get_logger()


@dataclass(slots=True)
class _Flight:
    """A write that has been sent, and whose fate is not settled."""

    base: Workload
    save: Save
    patch: Doc
    doubted_at: float | None = None


class Saves:
    """Writes the engine's Saves, and tells it of everybody else's writes to Workloads."""

    def __init__(self, manager: Manager, workloads: Informer[Workload], send: Callable[[Event], None]) -> None:
        self._manager, self._stored, self._send = manager, workloads, send
        self._reconciler = Reconciler("status", manager.writer, self._write)
        self._wanted: dict[str, Save] = {}
        self._flights: dict[str, _Flight] = {}
        self._refusals: dict[str, int] = {}
        self._set_aside: dict[str, asyncio.TimerHandle] = {}

    @property
    def in_doubt(self) -> bool:
        return bool(self._flights)

    def busy_with(self, key: str) -> bool:
        return key in self._wanted or key in self._flights

    def save(self, save: Save) -> None:
        key = save.workload.key
        self._wanted[key] = save
        self._reconciler.mark(key, Priority.URGENT if save.urgent else Priority.REASON)

    def changed(self, before: Workload | None, after: Workload | None) -> None:
        if after is None:
            assert before
            key = before.key
            self._flights.pop(key, None)
            self._refusals.pop(key, None)
            self._drop_wanted(key)
            self._send(Deleted(before))
        elif before is not after and after.key not in self._flights:
            self._observe(after)

    def _observe(self, workload: Workload) -> None:
        self._drop_wanted(workload.key)
        self._send(Observed(workload))

    def _drop_wanted(self, key: str) -> None:
        if self._wanted.pop(key, None):
            self._reconciler.unmark(key)
        if timer := self._set_aside.pop(key, None):
            timer.cancel()

    def _start_afresh(self, key: str) -> None:
        """Withdraw every unsaved decision, and have lost reports made again."""
        self._flights.pop(key, None)
        if (stored := self._stored.objects.get(key)) and key not in self._stored.undecodable:
            self._observe(stored)
            self._stored.remind(key)

    async def _write(self, key: str) -> None:
        flight = self._flights.get(key) or self._take_off(key)
        if not flight:
            return
        if self._overtaken(key, flight):
            self._start_afresh(key)
            return
        try:
            answer = await self._manager.client.merge(WORKLOADS.at(key, "status"), flight.patch)
        except ApiError as error:
            await self._failed(key, flight, error)
        else:
            self._landed(key, flight, answer)

    def _take_off(self, key: str) -> _Flight | None:
        save, base = self._wanted.pop(key, None), self._stored.objects.get(key)
        if not save or not base or key in self._stored.undecodable:
            return None
        status = difference(base.status, save.workload.status)
        if not status:
            self._send(Saved(save.workload))
            return None
        flight = self._flights[key] = _Flight(base, save, if_unchanged(base, status=status))
        return flight

    def _overtaken(self, key: str, flight: _Flight) -> bool:
        return self._stored.objects.get(key) is not flight.base or key in self._stored.undecodable

    def _landed(self, key: str, flight: _Flight, answer: bytes) -> None:
        if self._flights.get(key) is not flight:
            return  # deleted meanwhile
        self._send(Saved(flight.save.workload))  # before the listeners react to the stored status
        self._stored.offer(answer)
        del self._flights[key]
        self._refusals.pop(key, None)
        if int(self._stored.objects[key].metadata.resource_version) > version_of(answer):
            self._start_afresh(key)
        elif waiting := self._wanted.get(key):
            self.save(waiting)

    async def _failed(self, key: str, flight: _Flight, error: ApiError) -> None:
        if isinstance(error, UnknownFate):
            flight.doubted_at = time.monotonic()
        elif not self._overtaken(key, flight) and (isinstance(error, Conflict | NotFound) or flight.doubted_at):
            await self._stored.refresh(key)
        if self._flights.get(key) is not flight:
            return
        if self._overtaken(key, flight):
            self._start_afresh(key)
            return
        if flight.doubted_at is None or time.monotonic() - flight.doubted_at > _LONGEST_REQUEST:
            del self._flights[key]
            self._wanted.setdefault(key, flight.save)
            reserves = flight.save.workload.status.admission and not flight.base.status.admission
            if reserves and isinstance(error, Invalid | Forbidden):
                self._step_aside(flight.base, error)
                return
        raise error

    def _step_aside(self, workload: Workload, error: ApiError) -> None:
        """A policy refuses this Workload its admission. Others get the quota, and it tries again later."""
        key = workload.key
        log.warning("admission refused by the API server", workload=key, error=str(error))
        note = f"The API server refused the admission: {error}"
        self._manager.recorder.record(WORKLOADS, key, workload.metadata.uid, "Pending", note, warning=True)
        self._drop_wanted(key)
        self._send(Deleted(workload))
        self._refusals[key] = refusals = self._refusals.get(key, 4) + 1
        delay = backoff(refusals, longest=60)
        self._set_aside[key] = asyncio.get_running_loop().call_later(delay, self._start_afresh, key)
