"""The part of the fleet's judge that watches one worker."""

from kwota.api.workload import Workload
from kwota.checks.multikueue.on_worker import DeleteOnWorker
from tests.cluster.elastic import runs
from tests.cluster.fleet.jobs import Pod, owner_uid
from tests.cluster.fleet.links import is_ours
from tests.cluster.fleet.reading import ORIGIN_UID, OUT_OF_TIME, charges, ending_of, usage
from tests.cluster.fleet.setups import LOST_AFTER
from tests.cluster.reading import (
    condition,
    has_ended,
    has_quota,
    is_deleted,
    job_name_in,
    keeps_quota,
    name_of,
    require,
    takes_room,
    uid_of,
)


class WorkerJudge:
    """Its sets hold the names of the manager's jobs."""

    def __init__(self, whole, worker, cpu):
        self._whole, self._worker, self._cpu, self.manager = whole, worker, cpu, whole.manager
        self.disturbed = set()  # something here has given cause to evict them
        self.lost = set()  # they were here once the worker had been out of reach for the timeout
        self.given_up = set()  # and the manager has let go of them since. This is the stated window.
        self.ended = {}  # by the UID of the original: the copy that must be its last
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
            here = [each for each in self._whole.workloads_of(name) if each.status.cluster_name == self._worker.name]
            may_run = any(runs(each) and keeps_quota(each) and not each.metadata.deletion_timestamp for each in here)
            is_wanted = original and not is_deleted(original) and ending_of(original) is None
            require(not (may_run and is_wanted) or self.gives_cause(name), "a copy is deleted needlessly", write.key)

    # What follows on the worker

    def _changed(self, before, after):
        if isinstance(after, Workload):
            evicted = condition(after, "Evicted")
            if evicted and evicted.reason in ("Preempted", "PodsReadyTimeout", OUT_OF_TIME):
                self.disturbed.add(job_name_in(after.key))
            elif condition(after, "Finished") and after.metadata.name == job_name_in(after.key):
                self._finished.add(job_name_in(after.key))
        elif isinstance(after, dict) and is_ours(after) and not owner_uid(after):
            origin = self._origins[uid_of(after)] = after["metadata"]["annotations"][ORIGIN_UID]
            if ending_of(after) is not None and not is_deleted(after) and not self.is_given_up(after):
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
