"""Whether `kwota server` keeps up with `bench.py drain`, and what it costs the drain.

    python -m benchmarks.history_drain                  # with no server, to compare
    python -m benchmarks.history_drain --database NEW   # the path of a new SQLite file, or an empty database's URL

It needs the folder of the conformance scenarios, and KUBEBUILDER_ASSETS. The lag is the time from the last admission
until every Workload is recorded as running.
"""

import argparse
import asyncio
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import func, select

from kwota.history.store.database import Database
from kwota.history.store.schema import gaps, jobs

KWOTA = [sys.executable, "-m", "kwota"]


def count(database: Database, *where: Any) -> int:
    with database.reading() as connection:
        return connection.scalar(select(func.count()).where(*where))


async def measure(scenarios: Any, place: str | None, workloads: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        async with scenarios.running(Path(folder)) as cluster, asyncio.TaskGroup() as tasks:
            command = " ".join([*KWOTA, "controller --install --kubeconfig {kubeconfig} --config {config}"])
            await cluster.start_controller(command, {})
            bench = scenarios.Bench(cluster, workloads)
            watch = tasks.create_task(cluster.api.follow(scenarios.WORKLOADS, bench.note))
            recording = tasks.create_task(record(scenarios, bench, place)) if place else None
            await asyncio.sleep(3)  # for the server to start
            figures = {"per_second": (await bench.drain())["per_second"]} | (await recording if recording else {})
            watch.cancel()
    return figures


async def record(scenarios: Any, bench: Any, place: str) -> dict[str, Any]:
    flags = ["--kubeconfig", str(bench.cluster.kubeconfig), "--database", place]
    server = psutil.Process(bench.cluster.spawn("server", [*KWOTA, "server", *flags]).child.pid)
    await scenarios.until(lambda: bench.admitted)
    cpu = sum(server.cpu_times()[:2])
    await scenarios.until(lambda: len(bench.admitted) == bench.count)
    with Database(place) as database:
        while await asyncio.to_thread(count, database, jobs.c.state == "Running") < bench.count:
            await asyncio.sleep(0.02)
        return {
            "lag_s": round(time.monotonic() - max(at for at, _ in bench.admitted.values()), 2),
            "outages": count(database, gaps.c.reason == "Outage"),
            "server_cpu_ms_each": round((sum(server.cpu_times()[:2]) - cpu) * 1000 / bench.count, 2),
            "server_rss_mib": server.memory_info().rss >> 20,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database")
    parser.add_argument("--scenarios", default="../shared/conformance")
    parser.add_argument("-n", type=int, default=3000)
    given = parser.parse_args()
    sys.path.insert(0, given.scenarios)
    print(json.dumps(asyncio.run(measure(importlib.import_module("bench"), given.database, given.n))))


if __name__ == "__main__":
    main()
