"""What the history should hold, worked out from etcd's log second by second. It shares no code with the server."""

import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from tests.controller.history import writes
from tests.controller.objects import conditions, holds


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


@dataclass
class LoggedRun:
    start: int
    end: int | None = None
    evicted: bool = False
    preemptor: str | None = None  # a Workload's UID


@dataclass
class LoggedJob:
    """It has one pod, of whole CPUs, and a LocalQueue that is named as its ClusterQueue."""

    name: str
    owner: str
    queue: str
    cpu: int
    created: int
    runs: list[LoggedRun] = field(default_factory=list)
    causes: set[str] = field(default_factory=set)
    outcome: str = "Deleted"
    finished: int | None = None
    gone: int | None = None  # by the reader's clock, since etcd keeps no time

    def see(self, workload):
        if self.finished:
            return
        said = conditions(workload)
        turned = {kind: seconds(each["lastTransitionTime"]) for kind, each in said.items()}
        is_reserved = holds(workload, "QuotaReserved")
        if self.is_running() and (not is_reserved or turned["QuotaReserved"] != self.runs[-1].start):
            self.runs[-1].end = turned["QuotaReserved"]
        if is_reserved and not self.is_running():
            self.runs.append(LoggedRun(turned["QuotaReserved"]))
        if is_reserved and holds(workload, "Evicted"):
            self.runs[-1].evicted = True
            if holds(workload, "Preempted"):
                self.runs[-1].preemptor = re.search("[-0-9a-f]{36}", said["Preempted"]["message"])[0]
        if not is_reserved and "QuotaReserved" in said:
            self.causes.add(said["QuotaReserved"]["message"])
        if holds(workload, "Finished"):
            self.finished = turned["Finished"]
            self.outcome = "Succeeded" if said["Finished"]["reason"] == "Succeeded" else "Deleted"

    def is_running(self):
        return bool(self.runs) and self.runs[-1].end is None


def follow_log(plane, last_name):
    """The jobs by their Workloads' UIDs. Call it before the first is made, so that it sees each deletion at once."""
    jobs, by_key = {}, {}
    for _, key, workload in writes(plane, last_name, under=["kueue.x-k8s.io/workloads"]):
        if workload is None:
            by_key.pop(key).gone = int(time.time())
            continue
        if key not in by_key:
            meta, spec = workload["metadata"], workload["spec"]
            (container,) = spec["podSets"][0]["template"]["spec"]["containers"]
            by_key[key] = jobs[meta["uid"]] = LoggedJob(
                meta.get("ownerReferences", [meta])[0]["name"],
                meta["labels"]["owner"],
                spec["queueName"],
                int(container["resources"]["requests"]["cpu"]),
                seconds(meta["creationTimestamp"]),
            )
        by_key[key].see(workload)
    return jobs


def totals(jobs, ends, quota, period, group_of):
    """By group and figure: CPU seconds used, borrowed and lost, seconds waited, and starts. `ends` is by job's name."""
    sums, running = Counter(), defaultdict(list)
    for job in jobs:
        group, end = group_of(job), ends[job.name]
        waiting = set(range(job.created, end))
        for run in job.runs:
            held = set(range(run.start, run.end or end))
            waiting -= held
            sums[group, "starts"] += run.start in period
            for second in held.intersection(period):
                running[job.queue, second].append(job)
                sums[group, "used"] += job.cpu
                sums[group, "lost"] += job.cpu * run.evicted
        sums[group, "waited"] += len(waiting.intersection(period))
    for together in running.values():
        cpu = sum(job.cpu for job in together)
        for job in together:
            sums[group_of(job), "borrowed"] += max(0, cpu - quota) * job.cpu / cpu
    return +sums
