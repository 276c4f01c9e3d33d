"""Runs in which jobs change size. The judge takes all the slices of a job together, as the larger of them."""

from collections import Counter, defaultdict
from functools import reduce
from operator import or_

from kwota.api.unstructured import patched
from tests.cluster import layered_kinds, suspended_kinds
from tests.cluster.judge import Judge
from tests.cluster.operators import reference_to, slot_of
from tests.cluster.people import People
from tests.cluster.reading import (
    K,
    charge,
    condition,
    has_ended,
    has_quota,
    is_live,
    is_ready,
    job_name_in,
    keeps_quota,
    name_of,
    need,
    placed,
    preemptor_uid,
    require,
    takes_room,
    total,
    uid_of,
    usage_of,
)
from tests.cluster.simulation import Simulation

ANNOTATIONS = {K + "elastic-job": "true"}
REPLACES = K + "workload-slice-replacement-for"


class Elastic:
    """What the operators of elastic jobs have in common."""

    def document(self, api_version, kind, **spec):
        return patched(super().document(api_version, kind, **spec), {"metadata": {"annotations": ANNOTATIONS}})

    def set_count(self, role, count):
        self.roles[role] = count, self.roles[role][1]
        self.server.changed_jobs.add(self.name)


class ElasticJob(Elastic, suspended_kinds.Job):
    """It has six pods to run in all, and its parallelism changes."""

    def __init__(self, server, order, pick):
        order.is_partial = False
        super().__init__(server, order, pick)
        self._parallelism = self.roles["main"][0]
        self.set_count("main", 6)

    def manifest(self):
        return patched(super().manifest(), {"spec": {"parallelism": self._parallelism}})

    def resize(self, count):
        self._parallelism = count
        self.server.patch(self.doc, spec={"parallelism": count})

    def wanted(self):
        """Like Kubernetes, it keeps the pods that have come furthest."""
        rank = {slot_of(pod): (not is_ready(pod), not takes_room(pod)) for pod in self.pods if is_live(pod)}
        slots = sorted(suspended_kinds.Suspendable.wanted(self).items(), key=lambda item: rank.get(item[0], (2, 2)))
        return dict(slots[: self._parallelism])

    def need(self):
        pods = min(self._parallelism, len(self.slots) - len(self.done))
        return Counter({resource: amount * pods for resource, amount in self.roles["main"][1].items()})

    @property
    def can_never_start(self):
        return super().can_never_start or not self._parallelism


class ElasticRayCluster(Elastic, suspended_kinds.RayCluster):
    def __init__(self, server, order, pick):
        order.roles = (order.roles * 2)[:2]
        super().__init__(server, order, pick)

    def resize(self, count):
        self.set_count("workers", count)
        [group] = self.doc["spec"]["workerGroupSpecs"]
        self.server.patch(self.doc, spec={"workerGroupSpecs": [group | {"replicas": count}]})


class ElasticRayJob(Elastic, suspended_kinds.RayJob):
    """Its autoscaler resizes a RayCluster, which lasts until the job is suspended."""

    def __init__(self, server, order, pick):
        order.roles = (order.roles * 2)[:2]
        super().__init__(server, order, pick)
        self._first_size, self._cluster = self.roles["workers"][0], None

    def resize(self, count):
        if cluster := self.server.docs.get(self._cluster):
            self.set_count("workers", count)
            [group] = cluster["spec"]["workerGroupSpecs"]
            self.server.patch(cluster, spec={"workerGroupSpecs": [group | {"replicas": count}]})

    def delete(self, finalizer=None):
        """An orphaned cluster would be a job of its own."""
        if self._cluster in self.server.docs:
            self.server.delete(self._cluster)
        super().delete(finalizer)

    def work(self):
        has_cluster = self._cluster in self.server.docs
        if self.is_deleted:
            return
        if self.is_suspended and has_cluster:
            self.server.delete(self._cluster)
            self.set_count("workers", self._first_size)
        elif not (self.is_suspended or has_cluster or self.is_over):
            name = f"{self.name}-cluster-{next(self._serials)}"
            meta = {"name": name, "labels": self.labels(), "ownerReferences": [reference_to(self.doc)]}
            cluster = self.document("ray.io/v1", "RayCluster", **self.doc["spec"]["rayClusterSpec"])
            self._cluster = self.server.create(patched(cluster, {"metadata": meta}))
        super().work()


class ElasticRayService(Elastic, layered_kinds.RayService):
    """Its autoscaler resizes its newest cluster. It is never upgraded, as the judge would take that for a growth."""

    def __init__(self, server, order, pick):
        order.roles = (order.roles * 2)[:2]
        super().__init__(server, order, pick)

    def pod_fails(self):
        pass

    def resize(self, count):
        if self._clusters and not (cluster := self._clusters[-1])["spec"]["suspend"]:
            [group] = cluster["spec"]["workerGroupSpecs"]
            self.server.patch(cluster, spec={"workerGroupSpecs": [group | {"replicas": count}]})
            self.set_count("workers", count)

    def work(self):
        started = [cluster["spec"] for cluster in self._clusters if not cluster["spec"]["suspend"]]
        if not self.is_deleted:
            spec = started[-1] if started else self.doc["spec"]["rayClusterConfig"]
            self.roles["workers"] = spec["workerGroupSpecs"][0]["replicas"], self.roles["workers"][1]
        for pod in self.pods:
            if is_live(pod) and slot_of(pod) not in self.slots:
                self.server.delete(uid_of(pod))
        super().work()


class ElasticPeople(People):
    def __init__(self, server, setup, kubelet, jobs, pick):
        super().__init__(server, setup, kubelet, jobs, pick)
        self._kinds = [pick.choice([ElasticJob, ElasticJob, ElasticRayCluster, ElasticRayJob, ElasticRayService])] * 2
        self._kinds.append(pick.choice([suspended_kinds.Job, ElasticJob]))
        self._odds[self.resize_job] = 16
        self._odds.pop(self.scale, None)
        self._turns_waited = Counter()
        setup.acts += 12

    def resize_job(self):
        if job := self._any_job(lambda job: isinstance(job, Elastic) and not job.is_over):
            count = self._pick.choice([0, 1, 1, 2, 2, 3, 4, 5])
            self._tell(f"resize {job.name} to {count}")
            job.resize(count)

    def mend(self):
        """A growth may rightly wait for ever: for room in its flavors, for another growth, or in a deleted queue."""
        super().mend()
        for workload in self._unfinished():
            job, before = self._jobs[job_name_in(workload.key)], self._driver.workloads.get(predecessor_of(workload))
            if before and runs(before) and not has_quota(workload) and not job.is_over:
                self._turns_waited[workload.key] += 1
                if self._turns_waited[workload.key] > 2:
                    self._tell(f"delete {job.name}, which may never grow")
                    job.delete()


def by_job(workloads):
    slices = defaultdict(list)
    for workload in workloads:
        slices[job_name_in(workload.key)].append(workload)
    return slices


def charged(slices):
    return reduce(or_, map(charge, slices), Counter())


def runs(workload):
    return has_quota(workload) and condition(workload, "Admitted")


def predecessor_of(workload):
    return workload.metadata.annotations.get(REPLACES)


class ElasticJudge(Judge):
    def __init__(self, server, setup, jobs):
        super().__init__(server, setup, jobs)
        server.driver.watch(self._workload_changed)

    def pod_starts(self, pod):
        job = self._job_of(name_of(pod))
        self._started_with[uid_of(pod)] = usage_of(pod, job.queue)
        excess = self._pods_by_job()[job.name] - charged(filter(runs, self._slices()[job.name]))
        require(not excess, "a pod starts without quota", f"{name_of(pod)} is over by {dict(excess)}")

    def _workload_changed(self, before, after, urgent):
        if not (before and after and runs(before)):
            return
        ending, name = condition(after, "Finished"), job_name_in(after.key)
        if ending and ending.reason == "WorkloadSliceReplaced":
            heirs = [each for each in self._slices()[name] if predecessor_of(each) == after.key]
            require(any(condition(each, "Admitted") for each in heirs), "a job loses its slice", after.key)
        evicted = condition(after, "Evicted")
        require(not evicted or evicted.reason != "Outgrown", "a resize stops a job", after.key)

    def engine_decides(self, before, after):
        was, now, stored = by_job(before.values()), by_job(after.values()), self._slices()
        held = self._pods_by_job()
        for name, slices in now.items():
            held[name] |= charged([*slices, *stored[name]])
        for name, slices in now.items():
            if extra := charged(filter(keeps_quota, slices)) - charged(was[name]):
                short = self._quota().short(total(held.values()) - extra, extra)
                require(not short, "admitted beyond quota", f"{name} lacks {short}")
        for key, workload in after.items():
            if (evicted := condition(workload, "Evicted")) and keeps_quota(before[key]):
                self._check_eviction(workload, evicted, now[job_name_in(key)])

    def _check_eviction(self, workload, evicted, slices):
        is_its_own_victim = preemptor_uid(workload) in [each.metadata.uid for each in slices]
        require(not is_its_own_victim, "a job preempts itself", workload.key)
        job = self._job_of(workload.key)
        if evicted.reason == "PodsReadyTimeout" and isinstance(job, Elastic) and not job.is_deleted:
            ready = total(usage_of(pod, job.queue) for pod in job.pods if is_ready(pod))
            is_growing = any(predecessor_of(each) == workload.key for each in slices)
            is_whole = ready and not charge(workload) - ready and not any(map(self._is_starting, job.pods))
            require(not (is_growing and is_whole and self._is_prompt), "a healthy job times out", workload.key)

    @property
    def _is_prompt(self):
        return not (any(map(self._setup.has, ("slow controller", "slow operators", "late writes"))))

    @staticmethod
    def _is_starting(pod):
        return takes_room(pod) and not is_ready(pod)

    def check_at_rest(self, has_cut_a_circle):
        pods, slices = self._pods_by_job(as_started=False), self._slices()
        for name, job in self._jobs.items():
            unfinished = [each for each in slices[name] if not condition(each, "Finished")]
            running = list(filter(runs, unfinished))
            require(len(running) <= 1 and len(unfinished) <= 2, "a job has slices to spare", name)
            require(not pods[name] - charged(running), "a pod runs uncharged", name)
            for workload in unfinished:
                self.answers.check_at_rest(workload)
                require(keeps_quota(workload) or not has_quota(workload), "an eviction never ends", workload.key)
            if running and isinstance(job, Elastic) and not job.is_over:
                self._check_follows_its_job(job, running[0], unfinished)
        if not any(map(self._blocks, self._driver.workloads.values())):
            self._check_no_growth_waits_in_vain(slices)

    def _check_follows_its_job(self, job, running, unfinished):
        idle = charge(running) - self._pods_by_job()[job.name]
        is_excused = job.done and isinstance(job, ElasticRayJob)  # which reports no pod as finished
        require(not idle or is_excused, "quota is held for nothing", f"{job.name} does not use {dict(idle)}")
        is_gated = any(not takes_room(pod) and not has_ended(pod) for pod in job.pods)
        require(not is_gated or unfinished[1:], "a growth is not asked for", job.name)
        since = (condition(running, "JobRunning") or condition(running, "Admitted")).last_transition_time
        ran = (self._driver.now - since).total_seconds()
        require(ran <= (job.order.time_limit or ran), "a job runs past its time limit", job.name)

    def _check_no_growth_waits_in_vain(self, slices):
        quota, usage = self._quota(), total(map(charged, slices.values()))
        if any(queue.spec.queueing_strategy == "StrictFIFO" for queue in quota.queues.values()):
            return
        for workload in filter(self._is_in_line, self._driver.workloads.values()):
            predecessor, queue = self._driver.workloads.get(predecessor_of(workload)), self._job_of(workload.key).queue
            if predecessor and runs(predecessor):
                flavor = predecessor.status.admission.pod_set_assignments[0].flavors["cpu"]
                alike = len({each.flavors["cpu"] for each in predecessor.status.admission.pod_set_assignments}) == 1
                fits = alike and quota.fits(usage, placed(need(workload), queue, flavor) - charge(predecessor))
            else:
                is_next = not predecessor or condition(predecessor, "Finished")
                fits = is_next and self.fits(need(workload), queue, usage, quota)
            require(not fits, "a job that fits is left waiting", workload.key)

    def _slices(self):
        return by_job(self._driver.workloads.values())

    def _pods_by_job(self, as_started=True):
        usage = defaultdict(Counter)
        for pod in filter(takes_room, self._server.pods()):
            job = self._job_of(name_of(pod))
            usage[job.name].update(self._started_with[uid_of(pod)] if as_started else usage_of(pod, job.queue))
        return usage


class ElasticSimulation(Simulation):
    judge_class, people_class = ElasticJudge, ElasticPeople
