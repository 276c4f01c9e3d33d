"""A quick share of the seeds of `python -m tests.cluster --fleet`, and proof that its judge can fail."""

import pytest

from kwota.checks.multikueue import on_worker
from kwota.checks.multikueue.facts import FleetFacts
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job_pods import JobPodIndex
from tests.cluster.fleet import links, runner
from tests.cluster.fleet.setups import FleetSetup
from tests.cluster.fleet.simulation import FleetSimulation
from tests.cluster.simulation import verdict
from tests.support import objects

# A change to what the simulation draws at random gives these seeds other stories.
ONCE_FAILED = {
    43: "a worker's retention deletes the slice that a growth has just replaced",
    180: "the manager has quota only for the second group of a set",
    246: "a member of a group is deleted on the manager as it ends on the worker",
    656: "a stranger's Workload takes the name of an offer",
    888: "a group ends on the worker while the manager has a new member for it",
    3293: "a set's second group starts on its worker before that is chosen for it",
}


@pytest.mark.parametrize("seed", sorted({*range(30), *ONCE_FAILED}))
def test_the_fleets_promises_hold_whatever_happens(seed):
    FleetSimulation(seed).run()


def copy_before_the_choice(job, worker):
    offers = ((each, job.offer_of(each, worker)) for each in job.workloads)
    admitted = (pair for pair in offers if pair[1] and on_worker.is_admitted(pair[1]) and not job.home)
    early = [write for pair in admitted for write in on_worker._new_copies(job, job.kind, *pair, worker)]
    return early or on_worker.worker_writes(job, worker)


def without_a_policy(setup):
    return objects.queue_policy("q")


def never_deletes_a_stale_copy(job, worker):
    return [] if job.home not in (None, worker) and job.copies_on(worker) else on_worker.worker_writes(job, worker)


# For each promise: a seed at which to begin the search, and what to break.
BREAKS = {
    "a job runs twice": (5, runner, "worker_writes", copy_before_the_choice),
    "a job runs again": (19, FleetJob, "speaks_for_its_original", lambda job, worker, copy: False),
    "a stale copy runs on": (63, runner, "worker_writes", never_deletes_a_stale_copy),
    "a job is evicted needlessly": (2, FleetFacts, "lost_at", FleetFacts.unreachable_since),
    "a pod runs uncharged on the manager": (0, ClusterFacts, "is_on_a_worker", lambda facts, workload: False),
    "admitted beyond quota on a worker": (42, JobPodIndex, "of", lambda index, workload: []),
    "admitted beyond a limit": (2, FleetSetup, "policy", without_a_policy),
    "admitted beyond a budget": (10, FleetSetup, "policy", without_a_policy),
    "something foreign is touched": (
        1,
        links,
        "is_ours",
        lambda obj: not isinstance(obj, dict) or "labels" in obj["metadata"],
    ),
    "a job is stranded": (0, ManagerSteps, "_first_to_admit", lambda steps, workload, allowed: None),
    "a copy is left": (14, FleetFacts, "orphans_of", lambda facts, job: []),
}


@pytest.mark.parametrize("promise", BREAKS)
def test_the_judge_notices(promise, monkeypatch):
    first, *broken = BREAKS[promise]
    monkeypatch.setattr(*broken)
    assert any(verdict(seed, FleetSimulation) == promise for seed in range(first, first + 500))
