"""Holds MultiKueue to its promises, by the pods that exist and what is stored. It runs none of its code."""

import json
from collections import Counter

from kwota.api.workload import Workload
from kwota.checks.multikueue.on_worker import DeleteOnWorker
from tests.cluster.elastic import Elastic, predecessor_of, runs
from tests.cluster.fleet.jobs import Pod, PodGroup, owner_uid
from tests.cluster.fleet.links import is_ours
from tests.cluster.fleet.setups import LOST_AFTER
from tests.cluster.reading import (
    K,
    condition,
    has_ended,
    has_quota,
    is_deleted,
    job_name_in,
    keeps_quota,
    name_of,
    pods_left,
    requests_of,
    require,
    takes_room,
    uid_of,
)

_OUT_OF_TIME = "DeactivatedDueToMaximumExecutionTimeExceeded"
_SLICE_NAME, _ORIGIN_UID = K + "workload-slice-name", K + "multikueue-origin-uid"


def paid_by(workload):
    """CPUs. Between the two writes of a shrink, an annotation says how many pods it pays for."""
    left = Counter(pods_left(workload)) | Counter(
        json.loads(workload.metadata.annotations.get("kwota/live-pods", "{}"))
    )
    granted = (each for each in workload.status.admission.pod_set_assignments if each.count)
    return sum(int(each.resource_usage["cpu"]) // each.count * min(each.count, left[each.name]) for each in granted)


def charges(workloads):
    """CPUs by the name of the first slice. The slices of one job count as the largest of them."""
    cpus = Counter()
    for each in filter(has_quota, workloads):
        name = each.metadata.annotations.get(_SLICE_NAME, each.metadata.name)
        cpus[name] = max(cpus[name], paid_by(each))
    return cpus


def usage(pods):
    """Likewise."""
    cpus = Counter()
    for pod in pods:
        notes = pod["metadata"].get("annotations", {})
        cpus[notes.get(_SLICE_NAME) or notes.get(K + "workload")] += requests_of(pod)["cpu"]
    return cpus


def ending_of(doc):
    """True for a success, False for a failure, and None so far."""
    status = doc.get("status", {})
    words = {status.get("phase"), *(each["type"] for each in status.get("conditions", ()) if each["status"] == "True")}
    return True if words & {"Succeeded", "Complete", "Completed"} else False if "Failed" in words else None


class FleetJudge:
    """The manager's judge. It has one more `on` each worker."""

    def __init__(self, fleet, setup):
        self.fleet, self.setup, self.manager = fleet, setup, fleet.manager
        cpus = zip(fleet.workers.items(), setup.worker_cpus, strict=True)
        self.on = {name: WorkerJudge(self, worker, cpu) for (name, worker), cpu in cpus}
        self.succeeded = set()  # the UIDs of originals that have truly done so on a worker
        self.has_policy, self._cpu_seconds = True, 0
        self.manager.judge = self
        self.manager.watchers.append(self._changed)

    def _workloads_of(self, name):
        return [each for each in self.manager.driver.workloads.values() if job_name_in(each.key) == name]

    def homes_of(self, name):
        return {each.status.cluster_name for each in self._workloads_of(name) if has_quota(each)} - {None}

    def is_over(self, job):
        if job.is_deleted:
            return True
        if isinstance(job, PodGroup):
            return job.is_complete
        if job.doc is None or is_deleted(job.doc) or ending_of(job.doc) is not None:
            return True
        # An administrator has deleted its copy, so only its Workload can tell.
        endings = (condition(each, "Finished") for each in self._workloads_of(job.name))
        return any(each and each.reason in ("Succeeded", "Failed") for each in endings) and job.uid in {
            uid for judge in self.on.values() for uid in judge.ever_ended
        }

    def excuse(self, name):
        for judge in self.on.values():
            judge.disturbed.add(name)

    def pods(self):
        """On the workers, without those in the stated window."""
        return [pod for judge in self.on.values() for pod in judge.sent_pods() if not judge.is_given_up(pod)]

    def check_pays(self):
        excess = usage(self.pods()) - charges(self.manager.driver.workloads.values())
        require(not excess, "a pod runs uncharged on the manager", dict(excess))

    def time_passes(self, span):
        if self.setup.cpu_seconds:
            self._cpu_seconds += sum(usage(self.pods()).values()) * span.total_seconds()
        for judge in self.on.values():
            judge.time_passes(span)

    def pod_starts(self, pod):
        require(pod["spec"].get("schedulingGates"), "a pod runs on the manager", name_of(pod))

    def _changed(self, before, after):
        if isinstance(after or before, Workload):
            self._workload_changed(before, after)
        elif after and ending_of(after):
            require(uid_of(after) in self.succeeded, "a job succeeds that has not", name_of(after))

    def _workload_changed(self, before, after):
        name = job_name_in((after or before).key)
        was_on, is_on = (has_quota(each) and each.status.cluster_name for each in (before, after))
        if was_on and not is_on and not self._is_replaced(before):
            self.on[was_on].is_left_by(name)
        if is_on and not was_on:
            self.on[is_on].given_up.discard(name)
        if has_quota(after) and not has_quota(before) and not self.homes_of(name):
            for judge in self.on.values():
                judge.note_new_dispatch(name)
        if before and predecessor_of(before) and has_quota(before) and not runs(before) and not has_quota(after):
            self.excuse(name)  # its worker may have let the growth take over already
        if has_quota(before):
            self.check_pays()

    def _is_replaced(self, workload):
        return any(
            predecessor_of(each) == workload.key and runs(each) for each in self.manager.driver.workloads.values()
        )

    def engine_decides(self, before, after):
        was, now = charges(before.values()), charges(after.values())
        if charges(filter(keeps_quota, after.values())) - was:
            held = now | charges(self.manager.driver.workloads.values())
            require(held.total() <= self.setup.manager_cpu, "admitted beyond quota on the manager", dict(held))
            if self.has_policy:
                is_within = now.total() <= self.setup.most_cpu and len(+now) <= self.setup.most_at_once
                require(is_within, "admitted beyond a limit", dict(now))
                is_spent = self.setup.cpu_seconds and self._cpu_seconds > self.setup.cpu_seconds
                require(not is_spent, "admitted beyond a budget", self._cpu_seconds)
        for key, workload in after.items():
            evicted, worker = condition(workload, "Evicted"), workload.status.cluster_name
            if evicted and worker and not condition(before[key], "Evicted"):
                is_the_managers_own = evicted.reason in ("Preempted", "Deactivated", "QueuePolicy", _OUT_OF_TIME)
                has_cause = is_the_managers_own or self.on[worker].gives_cause(job_name_in(key))
                require(has_cause, "a job is evicted needlessly", f"{key}: {evicted.message}")

    def check_at_rest(self):
        for judge in self.on.values():
            judge.check_at_rest()
        if not all(link.is_connected for link in self.fleet.links.values()):
            return
        running, workloads = usage(self.pods()), self.manager.driver.workloads.values()
        for workload in filter(has_quota, workloads):
            require(keeps_quota(workload), "an eviction never ends", workload.key)
            job = self.fleet.jobs[job_name_in(workload.key)]
            if runs(workload) and isinstance(job, Elastic):
                self._check_size(job, workload)
            elif runs(workload):
                require(running[workload.metadata.name], "quota is held for nothing", workload.key)

    def _check_size(self, job, workload):
        live = [each for each in self._workloads_of(job.name) if not condition(each, "Finished")]
        worker = self.fleet.workers[workload.status.cluster_name]
        operators = [each for each in worker.operators.values() if each.name == job.name]
        require(operators and job.doc, "quota is held for nothing", workload.key)
        [operator], spec = operators, job.doc["spec"]
        asked = spec["parallelism"] if "parallelism" in spec else len(job.slots)
        paid, pods = paid_by(workload), sum(map(takes_room, operator.pods))
        require(paid <= asked, "quota is held for nothing", f"{job.name} pays for {paid} of {asked}")
        is_in_full = pods == min(asked, len(operator.slots) - len(operator.done))
        require(is_in_full or live[1:], "a growth is not asked for", f"{job.name} has {pods} of {asked}")

    def check_nothing_is_left(self):
        left = [key for key, each in self.manager.driver.workloads.items() if has_quota(each)]
        require(not left, "quota is held for nothing", left)
        for judge in self.on.values():
            judge.check_nothing_is_left()


class WorkerJudge:
    """Its sets hold the names of the manager's jobs."""

    def __init__(self, whole, worker, cpu):
        self._whole, self._worker, self._cpu, self.manager = whole, worker, cpu, whole.manager
        self.disturbed = set()  # something here has given cause to evict them
        self.lost = set()  # they were here once the worker had been out of reach for the timeout
        self.given_up = set()  # and the manager has let go of them since. This is the stated window.
        self.ended, self.ever_ended = {}, set()  # by the UID of the original: the copy that must be its last
        self._origins, self._seen, self._foreign = {}, set(), {}  # all by UID
        self._finished, self._outage = set(), None
        worker.judge = self
        worker.watchers.append(self._changed)

    def _running(self):
        return [pod for pod in self._worker.pods() if takes_room(pod)]

    def sent_pods(self):
        return [pod for pod in self._running() if _copy_uid(pod) in self._origins]

    def is_given_up(self, doc):
        return job_name_in(name_of(doc)) in self.given_up

    def gives_cause(self, name):
        """Once a job is deleted, or all of its group has ended here, an eviction stops nothing."""
        is_over = self._whole.fleet.jobs[name].is_deleted or name in self._finished
        return is_over or name in self.disturbed or name in self.lost or name in self._foreign.values()

    def note_new_dispatch(self, name):
        for names in (self.disturbed, self.lost, self._finished):
            names.discard(name)

    # What people and the manager do

    def time_passes(self, span):
        """An outage lasts until the manager has stored that it is over, since it may restart."""
        fleet, name = self._whole.fleet, self._worker.name
        is_shown = all(each.status == "True" for each in fleet.runner.clusters[name].status.conditions)
        if fleet.links[name].is_connected and is_shown:
            self._outage = None
            return
        self._outage = span + self._outage if self._outage else span
        if self._outage >= LOST_AFTER:
            self.lost |= {job for job in fleet.jobs if name in self._whole.homes_of(job)}

    def is_left_by(self, name):
        if name in self.lost:
            self.given_up.add(name)
            self._forget_endings(name)

    def is_meddled_with(self, name):
        self.disturbed.add(name)
        self._forget_endings(name)

    def _forget_endings(self, name):
        self.ended = {uid: copy for uid, copy in self.ended.items() if job_name_in(name_of(copy)) != name}

    def is_drained(self, pod):
        """A lone pod that then exits with 0 counts as a success on one cluster too."""
        name = job_name_in(name_of(pod))
        if uid_of(pod) in self._origins:
            self.disturbed.add(name)
            if isinstance(self._whole.fleet.jobs[name], Pod):
                self._whole.succeeded.add(self._origins[uid_of(pod)])

    def is_foreign(self, uid, name):
        self._foreign[uid] = name

    def manager_sees(self, copy):
        self._seen.add(uid_of(copy))

    def manager_touches(self, obj):
        uid = obj.metadata.uid if isinstance(obj, Workload) else uid_of(obj)
        require(uid not in self._foreign and is_ours(obj), "something foreign is touched", uid)

    def manager_plans(self, write):
        if isinstance(write, DeleteOnWorker) and write.kind:
            name, original = job_name_in(write.key), self.manager.docs.get(self._origins.get(write.uid))
            here = [each for each in self._whole._workloads_of(name) if each.status.cluster_name == self._worker.name]
            may_run = any(runs(each) and keeps_quota(each) and not each.metadata.deletion_timestamp for each in here)
            is_wanted = original and not is_deleted(original) and ending_of(original) is None
            require(not (may_run and is_wanted) or self.gives_cause(name), "a copy is deleted needlessly", write.key)

    # What follows on the worker

    def _changed(self, before, after):
        if isinstance(after, Workload):
            evicted = condition(after, "Evicted")
            if evicted and evicted.reason in ("Preempted", "PodsReadyTimeout", _OUT_OF_TIME):
                self.disturbed.add(job_name_in(after.key))
            elif condition(after, "Finished") and after.metadata.name == job_name_in(after.key):
                self._finished.add(job_name_in(after.key))
        elif isinstance(after, dict) and is_ours(after) and not owner_uid(after):
            origin = self._origins[uid_of(after)] = after["metadata"]["annotations"][_ORIGIN_UID]
            if ending_of(after) is not None and not is_deleted(after) and not self.is_given_up(after):
                self.ever_ended.add(origin)
                if ending_of(after):
                    self._whole.succeeded.add(origin)
                if ending_of(before) is None:
                    self.ended[origin] = after

    def pod_starts(self, pod):
        excess = usage(self._running()) - charges(filter(runs, self._worker.driver.workloads.values()))
        require(usage([pod]).keys().isdisjoint(excess), "a pod starts without quota", name_of(pod))
        if (origin := self._origins.get(_copy_uid(pod))) is None or self.is_given_up(pod):
            return
        judges, job = self._whole.on.values(), self._job_of(pod)
        places = {
            (judge._worker.name, owner_uid(each))
            for judge in judges
            for each in judge.sent_pods()
            if judge._job_of(each) is job and not judge.is_given_up(each)
        }
        require(len(places) == 1, "a job runs twice", f"{job.name} on {places}")
        earlier = [judge.ended[origin] for judge in judges if judge._has_seen_the_last_copy_of(origin)]
        original = self.manager.docs.get(origin)
        has_ended_here = any(uid_of(each) != _copy_uid(pod) for each in earlier)
        is_shown = original and not is_deleted(original) and ending_of(original) is not None
        require(not has_ended_here and not (is_shown and not earlier), "a job runs again", name_of(pod))
        self._whole.check_pays()

    def _has_seen_the_last_copy_of(self, origin):
        return origin in self.ended and uid_of(self.ended[origin]) in self._seen

    def _job_of(self, pod):
        fleet = self._whole.fleet
        return fleet.jobs_by_uid.get(self._origins[_copy_uid(pod)]) or fleet.jobs[job_name_in(name_of(pod))]

    def engine_decides(self, before, after):
        if charges(filter(keeps_quota, after.values())) - charges(before.values()):
            held = charges(after.values()) | charges(self._worker.driver.workloads.values()) | usage(self._running())
            require(held.total() <= self._cpu, "admitted beyond quota on a worker", dict(held))

    def check_at_rest(self):
        workloads = self._worker.driver.workloads.values()
        excess = usage(self._running()) - charges(workloads)
        require(not excess, "a pod runs uncharged on a worker", dict(excess))
        waiting = [each.key for each in workloads if has_quota(each) and not keeps_quota(each)]
        require(not waiting, "an eviction never ends on a worker", waiting)
        if self._whole.fleet.links[self._worker.name].is_connected:
            away = {name for name in self.given_up if self._worker.name not in self._whole.homes_of(name)}
            stale = [name_of(pod) for pod in self.sent_pods() if job_name_in(name_of(pod)) in away]
            require(not stale, "a stale copy runs on", stale)
            self.given_up.clear()

    def check_nothing_is_left(self):
        docs, workloads = self._worker.docs, self._worker.driver.workloads.values()
        left = [name_of(doc) for doc in docs.values() if is_ours(doc) or (owner_uid(doc) and not has_ended(doc))]
        left += [each.key for each in workloads if is_ours(each)]
        require(not left, "a copy is left", f"{left} on {self._worker.name}")
        gone = self._foreign.keys() - docs.keys() - {each.metadata.uid for each in workloads}
        require(not gone, "something foreign is touched", gone)


def _copy_uid(pod):
    return owner_uid(pod) or uid_of(pod)
