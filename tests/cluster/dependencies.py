"""The seeded run with jobs that depend on each other. Its judge goes by what became of the operators' jobs and pods."""

from datetime import timedelta

from kwota.api.unstructured import patched
from tests.cluster import gated_kinds
from tests.cluster.judge import Judge
from tests.cluster.people import People
from tests.cluster.reading import (
    condition,
    has_quota,
    is_deleted,
    job_name_in,
    name_of,
    require,
    takes_room,
    workload_key_of,
)
from tests.cluster.server import Server
from tests.cluster.simulation import Simulation

KEYS = {True: "kwota/after", False: "kwota/after-any"}  # by whether the predecessor must succeed
HOLDS = ("it waits for j", "it waits for the pods of", "its dependencies form")


class DependencyServer(Server):
    def __init__(self, driver, story):
        super().__init__(driver, story)
        self.awaited = {}  # for each job's name: whether each of its predecessors, by name, must succeed
        self.freed = set()  # the jobs whose owners have taken their dependencies off
        self.submitted_at, self.lost_workloads = {}, set()
        driver.watch(self._note_loss)

    def _note_loss(self, before, after, urgent):
        if after is None or after.metadata.deletion_timestamp:
            self.lost_workloads.add(job_name_in((after or before).key))

    def create(self, doc):
        name = job_name_in(name_of(doc))
        self.submitted_at.setdefault(name, self.driver.now)
        if not doc["metadata"].get("ownerReferences") and name not in self.freed:
            awaited = self.awaited.get(name, {})
            notes = {key: ",".join(n for n in awaited if awaited[n] is must) or None for must, key in KEYS.items()}
            doc = patched(doc, {"metadata": {"annotations": notes}})
        return super().create(doc)


class DependencyPeople(People):
    def __init__(self, *args):
        super().__init__(*args)
        self._kinds = [kind for kind in self._kinds if kind not in (gated_kinds.PrebuiltGroup, gated_kinds.Deployment)]
        self._kinds = self._kinds or [gated_kinds.Pod]

    def submit(self):
        """Now and then it names itself or the next job, which may never come."""
        pick, name = self._pick, f"j{len(self._jobs) + 1}"
        names = [_name_to_await(job) for job in self._jobs.values()]
        names += [name, f"j{len(self._jobs) + 2}"] * (pick.random() < 0.2)
        awaited = {each: pick.random() < 0.6 for each in pick.sample(names, min(len(names), pick.choice([0, 1, 1, 2])))}
        self._server.awaited[name] = awaited
        self._tell(f"{name} is to wait for {awaited}")
        super().submit()

    def mend(self):
        """Only who has been deactivated or waits for what will not end is freed, so the others must start unaided."""
        for workload in self._unfinished():
            name, reason = job_name_in(workload.key), _waiting_message(workload)
            is_stuck = not workload.spec.active or "cycle" in reason or "exist yet" in reason
            if is_stuck and name not in self._server.freed:
                self._free(name)
        super().mend()

    def _free(self, name):
        self._tell(f"take the dependencies off {name}")
        self._server.freed.add(name)
        for doc in list(self._server.docs.values()):
            if job_name_in(name_of(doc)) == name:
                self._server.patch(doc, metadata={"annotations": dict.fromkeys(KEYS.values())})


class DependencyJudge(Judge):
    def __init__(self, *args):
        super().__init__(*args)
        self._deactivated, self._have_run = set(), set()  # the names of jobs, for good

    def engine_decides(self, before, after):
        for key, workload in after.items():
            if condition(workload, "DeactivationTarget") or _has_failed_to_start(workload):
                self._deactivated.add(job_name_in(key))
        for key, workload in after.items():
            name, target = job_name_in(key), condition(workload, "DeactivationTarget")
            is_free = name in self._server.freed or self._jobs[name].is_deleted  # its orphan is a job of its own
            if has_quota(workload) and not has_quota(before[key]) and not is_free:
                self._check_may_start(name)
            if target and not condition(before[key], "DeactivationTarget"):
                self._check_deactivation(workload, target.reason)
        super().engine_decides(before, after)

    def _check_may_start(self, name):
        for other, must_succeed in self._predecessors(name):
            require(other, "a job starts before its predecessor exists", name)
            if must_succeed:
                require(other.is_complete, "a job starts though its predecessor has not succeeded", name)
            require(other.is_over or self._may_have_failed(other), "a job starts before its predecessor's end", name)
            is_for_good = other.is_over and not other.restarts and other.name not in self._deactivated
            if is_for_good and name not in self._have_run:
                running = [pod for pod in other.pods if takes_room(pod)]
                on_quota = [pod for pod in running if has_quota(self._driver.workloads.get(workload_key_of(pod)))]
                require(not on_quota, "a job starts beside its predecessor's pods", name)
        self._have_run.add(name)

    def _check_deactivation(self, workload, reason):
        name = job_name_in(workload.key)
        if reason == "DependencyFailed":
            needed = [other for other, must_succeed in self._predecessors(name) if other and must_succeed]
            require(any(map(self._may_have_failed, needed)), "deactivated though nothing has failed", name)
        elif reason == "DependencyMissing":
            created = self._server.submitted_at[name]
            require(self._driver.now - created >= timedelta(hours=1), "deactivated before its hour is up", name)

    def _may_have_failed(self, job, seen=()):
        """A pod has no second try, and a pod group is known by its Workload. A failure passes down a chain at once."""
        has_lost_its_workload = isinstance(job, gated_kinds.PodGroup) and job.name in self._server.lost_workloads
        if job.name in self._deactivated or has_lost_its_workload or job.has_failed or job.is_deleted:
            return True
        if isinstance(job, gated_kinds.Pod) and (
            job.doc is None or is_deleted(job.doc) or (job.is_over and not job.done)
        ):
            return True
        needed = [other for other, must in self._predecessors(job.name) if other and must and other.name not in seen]
        return any(self._may_have_failed(other, (*seen, job.name)) for other in needed)

    def check_at_rest(self, has_cut_a_circle):
        for workload in self._driver.workloads.values():
            name = job_name_in(workload.key)
            if workload.spec.active and not has_quota(workload) and not condition(workload, "Finished"):
                failed = [other for other, must in self._predecessors(name) if must and _shows(other, "Failed")]
                is_spared = name in self._server.freed or workload.metadata.deletion_timestamp
                require(
                    not failed or is_spared or self._jobs[name].is_over,
                    "a job outlives its predecessor's failure",
                    name,
                )
        super().check_at_rest(has_cut_a_circle)

    def _is_in_line(self, workload):
        """Where the stored jobs leave no doubt, it must be. Elsewhere Kwota is believed, and judged as it starts."""
        name = job_name_in(workload.key)
        is_free = name in self._server.freed or all(
            _shows(other, "Complete", "Completed", "Succeeded") and not self._may_have_failed(other)
            for other, _ in self._predecessors(name)
        )
        return super()._is_in_line(workload) and (is_free or not _waiting_message(workload).startswith(HOLDS))

    def _predecessors(self, name):
        """None for one that has not come. A lone pod is not called as its job is."""
        for awaited, must_succeed in self._server.awaited[name].items():
            other = self._jobs.get(job_name_in(awaited))
            yield other if other and _name_to_await(other) == awaited else None, must_succeed


class DependencySimulation(Simulation):
    server_class, people_class, judge_class = DependencyServer, DependencyPeople, DependencyJudge


def _name_to_await(job):
    return f"{job.name}-main-0-0" if isinstance(job, gated_kinds.Pod) else job.name


def _shows(job, *conditions):
    stored = job.doc.get("status", {}).get("conditions", ()) if job and job.doc and not is_deleted(job.doc) else ()
    return job and job.is_suspendable and any(each["type"] in conditions for each in stored)


def _waiting_message(workload):
    return next((each.message for each in workload.status.conditions if each.type == "QuotaReserved"), "")


def _has_failed_to_start(workload):
    finished = condition(workload, "Finished")
    return finished and finished.reason == "FailedToStart"
