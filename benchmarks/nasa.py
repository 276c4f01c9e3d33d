"""Checks the simulator's waits on NASA's iPSC/860 log against those of a separate simulation.

    python benchmarks/nasa.py FOLDER

FOLDER holds the log, nasa-busy.csv, pool.yaml and a README.md with the table of expected waits.
"""

import argparse
import csv
import statistics
import sys
import tempfile
import time
from pathlib import Path

import yaml

import kwota

POLICIES = {  # by a word of its row in the table: the strategy, and whether to backfill
    "StrictFIFO": ("StrictFIFO", "false"),
    "BestEffortFIFO": ("BestEffortFIFO", "false"),
    "EASY": ("BestEffortFIFO", "true"),
}
LOGGED_JOBS = 18_239


def expected_waits(folder: Path, policy: str) -> list[float]:
    (row,) = (
        line for line in (folder / "README.md").read_text().splitlines() if line.startswith("|") and policy in line
    )
    return [float(cell.replace(",", "")) for cell in row.split("|")[2:5]]


def simulated_waits(folder: Path, policy: str) -> list[float]:
    """The mean, the longest, and the mean of the jobs that need the whole machine."""
    docs = list(yaml.safe_load_all((folder / "pool.yaml").read_text()))
    (pool,) = (doc for doc in docs if doc["kind"] == "ClusterQueue")
    pool["spec"]["queueingStrategy"], pool["metadata"]["annotations"]["kwota/backfill"] = POLICIES[policy]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump_all(docs, file)
        file.flush()
        result = kwota.simulate(file.name, trace=folder / "nasa-busy.csv")
    with (folder / "nasa-busy.csv").open() as rows:
        widest = {row["name"] for row in csv.DictReader(rows) if row["pods"] == "128"}
    waits = result.queues["pool"].wait
    of_widest = statistics.fmean(job.wait for job in result.jobs if job.name in widest)
    return [round(waits.mean, 1), waits.longest, round(of_widest, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--policy", action="append", choices=POLICIES, help="by default, all")
    args = parser.parse_args()
    wrong = []
    for policy in args.policy or POLICIES:
        began = time.process_time()
        found, expected = simulated_waits(args.folder, policy), expected_waits(args.folder, policy)
        print(f"{policy}: {found}, expected {expected}, in {time.process_time() - began:.1f} s of CPU", flush=True)
        wrong += [policy] * (found != expected)
    (log,) = args.folder.glob("*.swf.gz")
    finished = kwota.simulate(args.folder / "pool.yaml", trace=log).queues["pool"].finished
    print(f"{log.name}: {finished:,} of {LOGGED_JOBS:,} jobs finished")
    wrong += [log.name] * (finished != LOGGED_JOBS)
    if wrong:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
