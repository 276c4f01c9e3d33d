"""Real control planes on loopback, each with a controller that is measured from outside."""

import asyncio
import contextlib
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from kwota.api import keys
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.kube.client import Client
from kwota.kube.objects import SECRETS
from kwota.kube.resources import ADMISSION_CHECKS, NAMESPACES, Resource
from tests.controller.objects import Team, holds
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually

CLUSTERS, CONFIGS = Resource.of(MultiKueueCluster), Resource.of(MultiKueueConfig)

_API_SERVER = {
    "feature-gates": "WatchList=false",  # with it, etcd 3.4 fails Kueue's watches
    "storage-media-type": "application/vnd.kubernetes.protobuf",  # as on any cluster
}
_VERBS = ("GET", "POST", "PUT", "PATCH", "APPLY", "DELETE")
_COUNTED = ("workloads", "jobs", "clusterqueues", "localqueues", "events")


def checked_by(check):
    """For the spec of a ClusterQueue."""
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": check}]}}


class Site:
    """One cluster. Its namespace, flavor and first queue are called `team`."""

    def __init__(self, plane, controller, client):
        self.plane, self.controller, self.client = plane, controller, client
        self.team, self.process = Team(client, "team"), psutil.Process(controller.process.pid)

    def cpu(self):
        """The controller's, in seconds."""
        return sum(self.process.cpu_times()[:2])

    def mib(self):
        return self.process.memory_info().rss / 2**20

    async def samples(self, metric):
        """The API server's, each as its labels and its value."""
        text = (await self.client.request("GET", "/metrics")).decode()
        rows = re.findall(rf"^{metric}\{{(.*)\}} (\S+)$", text, re.MULTILINE)
        return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in rows]

    async def requests(self):
        """For Workloads, Jobs, queues and Events so far, by whomever, refused ones included."""
        counts = Counter()
        for labels, count in await self.samples("apiserver_request_total"):
            if labels["verb"] in _VERBS and labels["resource"] in _COUNTED:
                counts[" ".join(filter(None, map(labels.get, ("verb", "resource", "subresource", "code"))))] += count
        return counts

    async def connect(self, workers, location_type="Secret"):
        """Make it the manager of these sites, which are given by name."""
        for name, worker in workers.items():
            path = worker.plane.write_kubeconfig(name, cluster=worker.plane.inline_authority)
            if location_type == "Secret":
                await self.team.create(SECRETS, name, "kueue-system", stringData={"kubeconfig": path.read_text()})
            location = name if location_type == "Secret" else str(path)
            source = {"kubeConfig": {"locationType": location_type, "location": location}}
            await self.team.create(CLUSTERS, name, spec={"clusterSource": source})

        async def are_connected():
            return all(holds(each, "Active") for each in await self.client.list(CLUSTERS.path(), dict))

        await eventually(are_connected, 120)

    async def dispatch_to(self, names, check):
        """Makes the check, and a MultiKueueConfig of its name."""
        await self.team.create(CONFIGS, check, spec={"clusters": list(names)})
        parameters = {"apiGroup": keys.GROUP, "kind": MultiKueueConfig.kind, "name": check}
        spec = {"controllerName": keys.MULTIKUEUE_CONTROLLER, "parameters": parameters}
        await self.team.create(ADMISSION_CHECKS, check, spec=spec)

        async def is_active():
            return holds(await self.client.get(ADMISSION_CHECKS.at(check), dict), "Active")

        await eventually(is_active)


@contextlib.asynccontextmanager
async def running(*controllers):
    """A site for each pair of a command line, or None for this checkout's, and fields of its Configuration."""

    def start(command, config):
        plane = daemons.enter_context(ControlPlane(Path(tempfile.mkdtemp(dir=folder)), _API_SERVER))
        unlimited = {"clientConnection": {"qps": -1}}
        return plane, daemons.enter_context(Controller(plane, unlimited | config, command=command))

    async with contextlib.AsyncExitStack() as daemons:
        folder, sites = daemons.enter_context(tempfile.TemporaryDirectory()), []
        starts = (asyncio.to_thread(start, *each) for each in controllers)
        for started in await asyncio.gather(*starts, return_exceptions=True):  # so that none is left running
            if isinstance(started, BaseException):
                raise started
            client = await daemons.enter_async_context(Client.connect(started[0].kubeconfig))
            sites.append(site := Site(*started, client))
            await client.create(NAMESPACES.path(), {"metadata": {"name": "team"}})
            await site.team.flavor()
        yield sites


async def each_of(calls, width=16):
    async def take_turns():
        for call in calls:
            await call

    await asyncio.gather(*(take_turns() for _ in range(width)))


async def at_rest(sites, seconds=2):
    """Returns each site's requests, once there have been none for so long."""
    before = None
    while (requests := [await site.requests() for site in sites]) != before:
        before = requests
        await asyncio.sleep(seconds)
    return requests


async def until(condition, seconds=900):
    """Returns when that was, by the monotonic clock."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.002)
    return time.monotonic()
