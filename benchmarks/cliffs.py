"""The cases in which a step's work could grow with the cluster, in CPU time: python -m benchmarks.cliffs [CASE...]

It uses only the released surface of the engine, so that it also runs on an earlier release.
"""

import gc
import random
import sys
import time
import tracemalloc
from datetime import timedelta

from msgspec.structs import replace

from benchmarks.engine import FAIR, START, job, settle
from kwota.api.cluster import Namespace
from kwota.api.config import Configuration
from kwota.api.reports import JobFinished, JobStopped
from kwota.api.workload import ADMITTED, EVICTED, FINISHED
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, PodChanged, Save, Saved
from tests.support import objects, racks

RECLAIMS, PREEMPTS = {"reclaimWithinCohort": "Any"}, {"withinClusterQueue": "LowerPriority"}


class Cluster:
    """An engine whose every decision is stored at once."""

    def __init__(self, setup, **config):
        self.engine, self.now = Engine(Configuration(wait_for_pods_ready=None, **config)), START
        self.running = _admitted(self.play(map(Observed, [objects.flavor("f"), *setup])))

    def play(self, events):
        self.now += timedelta(seconds=1)
        return list(settle(self.engine, self.now, events))

    def timed(self, events):
        """Milliseconds, and what was admitted."""
        events = list(events)
        gc.collect()
        began = time.process_time()
        saved = self.play(events)
        return (time.process_time() - began) * 1000, _admitted(saved)


def _admitted(saved):
    return [each for each in saved if each.holds(ADMITTED) and not each.holds(FINISHED) and not each.holds(EVICTED)]


def queue(name, cpu, cohort="", annotations=None, **spec):
    metadata = {"annotations": annotations or {}}
    return [objects.cluster_queue(name, {"f": {"cpu": cpu}}, cohort, metadata, **spec), objects.local_queue(name)]


def limited(workload, seconds):
    return replace(workload, spec=replace(workload.spec, maximum_execution_time_seconds=seconds))


def finish(workload):
    return JobFinished(workload.key, "Succeeded", "")


def fair_finish(queues=2000):
    """A quarter of the queues are idle, and the others have five jobs each."""
    setup = [obj for q in range(queues) for obj in queue(f"q{q}", 4, "all", preemption=RECLAIMS)]
    jobs = [job(f"w{q}-{i}", f"q{q}", START, 2) for i in range(5) for q in range(queues * 3 // 4)]
    cluster = Cluster(setup + jobs, fair_sharing=FAIR)
    times = sorted(cluster.timed([finish(each)])[0] for each in random.Random(1).sample(cluster.running, 5))
    print(f"one finish among {queues} fair-sharing queues that reclaim: {times[2]:.0f} ms, at worst {times[-1]:.0f}")


def many_fit(sizes=(1000, 10_000)):
    for count in sizes:
        times = {}
        for policy in ({}, {"kwota/min-runtime": "10m"}, {"kwota/backfill": "true"}):
            first, large = limited(job("first", "q", START, 1), 9000), job("large", "q", START, count + 1)
            cluster = Cluster([*queue("q", count + 1, annotations=policy, preemption=PREEMPTS), first])
            if "kwota/min-runtime" not in policy:
                cluster.play([Observed(large)])
            arrivals = [Observed(limited(job(f"w{i}", "q", cluster.now, 1), 60)) for i in range(count)]
            times[next(iter(policy), "no policy")], admitted = cluster.timed(arrivals)
            assert len(admitted) == count
        print(f"{count} jobs fit at once:", ", ".join(f"{name} {ms:.0f} ms" for name, ms in times.items()))


def edits(waiting=100_000):
    namespace = objects.build(Namespace, "default")
    cluster = Cluster([namespace, *queue("q", 10), *(job(f"w{i}", "q", START, 2) for i in range(waiting))])
    changes = {
        "an annotation": queue("q", 10, annotations={"note": "x"})[0],
        "a Namespace label": objects.build(Namespace, "default", metadata={"labels": {"note": "x"}}),
        "quota for 5 more": queue("q", 20)[0],
        "quota for 500 more": queue("q", 1020)[0],
    }
    for name, obj in changes.items():
        print(f"{name}, with {waiting} waiting: {cluster.timed([Observed(obj)])[0]:.1f} ms")


def victims(queues=100, each=10):
    setup = [obj for q in range(queues) for obj in queue(f"q{q}", 0, "all", preemption=RECLAIMS)]
    jobs = [job(f"w{q}-{i}", f"q{q}", START, 1) for q in range(queues) for i in range(each)]
    cluster = Cluster([*setup, *queue("owner", len(jobs), "all", preemption=RECLAIMS), *jobs], fair_sharing=FAIR)

    def store(events):
        saved = []
        while saves := [each.workload for each in cluster.engine.step(cluster.now, events) if isinstance(each, Save)]:
            saved, events = saved + saves, map(Saved, saves)
        return saved

    began = time.process_time()
    evicted = [each for each in store([Observed(job("large", "owner", START, len(jobs)))]) if each.holds(EVICTED)]
    assert len(_admitted([saved for each in evicted for saved in store([JobStopped(each.key)])])) == 1
    print(
        f"{len(evicted)} victims in {queues} fair-sharing queues stop one by one: {time.process_time() - began:.2f} s"
    )


def shapes(nodes=5000, count=200):
    """Shapes with more memory have less CPU, so that none rules out another. No rack has room for any."""
    quota, place = {"racked": {"cpu": "1M", "memory": "1Pi"}}, "b{0}/r{1}/n{2}".format
    setup = [racks.topology(), racks.racked_flavor(), objects.cluster_queue("q", quota), objects.local_queue("q")]
    machines = [racks.node(place(i // 500, i // 25, i), 96, allocatable={"memory": "1Ti"}) for i in range(nodes)]
    cluster = Cluster(setup + machines)
    filler = objects.pod_set({"cpu": 60}, nodes, topologyRequest={"unconstrained": True})
    assert _admitted(cluster.play([Observed(objects.workload("filler", "q", START, [filler]))]))
    requests = [{"cpu": f"{30_000 - 10 * i}m", "memory": f"{i + 1}Gi"} for i in range(count)]
    pod_sets = [objects.pod_set(each, 40, topologyRequest={"required": "rack"}) for each in requests]
    cluster.play(Observed(objects.workload(f"w{i}", "q", START, [each])) for i, each in enumerate(pod_sets))
    pod = racks.stranger("n7", 1)
    cluster.play([PodChanged(None, pod)])
    relabelled = racks.node(place(0, 1, 30), 96, allocatable={"memory": "1Ti"}, labels={"note": "x"})
    for name, event in (("a pod ends", PodChanged(pod, None)), ("a node changes", Observed(relabelled))):
        milliseconds, admitted = cluster.timed([event])
        assert not admitted
        print(f"{name}, with {nodes} nodes and {count} waiting shapes: {milliseconds:.0f} ms")


def time_limits(count=10_000):
    week = 7 * 86_400
    cluster = Cluster([*queue("q", 2), limited(job("long", "q", START, 1), week)])
    tracemalloc.start()
    for i in range(count):
        (running,) = _admitted(cluster.play([Observed(limited(job(f"w{i}", "q", cluster.now, 1), week))]))
        cluster.play([finish(running)])
    gc.collect()
    print(
        f"{count} deleted Workloads that had a time limit: {tracemalloc.get_traced_memory()[0] / 1024:.0f} KiB in all"
    )
    tracemalloc.stop()


CASES = {case.__name__: case for case in (fair_finish, many_fit, edits, victims, shapes, time_limits)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
