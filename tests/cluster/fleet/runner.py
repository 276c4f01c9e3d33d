"""The manager's MultiKueue controller, without I/O. It asks the rules about a job only when they have named it."""

from msgspec.structs import replace

from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import check_activity, showing
from kwota.checks.multikueue.facts import REFUSAL_LASTS, FleetFacts, WorkerAdvice, WorkerRefusal
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import dispatched_kinds, sort_of
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.checks.multikueue.on_worker import worker_writes
from kwota.checks.multikueue.soonest.contents import SETTINGS, WorkerContents
from kwota.checks.multikueue.soonest.forecast import FleetForecast, SeenWorker
from kwota.jobs.framework.stored import Stored
from tests.cluster.fleet.servers import version_of
from tests.support import objects


class Runner:
    """It shares the manager's caches with the life cycle, so it sees that cluster as it is."""

    def __init__(self, manager, links, check, pick):
        self._manager, self._links, self._pick = manager, links, pick
        self._checks, self._configs = {check.key: check}, {}
        self.clusters = {name: objects.build(MultiKueueCluster, name) for name in links}
        self.moves = 0
        manager.watchers.append(self._note)
        manager.on_restart = self.start
        self.start()
        self.send_jobs_to(list(links))

    @property
    def _now(self):
        return self._manager.driver.now

    @property
    def is_busy(self):
        return bool(self._due or self._statuses)

    def start(self):
        driver = self._manager.driver
        stored = self._checks, self._configs, self.clusters, driver.workloads
        self.facts = FleetFacts(driver.config, dispatched_kinds(driver.config), *stored, driver.now)
        self._due, self._timers, self._statuses, self._activities = {}, {}, [], {}
        for link in self._links.values():
            link.open(self)
        for obj in (*self._manager.docs.values(), *driver.workloads.values()):
            self._note(None, obj)

    def _note(self, before, after):
        obj = after or before
        if isinstance(obj, Workload):
            self.mark(self.facts.note_workload(before, after))
        elif kind := self.facts.kinds.get(sort_of(obj["apiVersion"], obj["kind"])):
            self.mark(self.facts.note_original(kind, before and Stored.of(before), after and Stored.of(after)))

    def mark(self, jobs):
        for job in jobs:
            self._due[job] = None
            for worker in self.facts.workers_concerned(job):
                self._links[worker].due[job] = None

    def note_offer(self, worker, before, after):
        for job in self.facts.note_offer(worker, before, after):
            self._due[job] = self._links[worker].due[job] = None

    def note_activity(self, worker, activity):
        self._activities[worker] = activity
        is_news = activity.is_active or worker not in self.facts.unreachable
        self.mark(self.facts.note_activity(worker, activity, self._now))
        if is_news:
            self._manager.story.tell(f"  {worker}: {activity.message}")
            self.moves += 1

    def send_jobs_to(self, workers):
        self._configs["fleet"] = objects.build(MultiKueueConfig, "fleet", spec={"clusters": workers})
        self.mark(list(self.facts.under_way.values()))

    def note_refusal(self, job, worker):
        self.facts.refusals.put(job, worker, WorkerRefusal("the name is taken", self._now + REFUSAL_LASTS))
        self.moves += 1
        self.mark([job])

    def writes_for(self, job, worker):
        writes = worker_writes(FleetJob(job, self.facts, self._now), worker)
        for write in writes:
            self._links[worker].worker.judge.manager_plans(write)
        return writes

    def decide(self, share):
        self.mark([job for job, moment in self._timers.items() if moment <= self._now])
        for job in [job for job in self._due if self._pick.random() < share]:
            del self._due[job]
            self.moves += 1
            view = FleetJob(job, self.facts, self._now)
            steps = ManagerSteps(view)
            for report in steps.reports:
                self._manager.story.tell(f"  {report}")
                self._manager.driver.send(report)
            for question in steps.questions:
                self._forecast(question)
                self.mark([job])
            for worker in [each for each in self.facts.refusals[job] if not view.refusal_by(each)]:
                self.facts.refusals.put(job, worker, None)
                self.mark([job])
            self._timers.pop(job, None)
            if steps.again_at:
                self._timers[job] = steps.again_at
            self._statuses = [each for each in self._statuses if each[0] != job] + [(job, w) for w in steps.writes]

    def _forecast(self, question):
        workload, seen = question.workload, {}
        for name in question.candidates:
            driver, contents = self._links[name].worker.driver, WorkerContents()
            for each in driver.workloads.values():
                if each.key != workload.key:
                    contents.note(None, each)
            settings = [obj for obj in driver.objects.values() if isinstance(obj, SETTINGS)]
            seen[name] = SeenWorker(contents.extract(driver.config, settings, [workload]))
        forecast = FleetForecast([question], seen, self.facts.config, self._now, lambda: True)
        list(forecast.run())
        self.facts.advice[workload.key] = WorkerAdvice.of(workload, forecast.choices()[workload.key])

    def write_statuses(self, share):
        manager = self._manager
        while self._statuses and self._pick.random() < share:
            job, write = self._statuses.pop(0)
            manager.before_write()
            doc = manager.find(write.kind.kind, write.key.partition("/")[2])
            if doc and version_of(doc) == int(write.version):
                manager.story.tell(f"  {write.key} shows {str(write.patch)[:120]}")
                manager.patch(doc, status=write.patch)
            else:
                self.mark([job])

    def write_conditions(self, share):
        for worker in [worker for worker in self._activities if self._pick.random() < share]:
            self.clusters[worker] = self._showing(self._activities.pop(worker), self.clusters[worker])
        for key, check in self._checks.items():
            self._checks[key] = self._showing(check_activity(check, self._configs, self.clusters), check)
            if self._checks[key] is not check:
                self._manager.driver.apply(self._checks[key])

    def _showing(self, activity, obj):
        conditions = showing(activity, obj, self._now)
        is_same = conditions is obj.status.conditions
        return obj if is_same else replace(obj, status=replace(obj.status, conditions=conditions))
