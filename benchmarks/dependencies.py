"""A chain of dependencies costs CPU time in proportion to its length. It exits with status 1 if it does not.

All the jobs are there before the first ends. Rows of a trace are known only by their Workloads. Jobs also pass the
webhooks' rules and the controller's job life cycle. With `--cluster`, the controller runs on a real control plane.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

import kwota
from kwota.api.unstructured import patched
from kwota.kube.client import Client
from kwota.kube.resources import JOBS
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually

QUEUES = Path(__file__).parents[1] / "examples" / "teams.yaml"
MOST_GROWTH = 1.5  # of the cost of one job, from the short chain to the long one
STEPS_ON_A_CLUSTER = 100


def job(number):
    notes = {"kwota/duration": "1s"} | ({"kwota/after": f"step-{number - 1}"} if number else {})
    metadata = {"name": f"step-{number}", "labels": {"kueue.x-k8s.io/queue-name": "vision"}, "annotations": notes}
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}


def timed(*files, **options):
    began = time.process_time()
    results = kwota.simulate(QUEUES, *files, **options).jobs
    return time.process_time() - began, results


def play(jobs, folder):
    (file := folder / "chain.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": jobs}))
    return timed(file)


def check_order(results, length):
    assert {each.name: each.started for each in results} == {f"step-{number}": number for number in range(length)}


def of_rows(length, folder):
    rows = [f"step-{n},vision,0,1,1,{f'step-{n - 1}' if n else ''}" for n in range(length)]
    (file := folder / "chain.csv").write_text("\n".join(["name,queue,submit,duration,nvidia.com/gpu,after", *rows]))
    spent, results = timed(trace=file)
    check_order(results, length)
    return spent / length


def of_jobs(arrange, length, folder):
    jobs = [job(number) for number in range(length)]
    arrange(jobs)
    spent, results = play(jobs, folder)
    check_order(results, length)
    return spent / length


def of_a_failure(length, folder):
    limit = {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "1"}, "annotations": {"kwota/duration": "1h"}}
    spent, results = play([patched(job(0), {"metadata": limit}), *map(job, range(1, length))], folder)
    assert [each.state for each in results] == ["deactivated"] * length
    return spent / length


def on_a_cluster(length, folder):
    """The controller's cost of taking in one job of the chain, and of one of its first steps."""
    with ControlPlane(folder) as plane, Controller(plane, {"clientConnection": {"qps": -1}}) as controller:
        plane.kubectl("apply", "-f", QUEUES)
        return asyncio.run(run_chain(plane, psutil.Process(controller.process.pid), length))


async def run_chain(plane, controller, length):
    async def cpu_at_rest():
        before = -1
        while (now := sum(controller.cpu_times()[:2])) - before > 0.05:
            before = now
            await asyncio.sleep(3)
        return now

    async def has_started(number):
        return not (await client.get(JOBS.path("default", f"step-{number}"), dict))["spec"]["suspend"]

    async with Client.connect(plane.kubeconfig) as client:
        empty = await cpu_at_rest()
        for number in range(length):
            await client.create(JOBS.path("default"), patched(job(number), {"spec": {"managedBy": "example.com/us"}}))
        full, steps = await cpu_at_rest(), min(STEPS_ON_A_CLUSTER, length - 1)
        for number in range(steps):
            await eventually(partial(has_started, number))
            assert not await has_started(number + 1)
            await client.merge(JOBS.path("default", f"step-{number}", "status"), {"status": success()})
        return (full - empty) / length + (await cpu_at_rest() - full) / steps


def success():
    now = time.strftime("%FT%TZ", time.gmtime())
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    return {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}


IN_MEMORY = {
    "Rows of a trace": of_rows,
    "Jobs, first to last": partial(of_jobs, lambda jobs: None),
    "Jobs, last to first": partial(of_jobs, list.reverse),
    "Jobs, shuffled": partial(of_jobs, random.Random(0).shuffle),
    "Jobs, of which the first fails": of_a_failure,
}


def milliseconds(case, length):
    with tempfile.TemporaryDirectory() as folder:
        return case(length, Path(folder)) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=10_000)
    parser.add_argument("--cluster", action="store_true")
    args = parser.parse_args()
    lengths = args.length // 10, args.length
    for case in (of_rows, of_a_failure):
        milliseconds(case, 10)  # loads the code
    worst = 0
    for name, case in ({"On a cluster": on_a_cluster} if args.cluster else IN_MEMORY).items():
        short, long = (milliseconds(case, length) for length in lengths)
        print(f"{name}: {short:.2f} ms a job at {lengths[0]:,}, {long:.2f} ms at {lengths[1]:,}", flush=True)
        worst = max(worst, long / short)
    return worst > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
