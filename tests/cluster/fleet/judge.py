"""Holds MultiKueue to its promises, by the pods that exist and what is stored. It runs none of its code."""

from kwota.api.workload import Workload
from tests.cluster.elastic import Elastic, predecessor_of, runs
from tests.cluster.fleet.jobs import PodGroup
from tests.cluster.fleet.reading import OUT_OF_TIME, charges, ending_of, paid_by, usage
from tests.cluster.fleet.worker_judge import WorkerJudge
from tests.cluster.reading import (
    condition,
    has_quota,
    is_deleted,
    job_name_in,
    keeps_quota,
    name_of,
    require,
    takes_room,
    uid_of,
)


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

    def workloads_of(self, name):
        return [each for each in self.manager.driver.workloads.values() if job_name_in(each.key) == name]

    def homes_of(self, name):
        return {each.status.cluster_name for each in self.workloads_of(name) if has_quota(each)} - {None}

    def is_over(self, job):
        if job.is_deleted:
            return True
        if isinstance(job, PodGroup):
            return job.is_complete
        return job.doc is None or is_deleted(job.doc) or ending_of(job.doc) is not None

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
                is_the_managers_own = evicted.reason in ("Preempted", "Deactivated", "QueuePolicy", OUT_OF_TIME)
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
        live = [each for each in self.workloads_of(job.name) if not condition(each, "Finished")]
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
