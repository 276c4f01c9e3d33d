"""Runs MultiKueue's rules for a job whenever something of it changes, on the manager or on a worker."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from kwota.api import keys
from kwota.api.annotations import WORKER_NOTES
from kwota.api.config import Configuration
from kwota.api.queues import AdmissionCheck
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.reports import Report
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import Activity, dispatches
from kwota.checks.multikueue.events import dispatch_event
from kwota.checks.multikueue.facts import FleetFacts
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import DispatchedKind, dispatched_kinds
from kwota.checks.multikueue.notes import NoteSteps
from kwota.checks.multikueue.on_manager import ManagerSteps, ShowStatus
from kwota.controller.fleet.connection import FleetListeners
from kwota.controller.fleet.forecasts import Forecasts
from kwota.controller.fleet.workers import ActiveConditions, WorkerPool
from kwota.controller.jobs.runner import decode_job, job_informer
from kwota.controller.metrics.transitions import Transitions
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.kube.discovery import served_kinds
from kwota.kube.errors import ApiError, is_refusal
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.pacing import paced
from kwota.kube.patches import if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import ADMISSION_CHECKS, WORKLOADS, Resource
from kwota.kube.writer import Priority

_CLUSTERS, _CONFIGS = Resource.of(MultiKueueCluster), Resource.of(MultiKueueConfig)


class FleetRunner:
    """Until the cluster uses MultiKueue, it only watches the MultiKueueClusters, of which there are none."""

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        report: Callable[[Report], None],
        transitions: Transitions,
        lease_left: Callable[[], float],
    ) -> None:
        self._manager, self._workloads, self._report, self._transitions = manager, workloads, report, transitions
        self._checks = manager.informers.of(ADMISSION_CHECKS, AdmissionCheck)
        self._clusters = Informer(manager.client, _CLUSTERS, MultiKueueCluster, optional=True)
        self._configs = Informer(manager.client, _CONFIGS, MultiKueueConfig, optional=True)
        self._kinds = dispatched_kinds(config)
        self._originals: dict[str, Informer[Stored]] = {}
        stored = self._checks.objects, self._configs.objects, self._clusters.objects, workloads.objects
        self._facts = facts = FleetFacts(config, self._kinds, *stored, datetime.now(UTC), workloads.undecodable)
        self._conditions = ActiveConditions(manager, facts, self._checks, self._clusters)
        listeners = FleetListeners(
            self._mark, self._offer_changed, self._activity_changed, transitions.offered, self._cannot_estimate
        )
        self._pool = WorkerPool(manager, facts, listeners, lease_left)
        self._forecasts = Forecasts(facts, self._pool.connections, self._mark)
        # Two, so that a status which is refused again and again delays no report.
        self._reconciler = Reconciler("multikueue", manager.writer, self._write, self._plan)
        self._statuses = Reconciler("multikueue statuses", manager.writer, self._write)
        self._notes = Reconciler("multikueue notes", manager.writer, self._write_notes)
        self._timers: dict[JobKey, asyncio.TimerHandle] = {}
        self._is_informed = False
        self._fleet_changed = asyncio.Event()
        self._concerned: dict[JobKey, None] = {}  # by those changes; they may be too many to mark at once

    def stop(self) -> None:
        self._pool.stop()

    async def lead(self) -> None:
        self._manager.tasks.create_task(self._clusters.run())
        await self._until_needed()
        self._manager.tasks.create_task(self._configs.run())
        for kind in list(self._kinds.values()):
            await self._watch(kind)
        await self._configs.synced.wait()
        await self._clusters.synced.wait()
        await self._workloads.replay_and_subscribe(self._workload_changed)
        # No rule runs before the facts know of everything, or it would delete the copy of what only seems absent.
        self._is_informed, self._facts.started = True, datetime.now(UTC)
        self._checks.subscribe(self._check_changed)
        self._configs.subscribe(self._config_changed)
        await self._clusters.replay_and_subscribe(self._cluster_changed)
        self._config_changed()
        if self._facts.config.multi_kueue.dispatcher_name == keys.SOONEST_START:
            self._manager.tasks.create_task(self._forecasts.run())
        while True:  # one pass serves a whole burst of changes
            await self._fleet_changed.wait()
            self._fleet_changed.clear()
            concerned, self._concerned = self._concerned, {}
            async for job in paced(concerned):
                self._mark([job])

    async def _until_needed(self) -> None:
        needed = asyncio.Event()

        def note(before: object, after: AdmissionCheck | MultiKueueCluster | None) -> None:
            if after and (isinstance(after, MultiKueueCluster) or dispatches(after)):
                needed.set()

        informers: list[Informer[Any]] = [self._checks, self._clusters]
        for informer in informers:
            await informer.replay_and_subscribe(note)
        async for workload in paced(list(self._workloads.objects.values())):
            if workload.status.cluster_name:  # all else of MultiKueue has been deleted around it
                needed.set()
        await needed.wait()

    async def _watch(self, kind: DispatchedKind) -> None:
        if kind.built_in:
            informer = job_informer(self._manager, kind.built_in)
        else:
            with contextlib.suppress(ApiError, KeyError):  # its CRD may come later
                served = await served_kinds(self._manager.client, kind.api_version.partition("/")[0])
                kind = self._kinds[kind.sort] = kind._replace(plural=served[kind.kind].plural)
            informer = self._manager.informers.of(Resource.of(kind), Stored, optional=True, decode=decode_job)
        self._originals[kind.sort] = informer
        await informer.synced.wait()
        await informer.replay_and_subscribe(functools.partial(self._original_changed, kind))

    def _original_changed(self, kind: DispatchedKind, before: Stored | None, after: Stored | None) -> None:
        self._mark(self._facts.note_original(kind, before, after))

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        self._mark(self._facts.note_workload(before, after))
        if before is None or after is None:
            return
        if (worker := after.status.cluster_name) and not before.status.cluster_name:
            self._transitions.chosen(after, worker)
        if event := dispatch_event(self._facts, before, after):
            uid, note = after.metadata.uid, event.note
            self._manager.recorder.record(
                WORKLOADS, after.key, uid, "MultiKueue", note, warning=event.warning, related=note
            )

    def _check_changed(self, *_: object) -> None:
        self._conditions.mark_checks()

    def _config_changed(self, *_: object) -> None:
        self._conditions.mark_checks()
        self._mark_soon(self._facts.under_way.values())

    def _cluster_changed(self, before: MultiKueueCluster | None, after: MultiKueueCluster | None) -> None:
        cluster = after or before
        assert cluster
        self._pool.add(cluster.key)
        for worker in self._facts.aliased & self._pool.connections.keys() if after is None else ():
            self._pool.connections[worker].look_again()
        self._conditions.mark_worker(cluster.key)
        self._conditions.mark_checks()

    def _activity_changed(self, worker: str, activity: Activity) -> None:
        self._conditions.note(worker, activity)
        self._mark_soon(self._facts.note_activity(worker, activity, datetime.now(UTC)))

    def _cannot_estimate(self, worker: str, why: str) -> None:
        if cluster := self._clusters.objects.get(worker):
            note = f"Starts there cannot be estimated, so it is asked after the workers where they can: {why}"
            self._manager.recorder.record(_CLUSTERS, worker, cluster.metadata.uid, "NoEstimates", note, warning=True)

    def _mark(self, jobs: Iterable[JobKey]) -> None:
        for job in jobs if self._is_informed else ():
            self._reconciler.mark(job)
            for worker in self._facts.workers_concerned(job):
                self._pool.connections[worker].reconciler.mark(job)

    def _mark_soon(self, jobs: Iterable[JobKey]) -> None:
        self._concerned.update(dict.fromkeys(jobs))
        self._fleet_changed.set()

    def _offer_changed(self, worker: str, jobs: Iterable[JobKey]) -> None:
        """Or a job would cost the square of the number of workers that it is offered to."""
        for job in jobs:
            self._reconciler.mark(job)
            self._pool.connections[worker].reconciler.mark(job)

    def _plan(self, job: JobKey) -> None:
        if self._decide(job):
            self._statuses.mark(job)

    def _decide(self, job: JobKey) -> list[ShowStatus]:
        """Returns what is left to write."""
        now = datetime.now(UTC)
        view = FleetJob(job, self._facts, now)
        steps = ManagerSteps(view)
        for report in steps.reports:
            self._report(report)
        for question in steps.questions:
            self._forecasts.ask(question)
        for worker in [each for each in self._facts.refusals[job] if not view.refusal_by(each)]:
            self._facts.refusals.put(job, worker, None)
            self._mark([job])
        notes = NoteSteps(view)
        if notes.writes:
            self._notes.mark(job, Priority.REASON)
        if timer := self._timers.pop(job, None):
            timer.cancel()
        if again_at := min(filter(None, (steps.again_at, notes.again_at)), default=None):
            seconds = (again_at - now).total_seconds()
            self._timers[job] = asyncio.get_running_loop().call_later(max(seconds, 0.01), self._mark, [job])
        return steps.writes

    async def _write_notes(self, job: JobKey) -> None:
        for workload, value in NoteSteps(FleetJob(job, self._facts, datetime.now(UTC))).writes:
            patch = if_unchanged(workload, metadata={"annotations": {WORKER_NOTES: value}})
            self._workloads.offer(await self._manager.client.merge(WORKLOADS.at(workload.key), patch))

    async def _write(self, job: JobKey) -> None:
        for write in self._decide(job):
            informer = self._originals[write.kind.sort]
            patch = {"metadata": {"resourceVersion": write.version}, "status": write.patch}
            try:
                informer.offer(await self._manager.client.merge(informer.resource.at(write.key, "status"), patch))
            except ApiError as error:
                if is_refusal(error) and (stored := informer.objects.get(write.key)):
                    note = f"The API server refused the status from its worker: {error}"
                    self._manager.recorder.record(
                        informer.resource, write.key, stored.uid, "WriteRefused", note, warning=True
                    )
                raise
