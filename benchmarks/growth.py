"""Grows each dimension tenfold under each policy, in CPU time: python -m benchmarks.growth [DIMENSION...]

Each row has a start, a finish, a preempting arrival and a quota edit at the larger size, with their growth. The last
column is the longest that the engine went without a chance to pause.
"""

import gc
import sys
import time
from dataclasses import dataclass, replace
from datetime import timedelta

from benchmarks.engine import FAIR, START
from kwota.api.cluster import Namespace
from kwota.api.config import AdmissionFairSharingConfig, Configuration
from kwota.api.reports import JobFinished, JobStopped
from kwota.api.workload import ADMITTED, EVICTED, FINISHED
from kwota.engine.core import Engine
from kwota.engine.messages import Deleted, Observed, Save, Saved
from tests.support import objects, racks

HOUR = timedelta(hours=1)
BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
POLICIES = {  # the Configuration, and each queue's annotations and spec
    "none": ({}, {}, {}),
    "fair sharing": ({"fair_sharing": FAIR}, {}, {}),
    "backfill": ({}, {"kwota/backfill": "true"}, {}),
    "min-runtime": ({}, {"kwota/min-runtime": "10m"}, {}),
    "by usage": (
        {"admission_fair_sharing": AdmissionFairSharingConfig(usage_half_life_time=HOUR, usage_sampling_interval=HOUR)},
        {},
        BY_USAGE,
    ),
}


@dataclass(frozen=True)
class Shape:
    """Every queue is full, and has as many waiting again."""

    queues: int = 4
    depth: int = 1
    flavors: int = 1
    resources: int = 1
    namespaces: int = 1
    local_queues: int = 1
    pod_sets: int = 1
    nodes: int = 0
    running: int = 4  # in each queue and flavor


DIMENSIONS = {
    "queues": (Shape(), 50),
    "depth": (Shape(), 3),
    "flavors": (Shape(), 4),
    "resources": (Shape(), 6),
    "namespaces": (Shape(running=500), 50),
    "local_queues": (Shape(running=500), 50),
    "pod_sets": (Shape(), 1),
    "nodes": (Shape(), 500),
    "running": (Shape(), 250),
}


class Cluster:
    def __init__(self, shape, policy):
        self.shape, (config, self.annotations, self.spec) = shape, POLICIES[policy]
        self.engine, self.now = Engine(Configuration(wait_for_pods_ready=None, **config)), START
        self.resources = ["cpu", *(f"example.com/r{i}" for i in range(1, shape.resources))]
        self.longest = self.last_pause = 0.0

    def queue(self, q, more=0):
        shape = self.shape
        amounts = dict.fromkeys(self.resources, (shape.running + more) * shape.pod_sets)
        quota = {f"f{i}": amounts for i in range(shape.flavors)}
        preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
        metadata, cohort = {"annotations": self.annotations}, f"c{q % shape.depth}"
        return objects.cluster_queue(f"q{q}", quota, cohort, metadata, preemption=preemption, **self.spec)

    def job(self, q, i, priority=0):
        shape, requests = self.shape, dict.fromkeys(self.resources, 1)
        pod_sets = [objects.pod_set(requests, name=f"p{n}") for n in range(shape.pod_sets)]
        name, queue, namespace = f"w{q}-{i}", f"q{q}-{i % shape.local_queues}", f"n{i % shape.namespaces}"
        limit = {"maximumExecutionTimeSeconds": 3600 + i}
        return objects.workload(name, queue, self.now, pod_sets, priority, namespace, **limit)

    def everything(self):
        shape = self.shape
        yield from (objects.cohort(f"c{i}", parent=f"c{i - 1}" if i else "") for i in range(shape.depth))
        yield from ((racks.racked_flavor if shape.nodes else objects.flavor)(f"f{i}") for i in range(shape.flavors))
        yield from (racks.node(f"b{i // 500}/r{i // 25}/n{i}", 8) for i in range(shape.nodes))
        yield racks.topology()
        yield from (objects.build(Namespace, f"n{i}") for i in range(shape.namespaces))
        for q in range(shape.queues):
            yield self.queue(q)
            for n in range(shape.namespaces):
                yield from (objects.local_queue(f"q{q}-{i}", f"q{q}", f"n{n}") for i in range(shape.local_queues))
            yield from (self.job(q, i) for i in range(2 * shape.running * shape.flavors))

    def timed(self, events):
        """Milliseconds, and the Workloads that were admitted."""
        events, admitted, began = list(events), [], time.process_time()
        self.now += timedelta(seconds=1)
        while events:
            self.last_pause = time.process_time()
            decisions, events = self.engine.step(self.now, events, self.note_pause), []
            for saved in (decision.workload for decision in decisions if isinstance(decision, Save)):
                events.append(Saved(saved))
                if saved.holds(FINISHED):
                    events.append(Deleted(saved))
                elif saved.holds(ADMITTED):
                    events += [JobStopped(saved.key)] * saved.holds(EVICTED)
                    admitted.append(saved)
        return (time.process_time() - began) * 1000, admitted

    def note_pause(self):
        now = time.process_time()
        self.longest, self.last_pause = max(self.longest, now - self.last_pause), now
        return True

    def measure(self):
        start, running = self.timed(map(Observed, self.everything()))
        finish, _ = self.timed([JobFinished(running[0].key, "Succeeded", "")])
        arrival, _ = self.timed([Observed(self.job(1, 10**6, priority=9))])
        edit, _ = self.timed([Observed(self.queue(2, more=1))])
        return start, finish, arrival, edit


def main(dimensions):
    gc.disable()  # when to collect is the driver's business
    print(f"{'':34}" + "".join(f"{title:>17}" for title in ("start", "finish", "arrival", "edit")) + "  unpaused")
    for dimension in dimensions:
        base, small = DIMENSIONS[dimension]
        for policy in POLICIES:
            before = Cluster(replace(base, **{dimension: small}), policy).measure()
            large = Cluster(replace(base, **{dimension: 10 * small}), policy)
            cells = "".join(f"{ms:8.1f} ms {ms / was:4.0f}x" for was, ms in zip(before, large.measure(), strict=True))
            print(f"{f'{10 * small} {dimension}':20}{policy:14}{cells}{large.longest * 1000:7.0f} ms", flush=True)
            gc.collect()


if __name__ == "__main__":
    main(sys.argv[1:] or DIMENSIONS)
