"""What a cluster event costs the pod scheduler with no gated pods and with 100,000. No API server is involved.

Each set-up has 200 nodes, 1,000 running pods and 5 pods that fit nowhere, each with a request of its own, so that
events do have hints to ask. The two take turns, round by round, and the median round counts.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime

from kwota.api.cluster import Node, NodeStatus
from kwota.api.devices import ResourceClaim
from kwota.api.events import Deleted, Observed
from kwota.api.meta import ObjectMeta
from kwota.api.pods import Container, Pod, PodSpec, Resources, SchedulingGate
from kwota.placement.messages import Event
from kwota.placement.queue import SubQueue
from kwota.placement.scheduler import Scheduler

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NODES, RUNNING, REFUSED = 200, 1000, 5
ROUNDS, EVENTS = 31, 1000
TARGET = 1.2


def pod(name: str, cpu: str = "100m", node: str = "", gated: bool = False) -> Pod:
    spec = PodSpec(
        scheduler_name="kwota",
        containers=(Container(resources=Resources(requests={"cpu": cpu})),),
        node_name=node,
        scheduling_gates=(SchedulingGate(name="example.com/hold"),) if gated else (),
    )
    return Pod(metadata=ObjectMeta(name=name, namespace="default", uid=name), spec=spec)


def node(number: int, mark: str = "") -> Node:
    meta = ObjectMeta(name=f"n{number % NODES}", labels={"mark": mark})
    return Node(metadata=meta, status=NodeStatus(allocatable={"cpu": "64", "pods": "110"}))


def claim(number: int) -> ResourceClaim:
    return ResourceClaim(metadata=ObjectMeta(name=f"c{number}", namespace="default"))


# Each gives two events, of which the second undoes the first.
LOADS: dict[str, Callable[[int], tuple[Event, Event]]] = {
    "a pod comes or goes": lambda n: (Observed(visitor := pod(f"v{n}", node=f"n{n % NODES}")), Deleted(visitor)),
    "a node's labels change": lambda n: (Observed(node(n, "changed")), Observed(node(n))),
    "a claim comes or goes": lambda n: (Observed(claim(n)), Deleted(claim(n))),
    "a gated pod comes or goes": lambda n: (Observed(visitor := pod(f"v{n}", gated=True)), Deleted(visitor)),
}


def scheduler_with(gated: int) -> Scheduler:
    scheduler = Scheduler()
    scheduler.step(NOW, (Observed(node(number)) for number in range(NODES)))
    scheduler.step(NOW, (Observed(pod(f"r{number}", node=f"n{number % NODES}")) for number in range(RUNNING)))
    scheduler.step(NOW, (Observed(pod(f"u{number}", cpu=str(65 + number))) for number in range(REFUSED)))
    scheduler.step(NOW, (Observed(pod(f"g{number}", gated=True)) for number in range(gated)))
    assert (scheduler.queue.pending[SubQueue.GATED], scheduler.queue.pending[SubQueue.UNSCHEDULABLE]) == (
        gated,
        REFUSED,
    )
    return scheduler


def microseconds_each(scheduler: Scheduler, events: list[Event]) -> float:
    began = time.process_time()
    for event in events:
        scheduler.step(NOW, (event,))
    return (time.process_time() - began) * 1e6 / len(events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gated", type=int, default=100_000)
    gated = parser.parse_args().gated
    schedulers, ratios = (scheduler_with(0), scheduler_with(gated)), []
    print(f"{'CPU microseconds for one event':32}{'no gated pods':>16}{f'{gated:,} gated':>16}{'ratio':>8}")
    for name, load in LOADS.items():
        events = [event for number in range(EVENTS // 2) for event in load(number)]
        rounds = [[microseconds_each(scheduler, events) for scheduler in schedulers] for _ in range(ROUNDS)]
        without, with_gated = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(with_gated / without)
        print(f"{name:32}{without:16.1f}{with_gated:16.1f}{ratios[-1]:8.2f}")
    if max(ratios) > TARGET:
        sys.exit(f"the target is a ratio of {TARGET} at most")


if __name__ == "__main__":
    main()
