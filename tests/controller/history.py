"""Judges a run from etcd's own record of every write, in order. It shares no code with the controller."""

import base64
import json
import urllib.request
from collections import Counter

from tests.controller.objects import holds


def writes(plane, last_name, under=("jobs", "kueue.x-k8s.io/workloads"), first=""):
    """(revision, key, object or None) for all that was ever stored, until an object of that name.

    Keys that sort before `first` are not even sent.
    """
    span = {"key": f"/registry/{first}".encode(), "range_end": b"/registry0"}
    ask = {
        "create_request": {name: base64.b64encode(key).decode() for name, key in span.items()} | {"start_revision": 1}
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{plane.etcd_url}/v3/watch", json.dumps(ask).encode(), timeout=60) as stream:
        for line in stream:
            for event in json.loads(line)["result"].get("events", ()):
                key = base64.b64decode(event["kv"]["key"]).decode()
                if key.endswith(f"/{last_name}"):
                    return
                if key.startswith(tuple(f"/registry/{each}/" for each in under)):
                    value = event["kv"].get("value")
                    yield event["kv"]["mod_revision"], key, value and json.loads(base64.b64decode(value))
    raise AssertionError("the history ends early")


class Judge:
    """For Jobs of whole CPUs in one cohort."""

    def __init__(self, queue_limit, cohort_limit):
        self.queue_limit, self.cohort_limit = queue_limit, cohort_limit
        self.jobs, self.workloads, self.workload_of = {}, {}, {}
        self.usage = Counter()
        self.peak = self.preemptions = 0

    def see(self, revision, key, obj):
        assert obj, f"revision {revision}: {key} was deleted"
        if obj["kind"] == "Job":
            job = obj["metadata"]["name"]
            self.jobs[job] = obj
        else:
            job = obj["metadata"]["ownerReferences"][0]["name"]
            assert self.workload_of.setdefault(job, key) == key, f"revision {revision}: {job} has two Workloads"
            self._count(self.workloads.get(job, {}), obj)
            self.workloads[job] = obj
        assert max(self.usage.values(), default=0) <= self.queue_limit, f"revision {revision}: {self.usage}"
        assert self.usage.total() <= self.cohort_limit, f"revision {revision}: {self.usage}"
        self.peak = max(self.peak, self.usage.total())
        if not self.jobs[job]["spec"]["suspend"] and not holds(self.jobs[job], "Complete"):
            workload = self.workloads.get(job, {})
            assert _held(workload), f"revision {revision}: {job} runs without quota"
            assert holds(workload, "Admitted"), f"revision {revision}: {job} runs unadmitted"

    def _count(self, before, after):
        self.usage.subtract(_held(before))
        self.usage.update(_held(after))
        self.preemptions += holds(after, "Preempted") and not holds(before, "Preempted")


def _held(workload):
    admission = workload.get("status", {}).get("admission")
    if not admission or holds(workload, "Finished"):
        return {}
    return {admission["clusterQueue"]: sum(int(a["resourceUsage"]["cpu"]) for a in admission["podSetAssignments"])}
