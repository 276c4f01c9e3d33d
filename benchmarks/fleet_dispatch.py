"""How fast a MultiKueue manager dispatches Jobs to two workers, on three real control planes.

    python -m benchmarks.fleet_dispatch
    python -m benchmarks.fleet_dispatch --controller 'another --kubeconfig {kubeconfig} --config {config}'

A Job is dispatched once a worker has its copy, unsuspended. First Jobs are created one at a time, and then all of a
burst, 16 at a time. Each worker has room for every Job, and makes its pod.
CPU and requests are those of the burst, until every cluster is at rest. They include the Job controller's.

`clientConnection` sets no rate limit. Kueue still allows each MultiKueueCluster 5 requests a second for a kind, which
no setting changes. So `--links` gives it several for each worker.
"""

import argparse
import asyncio
import json
import statistics
import time

import psutil
import yaml

from benchmarks.fleet_sites import at_rest, checked_by, each_of, running, until
from kwota.kube.informer import Informer
from kwota.kube.resources import JOBS

QUEUES = 10


class Copies:
    """For each Job, the workers on which it has been seen unsuspended."""

    def __init__(self, workers, tasks):
        self.started, self._watches = {}, []
        for worker in workers:
            informer = Informer(worker.client, JOBS, dict)
            informer.subscribe(lambda _, job, worker=worker: self._note(job, worker))
            self._watches.append(tasks.create_task(informer.run()))

    def stop(self):
        for watch in self._watches:
            watch.cancel()

    def _note(self, job, worker):
        if job and not job["spec"].get("suspend"):
            self.started.setdefault(job["metadata"]["name"], set()).add(worker)


def cpu_of_all():
    """Of the controllers and the control planes, in seconds."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


async def one_at_a_time(manager, copies, count):
    seconds = []
    for number in range(count + 1):
        began, name = time.monotonic(), f"single-{number}"
        await manager.team.job(name, cpu=1, queue="q0")
        seconds.append(await until(lambda name=name: name in copies.started) - began)
        await asyncio.sleep(0.5)
    return {"single_ms": round(statistics.median(seconds[1:]) * 1000)}  # the first opens the connections


async def burst(sites, copies, count, *, itemized=False):
    manager, first = sites[0], len(copies.started)
    goal = first + count
    requests = await at_rest(sites)
    cpu, all_cpu, began = manager.cpu(), cpu_of_all(), time.monotonic()
    await each_of(manager.team.job(f"burst-{n}", cpu=1, queue=f"q{n % QUEUES}") for n in range(first, goal))
    seconds = await until(lambda: len(copies.started) == goal) - began
    here, *there = (after - before for after, before in zip(await at_rest(sites), requests, strict=True))
    here["POST jobs 201"] -= count
    figures = {
        "per_second": round(count / seconds, 1),
        "manager_cpu_ms_each": round((manager.cpu() - cpu) * 1000 / count, 1),
        "all_cpu_ms_each": round((cpu_of_all() - all_cpu) * 1000 / count),
        "manager_mib": round(manager.mib()),
    }
    for side, counts in (("manager", +here), ("worker", there[0] + there[1])):
        reads = sum(n for request, n in counts.items() if request.startswith("GET"))
        figures[f"{side}_writes_each"] = round((counts.total() - reads) / count, 1)
        figures[f"{side}_reads_each"] = round(reads / count, 1)
        if itemized:
            figures[f"{side}_requests_each"] = {request: round(n / count, 2) for request, n in counts.most_common()}
    return figures


async def join(sites, cpu, links=1):
    """The first becomes the manager of the other two. Each has queues of this size, which share out the links."""
    manager, east, west = sites
    for link in range(links):
        await manager.connect(workers := {f"east-{link}": east, f"west-{link}": west})
        await manager.dispatch_to(workers, f"fleet-{link}")
    for number in range(QUEUES):
        await manager.team.queue(cpu, f"q{number}", **checked_by(f"fleet-{number % links}"))
        for worker in (east, west):
            await worker.team.queue(cpu, f"q{number}")


async def measure(given):
    worker = given.worker or given.controller, {}
    async with running((given.controller, given.config), worker, worker) as sites, asyncio.TaskGroup() as tasks:
        await join(sites, cpu=given.n + given.singles + 1, links=given.links)
        copies = Copies(sites[1:], tasks)
        figures = await one_at_a_time(sites[0], copies, given.singles)
        figures |= await burst(sites, copies, given.n, itemized=given.itemized)
        copies.stop()
        return {"n": given.n, **figures, "started_twice": sum(len(each) > 1 for each in copies.started.values())}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--controller", help="the manager's command line, with {kubeconfig} and {config}")
    parser.add_argument("--worker", help="the workers' command line, if it differs")
    parser.add_argument("--config", type=yaml.safe_load, default={}, help="fields of the manager's Configuration")
    parser.add_argument("-n", type=int, default=100, help="Jobs in the burst")
    parser.add_argument("--links", type=int, default=1, help=f"MultiKueueClusters for each worker, up to {QUEUES}")
    parser.add_argument("--singles", type=int, default=5)
    parser.add_argument("--itemized", action="store_true", help="list the requests by verb, resource and answer")
    print(json.dumps(asyncio.run(measure(parser.parse_args()))))


if __name__ == "__main__":
    main()
