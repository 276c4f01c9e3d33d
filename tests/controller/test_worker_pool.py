"""The manager's connection to a worker, which here is the one control plane."""

import asyncio
import resource
from datetime import UTC, datetime

import pytest

from kwota.api import keys
from kwota.api.config import Configuration, MultiKueueSettings
from kwota.api.remote import MultiKueueCluster
from kwota.checks.multikueue.facts import FleetFacts
from kwota.controller.fleet.connection import FleetListeners
from kwota.controller.fleet.workers import WorkerPool
from kwota.kube.manager import Manager
from kwota.kube.resources import WORKLOADS
from tests.controller.objects import template
from tests.support import objects
from tests.support.controller import eventually
from tests.support.link import BLACK_HOLE, STALL, Link


class Pool:
    """It has no Workloads, so it deletes any offer of its origin. `asked` counts the looks at the Lease."""

    def __init__(self, client, tasks, origin, path):
        source = {"clusterSource": {"kubeConfig": {"locationType": "Path", "location": str(path)}}}
        clusters = {"east": objects.build(MultiKueueCluster, "east", spec=source)}
        config = Configuration(multi_kueue=MultiKueueSettings(origin=origin))
        self._facts = FleetFacts(config, {}, {}, {}, clusters, {}, datetime.now(UTC))
        self.reason, self.message, self.times_told, self.lease_left, self.asked = "", "", 0, 0, 0
        listeners = FleetListeners(self._mark, lambda _, jobs: self._mark(jobs), self._activity_changed, print, print)
        self.pool = WorkerPool(Manager(client, tasks), self._facts, listeners, self._look_at_the_lease)
        self.pool.add("east")

    def _look_at_the_lease(self):
        self.asked += 1
        return self.lease_left

    def _mark(self, jobs):
        for job in jobs:
            self.pool.connections["east"].reconciler.mark(job)

    def _activity_changed(self, worker, activity):
        self.reason, self.message, self.times_told = activity.reason, activity.message, self.times_told + 1
        self._facts.note_activity(worker, activity, datetime.now(UTC))


async def make_an_offer(client, namespace):
    meta = {"name": "offer", "labels": {keys.ORIGIN: namespace}}
    offer = {"metadata": meta, "spec": {"podSets": [{"name": "main", "count": 1, "template": template(1)}]}}
    await client.create(WORKLOADS.path(namespace), {"apiVersion": WORKLOADS.api_version, "kind": "Workload", **offer})

    async def is_gone():
        return not await client.list(WORKLOADS.path(namespace), dict)

    return is_gone


@pytest.mark.usefixtures("controller")
async def test_a_kubeconfig_in_a_file_is_untrusted_and_no_write_outlasts_the_lease(control_plane, client, namespace):
    is_gone = await make_an_offer(client, namespace)
    async with asyncio.TaskGroup() as tasks:
        manager = Pool(client, tasks, namespace, control_plane.folder / f"{namespace}.kubeconfig")
        await eventually(lambda: manager.reason == "BadKubeConfig")
        control_plane.write_kubeconfig(namespace)  # which names the file of its certificate authority
        await eventually(lambda: manager.reason == "InsecureKubeConfig")
        control_plane.write_kubeconfig(namespace, cluster=control_plane.inline_authority)
        await eventually(lambda: manager.asked > 1)
        assert (manager.reason, await is_gone()) == ("Active", False)
        manager.lease_left = 10
        await eventually(is_gone)
        manager.pool.stop()


async def test_a_manager_may_open_more_connections_than_a_process_usually_may(client, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        async with asyncio.TaskGroup() as tasks:
            Pool(client, tasks, "origin", tmp_path / "absent").pool.stop()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == min(hard, 10_240)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.usefixtures("controller")
async def test_connections_that_have_died_in_silence_are_replaced(control_plane, client, namespace, monkeypatch):
    monkeypatch.setattr("kwota.controller.fleet.connection._PROBE_SECONDS", 1)
    async with Link(control_plane) as link, asyncio.TaskGroup() as tasks:
        cluster = {"server": link.url} | control_plane.inline_authority
        manager = Pool(client, tasks, namespace, control_plane.write_kubeconfig(namespace, cluster=cluster))
        manager.lease_left = 10
        await eventually(lambda: manager.reason == "Active")
        await asyncio.sleep(2)  # for its watch and its first probe
        link.cut(BLACK_HOLE)
        link.mend()
        is_gone = await make_an_offer(client, namespace)
        await eventually(is_gone, 25)  # sooner than a request or a watch times out
        link.cut(STALL)
        await eventually(lambda: manager.reason == "ClientConnectionFailed", 25)
        link.mend()
        await eventually(lambda: manager.reason == "Active")
        manager.pool.stop()


@pytest.mark.usefixtures("controller")
async def test_a_worker_that_allows_lists_and_no_watches_is_not_active(control_plane, client, namespace):
    def allow(verb):
        name, kubectl = f"{namespace}-{verb}", control_plane.kubectl
        kubectl("create", "clusterrole", name, f"--verb={verb}", f"--resource=workloads.{keys.GROUP}")
        kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={namespace}:manager")

    control_plane.kubectl("create", "serviceaccount", "manager", "-n", namespace)
    token = control_plane.kubectl("create", "token", "manager", "-n", namespace).stdout.strip()
    allow("list")
    async with asyncio.TaskGroup() as tasks:
        path = control_plane.write_kubeconfig(namespace, user={"token": token}, cluster=control_plane.inline_authority)
        manager = Pool(client, tasks, namespace, path)
        await eventually(lambda: "cannot watch" in manager.message)
        told = manager.times_told
        await asyncio.sleep(4)  # longer than it waits between two attempts
        assert (manager.reason, manager.times_told) == ("ClientConnectionFailed", told)
        allow("watch")
        await eventually(lambda: manager.reason == "Active")
        manager.pool.stop()
