"""Shows that a start, a quota edit and a fail-over lose no Lease, with a large backlog on a real control plane.

    python -m benchmarks.leases [--workloads 100000] [--queues 100]

Half of the Workloads wait in one queue. It exits with status 1 if a leader loses its Lease.
"""

import argparse
import asyncio
import math
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from kwota.api.crds import crds
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.objects import CRDS
from kwota.kube.resources import CLUSTER_QUEUES, LEASES, LOCAL_QUEUES, RESOURCE_FLAVORS, WORKLOADS
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.objects import pod_set, resource_groups
from tests.support.queueing import manifest

RENEW_DEADLINE = 10  # the default, like the other settings of the election
PATIENCE = 1800
CONFIG = {
    "leaderElection": {"leaderElect": True, "resourceNamespace": "default"},
    "clientConnection": {"qps": -1},
    "controller": {"cacheSyncTimeout": PATIENCE * 10**9},
}
LAG = "kwota_event_loop_lag_seconds_bucket"


def quota(cpu):
    return {"resourceGroups": resource_groups({"default": {"cpu": cpu}})}


async def fill(client, workloads, queues):
    """Before there is any webhook, which is several times as quick."""
    for crd in crds({}):
        crd["spec"]["conversion"] = {"strategy": "None"}
        await client.create(CRDS.path(), crd)
    for resource in (RESOURCE_FLAVORS, CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS):
        await eventually(lambda resource=resource: client.request("GET", resource.path()))

    def objects():
        yield RESOURCE_FLAVORS.path(), manifest(RESOURCE_FLAVORS, "default")
        for n in range(queues):
            yield CLUSTER_QUEUES.path(), manifest(CLUSTER_QUEUES, f"q{n}", spec=quota(1) | {"namespaceSelector": {}})
            yield LOCAL_QUEUES.path("default"), manifest(LOCAL_QUEUES, f"q{n}", spec={"clusterQueue": f"q{n}"})
        for n in range(workloads):
            pods = pod_set({"cpu": f"{501 + n % 499}m"}, name="main", pod={"hostname": f"w{n}"})
            spec = {"queueName": f"q{n // 2 % queues if n % 2 else 0}", "podSets": [pods]}
            yield WORKLOADS.path("default"), manifest(WORKLOADS, f"w{n}", spec=spec)

    async def create(shared):
        for path, obj in shared:
            await client.create(path, obj)

    shared = objects()
    await asyncio.gather(*(create(shared) for _ in range(16)))


class Trial:
    """Plays the phases, and keeps every renewal of the Lease."""

    def __init__(self, plane, client, http):
        self.plane, self.client, self.http = plane, client, http
        self.replicas = []  # the first one leads
        self.renewals = defaultdict(list)  # by holder
        self.lags = defaultdict(dict)  # by replica, as last scraped
        self.cpu = 1

    def lease_changed(self, _, lease):
        if lease:
            self.renewals[lease["spec"]["holderIdentity"]].append(datetime.fromisoformat(lease["spec"]["renewTime"]))

    def longest_gap(self):
        gaps = (b - a for times in self.renewals.values() for a, b in pairwise(times))
        return max((gap.total_seconds() for gap in gaps), default=0)

    async def until(self, probe):
        async def alive_and_done():
            for replica in self.replicas:
                if replica.process.poll() is not None:
                    raise RuntimeError(f"a replica has exited:\n{replica.output()[-2000:]}")
            await asyncio.sleep(0.2)
            return await probe()

        await eventually(alive_and_done, PATIENCE)

    async def logs(self, replica, word):
        await self.until(lambda: asyncio.to_thread(lambda: word in replica.output()))

    async def admits(self):
        """No Workload asks for more than one CPU."""

        async def full():
            queue = await self.client.get(CLUSTER_QUEUES.at("q0"), dict)
            return queue["status"]["admittedWorkloads"] >= self.cpu

        await self.until(full)

    async def get(self, port, path):
        async with self.http.get(f"https://127.0.0.1:{port}{path}", raise_for_status=True) as reply:
            return await reply.text()

    async def start(self):
        self.replicas.append(Controller(self.plane, CONFIG))
        await self.logs(self.replicas[0], "deciding")
        await self.admits()

    async def quota_edit(self):
        self.cpu += 10
        await self.until(lambda: self.client.merge(CLUSTER_QUEUES.at("q0"), {"spec": quota(self.cpu)}))
        await self.admits()

    async def visibility(self):
        path = "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/q0/pendingworkloads?limit=100000"
        for replica in self.replicas:
            await self.get(replica.config["visibilityServer"]["bindPort"], path)

    async def standby(self):
        self.replicas.append(Controller(self.plane, CONFIG))
        await self.logs(self.replicas[1], "standing by")

    async def fail_over(self):
        self.replicas.pop(0).stop()
        await self.logs(self.replicas[0], "deciding")
        await self.quota_edit()

    async def aftermath(self):
        """A leader that could not renew would exit within this time."""
        await asyncio.sleep(RENEW_DEADLINE + 2)
        await self.admits()

    async def longest_lag(self, replica):
        """The bucket of the longest since the last scrape."""
        lines = (await self.get(replica.metrics_port, "/metrics")).splitlines()
        families = text_string_to_metric_families("\n".join(line for line in lines if line.startswith(LAG)))
        counts = {float(sample.labels["le"]): sample.value for family in families for sample in family.samples}
        before, self.lags[replica] = self.lags[replica], counts
        new = {bound: count - before.get(bound, 0) for bound, count in counts.items()}
        return min(bound for bound, count in new.items() if count == new[math.inf])

    async def play(self):
        print(f"{'':12}{'seconds':>8}{'loop lag':>12}{'renewal gap so far':>20}{'memory':>11}")
        for phase in (self.start, self.quota_edit, self.standby, self.visibility, self.fail_over, self.aftermath):
            began = time.monotonic()
            await phase()
            seconds = time.monotonic() - began
            lag = f"<= {max([await self.longest_lag(replica) for replica in self.replicas])} s"
            mib = psutil.Process(self.replicas[0].process.pid).memory_info().rss >> 20
            print(f"{phase.__name__:12}{seconds:8.1f}{lag:>12}{self.longest_gap():18.1f} s{mib:7} MiB", flush=True)
        return len(self.renewals) == 2 and self.longest_gap() < RENEW_DEADLINE


async def measure(plane, workloads, queues):
    headers, connector = {"Authorization": f"Bearer {plane.token}"}, aiohttp.TCPConnector(ssl=False)
    async with (
        Client.connect(plane.kubeconfig) as client,
        aiohttp.ClientSession(headers=headers, connector=connector) as http,
    ):
        await fill(client, workloads, queues)
        print(f"{workloads:,} Workloads in {queues:,} queues", flush=True)
        trial, leases = Trial(plane, client, http), Informer(client, LEASES, dict, namespace="default")
        leases.subscribe(trial.lease_changed)
        watch = asyncio.create_task(leases.run())
        try:
            return await trial.play()
        finally:
            watch.cancel()
            for replica in trial.replicas:
                replica.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", type=int, default=100_000)
    parser.add_argument("--queues", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        plane.controller_manager.stop()  # no Job runs here, and its own watches would take a core
        kept = asyncio.run(measure(plane, args.workloads, args.queues))
    print("No Lease was lost." if kept else "A Lease was lost.")
    sys.exit(not kept)


if __name__ == "__main__":
    main()
