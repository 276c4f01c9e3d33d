"""Adds jobs' results up, queue by queue."""

import math
from collections import defaultdict

from kwota.offline.results import JobResult, QueueSummary, ResourceSummary, Simulation
from kwota.offline.simulate.figures import spread
from kwota.offline.simulate.meters import Meters


def summarize(jobs: list[JobResult], meters: Meters, end: float, notes: list[str]) -> Simulation:
    start = min((job.submitted for job in jobs), default=0)
    members = by_cluster_queue(jobs)
    queues, usage, quotas = {}, {}, {}
    for queue, by_resource in meters.by_queue.items():
        closed = {resource: meter.close(start, end) for resource, meter in by_resource.items()}
        queues[queue] = summary_of(members[queue], {resource: summary for resource, (summary, _) in closed.items()})
        usage[queue] = {resource: levels for resource, (_, levels) in closed.items()}
        quotas[queue] = {resource: meter.quota_levels(start) for resource, meter in by_resource.items()}
    return Simulation(start, end, notes, queues, jobs, usage, quotas)


def by_cluster_queue(jobs: list[JobResult]) -> defaultdict[str | None, list[JobResult]]:
    members = defaultdict(list)
    for job in jobs:
        members[job.cluster_queue].append(job)
    return members


def summary_of(jobs: list[JobResult], resources: dict[str, ResourceSummary]) -> QueueSummary:
    waits = [wait for job in jobs if (wait := job.wait) is not None]
    never_started = len(jobs) - len(waits)
    return QueueSummary(
        jobs=len(jobs),
        finished=sum(job.state == "finished" for job in jobs),
        never_started=never_started,
        wait=spread(waits),
        preemptions=sum(run.evicted == "Preempted" for job in jobs for run in job.runs),
        evictions=sum(job.evictions for job in jobs),
        resources=resources,
        starved=sum(job.starves for job in jobs),
        wait_of_all=spread(waits + [math.inf] * never_started),
        delay=spread(job.delay for job in jobs),
        slowdown=spread(job.slowdown for job in jobs),
    )
