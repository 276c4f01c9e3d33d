"""Tenants, the workers' administrators and bad luck. Each act is one thing that happens to the fleet."""

from datetime import timedelta

from msgspec.structs import replace

from kwota.api.unstructured import patched
from tests.cluster.elastic import Elastic
from tests.cluster.fleet import jobs
from tests.cluster.fleet.links import is_ours
from tests.cluster.fleet.setups import EXTERNAL, LOST_AFTER, WORKERS
from tests.cluster.kubernetes import FOREGROUND, ORPHAN
from tests.cluster.operators import Order
from tests.cluster.reading import K, condition, has_quota, is_deleted, is_live, is_ready, job_name_in, name_of, uid_of
from tests.cluster.setups import PRIORITIES
from tests.support import objects

_FIRST_OWN = 100  # the number of a worker's first own job


class FleetPeople:
    def __init__(self, fleet, setup, pick):
        self._fleet, self._setup, self._pick = fleet, setup, pick
        self._manager, self._workers, self._judge = fleet.manager, list(fleet.workers.values()), fleet.judge
        self._own_jobs = 0
        by_feature = {
            "outages": {self.cut: 4, self.mend_a_link: 2, self.wait: 3},
            "restarts": {self.restart: 2, self.crash_soon: 3},
            "workers' own jobs": {self.submit_on_a_worker: 4},
            "meddling": {self.delete_on_a_worker: 3},
            "namesakes": {self.add_namesakes: 2},
            "failures": {self.fail_a_pod: 1.5, self.fail_a_job: 1.5, self.drain_a_pod: 2},
            "deletions": {
                self.delete_a_job: 1.5,
                self.delete_a_workload: 1.5,
                self.submit_again: 1.5,
                self.delete_a_pod: 1.5,
            },
            "retired workers": {self.retire_workers: 2},
            "deactivation": {self.deactivate: 3},
            "edits": {self.edit: 3, self.scale_groups: 2, self.change_priority: 1.5},
        }
        self._odds = {self.submit: 5, self.succeed_a_pod: 5, self.wait: 0.7}
        for feature in filter(setup.has, by_feature):
            self._odds |= by_feature[feature]
        if any(issubclass(kind, Elastic) for kind in setup.kinds):
            self._odds[self.resize] = 8

    def act(self):
        [act] = self._pick.choices(list(self._odds), self._odds.values()) if self._fleet.jobs else [self.submit]
        act()
        if self._setup.has("meddling"):
            self.tidy_away()

    def _any(self, things):
        things = list(things)
        return self._pick.choice(things) if things else None

    def _any_job(self, test=lambda job: True):
        return self._any(job for job in self._fleet.jobs.values() if not self._judge.is_over(job) and test(job))

    def _any_workload(self):
        return self._any(each for each in self._manager.driver.workloads.values() if not condition(each, "Finished"))

    def _any_pod(self, test):
        return self._any((worker, pod) for worker in self._workers for pod in worker.pods() if test(pod))

    # On the manager

    def submit(self):
        if len(self._fleet.jobs) < self._setup.most_jobs:
            self._submit(self._pick.choice(self._setup.kinds), f"j{len(self._fleet.jobs) + 1}")
        else:
            self.succeed_a_pod()

    def submit_again(self):
        """Under the name of one that is gone from the manager, but perhaps not from its worker."""
        if job := self._any(job for job in self._fleet.jobs.values() if job.is_suspendable and not job.doc):
            self._submit(type(job), job.name)

    def _submit(self, kind, name):
        pick, is_elastic = self._pick, issubclass(kind, Elastic)
        roles = [(pick.randint(1, 2), {"cpu": 1}) for _ in kind.role_names]
        if len(roles) == 1 and not is_elastic:
            roles = [pick.choice([(1, {"cpu": 3}), (2, {"cpu": 2}), (3, {"cpu": 1}), (4, {"cpu": 1})])]
        order = Order(name, "q", pick.choice(PRIORITIES), roles, is_partial=pick.random() < 0.2)
        order.time_limit = pick.choice([None, 150]) if self._setup.has("time limits") else None
        self._manager.story.tell(f"submit {kind.__name__} {order}: {roles}")
        job = self._fleet.jobs[name] = kind(self._manager, order, pick)
        job.submit()
        self._fleet.jobs_by_uid[job.uid] = job
        if not job.is_suspendable:  # no operator on the manager runs the others
            self._manager.operators[name] = job

    def delete_a_job(self):
        if job := self._any_job():
            how = self._pick.choice([None, None, FOREGROUND, ORPHAN if job.is_suspendable else None])
            self._manager.story.tell(f"delete {job.name} ({how})")
            job.delete(how)

    def delete_a_workload(self):
        if workload := self._any_workload():
            self._manager.story.tell(f"delete {workload.key}")
            self._manager.delete_workload(workload)
            self._fleet.jobs[job_name_in(workload.key)].workload_is_deleted()

    def delete_a_pod(self):
        if pod := self._any(filter(is_live, self._manager.pods())):
            self._manager.story.tell(f"delete {name_of(pod)}")
            self._manager.delete(uid_of(pod))

    def retire_workers(self):
        workers = self._pick.sample(WORKERS, self._pick.randint(1, 3))
        self._manager.story.tell(f"send jobs only to {workers}")
        self._fleet.runner.send_jobs_to(workers)
        for name in self._fleet.jobs:
            if not self._judge.homes_of(name):  # the choice of a retired worker may be on its way
                self._judge.excuse(name)

    def deactivate(self):
        if workload := self._any_workload():
            self._manager.story.tell(f"set {workload.key} to active: {not workload.spec.active}")
            self._manager.edit_workload(workload, "spec", active=not workload.spec.active)

    def resize(self):
        if job := self._any_job(lambda job: isinstance(job, Elastic)):
            count = self._pick.choice([0, 1, 1, 2, 2, 3, 3])
            self._manager.story.tell(f"resize {job.name} to {count}")
            job.resize(count)

    def edit(self):
        if job := self._any_job(lambda job: type(job) in (jobs.Job, jobs.StatefulSet) and not job.order.is_partial):
            self._judge.excuse(job.name)
            full = job.order.roles[0][0]
            count = self._pick.randint(1, full) if type(job) is jobs.Job else 0 if job.slots else full
            self._manager.story.tell(f"scale {job.name} to {count}")
            self._manager.patch(job.doc, spec={"parallelism": count}) if type(job) is jobs.Job else job.scale(count)

    def scale_groups(self):
        if job := self._any_job(lambda job: type(job) is jobs.LeaderWorkerSet):
            self._judge.excuse(job.name)
            self._manager.story.tell(f"scale {job.name} to {(count := self._pick.randint(0, 3))} groups")
            job.scale(count)

    def change_priority(self):
        if job := self._any_job(lambda job: job.is_suspendable):
            name = f"p{self._pick.choice(PRIORITIES)}"
            self._manager.story.tell(f"give {job.name} the priority {name}")
            self._manager.patch(job.doc, metadata={"labels": {K + "priority-class": name}})

    def nominate(self, share):
        """As an external dispatcher, which may also change its mind while the faults last."""
        for workload in list(self._manager.driver.workloads.values()) if self._setup.dispatcher == EXTERNAL else ():
            status = workload.status
            if has_quota(workload) and not status.cluster_name and not condition(workload, "Admitted"):
                names = WORKERS if self._fleet.is_healed else status.nominated_cluster_names
                if not names or (share < 1 and self._pick.random() < 0.1):
                    names = tuple(self._pick.sample(WORKERS, self._pick.randint(1, 3)))
                if names != status.nominated_cluster_names and not self._judge.homes_of(job_name_in(workload.key)):
                    self._manager.edit_workload(workload, "status", nominated_cluster_names=names)

    # On the workers

    def succeed_a_pod(self):
        if found := self._any_pod(is_ready):
            self.succeed(*found)

    def succeed(self, worker, pod):
        operator = worker.operators.get(jobs.owner_uid(pod))
        if not (operator and operator.is_serving):
            worker.kubelet.end(pod, 0)
            if operator:
                operator.pod_succeeds(pod)

    def fail_a_pod(self):
        if found := self._any_pod(is_ready):
            found[0].kubelet.end(found[1], 1)

    def fail_a_job(self):
        worker = self._pick.choice(self._workers)
        if operator := self._any(each for each in worker.operators.values() if not each.is_serving and each.pods):
            worker.story.tell(f"fail {operator.name}")
            operator.has_failed = True
            worker.changed_jobs.add(operator.name)

    def drain_a_pod(self):
        if found := self._any_pod(is_live):
            worker, pod = found
            worker.story.tell(f"drain {name_of(pod)}")
            self._judge.on[worker.name].is_drained(pod)
            worker.delete(uid_of(pod))

    def submit_on_a_worker(self):
        worker, self._own_jobs = self._pick.choice(self._workers), self._own_jobs + 1
        order = Order(f"j{_FIRST_OWN + self._own_jobs}", "q", PRIORITIES[-1], [(1, {"cpu": self._pick.randint(2, 4)})])
        worker.story.tell(f"submit {order}")
        operator = jobs.operator_on(worker, jobs.Job, order, self._pick)
        operator.submit()
        worker.operators[operator.uid] = operator

    def delete_on_a_worker(self):
        offers = [(each, obj) for each in self._workers for obj in each.driver.workloads.values()]
        copies = [(each, obj) for each in self._workers for obj in each.docs.values() if obj["kind"] != "Pod"]
        if found := self._any((worker, obj) for worker, obj in offers + copies if is_ours(obj)):
            worker, obj = found
            name = name_of(obj) if isinstance(obj, dict) else obj.key
            worker.story.tell(f"an administrator deletes {name}")
            self._judge.on[worker.name].is_meddled_with(job_name_in(name))
            worker.delete(uid_of(obj)) if isinstance(obj, dict) else worker.delete_workload(obj)

    def tidy_away(self):
        """In an outage, copies whose ending their worker has dealt with. It is no excuse for running them again."""
        for worker in (link.worker for link in self._fleet.links.values() if link.is_cut):
            for offer in list(filter(is_ours, worker.driver.workloads.values())):
                if not condition(offer, "Finished") or offer.metadata.finalizers or offer.metadata.deletion_timestamp:
                    continue
                for copy in list(self._judge.on[worker.name].ended.values()):
                    notes = copy["metadata"]["annotations"] | copy["metadata"]["labels"]
                    if notes.get(K + "prebuilt-workload-name") == offer.metadata.name and uid_of(copy) in worker.docs:
                        worker.story.tell(f"an administrator tidies {name_of(copy)} away")
                        self._judge.on[worker.name].manager_sees(copy)
                        worker.delete(uid_of(copy))

    def add_namesakes(self):
        """They want no quota. The last worker gets none, so every job can run somewhere."""
        worker, job = self._pick.choice(self._workers[:-1]), self._any_job()
        labels = self._pick.choice([{}, {K + "multikueue-origin": "another"}])
        originals = [doc for doc in self._manager.docs.values() if job and job_name_in(name_of(doc)) == job.name]
        if (doc := self._any(originals)) and self._pick.random() < 0.7:
            if not worker.find(doc["kind"], name_of(doc)) and not is_deleted(doc) and not jobs.owner_uid(doc):
                worker.story.tell(f"somebody else makes a {doc['kind']} {name_of(doc)}")
                meta = {"name": name_of(doc), "namespace": "default", "uid": f"foreign-{worker.version}"}
                namesake = patched(doc | {"metadata": meta}, {"metadata": {"labels": labels, "generation": 1}})
                self._judge.on[worker.name].is_foreign(meta["uid"], job.name)
                worker.store(_inert(namesake))
        elif (workload := self._any_workload()) and not worker.find(None, name := workload.metadata.name):
            worker.story.tell(f"somebody else makes a Workload {name}")
            meta, pod_sets = {"uid": f"foreign-{worker.version}", "labels": labels}, [objects.pod_set({"cpu": 1})]
            namesake = objects.workload(name, "q", worker.driver.now, pod_sets, metadata=meta)
            self._judge.on[worker.name].is_foreign(meta["uid"], job_name_in(name))
            worker.driver.create(replace(namesake, spec=replace(namesake.spec, active=False)))

    # Bad luck

    def cut(self):
        busy = [link for link in self._fleet.links.values() if link.worker.driver.workloads and not link.is_cut]
        link = self._any(busy) or self._any(self._fleet.links.values())
        link.worker.story.tell("its link is cut")
        link.is_cut = True

    def mend_a_link(self):
        if link := self._any(link for link in self._fleet.links.values() if link.is_cut):
            link.worker.story.tell("its link is mended")
            link.is_cut = False

    def wait(self):
        span = self._pick.choice([LOST_AFTER / 8, LOST_AFTER * 0.7, LOST_AFTER + timedelta(seconds=5)])
        self._manager.story.tell(f"{span} pass")
        self._fleet.advance(span)

    def restart(self):
        server = self._pick.choice([self._manager, self._manager, *self._workers])
        server.story.tell("the controller restarts")
        server.restart_controller()

    def crash_soon(self):
        self._pick.choice([self._manager, self._manager, *self._workers]).writes_until_crash = self._pick.randrange(6)

    def mend(self):
        """Whatever would rightly keep a job waiting for ever."""
        for workload in list(self._manager.driver.workloads.values()):
            if not workload.spec.active:
                self._manager.edit_workload(workload, "spec", active=True)
        for job in self._fleet.jobs.values():
            if not self._judge.is_over(job) and (job.can_never_start or not job.slots):
                job.delete()


def _inert(doc):
    if doc["kind"] == "Pod":
        return patched(doc, {"spec": {"schedulingGates": None}, "status": {"phase": "Failed"}})
    return doc | {"status": {}}
