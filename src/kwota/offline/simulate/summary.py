"""Adds jobs' results up, queue by queue."""

import math
import statistics
from collections import defaultdict

from kwota.offline.results import JobResult, QueueSummary, ResourceSummary, Simulation, Waits
from kwota.offline.simulate.meters import Meters


def summarize(jobs: list[JobResult], meters: Meters, end: float, notes: list[str]) -> Simulation:
    start = min((job.submitted for job in jobs), default=0)
    members = defaultdict(list)
    for job in jobs:
        members[job.cluster_queue].append(job)
    queues, usage = {}, {}
    for queue, by_resource in meters.by_queue.items():
        closed = {resource: meter.close(start, end) for resource, meter in by_resource.items()}
        queues[queue] = _queue(members[queue], {resource: summary for resource, (summary, _) in closed.items()})
        usage[queue] = {resource: levels for resource, (_, levels) in closed.items()}
    return Simulation(start, end, notes, queues, jobs, usage)


def _queue(jobs: list[JobResult], resources: dict[str, ResourceSummary]) -> QueueSummary:
    waits = sorted(wait for job in jobs if (wait := job.wait) is not None)
    return QueueSummary(
        jobs=len(jobs),
        finished=sum(job.state == "finished" for job in jobs),
        never_started=len(jobs) - len(waits),
        wait=_spread(waits) if waits else None,
        preemptions=sum(run.evicted == "Preempted" for job in jobs for run in job.runs),
        evictions=sum(job.evictions for job in jobs),
        resources=resources,
    )


def _spread(waits: list[float]) -> Waits:
    nearest_rank = math.ceil(len(waits) * 95 / 100)
    return Waits(statistics.fmean(waits), statistics.median(waits), waits[nearest_rank - 1], waits[-1])
