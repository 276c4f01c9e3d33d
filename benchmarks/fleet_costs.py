"""What workers and backlogs cost a MultiKueue manager, on real control planes. It prints one JSON object.

    python -m benchmarks.fleet_costs idle -n 100

idle     N MultiKueueClusters lead to one empty worker. The figures are for each, less those of a manager with one.
waiting  The burst of `fleet_dispatch`, before and after N Jobs have come to wait for the manager's quota.
offered  Likewise, but they have it, and wait on one full worker and then on both. That gives the cost of an offer.
running  Likewise, but they run.
"""

import argparse
import asyncio
import json
import time

import yaml

from benchmarks.fleet_dispatch import Copies, burst, join
from benchmarks.fleet_sites import CONFIGS, at_rest, checked_by, each_of, running
from kwota.checks.multikueue.notes import PROMPTLY

BURST, IDLE_SECONDS = 100, 15


async def idling(manager, worker):
    await asyncio.sleep(3)
    cpu, began = manager.cpu(), time.monotonic()
    await asyncio.sleep(IDLE_SECONDS)
    seconds = time.monotonic() - began
    return {
        "cpu_ms_a_second": (manager.cpu() - cpu) * 1000 / seconds,
        "mib": manager.mib(),
        "connections": sum(each.raddr[1:] == (worker.plane.port,) for each in manager.process.net_connections()),
        "watches": sum(count for _, count in await worker.samples("apiserver_longrunning_requests")),
    }


async def idle(given):
    async with running((None, given.config), (None, {})) as (manager, worker):
        await manager.connect({"first": worker}, given.location_type)
        before = await idling(manager, worker)
        await manager.connect({f"w{number}": worker for number in range(given.n)}, given.location_type)
        after = await idling(manager, worker)
    each = {name: round((after[name] - before[name]) / given.n, 2) for name in after}
    return {"mib_with_one": round(before["mib"]), "each": each}


async def cost_of(change, sites, count):
    """For each of `count` jobs, until their worker notes too have been written."""
    manager = sites[0]
    cpu, mib = manager.cpu(), manager.mib()
    await change
    await at_rest(sites)
    await at_rest(sites, PROMPTLY.total_seconds())
    return {
        "cpu_ms": round((manager.cpu() - cpu) * 1000 / count, 1),
        "kib": round((manager.mib() - mib) * 1024 / count),
    }


async def backlog(given):
    state, count = given.load, given.n
    async with running((None, given.config), (None, {}), (None, {})) as sites, asyncio.TaskGroup() as tasks:
        manager, *workers = sites
        await join(sites, cpu=3 * BURST)
        await manager.dispatch_to(["east-0"], "backlog")
        await manager.team.queue(0 if state == "waiting" else count, **checked_by("backlog"))
        for worker in workers:
            await worker.team.queue(count if state == "running" else 0)
        copies = Copies(workers, tasks)
        await burst(sites, copies, 10)  # which opens the connections
        figures = {"before": await burst(sites, copies, BURST)}
        submitting = each_of(manager.team.job(f"{state}-{number}", cpu=1) for number in range(count))
        figures["each_job"] = await cost_of(submitting, sites, count)
        if state == "offered":
            widening = manager.client.merge(CONFIGS.at("backlog"), {"spec": {"clusters": ["east-0", "west-0"]}})
            figures["each_further_offer"] = await cost_of(widening, sites, count)
        figures["after"] = await burst(sites, copies, BURST)
        copies.stop()
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("load", choices=["idle", "waiting", "offered", "running"])
    parser.add_argument("-n", type=int, required=True)
    parser.add_argument("--config", type=yaml.safe_load, default={}, help="fields of the manager's Configuration")
    parser.add_argument("--location-type", choices=["Secret", "Path"], default="Secret", help="for `idle`")
    given = parser.parse_args()
    figures = asyncio.run(idle(given) if given.load == "idle" else backlog(given))
    print(json.dumps({"load": given.load, "n": given.n, **figures}))


if __name__ == "__main__":
    main()
