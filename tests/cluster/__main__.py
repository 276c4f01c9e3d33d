"""Runs many seeds and lists those that fail, by invariant. With `--tell`, prints what happened in one."""

import argparse
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.cluster.budgets import BudgetSimulation
from tests.cluster.dependencies import DependencySimulation
from tests.cluster.elastic import ElasticSimulation
from tests.cluster.fleet.simulation import FleetSimulation
from tests.cluster.limits import LimitSimulation
from tests.cluster.optional_gates import GatedSimulation
from tests.cluster.policies import PolicySimulation
from tests.cluster.simulation import Simulation, verdict
from tests.cluster.windows import WindowSimulation

SEEDS_SHOWN = 12
SORTS = {
    "--gates": (GatedSimulation, "turn on the feature gates that are off by default"),
    "--elastic": (ElasticSimulation, "have jobs change size"),
    "--budgets": (BudgetSimulation, "give every queue a budget"),
    "--dependencies": (DependencySimulation, "have jobs wait for each other"),
    "--limits": (LimitSimulation, "give every queue limits, and some a default run time"),
    "--windows": (WindowSimulation, "have windows lower and raise quota"),
    "--policies": (PolicySimulation, "budgets, dependencies, limits and windows together"),
    "--fleet": (FleetSimulation, "a MultiKueue manager and three workers, with cut links"),
}


def tell(seed, simulation_class):
    simulation = simulation_class(seed, is_told=True)
    try:
        simulation.run()
    finally:
        print(*simulation.story.lines, sep="\n", flush=True)


def search(seeds, processes, simulation_class):
    started, failures = time.monotonic(), defaultdict(list)
    with ProcessPoolExecutor(processes) as pool:
        verdicts = pool.map(partial(verdict, simulation_class=simulation_class), seeds, chunksize=25)
        for seed, invariant in zip(seeds, verdicts, strict=True):
            if invariant:
                failures[invariant].append(seed)
    for invariant, failed in sorted(failures.items()):
        print(f"{invariant} ({len(failed)}):", *failed[:SEEDS_SHOWN])
    print(f"{sum(map(len, failures.values()))} of {len(seeds)} seeds failed, in {time.monotonic() - started:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.cluster", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--tell", type=int, metavar="SEED")
    sorts = parser.add_mutually_exclusive_group()
    for flag, (sort, text) in SORTS.items():
        sorts.add_argument(flag, dest="sort", action="store_const", const=sort, help=text)
    args = parser.parse_args()
    chosen = args.sort or Simulation
    if args.tell is None:
        sys.exit(search(range(args.first, args.first + args.seeds), args.processes, chosen))
    tell(args.tell, chosen)
