"""What a MultiKueue manager's rules cost for one Job, beside backlogs of each sort. No API server is involved.

    python -m benchmarks.fleet_backlog

A Job is submitted, offered to every worker, copied to the first, and deleted. The time is that of the engine, the job
life cycle and MultiKueue's rules, and of workers that answer at once. An outage is the loss and return of the last
worker, which runs nothing. The cases take turns, round by round, and the median round counts.
"""

import argparse
import gc
import itertools
import statistics
import sys
import time

import msgspec

from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.unstructured import patched
from kwota.checks.multikueue.activity import CONNECTED, Activity
from kwota.checks.multikueue.facts import FleetFacts
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import dispatched_kinds
from kwota.checks.multikueue.notes import NoteSteps
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.checks.multikueue.on_worker import CreateOnWorker, worker_writes
from kwota.controller.compact import compact_workload
from kwota.jobs import webhooks
from kwota.jobs.framework.stored import JobKey, Stored
from kwota.offline.memory.cluster import InMemoryCluster
from tests.jobs.world import job
from tests.support import objects
from tests.support.fleet import CHECKS, dispatching_check
from tests.support.sim import Sim

ROUNDS, JOBS, TARGET = 15, 20, 1.2
STATES = "waiting", "offered", "running"  # for the manager's quota; to full workers; on a worker
DOWN = Activity(False, "ClientConnectionFailed", "no answer")

_TRUE = {"status": "True", "reason": "Admitted", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
_ADMITTED = {
    "admission": {"clusterQueue": "running", "podSetAssignments": []},
    "conditions": [{"type": kind, **_TRUE} for kind in ("QuotaReserved", "Admitted")],
}


class ManagerInMemory(InMemoryCluster):
    """It asks the rules about the jobs that the facts name, as the controller does. Each state has a queue."""

    def __init__(self, workers):
        sim, check = Sim(), dispatching_check()
        sim.apply(check)
        for state in STATES:
            sim.queue(state, cpu=1 if state == "waiting" else 10**6, spec={"admissionChecksStrategy": CHECKS})
        super().__init__(sim.driver)
        self.facts.dispatches, self._numbers = True, itertools.count()
        self.workers = [f"w{number}" for number in range(workers)]
        configs = {"fleet": objects.build(MultiKueueConfig, "fleet", spec={"clusters": self.workers})}
        clusters = {name: objects.build(MultiKueueCluster, name) for name in self.workers}
        kinds = dispatched_kinds(sim.config)
        [self._kind] = kinds.values()
        self.fleet = FleetFacts(sim.config, kinds, {"fleet": check}, configs, clusters, sim.driver.workloads, sim.now)
        self.fleet.connected.update(self.workers)
        self._marks, self._originals, self._remote = {}, {}, {}
        sim.driver.watch(lambda before, after, urgent: self._concern(self.fleet.note_workload(before, after)))

    def store(self, doc):
        super().store(doc)
        uid = doc["metadata"]["uid"]
        before, after = self._originals.pop(uid, None), Stored.of(doc) if uid in self.docs else None
        if after:
            self._originals[uid] = after
        self._concern(self.fleet.note_original(self._kind, before, after))

    def submit(self, state):
        name, config = f"job-{next(self._numbers)}", self.driver.config
        identity = {"namespace": "default", "uid": name, "creationTimestamp": self.driver.now.isoformat()}
        doc = webhooks.left_to_multikueue(job(name, cpu=2, queue=state, **identity), config)
        self.store(webhooks.mutate(doc, None, config, False, []))
        self.come_to_rest()
        assert ((self.workers[0], self._kind, f"default/{name}") in self._remote) == (state == "running")
        return name

    def one_job(self):
        remote, name = len(self._remote), self.submit("running")
        self.delete(name)
        self.come_to_rest()
        for workload in self.fleet.workloads_of(JobKey(self._kind.sort, f"default/{name}")):
            self.driver.delete(workload)  # as Kubernetes' garbage collector would
        self.come_to_rest()
        assert len(self._remote) == remote

    def one_outage(self):
        for activity in (DOWN, CONNECTED):
            self._concern(self.fleet.note_activity(self.workers[-1], activity, self.driver.now))
            self.come_to_rest()

    def come_to_rest(self):
        self.settle()
        while self._marks:
            marks, self._marks = self._marks, {}
            for key, worker in marks:
                view = FleetJob(key, self.fleet, self.driver.now)
                for write in worker_writes(view, worker) if worker else ():
                    self._perform(worker, write)
                for report in () if worker else ManagerSteps(view).reports:
                    self.driver.send(report)
                assert worker or not NoteSteps(view).writes
            self.settle()

    def _concern(self, jobs):
        for key in jobs:
            self._marks |= {(key, worker): None for worker in (None, *self.fleet.workers_concerned(key))}

    def _perform(self, worker, write):
        before, after = self._remote.pop((worker, write.kind, write.key), None), None
        if isinstance(write, CreateOnWorker):
            doc = patched(write.manifest, {"metadata": {"uid": write.key, "resourceVersion": "1"}})
            if doc["spec"].get("queueName") == "running":
                doc["status"] = _ADMITTED
            after = Stored.of(doc) if write.kind else compact_workload(msgspec.json.encode(doc))
            self._remote[worker, write.kind, write.key] = after
        if write.kind:
            self._concern(self.fleet.note_copy(worker, write.kind, before, after))
        else:
            jobs = self.fleet.note_offer(worker, before, after)
            self._marks |= {(key, each): None for key in jobs for each in (None, worker)}


def milliseconds(work, times):
    began = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - began) * 1000 / times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10000])
    sizes = parser.parse_args().sizes
    gc.disable()  # the controller freezes what survives
    cases = [(2, 0, ""), *((2, size, state) for state in STATES for size in sizes), (20, 0, "")]
    managers = [ManagerInMemory(workers) for workers, _, _ in cases]
    for manager, (_, size, state) in zip(managers, cases, strict=True):
        for _ in range(size):
            manager.submit(state)
    rounds = [[milliseconds(manager.one_job, JOBS) for manager in managers] for _ in range(ROUNDS)]
    costs = [statistics.median(each) for each in zip(*rounds, strict=True)]
    print("workers  backlog           ms for a Job  ms for an outage")
    for (workers, size, state), manager, cost in zip(cases, managers, costs, strict=True):
        print(f"{workers:7} {size:8} {state:8} {cost:13.2f} {milliseconds(manager.one_outage, 1):17.1f}")
    if max(costs[:-1]) > TARGET * costs[0]:
        sys.exit(f"the target is that no backlog costs a Job more than {TARGET} times as much")


if __name__ == "__main__":
    main()
