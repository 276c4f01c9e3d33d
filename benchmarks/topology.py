"""Topology-aware scheduling through Engine.step, in CPU time: python -m benchmarks.topology"""

import gc
import json
import random
import statistics
import time
import tracemalloc
from itertools import count, islice

import msgspec

from benchmarks.engine import START, settle
from kwota.api.config import Configuration
from kwota.api.reports import JobFinished
from kwota.api.topology import HOSTNAME
from kwota.api.workload import ADMITTED, EVICTED
from kwota.controller.topology.slimming import slim_node, slim_pod
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, PodChanged
from tests.support import objects, racks

NODES, PODS, SAMPLES, GPU = 5000, 64, 30, "example.com/gpu"
NOT_SPOT = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}]}
PICKY = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": NOT_SPOT}}}
REQUESTS = {
    "required rack": {"required": "rack"},
    "preferred host": {"preferred": HOSTNAME},
    "unconstrained": {"unconstrained": True},
    "two layers of slices": {"required": "block", **racks.slices(("rack", 16), (HOSTNAME, 4))},
    "required rack, with a leader": {"required": "rack", "podSetGroupName": "g"},
}


def place(i):
    return f"b{i // 500}/r{i // 25}/n{i}"


class Cluster:
    """10 blocks of 20 racks of 25 nodes with 8 GPUs each, unevenly filled by pods that no queue manages."""

    def __init__(self, filled):
        self.engine, self.serial, pick = Engine(Configuration()), count(), random.Random(1)
        quota = {"racked": {"cpu": "1M", "memory": "1Pi", GPU: "1M"}}
        setup = [
            racks.topology(),
            racks.racked_flavor(),
            objects.cluster_queue("q", quota, preemption={"withinClusterQueue": "LowerPriority"}),
            objects.local_queue("q"),
            *(racks.node(place(i), 96, allocatable={"memory": "1Ti", GPU: 8}) for i in range(NODES)),
        ]
        strangers = [PodChanged(None, racks.stranger(f"n{i}", pick.randint(1, filled))) for i in range(NODES)]
        self.play([*map(Observed, setup), *strangers])

    def play(self, events):
        return list(settle(self.engine, START, events))

    def job(self, request, megabytes=1000, priority=0):
        requests = {"cpu": 8, "memory": f"{megabytes}M", GPU: 1}
        pod_sets = [objects.pod_set(requests, PODS, PICKY, topologyRequest=request)]
        if "podSetGroupName" in request:
            pod_sets.append(objects.pod_set({"cpu": 1}, name="leader", topologyRequest=request))
        return Observed(objects.workload(f"w{next(self.serial)}", "q", START, pod_sets, priority))

    def milliseconds(self, event):
        began = time.process_time()
        saved = self.play([event])
        elapsed = time.process_time() - began
        assert any(w.holds(ADMITTED) and w.key == event.obj.key for w in saved)
        return elapsed * 1000, saved


def placing():
    cluster, sizes = Cluster(filled=80), count(1000)
    gc.collect()
    gc.freeze()  # as the controller does once it has loaded the cluster
    gc.set_threshold(20_000, 20, 20)
    for name, request in REQUESTS.items():
        shapes = list(islice(sizes, SAMPLES))
        fresh = [cluster.milliseconds(cluster.job(request, size))[0] for size in shapes]
        known = [cluster.milliseconds(cluster.job(request, size))[0] for size in shapes]
        cluster.play([JobFinished(each.workload.key, "Succeeded", "") for each in cluster.engine.inspector.workloads()])
        print(
            f"{name}: {statistics.median(known):.1f} ms for a known pod shape; "
            f"{statistics.median(fresh):.1f} ms, at most {max(fresh):.1f}, for a new one"
        )


def preempting():
    cluster = Cluster(filled=1)
    cluster.play([cluster.job({"required": "rack"}) for _ in range(600)])
    samples = [cluster.milliseconds(cluster.job({"required": "rack"}, priority=1)) for _ in range(SAMPLES)]
    victims = {len({w.key for w in saved if w.holds(EVICTED)}) for _, saved in samples}
    print(f"preempting {victims} of 600 jobs: {statistics.median(ms for ms, _ in samples):.1f} ms")


def backlog():
    cluster = Cluster(filled=80)
    jobs = [cluster.job({"required": HOSTNAME}, 1000 + i % 50) for i in range(5000)]
    began = time.process_time()
    cluster.play(jobs)
    print(f"5,000 jobs of 50 shapes that fit nowhere, at once: {time.process_time() - began:.1f} s")


def bytes_each(build, many):
    gc.collect()
    tracemalloc.start()
    kept = build()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    return size / many


def memory():
    def nodes(pool):
        engine, selectors = Engine(Configuration()), [frozenset({("pool", "main")})]
        engine.step(START, map(Observed, [racks.topology(), racks.racked_flavor()]))
        for i in range(NODES):
            labels = {f"example.com/label-{n}": "value" for n in range(25)} | {"pool": pool}
            document = msgspec.json.encode(racks.node(place(i), 96, labels=labels, allocatable={"memory": "1Ti"}))
            engine.step(START, [Observed(slim_node(selectors, document))])
        return engine

    def pods(variables):
        container = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
        container["env"] = [{"name": f"V{n}", "value": "x" * 80} for n in range(variables)]
        specs = ({"nodeName": f"n{i % 500}", "containers": [container]} for i in range(NODES))
        return [slim_pod(json.dumps({"metadata": {"name": "p"}, "spec": spec}).encode()) for spec in specs]

    for pool, which in (("main", "selected"), ("other", "other")):
        print(f"each {which} node: {bytes_each(lambda pool=pool: nodes(pool), NODES):.0f} bytes")
    for variables in (0, 100):
        print(f"each pod with {variables} variables: {bytes_each(lambda n=variables: pods(n), NODES):.0f} bytes")


if __name__ == "__main__":
    placing()
    preempting()
    backlog()
    memory()
