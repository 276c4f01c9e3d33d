"""The engine alone, in CPU time: python -m benchmarks.engine [large-scale] [depth]"""

import gc
import heapq
import random
import statistics
import sys
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from itertools import count, product

from kwota.api.cluster import Namespace
from kwota.api.config import Configuration, FairSharingConfig
from kwota.api.reports import JobFinished, JobStopped
from kwota.api.workload import ADMITTED, EVICTED, FINISHED
from kwota.engine.core import Engine
from kwota.engine.messages import Deleted, Observed, Save, Saved
from tests.support import objects

START = datetime(2026, 1, 1, tzinfo=UTC)
FAIR = FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))
# In each queue: how many, CPUs, priority, milliseconds long, milliseconds apart.
CLASSES = [(35, 1, 50, 150, 60), (11, 5, 100, 350, 300), (4, 20, 200, 700, 700)]


def settle(engine, now, events):
    """Stores every decision at once, stops evicted jobs at once, and yields each saved Workload."""
    while True:
        decisions, events = engine.step(now, events), []
        for saved in (decision.workload for decision in decisions if isinstance(decision, Save)):
            events.append(Saved(saved))
            if saved.holds(FINISHED):
                events.append(Deleted(saved))
            elif saved.status.admission and saved.holds(EVICTED):
                events.append(JobStopped(saved.key))
            yield saved
        if not events:
            return


def job(name, queue, created, cpu, priority=0, namespace="default"):
    return objects.workload(name, queue, created, [objects.pod_set({"cpu": cpu})], priority, namespace)


def large_scale(fair_sharing):
    """The shape of Kueue's large-scale test: 10 cohorts of 100 queues, and 50 jobs for each queue."""
    setup, timeline, serial, lengths = [objects.flavor("default")], [], count(), {}
    policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    for q in range(1000):
        quota = {"default": {"cpu": {"nominal": 20, "borrow": 100}}}
        setup += [
            objects.cluster_queue(f"q{q}", quota, f"c{q // 100}", preemption=policy),
            objects.local_queue(f"q{q}"),
        ]
        for many, cpu, priority, length, gap in CLASSES:
            lengths[priority] = timedelta(milliseconds=length)
            for i in range(many):
                at = START + timedelta(milliseconds=gap * (i + 1))
                timeline.append((at, next(serial), Observed(job(f"q{q}-{cpu}-{i}", f"q{q}", at, cpu, priority))))
    heapq.heapify(timeline)
    began, ends, finished, evictions = time.process_time(), {}, 0, 0
    engine = Engine(Configuration(fair_sharing=fair_sharing))
    engine.step(START, map(Observed, setup))
    while timeline:
        now, events = timeline[0][0], []
        while timeline and timeline[0][0] == now:
            event = heapq.heappop(timeline)[2]
            if isinstance(event, Observed) or (ends.get(event.workload) == now and ends.pop(event.workload)):
                events.append(event)
        for saved in settle(engine, now, events):
            if saved.holds(FINISHED):
                finished += 1
            elif saved.holds(ADMITTED) and saved.holds(EVICTED):
                evictions += 1
                del ends[saved.key]
            elif saved.holds(ADMITTED):
                ends[saved.key] = end = now + lengths[saved.spec.priority]
                heapq.heappush(timeline, (end, next(serial), JobFinished(saved.key, "Succeeded", "")))
    seconds = time.process_time() - began
    print(f"fair sharing {'on' if fair_sharing else 'off'}: {finished} jobs, {evictions} evictions, {seconds:.1f} s")


class Backlog:
    """One full queue. Every job asks for over half of it, so each finish admits exactly one."""

    def __init__(self, load, waiting):
        self.load, self.serial, self.random = load, count(), random.Random(1)
        self.engine = Engine(Configuration())
        selector = {"matchLabels": {"kubernetes.io/metadata.name": "default"}}
        policy = {"withinClusterQueue": "LowerPriority"}
        quota = {"default": {"cpu": 1000}}
        setup = [
            objects.flavor("default"),
            objects.cluster_queue("q", quota, namespaceSelector=selector, preemption=policy),
        ]
        for namespace in ("default", "outside"):
            setup += [objects.build(Namespace, namespace), objects.local_queue("q", namespace=namespace)]
        (self.running,) = self.play([*map(Observed, setup), self.arrival("default")])
        gc.collect()
        tracemalloc.start()
        self.play(self.arrival("outside" if load == "rejected" else "default") for _ in range(waiting))
        self.kib_each = tracemalloc.get_traced_memory()[0] / waiting / 1024
        tracemalloc.stop()
        self.submissions, self.finishes = [], []

    def arrival(self, namespace):
        millicores = self.random.randrange(500_001, 1_000_000) if self.load == "all-different" else 600_000
        return Observed(job(f"w{next(self.serial)}", "q", START, f"{millicores}m", namespace=namespace))

    def play(self, events):
        return [w for w in settle(self.engine, START, events) if w.holds(ADMITTED) and not w.holds(FINISHED)]

    def timed(self, event, samples):
        began = time.process_time()
        admitted = self.play([event])
        samples.append(time.process_time() - began)
        return admitted

    def measure(self):
        if self.load == "rejected":
            self.timed(self.arrival("outside"), self.submissions)
            self.play([self.arrival("default")])
        else:
            self.timed(self.arrival("default"), self.submissions)
        (self.running,) = self.timed(JobFinished(self.running.key, "Succeeded", ""), self.finishes)


def depth():
    for load in ("identical", "all-different", "rejected"):
        shallow, deep = Backlog(load, 10_000), Backlog(load, 100_000)
        for _, backlog in product(range(2000), (shallow, deep)):  # in turns, so that both meet the same noise
            backlog.measure()
        for what in ("submissions", "finishes"):
            few, many = (statistics.median(getattr(backlog, what)) * 1e6 for backlog in (shallow, deep))
            print(f"{load} {what}: {few:.0f} µs with 10,000 waiting, {many:.0f} µs with 100,000 ({many / few:.2f}x)")
        print(f"{load}: {deep.kib_each:.2f} KiB for each waiting workload")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["large-scale", "depth"]
    if "large-scale" in chosen:
        large_scale(None)
        large_scale(FAIR)
    if "depth" in chosen:
        depth()
