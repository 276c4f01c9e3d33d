"""Random windows over one queue, second by second against a plain model, and over nested cohorts."""

import random
from dataclasses import dataclass
from math import inf

import pytest

from kwota.api.workload import EVICTED
from kwota.engine.policies.windows import Windows
from tests.support import objects
from tests.support.seeds import a_quarter_quick
from tests.support.sim import Sim
from tests.support.windows import at, limit, window

QUOTA, LAST_SECOND = 8, 90
BACKFILL = {"kwota/backfill": "true"}
OUT_OF_TIME = "DeactivatedDueToMaximumExecutionTimeExceeded"


@dataclass
class Job:
    name: str
    cpu: int
    priority: int
    seconds: int | None  # of its limit that are left
    start: int | None = None

    def end(self, now):
        return inf if self.seconds is None else (now if self.start is None else self.start) + self.seconds


class Model:
    def __init__(self, windows):
        self.windows, self.jobs, self.running = windows, [], []

    def quota(self, second):
        return next((cpu for opens, closes, cpu in self.windows if opens <= second < closes), QUOTA)

    def play(self, now):
        self.jobs = [job for job in self.jobs if job.start is None or job.end(now) > now]
        self.running = [job for job in self.running if job in self.jobs]
        self.evict(now)
        while job := self.next_to_start(now):
            job.start = now
            self.running.append(job)

    def evict(self, now):
        excess, victims = sum(job.cpu for job in self.running) - self.quota(now), []
        for job in sorted(self.running, key=lambda job: (job.priority, -job.start, -self.jobs.index(job))):
            if excess > 0:
                victims.append(job)
                excess -= job.cpu
        for job in reversed(victims):
            if excess + job.cpu <= 0:
                excess += job.cpu
            else:
                job.seconds, job.start = job.seconds and job.end(now) - now, None
                self.running.remove(job)

    def next_to_start(self, now):
        free = self.quota(now) - sum(job.cpu for job in self.running)
        for job in sorted((job for job in self.jobs if job.start is None), key=lambda job: -job.priority):
            if job.cpu <= free and not self.is_held(job, now):
                return job
        return None

    def is_held(self, job, now):
        for opens, _, cpu in self.windows:
            if cpu < QUOTA and now < opens < job.end(now) < inf:
                staying = sum(other.cpu for other in self.running if other.end(now) > opens)
                if job.cpu + staying > cpu:
                    return True
        return False


def random_windows(pick, most):
    edges = sorted(pick.sample(range(5, LAST_SECOND - 10), 6))
    return [(opens, closes, pick.randint(0, most)) for opens, closes in zip(edges[::2], edges[1::2], strict=True)]


def as_spec(windows):
    return [window(opens, closes, f"at-{opens}", cpu=cpu) for opens, closes, cpu in windows]


@pytest.mark.parametrize("seed", a_quarter_quick(range(16)))
def test_the_same_jobs_run_at_every_second_as_in_a_plain_model(seed):
    pick, sim = random.Random(seed), Sim(prompt=True)
    model = Model(random_windows(pick, 12))
    sim.queue("q", cpu=QUOTA)
    sim.policy("q", windows=as_spec(model.windows))
    for now in range(1, LAST_SECOND):
        sim.now = at(now)
        ending = [job for job in model.running if job.end(now) == now or pick.random() < 0.05]
        for job in ending:
            model.jobs.remove(job)
            sim.driver.delete(sim[job.name])
        if pick.random() < 0.1:
            sim.store_statuses()
            sim.restart()
        sim.settle()
        model.play(now)
        if pick.random() < 0.4:
            job = Job(f"job-{now:02}", pick.randint(1, 6), pick.randint(0, 1), pick.choice([None, *range(2, 40, 5)]))
            model.jobs.append(job)
            pod_sets = [objects.pod_set({"cpu": job.cpu})]
            sim.apply(objects.workload(job.name, "q", sim.now, pod_sets, job.priority, **limit(job.seconds)))
            model.play(now)
        assert sim.running() == {job.name for job in model.running}, now


@pytest.mark.parametrize("seed", a_quarter_quick(range(8)))
def test_windows_that_all_queues_know_of_evict_no_job_that_has_a_limit(seed):
    pick, sim = random.Random(seed), Sim(prompt=True)
    sim.apply(objects.cohort("left", parent="lab"), objects.cohort("right", parent="lab"))
    times = random_windows(pick, 0)
    for name in "abc":
        quota = {"nominal": 4, "borrow": pick.choice([None, 2]), "lend": pick.choice([None, 1, 3])}
        order = pick.choice([{}, {"queueingStrategy": "StrictFIFO"}, {"metadata": {"annotations": BACKFILL}}])
        sim.queue(name, cohort=pick.choice(["left", "right"]), cpu=quota, within="LowerPriority", spec=order)
        sim.policy(name, windows=as_spec((opens, closes, pick.randint(0, 3)) for opens, closes, _ in times))
    told = []
    for index in range(25):
        spec = limit(pick.randint(2, 40))
        told += sim.submit(f"job-{index}", pick.choice("abc"), pick.randint(0, 2), spec=spec, cpu=pick.randint(1, 4))
        told += sim.advance(pick.randint(0, 4)) + (sim.restart() if pick.random() < 0.1 else [])
    told += sim.advance(1000)
    assert [line for line in told if line.endswith("QueuePolicy")] == []
    assert {each.condition(EVICTED).reason for each in sim.workloads()} == {OUT_OF_TIME}


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_the_end_of_a_job_costs_no_look_at_each_that_is_held(strategy, monkeypatch):
    sim, looks = Sim(), []
    sim.queue("q", cpu=100, spec={"queueingStrategy": strategy})
    sim.policy("q", windows=[window(1000, 2000, cpu=1)])
    sim.submit("long", "q", spec=limit(5000), cpu=1)
    sim.apply(*(sim.make(f"held-{n}", "q", spec=limit(5000 - n), cpu=1 + n % 7) for n in range(200)))
    conflict = Windows._conflict
    monkeypatch.setattr(Windows, "_conflict", lambda self, claim: looks.append(claim) or conflict(self, claim))
    assert sim.finish("long") == ["admit held-0"]
    assert len(looks) < 50
