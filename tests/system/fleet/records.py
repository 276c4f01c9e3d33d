"""What one cluster has stored, and when. It is read from etcd as it happens, and shares no code with Kwota."""

import json
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.controller.history import writes
from tests.controller.objects import conditions, holds

ORIGIN = "kueue.x-k8s.io/multikueue-origin"
THE_END = "the-end"
NEVER = math.inf


def is_sent(obj):
    return obj["metadata"].get("labels", {}).get(ORIGIN) == "multikueue"


def job_of(workload):
    """An offer has no owner at first."""
    return workload["metadata"]["name"].removeprefix("job-").rpartition("-")[0]


@dataclass
class PodRun:
    cpu: int
    start: float
    end: float = NEVER
    has_succeeded: bool = False


@dataclass
class StoredJob:
    """On a worker it is a copy, if `is_sent`."""

    name: str
    cluster: str
    is_sent: bool
    created: float
    completed: float = NEVER  # not once it has been told to go
    runs: list[PodRun] = field(default_factory=list)


@dataclass
class Stay:
    """From the storing of a job's worker until the manager lets go of its quota or of that name."""

    worker: str
    begin: float
    end: float = NEVER


@dataclass
class Eviction:
    job: str
    at: float
    reason: str
    stay: Stay | None


def _held(workload):
    admission = workload.get("status", {}).get("admission")
    if not admission or holds(workload, "Finished"):
        return 0
    return sum(int(each["resourceUsage"]["cpu"]) for each in admission["podSetAssignments"])


def _runs(pod):
    """A deleted pod runs on until its kubelet cuts the grace period to zero."""
    return pod.get("status", {}).get("phase") == "Running" and pod["metadata"].get("deletionGracePeriodSeconds") != 0


def _as_made(obj):
    meta = obj.get("metadata", {})
    return obj.get("spec"), *map(meta.get, ("uid", "labels", "annotations", "deletionTimestamp"))


class Record:
    """Within it the order is exact. Its times are those of reading, and so a little late."""

    def __init__(self, name):
        self.name, self.objects = name, {}
        self.jobs, self.stays, self.evictions = {}, {}, []  # the jobs by UID, the stays by the job's name
        self.peak = Counter()  # of the CPUs that are "admitted", and of those that are "running"
        self.touched = set()  # the foreign objects that were deleted, or edited though nothing queues them
        self.has_had_pods = False
        self._now, self._runs = Counter(), {}

    def follow(self, plane):
        """Until something is named THE_END."""
        with (plane.folder / "record.jsonl").open("w") as log:
            for _, key, after in writes(plane, THE_END, ("jobs", "pods", "kueue.x-k8s.io/workloads"), first="jobs"):
                self.see(now := time.monotonic(), key, after or {})
                print(json.dumps([now, key, after]), file=log)

    def see(self, now, key, after):
        before = self.objects.pop(key, {})
        if after:
            self.objects[key] = after
        kind = (after or before)["kind"]
        {"Job": self._see_job, "Pod": self._see_pod, "Workload": self._see_workload}[kind](now, before, after)
        self.peak |= self._now
        if before and kind != "Pod" and not is_sent(before):
            is_inert = "inert" in before["metadata"].get("labels", {})
            if (
                not after
                or "deletionTimestamp" in after["metadata"]
                or (is_inert and _as_made(before) != _as_made(after))
            ):
                self.touched.add(key)

    def _see_job(self, now, before, after):
        if after:
            meta = after["metadata"]
            job = self.jobs.setdefault(meta["uid"], StoredJob(meta["name"], self.name, is_sent(after), now))
            if holds(after, "Complete") and "deletionTimestamp" not in meta:
                job.completed = min(job.completed, now)

    def _see_pod(self, now, before, after):
        self.has_had_pods, pod = True, after or before
        if _runs(after) and not _runs(before):
            cpu = int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
            self._runs[pod["metadata"]["uid"]] = run = PodRun(cpu, now)
            self.jobs[pod["metadata"]["labels"]["batch.kubernetes.io/controller-uid"]].runs.append(run)
            self._now["running"] += cpu
        elif _runs(before) and not _runs(after):
            run = self._runs[pod["metadata"]["uid"]]
            run.end, run.has_succeeded = now, pod["status"]["phase"] == "Succeeded"
            self._now["running"] -= run.cpu

    def _see_workload(self, now, before, after):
        job = job_of(after or before)
        self._now["admitted"] += _held(after) - _held(before)
        was_on, is_on = (_held(each) and each["status"].get("clusterName") for each in (before, after))
        if holds(after, "Evicted") and not holds(before, "Evicted"):
            stay = self.stays[job][-1] if was_on else None
            self.evictions.append(Eviction(job, now, conditions(after)["Evicted"]["reason"], stay))
        if was_on and was_on != is_on:
            self.stays[job][-1].end = now
        if is_on and was_on != is_on:
            self.stays.setdefault(job, []).append(Stay(is_on, now))

    def settled_copies(self):
        offers = (obj for obj in list(self.objects.values()) if obj["kind"] == "Workload" and is_sent(obj))
        return [job_of(each) for each in offers if holds(each, "Finished") and not each["metadata"].get("finalizers")]

    def left_over(self):
        """On a worker: offers, copies, and pods that belong to no job of its own."""
        own = {uid for uid, job in list(self.jobs.items()) if not job.is_sent}
        return sorted(
            key
            for key, obj in list(self.objects.items())
            if is_sent(obj)
            or (obj["kind"] == "Pod" and obj["metadata"]["labels"]["batch.kubernetes.io/controller-uid"] not in own)
        )

    def unfinished(self):
        """Jobs that are queued here, and their Workloads."""
        endings = {"Job": "Complete", "Workload": "Finished"}
        return sorted(
            key
            for key, obj in list(self.objects.items())
            if obj["kind"] in endings and not is_sent(obj) and "inert" not in obj["metadata"].get("labels", {})
            if not holds(obj, endings[obj["kind"]]) or obj["metadata"].get("finalizers")
        )
