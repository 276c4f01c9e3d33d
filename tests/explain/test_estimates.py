"""Estimates against the simulator, on random set-ups. KWOTA_SEEDS=3000 looks further."""

import math
import os
import random
from datetime import timedelta

import pytest

from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration, FairSharingConfig, WaitForPodsReady
from kwota.explain.inquiry import Inquiry
from kwota.offline.simulate.playback import Playback
from kwota.offline.simulate.pods import Arrival
from tests.support import objects
from tests.support.sim import START

# In 295, an admission within its own quota gives a waiting job a new victim.
SEEDS = sorted({*range(int(os.environ.get("KWOTA_SEEDS", "30"))), 295})
QUEUES, COHORTS = "abc", {"root": "", "left": "root"}
LAST_ARRIVAL = 25


def random_queue(pick, name, flavors):
    cohort = pick.choice([*COHORTS, *COHORTS, ""])

    def limits():
        nominal = pick.randint(1, 6)
        caps = {"borrow": pick.randint(0, 4), "lend": pick.randint(0, nominal)}
        return {"nominal": nominal} | {word: n for word, n in caps.items() if cohort and pick.random() < 0.2}

    reclaim = pick.choice(["Never", "LowerPriority", "Any"])
    policies = {"kwota/backfill": "true", "kwota/min-runtime": f"{pick.randint(5, 60)}s"}
    return objects.cluster_queue(
        name,
        {flavor: {"cpu": limits(), "gpu": limits()} for flavor in flavors},
        cohort,
        metadata={"annotations": {key: value for key, value in policies.items() if pick.random() < 0.3}},
        queueingStrategy=pick.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
        preemption={
            "withinClusterQueue": pick.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {
                "policy": pick.choice(["Never", "Never" if reclaim == "Never" else "LowerPriority"])
            },
        },
    )


def random_arrival(pick, name):
    at, limit = START + timedelta(seconds=pick.randint(0, LAST_ARRIVAL)), 10 * pick.randint(1, 9) + pick.choice([0, 3])
    pods = pick.choice([1, 1, 1, 3])
    requests = {"cpu": pick.randint(1, 4 // pods), "gpu": pick.randint(0, 3 // pods)}
    pod_sets = [objects.pod_set(requests, pods, minCount=pick.choice([None, 1]))]
    queue, priority = pick.choice(QUEUES), pick.randint(0, 3)
    workload = objects.workload(name, queue, at, pod_sets, priority, maximumExecutionTimeSeconds=limit)
    return Arrival(name, at, workload, timedelta(seconds=limit))


def played(seed):
    """What was stored at each instant from the last arrival on, and what came of each job."""
    pick = random.Random(seed)
    fair = FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))
    readiness = pick.choice([None, WaitForPodsReady(), WaitForPodsReady(block_admission=True)])
    config = Configuration(fair_sharing=pick.choice([None, fair]), wait_for_pods_ready=readiness)
    flavors = ["default", "spot"][: pick.randint(1, 2)]
    setup = [*map(objects.flavor, flavors), *(objects.cohort(name, parent=up) for name, up in COHORTS.items())]
    setup += [*(random_queue(pick, name, flavors) for name in QUEUES), *map(objects.local_queue, QUEUES)]
    arrivals = sorted((random_arrival(pick, f"job-{n}") for n in range(16)), key=lambda arrival: arrival.at)
    playback, states = Playback(config, setup, START), []
    settle = playback.player.settle

    def settle_and_look(now, arrived=()):
        settle(now, arrived)
        if now >= arrivals[-1].at:
            states.append(ClusterState(config, [*setup, *(job.workload for job in playback.player.jobs)], now))

    playback.player.settle = settle_and_look
    return states, {f"default/{job.name}": job for job in playback.play(arrivals).jobs}


def waiting_in(state):
    return [obj.key for obj in state.objects if obj.kind == "Workload" and not obj.status.admission]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_estimate_is_the_real_start_and_every_cause_is_specific(seed):
    states, jobs = played(seed)
    assert waiting_in(states[0])
    for state in states[:4:3]:
        elapsed = (state.now - START).total_seconds()
        for answer in Inquiry(state).explain(waiting_in(state), seconds=math.inf):
            starts = (START + timedelta(seconds=run.start) for run in jobs[answer.job].runs if run.start > elapsed)
            assert answer.estimate.start == next(starts, None), f"{answer.job}, asked after {elapsed} s"
            assert answer.cause.code not in ("NoFit", "ControllerBehind")
            assert answer.cause.remedies
