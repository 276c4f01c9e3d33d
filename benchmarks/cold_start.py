"""A controller's first step, without I/O: python -m benchmarks.cold_start [WORKLOADS]

Each Workload is a document of about 9 KB, as a Job with 70 variables gets, and no two templates are alike.
"""

import gc
import random
import sys
import time
import tracemalloc

import msgspec

from benchmarks.engine import START
from kwota.api.config import Configuration
from kwota.controller.compact import compact_workload
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, Save
from tests.support import objects

WORDS = [
    "data", "model", "train", "eval", "cache", "output", "seed", "batch",
    "rate", "layer", "token", "shard", "node", "rank", "path", "size",
]  # fmt: skip
MEASURED_FOR_MEMORY = 10_000


def document(number):
    pick, name = random.Random(number), f"sweep-{number}"
    env = [
        {"name": "_".join(pick.sample(WORDS, 3)).upper(), "value": f"/mnt/{'/'.join(pick.sample(WORDS, 5))}-{number}"}
        for _ in range(70)
    ]
    container = {"name": "main", "image": "trainer:1", "env": env, "resources": {"requests": {"cpu": "2"}}}
    uid = f"{pick.getrandbits(128):032x}"
    metadata = {
        "name": f"job-{name}-{uid[:5]}",
        "namespace": "default",
        "uid": uid[::-1],
        "resourceVersion": str(10**7 + number),
        "creationTimestamp": START,
        "labels": {"kueue.x-k8s.io/job-uid": uid},
        "finalizers": ["kueue.x-k8s.io/resource-in-use"],
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}],
        "managedFields": [{"manager": "kwota", "fieldsV1": {f"f:field{i}": {} for i in range(150)}}],
    }
    spec = {"queueName": "q", "priority": 0, "podSets": [{"template": {"spec": {"containers": [container]}}}]}
    return {"metadata": metadata, "spec": spec}


def setup():
    return [objects.flavor("f"), objects.cluster_queue("q", {"f": {"cpu": 1}}), objects.local_queue("q")]


def stored(count):
    """With the status that an earlier controller wrote, so that there is nothing left to write."""
    events = map(Observed, [*setup(), compact_workload(msgspec.json.encode(document(0)))])
    (save,) = (each for each in Engine(Configuration()).step(START, events) if isinstance(each, Save))
    return [msgspec.json.encode(document(number) | {"status": save.workload.status}) for number in range(count)]


def start(documents):
    began = time.process_time()
    cache = {workload.key: workload for workload in map(compact_workload, documents)}
    decoded, engine = time.process_time(), Engine(Configuration())
    assert not any(isinstance(each, Save) for each in engine.step(START, map(Observed, [*setup(), *cache.values()])))
    return (cache, engine), decoded - began, time.process_time() - decoded


if __name__ == "__main__":
    documents = stored(int(sys.argv[1]) if sys.argv[1:] else 100_000)
    gc.disable()  # as the controller does until it leads
    _, decoding, stepping = start(documents)
    print(f"{len(documents)} of {len(documents[0])} B: decoding {decoding:.1f} s, first step {stepping:.1f} s")
    few = documents[:MEASURED_FOR_MEMORY]
    tracemalloc.start()
    kept = start(few)
    print(f"{tracemalloc.get_traced_memory()[0] / len(few) / 1024:.2f} KiB for each")
