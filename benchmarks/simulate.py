"""CPU time and peak memory of `kwota simulate` on synthetic traces.

    python benchmarks/simulate.py 10000 100000 1000000

Four teams share a cohort of 512 GPUs, and reclaim what they lend. `--load` above 1 builds a backlog that never drains.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TEAMS = ("a", "b", "c", "d")
QUOTA = 128
PODS = (1, 1, 1, 2, 2, 4, 8, 16, 32, 64)
MEAN_SECONDS = 3600


def setup() -> dict:
    def ours(kind: str, name: str, **spec: object) -> dict:
        return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}

    flavors = [{"name": "default", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": QUOTA}]}]
    shared = {
        "cohortName": "lab",
        "namespaceSelector": {},
        "preemption": {"reclaimWithinCohort": "Any"},
        "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": flavors}],
    }
    items = [ours("ResourceFlavor", "default")]
    for team in TEAMS:
        items += ours("ClusterQueue", team, **shared), ours("LocalQueue", team, clusterQueue=team)
    return {"apiVersion": "v1", "kind": "List", "items": items}


def write_trace(path: Path, jobs: int, load: float) -> None:
    chance = random.Random(1)
    gap = sum(PODS) / len(PODS) * MEAN_SECONDS / (QUOTA * len(TEAMS) * load)
    now = 0.0
    with path.open("w") as file:
        print("name,queue,submit,duration,pods,nvidia.com/gpu", file=file)
        for number in range(jobs):
            now += chance.expovariate(1 / gap)
            duration = 1 + chance.expovariate(1 / MEAN_SECONDS)
            print(f"job-{number},{chance.choice(TEAMS)},{now:.0f},{duration:.0f},{chance.choice(PODS)},1", file=file)


def measure(folder: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB of the whole command."""
    command = [sys.executable, "-c", "from kwota.cli.main import main; main()", "simulate", "setup.json"]
    child = subprocess.Popen([*command, "--trace", "trace.csv", "-o", "json"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit("the simulation failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--load", type=float, default=0.85, help="work offered, as a share of all quota")
    args = parser.parse_args()
    print(f"{'jobs':>9}  {'CPU s':>7}  {'µs a job':>8}  {'peak MiB':>8}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "setup.json").write_text(json.dumps(setup()))
        for jobs in args.jobs:
            write_trace(folder / "trace.csv", jobs, args.load)
            seconds, peak = measure(folder)
            print(f"{jobs:9,}  {seconds:7.1f}  {seconds / jobs * 1e6:8.0f}  {peak:8.0f}", flush=True)


if __name__ == "__main__":
    main()
