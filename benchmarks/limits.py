"""What limits add to a submission and a finish, in CPU time: python -m benchmarks.limits [WAITING]

The jobs of 1,000 users wait in one queue, once with no policy and once with most of them held by a limit. It fails if
either costs more than twice as much under the limit.
"""

import gc
import random
import statistics
import sys
import time
from collections import deque
from itertools import count, product

from benchmarks.engine import START, settle
from kwota.api.config import Configuration
from kwota.api.reports import JobFinished
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, FINISHED
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, RefreshReasons
from tests.support import objects

USERS, LOCAL_QUEUES, ROUNDS, MOST_RATIO = 1000, 10, 2000, 2
EIGHT_EACH = {"per": "User", "resources": {"gpu": 8}}
# The sizes of jobs, the queue's quota and strategy, and its limits.
LOADS = {
    "three limits": (
        [1, 2, 4, 8],
        7500,
        "BestEffortFIFO",
        [EIGHT_EACH, {"per": "LocalQueue", "resources": {"gpu": 760}}, {"per": "ClusterQueue", "jobs": 5000}],
    ),
    "mixed sizes, strict": ([1, 2, 4, 8], 7500, "StrictFIFO", [EIGHT_EACH]),
    "mixed sizes": ([1, 2, 4, 8], 7500, "BestEffortFIFO", [EIGHT_EACH]),
    "one job each": ([1], 900, "BestEffortFIFO", [{"per": "User", "jobs": 1}]),
}


class Backlog:
    """Each round one job is submitted, and the one that has run longest finishes."""

    def __init__(self, load, waiting, is_limited):
        self.sizes, quota, strategy, limits = LOADS[load]
        self.serial, self.random, self.engine = count(), random.Random(1), Engine(Configuration())
        self.running, self.submissions, self.finishes = deque(), [], []
        setup = [
            objects.flavor("default"),
            objects.cluster_queue("q", {"default": {"gpu": quota}}, queueingStrategy=strategy),
            *(objects.local_queue(f"team-{n}", "q") for n in range(LOCAL_QUEUES)),
            *([objects.queue_policy("q", limits=limits)] if is_limited else ()),
        ]
        self.play(map(Observed, setup))
        self.play([self.arrival() for _ in range(waiting)])
        self.play([self.arrival() for _ in self.running])

    def arrival(self):
        user, pod_set = self.random.randrange(USERS), objects.pod_set({"gpu": self.random.choice(self.sizes)})
        fields = {"metadata": {"annotations": {USER: f"user-{user}"}}}
        fields["maximumExecutionTimeSeconds"] = self.random.randrange(3600, 86400)
        return Observed(
            objects.workload(f"w{next(self.serial)}", f"team-{user % LOCAL_QUEUES}", START, [pod_set], **fields)
        )

    def play(self, events):
        saved = settle(self.engine, START, events)
        self.running.extend(each.key for each in saved if each.holds(ADMITTED) and not each.holds(FINISHED))

    def measure(self):
        for event, samples in (
            (self.arrival(), self.submissions),
            (JobFinished(self.running.popleft(), "Succeeded", ""), self.finishes),
        ):
            began = time.process_time()
            self.play([event])
            samples.append(time.process_time() - began)

    def share_held(self):
        self.play([RefreshReasons(sys.maxsize)])
        by_blocker = self.engine.pending_by_blocker("q")
        return by_blocker.get("AtLimit", 0) / sum(by_blocker.values())


def worst_ratio(load, waiting):
    """Of means, so that rare slow steps count. The collector is left out, since its pauses would fall on either."""
    gc.disable()
    free, limited = Backlog(load, waiting, is_limited=False), Backlog(load, waiting, is_limited=True)
    for _, backlog in product(range(ROUNDS), (free, limited)):  # in turns, so that both meet the same noise
        backlog.measure()
    ratios = []
    for what in ("submissions", "finishes"):
        without, under = (statistics.mean(getattr(backlog, what)) * 1e6 for backlog in (free, limited))
        ratios.append(under / without)
        print(f"{load} {what}: {without:.0f} µs with no policy, {under:.0f} µs with it ({ratios[-1]:.2f}x)")
    print(f"{load}: {limited.share_held():.0%} of {waiting:,} are held", flush=True)
    del free, limited
    gc.collect()
    return max(ratios)


if __name__ == "__main__":
    waiting = int(sys.argv[1]) if sys.argv[1:] else 100_000
    sys.exit(max([worst_ratio(load, waiting) for load in LOADS]) > MOST_RATIO)
