"""Keeps a connection to each MultiKueueCluster, and the conditions that say which can be used."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

from kwota.api.queues import AdmissionCheck
from kwota.api.remote import MultiKueueCluster
from kwota.checks.multikueue.activity import Activity, check_activity, dispatches, showing
from kwota.checks.multikueue.facts import FleetFacts
from kwota.controller.fleet.connection import FleetListeners, WorkerConnection
from kwota.controller.fleet.kubeconfigs import Kubeconfigs
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.patches import if_unchanged
from kwota.kube.reconciler import Reconciler
from kwota.kube.untrusted import BadKubeconfig, InsecureKubeconfig, untrusted_credentials
from kwota.open_files import allow_many_open_files

_REREAD_SECONDS = 1
_NO_PROFILES = Activity(
    False,
    "MultiKueueClusterProfileFeatureDisabled",
    "Kwota does not support ClusterProfiles, so their feature gate is disabled",
)

log = structlog.get_logger()


class WorkerPool:
    """One task for each worker, which connects afresh when its kubeconfig changes or a request times out."""

    def __init__(
        self, manager: Manager, facts: FleetFacts, listeners: FleetListeners, lease_left: Callable[[], float]
    ) -> None:
        self._manager, self._facts, self._listeners, self._lease_left = manager, facts, listeners, lease_left
        self._kubeconfigs = Kubeconfigs(manager, facts.config.namespace)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._is_stopped = False
        self.connections: dict[str, WorkerConnection] = {}

    def add(self, name: str) -> None:
        """Its task ends by itself once the MultiKueueCluster is gone."""
        if name not in self._tasks and not self._is_stopped:
            allow_many_open_files()  # each watch, and each write under way, has a connection of its own
            self._tasks[name] = self._manager.tasks.create_task(self._keep_connected(name))

    def stop(self) -> None:
        self._is_stopped = True
        for task in self._tasks.values():
            task.cancel()

    async def _keep_connected(self, name: str) -> None:
        while name in self._facts.clusters:
            try:
                await self._use(name, await self._kubeconfig(name))
                continue
            except BadKubeconfig as error:
                reason = "InsecureKubeConfig" if isinstance(error, InsecureKubeconfig) else "BadKubeConfig"
                activity = Activity(False, reason, f"Cannot use the kubeconfig: {error}")
            except _HasProfile:
                activity = _NO_PROFILES
            except Exception as error:  # one worker must not stop the controller. The text might hold a secret.
                activity = Activity(False, "ClientConnectionFailed", f"Unexpected {type(error).__name__}")
            self._listeners.activity_changed(name, activity)
            await asyncio.sleep(_REREAD_SECONDS)
        del self._tasks[name]

    async def _kubeconfig(self, name: str) -> bytes:
        cluster = self._facts.clusters.get(name)
        if cluster is None or cluster.spec is None:
            raise BadKubeconfig("the MultiKueueCluster has no spec")
        if (source := cluster.spec.cluster_source.kube_config) is None:
            raise _HasProfile
        return await self._kubeconfigs.read(source)

    async def _use(self, name: str, kubeconfig: bytes) -> None:
        """Returns once there is another, or the worker has fallen silent."""
        limits = self._facts.config.client_connection
        async with Client(untrusted_credentials(kubeconfig), qps=limits.qps, burst=limits.burst) as client:
            connection = WorkerConnection(name, client.fenced(self._lease_left), self._facts, self._listeners)
            self.connections[name] = connection
            running = asyncio.create_task(connection.run())
            try:
                while not running.done() and await self._kubeconfig(name) == kubeconfig:
                    await asyncio.sleep(_REREAD_SECONDS)
            finally:
                running.cancel()
                await asyncio.wait([running])
                del self.connections[name]
            with contextlib.suppress(asyncio.CancelledError):
                running.result()


class _HasProfile(Exception):
    pass


class ActiveConditions:
    """Writes `Active` on each MultiKueueCluster, and from those on each MultiKueue check."""

    def __init__(
        self,
        manager: Manager,
        facts: FleetFacts,
        checks: Informer[AdmissionCheck],
        clusters: Informer[MultiKueueCluster],
    ) -> None:
        self._client, self._facts = manager.client, facts
        self._informers: dict[str, Informer[Any]] = {AdmissionCheck.kind: checks, MultiKueueCluster.kind: clusters}
        self._reconciler = Reconciler("multikueue conditions", manager.writer, self._write)
        self._of_workers: dict[str, Activity] = {}

    def note(self, worker: str, activity: Activity) -> None:
        if self._of_workers.get(worker) != activity:
            tell = log.info if activity.is_active else log.warning
            tell("worker", cluster=worker, reason=activity.reason, message=activity.message)
            self._of_workers[worker] = activity
            self.mark_worker(worker)

    def mark_worker(self, name: str) -> None:
        self._reconciler.mark((MultiKueueCluster.kind, name))

    def mark_checks(self) -> None:
        for check in filter(dispatches, self._facts.checks.values()):
            self._reconciler.mark((AdmissionCheck.kind, check.key))

    async def _write(self, kind_and_name: tuple[str, str]) -> None:
        kind, name = kind_and_name
        informer, facts = self._informers[kind], self._facts
        obj = informer.objects.get(name)
        if isinstance(obj, AdmissionCheck):
            activity = check_activity(obj, facts.configs, facts.clusters) if dispatches(obj) else None
        else:
            activity = self._of_workers.get(name)
        if obj is None or activity is None:
            return
        conditions = showing(activity, obj, datetime.now(UTC).replace(microsecond=0))
        if conditions is not obj.status.conditions:
            patch = if_unchanged(obj, status={"conditions": msgspec.to_builtins(conditions)})
            informer.offer(await self._client.merge(informer.resource.at(name, "status"), patch))
