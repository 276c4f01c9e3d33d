"""Checks every start on NASA's iPSC/860 log, under a limit, a budget and dependencies, against a textbook simulation.

    python -m benchmarks.nasa_policies FOLDER

FOLDER holds the log, as a file that ends in .swf.gz.
"""

import argparse
import csv
import gzip
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import NamedTuple

import yaml

import kwota
from benchmarks.textbook import Job, Rules, starts

CPUS = 128


class Case(NamedTuple):
    rules: Rules
    has_dependencies: bool


CASES = {
    "limit": Case(Rules(CPUS, in_order=True, cpus_per_user=64, jobs_per_user=2), has_dependencies=False),
    "budget": Case(Rules(CPUS, in_order=False, daily_hours_per_user=600), has_dependencies=False),
    "dependencies": Case(Rules(CPUS, in_order=True), has_dependencies=True),
    "together": Case(
        Rules(CPUS, in_order=False, cpus_per_user=96, jobs_per_user=3, daily_hours_per_user=500), has_dependencies=True
    ),
}


def read_log(log: Path) -> Iterator[Job]:
    with gzip.open(log, "rt") as lines:
        for fields in (line.split() for line in lines if line.strip() and not line.startswith(";")):
            yield Job(f"job-{fields[0]}", fields[11], int(fields[1]), int(fields[3]), int(fields[4]))


def with_dependencies(jobs: list[Job], seed: int) -> Iterator[Job]:
    """One job in five follows up to three neighbours, which may come later. One in a hundred runs out of time."""
    pick = random.Random(seed)
    for position, job in enumerate(jobs):
        neighbours = jobs[max(0, position - 30) : position] + jobs[position + 1 : position + 4]
        after = pick.sample(neighbours, pick.randint(1, 3)) if pick.random() < 0.2 else []
        time_limit = job.duration // 2 if pick.random() < 0.01 else None
        yield replace(job, after=tuple(each.name for each in after), time_limit=time_limit or None)


def write_trace(path: Path, jobs: list[Job]) -> Path:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["name", "queue", "user", "submit", "duration", "limit", "pods", "cpu", "after"])
        for job in jobs:
            after = " ".join(job.after)
            rows.writerow([job.name, "main", job.user, job.submit, job.duration, job.time_limit, job.cpus, 1, after])
    return path


def write_manifests(path: Path, rules: Rules) -> Path:
    queue = {
        "queueingStrategy": "StrictFIFO" if rules.in_order else "BestEffortFIFO",
        "namespaceSelector": {},
        "resourceGroups": [
            {
                "coveredResources": ["cpu"],
                "flavors": [{"name": "default", "resources": [{"name": "cpu", "nominalQuota": rules.cpus}]}],
            }
        ],
    }
    policy: dict[str, object] = {}
    if rules.cpus_per_user < inf:
        policy["limits"] = [{"per": "User", "resources": {"cpu": rules.cpus_per_user}, "jobs": rules.jobs_per_user}]
    if rules.daily_hours_per_user < inf:
        policy["budgets"] = [{"per": "User", "resource": "cpu", "hours": rules.daily_hours_per_user, "period": "Day"}]
    kueue = "kueue.x-k8s.io/v1beta2"
    docs = [
        (kueue, "ResourceFlavor", {"name": "default"}, {}),
        (kueue, "ClusterQueue", {"name": "pool"}, queue),
        (kueue, "LocalQueue", {"name": "main", "namespace": "default"}, {"clusterQueue": "pool"}),
        ("policy.kwota/v1", "QueuePolicy", {"name": "pool"}, policy),
    ]
    fields = ("apiVersion", "kind", "metadata", "spec")
    path.write_text(yaml.safe_dump_all(dict(zip(fields, doc, strict=True)) for doc in docs))
    return path


def starts_changed(jobs: list[Job], rules: Rules, expected: dict[str, int]) -> dict[str, int]:
    """How many jobs would start at another time without each of the rules, and without them all."""
    independent = [replace(job, after=()) for job in jobs]
    variants = {
        "the limit": (jobs, replace(rules, cpus_per_user=inf, jobs_per_user=inf)),
        "the budget": (jobs, replace(rules, daily_hours_per_user=inf)),
        "dependencies": (independent, rules),
    }
    variants = {name: variant for name, variant in variants.items() if variant != (jobs, rules)}
    if len(variants) > 1:
        variants["any rule"] = independent, Rules(rules.cpus, rules.in_order)
    others = {name: starts(*variant) for name, variant in variants.items()}
    return {name: sum(each.get(job.name) != expected.get(job.name) for job in jobs) for name, each in others.items()}


def agrees(name: str, log: Path, seed: int, swaps_order: bool) -> bool:
    """Without dependencies Kwota reads the log itself, user numbers and all."""
    rules, has_dependencies = CASES[name]
    rules = replace(rules, in_order=rules.in_order != swaps_order)
    began, jobs = time.process_time(), list(read_log(log))
    jobs = list(with_dependencies(jobs, seed)) if has_dependencies else jobs
    with tempfile.TemporaryDirectory() as folder:
        trace = write_trace(Path(folder, "jobs.csv"), jobs) if has_dependencies else log
        result = kwota.simulate(write_manifests(Path(folder, "pool.yaml"), rules), trace=trace)
    found, expected = {job.name: job.started for job in result.jobs}, starts(jobs, rules)
    wrong = [job for job in jobs if found[job.name] != expected.get(job.name)]
    delayed = sum(expected.get(job.name, 0) > job.submit for job in jobs)
    changed = starts_changed(jobs, rules, expected)
    print(
        f"{name}: of {len(jobs):,} jobs {delayed:,} wait and {len(jobs) - len(expected):,} never start;"
        f" {len(wrong):,} differ from the textbook, in {time.process_time() - began:.1f} s of CPU",
        *(f"  without {rule}, {count:,} would start at another time" for rule, count in changed.items()),
        sep="\n",
        flush=True,
    )
    for job in sorted(wrong, key=lambda job: min(found[job.name] or inf, expected.get(job.name, inf)))[:3]:
        print(f"  {job} starts at {found[job.name]}, and in the textbook at {expected.get(job.name)}")
    return not wrong and all(changed.values())  # a rule that never bites proves nothing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the dependencies")
    parser.add_argument("--swap-order", action="store_true", help="StrictFIFO for BestEffortFIFO, and the reverse")
    args = parser.parse_args()
    (log,) = args.folder.glob("*.swf.gz")
    if wrong := [name for name in args.case or CASES if not agrees(name, log, args.seed, args.swap_order)]:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
