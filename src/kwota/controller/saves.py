"""Keeps the engine's Workloads and the stored ones in step.

Every write is conditional on the version that it was decided on. So one of unknown fate is settled by sending it
again: either it lands, or the version has moved, and then no copy of it can land any more. Until then the engine
hears nothing of that Workload, and keeps its quota reserved.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from kwota.api.annotations import DEFAULT_TIME_LIMIT
from kwota.api.reports import JobFinished, Report
from kwota.api.spending_gate import HoldsBack
from kwota.api.status import holds_quota
from kwota.api.unstructured import Doc
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.controller.refusals import Refusals
from kwota.engine.messages import Deleted, Event, Observed, Save, Saved
from kwota.kube.errors import ApiError, Conflict, NotFound, UnknownFate, is_refusal
from kwota.kube.informer import Informer, version_of
from kwota.kube.manager import Manager
from kwota.kube.patches import difference, if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import WORKLOADS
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

    @property
    def is_for_the_spec(self) -> bool:
        return "spec" in self.patch


class Saves:
    """Writes the engine's Saves, and tells it of everybody else's writes to Workloads."""

    def __init__(
        self, manager: Manager, workloads: Informer[Workload], send: Callable[[Event], None], holds_back: HoldsBack
    ) -> None:
        self._manager, self._stored, self._send, self._holds_back = manager, workloads, send, holds_back
        self._reconciler = Reconciler("status", manager.writer, self._write)
        self._wanted: dict[str, Save] = {}
        self._flights: dict[str, _Flight] = {}
        self._refusals = Refusals(manager, self._start_afresh)
        self._complaints: dict[str, str] = {}  # the last Event about any other refused write

    @property
    def in_doubt(self) -> bool:
        return bool(self._flights)

    def busy_with(self, key: str) -> bool:
        return key in self._wanted or key in self._flights

    def save(self, save: Save) -> None:
        key = save.workload.key
        if key in self._refusals:  # decided before the engine heard of the refusal
            return
        self._wanted[key] = save
        self._reconciler.mark(key, Priority.URGENT if save.urgent else Priority.REASON)

    def report(self, report: Report) -> None:
        if isinstance(report, JobFinished) and report.workload in self._refusals:
            self._start_afresh(report.workload)  # only the engine can finish it
        self._send(report)

    def changed(self, before: Workload | None, after: Workload | None) -> None:
        if after is None:
            assert before
            key = before.key
            self._flights.pop(key, None)
            self._forget_refusals(key)
            self._drop_wanted(key)
            self._send(Deleted(before))
        elif before is not after and after.key not in self._flights and not self._refusals.stands(after):
            self._observe(after)
        elif before is after and (held_back := self._wanted.get(after.key)):
            self.save(held_back)

    def _observe(self, workload: Workload) -> None:
        self._drop_wanted(workload.key)
        self._refusals.lift(workload.key)
        self._send(Observed(workload))

    def _drop_wanted(self, key: str) -> None:
        if self._wanted.pop(key, None):
            self._reconciler.unmark(key)

    def _forget_refusals(self, key: str) -> None:
        self._refusals.forget(key)
        self._complaints.pop(key, None)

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
        subresource = "" if flight.is_for_the_spec else "status"
        try:
            answer = await self._manager.client.merge(WORKLOADS.at(key, subresource), flight.patch)
        except ApiError as error:
            await self._failed(key, flight, error)
        else:
            self._landed(key, flight, answer)

    def _take_off(self, key: str) -> _Flight | None:
        save, base = self._wanted.pop(key, None), self._stored.objects.get(key)
        if not save or not base or key in self._stored.undecodable:
            return None
        if self._holds_back(base, save.workload):
            self._wanted[key] = save
            return None
        status = difference(base.status, save.workload.status)
        defaults = _new_defaults(base, save.workload)
        if not status and not defaults:
            self._send(Saved(save.workload))
            return None
        flight = self._flights[key] = _Flight(base, save, if_unchanged(base, status=status, **defaults))
        return flight

    def _overtaken(self, key: str, flight: _Flight) -> bool:
        return self._stored.objects.get(key) is not flight.base or key in self._stored.undecodable

    def _landed(self, key: str, flight: _Flight, answer: bytes) -> None:
        if self._flights.get(key) is not flight:
            return  # deleted meanwhile
        if flight.is_for_the_spec:  # the API server has ignored the status, so that is decided afresh
            self._stored.offer(answer)
            self._start_afresh(key)
            return
        self._send(Saved(flight.save.workload))  # before the listeners react to the stored status
        self._stored.offer(answer)
        del self._flights[key]
        self._forget_refusals(key)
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
            if is_refusal(error) and self._give_up(key, flight, error):
                return
            self._wanted.setdefault(key, flight.save)
        raise error

    def _give_up(self, key: str, flight: _Flight, error: ApiError) -> bool:
        """False for a write that must be tried until it lands, such as an eviction."""
        base, wanted = flight.base, flight.save.workload
        if holds_quota(wanted) and not holds_quota(base):
            self._drop_wanted(key)
            self._send(Deleted(base))  # so others get the quota
            self._refusals.add(base, flight.patch["status"], error)
            self._stored.remind(key)  # a report that its job has finished may have gone with the unsaved decisions
            return True
        note = f"The API server refused the status: {error}"
        if not flight.save.urgent and (waiting := wanted.condition(QUOTA_RESERVED)) and not waiting.holds:
            note += f". The Workload waits: {waiting.message}"
        if self._complaints.get(key) != note:
            self._complaints[key] = note
            log.warning("status refused by the API server", workload=key, error=str(error))
            self._manager.recorder.record(WORKLOADS, key, base.metadata.uid, "WriteRefused", note, warning=True)
        return not flight.save.urgent


def _new_defaults(stored: Workload, decided: Workload) -> Doc:
    """The only edit that the engine makes outside the status."""
    seconds = decided.spec.maximum_execution_time_seconds
    if seconds == stored.spec.maximum_execution_time_seconds:
        return {}
    mark = {DEFAULT_TIME_LIMIT: decided.metadata.annotations.get(DEFAULT_TIME_LIMIT)}
    return {"metadata": {"annotations": mark}, "spec": {"maximumExecutionTimeSeconds": seconds}}
